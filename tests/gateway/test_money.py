import json
import threading
import time
from email.utils import formatdate

import pytest

from bernstein.gateway.providers.errors import classify_error, rate_limit_reset_time
from tests.support.calling import BILL, CHAT, CLIENT, PRICES
from tests.support.model import Answer, micro_usd
from tests.support.project import python, step


def stream(*events):
    return b"".join(b"data: %s\n\n" % json.dumps(event).encode() for event in events)


def whole(**document):
    return json.dumps(document).encode()


def claude(name="claude-sonnet-4-6", **usage):
    return whole(model=name, usage={"input_tokens": 1000, "output_tokens": 100, **usage})


def chat(tier=None, **usage):
    return whole(model="gpt-5.5", service_tier=tier, usage={"prompt_tokens": 1000, "completion_tokens": 100, **usage})


def gemini(**usage):
    return {"modelVersion": "gemini-2.5-flash", "usageMetadata": {"promptTokenCount": 1000, **usage}}


STOP = {"candidates": [{"finishReason": "STOP"}]}
WORDS = {"candidates": [{"content": {"parts": [{"text": "I will"}]}}]}
CACHE = {"cache_creation_input_tokens": 300, "cache_creation": {"ephemeral_1h_input_tokens": 100}}
# Each reply, and its price in micro-dollars, worked out from the provider's price list.
REPLIES = {
    "/v1/messages": [
        (claude(cache_read_input_tokens=2000, **CACHE), 3000 + 1500 + 600 + 200 * 3.75 + 100 * 6),
        (claude(inference_geo="us"), 4950),
        (claude("claude-opus-4-8", speed="fast"), 10_000 + 5000),
        (
            claude(
                iterations=[{"input_tokens": 5000, "output_tokens": 10}, {"input_tokens": 1000, "output_tokens": 100}]
            ),
            19_650,
        ),
        (
            stream(
                {"type": "message_start", "message": json.loads(claude(cache_read_input_tokens=1000))},
                {"type": "message_delta", "usage": {"input_tokens": 0, "output_tokens": 200}},
                {"type": "message_stop"},
            ),
            3000 + 300 + 3000,
        ),
    ],
    "/v1/chat/completions": [
        (chat(completion_tokens_details={"reasoning_tokens": 60}, total_tokens=1100), 8000),
        (chat(total_tokens=1160), 5000 + 160 * 30),
        (chat(prompt_cache_hit_tokens=400), 3000 + 200 + 3000),
        (chat("priority"), 20_000),
        (chat("flex"), 4000),
        (chat(cost=0.001234), 1234),
        (chat(cost=0.5, is_byok=True, cost_details={"upstream_inference_cost": 10}), 10_500_000),
        (chat(cost=0.0001, is_byok=True), 8100),
        (chat(cost=0.25, is_byok=False, cost_details={"upstream_inference_cost": 0.25}), 250_000),
    ],
    "/v1beta/models/local:streamGenerateContent": [
        (whole(**gemini(cachedContentTokenCount=500, candidatesTokenCount=40, thoughtsTokenCount=60)), 150 + 15 + 250),
        (stream(gemini(), gemini(candidatesTokenCount=10), {**STOP, **gemini(candidatesTokenCount=100)}), 300 + 250),
        (json.dumps([gemini(), {**STOP, **gemini(toolUsePromptTokenCount=1000)}]).encode(), 600),
    ],
}


@pytest.mark.slow
@pytest.mark.parametrize(("route", "provider"), list(zip(REPLIES, ("anthropic", "openai", "gemini"), strict=True)))
def test_each_kind_of_token_is_priced_once_at_its_own_rate(agent, project, model, route, provider):
    bodies = iter(body for body, _ in REPLIES[route])
    model.script = lambda call: Answer(verbatim=next(bodies))
    done, _ = agent(f"for _ in range({len(REPLIES[route])}): call({route!r}, {{'model': 'local'}})", provider)
    prices = [price for _, price in REPLIES[route]]
    assert [record["details"]["cost_micro_usd"] for record in project.records("model.called")] == prices
    assert (done.summary["cost_usd"], done.summary["cost_complete"]) == (sum(prices) / 1e6, True)


def test_an_error_in_the_middle_of_a_stream_is_the_providers_and_the_call_is_estimated(agent, model):
    model.script = lambda call: Answer(
        verbatim=stream(gemini() | WORDS) + whole(error={"code": 400, "message": "blocked"})
    )
    done, _ = agent("call('/v1beta/models/local:streamGenerateContent?alt=sse', {}); exit(1)", "gemini", code=1)
    assert (done.tasks["a"]["cause"], done.summary["cost_complete"]) == ("provider_error", False)
    assert "blocked" in done.tasks["a"]["reason"]


def test_replies_with_no_usage_still_count_against_the_budget(agent, model):
    model.script = lambda call: Answer(usage=False)
    done, _ = agent(f"for _ in range(500): call({CHAT})", code=1, budget=0.005)
    assert (done.summary["cost_usd"], 1 < len(model.calls) < 50) == (None, True)


@pytest.mark.slow
def test_many_agents_overshoot_by_at_most_one_call_each_and_use_the_whole_budget(project, model):
    project.use(model)
    project.commit({"client.py": CLIENT})
    project.configure(provider="openai", prices=PRICES, max_agents=8)
    small = "'/v1/chat/completions', {'model': 'local', 'max_tokens': 50}"
    threads = f"from client import *\nimport threading\ndef loop():\n    while call({small}) == 200: pass\n"
    threads += "for _ in range(4): threading.Thread(target=loop).start()"
    greedy = (step(f"t{number}", python(threads), depends_on="first") for number in range(6))
    cap = 30 * BILL
    done = project.run(step("first", "touch first"), *greedy, flags=("--budget", cap / 1e6), code=1)
    assert cap <= len(model.billed) * BILL < cap + 6 * BILL
    assert (done.summary["status"], done.summary["cost_usd"]) == ("paused", len(model.billed) * BILL / 1e6)
    assert project.files(done.summary["branch"]) == {"client.py", "first"}
    events = [json.loads(line).get("event") for line in done.out.splitlines()]
    assert [event for event in events if "budget" in str(event)] == ["budget.warning", "budget.alert", "budget.spent"]
    assert all(f"{percent}% of the run's budget" in done.err for percent in (80, 95, 100))
    assert "come out the same" in project("replay", code=3).out


def test_a_call_waits_while_the_budget_is_reserved_and_is_not_refused(project, model):
    project.use(model)
    project.commit({"client.py": CLIENT})
    project.configure(provider="openai", prices=PRICES, budget=0.1)
    once = python(f"from client import *\nassert call({CHAT}) == 200")
    project.run(*(step(name, f"touch {name}", once) for name in "abcd"))
    under_way = 0
    for record in project.records():
        under_way += (record["details"].get("action", {}).get("kind") == "call_model") - (
            record["event_type"] == "model.called"
        )
        assert under_way <= 1
    assert {d["action"]["reserved_micro_usd"] // 1000 for d in project.decisions("call_model")} == {480}


def test_cost_adds_up_to_the_bill_however_it_is_split(project, model):
    project.use(model)
    project.commit({"client.py": CLIENT})
    project.configure(provider="openai", prices={**PRICES, "cheap": {"input": 1, "output": 2, "cache_read": 0.1}})
    calls = "from client import *\nfor name in {}: call('/v1/responses', {{'model': name}})"
    project.run(
        step("a", "touch a", python(calls.format(["local", "cheap"])), role="qa"),
        step("b", "touch b", python(calls.format(["local"])), role="qa"),
        step("c", "touch c", python(calls.format(["cheap"]))),
    )
    report, cheap = project.json("cost"), micro_usd(1, 0.1, 2)
    split = {
        key: {row[key]: round(row["cost_usd"] * 1e6) for row in report[f"by_{key}"]}
        for key in ("task", "role", "agent", "model")
    }
    assert split == {
        "task": {"a": BILL + cheap, "b": BILL, "c": cheap},
        "role": {"qa": 2 * BILL + cheap, "backend": cheap},
        "agent": {"mine": 2 * BILL + 2 * cheap},
        "model": {"local": 2 * BILL, "cheap": 2 * cheap},
    }


@pytest.mark.slow
@pytest.mark.parametrize("pause", [True, False])
def test_a_rate_limit_pauses_the_provider_and_uses_no_retry_unless_that_is_switched_off(agent, project, model, pause):
    times = []
    limited = Answer("slow down", status=429, headers={"retry-after": "1"})
    model.script = lambda call: times.append(time.time()) or (limited if len(times) < 2 else Answer())
    done, _ = agent(f"assert call({CHAT}) == 200", code=int(not pause), pause_on_rate_limit=pause)
    assert (done.tasks["a"]["attempts"], done.tasks["a"]["cause"]) == ((2, None) if pause else (1, "provider_error"))
    assert [times[-1] >= wait["action"]["until"] > times[0] for wait in project.decisions("wait")] == [True] * pause
    project("replay", code=0)


@pytest.mark.slow
def test_a_wait_can_be_stopped_and_a_limit_that_resets_next_week_pauses_the_run(project, model):
    waits = iter([3600, 7 * 86400])
    model.script = lambda call: Answer("limit", status=429, headers={"retry-after": str(next(waits))})
    project.use(model)
    project.commit({"client.py": CLIENT})
    project.configure(provider="openai")
    project.plan(step("a", "touch a", python(f"from client import *\nassert call({CHAT}) == 200")))
    running = project.start("run", "plan.yaml")
    running.until("provider.paused")
    running.process.terminate()
    assert running.finish().summary["status"] == "paused"
    assert "resets only at" in project("resume", code=1).out
    model.script = lambda call: Answer()
    assert project("resume", "--headless", code=0).statuses == {"a": "done"}


@pytest.mark.slow
@pytest.mark.parametrize("ending", ["exit(0)", f"while True: call({CHAT}); __import__('time').sleep(0.5)"])
def test_an_empty_account_stops_the_run_whatever_the_agent_does(agent, model, ending):
    model.script = lambda call: Answer(
        status=429, verbatim=whole(error={"code": "insufficient_quota", "message": "no credit"})
    )
    done, _ = agent(f"call({CHAT})\n{ending}", code=1, max_retries=3)
    assert (done.summary["status"], done.statuses, done.tasks["a"]["attempts"]) == ("paused", {"a": "failed"}, 1)
    assert "no credit" in done.tasks["a"]["reason"]


@pytest.mark.parametrize(
    ("status", "body", "refusal"),
    [
        (400, {"message": "Your credit balance is too low to access the API"}, "provider_auth"),
        (400, {"details": [{"reason": "API_KEY_INVALID"}]}, "provider_auth"),
        (429, {"details": [{"violations": [{"quotaId": "RequestsPerDayPerProject-FreeTier"}]}]}, "provider_auth"),
        (429, {"details": [{"violations": [{"quotaId": "RequestsPerMinute"}]}]}, "rate_limited"),
        (429, {"type": "usage_limit_reached"}, "rate_limited"),
        (429, {"message": "Request too large for this model"}, None),
        (400, {"message": "Unknown parameter: insufficient_quota", "input": {"code": "insufficient_quota"}}, None),
        (529, {"type": "overloaded_error"}, "rate_limited"),
        (500, {"code": "insufficient_quota"}, "outage"),
        (400, {"type": "budget_exceeded"}, "provider_auth"),
        (422, {"type": "budget_exceeded"}, "provider_auth"),
        (501, {}, None),
    ],
)
def test_refusals_are_told_apart(status, body, refusal):
    assert classify_error(status, whole(error=body)) == refusal


NOW = 1_800_000_000


@pytest.mark.parametrize(
    ("headers", "body", "wait"),
    [
        ({"retry-after": "7", "retry-after-ms": "2500"}, b"", 3),
        ({"retry-after": formatdate(NOW + 90, usegmt=True)}, b"", 90),
        (
            {
                "x-ratelimit-reset-tokens": "6m0s",
                "x-ratelimit-remaining-tokens": "0",
                "x-ratelimit-reset-requests": "1h",
            },
            b"",
            360,
        ),
        (
            {"anthropic-ratelimit-tokens-reset": "2027-01-15T08:00:30Z", "anthropic-ratelimit-tokens-remaining": "0"},
            b"",
            30,
        ),
        (
            {"anthropic-ratelimit-unified-reset": str(NOW + 50), "anthropic-ratelimit-unified-status": "rejected"},
            b"",
            50,
        ),
        (
            {"anthropic-ratelimit-unified-reset": str(NOW + 50), "anthropic-ratelimit-unified-status": "allowed"},
            b"",
            None,
        ),
        ({"retry-after": "soon"}, b'{"retryDelay": "34.07s"}', 35),
        ({}, b'{"resets_at": 1800000600}', 600),
        ({"retry-after": "1e999", "retry-after-ms": "nan"}, b"", None),
    ],
)
def test_each_providers_reset_time_is_read(headers, body, wait):
    assert rate_limit_reset_time(headers, body, NOW) == (wait and NOW + wait)


def test_the_settings_cannot_lower_a_known_models_price(agent):
    done, _ = agent("call('/v1/responses', {'model': 'gpt-5.5'})", prices={"gpt-5.5": {"input": 0, "output": 0}})
    assert done.summary["cost_usd"] == micro_usd(5, 0.5, 30) / 1e6


@pytest.mark.slow
def test_a_looping_agent_is_cut_off_at_the_budget_and_the_run_resumes_with_more(agent, project, model):
    done, _ = agent(f"while sum(call({CHAT}) == 200 for _ in range(5)) < 5: pass", code=1, budget=0.01)
    assert (done.summary["status"], len(model.calls), project.files() & {"a"}) == ("paused", 3, set())
    assert "--budget" in done.summary["notes"][0]
    assert project("resume", "--budget", "1", "--headless", code=0).summary["cost_usd"] == 8 * BILL / 1e6
    project("replay", code=0)
    project.verify()


def test_a_task_that_reaches_its_own_cap_is_not_retried(agent, model):
    done, _ = agent(f"while True: call({CHAT})", code=1, max_cost_per_agent=0.005, max_retries=3)
    assert (done.tasks["a"]["cause"], done.tasks["a"]["attempts"], len(model.calls)) == ("task_budget", 1, 2)
    assert "80% of the task's max_cost_per_agent" in done.err


@pytest.mark.slow
@pytest.mark.parametrize(
    ("asked", "reply", "known"),
    [
        ("LOCAL:latest", {}, True),
        ("local", {"model": "/models/local.gguf", "usage": {"prompt_tokens": 1000, "completion_tokens": 50}}, False),
        ("local", {"usage": {"prompt_tokens": 0, "completion_tokens": 0}, "choices": ["word " * 200]}, False),
        ("gpt-99", {}, False),
    ],
)
def test_no_spelling_of_a_model_and_no_new_model_of_a_vendor_escapes_the_budget(agent, model, asked, reply, known):
    model.script = lambda call: Answer(verbatim=whole(**reply)) if reply else Answer()
    done, _ = agent(f"for _ in range(30): call('/v1/chat/completions', {{'model': {asked!r}}})", code=1, budget=0.01)
    assert (len(model.calls) <= 3, done.summary["cost_usd"] is not None) == (True, known)


def test_calls_at_the_same_time_cannot_rest_on_a_limit_that_the_server_ignores(agent, model):
    long = whole(model="local", usage={"prompt_tokens": 10, "completion_tokens": 30_000})
    model.script = lambda call: Answer(verbatim=long) if len(model.calls) > 1 else Answer()
    tiny = "'/v1/chat/completions', {'model': 'local', 'max_completion_tokens': 1}"
    done, _ = agent(
        f"import threading\ncall({CHAT})\nfor _ in range(30): threading.Thread(target=call, args=({tiny})).start()",
        code=1,
        budget=1,
    )
    assert done.summary["cost_usd"] < 1 + 0.46


def test_an_agents_own_figure_never_prices_another_makers_model(project, model):
    project.use(model)
    project.commit({"client.py": CLIENT})
    project.configure(agents={"mine": {"command": ["bash", "agent.sh"], "provider": "openai", "reader": "claude"}})
    result = """echo '{"type": "result", "total_cost_usd": 5}'"""
    assert (
        project.run(step("a", "touch a", python(f"from client import *\ncall({CHAT})"), result)).summary["cost_usd"]
        is None
    )


@pytest.mark.slow
@pytest.mark.parametrize(("written", "cap"), [("$10", 10), (10, 10), ("5.00", 5), (None, None), (0, None)])
def test_a_run_has_the_budget_however_it_was_written(project, written, cap):
    project.configure(budget=written)
    project.run(step("a", "touch a"))
    assert project.json("cost")["budget_usd"] == cap


def test_a_budget_with_a_model_that_has_no_price_is_refused_before_any_call(project, model):
    project.use(model)
    project.configure(provider="openai", budget=5)
    done = project.run(step("a", "touch a"), flags=("--model", "home-made"), code=2)
    assert ("--token-budget" in done.err, project.decisions("start_run")) == (True, [])


def test_an_agent_that_picks_a_model_with_no_price_pauses_a_run_with_a_budget(agent, project, model):
    done, _ = agent("for _ in range(3): call('/v1/responses', {'model': 'home-made'})", code=1, budget=5)
    assert (done.summary["status"], len(model.calls) < 3) == ("paused", True)
    assert "home-made has no price" in done.summary["notes"][0]
    assert project("resume", "--token-budget", "100000", "--headless", code=0).statuses == {"a": "done"}


@pytest.mark.slow
@pytest.mark.parametrize("has_usage", [True, False])
def test_a_budget_of_tokens_stops_a_model_with_no_price(agent, project, model, has_usage):
    model.script = lambda call: Answer(usage=has_usage)
    request = "'/v1/chat/completions', {'model': 'home-made', 'messages': [{'content': 'word ' * 1000}]}"
    done, _ = agent(f"for _ in range(5): call({request})", code=1, token_budget=3000)
    assert (done.summary["status"], len(model.calls)) == ("paused", 3)
    assert "--token-budget MORE" in " ".join(done.summary["notes"]) and "3,000 tokens" in done.err
    assert project("resume", "--token-budget", "0", "--headless", code=0).statuses == {"a": "done"}
    project.verify()


@pytest.mark.slow
@pytest.mark.parametrize("budget", [5, 0.1])
def test_a_retry_does_not_wait_behind_a_reply_that_has_stalled(agent, model, budget):
    stalled = threading.Event()
    model.script = lambda call: Answer(hold=stalled) if len(model.calls) == 1 else stalled.set() or Answer()
    request = "'/v1/chat/completions', {'model': 'local', 'stream': True}"
    _, [reply] = agent(f"begin({request}).close()\ncall({request})", budget=budget, task_timeout_s=20)
    assert (reply["status"], len(model.calls)) == (200, 2)
