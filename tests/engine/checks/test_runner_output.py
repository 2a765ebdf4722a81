"""Reading single tests from what runners print. The samples are real runners' output for one small suite."""

from pathlib import Path

import pytest

from bernstein.engine.checks.junit_reports import read_reports
from bernstein.engine.checks.runner_output import RunnerOutput, stops_early

SAMPLES = Path(__file__).parent / "runner_output"
GO = ("m/a TestBad", "m/b TestBad")


def tally_of(text):
    output = RunnerOutput()
    for line in text.encode().split(b"\n"):
        output.add(line)
    return output.tally()


def sample(runner):
    return (SAMPLES / f"{runner}.txt").read_text(encoding="utf-8")


@pytest.mark.parametrize(
    ("runner", "failures"),
    [
        ("pytest", ("test_app.py::T::test_bad", "test_app.py::T::test_raises")),
        ("unittest", ("test_bad (test_app.T.test_bad)", "test_raises (test_app.T.test_raises)")),
        ("jest", ("j/a.test.js sum \u203a bad", "j/a.test.js sum \u203a raises")),
        ("vitest", ("v/a.test.js > sum > bad", "v/a.test.js > sum > raises")),
        ("node", ("bad", "raises")),
        ("cargo", ("bad", "raises")),
        ("go", GO),
        ("gojson", GO),
        ("mocha", ()),
    ],
)
def test_each_runners_failures_and_skips_are_read(runner, failures):
    tally = tally_of(sample(runner))
    assert (tally.every_failure(), tally.failed, tally.skipped, tally.all_skipped) == (failures, 2, 1, False)


@pytest.mark.parametrize(
    "text",
    [
        sample("pytest").replace("2 failed", "3 failed"),
        sample("pytest") + "!!!!!! stopping after 2 failures !!!!!!",
        sample("go") + "FAIL\tm/c [build failed]",
        sample("go") + "panic: runtime error",
        "ERROR: test_app (unittest.loader._FailedTest.test_app)\nRan 1 test in 0.0s\nFAILED (errors=1)",
    ],
    ids=["unnamed", "stopped", "unbuilt", "panic", "unloaded"],
)
def test_a_list_of_failures_that_may_be_partial_is_not_used(text):
    assert tally_of(text).every_failure() == ()


@pytest.mark.parametrize(
    ("text", "all_skipped"),
    [
        ("3 skipped in 0.01s", True),
        ("==== 2 skipped, 1 warning in 0.01s ====", True),
        ("1 passed, 2 skipped in 0.01s", False),
        ("Ran 2 tests in 0.000s\n\nOK (skipped=2)", True),
        ("Ran 3 tests in 0.000s\n\nOK (skipped=2)", False),
        ("--- SKIP: TestA (0.00s)\nPASS\nok  \tm\t0.1s", True),
        ("[WARNING] Tests run: 4, Failures: 0, Errors: 0, Skipped: 4", True),
        ("sss                  [100%]", True),
        ("s.s                  [100%]", False),
        ("Checked 3 files", False),
    ],
)
def test_a_suite_that_skipped_everything_is_told_from_one_that_passed(text, all_skipped):
    assert tally_of(text).all_skipped == all_skipped


def test_pytests_failures_are_read_when_it_is_too_quiet_to_print_totals():
    tally = tally_of(sample("pytest").rpartition("2 failed")[0])
    assert (len(tally.every_failure()), tally.passed, tally.skipped) == (2, 1, 1)


def test_a_command_that_stops_at_a_failure_is_known_to():
    assert all(map(stops_early, ("pytest -x", "pytest && npm test", "go test -failfast", "cargo test --offline")))
    assert not any(map(stops_early, ("pytest -q", "cd web && npm test", "cargo test --no-fail-fast")))


def test_junit_reports_are_added_up_and_a_strange_one_is_not_believed(tmp_path):
    cases = '<testcase classname="C" name="a"><failure/></testcase><testcase name="b"><skipped/></testcase><testcase/>'
    files = {"one": f"<testsuite>{cases}</testsuite>", "pom": "<project/>", "cut": "<testsuite><testcase"}
    files["bomb"] = '<!DOCTYPE t [<!ENTITY a "a">]><testsuite><testcase name="&a;"/></testsuite>'
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    tally = read_reports([tmp_path / "pom", tmp_path / "one", tmp_path / "one"])
    assert (tally.every_failure(), tally.passed, tally.skipped) == (("C.a", "C.a (2)"), 2, 2)
    for name in ("cut", "bomb"):
        assert read_reports([tmp_path / "one", tmp_path / name]).every_failure() == ()
