import pytest

from tests.support.project import gate, step

SIZES = {"small": "tiny", "medium": "fair", "large": "huge"}


def agent(name, **more):
    return {"command": ["env", f"WHO={name}:{{model}}", "bash", "agent.sh"], **more}


def routes(project):
    return [
        (one["action"]["task"], f"{one['action']['agent']}:{one['action']['model']}")
        for one in project.decisions("route")
    ]


def test_the_model_follows_from_the_step_the_role_and_the_table_and_agents_mix(project):
    agents = {"mine": agent("mine", models=SIZES), "other": agent("other")}
    project.configure(agents=agents, role_model_policy={"docs": {"provider": "other", "model": "scribe"}})
    fields = {
        "mine:tiny": {"scope": "small"},
        "mine:fair": {},
        "mine:huge": {"complexity": "high"},
        "other:scribe": {"role": "docs"},
        "mine:named": {"role": "docs", "cli": "mine", "model": "named"},
    }
    done = project.run(*(step(f"t{n}", f"echo $WHO > t{n}", **more) for n, more in enumerate(fields.values())))
    assert [project.read(name).strip() for name in done.tasks] == list(fields)
    assert project.decisions("route")[0]["action"]["reason"] == "the small model, for small scope and medium complexity"


@pytest.mark.slow
def test_a_failure_brings_a_stronger_model_and_then_the_fallback_chain(project):
    agents = {"mine": agent("mine", models=SIZES), "other": agent("other")}
    project.configure(agents=agents, max_retries=3)
    project.run(step("a", "exit 1", scope="small"), code=1)
    assert [who for _, who in routes(project)] == ["mine:tiny", "mine:fair", "mine:huge", "mine:huge"]
    project.configure(agents=agents, max_retries=3, model_fallback={"fallback_chain": ["qwen3:8b", "other:last"]})
    project.run(step("b", "[ $WHO = other:last ] && touch b"))
    assert [who for task, who in routes(project) if task == "b"] == ["mine:fair", "mine:qwen3:8b", "other:last"]
    assert project.decisions("route")[-1]["action"]["reason"] == "model_fallback, after 2 failures"
    project("replay", code=0)


@pytest.mark.slow
def test_a_streak_of_failures_halts_the_run_and_resume_goes_on(project):
    project.configure(circuit_breaker=2, max_agents=1)
    done = project.run(*(step(f"t{n}", "exit 1") for n in range(5)), step("good", "touch good"), code=1)
    assert (done.summary["status"], done.statuses["good"]) == ("paused", "pending")
    assert "tasks failed in a row" in str(done.summary["notes"])
    while (done := project("resume", "--headless", code=1)).summary["status"] == "paused":
        pass
    assert project.files() == {"good"}
    project("replay", code=0)


@pytest.mark.slow
def test_a_gate_that_turns_red_on_work_that_had_passed_halts_the_run_before_it_burns_every_retry(project):
    latch, broken = project.latch("go"), project.base / "shared/broken"
    project.configure(quality_gates=gate(f"! cat {broken}"), max_retries=9)
    project.plan(step("a", "touch a"), step("b", f'[ "$RETRY" ] || {latch.wait}', "touch b", depends_on="a"))
    running = project.start("run", "plan.yaml", *latch.flags)
    latch.reached()
    broken.write_text("the database is gone")
    latch.release()
    done = running.finish()
    assert (done.summary["status"], done.tasks["b"]["attempts"]) == ("paused", 3)
    assert "the database is gone" in str(done.summary["notes"])
    broken.unlink()
    project("resume", code=0)
    project("replay", code=0)


def test_with_land_ready_work_lands_as_it_arrives(project):
    latch = project.latch("slow")
    project.plan(step("slow", latch.wait, "touch slow"), step("quick", "touch quick"))
    running = project.start("run", "plan.yaml", "--land", "ready", *latch.flags)
    running.until("task.landed", "quick")
    latch.release()
    assert running.finish().code == 0


def test_each_maker_gets_only_its_own_models(project, model):
    project.use(model)
    for name in ("claude", "codex", "gemini"):
        project.program(name, "#!/bin/sh\nexit 1\n")
    project.configure(
        cli="codex", agents={}, max_retries=2, model_fallback={"fallback_chain": ["gemini-2.5-pro", "opus"]}
    )
    project.run(step("a", "", model="haiku"), code=1)
    assert [who for _, who in routes(project)] == ["codex:gpt-6-luna", "gemini:gemini-2.5-pro", "claude:opus"]
