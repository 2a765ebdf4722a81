"""Reads from a test runner's own output which tests failed, and how many passed or were skipped.

The check's command is left as its author wrote it, so this reads what each runner prints by default. The names are
trusted only if they are as many as the runner's own count, and the runner did not stop early.
"""

import json
import re
from collections import Counter
from dataclasses import dataclass, field

from bernstein.text.display import one_line

MAX_FAILURES = 200
"""The most failed tests that a record names. A suite with more failures is judged as a whole."""
_MAX_LINE_BYTES = 2000
_COLOUR = re.compile(r"\x1b\[[0-9;]*m")

_FAILED_TEST = re.compile(
    r"(?:FAILED|ERROR) (?P<pytest>[^\s(]\S*?\.\w+(?:::.+?)?)(?: - .*)?"
    r"|(?:FAIL|ERROR|UNEXPECTED SUCCESS): (?P<unittest>\w+ \([\w.]+\).*)"
    r"|test (?P<cargo>.+) \.\.\. FAILED"
    r"| FAIL  (?P<vitest>.+ > .+)"
    r"|\[ERROR\] (?P<maven>[\w.$]+\S*(?: ?\([^)]*\)\S*)?) +(?:-- )?Time elapsed: .* <<< (?:FAILURE|ERROR)!"
)
_TOTALS = re.compile(
    r"=* ?(?P<pytest>\d+ [a-z ]+(?:, \d+ [a-z ]+)*) in [\d.]+s.*"
    r"|test result: \w+\. (?P<cargo>.*)"
    r"|Tests: +(?P<jest>.* total)"
    r"| +Tests +(?P<vitest>\d+ \w+.* \(\d+\))"
    r"| +(?P<mocha>\d+ (?:passing|failing|pending))(?: \(\w+\))?"
)
_TOTALS_NAME_FIRST = re.compile(
    r"(?:#|\u2139) (?P<node>(?:pass|fail|skipped|todo|cancelled) \d+)"
    r"|(?:OK|FAILED) \((?P<unittest>[a-z ]+=\d+.*)\)"
    r"|\[\w+\] (?P<maven>Tests run: \d+, Failures: \d+, Errors: \d+, Skipped: \d+)(?:, Flakes: \d+)?"
)
_WORDS_BY_OUTCOME = {
    "passed": ("pass", "passed", "passing", "xpassed"),
    "failed": ("fail", "failed", "failing", "failures", "error", "errors", "cancelled", "unexpected successes"),
    "skipped": ("skipped", "ignored", "pending", "todo", "xfailed", "expected failures"),
    "all": ("tests run",),
}
_OUTCOME_BY_WORD = {word: outcome for outcome, words in _WORDS_BY_OUTCOME.items() for word in words}
_CUT_SHORT = re.compile(
    r"!+ (?:Interrupted|stopping after)|ERROR: \w+ \(unittest\.loader|ERROR: setUp(?:Class|Module) "
    r"|panic: |FAIL\t\S+ \[(?:build|setup) failed\]|error: could not compile| +● Test suite failed to run"
    r"|\S* ?Failed Suites \d|\S* ?Unhandled Errors|\[INFO\] .* SKIPPED$|\[ERROR\] COMPILATION ERROR"
)
_STOPS_EARLY = re.compile(
    r"&&|\s-(?:x|f)\b|(?<!no)-fail-?fast\b|--bail\b|--maxfail\b|--exitfirst\b|\bcargo (?!.*--no-fail-fast)"
)
_CHANGE_OF_FOLDER = re.compile(r"^\s*cd [^&;|]+&&")
_PYTEST_PROGRESS = re.compile(r"(?:\S+ )?([.sxXFE]+) +\[ *\d+%\]")
_PYTEST_MARKS = {".": "passed", "X": "passed", "F": "failed", "E": "failed", "s": "skipped", "x": "skipped"}
_GO_TEST = re.compile(r" *--- (PASS|FAIL|SKIP): (\S+) \(")
_GO_PACKAGE = re.compile(r"(?:ok  |FAIL)\t(\S+)")
_GO_OUTCOMES = {"PASS": "passed", "FAIL": "failed", "SKIP": "skipped"}


@dataclass
class TestTally:
    """What one run of a check said about its tests."""

    __test__ = False  # pytest would take it for a test class, because of its name

    passed: int = 0
    failed: int = 0
    skipped: int = 0
    names: list[str] = field(default_factory=list)
    """The names of the tests that failed, as far as the runner printed them."""
    cut_short: bool = False
    """Whether some tests were never tried, as after an error in loading them."""

    @property
    def all_skipped(self) -> bool:
        return bool(self.skipped) and not (self.passed or self.failed)

    def every_failure(self) -> tuple[str, ...]:
        """Return the names of all failed tests, or nothing unless the list is known to be complete."""
        if self.cut_short or len(self.names) != self.failed or self.failed > MAX_FAILURES:
            return ()
        # Two tests can have one name, and the second failure must not hide behind the first.
        numbered = []
        for name, occurrences in Counter(self.names).items():
            numbered += [name, *(f"{name} ({number})" for number in range(2, occurrences + 1))]
        return tuple(sorted(numbered))


def stops_early(command: str) -> bool:
    """Return whether the command leaves later tests untried after a failure."""
    return bool(_STOPS_EARLY.search(_CHANGE_OF_FOLDER.sub("", command)))


class RunnerOutput:
    """Parses a check's output line by line, because the stored copy loses its middle if it is long."""

    def __init__(self) -> None:
        self._counts: Counter[str] = Counter()
        self._progress_counts: Counter[str] = Counter()
        """The counts from pytest's rows of dots, which are all that pytest prints under `-qq`."""
        self._names: list[str] = []
        self._cut_short = False
        self._go_failures: list[str] = []
        """The failed tests of the Go package whose closing line has not come yet."""
        self._jest_file = ""
        self._in_jest_summary = False
        self._tap_failure: str | None = None

    def add(self, data: bytes) -> None:
        """Parse one line of output."""
        line = _COLOUR.sub("", data[:_MAX_LINE_BYTES].decode(errors="replace")).rstrip()
        self._cut_short |= bool(_CUT_SHORT.match(line))
        if named := _FAILED_TEST.fullmatch(line):
            self._add_failure(named[named.lastgroup or 0])
        elif totals := _TOTALS.fullmatch(line):
            for number, word in re.findall(r"(\d{1,9}) ([a-z]+)", totals[totals.lastgroup or 0]):
                self._count(word, number)
        elif totals := _TOTALS_NAME_FIRST.fullmatch(line):
            for word, number in re.findall(r"([a-z][a-z ]*?)[=: ]+(\d{1,9})", totals[totals.lastgroup or 0].lower()):
                self._count(word, number)
        elif progress := _PYTEST_PROGRESS.fullmatch(line):
            self._progress_counts.update(_PYTEST_MARKS[mark] for mark in progress[1])
        elif ran := re.match(r"Ran (\d{1,9}) tests? in ", line):
            self._count("tests run", ran[1])
        else:
            self._add_go(line)
            self._add_jest(line)
            self._add_tap(line)

    def tally(self) -> TestTally:
        """Return the counts and the failed tests' names from the lines so far."""
        counts = self._counts or self._progress_counts
        passed = max(counts["passed"], counts["all"] - counts["failed"] - counts["skipped"])
        return TestTally(passed, counts["failed"], counts["skipped"], self._names, self._cut_short)

    def _count(self, word: str, number: str) -> None:
        self._counts[_OUTCOME_BY_WORD.get(word, "")] += int(number)

    def _add_failure(self, name: str) -> None:
        if len(self._names) <= MAX_FAILURES:
            self._names.append(one_line(name))

    def _add_go(self, line: str) -> None:
        """Parse a line from `go test`, which names a package only after that package's tests."""
        if line.startswith('{"Time":'):
            line = _go_json_output(line)
            self._cut_short |= bool(_CUT_SHORT.match(line))
        if test := _GO_TEST.match(line):
            self._counts[_GO_OUTCOMES[test[1]]] += 1
            if test[1] == "FAIL" and len(self._go_failures) <= MAX_FAILURES:
                self._go_failures.append(test[2])
        elif package := _GO_PACKAGE.match(line):
            self._cut_short |= line.startswith("FAIL") and not self._go_failures
            if line.startswith("ok") and not self._counts["skipped"]:
                self._counts["passed"] += 1  # without -v, Go names no test that passed
            for name in self._go_failures:
                self._add_failure(f"{package[1]} {name}")
            self._go_failures = []

    def _add_jest(self, line: str) -> None:
        # With many files, Jest prints each failure a second time at the end.
        self._in_jest_summary |= line == "Summary of all failing tests"
        if file := re.match(r"(?:FAIL|PASS) (\S+)", line):
            self._jest_file = file[1]
        elif self._jest_file and not self._in_jest_summary and line.startswith("  ● ") and line != "  ● Console":
            self._add_failure(f"{self._jest_file} {line[4:]}")

    def _add_tap(self, line: str) -> None:
        """Parse a line from Node's own runner. A suite that fails only through its tests is not counted as a test."""
        if test := re.match(r" *not ok \d+ - (.*)", line):
            self._tap_failure = None if "# TODO" in line else test[1]
            # A file that cannot be loaded is reported as one test, under its path.
            self._cut_short |= bool(re.search(r"\.[cm]?[jt]s$", test[1]))
        elif self._tap_failure and line.strip() == "type: 'suite'":
            self._tap_failure = None
        elif self._tap_failure and line.strip() == "...":
            self._add_failure(self._tap_failure)
            self._tap_failure = None


def _go_json_output(line: str) -> str:
    """Return the line of plain output that one event of `go test -json` carries."""
    try:
        return str(json.loads(line).get("Output", "")).rstrip()
    except ValueError:
        return ""
