"""Reads the JUnit XML reports that a check left in its work tree, as Maven, Gradle and `--junitxml` write them."""

from collections.abc import Iterable
from pathlib import Path
from xml.etree import ElementTree

from bernstein.engine.checks.runner_output import TestTally
from bernstein.evidence.records.text import one_line

MAX_REPORT_BYTES = 32 * 2**20


def read_reports(paths: Iterable[Path]) -> TestTally:
    """Add up the test cases of those files that are reports. Code under test wrote them, so they may be anything."""
    tally, room = TestTally(), MAX_REPORT_BYTES
    for path in paths:
        with path.open("rb") as file:
            data = file.read(1000)
            if b"<testsuite" not in data:
                continue
            data += file.read(room)
        room -= len(data)
        # A report has no document type, and so no entities to expand.
        if room < 0 or b"<!DOCTYPE" in data[:1000] or b"<!ENTITY" in data:
            return TestTally()
        try:
            cases = list(ElementTree.fromstring(data).iter("testcase"))  # noqa: S314
        except (ElementTree.ParseError, ValueError, LookupError):
            return TestTally()
        for case in cases:
            _add(tally, case)
    return tally


def _add(tally: TestTally, case: ElementTree.Element) -> None:
    outcomes = {child.tag for child in case}
    if outcomes & {"failure", "error"}:
        tally.failed += 1
        tally.names.append(one_line(f"{case.get('classname', '')}.{case.get('name', '')}"))
    elif "skipped" in outcomes:
        tally.skipped += 1
    else:
        tally.passed += 1
