import hashlib
import sys
import uuid

import pytest

from tests.support.project import gate, processes_with, python, step


def test_tasks_land_in_plan_order_whichever_finishes_first(project):
    latch = project.latch("slow")
    project.configure(max_agents=2)
    project.plan(step("slow", latch.wait, "touch slow"), step("fast", "touch fast"), step("third", "ls > third"))
    running = project.start("run", "plan.yaml", *latch.flags)
    # The third starts only because the second gave up its slot without having landed.
    running.until("attempt.started", "third")
    latch.release()
    assert running.finish().code == 0
    assert project.git("log", "-3", "--reverse", "--format=%s").splitlines() == ["Task slow", "Task fast", "Task third"]
    assert project.read("third").split() == ["README", "agent.sh", "third"]
    alive = most = 0
    for record in project.records():
        alive += (record["details"].get("action", {}).get("kind") == "spawn") - (
            record["event_type"] == "attempt.exited"
        )
        most = max(most, alive)
    assert most == 2


def test_a_task_sees_its_dependencies_and_a_failure_blocks_only_its_dependents(project):
    done = project.run(
        step("first", "echo one > first"),
        step("broken", "touch partial; echo it broke; exit 3"),
        step("second", "cp first second", depends_on=["first"]),
        step("blocked", "touch never", depends_on=["broken"]),
        step("further", "touch never", depends_on=["blocked"]),
        code=1,
    )
    assert list(done.statuses.values()) == ["done", "failed", "done", "blocked", "blocked"]
    assert (project.files(), project.read("second")) == ({"first", "second"}, "one\n")
    assert project.files(done.tasks["broken"]["ref"]) == {"partial"}
    summary = project("status").out
    assert all(text in summary for text in ("exited with code 3", "| it broke", done.tasks["broken"]["ref"]))
    project.verify()


def test_a_conflict_is_retried_from_the_new_tip(project):
    project.configure(max_retries=1)
    done = project.run(step("a", "echo a >> README"), step("b", "echo b >> README"))
    assert (project.read("README"), done.tasks["b"]["attempts"]) == ("hello\na\nb\n", 2)
    assert "conflicts with work that landed first, in README" in project.output("b", "prompt")


def test_a_retry_is_a_fresh_agent_that_is_told_the_useful_end_of_a_long_failure(project):
    noisy = "[ ! -e bad ] || { head -c 2000000 /dev/zero | tr '\\0' x; echo; echo THE REAL CAUSE; exit 1; }"
    project.configure(max_retries=2, quality_gates=gate(noisy))
    done = project.run(step("a", 'ls ~/mark bad && exit 9; touch ~/mark; [ "$RETRY" ] && touch good || touch bad'))
    prompt = project.output("a", "prompt")
    assert (project.files(), done.tasks["a"]["attempts"]) == ({"good"}, 2)
    assert "x\nTHE REAL CAUSE\n" in prompt
    assert len(prompt) < 20_000
    assert len({decision["action"]["card"] for decision in project.decisions("spawn")}) == 2


@pytest.mark.slow
def test_a_timeout_leaves_no_process_even_one_that_escapes_its_session(project):
    marker = uuid.uuid4().hex
    project.configure(task_timeout_s=3)
    child = f"setsid bash -c 'trap \"\" TERM; touch started; sleep 600; : {marker}' &"
    done = project.run(step("a", child, "sleep 600"), code=1)
    assert done.tasks["a"]["cause"] == "timeout"
    assert project.files(done.tasks["a"]["ref"]) == {"started"}
    assert processes_with(marker) == []


@pytest.mark.slow
def test_a_check_that_hangs_is_not_a_pass(project):
    project.configure(quality_gates={**gate("[ ! -e a ] || sleep 600"), "timeout_s": 2})
    assert "ran longer than 2 s" in project.run(step("a", "touch a"), code=1).tasks["a"]["reason"]


def test_huge_output_is_bounded_and_the_task_goes_on(project):
    project.run(step("a", python("print('x' * 20_000_000); print('the end')"), "touch a"))
    output = project.output("a")
    assert len(output) < 1_100_000
    assert output.endswith("the end\n")


@pytest.mark.slow
def test_gigabytes_of_output_take_neither_memory_nor_disk(project):
    project.plan(step("a", "head -c 2G /dev/zero; touch a"))
    # A process's peak begins at its parent's, so a small process stands between.
    peak = "import resource as r, subprocess as s, sys; s.check_call(sys.argv[1:]); print(r.getrusage(-1).ru_maxrss)"
    project.command = [sys.executable, "-c", peak, *project.command]
    assert int(project.run().out.splitlines()[-1]) < 200_000
    assert sum(path.stat().st_size for path in project.root.glob(".sdd/**/*")) < 3_000_000


@pytest.mark.slow
def test_an_agent_that_lingers_after_its_result_is_reaped_and_its_work_kept(project, model):
    project.use(model)
    result = '{"type":"result","is_error":false,"total_cost_usd":0.25}'
    project.program("claude", f"#!/bin/sh\ntouch a\necho '{result}'\nsleep 600\n")
    project.run(step("a", "", cli="claude"))
    [row] = project.json("lineage", "show")
    assert (row["path"], row["cost_usd"], row["usage_source"]) == ("a", 0.25, "reported")


def test_the_prompt_reaches_the_agent_byte_for_byte_in_each_of_the_three_ways(project):
    commands = {
        "stdin": ["sh", "-c", "cat > stdin"],
        "argument": ["sh", "-c", 'printf %s "$0" > argument', "{prompt}"],
        "file": ["sh", "-c", 'cp "$0" file', "{prompt_file}"],
    }
    project.write({"guide.md": "Use tabs ``` here.\n"})
    project.configure(
        cli="stdin", agents={name: {"command": argv} for name, argv in commands.items()}, constraints=["Be brief"]
    )
    description = "  $(touch x) `y` {token} {prompt_file} naïve\n\nend  "
    project.plan(
        *({"id": name, "cli": name, "description": description} for name in commands), context_files=["guide.md"]
    )
    assert project.start("run", "plan.yaml").finish().code == 0
    rows = project.json("lineage", "show")
    assert {row["path"] for row in rows} == project.files() == set(commands)
    for row in rows:
        prompt = (project.root / row["path"]).read_bytes()
        assert hashlib.sha256(prompt).hexdigest() == row["prompt_sha256"]
        assert all(text.encode() in prompt for text in (description, "Be brief", "Use tabs ``` here."))
        assert row["inputs"]["context_files"][0]["path"] == "guide.md"


def test_a_prompt_too_long_for_an_argument_names_the_way_round(project):
    project.configure(agents={"mine": {"command": ["sh", "-c", "touch a", "{prompt}"]}})
    assert "{prompt_file}" in project.run({"id": "a", "description": "x" * 200_000}, code=1).tasks["a"]["reason"]
