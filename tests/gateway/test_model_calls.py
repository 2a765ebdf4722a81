import json
import threading

import jwt
import pytest
from cryptography.hazmat.primitives.asymmetric import ec

from tests.support.calling import BILL, CHAT, CLIENT
from tests.support.model import KEYS, Answer
from tests.support.project import gate, python, step


@pytest.mark.slow
@pytest.mark.parametrize(
    ("provider", "route"),
    [
        ("anthropic", "/v1/messages"),
        ("openai", "/v1/responses"),
        ("openai", "/v1/chat/completions"),
        ("gemini", "/v1beta/models/local:generateContent"),
    ],
)
def test_each_protocol_is_relayed_and_billed_streamed_or_not(agent, project, model, provider, route):
    whole = b'{ "model":"local",\n "messages": [] }'
    streamed = b'{"model": "local", "stream": true, "stream_options": {"include_usage": true}}'
    stream = route.replace(":generateContent", ":streamGenerateContent?alt=sse")
    done, replies = agent(
        f"call({route!r}, {whole}, headers={{'cookie': 'c'}}); call({stream!r}, {streamed})", provider
    )
    assert [(reply["status"], "Done." in reply["text"]) for reply in replies] == [(200, True)] * 2
    assert replies[1]["headers"]["content-type"] == "text/event-stream"
    assert [(call.path, call.raw) for call in model.calls] == [(route, whole), (stream, streamed)]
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
    model.script = lambda call: Answer(cut_after=2 if len(model.calls) == 1 else None)
    done, [reply, _] = agent("call('/v1/messages', {'model': 'local', 'stream': True})\n" * 2, "anthropic")
    assert reply["text"] == "(cut)"
    assert BILL / 1e6 < done.summary["cost_usd"] < 2 * BILL / 1e6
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
    assert (logged[0]["facts"]["host"], logged[0]["facts"]["port"]) == model.server_address
    assert logged[0]["rules"] == ["gateway-only"]
    assert f"a connection to {model.address}" in done.summary["denied"][0]


def test_only_the_attempts_own_token_works(project, model):
    project.use(model)
    project.commit({"client.py": CLIENT})
    project.configure(provider="openai")
    latches, tokens = {name: project.latch(name) for name in ("running", "trying")}, project.base / "shared/tokens"
    tries = (
        f"from client import *\nfor token in ['', *open({str(tokens)!r}).read().split(), TOKEN]: call({CHAT}, token)"
    )
    project.plan(
        step("ended", "echo $OPENAI_API_KEY > ended"),
        step("running", "echo $OPENAI_API_KEY > own", latches["running"].wait),
        step("trying", "echo $OPENAI_API_KEY > own2", latches["trying"].wait, python(tries), depends_on="ended"),
    )
    running = project.start("run", "plan.yaml", *latches["running"].flags)
    for latch in latches.values():
        latch.reached()
    dead, others, own = (
        next(project.base.glob(f"state/bernstein/checkouts/*/runs/*/trees/{name}")).read_text().strip()
        for name in ("trying.1/tree/ended", "running.1/tree/own", "trying.1/tree/own2")
    )
    claims, real = jwt.decode(own, options={"verify_signature": False}), (project.key_dir / "token.key").read_bytes()
    forged = {
        "revoked": [dead],
        "foreign": [others],
        "expired": [jwt.encode({**claims, "exp": 1}, real, "ES256")],
        "invalid": [
            jwt.encode(claims, ec.generate_private_key(ec.SECP256R1()), "ES256"),
            jwt.encode(claims, None, "none"),
        ],
    }
    tokens.write_text(" ".join(token for group in forged.values() for token in group))
    latches["trying"].release()
    for _ in range(6):
        running.until("denied")
    latches["running"].release()
    assert running.finish().code == 0
    assert [json.loads(line)["status"] for line in project.output("trying").splitlines()] == [401] * 6 + [200]
    logged = [decision["facts"]["token"] for decision in project.decisions("call_model")]
    assert logged == ["missing", *(fault for fault, group in forged.items() for _ in group), "valid"]
    assert len(model.calls) == 1


def test_a_token_works_only_for_its_tasks_model(agent, model):
    names = ["local", "dear", "helper-1"]
    source = f"for name in {names}: call('/v1/chat/completions', {{'model': name}})"
    done, replies = agent(source, flags=("--model", "local"), side_models=["helper-*"])
    assert ([reply["status"] for reply in replies], model.billed) == ([200, 403, 200], ["local", "helper-1"])
    assert "side_models" in done.summary["denied"][0]


def test_gemini_requests_are_read_in_each_spelling(agent, model):
    bodies = [
        {"tools": [{"googleSearch": {}}]},
        {"tools": {"url_context": {}}},
        {"contents": {"parts": {"file_data": {"file_uri": "https://example.invalid/"}}}},
        {"generateContentRequest": {"tools": [{"codeExecution": {}}]}},
        {"cached_content": "cachedContents/1"},
        {"model": "models/dear"},
        {"tools": [{"function_declarations": [{"name": "f", "parameters": {"fileData": {}}}]}]},
    ]
    route = "'/v1beta/models/local:streamGenerateContent?key=' + TOKEN"
    done, replies = agent(f"for body in {bodies}: call({route}, body, token='')", "gemini")
    assert [reply["status"] for reply in replies] == [403] * 5 + [400, 200]
    assert [call.path for call in model.calls] == ["/v1beta/models/local:streamGenerateContent"]
    assert done.summary["cost_usd"] == BILL / 1e6


def test_no_key_or_token_reaches_a_sandbox_a_record_or_a_blob(agent, project, model):
    project.write({".env": f"A={KEYS['gemini']}\nOPENAI_API_KEY='one-that-only-this-file-knows'\nPORT=80\n"})
    model.script = lambda call: Answer(
        f"you sent {KEYS['openai']}", headers={"x-request-id": KEYS["openai"]}, status=400
    )
    source = f"""
print(open('.env').read(), open('/proc/self/environ').read()); call({CHAT}); open('token', 'w').write(TOKEN)
call('/v1/chat/completions', {{'model': TOKEN, 'tools': [{{'type': TOKEN}}]}})
call('/' + TOKEN); call(f'http://{{TOKEN}}/')"""
    done, _ = agent(source, worktree_setup={"copy_files": [".env"]}, quality_gates=gate("cat .env token; true"))
    assert "PORT=80" in project.output("a")
    assert "[provider key]" not in project.output("a", "check tests")
    evidence = b"".join(path.read_bytes() for path in project.audit.rglob("*") if path.is_file()).decode() + done.text
    secrets = (*KEYS.values(), "only-this-file-knows", project.read("token")[:50], project.read("token")[-40:])
    assert [secret for secret in secrets if secret.lower() in evidence.lower()] == []


def test_a_key_in_the_plan_or_a_context_file_is_refused_before_it_is_recorded(project, model):
    project.use(model)
    project.write({"notes": KEYS["anthropic"]})
    done = project.run(step("a", "touch a"), context_files=["notes"], code=2)
    assert ("holds a provider's key" in done.err, KEYS["anthropic"] in done.err) == (True, False)
    assert not project.audit.exists()


def test_a_call_whose_pricing_fails_is_still_recorded(agent, project, model):
    broken = "from bernstein.gateway.providers.replies import ReplyParser; ReplyParser.bill = lambda _: 1 / 0"
    project.patch(broken)
    done, _ = agent(f"call({CHAT}); call({CHAT})", code=1)
    [called] = project.records("model.called")
    assert (called["details"]["cost_micro_usd"], done.tasks["a"]["cause"], len(model.calls)) == (None, "error", 1)
    project.verify()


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
        {"model": "local", "previous_response_id": "resp_of_another"},
        {"model": "local", "input": [{"id": "msg_of_another"}]},
        {"model": "local", "tools": [own_tool]},
    ]
    _, replies = agent(f"for body in {bodies!r}: call('/v1/chat/completions', body)")
    assert [reply["status"] for reply in replies] == [403, 403, 403, 400, 400, 403, 403, 403, 200]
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


@pytest.mark.slow
def test_a_bad_key_stops_the_run_though_the_agent_goes_on_with_another_token(agent, model):
    model.script = lambda call: Answer("no", status=401)
    done, _ = agent(f"call({CHAT}); call({CHAT}, token='other'); __import__('time').sleep(500)", code=1)
    assert (done.summary["status"], done.tasks["a"]["attempts"]) == ("paused", 1)


def test_work_whose_last_model_call_failed_is_flagged(agent, model):
    model.script = lambda call: Answer("unwell", status=400)
    done, _ = agent(f"call({CHAT})")
    assert "its last model call failed. The provider answered 400: unwell" in done.tasks["a"]["flags"]


def test_a_tunnel_inside_a_tunnel_is_denied(agent):
    _, [reply] = agent("call(f'127.0.0.1:{PORT}', method='CONNECT', tunnel=True)")
    assert reply["status"] == 403


def test_an_endpoint_that_is_down_is_named(agent, model):
    model.shutdown()
    model.server_close()
    done, _ = agent(f"call({CHAT}); exit(1)", code=1, max_outage_s=0)
    assert (done.summary["status"], "Check OPENAI_BASE_URL" in done.tasks["a"]["reason"]) == ("paused", True)
    assert f"no whole reply from {model.address}" in done.tasks["a"]["reason"]


@pytest.mark.slow
@pytest.mark.parametrize(("name", "answer"), [("unlisted", Answer()), ("local", Answer(usage=False))])
def test_no_price_or_no_usage_is_unknown_and_never_zero(agent, project, model, name, answer):
    model.script = lambda call: answer
    flags = ("--budget", "5", "--token-budget", "100000", "--model", name)
    done, _ = agent(f"call('/v1/chat/completions', {{'model': {name!r}}})", flags=flags)
    assert done.summary["cost_usd"] is project.json("lineage", "show")[0]["cost_usd"] is None
    assert "Cost: unknown" in project("status").out
    for text in (done.err, str(done.summary["notes"])):
        assert ("has no price" in text) == (name == "unlisted")
