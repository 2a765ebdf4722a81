"""Queued work is checked in parallel, each task on top of those ahead of it."""

import pytest

from tests.support.cluster import until
from tests.support.project import Project, gate, step

STEPS = [step(name, f"touch {name}.made") for name in "abcd"]


def trees(project):
    return project.git("log", "--format=%T", "-4").split()


def ran(project):
    """The tree of each check that was really run."""
    permits = {record["seq"]: record["details"]["action"] for record in project.records("gate.decision")}
    results = (record["details"] for record in project.records("check.finished"))
    return [permits[one["permit"]]["tree"] for one in results if one["same_as"] is None]


def passed_with(project, task):
    """How many of the task's checks have passed so far."""
    results = [record["details"] for record in project.records("check.finished")]
    about = {record["seq"]: record["details"]["action"].get("task") for record in project.records("gate.decision")}
    return sum((about[one["permit"]], one["status"]) == (task, "passed") for one in results)


@pytest.mark.slow
def test_every_check_runs_at_once_and_the_trees_are_those_of_a_serial_queue(project, tmp_path):
    latches = [project.latch(str(made)) for made in range(5)]
    project.configure(quality_gates=gate(f"read -r _ < {project.base}/shared/$(ls | grep -c made)"))
    project.plan(*STEPS)
    running = project.start("run", "plan.yaml", *latches[0].flags)
    for latch in latches:
        latch.reached()
    for latch in reversed(latches):
        latch.release()
    assert set(running.finish().statuses.values()) == {"done"}
    assert len(ran(project)) == len(set(ran(project))) == 5
    project.verify()
    project("replay", "latest", code=0)

    serial = Project(tmp_path / "serial")
    serial.configure(quality_gates=gate("true") | {"parallel": 1})
    serial.run(*STEPS)
    assert not serial.decisions("foresee") and trees(project) == trees(serial)


def test_checks_behind_a_failure_are_ended_and_blame_nobody(project):
    ahead, behind = project.latch("ahead"), project.latch("behind")
    check = f"if [ -e a.made ]; then if [ -e b.made ]; then {behind.wait}; else {ahead.wait}; fi; exit 1; fi"
    project.configure(quality_gates=gate(check))
    project.plan(*STEPS[:2])
    running = project.start("run", "plan.yaml", *ahead.flags)
    behind.reached()
    ahead.release()
    done = running.finish()
    behind.abandon()
    assert done.statuses == {"a": "failed", "b": "done"} and done.tasks["b"]["attempts"] == 1
    assert project.files() == {"b.made"}
    project.verify()
    project("replay", "latest", code=0)


@pytest.mark.slow
def test_an_early_result_is_repeated_when_the_set_up_step_gave_it_the_same_dependencies(project):
    base = project.latch("base")
    gates = gate(f"[ -e a.made ] || {base.wait}") | {"parallel": 2}
    project.configure(worktree_setup={"setup_command": "true"}, quality_gates=gates)
    project.plan(STEPS[0])
    running = project.start("run", "plan.yaml", *base.flags)
    until(lambda: passed_with(project, "a") == 1)
    base.release()
    assert running.finish().statuses == {"a": "done"}
    early, _, in_turn = (record["details"] for record in project.records("check.finished"))
    assert early["lock_sha256"] and (in_turn["same_as"], in_turn["lock_sha256"]) == (
        early["permit"],
        early["lock_sha256"],
    )


def test_unconfined_checks_take_turns(project):
    project.configure(quality_gates=gate("true"))
    project.run(*STEPS, flags=("--sandbox", "worktree"))
    assert not project.decisions("foresee")


@pytest.mark.slow
def test_a_pass_on_top_of_work_that_never_lands_counts_for_nothing_also_after_a_kill(project):
    veto = project.latch("veto")
    project.write({".bernstein/hooks/pre_merge.sh": f"{veto.wait}; exit 1"})
    project.configure(quality_gates=gate("[ -e a.made ] || [ ! -e b.made ]"))
    project.plan(*STEPS[:2])
    running = project.start("run", "plan.yaml", *veto.flags)
    veto.reached()
    until(lambda: passed_with(project, "b") == 1)
    running.process.kill()
    running.finish()
    veto.abandon()

    running = project.start("resume")
    veto.reached()
    until(lambda: passed_with(project, "b") == 2)
    veto.release()
    assert [task["cause"] for task in running.finish().tasks.values()] == ["hook", "check"]
    assert not project.files() and not project.decisions("land")
    project.verify()
    project("replay", "latest", code=0)
