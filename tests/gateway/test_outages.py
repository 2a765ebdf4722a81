"""A provider's outage is waited out, uses no retry and no dearer model, and loses no work."""

import json
import socket
import threading

import pytest

from tests.support.calling import BILL, CHAT, CLIENT, PRICES
from tests.support.model import Answer
from tests.support.project import python, step


def failing(model, times, answer):
    model.script = lambda call: answer if len(model.calls) <= times else Answer()


def stream(*events):
    return Answer(verbatim=b"".join(b"data: %s\n\n" % json.dumps(event).encode() for event in events))


def test_the_agent_sees_nothing_of_a_short_outage(agent, project, model):
    failing(model, 1, Answer("unwell", status=500))
    done, [reply] = agent(f"call({CHAT})")
    assert (reply["status"], done.tasks["a"]["attempts"], done.summary["cost_usd"]) == (200, 1, BILL / 1e6)
    assert [record["details"]["status"] for record in project.records("model.called")] == [500, 200]
    assert "provider.failing" in done.out
    project.verify()


@pytest.mark.slow
def test_ten_tasks_outlast_a_server_that_refuses_connections_each_in_one_attempt(project, model):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        project.env |= model.env | {"OPENAI_BASE_URL": f"http://127.0.0.1:{unused.getsockname()[1]}/v1"}
        project.commit({"client.py": CLIENT, ".gitignore": "__pycache__"})
        project.configure(provider="openai", prices=PRICES, max_agents=10, budget=50)
        work = python(f"from client import *\nassert call({CHAT}) == 200")
        project.plan(*(step(f"t{number}", work, f"touch t{number}") for number in range(10)))
        running = project.start("run", "plan.yaml")
        for _ in range(2):
            running.until("provider.failing")
        unused.listen()

        def serve():
            while len(model.billed) < 10:
                try:
                    model.process_request(*unused.accept())
                except OSError:
                    return

        threading.Thread(target=serve, daemon=True).start()
        done = running.finish()
        unused.shutdown(socket.SHUT_RDWR)
    assert {(task["status"], task["attempts"]) for task in done.tasks.values()} == {("done", 1)}
    assert done.summary["cost_usd"] == 10 * BILL / 1e6


@pytest.mark.slow
def test_a_long_outage_pauses_the_run_and_the_next_attempt_goes_on_from_the_work_so_far(project, model):
    model.script = lambda call: Answer("unwell", status=502)
    project.use(model)
    project.commit({"client.py": CLIENT, ".gitignore": "__pycache__"})
    sizes = {"small": "local", "medium": "local", "large": "dear"}
    mine = {"command": ["bash", "agent.sh"], "provider": "openai", "models": sizes}
    project.configure(agents={"mine": mine}, prices=PRICES, max_outage_s=1)
    work = step("a", "echo line >> notes", python(f"from client import *\nassert call({CHAT}) == 200"))

    paused = project.run(work, code=1)

    assert (paused.summary["status"], project.records("attempt.exited")[0]["details"]["cause"]) == ("paused", "outage")
    assert "max_outage_s" in paused.summary["notes"][0]
    model.script = lambda call: Answer()
    assert project("resume", "--headless", code=0).statuses == {"a": "done"}
    assert (project.read("notes"), "was interrupted" in project.output("a", "prompt")) == ("line\nline\n", True)
    assert [decision["action"]["model"] for decision in project.decisions("route")] == ["local", "local"]
    [row] = project.json("lineage", "show")
    assert (row["attempt"], [earlier["attempt"] for earlier in row["inputs"]["interrupted"]]) == (2, [1])
    project.verify()
    project("replay", code=0)
    project.by_both_verifiers()


@pytest.mark.slow
def test_kept_work_does_not_land_as_finished_when_the_next_agent_is_refused_too(agent, project, model):
    model.script = lambda call: Answer("bad key", status=401)
    work = f"import os\nagain = os.path.exists('half')\nopen('half', 'w')\ncall({CHAT})\nexit(not again)"
    agent(work, code=1)
    assert project("resume", "--headless", code=1).summary["status"] == "paused"
    assert "half" not in project.files()


@pytest.mark.slow
def test_half_done_work_does_not_land_when_a_refused_agent_exits_with_0(agent, project, model):
    model.script = lambda call: Answer("bad key", status=401)
    done, _ = agent(f"open('half', 'w')\ncall({CHAT})", code=1)
    assert (done.summary["status"], "half" in project.files()) == ("paused", False)


@pytest.mark.slow
def test_a_stream_that_is_cut_uses_no_retry_and_is_not_free(agent, project, model):
    failing(model, 1, Answer(cut_after=1))
    agent("begin('/v1/chat/completions', {'model': 'local', 'stream': True}).read()")
    assert [record["details"]["cause"] for record in project.records("attempt.exited")] == ["outage", None]
    assert project.records("model.called")[0]["details"]["estimate_micro_usd"] > 0


@pytest.mark.slow
def test_a_server_that_never_answers_pauses_the_run(agent, project, model):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        model.env["OPENAI_BASE_URL"] = f"http://127.0.0.1:{silent.getsockname()[1]}/v1"
        done, _ = agent(f"call({CHAT})", code=1, airgap=False, max_outage_s=1, task_timeout_s=8)
    assert (done.summary["status"], "answered none" in done.summary["notes"][0]) == ("paused", True)


OVERLOADED = {"type": "error", "error": {"type": "overloaded_error", "message": "busy"}}
STARTED = {"type": "message_start", "message": {"model": "local", "usage": {"input_tokens": 900, "output_tokens": 1}}}


def response_failed(code):
    return {"type": "response.failed", "response": {"error": {"code": code, "message": "no"}, "usage": None}}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("provider", "route", "events", "cause"),
    [
        ("anthropic", "/v1/messages", (STARTED, OVERLOADED), "rate_limited"),
        ("openai", "/v1/responses", (response_failed("rate_limit_exceeded"),), "rate_limited"),
        ("openai", "/v1/responses", (response_failed("server_error"),), "outage"),
        ("openai", "/v1/responses", (response_failed("insufficient_quota"),), "provider_auth"),
    ],
)
def test_a_refusal_inside_a_stream_is_free_and_uses_no_retry(agent, project, model, provider, route, events, cause):
    answer = stream(*events)
    answer.headers = {"retry-after": "1"}
    failing(model, 1, answer)
    work = f"exit(1) if b'\"no\"' in (text := begin({route!r}, {{'model': 'local'}}).read()) or b'busy' in text else 0"
    done, _ = agent(work, provider, code=int(cause == "provider_auth"), budget=5)
    if cause == "provider_auth":
        done = project("resume", "--headless", code=0)
    assert [record["details"]["cause"] for record in project.records("attempt.exited")] == [cause, None]
    first = project.records("model.called")[0]["details"]
    assert (first["cost_micro_usd"], first["estimate_micro_usd"], done.summary["cost_usd"]) == (0, None, BILL / 1e6)


@pytest.mark.slow
def test_an_agent_is_told_of_the_first_overloads_so_that_it_can_change_its_model(agent, model):
    failing(model, 4, Answer("busy", status=529))
    _, replies = agent(f"while call({CHAT}) != 200: pass")
    assert [reply["status"] for reply in replies] == [529, 529, 529, 200]


def test_a_spent_budget_at_a_companys_gateway_pauses_at_once_and_resume_finishes(agent, project, model):
    spent = json.dumps({"error": {"message": "Budget has been exceeded", "type": "budget_exceeded", "code": "400"}})
    failing(model, 1, Answer(status=400, verbatim=spent.encode()))
    done, _ = agent(f"assert call({CHAT}) == 200", code=1, max_retries=2)
    assert (done.summary["status"], len(model.calls)) == ("paused", 1)
    assert project("resume", "--headless", code=0).statuses == {"a": "done"}


def test_the_work_of_an_agent_whose_run_was_killed_is_kept(project, model):
    project.use(model)
    project.configure("openai")
    latch = project.latch("agent")
    project.plan(step("a", f"[ -e first ] || {{ touch first; {latch.wait}; }}", "touch second"))
    running = project.start("run", "plan.yaml", *latch.flags)
    latch.reached()
    running.process.kill()
    running.finish()
    latch.abandon()
    project("resume", "--headless", code=0)
    assert project.files() == {"first", "second"}


@pytest.mark.slow
def test_a_request_that_fails_while_others_succeed_is_no_outage(agent, project, model):
    project.patch(
        "from bernstein.gateway import availability as a; a._OUTAGE_BACKOFF = a.Backoff(first_s=0.01, longest_s=0.01)"
    )
    model.script = lambda call: Answer("cannot parse", status=500) if b"poison" in call.raw else Answer()
    others = f"lambda: [call({CHAT}) for _ in range(5) if not time.sleep(0.3)]"
    poison = "call('/v1/chat/completions', {'model': 'local', 'user': 'poison'})"
    done, _ = agent(f"import threading, time\nthreading.Thread(target={others}).start()\n{poison}\nexit(1)", code=1)
    assert (done.summary["status"], done.tasks["a"]["cause"]) == ("failed", "provider_error")


@pytest.mark.slow
@pytest.mark.parametrize("ending", ["kill -9 $$", "sleep 99", "touch bad"], ids=["crash", "timeout", "failed check"])
def test_the_work_of_an_attempt_that_failed_by_itself_is_not_kept(project, model, ending):
    project.use(model)
    project.configure("openai", max_retries=1, task_timeout_s=2, quality_gates={"test_command": "[ ! -e bad ]"})
    project.run(step("a", "echo line >> a", f'[ "$RETRY" ] || {ending}'))
    assert [decision["action"].get("continues") for decision in project.decisions("route")] == [None, None]
    assert project.read("a") == "line\n"
