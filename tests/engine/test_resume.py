import resource
import shutil
import signal
import time
import uuid

import pytest

from tests.support.project import gate, processes_with, step


def assert_finished_once(project):
    assert project.files() == {"a", "b"}
    assert project.git("log", "--format=%s").splitlines() == ["Task b", "Task a", "By the user"]
    assert not list(next(project.base.glob("state/bernstein/checkouts/*/runs")).iterdir())
    project.verify()
    project("replay", code=0)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
@pytest.mark.real_start
def test_a_stopped_run_leaves_no_process_and_resumes_without_using_a_retry(project, number):
    latch, marker = project.latch("b"), uuid.uuid4().hex
    project.plan(
        step("a", "touch a"),
        step("b", f"setsid sh -c 'sleep 600; : {marker}' &", "touch b", latch.wait, depends_on="a"),
    )
    running = project.start("run", "plan.yaml", *latch.flags)
    project.real_start = False  # Only that process gets the signal.
    latch.reached()
    assert "still going" in project("resume", code=2).err
    assert processes_with(marker)
    running.process.send_signal(number)
    if number == signal.SIGINT:
        running.until("run.draining")
        assert processes_with(marker)
        running.process.send_signal(number)
    assert running.finish().code == (-number if number == signal.SIGKILL else 1)
    # After a kill -9 it is the kernel that ends them, and nothing tells us when.
    deadline = time.monotonic() + (30 if number == signal.SIGKILL else 0)
    while processes_with(marker) and time.monotonic() < deadline:
        time.sleep(0.01)
    assert processes_with(marker) == []
    latch.abandon()
    assert project.json("status")["status"] == ("interrupted" if number == signal.SIGKILL else "paused")
    project("audit", "verify", code=0)
    project("lineage", "verify", "latest", code=3)

    (project.root / "plan.yaml").unlink()
    project.configure(quality_gates=gate("false"))
    running = project.start("resume")
    latch.release()
    done = running.finish()
    assert (done.code, [task["attempts"] for task in done.tasks.values()]) == (0, [1, 2])
    assert_finished_once(project)
    interrupted = [row for row in project.json("lineage", "show", "--all") if not row["landed"]]
    assert [(row["path"], row["attempt"]) for row in interrupted] == [("b", 1)]


@pytest.mark.slow
def test_a_terminal_that_hangs_up_ends_the_agents_and_pauses_the_run(project):
    latch, marker = project.latch("a"), uuid.uuid4().hex
    project.plan(step("a", f"setsid sh -c '{latch.wait}; : {marker}' & wait"))
    # The tests themselves may run under nohup.
    project.command[:0] = [shutil.which("env"), "--default-signal=HUP"]
    terminal = project.on_terminal("run", "plan.yaml", *latch.flags)
    latch.reached()
    assert processes_with(marker)
    assert terminal.hang_up() == 1
    assert (processes_with(marker), project.json("status")["status"]) == ([], "paused")
    latch.abandon()


def test_under_nohup_a_run_outlives_a_hang_up(project):
    latch = project.latch("a")
    project.plan(step("a", latch.wait, "touch a"))
    project.command.insert(0, shutil.which("nohup"))
    running = project.start("run", "plan.yaml", *latch.flags)
    latch.reached()
    running.process.send_signal(signal.SIGHUP)
    latch.release()
    done = running.finish()
    assert (done.code, done.tasks["a"]["attempts"], project.files()) == (0, 1, {"a"})


APPENDS = 32
"""Of the run below. Before an outcome is after its effect, and after a permit is before its effect."""


@pytest.mark.slow
@pytest.mark.parametrize(
    "moment",
    [
        *(f"{when}:{number}" for number in range(APPENDS + 1) for when in ("before", "after")),
        "torn:task.landed",
        "unsigned:task.landed",
    ],
)
def test_a_run_killed_at_any_record_finishes_and_lands_nothing_twice(project, moment):
    marker = uuid.uuid4().hex
    project.configure(quality_gates=gate("true"), max_agents=1)
    project.plan(*(step(name, f"setsid sh -c 'sleep 600; : {marker}' &", f"echo {name} >> {name}") for name in "ab"))
    assert project.crash(moment, "run", "plan.yaml").code == (0 if moment.endswith(f":{APPENDS}") else -signal.SIGKILL)
    if moment.startswith(("torn", "unsigned")):
        assert "no checkpoint covers" in project("audit", "verify", code=3).out
    exited = len(project.records("attempt.exited")) if moment.startswith(("before", "after")) else 0
    if moment == "before:0":
        project("clean", code=0)
    done = project.run() if moment == "before:0" else project("resume", "--headless", code=0)
    assert [task["attempts"] for task in done.tasks.values()][:exited] == [1] * exited
    assert (project.read("a"), project.read("b"), processes_with(marker)) == ("a\n", "b\n", [])
    assert_finished_once(project)
    assert project.by_both_verifiers() == (0, 0)
    assert done.summary["run_id"] in project.git("for-each-ref", "refs/bernstein/evidence")


@pytest.mark.slow
def test_stop_drains_the_run_and_force_ends_it(project):
    latches = [project.latch(name) for name in "ab"]
    project.plan(*(step(latch.path.name, latch.wait, f"touch {latch.path.name}") for latch in latches), max_agents=1)
    running = project.start("run", "plan.yaml", *latches[0].flags)
    latches[0].reached()
    stopping = project.popen("stop")
    running.until("run.draining")
    latches[0].release()
    assert (stopping.wait(), running.finish().statuses) == (0, {"a": "done", "b": "pending"})

    running = project.start("resume")
    latches[1].reached()
    assert len(project.json("stop", "--force")["stopped"]) == 1
    assert (running.finish().code, "No run is going" in project("stop", code=0).out) == (1, True)
    latches[1].abandon()
    running = project.start("resume")
    latches[1].release()
    assert [task["attempts"] for task in running.finish().tasks.values()] == [1, 2]
    assert_finished_once(project)


@pytest.mark.slow
def test_clean_removes_scratch_files_and_merged_branches_and_keeps_evidence_and_unfinished_work(project):
    project.configure(quality_gates=gate("[ ! -e bad ]"))
    merged = project.run(step("a", "touch a"), step("bad", "touch bad"), code=1).summary["branch"]
    project.plan(step("b", "touch b"))
    project.crash("after:attempt.exited", "run", "plan.yaml")
    (project.root / ".sdd/runtime/runs/unknown/trees").mkdir(parents=True)
    (project.root / ".sdd/runtime/runs/unknown/lock").symlink_to(project.base / "home/planted")
    kept = project.git("for-each-ref", "refs/bernstein"), sorted(project.audit.glob("blobs/*"))
    assert project.json("clean", "--dry-run")["branches"] == project.json("clean")["branches"] == [merged]
    assert (merged in project.git("branch"), (project.root / ".sdd/runtime/runs/unknown").exists()) == (False, False)
    assert kept[0] == project.git("for-each-ref", "refs/bernstein") and all(path.exists() for path in kept[1])
    assert not (project.base / "home/planted").exists()
    assert project("resume", "--headless", code=0).tasks["b"]["attempts"] == 1
    project.verify()
    project("lineage", "verify", merged.partition("/")[2], code=0)


def test_no_effect_starts_when_the_write_of_its_permit_fails(project):
    project.plan(step("a", "touch a"), step("b", "touch b"))
    done = project.crash("unsynced:land", "run", "plan.yaml")
    assert (done.code, "cannot write the log" in done.err) == (1, True)
    [unsynced] = project.decisions("land")
    assert unsynced["allowed"] and project.files(unsynced["action"]["ref"]) == set()
    project("resume", code=0)
    assert_finished_once(project)


@pytest.mark.slow
def test_a_log_that_cannot_be_written_stops_the_run(project):
    project.plan(step("a", "touch a"), step("b", "touch b"))
    # A limit on file size is a full disk that needs no root. The note makes the log the largest file.
    project("audit", "note", "x" * 50_000, code=0)
    done = project(
        "run", "plan.yaml", code=1, preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (62_000, 62_000))
    )
    assert "cannot write the log" in done.err
    assert "bernstein resume" in done.err
    assert project.files() == set()
    project("resume", code=0)
    assert_finished_once(project)


def test_resuming_a_sealed_run_only_reports_it(project):
    project.run(step("a", "touch a"))
    records = len(project.records())
    assert project("resume", "latest", "--headless", code=0).statuses == {"a": "done"}
    assert len(project.records()) == records
