import resource
import signal
import sys
import time
import uuid
from pathlib import Path

import pytest

from tests.support.project import gate, processes_with, step


def assert_finished_once(project):
    assert project.files() == {"a", "b"}
    assert project.git("log", "--format=%s").splitlines() == ["Task b", "Task a", "By the user"]
    assert not list((project.root / ".sdd/runtime/runs").iterdir())
    project.verify()
    project("replay", code=0)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_a_stopped_run_leaves_no_process_and_resumes_without_using_a_retry(project, number):
    latch, marker = project.latch("b"), uuid.uuid4().hex
    project.plan(
        step("a", "touch a"),
        step("b", f"setsid sh -c 'sleep 600; : {marker}' &", "touch b", latch.wait, depends_on="a"),
    )
    running = project.start("run", "plan.yaml", *latch.flags)
    latch.reached()
    assert "still going" in project("resume", code=2).err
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
@pytest.mark.parametrize(
    "moment",
    [
        "before:run.started",
        "before:attempt.prepared",
        "after:attempt.prepared",
        "after:attempt.exited",
        "before:attempt.collected",
        "before:candidate.built",
        "after:land",
        "before:task.landed",
        "torn:task.landed",
        "unsigned:task.landed",
        "before:run.promoted",
        "before:run.sealed",
    ],
)
def test_a_run_killed_at_any_record_finishes_and_lands_nothing_twice(project, moment):
    project.configure(quality_gates=gate("true"), max_agents=1)
    project.plan(step("a", "touch a"), step("b", "touch b"))
    real = project.command
    project.command = [sys.executable, str(Path(__file__).parents[1] / "support/crash.py"), moment]
    project.run(code=-signal.SIGKILL)
    project.command = real
    if moment.startswith(("torn", "unsigned")):
        assert "no checkpoint covers" in project("audit", "verify", code=3).out
    done = project("resume", "--headless", code=0)
    assert done.tasks["a"]["attempts"] == 1
    assert_finished_once(project)


def test_a_log_that_cannot_be_written_stops_the_run(project):
    project.plan(step("a", "touch a"), step("b", "touch b"))
    # A limit on file size is a full disk that needs no root.
    done = project(
        "run", "plan.yaml", code=1, preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (12_000, 12_000))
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
