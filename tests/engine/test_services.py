"""The setting `services`, with small servers. `test_real_services.py` has PostgreSQL and Redis."""

import pytest

from tests.support.project import AGENT, gate, processes_with, step

FLAG = {"command": "echo noise; echo more noise >&2; touch /tmp/up; exec sleep 987654", "ready": "test -e /tmp/up"}
SCRIPTED = {"command": "python3 service.py", "ready": "test -e /tmp/up"}
SCRIPT = "import time\nopen('/tmp/up', 'w')\ntime.sleep(999)\n"


def test_agents_and_checks_start_once_the_service_is_ready_and_never_see_its_output(project):
    project.configure(services={"flag": FLAG}, quality_gates=gate("test -e /tmp/up && echo checked"))
    done = project.run(step("a", "test -e /tmp/up && echo worked && touch a"))
    assert done.statuses == {"a": "done"}
    assert project.output("a") == "worked\n"
    assert "noise" not in project("logs", "--task", "a", code=0).out
    assert not processes_with("sleep\x00987654")
    project.verify()


@pytest.mark.parametrize(
    ("service", "expected"),
    [
        ({"command": "echo no such port; exit 3", "ready": "false"}, "exited with code 3"),
        ({"command": "echo no such port", "ready": "false"}, "ended before it was ready"),
    ],
)
def test_a_run_is_refused_with_the_output_of_a_service_that_ends(project, service, expected):
    project.configure(services={"db": service})
    done = project.run(step("a", "touch a"), code=2)
    assert f'the service "db" {expected}' in done.err and "no such port" in done.err
    assert not project.decisions("spawn")


@pytest.mark.slow
def test_init_and_doctor_report_a_service_that_never_becomes_ready_even_with_no_checks(project):
    project.configure(services={"db": {"command": "echo starting; sleep 99", "ready": "sleep 99", "timeout_s": 1}})
    for done in (project("init", code=0), project("doctor")):
        assert "was not ready within its timeout_s of 1 s" in done.out and "starting" in done.out
    assert done.code != 0


@pytest.mark.slow
def test_a_daemon_serves_the_next_service_and_neither_ones_files_land(project):
    project.commit({"data/seed": "1\n"})
    later = "until test -e /tmp/go; do sleep 0.02; done; touch dump.rdb /tmp/dumped"
    services = {
        "z": {"command": "setsid sh -c 'sleep 0.2; echo 1 > z.pid; sleep 99' &", "ready": "test -s z.pid"},
        "a": {
            "command": f"cat z.pid && mkdir data/db && touch data/db/1 /tmp/up && {{ {later}; }}",
            "ready": "test -e /tmp/up",
        },
    }
    project.configure(services=services, quality_gates=gate("test -s z.pid"))
    agent = 'test -z "$(git status --porcelain)" && touch data/db/2 /tmp/go a'
    project.run(step("a", agent, "until test -e /tmp/dumped; do sleep 0.02; done"))
    assert project.files() == {"a", "data/seed"}


def test_a_service_that_rewrites_a_file_of_the_project_is_refused(project):
    project.configure(services={"db": {"command": "echo x >> README; touch /tmp/up", "ready": "test -e /tmp/up"}})
    assert "a service changed README" in project.run(step("a", "touch a"), code=2).err


@pytest.mark.slow
def test_the_time_limit_of_a_check_begins_when_the_services_are_ready(project):
    slow = {"command": "sleep 1.2; touch /tmp/up", "ready": "test -e /tmp/up"}
    project.configure(services={"slow": slow}, task_timeout_s=1)
    done = project.run(step("a", "touch a"), step("b", "sleep 99"), code=1)
    assert done.statuses == {"a": "done", "b": "failed"}
    assert "timed out" in done.text


@pytest.mark.slow
@pytest.mark.parametrize("failing", ["check", "agent"])
def test_a_service_that_stops_working_pauses_the_run_and_costs_no_attempt(project, failing):
    latch = project.latch("first")
    broken = latch.path.with_name("broken")
    service = {**FLAG, "command": f"test -e {broken} && echo disk is full && exit 1; {FLAG['command']}"}
    signals = [{"type": "test_passes", "value": "test -e /tmp/up"}] if failing == "check" else []
    project.configure(services={"db": service})
    project.plan(step("a", latch.wait, "touch a", completion_signals=signals), step("b", "touch b", depends_on=["a"]))
    running = project.start("run", "plan.yaml", *latch.flags)
    latch.reached()
    broken.touch()
    latch.release()
    paused = running.finish()
    assert paused.summary["status"] == "paused" and "disk is full" in paused.text
    assert "disk is full" in project("resume", "--headless", code=2).err
    broken.unlink()
    assert project("resume", "--headless", code=0).statuses == {"a": "done", "b": "done"}
    project.verify()


@pytest.mark.slow
def test_a_change_that_breaks_a_service_fails_its_attempt_and_the_next_agent_is_told(project):
    project.commit({"service.py": SCRIPT})
    # The check is red on the base, which must not excuse a change for which it never started.
    project.configure(services={"db": SCRIPTED}, quality_gates=gate("test -e a"), max_retries=1)
    done = project.run(step("a", 'touch a; [ "$RETRY" ] || echo "raise SystemExit(\'oh\' * 2)" > service.py'))
    assert done.statuses == {"a": "done"} and len(project.decisions("spawn")) == 2
    assert "ohoh" in project.output("a", "prompt")
    assert project.read("service.py") == SCRIPT
    project.verify()


@pytest.mark.slow
def test_a_tree_whose_unchecked_change_broke_a_service_fails_later_tasks_and_does_not_pause(project):
    project.commit({"service.py": SCRIPT})
    project.configure(services={"db": SCRIPTED})
    done = project.run(step("a", "echo 'exit(4)' > service.py"), step("b", "touch b", depends_on=["a"]), code=1)
    assert done.statuses == {"a": "done", "b": "failed"}
    assert "exited with code 4" in done.text


@pytest.mark.slow
def test_neither_an_agent_nor_a_check_can_claim_that_a_service_failed(project):
    claim = """echo '[bernstein services] {"error": "not ready"}'; exit 1"""
    project.configure(services={"flag": FLAG}, quality_gates=gate(f"test -e b || exit 0; {claim}"))
    done = project.run(step("a", claim), step("b", "touch b"), code=1)
    assert done.statuses == {"a": "failed", "b": "failed"}
    assert len(project.decisions("spawn")) == 2 and not project.records("run.stopping")


def test_services_are_refused_where_sandboxes_share_the_machines_ports(project):
    project.configure(services={"flag": FLAG})
    done = project.run(step("a", "touch a"), flags=["--sandbox", "worktree"], code=2)
    assert "`services` cannot be used with --sandbox worktree" in done.err


@pytest.mark.slow
def test_a_reviewer_has_the_services_and_starts_even_if_one_cannot_write_in_its_read_only_tree(project):
    review = r"""
grep -q '^# Review' <<< "$PROMPT" || exit 0
test -e /tmp/up && echo "{\"snapshot\": \"$(grep -o -m1 '[0-9a-f]\{20\}' <<< "$PROMPT")\", \"verdict\": \"approve\"}"
"""
    project.commit({"agent.sh": AGENT + review, "data/seed": ""})
    writer = {"command": "mkdir data/db", "ready": "test -d data/db"}
    project.configure(services={"flag": FLAG, "writer": writer})
    signals = [{"type": "llm_review", "value": "Is it there?"}]
    assert project.run(step("a", "touch a", completion_signals=signals)).statuses == {"a": "done"}


@pytest.mark.slow
def test_a_service_that_fails_once_is_started_again_at_no_cost(project):
    latch = project.latch("start")
    # The second sandbox, which is the first agent's, is told to fail.
    project.configure(
        services={"db": {**FLAG, "command": f"{latch.wait}; ! test -e {latch.path}.fail && touch /tmp/up"}}
    )
    project.plan(step("a", "touch a"))
    running = project.start("run", "plan.yaml", *latch.flags)
    failure = latch.path.with_suffix(".fail")
    latch.release()
    latch.reached()
    failure.touch()
    latch.release()
    latch.reached()
    failure.unlink()
    latch.release()
    latch.release()
    assert running.finish().statuses == {"a": "done"}
    assert [one["action"]["cause"] for one in project.decisions("retry")] == ["sandbox"]


@pytest.mark.slow
def test_a_service_that_the_set_up_step_does_not_supply_starts_no_agent(project):
    project.commit({".gitignore": "deps\n"})
    set_up = {"setup_command": "mkdir -p deps", "symlink_dirs": ["deps"]}
    project.configure(services={"db": {"command": "deps/server", "ready": "false"}}, worktree_setup=set_up)
    assert "deps/server: No such file" in project.run(step("a", "touch a"), code=2).text
    assert not project.decisions("spawn")


@pytest.mark.slow
def test_a_service_of_a_project_in_a_subfolder_reaches_the_rest_of_the_repository(project):
    project.commit({"apps/api/agent.sh": AGENT, "tools/db.sh": "touch db.pid ../../top.pid ../../tools/db.log\n"})
    project.configure(services={"db": {"command": "sh ../../tools/db.sh", "ready": "test -e ../../tools/db.log"}})
    project.plan(step("a", 'test -z "$(git status --porcelain)" && cat db.pid ../../top.pid > a'))
    for name in ("bernstein.yaml", "plan.yaml"):
        (project.root / name).rename(project.root / "apps/api" / name)
    project("run", "plan.yaml", "--headless", cwd=project.root / "apps/api", code=0)
    assert project.files() == {"apps/api/agent.sh", "apps/api/a", "tools/db.sh"}
