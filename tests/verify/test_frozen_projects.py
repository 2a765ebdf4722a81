"""Today's commands verify, report on, replay, resume and append to the projects that release 0.1.0 left."""

import contextlib
import subprocess
import sys

import pytest

from tests.support.frozen import FrozenProject, names, records_in
from tests.support.project import step
from tests.support.verifiers import AUDIT

UNFINISHED = [name for name in names() if name.startswith(("killed-", "paused-"))]
FINISHED = [name for name in names() if name not in UNFINISHED]
# How each run ended that did not end as `done`.
OUTCOMES = {
    **dict.fromkeys(
        ("approval", "backlog", "commands", "failures", "hooks", "issue", "own-policy", "red-base"), "failed"
    ),
    **dict.fromkeys(("catch-up-conflict", "unpromoted"), "unpromoted"),
    "abandoned": "abandoned",
}


@pytest.fixture
def frozen(tmp_path):
    with contextlib.ExitStack() as stack:
        yield lambda name: stack.enter_context(contextlib.closing(FrozenProject(tmp_path, name)))


def slow_except(quick, among):
    return [pytest.param(name, marks=() if name == quick else pytest.mark.slow) for name in among]


def sealed(project):
    return {label: run_id for label, run_id in project.runs.items() if label != "abandoned"}


def stand_alone(trust, evidence):
    return subprocess.run([sys.executable, AUDIT / "verify.py", trust, evidence], capture_output=True).returncode


def gated(project, *flags):
    """`lineage gate` on all that followed the first commit."""
    first = project.git("rev-list", "--max-parents=0", "main")
    project("lineage", "gate", f"{first}..main", "--public-key", project.trust, *flags, code=0)


def verify_all(project, before):
    """Checks that the log still begins with those records, and that it verifies with the old trust file too."""
    assert records_in(project.audit)[: len(before)] == before
    project("audit", "verify", code=0)
    project("audit", "verify", "--public-key", project.trust, code=0)
    assert stand_alone(project.trust, project.audit) == 0
    project("lineage", "verify", "latest", code=0)
    project("replay", "latest", code=0)
    gated(project)


@pytest.mark.parametrize("name", slow_except("checks", FINISHED))
def test_a_log_verifies_with_the_keys_and_with_only_the_trust_file_and_so_does_its_branch(frozen, name):
    project = frozen(name)
    for flags in ((), ("--public-key", project.trust)):
        found = {run["run_id"]: run["status"] for run in project.json("audit", "verify", *flags)["runs"]}
        assert set(found) == set(project.runs.values())
        assert all(found[run_id] == OUTCOMES.get(label, "done") for label, run_id in sealed(project).items())
    assert stand_alone(project.trust, project.audit) == 0
    gated(project)
    gated(project, "--profile", "standard")  # each old decision can be judged by today's schema


@pytest.mark.slow
@pytest.mark.parametrize("name", FINISHED)
def test_each_run_verifies_from_its_bundle_and_is_reported_on_and_replayed(frozen, name):
    project = frozen(name)
    bundles = project.bundles()
    assert set(bundles) == set(sealed(project).values())
    for label, run_id in project.runs.items():
        assert project.json("status", run_id)["status"] == OUTCOMES.get(label, "done")
        project("cost", run_id, code=0)
        if run_id not in bundles:
            continue
        assert project.json("verify", bundles[run_id], "--public-key", project.trust)["run"]["run_id"] == run_id
        assert stand_alone(project.trust, bundles[run_id]) == 0
        project("lineage", "verify", run_id, code=0)
        assert project.json("replay", run_id)["difference"] is None
        project("compliance", "report", run_id, "--framework", "soc2", "-o", "../report.html", code=0)


def test_what_a_run_cost_and_who_wrote_its_files_is_still_known(frozen):
    project = frozen("stopped")
    run_id = project.runs["rate-limit"]
    assert project.json("status", run_id)["cost_usd"] == 0.00385
    assert [(row["path"], row["model"]) for row in project.json("lineage", "show", run_id)] == [("called", "local")]


def test_signed_work_passes_the_strictest_check(frozen):
    project = frozen("regulated")
    people = ("--allowed-signers", project.folder / "allowed_signers")
    [run] = project.json("audit", "verify", "--public-key", project.trust, *people)["runs"]
    assert (run["started_by"], run["signed"]) == ("starter", 1)
    required = ("--require", "--profile", "regulated", *people)
    project("lineage", "gate", "main~..main", *required, "--public-key", project.trust, code=0)


def test_a_changed_byte_in_a_fixture_is_still_found(frozen):
    project = frozen("regulated")
    [day] = project.audit.glob("*.jsonl")
    day.write_bytes(day.read_bytes().replace(b'"by":"approver"', b'"by":"intruder"'))
    project("audit", "verify", code=1)
    assert stand_alone(project.trust, project.audit) == 1


@pytest.mark.slow
@pytest.mark.parametrize("name", slow_except("killed-mid-landing", UNFINISHED))
def test_an_unfinished_run_is_undecided_and_then_resumes_to_its_end_with_nothing_landed_twice(frozen, name):
    project = frozen(name)
    run_id, before = project.runs["unfinished"], records_in(project.audit)
    paused = name == "paused-for-approval"
    assert project.json("status", run_id)["status"] == ("paused" if paused else "interrupted")
    project("lineage", "verify", run_id, code=3)
    if paused:
        assert "+1" in project("diff", "first", code=0).out
        project("approve", "first", code=0)

    done = project("resume", "--headless", code=0)

    assert (done.summary["run_id"], done.statuses) == (run_id, {"first": "done", "second": "done"})
    assert (project.read("first"), project.read("second"), project.git("status", "--short")) == ("1\n", "2\n", "")
    assert project.git("rev-list", "--count", "main") == "5"
    verify_all(project, before)
    project("verify", project.bundles()[run_id], "--public-key", project.trust, code=0)
    project("compliance", "report", run_id, "--framework", "soc2", "-o", "../report.html", code=0)


@pytest.mark.slow
@pytest.mark.parametrize("name", FINISHED)
def test_a_new_run_and_a_note_are_appended(frozen, name):
    project = frozen(name)
    before = records_in(project.audit)
    project.configure(quality_gates={"tests": True, "test_command": "true"})
    project("audit", "note", "After the upgrade", code=0)
    assert project.run(step("new", "echo new > new")).statuses == {"new": "done"}
    assert [one["event_type"] for one in records_in(project.audit)[len(before) :]].count("operator.note") == 1
    verify_all(project, before)


@pytest.mark.slow
def test_the_hold_the_erasure_the_timestamp_and_the_rotation_still_stand(frozen):
    project = frozen("operator")
    old = ("--public-key", project.folder / "trust-before-rotation.json")
    report = project.json("audit", "verify", *old, "--tsa-ca", project.folder / "timestamp-root.pem")
    assert (report["erased"] > 0, len(report["timestamps"])) == (True, 1)
    assert "12345" not in project("logs", project.runs["erased"], "--prompts", code=0).text
    project("verify", project.folder / "with-text.jsonl", *old, code=0)

    kept = project.json("audit", "retention")
    assert (kept["retention_days"], list(kept["holds"])) == (1, ["open-case"])
    erase = ("audit", "erase", "--task", "tick", "--reason", "Asked")
    assert "open-case" in project(*erase, code=2).err
    before = records_in(project.audit)
    project("audit", "release", "open-case", "--reason", "Settled", code=0)
    project(*erase, code=0)
    project("keys", "rotate", code=0)
    assert len(project.json("keys", "list")) == 3
    verify_all(project, before)


@pytest.mark.slow
def test_the_schedule_fires_again(frozen):
    """It is due every minute and catches up once, so it fires at any later date."""
    project = frozen("operator")
    before = records_in(project.audit)
    project("schedule", "run", "--once", code=0)
    assert project.read("ticks") == "tick\ntick\n"
    verify_all(project, before)


@pytest.mark.slow
def test_the_backlog_keeps_its_claims_and_goes_on_with_old_and_new_tickets(frozen):
    project = frozen("operator")
    before = records_in(project.audit)
    project("backlog", "add", "New", "--id", "new", "-d", "$ echo n > new", "--depends-on", "held", code=0)
    assert project("--headless", code=0).statuses == {"waiting": "done", "new": "done"}
    assert {"held", "waiting", "new"} <= project.files() and "claimed" not in project.files()
    verify_all(project, before)
