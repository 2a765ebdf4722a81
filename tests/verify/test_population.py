"""Each commit on a branch gets the right origin, however the forge and people rewrote it."""

from datetime import UTC, datetime, timedelta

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


def test_a_false_date_is_one_finding_and_takes_no_commit_out_of_the_reports(project):
    project.git("checkout", "-q", "--orphan", "dated")
    for date in [
        "2020-01-10",
        "2020-02-10",
        "2001-01-01",
        "2020-02-20",
        "2020-04-02",
        "2020-03-10",
        "2020-03-20",
        "2099-01-01",
        "2020-05-01",
    ]:
        commit_at(project, date)

    def period(since, until):
        report = project.json("compliance", "report", "--branch", "dated", "--since", since, "--until", until)
        return " ".join(row["subject"] + "!" * row["finding"] for row in report["population"])

    assert period("2020-01-01", "2020-01-31") == "2020-01-10"
    assert period("2020-02-01", "2020-02-29") == "2020-02-10 2001-01-01! 2020-02-20"
    assert period("2020-03-01", "2020-03-31") == "2020-04-02! 2020-03-10 2020-03-20"
    assert period("2020-04-01", "2020-04-30") == "2020-04-02! 2020-03-10 2020-03-20"
    assert period("2020-05-01", "2020-05-31") == "2099-01-01! 2020-05-01"


@pytest.mark.slow
def test_a_runs_work_is_in_its_period_however_early_its_commit_is_dated(project):
    project.env["GIT_COMMITTER_DATE"] = f"{datetime.now(UTC) - timedelta(days=9):%Y-%m-%dT%H:%M:%SZ}"
    project.git("commit", "-q", "--amend", "--no-edit")
    pull(project, step("a", "echo 1 > a"))
    project.git("merge", "-q", "--squash", "pull")
    project.git("commit", "-qm", "Long ago")
    assert rows(project) == [("agent", "misdated")]


@pytest.mark.slow
def test_an_approval_covers_the_whole_change_once(project):
    pull(project, step("a", "echo 1 > api; echo 2 > auth; echo 3 > docs"))
    start, message = project.git("rev-parse", "HEAD"), project.git("log", "-1", "--format=%B", "pull")
    for subject in (message, "Reworded"):
        project.git("reset", "-q", "--hard", start)
        project.git("checkout", "-q", "pull", "--", "api", "docs")
        project.git("commit", "-qm", subject)
        assert rows(project)[1:] == [("mixed",)]
    project.git("reset", "-q", "--hard", "pull")
    for _ in range(3):
        project.git("revert", "--no-edit", "HEAD")
    project.git("cherry-pick", "pull")
    assert rows(project)[1:] == [("agent",), ("other",), ("other",), ("other",), ("agent", "repeated")]


@pytest.mark.slow
def test_rebases_keep_agents_work_and_its_lines(project):
    project.commit({"shared": LINES, "old": "old\n" + LINES})
    edits = [step(name, f"sed -i 's/^line {line}$/{name}/' shared") for name, line in (("a", 2), ("b", 10))]
    pull(project, edits[0], edits[1] | {"depends_on": ["a"]}, step("c", "echo c >> old", depends_on=["b"]))
    project.git("mv", "old", "new")
    project.commit({"shared": LINES.replace("line 28", "later")})
    project.git("cherry-pick", "main..pull")
    project.git("clone", "-q", "--no-local", "--single-branch", ".", "../clone")
    project.git("-C", "../clone", "fetch", "-q", "origin", "refs/bernstein/evidence/*:refs/bernstein/evidence/*")
    (project.base / "clone/.gitattributes").write_text("* -diff\n")
    (trust := project.base / "trust.json").write_text(project("keys", "export", code=0).out)
    report = project.json("compliance", "report", "--since=1d", "--repository=../clone", "--public-key", trust)
    found = [(row["origin"], row["agent_lines"], row["exceptions"]) for row in report["population"][-3:]]
    assert found == [("agent", 1, []), ("agent", 1, []), ("mixed", 0, [])]


@pytest.mark.slow
def test_a_closed_pull_request_is_blamed_for_nothing(project):
    steps = step("a", "echo 1 > a"), step("b", "echo 2.0 > version; echo b > b")
    pull(project, steps[0])
    project.git("branch", "-m", "pull", "honest")
    project.git("switch", "-qc", "closed")
    project.run(*steps, flags=("--sandbox", "worktree"))
    project.git("switch", "-q", "main")
    project.git("merge", "-q", "--squash", "honest")
    project.git("commit", "-qm", "Only a title")
    project.commit({"version": "2.0\n"})
    assert rows(project)[1:] == [("agent",), ("other",)]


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
    assert rows(project)[1:] == [("mixed",), ("agent",)]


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
