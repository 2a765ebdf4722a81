"""A period's report is true of the whole branch: what it lacks is named, and what never arrived is counted apart."""

import pytest

from bernstein.reports.compliance.controls import SUPPORTED
from tests.support.project import Project, gate, step

PERIOD = ("compliance", "report", "--framework", "dora", "--since", "1d")


def statuses(report):
    return {control["status"] for control in report["controls"]}


def test_a_period_with_no_runs_is_verified_and_empty(finished):
    command = ("compliance", "report", "--framework", "soc2", "--until", "2001-01-01")
    report = finished.json(*command, "-o", page := finished.base / "report.html")
    assert (report["status"], report["runs"], report["changes"], report["uncovered_commits"]) == (
        "verified",
        [],
        [],
        [],
    )
    assert statuses(report) == {"not covered"}
    assert "holds no work of the period" in page.read_text()


@pytest.mark.slow
def test_agent_commits_from_elsewhere_are_named_and_then_no_control_is_supported(finished, tmp_path):
    assert SUPPORTED in statuses(finished.json(*PERIOD))
    teammate = Project(tmp_path / "teammate", git_init=None)
    teammate.git("clone", "-q", str(finished.root), ".")
    theirs = teammate.run(step("theirs", "touch theirs")).summary["run_id"]
    finished.git("pull", "-q", "--ff-only", str(teammate.root), "main")
    pulled = finished.git("rev-parse", "HEAD")
    finished.git("commit", "-q", "--allow-empty", "-m", "<b>By hand\n\nCo-Authored-By: Claude <noreply@anthropic.com>")
    finished.git("commit", "-q", "--allow-empty", "-m", "Stripped", "--author", "mine <mine@bernstein.invalid>")
    finished.commit({"by-a-person": "x"})
    report = finished.json(*PERIOD, "-o", page := tmp_path / "report.html")
    named = {one["subject"]: one["runs"] for one in report["uncovered_commits"]}
    assert named == {"Task theirs": [theirs], "<b>By hand": [], "Stripped": []}
    assert (SUPPORTED in statuses(report), "3 agent commits" in report["doubt"]) == (False, True)
    assert pulled[:10] in page.read_text() and "<b>By hand" not in page.read_text()
    assert f"Not covered: {pulled[:12]}" in finished(*PERIOD, "-o", page, code=0).out


def test_an_old_agent_commit_counts_in_the_period_in_which_it_was_merged(finished):
    finished.git("switch", "-qc", "side")
    finished.env["GIT_COMMITTER_DATE"] = "2001-01-01T00:00:00Z"
    finished.git("commit", "-q", "--allow-empty", "-m", "Old\n\nBernstein-Run: 20010101-000000-abcdef")
    del finished.env["GIT_COMMITTER_DATE"]
    finished.git("switch", "-q", "main")
    assert finished.json(*PERIOD)["uncovered_commits"] == []
    finished.git("merge", "-q", "--no-ff", "--no-edit", "side")
    assert [one["subject"] for one in finished.json(*PERIOD)["uncovered_commits"]] == ["Old"]


def test_with_no_repository_to_search_no_control_is_supported(finished):
    (finished.root / ".git").rename(finished.base / "elsewhere")
    report = finished.json(*PERIOD)
    assert (report["verified"], SUPPORTED in statuses(report)) == (True, False)


@pytest.mark.slow
def test_work_that_never_reached_the_branch_is_counted_apart_until_someone_merges_it(finished):
    finished.configure(quality_gates=gate("false"))
    run = finished.run(step("stays", "touch stays"), code=1).summary["run_id"]
    page = finished.base / "report.html"
    assert "2 changes landed. 1 more stayed" in finished(*PERIOD, "-o", page, code=0).out
    assert "<b>2 changes landed</b>" in page.read_text()
    finished.git("merge", "-q", "--squash", f"bernstein/{run}")
    finished.git("commit", "-q", "--no-edit")
    report = finished.json(*PERIOD)
    assert ([one["reached_branch"] for one in report["changes"]], report["uncovered_commits"]) == ([True] * 3, [])
