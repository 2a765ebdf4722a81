"""The real command. Its clock is moved from outside, by a sitecustomize that reads the time from a file."""

import json
import os
import select
import subprocess
from datetime import datetime

import pytest

from bernstein.features.schedules.edits import current_digests
from tests.support.forks import children_of
from tests.support.project import SCRIPTS, step

CLOCK = """
import sys, time
if "schedule" in sys.argv:
    def read():
        with open({path!r}) as file:
            return float(file.read())
    time.time = read
"""
MARK = "echo fired >> marks"


@pytest.fixture
def clock(project):
    (folder := project.base / "clock").mkdir()
    project.clock_patch = CLOCK.format(path=str(folder / "now"))
    project.patch(project.clock_patch)

    def move(text):
        (folder / "next").write_text(str(datetime.fromisoformat(text).timestamp()))
        (folder / "next").replace(folder / "now")

    move("2026-06-01T09:30Z")
    project.plan(step("mark", MARK))
    return move


def add(project, *flags, cron="0 * * * *", work=("--plan", "plan.yaml")):
    return project.json("schedule", "add", "--name", "job", "--cron", cron, *work, *flags)


def brief(told):
    if told["event"] == "missed":
        return f"missed {told['count']} from {told['due'][11:16]}: {told['reason']}"
    return f"fired {told['due'][11:16]}" if told["event"] == "fired" else told["status"]


def once(project, *flags, code=0):
    done = project("schedule", "run", "--once", "--json", *flags, code=code)
    return [brief(json.loads(line)) for line in done.out.splitlines()]


def marks(project):
    return project.read("marks").count("fired") if (project.root / "marks").exists() else 0


class Runner:
    def __init__(self, project, *flags, stderr=None):
        words = ["schedule", "run", "--json", "--interval=1", *flags]
        self.process = project.popen(*words, stdout=subprocess.PIPE, stderr=stderr, bufsize=0)
        project.started.append(self.process)

    def next(self):
        assert select.select([self.process.stdout], [], [], 120)[0]
        self.told = json.loads(self.process.stdout.readline())
        return brief(self.told)


@pytest.mark.slow
def test_a_schedule_fires_once_when_due_under_the_run_flags_and_the_log_verifies(project, clock):
    assert project.json("schedule", "list") == [] and not (project.root / ".sdd").exists()
    assert add(project, work=("--goal", f"Leave a mark\n$ {MARK}"))["next"] == "2026-06-01T10:00:00+00:00"
    project.configure(internal_llm_provider="none")
    clock("2026-06-01T10:00:20Z")
    assert "has been due since 2026-06-01T10:00" in project("schedule", "list", code=0).err
    assert once(project, "--budget=2.5", "--profile=airgap") == ["fired 10:00", "done"]
    assert once(project) == [] and marks(project) == 1
    conditions = project.decisions("start_run")[0]["action"]["conditions"]
    assert conditions["budget"] == 2_500_000 and "airgap" in conditions["profiles"]
    run = project.json("status")["run_id"]
    assert f"fired for 2026-06-01T10:00:00+00:00 as run {run}: done" in project("schedule", "show", "job").out
    assert "is taken" in project("run", "plan.yaml", "--run-id", run, code=2).err
    project("schedule", "remove", "job", code=0)
    clock("2026-06-01T11:00Z")
    assert once(project) == []
    project.verify()
    assert project.by_both_verifiers() == (0, 0)


@pytest.mark.slow
def test_a_clock_that_jumps_ahead_and_is_set_back_neither_doubles_nor_silences_a_schedule(project, clock):
    add(project)
    runner = Runner(project)
    clock("2026-06-01T10:00Z")
    assert [runner.next(), runner.next()] == ["fired 10:00", "done"]
    clock("2026-06-02T10:30Z")
    assert runner.next() == "missed 24 from 11:00: late"
    clock("2026-06-01T10:00:10Z")
    again = project("schedule", "run", "--once", code=0)
    assert again.out == "" and "the clock is behind the log" in again.err
    clock("2026-06-01T11:00Z")
    assert [runner.next(), runner.next(), marks(project)] == ["fired 11:00", "done", 2]
    runner.process.terminate()
    assert runner.process.wait() == 0


@pytest.mark.slow
@pytest.mark.parametrize(
    ("day", "looks", "due"),
    [("2026-03-29", ("01:00", "01:30"), "03:00"), ("2026-10-25", ("00:30", "01:30"), "02:30")],
)
def test_half_past_two_fires_once_when_daylight_saving_begins_and_ends(project, clock, day, looks, due):
    clock(f"{day}T00:00Z")
    add(project, "--timezone", "europe/berlin", cron="30 2 * * *")
    told = []
    for look in looks:
        clock(f"{day}T{look}Z")
        told.append(once(project))
    assert told == [[f"fired {due}", "done"], []]


@pytest.mark.slow
def test_runners_at_once_catch_up_the_latest_times_in_order_and_record_the_rest(project, clock):
    add(project, "--misfire-policy", "catch_up", "--catch-up-limit", "2")
    clock("2026-06-01T14:30Z")
    runners = [Runner(project, "--once") for _ in range(3)]
    told = [brief(json.loads(line)) for runner in runners for line in runner.process.stdout]
    assert sorted(told) == ["done", "done", "fired 13:00", "fired 14:00", "missed 3 from 10:00: limit"]
    shown = project.json("schedule", "show", "job")["firings"]
    assert [one["due"][11:16] for one in shown] == ["10:00", "13:00", "14:00"] and marks(project) == 2


@pytest.mark.slow
def test_a_firing_outlives_its_killed_runner_and_a_time_that_it_overlaps_is_recorded(project, clock):
    latch = project.latch("latch")
    project.plan(step("mark", latch.wait, MARK))
    add(project)
    clock("2026-06-01T10:00Z")
    first = Runner(project, *latch.flags)
    latch.reached()
    first.process.kill()
    first.process.wait()
    clock("2026-06-01T11:00Z")
    second = Runner(project)
    assert second.next() == "missed 1 from 11:00: overlap"
    latch.release()
    assert [second.next(), marks(project)] == ["done", 1]


@pytest.mark.slow
def test_a_run_that_is_killed_is_told_with_its_remedy_and_not_fired_again(project, clock):
    latch = project.latch("latch")
    project.plan(step("mark", latch.wait, MARK))
    add(project)
    clock("2026-06-01T10:00Z")
    runner = Runner(project, "--once", *latch.flags)
    assert runner.next() == "fired 10:00"
    latch.reached()
    [child] = children_of(runner.process.pid)
    os.kill(child, 9)
    assert runner.next() == "interrupted" and "bernstein resume" in runner.told["notes"][-1]
    assert runner.process.wait() == 1 and once(project) == []
    latch.abandon()


@pytest.mark.slow
def test_stopping_the_runner_pauses_its_runs(project, clock):
    latch = project.latch("latch")
    project.plan(step("mark", latch.wait, MARK))
    add(project)
    clock("2026-06-01T10:00Z")
    runner = Runner(project, *latch.flags)
    latch.reached()
    runner.process.terminate()
    assert [runner.next(), runner.next(), runner.process.wait()] == ["fired 10:00", "paused", 0]
    latch.abandon()


# The runner appends a miss, its outcome, a firing, and its outcome.
RARER = ("torn:0", "unsigned:0", "after:1", "torn:2", "unsigned:2", "before:3")


@pytest.mark.parametrize("moment", ["after:2", *(pytest.param(one, marks=pytest.mark.slow) for one in RARER)])
def test_a_runner_killed_at_any_append_fires_once_and_records_the_miss_once(project, clock, moment):
    add(project)
    clock("2026-06-01T11:00Z")
    project.patch(f"{project.clock_patch}\nimport runpy; runpy.run_path({SCRIPTS['crash']!r})")
    project(moment, "schedule", "run", "--once", code=-9)
    project.patch(project.clock_patch)
    once(project)
    statuses = [one["status"] for one in project.json("schedule", "show", "job")["firings"]]
    assert [one for one in statuses if one != "not_started"] == ["missed", "done"] and marks(project) == 1
    project("audit", "verify", code=0)


@pytest.mark.slow
def test_a_firing_that_cannot_start_or_waits_or_is_denied_says_why(project, clock):
    add(project)
    clock("2026-06-01T10:00Z")
    assert once(project, "--approval=review", code=3) == ["fired 10:00", "paused"]
    (project.root / "plan.yaml").unlink()
    clock("2026-06-01T11:00Z")
    said = project("schedule", "run", "--once", code=1).out
    assert "not_started" in said and "plan.yaml" in said
    rule = '@id("no-job") forbid (principal, action == Action::"fire_schedule", resource)'
    project.write({"no.cedar": rule + ' when { context.schedule == "job" };'})
    clock("2026-06-01T12:00Z")
    assert once(project, "--policy=no.cedar", code=1) == ["missed 1 from 12:00: denied"]


@pytest.mark.slow
def test_a_runner_says_at_its_start_what_could_not_run_and_fires_the_rest_side_by_side(project, clock):
    add(project)
    said = project("schedule", "run", "--merge=pr", code=2).err
    assert "schedule job could not run" in said and "Watching" not in said
    project.configure(internal_llm_provider="none")
    for name, goal in ("other", "Touch it\n$ touch other"), ("erased", "Forget this"):
        project("schedule", "add", "--name", name, "--cron", "@hourly", "-g", goal, code=0)
    project("audit", "erase", project.decisions("add_schedule")[-1]["action"]["text"], "--reason", "private", code=0)
    clock("2026-06-01T10:00Z")
    runner = Runner(project, stderr=subprocess.PIPE)
    assert sorted(runner.next() for _ in range(6)) == ["done"] * 2 + ["fired 10:00"] * 3 + ["not_started"]
    runner.process.terminate()
    assert b"schedule erased could not run: its goal was erased" in runner.process.stderr.read()
    assert project.files() >= {"marks", "other"} and project.json("schedule", "show", "erased")["goal"] == "[erased]"
    assert project.by_both_verifiers() == (0, 0)


@pytest.mark.slow
def test_a_schedule_that_only_a_revoked_key_vouches_for_starts_no_run(project, clock):
    add(project)
    stolen_at, words = len(project.records()), ("schedule", "add", "--name=late", "--cron=@hourly", "--plan=plan.yaml")
    project(*words, code=0)
    runner = Runner(project, stderr=subprocess.PIPE)
    assert b"Watching 2" in runner.process.stderr.readline()
    project("keys", "revoke", project.json("keys", "list")[0]["id"], "--from", stolen_at, code=0)
    clock("2026-06-01T10:00Z")
    ends = {told["schedule"]: told for told in (runner.next() and runner.told for _ in range(4))}
    runner.process.terminate()
    runner.process.wait()
    assert (ends["job"]["status"], ends["late"]["status"], marks(project)) == ("done", "not_started", 1)
    assert "revoked" in ends["late"]["notes"][0] and "revoked" in project(*words, code=2).err
    assert "late starts no run" in project("schedule", "list", code=0).err
    project("schedule", "remove", "late", code=0)
    project(*words, code=0)
    assert [one["key_revoked"] for one in project.json("schedule", "list")] == [False, False]


def test_adding_twice_makes_one_and_a_name_is_not_taken_over(project, clock):
    words = ("schedule", "add", "--cron", "@daily", "--plan", "plan.yaml")
    assert project(*words, code=0).out == project(*words, code=0).out
    [only] = project.json("schedule", "list")
    assert "another schedule is named" in project(*words, "--tz", "Asia/Tokyo", "--name", only["id"], code=2).err


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["add", "--cron", "@daily"], "one plan or one goal"),
        (["add", "--cron", "@daily", "--plan", "gone.yaml"], "gone.yaml"),
        (["add", "--cron", "@daily", "-g", "Use secret-of-the-operator"], "holds a key"),
        (["add", "--cron", "@daily", "-g", "x", "--name", "../x"], "--name"),
        (["remove", "nothing"], "there is no schedule"),
    ],
)
def test_bad_input_is_refused_before_anything_is_written(project, clock, words, cause):
    project.env["GITHUB_TOKEN"] = "secret-of-the-operator"
    assert cause in project("schedule", *words, code=2).err and not (project.root / ".sdd").exists()


@pytest.mark.slow
@pytest.mark.parametrize("name", ["plan.yaml", "bernstein.yaml"])
def test_a_schedule_waits_for_a_person_once_an_agent_has_edited_its_plan_or_settings(project, clock, name):
    project.plan(step("mark", MARK, f"[ -e edited ] || {{ touch edited; echo >> {name}; }}"))
    project.commit({one: project.read(one) for one in ("plan.yaml", "bernstein.yaml")})
    add(project)
    project.write({"mine.yaml": project.read("plan.yaml").replace('"id"', f'"files": ["{name}", "*"], "id"')})
    project("run", "mine.yaml", "--headless", code=0)
    clock("2026-06-01T10:00Z")
    if name == "plan.yaml":
        project.git("commit", "--amend", "-qm", "Squashed, with no trailer")
    project.commit({name: project.read(name) + "# A person's edit accepts nothing\n"})
    waiting = project("schedule", "run", "--once", code=3)
    assert (f"bernstein trust {name}" in waiting.out, marks(project)) == (True, 1)
    assert "waits for a person" in project("schedule", "list", code=0).err
    project("trust", name, code=0)
    project.commit({name: project.read(name) + "# Nor does it need anything\n"})
    assert once(project) == ["fired 10:00", "done"]


def test_a_firing_runs_no_plan_that_changed_after_the_runner_looked(project, clock):
    digests = current_digests([project.root / "plan.yaml", project.root / "bernstein.yaml"])
    project.env["_BERNSTEIN_VETTED_FILES"] = " ".join(digests)
    assert "changed just as the schedule fired" in project.run(step("other", MARK), code=2).err


@pytest.mark.slow
def test_a_schedule_runs_in_the_project_for_which_it_was_added(project, clock):
    project.commit({f"api/{name}": project.read(name) for name in ("agent.sh", "bernstein.yaml", "plan.yaml")})
    project("schedule", "add", "--cron", "0 * * * *", "--plan", "plan.yaml", cwd=project.root / "api", code=0)
    clock("2026-06-01T10:00Z")
    assert once(project) == ["fired 10:00", "done"]
    assert (project.read("api/marks"), marks(project)) == ("fired\n", 0)
