"""Each commit on a branch gets the right origin, however the forge and people rewrote it."""

import pytest

from tests.support.calling import CHAT, CLIENT, PRICES
from tests.support.organisation import with_check
from tests.support.project import python, step

LINES = "".join(f"line {number}\n" for number in range(30))


def rows(project, *flags, code=0):
    report = project.json("compliance", "report", "--since", "1d", "--branch", "main", *flags, code=code)
    return [(row["origin"], *row["exceptions"]) for row in report["population"]]


def pull(project, *steps):
    """Run on a branch that is then the only holder of the run's commits, and return to main."""
    project.git("switch", "-qC", "pull", "main")
    run = with_check(project).run(*steps).summary["run_id"]
    project.git("switch", "-q", "main")
    return run


def commit_at(project, date):
    project.env["GIT_COMMITTER_DATE"] = f"{date}T12:00:00Z"
    project.git("commit", "-q", "--allow-empty", "-m", date)


def test_no_false_date_takes_a_commit_out_of_the_reports(project):
    project.git("checkout", "-q", "--orphan", "dated")
    dates = [
        "2020-01-10",
        "2020-02-10",
        "2001-01-01",
        "2020-02-20",
        "2020-04-02",
        "2020-03-10",
        "2099-01-01",
        "2020-05-01",
    ]
    for date in dates:
        commit_at(project, date)

    def period(since, until):
        report = project.json("compliance", "report", "--branch", "dated", "--since", since, "--until", until)
        return [row["subject"] + "!" * row["finding"] for row in report["population"]]

    assert period("2020-01-01", "2020-01-31") == ["2020-01-10"]
    assert period("2020-02-01", "2020-02-29") == ["2020-02-10", "2001-01-01!", "2020-02-20"]
    assert period("2020-03-01", "2020-03-31") == ["2020-04-02", "2020-03-10!"]
    assert period("2020-05-01", "2020-05-31") == ["2020-03-10!", "2099-01-01!", "2020-05-01"]


@pytest.mark.slow
def test_a_mixed_squash_and_a_closed_pull_request_fail_nothing_in_the_operators_own_report(project):
    closed = pull(project, step("closed", "echo 1 > closed"))
    project.git("branch", "-qD", "pull", f"bernstein/{closed}")
    for ref in project.git("for-each-ref", "--format=%(refname)", "refs/bernstein").split():
        if "/evidence/" not in ref:
            project.git("update-ref", "-d", ref)
    project.git("reflog", "expire", "--expire=now", "--all")
    project.git("gc", "-q", "--prune=now")
    pull(project, step("a", "echo 1 > a"))
    project.git("merge", "-q", "--squash", "pull")
    project.write({"fix": "by a person"})
    project.git("add", "fix")
    project.git("commit", "-q", "--no-edit")
    report = project.json("compliance", "report", "--since", "1d", "-o", project.base / "report.html")
    assert [row["origin"] for row in report["population"]] == ["other", "mixed"]
    assert report["changes"][1]["commit"] == project.git("rev-parse", "HEAD") != report["changes"][1]["run_commit"]
    assert [case["holds"] for case in report["evidence"]["tested"]["cases"] if case["task"] == "a"] == [False]


@pytest.mark.slow
def test_only_what_a_run_really_made_is_an_agents(project):
    project.commit({"shared": LINES})
    pull(project, step("a", "sed -i 's/^line 2$/agent/' shared"), step("b", "echo b > b; touch empty"))
    message = project.git("log", "-1", "--format=%B", "pull")
    result = project.git("show", "pull:shared") + "\n"
    project.commit({"empty": ""})
    project.commit({"shared": LINES.replace("line 20", "a later fix")})
    project.commit({"shared": result})  # The agent's result, over the later fix.
    project.git("commit", "-q", "--allow-empty", "-m", message)
    assert rows(project)[2:] == [("other",), ("other",), ("other",), ("other", "false-claim")]


@pytest.mark.slow
def test_a_merge_answers_for_all_that_it_brings_in(project):
    pull(project, step("a", "echo 1 > a"))
    project.git("merge", "-q", "--no-ff", "--no-commit", "pull")
    project.commit({"slipped-in": "during the merge"})
    pull(project, step("b", "echo 1 > b"))
    project.git("merge", "-q", "--no-ff", "--no-edit", "pull")
    project.git("revert", "--no-edit", "-m1", "HEAD")
    project.git("cherry-pick", "pull")
    assert rows(project)[1:] == [("mixed",), ("agent",), ("other",), ("agent",)]


@pytest.mark.slow
def test_spend_counts_work_that_was_never_merged(project, model):
    project.use(model)
    project.commit({"client.py": CLIENT})
    project.configure(provider="openai", prices=PRICES)
    call = python(f"from client import *\ncall({CHAT})")
    costs = [project.run(step("a", call, "echo a > a; rm -rf __pycache__")).summary["cost_usd"]]
    project.git("switch", "-qc", "closed")
    costs.append(project.run(step("b", call, call, "echo b > b; rm -rf __pycache__")).summary["cost_usd"])
    report = project.json("compliance", "report", "--since", "1d", "--branch", "main", "-o", project.base / "r.html")
    [by_model] = report["by_model"]
    assert (by_model["runs"], by_model["agent_lines"], by_model["cost_complete"]) == (2, 1, True)
    assert by_model["cost_usd"] == report["totals"]["cost_usd"] == pytest.approx(sum(costs)) != costs[0]


def test_a_report_that_could_not_be_whole_is_refused(finished, tmp_path):
    command = ("compliance", "report", "--since", "1d", "--json")
    assert 'no branch "mian"' in finished(*command, "--branch", "mian", code=2).err
    assert "named twice" in finished(*command, "--repository=.", "--repository=.", code=2).err
    assert "not an empty folder" in finished(*command, "--export", finished.root, code=2).err
    finished.git("clone", "-q", "--depth=1", finished.root.as_uri(), str(tmp_path / "shallow"))
    assert "--unshallow" in finished(*command, "--repository", tmp_path / "shallow", code=2).err
