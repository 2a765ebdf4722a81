"""A real llama-server with a small model, under `airgap`. Our counts are compared with the server's own metrics."""

import http.client
import json
import re
from contextlib import closing

import pytest

from tests.support.calling import CLIENT
from tests.support.project import step

pytestmark = pytest.mark.servers

MODEL = "smollm2"
QUESTION = "What is the capital of France?"
MESSAGES = [{"role": "user", "content": QUESTION}]
REQUESTS = {
    "/v1/chat/completions": {"messages": MESSAGES, "max_tokens": 16},
    "/v1/responses": {"input": QUESTION, "max_output_tokens": 16},
    "/v1/messages": {"messages": MESSAGES, "max_tokens": 16},
}


@pytest.fixture(scope="module")
def llama(installs, serving, tmp_path_factory):
    """The server's address."""
    command = [installs / "conda/bin/llama-server", "--model", installs / "model.gguf", "--alias", MODEL]
    command += ["--ctx-size", "512", "--parallel", "1", "--threads", "1", "--metrics"]
    with serving(command, tmp_path_factory.mktemp("llama"), "/health") as address:
        yield address


def ask(llama, path, body=None):
    """Ask the server itself, past the gateway."""
    with closing(http.client.HTTPConnection(llama)) as connection:
        connection.request("POST" if body else "GET", path, body and json.dumps(body))
        return connection.getresponse().read().decode()


def counters(llama):
    """Return how many tokens the server has read, not counting those in its cache, and how many it has written."""
    text = ask(llama, "/metrics")
    names = ("prompt_tokens_total", "tokens_predicted_total")
    return [int(re.search(rf"^llamacpp:{name} (\d+)", text, re.M)[1]) for name in names]


def counted_since(llama, before):
    return [now - then for now, then in zip(counters(llama), before, strict=True)]


def run(project, llama, source, provider="openai", flags=(), code=0):
    """Run Python in a confined agent, with no key and no price. Return the run, and the replies that the agent saw."""
    project.env |= {"OPENAI_BASE_URL": f"http://{llama}/v1", "ANTHROPIC_BASE_URL": f"http://{llama}"}
    project.commit({"client.py": CLIENT, "work.py": f"from client import *\n{source}\nopen('a', 'w')\n"})
    project.configure(provider=provider, max_outage_s=10)
    flags = ("--profile", "airgap", "--allow-network", llama, *flags)
    done = project.run(step("a", "python3 work.py", model=MODEL), flags=flags, code=code)
    return done, [json.loads(line) for line in project.output("a").splitlines() if line.startswith("{")]


def call(path, **fields):
    return f"call({path!r}, {REQUESTS[path] | {'model': MODEL, 'temperature': 0} | fields!r})"


def usages(project):
    return [record["details"]["usage"] for record in project.records("model.called")]


@pytest.mark.parametrize("stream", [False, True], ids=["whole", "streamed"])
@pytest.mark.parametrize("path", REQUESTS)
def test_our_counts_are_the_servers_own_also_when_it_has_the_prompt_cached(project, llama, path, stream):
    prompt = json.loads(ask(llama, "/apply-template", {"messages": MESSAGES}))["prompt"]
    prompt_tokens = len(json.loads(ask(llama, "/tokenize", {"content": prompt}))["tokens"])
    before, provider = counters(llama), "anthropic" if path == "/v1/messages" else "openai"

    done, replies = run(project, llama, f"for _ in range(2): {call(path, stream=stream)}", provider)

    assert [(reply["status"], "Paris" in reply["text"]) for reply in replies] == [(200, True)] * 2
    ours = usages(project)
    assert [sum(usage[name] for usage in ours) for name in ("input", "output")] == counted_since(llama, before)
    assert [usage["input"] + usage["cache_read"] for usage in ours] == [prompt_tokens] * 2
    assert (ours[1]["cache_read"] > 0, done.summary["denied"]) == (True, [])
    project.verify()


def test_the_list_of_models_has_the_servers_own_entry(project, llama):
    done, [reply] = run(project, llama, "call('/v1/models', method='GET')")

    [ours], [its] = json.loads(reply["text"])["data"], json.loads(ask(llama, "/v1/models"))["data"]
    assert (ours["id"], ours["meta"], done.summary["denied"]) == (MODEL, its["meta"], [])


def test_a_budget_of_tokens_stops_an_agent_on_a_model_with_no_price(project, llama):
    before, source = counters(llama), f"for _ in range(50): assert {call('/v1/chat/completions')} == 200"

    done, _ = run(project, llama, source, flags=("--token-budget", "300"), code=1)

    ours = usages(project)
    totals = [usage["input"] + usage["cache_read"] + usage["output"] for usage in ours]
    assert (done.summary["status"], len(ours) > 1, sum(totals[:-1]) < 300) == ("paused", True, True)
    assert sum(usage["output"] for usage in ours) == counted_since(llama, before)[1]
