import json
import threading
from pathlib import Path

import pytest

from tests.support.model import KEYS, Answer, micro_usd
from tests.support.project import python, step

CLIENT = (Path(__file__).parents[1] / "support/client.py").read_text()
PRICES = {"local": {"input": 3, "output": 15, "cache_read": 0.5}}
BILL = micro_usd(3, 0.5, 15)
CHAT = "'/v1/chat/completions', {'model': 'local'}"


@pytest.fixture
def agent(project, model):
    """Runs Python in a confined agent, and returns the run and the replies that the agent saw."""

    def run(source, provider="openai", code=0, flags=(), **settings):
        project.use(model)
        project.commit({"client.py": CLIENT, "work.py": f"from client import *\n{source}\nopen('a', 'w')\n"})
        project.configure(provider=provider, **{"prices": PRICES, **settings})
        done = project.run(step("a", "python3 work.py"), flags=(*model.airgap, *flags), code=code)
        return done, [json.loads(line) for line in project.output("a").splitlines() if line.startswith("{")]

    return run


@pytest.mark.parametrize(
    ("provider", "route"),
    [("anthropic", "/v1/messages"), ("openai", "/v1/responses"), ("openai", "/v1/chat/completions")],
)
def test_each_protocol_is_relayed_and_billed_streamed_or_not(agent, project, model, provider, route):
    whole = b'{ "model":"local",\n "messages": [] }'
    streamed = b'{"model": "local", "stream": true, "stream_options": {"include_usage": true}}'
    done, replies = agent(f"call({route!r}, {whole}, headers={{'cookie': 'c'}}); call({route!r}, {streamed})", provider)
    assert [(reply["status"], "Done." in reply["text"]) for reply in replies] == [(200, True)] * 2
    assert replies[1]["headers"]["content-type"] == "text/event-stream"
    assert [(call.path, call.raw) for call in model.calls] == [(route, whole), (route, streamed)]
    assert not any("eyJ" in str(call.headers) or "cookie" in call.headers for call in model.calls)
    [row] = project.json("lineage", "show")
    assert (row["model"], row["cost_usd"], row["usage_source"]) == ("local", 2 * BILL / 1e6, "observed")
    assert done.summary["cost_usd"] == row["cost_usd"]
    totals = {
        "calls": 2,
        "input_tokens": 2400,
        "output_tokens": 100,
        "cost_usd": row["cost_usd"],
        "cost_complete": True,
    }
    assert project.json("cost")["by_model"] == [{"model": "local", **totals}]
    project.verify()


def test_a_chat_stream_is_billed_even_if_the_agent_asks_for_no_usage(agent):
    done, [reply] = agent("call('/v1/chat/completions', {'model': 'local', 'stream': True})")
    assert done.summary["cost_usd"] == BILL / 1e6
    assert '"choices": []' not in reply["text"]
    assert reply["text"].endswith("data: [DONE]\n\n")


def test_a_stream_reaches_the_agent_before_it_ends_and_counts_if_the_agent_hangs_up(agent, model):
    rest = threading.Event()
    model.script = lambda call: Answer(hold=rest) if call.body.get("stream") else rest.set() or Answer()
    source = "reply = begin('/v1/messages', {'model': 'local', 'stream': True}); reply.readline(); reply.close()"
    done, _ = agent(f"{source}\ncall('/v1/messages', {{'model': 'local'}})", "anthropic")
    assert (done.summary["cost_usd"], done.summary["cost_complete"]) == (2 * BILL / 1e6, True)


def test_a_cut_stream_is_cut_for_the_agent_too_and_marked_as_estimated(agent, project, model):
    model.script = lambda call: Answer(cut_after=2)
    done, [reply] = agent("call('/v1/messages', {'model': 'local', 'stream': True})", "anthropic")
    assert reply["text"] == "(cut)"
    assert 0 < done.summary["cost_usd"] < BILL / 1e6
    assert "estimated: 1 call cut off" in project("cost").out


def test_a_client_that_ignores_no_proxy_still_reaches_its_model(agent):
    _, replies = agent(f"call({CHAT}, tunnel=True)\ncall(f'http://127.0.0.1:{{PORT}}' + {CHAT})")
    assert [reply["status"] for reply in replies] == [200, 200]


def test_everything_but_a_model_call_is_denied_and_logged(agent, project, model):
    done, replies = agent(
        f"call({model.address!r}, method='CONNECT')\n"
        f"call('http://{model.address}' + {CHAT})\n"
        "call('/v1/files', {'model': 'local'})\n"
        "call('/v1/messages', {'model': 'local'})\n"
        "call('/v1/chat/completions/../../v1/files', {'model': 'local'})"
    )
    assert ([reply["status"] for reply in replies], model.calls) == ([403] * 5, [])
    logged = project.decisions("connect")
    assert [(d["allowed"], d["action"]["via"]) for d in logged] == [
        (False, via) for via in ("tunnel", "proxy", *["gateway"] * 3)
    ]
    assert logged[0]["facts"] == {"host": "127.0.0.1", "port": model.server_address[1]}
    assert f"a connection to {model.address}" in done.summary["denied"][0]


def test_only_the_attempts_own_token_works(project, model):
    project.use(model)
    project.commit({"client.py": CLIENT})
    project.configure(provider="openai")
    tokens = "'', TOKEN[:-4] + 'AAAA', open('a').read().strip(), TOKEN"
    tries = f"from client import *\nfor token in {tokens}: call({CHAT}, token)"
    project.run(step("a", "echo $OPENAI_API_KEY > a"), step("b", python(tries), "touch b", depends_on="a"))
    assert [json.loads(line)["status"] for line in project.output("b").splitlines()] == [401, 401, 401, 200]
    assert [d["facts"]["token"] for d in project.decisions("call_model")] == ["missing", "invalid", "foreign", "valid"]
    assert len(model.calls) == 1


def test_requests_that_use_the_provider_as_a_way_out_or_are_ambiguous_are_refused(agent, model):
    image = {"type": "image_url", "image_url": {"url": f"http://{model.address}/x"}}
    own_tool = {"type": "function", "function": {"name": "f", "parameters": {"url": "a property of its own"}}}
    bodies = [
        {"model": "local", "tools": [{"type": "web_search"}]},
        {"model": "local", "tools": [{"type": "namespace", "tools": [{"type": "mcp"}]}]},
        {"model": "local", "messages": [{"role": "user", "content": [image]}]},
        b'{"model": "local", "tools": [{"type": "web_search"}], "tools": []}',
        b"[" * 100_000,
        {"model": "gpt-4o-search-preview"},
        {"model": "local", "tools": [own_tool]},
    ]
    _, replies = agent(f"for body in {bodies!r}: call('/v1/chat/completions', body)")
    assert [reply["status"] for reply in replies] == [403, 403, 403, 400, 400, 403, 200]
    assert len(model.calls) == 1


def test_a_providers_refusal_is_passed_on_without_the_key_and_a_bad_key_is_not_retried(agent, project, model):
    answers = iter(
        [Answer("slow down", status=429, headers={"retry-after": "7"}), Answer(f"bad {KEYS['openai']}", status=401)]
    )
    model.script = lambda call: next(answers)
    done, replies = agent(f"print(TOKEN); call({CHAT}); call({CHAT}); exit(1)", code=1, max_retries=3)
    assert (replies[0]["status"], replies[0]["headers"]["retry-after"]) == (429, "7")
    assert (done.tasks["a"]["attempts"], done.tasks["a"]["reason"]) == (
        1,
        "The provider answered 401: bad [provider key]",
    )
    assert (done.summary["status"], done.statuses) == ("paused", {"a": "failed"})
    evidence = b"".join(path.read_bytes() for path in project.audit.rglob("*") if path.is_file())
    assert KEYS["openai"].encode() not in evidence
    assert project.output("a").startswith("[session token]\n")


def test_a_run_that_a_bad_key_stopped_resumes_without_having_used_a_retry(agent, project, model):
    model.script = lambda call: Answer("no", status=401)
    agent(f"assert call({CHAT}) == 200", code=1)
    model.script = lambda call: Answer()
    assert project("resume", "--headless", code=0).statuses == {"a": "done"}


def test_work_whose_last_model_call_failed_is_flagged(agent, model):
    model.script = lambda call: Answer("unwell", status=500)
    done, _ = agent(f"call({CHAT})")
    assert "its last model call failed. The provider answered 500: unwell" in done.tasks["a"]["flags"]


def test_a_tunnel_inside_a_tunnel_is_denied(agent):
    _, [reply] = agent("call(f'127.0.0.1:{PORT}', method='CONNECT', tunnel=True)")
    assert reply["status"] == 403


def test_an_endpoint_that_is_down_is_named(agent, model):
    model.shutdown()
    model.server_close()
    done, [reply] = agent(f"call({CHAT}); exit(1)", code=1)
    assert reply["status"] == 502
    assert f"no whole reply from {model.address}" in done.tasks["a"]["reason"]


@pytest.mark.parametrize(("name", "answer"), [("unlisted", Answer()), ("local", Answer(usage=False))])
def test_no_price_or_no_usage_is_unknown_and_never_zero(agent, project, model, name, answer):
    model.script = lambda call: answer
    done, _ = agent(f"call('/v1/chat/completions', {{'model': {name!r}}})", flags=("--budget", "5", "--model", name))
    assert done.summary["cost_usd"] is project.json("lineage", "show")[0]["cost_usd"] is None
    assert "Cost: unknown" in project("status").out
    for text in (done.err, str(done.summary["notes"])):
        assert ("has no price" in text) == (name == "unlisted")


def test_the_settings_cannot_lower_a_known_models_price(agent):
    done, _ = agent("call('/v1/responses', {'model': 'gpt-5.5'})", prices={"gpt-5.5": {"input": 0, "output": 0}})
    assert done.summary["cost_usd"] == micro_usd(5, 0.5, 30) / 1e6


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
