"""Hooks in real runs: when they fire, what they can stop, and where they run."""

import json

import pytest

from tests.reports.compliance.test_report import exceptions, report
from tests.support.forge import first, rewrite
from tests.support.project import gate, processes_with, step

HOOKS = ".bernstein/hooks"
DENY = """echo '{"decision": "deny", "reason": "%s"}'"""


def fired(project):
    """Each hook that has its outcome: event, task, attempt and status."""
    actions = {r["seq"]: r["details"]["action"] for r in project.records("gate.decision")}
    pairs = [(actions[r["details"]["permit"]], r["details"]) for r in project.records("hook.finished")]
    return [(action["hook"]["event"], action["task"], action["attempt"], done["status"]) for action, done in pairs]


def printed(project, event):
    return [entry["text"] for entry in project.json("logs") if entry["source"].startswith(f"hook {event} ")]


def holds(project):
    project("replay", "latest", code=0)
    assert project.by_both_verifiers() == (0, 0)


@pytest.mark.slow
def test_every_event_fires_in_order_with_its_data_and_the_evidence_holds(project):
    events = ["pre_task", "pre_spawn", "userPromptSubmitted", "post_spawn", "sessionStart", "sessionEnd"]
    events += ["errorOccurred", "pre_merge", "post_merge", "post_task"]
    project.commit({"say.sh": "cat >&2"})
    project.configure(hooks={event: ["say.sh"] for event in events}, max_retries=1)
    project.run(step("a", '[ -n "$RETRY" ] || exit 3', "echo a > a.txt"))
    seen = [(event, attempt) for event, _, attempt, status in fired(project) if status == "allowed"]
    vetoing = [one for one in seen if one[0].startswith(("pre_", "user"))]
    before = [(event, attempt) for attempt in (1, 2) for event in events[1:3]]
    assert vetoing == [("pre_task", 1), *before, ("pre_merge", 2)]
    first, second = ([(event, attempt) for event in events[3:6]] for attempt in (1, 2))
    ending = [("post_merge", 2), ("post_task", 2)]
    assert [one for one in seen if one not in vetoing] == [*first, ("errorOccurred", 1), *second, *ending]
    told = {
        (one := json.loads(entry["text"]))["event"]: one
        for entry in project.json("logs")
        if entry["source"].startswith("hook ")
    }
    assert set(told["pre_task"]) == {"event", "task", "session_id", "workdir", "env", "timestamp", "data"}
    assert (told["pre_task"]["task"], told["pre_task"]["data"]["title"]) == ("a", "Task a")
    assert "echo a > a.txt" in told["userPromptSubmitted"]["data"]["prompt"]
    assert told["errorOccurred"]["data"]["error"] == "the agent exited with code 3"
    assert told["pre_merge"]["data"]["changed"] == ["a.txt"]
    assert told["post_merge"]["data"]["commit"] == project.git("rev-parse", "HEAD")
    assert told["post_task"]["data"]["status"] == "done"
    project("lineage", "verify", "latest", code=0)
    holds(project)


def test_a_veto_before_the_task_starts_no_agent_and_blocks_what_depends_on_it(project):
    veto = f'if [ "$BERNSTEIN_TASK_ID" = a ]; then {DENY % "frozen until Monday"}; fi'
    project.write({f"{HOOKS}/pre_task.sh": veto, f"{HOOKS}/post_task.py": "import sys; sys.stderr.write(input())"})
    project.configure(max_retries=2)
    done = project.run(step("a", "touch a"), step("b", "touch b", depends_on=["a"]), step("c", "touch c"), code=1)
    assert done.statuses == {"a": "failed", "b": "blocked", "c": "done"}
    assert (done.tasks["a"]["attempts"], done.tasks["a"]["cause"]) == (0, "hook")
    assert done.tasks["a"]["reason"].endswith("pre_task.sh denied it: frozen until Monday")
    assert [json.loads(text)["data"]["status"] for text in printed(project, "post_task")] == list(
        done.statuses.values()
    )
    assert project.files() == {"c"}
    holds(project)


def test_a_veto_of_a_merge_sees_the_tree_that_would_land_and_the_next_agent_is_told_why(project):
    project.commit({f"{HOOKS}/pre_merge.sh": f"touch litter; if grep -q TODO a.txt; then {DENY % 'no TODO'}; fi"})
    project.configure(max_retries=1, quality_gates=gate("true"))
    done = project.run(step("a", 'if [ -n "$RETRY" ]; then echo fine; else echo TODO; fi > a.txt'))
    assert done.tasks["a"]["attempts"] == 2
    assert "denied it: no TODO" in project.output("a", "prompt")
    assert project.read("a.txt") == "fine\n"
    assert "litter" not in project.files()


@pytest.mark.slow
def test_a_hook_that_fails_hangs_floods_or_talks_nonsense_is_a_logged_refusal(project):
    marker = f"hang-{project.base.name}"
    ways = {
        "failed": "exit 7",
        "timeout": f"exec -a {marker} sleep 600",
        "flooded": f"while :; do echo {'x' * 999}; done",
        "nonsense": """echo '{"decision": '""",
    }
    cases = "".join(f"{name}) {script};;\n" for name, script in ways.items())
    project.write({"hook.sh": f"case $BERNSTEIN_TASK_ID in\n{cases}esac"})
    project.configure(hooks={"pre_spawn": [{"script": "hook.sh", "timeout": 4}]})
    done = project.run(*(step(name, f"touch {name}") for name in ways), code=1)
    assert {task: status for _, task, _, status in fired(project)} == {name: name for name in ways}
    assert {task["cause"] for task in done.tasks.values()} == {"hook"}
    assert not project.decisions("spawn")
    assert not processes_with(marker)
    holds(project)


def test_a_refusal_by_a_hook_with_no_veto_is_told_and_stops_nothing(project):
    project.write({f"{HOOKS}/post_merge.sh": DENY % "too late"})
    done = project.run(step("a", "touch a"))
    assert "denied it: too late. Hooks cannot veto this event" in done.err
    assert fired(project) == [("post_merge", "a", 1, "denied")]


def test_the_policy_decides_each_firing(project):
    rule = (
        '@id("no-hooks") forbid (principal, action == Action::"hook", resource) when { context.event != "pre_task" };'
    )
    project.write({"own.cedar": rule, **{f"{HOOKS}/{event}.sh": "true" for event in ("pre_merge", "post_spawn")}})
    done = project.run(step("a", "touch a"), flags=("--policy", "own.cedar"), code=1)
    assert [one["allowed"] for one in project.decisions("hook")] == [False, False]
    assert (fired(project), project.files()) == ([], set())
    assert "the policy denied the post_spawn hook" in done.err
    holds(project)


def test_a_confined_hook_gets_no_secret_and_leaves_nothing_on_the_host(project):
    names = ("BERNSTEIN_AUTH_TOKEN", "BERNSTEIN_WEBHOOK_SECRET", "BERNSTEIN_ANYTHING", "OPENAI_API_KEY")
    project.env |= dict.fromkeys(names, "a-dummy-secret-" + "x" * 32)
    outside = project.base / "shared/left"
    project.write({f"{HOOKS}/pre_task.sh": f"env | cut -d= -f1; ls -A; touch {outside} left; true", ".env": "A=b\n"})
    project.configure(worktree_setup={"copy_files": [".env"]})
    project.run(step("a", "touch a"))
    lines = printed(project, "pre_task")[0].splitlines()
    own = {f"BERNSTEIN_{name}" for name in ("EVENT", "TASK_ID", "SESSION_ID", "WORKDIR")}
    assert {line for line in lines if line.startswith(("BERNSTEIN", "OPENAI"))} == own
    assert "README" in lines
    assert ".env" not in lines
    assert not outside.exists()
    assert not (project.root / "left").exists()


@pytest.mark.slow
def test_what_runs_is_what_was_read_at_the_start_and_an_agent_cannot_change_it_unasked(project):
    library = f"{HOOKS}/lib.sh"
    project.commit({"hook.sh": f'. "$(dirname "$0")/{library}"', library: "echo as read"})
    project.configure(hooks={"pre_merge": "hook.sh"})
    edit = f"echo 'echo changed' > hook.sh; echo 'echo changed' > {library}"
    done = project.run(
        step("owner", edit, files=["hook.sh", library]),
        step("script", "echo true > hook.sh", depends_on=["owner"]),
        step("folder", f"echo true > {HOOKS}/pre_task.sh", depends_on=["owner"]),
        code=3,
    )
    assert done.statuses == {"owner": "done", "script": "awaiting_approval", "folder": "awaiting_approval"}
    assert printed(project, "pre_merge") == ["as read\n"] * 3
    project("approve", "script", code=0)
    project("reject", "folder", code=0)
    assert project("resume", "--headless", code=1).statuses["script"] == "done"
    assert len(fired(project)) == 3


@pytest.mark.slow
def test_a_hook_runs_on_the_host_only_as_it_was_trusted(project):
    trace, library = project.base / "shared/trace", f"{HOOKS}/lib.sh"
    script = f". {library}; env | cut -d= -f1 >> {trace}; . ./tool.sh; git show HEAD:tool.sh >> {trace}; true"
    project.commit({"hook.sh": script, library: f"echo read > {trace}", "tool.sh": f"echo unread >> {trace}"})
    project.configure(hooks={"post_merge": [{"script": "hook.sh", "host": True}]})
    project.env["BERNSTEIN_AUTH_TOKEN"] = "x" * 40
    assert "bernstein trust" in project.run(step("a", "touch a"), code=2).err
    assert "hook.sh runs on the host" in project("trust", code=0).out
    assert "airgap-confined" in project.run(flags=("--profile", "airgap"), code=2).err
    assert not trace.exists()
    project.run(step("a", f"echo 'echo landed > {trace}' > {library}", files=[library]))
    lines = trace.read_text().splitlines()
    assert (lines[0], "BERNSTEIN_EVENT" in lines) == ("read", True)
    assert not [line for line in lines if "unread" in line or "TOKEN" in line]
    assert [one["facts"]["confined"] for one in project.decisions("hook")] == [False]
    assert (
        "ran hooks on the host, where they could reach the signing keys: hook.sh"
        in project("audit", "verify", code=0).text
    )
    assert [one["detail"] for one in exceptions(report(project))["host hooks"]] == ["hook.sh"]
    assert "not trusted as it is now" in project.run(step("b", "touch b"), code=2).err
    project("trust", code=0)
    project.write({"hook.sh": script + "\n"})
    project("hooks", "run", "post_merge", code=2)
    assert trace.read_text().splitlines() == lines


@pytest.mark.slow
def test_with_no_sandbox_every_hook_needs_trust(project):
    project.write({f"{HOOKS}/pre_merge.sh": 'cat "$BERNSTEIN_WORKDIR/a"'})
    flags = ("--sandbox", "worktree")
    assert "would run on the host" in project.run(step("a", "echo work > a"), flags=flags, code=2).err
    project("trust", code=0)
    project.run(flags=flags)
    assert printed(project, "pre_merge") == ["work\n"]


@pytest.mark.slow
def test_a_stop_ends_a_hook_and_resuming_asks_it_again(project):
    latch = project.latch("hook")
    project.write({f"{HOOKS}/pre_merge.sh": latch.wait, f"{HOOKS}/task.resume.sh": "true"})
    project.plan(step("a", "touch a"))
    running = project.start("run", "plan.yaml", *latch.flags)
    latch.reached()
    project("stop", "--force", code=0)
    assert running.finish().summary["status"] == "paused"
    latch.abandon()
    assert fired(project) == []
    project.write({f"{HOOKS}/pre_merge.sh": "exit 1"})
    running = project.start("resume")
    latch.release()
    assert running.finish().code == 0
    assert sorted(fired(project)) == [("pre_merge", "a", 1, "allowed"), ("task.resume", "a", 1, "allowed")]


def survives(project, moment):
    veto = f"if [ -e bad ]; then {DENY % 'bad'}; fi"
    project.write({f"{HOOKS}/pre_merge.sh": veto, f"{HOOKS}/pre_task.sh": "true", f"{HOOKS}/post_task.sh": "true"})
    project.plan(step("bad", "touch bad"), step("good", "touch good"))
    assert project.crash(moment, "run", "plan.yaml").code == -9
    assert project("resume", "--headless", code=1).statuses == {"bad": "failed", "good": "done"}
    assert project.files() == {"good"}
    events = [(event, task) for event, task, _, _ in fired(project)]
    assert sorted(events) == [
        (event, task) for event in ("post_task", "pre_merge", "pre_task") for task in ("bad", "good")
    ]
    holds(project)


@pytest.mark.slow
def test_a_crash_neither_skips_a_hook_nor_forgets_a_veto(project):
    survives(project, "before:hook.finished")


@pytest.mark.slow
@pytest.mark.parametrize("moment", ["torn:hook.finished", "after:task.landed"])
def test_nor_does_a_crash_at_another_record(project, moment):
    survives(project, moment)


def test_a_log_in_which_work_landed_without_its_hook_does_not_verify(project):
    project.write({f"{HOOKS}/pre_merge.sh": "true"})
    project.run(step("a", "touch a"))

    def drop_the_hook(records):
        outcome = first(records, "hook.finished")
        records[:] = [r for r in records if r["seq"] not in (outcome["seq"], outcome["details"]["permit"])]

    rewrite(project, drop_the_hook)
    assert "a hook has not allowed it" in project("audit", "verify", code=1).text


@pytest.mark.slow
def test_vetoes_hold_among_parallel_tasks_whose_checks_run_early(project):
    project.write({f"{HOOKS}/pre_merge.sh": "[ ! -e t1 ] && [ ! -e t4 ]", f"{HOOKS}/post_merge.sh": "ls t*"})
    project.configure(quality_gates=gate("true"))
    done = project.run(*(step(f"t{number}", f"touch t{number}") for number in range(6)), code=1)
    assert [name for name, task in done.tasks.items() if task["cause"] == "hook"] == ["t1", "t4"]
    assert [text.split() for text in printed(project, "post_merge")] == [
        ["t0", "t2", "t3", "t5"][:n] for n in (1, 2, 3, 4)
    ]
    holds(project)


@pytest.mark.slow
def test_a_planner_meets_the_hooks_about_agents_and_not_those_about_tasks(project):
    project.write({f"{HOOKS}/pre_spawn.sh": DENY % "no agents today", f"{HOOKS}/pre_task.sh": "true"})
    project.configure()
    done = project("run", "-g", "Add a greeting", "--auto-approve", "--headless", code=1)
    assert "no agents today" in done.text
    assert fired(project) == [("pre_spawn", "@planning", 1, "denied")]
    holds(project)


@pytest.mark.slow
def test_a_workflows_command_is_vetoed_like_any_other_work(project):
    nodes = [{"id": "make", "command": "touch made"}, {"id": "spoil", "command": "touch bad", "depends_on": ["make"]}]
    flow = {"name": "flow", "description": "Two commands", "version": "1.0.0", "nodes": nodes}
    project.write({"flow.yaml": json.dumps(flow), f"{HOOKS}/pre_merge.sh": "[ ! -e bad ]"})
    project.configure()
    assert project("workflow", "run", "flow.yaml", "--headless", code=1).statuses == {"make": "done", "spoil": "failed"}
    assert [status for *_, status in fired(project)] == ["allowed", "failed"]
    holds(project)
