"""Reads the JUnit XML reports that a check left in its work tree, as Maven, Gradle and `--junitxml` write them."""

from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING

from bernstein.engine.checks.runner_output import TestTally
from bernstein.text.display import one_line

if TYPE_CHECKING:
    from xml.etree import ElementTree

MAX_REPORT_BYTES = 32 * 2**20


def read_reports(paths: Iterable[Path]) -> TestTally:
    """Add up the test cases of those files that are JUnit reports.

    The code under test wrote the files, so they may hold anything. The tally is empty if a report is malformed, or if
    the reports together exceed `MAX_REPORT_BYTES`.
    """
    tally = TestTally()
    bytes_left = MAX_REPORT_BYTES
    for path in paths:
        with path.open("rb") as file:
            data = file.read(1000)
            if b"<testsuite" not in data:
                continue
            data += file.read(bytes_left)
        bytes_left -= len(data)
        # A real report has no document type. Refusing one rules out entity expansion attacks.
        if bytes_left < 0 or b"<!DOCTYPE" in data[:1000] or b"<!ENTITY" in data:
            return TestTally()
        if (cases := _parse_cases(data)) is None:
            return TestTally()
        for case in cases:
            _count_case(tally, case)
    return tally


def _parse_cases(report: bytes) -> "list[ElementTree.Element] | None":
    """Return a report's test cases, or None if it is malformed."""
    from xml.etree import ElementTree  # most checks write no report

    try:
        return list(ElementTree.fromstring(report).iter("testcase"))  # noqa: S314
    except (ElementTree.ParseError, ValueError, LookupError):
        return None


def _count_case(tally: TestTally, case: "ElementTree.Element") -> None:
    outcomes = {child.tag for child in case}
    if outcomes & {"failure", "error"}:
        tally.failed += 1
        tally.names.append(one_line(f"{case.get('classname', '')}.{case.get('name', '')}"))
    elif "skipped" in outcomes:
        tally.skipped += 1
    else:
        tally.passed += 1
