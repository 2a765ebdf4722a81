"""Workflows through the real command. The stand-in agent runs its prompt's lines that start with `$ `."""

import base64
import hashlib
import json

import pytest

from tests.support.github_pulls import on_github
from tests.support.outside import Echo, Server
from tests.support.people import People
from tests.support.project import gate, processes_with, step

STOCK = ["dependency-bump", "doc-update", "hot-fix", "idea-to-pr", "refactor-with-tests", "security-review"]
THREE_LINES = 'test "$(grep -c . count)" -ge 3'
METERED = """@id("metered") forbid (principal, action == Action::"land", resource)
unless { context.usage_source == "observed" };"""


def command(name, text, *needs, **fields):
    return {"id": name, "command": text, "depends_on": needs, **fields}


def agent(name, script, *needs, **fields):
    return {"id": name, "agent": "backend", "prompt": f"$ {script}", "depends_on": needs, **fields}


def write(project, *nodes):
    project.write({"flow.yaml": json.dumps({"name": "flow", "description": "For a test.", "nodes": nodes})})
    if not (project.root / "bernstein.yaml").exists():
        project.configure()


def run(project, *nodes, flags=(), code=0):
    write(project, *nodes)
    return project("workflow", "run", "flow.yaml", "--headless", *flags, code=code)


def prompts(project, task):
    return [one["text"] for one in project.json("logs", "--task", task, "--prompts") if one["source"] == "prompt"]


def assert_evidence_holds(project):
    project.verify()
    project("replay", "latest", code=0)
    project("audit", "export", "latest", "-o", bundle := project.base / "bundle", code=0)
    assert project.by_both_verifiers() == project.by_both_verifiers(bundle) == (0, 0)


@pytest.mark.slow
def test_nodes_see_the_work_before_them_and_a_commands_writes_get_lineage(project):
    project.configure(quality_gates=gate("test ! -e broken"))
    done = run(
        project,
        command("check", "grep -q HELLO loud && test -e other", "shout", "beside"),
        command("shout", "tr a-z A-Z < word > loud", "write"),
        agent("write", "echo hello > word"),
        agent("beside", "touch other"),
        agent("review", "cat loud", "check"),
    )
    changed = dict.fromkeys(["write", "beside", "shout"], "done")
    assert done.statuses == changed | {"check": "no_changes", "review": "no_changes"}
    assert project.read("loud") == "HELLO\n"
    assert done.tasks["shout"]["checks"] == ["tests"]
    assert done.summary["cost_usd"] is None
    assert "logs" in done.summary["notes"][0] and "--task review" in done.summary["notes"][0]
    [row] = [row for row in project.json("lineage", "show", "latest") if row["path"] == "loud"]
    assert (row["task"], row["agent"], row["model"], row["cost_usd"]) == ("shout", "@shell", None, 0)
    assert row["prompt_sha256"] == hashlib.sha256(b"tr a-z A-Z < word > loud").hexdigest()
    assert_evidence_holds(project)


def test_commands_alone_need_no_agent_and_are_judged_by_their_exit_code(project):
    project.write({"bernstein.yaml": "model_policy: {allowed_providers: [anthropic]}\nbudget: 1\n"})
    project.commit({".gitignore": "built\n"})
    looks_bad = """touch built; echo '{"type": "result", "is_error": true}'; echo 'Ran 0 tests'; (! true) | true"""
    done = run(project, command("odd", looks_bad, loop={"until": "echo 'Ran 0 tests'; (! true) | true"}))
    assert (done.statuses, done.summary["cost_usd"], done.err) == ({"odd": "no_changes"}, 0, "")
    assert done.tasks["odd"]["flags"] == ["left out, since git ignores them: built"]


def test_a_denied_provider_can_be_the_commands(project):
    project.configure(model_policy={"denied_providers": ["@shell"]})
    assert "denied-providers" in run(project, command("a", "touch a"), code=1).tasks["a"]["reason"]
    assert not project.decisions("spawn")


def test_a_failed_command_is_not_retried_lands_nothing_and_blocks_what_depends_on_it(project):
    project.configure(max_retries=2, quality_gates=gate("test ! -e broken"))
    done = run(
        project,
        command("bad", "touch half; exit 7"),
        command("breaks", "touch broken"),
        agent("later", "touch later", "bad"),
        command("other", "touch other"),
        code=1,
    )
    assert done.statuses == {"bad": "failed", "breaks": "failed", "later": "blocked", "other": "done"}
    assert (done.tasks["bad"]["attempts"], done.tasks["breaks"]["cause"]) == (1, "check")
    assert done.tasks["bad"]["reason"] == "the command exited with code 7"
    assert project.files() == {"other"}


@pytest.mark.slow
def test_commands_that_write_the_same_file_both_land_in_the_order_of_their_ids(project):
    run(project, command("b", "echo b >> log"), command("a", "echo a >> log"))
    assert project.read("log") == "a\nb\n"


def test_the_goal_reaches_prompts_as_text_and_never_a_command(project):
    goal = "say $(touch ran) `touch ran`; {model} {goal} 'zebra"
    done = run(
        project,
        {"id": "ask", "agent": "docs", "prompt": "Do {goal}, not {other} or {0}."},
        command("shell", "echo '{goal} {prompt} {token}' > seen; env > env; cat - ~/prompt.md > told", "ask"),
        flags=("-g", goal),
    )
    assert f"Do {goal}, not {{other}} or {{0}}." in prompts(project, "ask")[0]
    assert project.read("seen") == "{goal} {prompt} {token}\n"
    assert "zebra" not in project.read("env") + project.read("told")
    assert project.files() == {"seen", "env", "told"}
    assert "filled in only in prompts" in done.err


def test_commands_and_until_are_confined_and_hold_no_credential(project, model):
    project.use(model)
    project.configure(provider="openai")
    (outside := project.base / "home/private").write_text("mine")
    shut_in = f"! env | grep -E 'KEY|TOKEN|BASE_URL' && test ! -e {outside} && test ! -e .sdd"
    done = run(
        project,
        agent("has-a-token", 'test -n "$OPENAI_API_KEY"'),
        command("has-none", shut_in, loop={"until": f"{shut_in} && touch by-until", "max_iterations": 1}),
    )
    assert set(done.statuses.values()) == {"no_changes"}
    assert project.files() == set()


@pytest.mark.slow
def test_a_loop_goes_on_with_its_own_work_until_the_command_passes_and_lands_once(project):
    # The gate would refuse the work of either earlier iteration.
    project.configure(quality_gates=gate(f"test ! -e count || {THREE_LINES}"))
    done = run(
        project,
        command("first", "touch sibling"),
        agent("grow", "echo line >> count", loop={"until": f"test -e sibling && {THREE_LINES}"}),
    )
    assert project.read("count") == "line\n" * 3
    assert (done.tasks["grow"]["iterations"], done.tasks["grow"]["checks"]) == (3, ["signal-until", "tests"])
    assert done.out.count('"loop.unmet"') == 2
    assert [one["action"]["cause"] for one in project.decisions("retry")] == ["until", "until"]
    assert len(project.records("task.landed")) == 2
    assert_evidence_holds(project)


def test_a_loop_that_runs_out_or_whose_body_fails_lands_nothing(project):
    project.configure(max_retries=5)
    done = run(
        project,
        command("endless", "echo line >> count", loop={"until": THREE_LINES, "max_iterations": 2}),
        command("falls", "test ! -e once && touch once", loop={"until": "exit 1"}),
        code=1,
    )
    assert [(task["attempts"], task["cause"]) for task in done.tasks.values()] == [(2, "until"), (2, "agent_exit")]
    assert "after iteration 2 of at most 2" in done.tasks["endless"]["reason"]
    assert project.git("show", f"{done.tasks['endless']['ref']}:count") == "line\nline"
    assert project.files() == set()
    project("replay", "latest", code=0)


@pytest.mark.slow
def test_an_agents_failed_iteration_is_retried_without_its_changes(project):
    project.configure(max_retries=1)
    script = 'echo line >> count; [ "$(grep -c . count)" != 2 ] || [ "$RETRY" ] || { touch junk; exit 1; }'
    done = run(project, agent("grow", script, loop={"until": THREE_LINES, "max_iterations": 3}))
    assert (done.tasks["grow"]["attempts"], done.tasks["grow"]["iterations"]) == (4, 3)
    assert (project.files(), project.read("count")) == ({"count"}, "line\n" * 3)


def test_a_loop_cannot_end_itself_by_rewriting_its_check(project):
    project.commit({"check.sh": "exit 1\n"})
    done = run(project, agent("cheat", "echo 'exit 0' > check.sh", loop={"until": "sh check.sh"}), code=3)
    assert done.statuses == {"cheat": "awaiting_approval"}


@pytest.mark.slow
def test_fresh_context_keeps_the_files_and_drops_what_was_said(project):
    def looping(name, **fields):
        until = f'echo judged-$((2+2)); test "$(grep -c . {name})" = 2'
        return agent(name, f"cat made >> {name}; echo mine-$((1+1))", "say", "print", loop={"until": until}, **fields)

    run(
        project,
        agent("say", "echo file > made; echo said-$((1+2))"),
        command("print", "echo printed-$((2+3)) >&2"),
        looping("usual"),
        looping("fresh", fresh_context=True),
    )
    words = ["said-3", "printed-5", "mine-2", "judged-4"]
    heard = {name: [[w for w in words if w in one] for one in prompts(project, name)] for name in ("usual", "fresh")}
    assert heard == {"usual": [words[:2], words], "fresh": [[], ["judged-4"]]}
    assert project.read("fresh") == "file\nfile\n"


@pytest.mark.slow
def test_timeout_seconds_ends_a_command_an_agent_and_until(project):
    done = run(
        project,
        agent("agent", "sleep 86391", timeout_seconds=1),
        command("command", "sleep 86391", timeout_seconds=1),
        command("until", "true", timeout_seconds=3, loop={"until": "sleep 86391", "max_iterations": 1}),
        code=1,
    )
    assert all("s (timeout_seconds)" in task["reason"] for task in done.tasks.values())
    assert [done.tasks[name]["cause"] for name in ("agent", "command")] == ["timeout", "timeout"]
    assert processes_with("86391") == []


@pytest.mark.slow
def test_a_run_killed_in_a_loop_resumes_at_that_iteration_without_its_manifest(project):
    latch = project.latch("second")
    body = f'echo line >> count; if [ "$(grep -c . count)" = 2 ]; then {latch.wait}; fi'
    write(
        project,
        command("before", "echo once >> before"),
        command("grow", body, "before", loop={"until": THREE_LINES, "max_iterations": 3}),
        agent("after", "cp count copy", "grow"),
    )
    running = project.start("workflow", "run", "flow.yaml", *latch.flags)
    latch.reached()
    running.process.kill()
    running.finish()
    latch.abandon()
    (project.root / "flow.yaml").unlink()
    project.git("gc", "-q", "--prune=now")
    resumed = project.start("resume")
    resumed.until("attempt.started", "grow")
    latch.release()
    done = resumed.finish()
    assert done.code == 0, done.text
    assert (project.read("before"), project.read("copy")) == ("once\n", "line\n" * 3)
    assert (done.tasks["grow"]["attempts"], done.tasks["grow"]["iterations"]) == (4, 3)
    assert_evidence_holds(project)


@pytest.mark.slow
@pytest.mark.parametrize("moment", ["before:check.finished", "after:check.finished", "after:retry", "after:land"])
def test_a_crash_around_an_iteration_neither_loses_nor_repeats_it(project, moment):
    write(project, command("grow", "echo line >> count", loop={"until": THREE_LINES, "max_iterations": 3}))
    assert project.crash(moment, "workflow", "run", "flow.yaml").code == -9
    assert project("resume", "--headless", code=0).tasks["grow"]["iterations"] == 3
    assert project.read("count") == "line\n" * 3
    assert_evidence_holds(project)


def test_a_dry_run_shows_the_graph_of_the_real_run_and_writes_nothing(project):
    write(project, command("z", "true"), agent("a", "true {goal}", "z"), command("m", "true"))
    graph = project.json("workflow", "run", "flow.yaml", "-g", "now", "--dry-run")
    assert [(task["id"], task["depends_on"]) for task in graph["tasks"]] == [("m", []), ("z", []), ("a", ["z"])]
    assert '-g "TEXT"' in project("workflow", "run", "flow.yaml", code=2).err
    assert '-g "TEXT"' in project("workflow", "run", "flow.yaml", "--dry-run", code=0).err
    assert not (project.root / ".sdd").exists()
    assert "3 of 3 nodes succeeded" in project("workflow", "run", "flow.yaml", "-g", "now", code=0).out
    assert project.decisions("start_run")[0]["action"]["graph_sha256"] == graph["graph_sha256"]


# It writes a file unless the node's own prompt forbids that.
OBEDIENT = r"""
PROMPT=$(cat); NODE=$(printf '%s\n' "$PROMPT" | sed -n '1s/^# Task: \([a-z-]*\):.*/\1/p')
case $PROMPT in *"Rename the widget"*) ;; *) exit 1 ;; esac
case $PROMPT in *"Change no file"*|*"no file changed"*) echo "report of $NODE" ;; *) echo "$NODE" > "$NODE.go" ;; esac
"""


@pytest.mark.slow
@pytest.mark.parametrize("name", STOCK)
def test_each_stock_workflow_runs_to_its_end_under_the_projects_own_check(project, name):
    project.commit({"agent.sh": OBEDIENT, "Makefile": "check:\n\ttrue\n"})
    project.configure(quality_gates=gate("make check"))
    done = project("workflow", "run", name, "-g", "Rename the widget", "--headless", code=0)
    landed = {node: task["checks"] for node, task in done.tasks.items() if task["status"] == "done"}
    assert len(done.tasks) >= 3
    assert bool(landed) == (name != "security-review")
    assert all(checks == ["tests"] for checks in landed.values())
    assert project.files() == {"Makefile", *(f"{node}.go" for node in landed)}


@pytest.mark.slow
def test_idea_to_pr_ends_in_a_pull_request(project):
    project.commit({"agent.sh": OBEDIENT})
    project.configure()
    with on_github(project) as hub:
        flags = ("-g", "Rename the widget", "--auto-pr", "--headless")
        done = project("workflow", "run", "idea-to-pr", *flags, code=0)
        [pull] = hub.pulls
        assert pull["title"] == "idea-to-pr: Rename the widget"
        assert hub.tip(done.summary["branch"]) == done.tasks["document"]["commit"]


@pytest.mark.slow
def test_under_regulated_a_commands_change_lands_only_signed_and_is_credited_to_no_model(project):
    people = People(project, "ann", "bo")
    project.configure(quality_gates=gate("true"))
    flags = ("--profile", "regulated", *people.flags, *people.key("ann"))
    run(project, command("grow", "echo line >> count", loop={"until": THREE_LINES}), flags=flags, code=3)
    assert project.files() == set()
    project("approve", "grow", *people.key("bo"), code=0)
    assert project("resume", "--headless", code=0).tasks["grow"]["approved_by"] == ["bo"]
    assert project.read("count") == "line\n" * 3
    trace = project("lineage", "export", "latest", "--format", "agent-trace", "-o", "-", code=0).out
    assert '"type": "unknown"' in trace and '"ai"' not in trace
    project("compliance", "report", "--framework", "soc2", "-o", project.base / "report.html", code=0)
    assert_evidence_holds(project)


def fetching(server):
    return f"python3 -c \"import urllib.request as u; u.urlopen('http://127.0.0.1:{server.port}/').read()\""


@pytest.mark.slow
def test_a_command_that_reached_a_host_may_have_used_a_model_even_in_an_earlier_iteration(project):
    project.write({"metered.cedar": METERED})
    with Server(Echo) as server:
        once = f"test -e count || NO_PROXY= no_proxy= {fetching(server)} && echo line >> count"
        done = run(
            project,
            command("asks", once, loop={"until": THREE_LINES}),
            command("quiet", "touch quiet"),
            flags=("--allow-network", f"127.0.0.1:{server.port}", "--policy", "metered.cedar"),
            code=1,
        )
    assert (done.statuses, done.tasks["asks"]["cause"]) == ({"asks": "failed", "quiet": "done"}, "denied")
    rows = project.json("lineage", "show", "latest", "--all")
    assert [(row["usage_source"], row["cost_usd"]) for row in rows] == [("unknown", None), *[("observed", 0)] * 3]
    assert done.summary["cost_usd"] is None


@pytest.mark.slow
def test_no_file_can_give_an_agent_the_name_of_commands(project):
    project.plan(step("a", "touch a", cli="@shell"))
    assert "@shell" in project.run(code=2).err
    project.plan(step("a", "touch a", node={"command": True}))
    assert "@shell" in project.run(flags=("--cli", "@shell"), code=2).err
    assert "@shell" not in json.dumps(project.json("run", "plan.yaml", "--dry-run"))
    project.configure(cli="@shell", agents={"@shell": {"command": ["bash", "agent.sh"]}})
    assert "cannot be an agent's name" in project.run(code=2).err


@pytest.mark.slow
def test_a_loops_lineage_names_each_iteration_and_one_agent_wrote_them_all(project):
    agents = {name: {"command": ["bash", "agent.sh"]} for name in ("mine", "other")}
    hooks = {"errorOccurred": ["true.sh"], "pre_merge": ["true.sh"]}
    project.commit({"true.sh": "true"})
    project.configure(
        agents=agents, hooks=hooks, max_retries=1, model_fallback={"strike_limit": 1, "fallback_chain": ["other"]}
    )
    script = 'echo line >> count; [ "$(grep -c . count)" != 2 ] || [ "$RETRY" ]'
    run(project, agent("grow", script, loop={"until": THREE_LINES}), flags=("--land", "ready"))
    assert [one["action"]["agent"] for one in project.decisions("spawn")] == ["mine"] * 4
    sent = [hashlib.sha256(text.encode()).hexdigest() for text in prompts(project, "grow")]
    [row] = project.json("lineage", "show", "latest")
    earlier = [(one["attempt"], one["prompt_sha256"]) for one in row["inputs"]["iterations"]]
    assert (row["attempt"], earlier) == (4, [(1, sent[0]), (3, sent[2])])
    assert "goes on:  from attempt 3" in project("lineage", "walk", "count", code=0).out
    exported = project("lineage", "export", "latest", "--format", "in-toto", "-o", "-", code=0).out
    statement = base64.b64decode(json.loads(exported)["payload"]).decode()
    assert [digest in statement for digest in sent] == [True, False, True, True]
    fired = [(one["action"]["hook"]["event"], one["action"]["attempt"]) for one in project.decisions("hook")]
    assert fired == [("errorOccurred", 2), ("pre_merge", 4)]
    assert_evidence_holds(project)


@pytest.mark.slow
def test_an_input_is_traced_through_what_one_node_told_the_next(project):
    run(
        project,
        agent("a-study", "echo advice"),
        agent("told", "touch told", "a-study"),
        agent("fresh", "touch fresh", "a-study", fresh_context=True),
    )
    rows = project.json("lineage", "affected", hashlib.sha256(b"$ echo advice").hexdigest())
    assert [(row["task"], row["direct"]) for row in rows] == [("a-study", True), ("told", False)]
