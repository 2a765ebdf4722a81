"""The variables that steer a plain agent's calls steer ours alike, and requests are held to what is known."""

import json

import pytest

from tests.support.calling import CHAT, CLIENT
from tests.support.model import KEYS, Answer
from tests.support.project import AGENT, python, step

MESSAGES = "'/v1/messages', {'model': 'local'}"


def test_custom_headers_are_added_outside_the_sandbox_and_the_agents_own_are_passed_on(agent, project, model):
    project.env["ANTHROPIC_CUSTOM_HEADERS"] = "X-Team: platform-engineering\nX-Gateway-Key: dummy-gateway-key-123"
    model.script = lambda call: Answer("platform-engineering uses dummy-gateway-key-123")
    sent = {"anthropic-workspace-id": "w1", "x-team": "forged", "cookie": "a=b"}
    _, [reply] = agent(f"call({MESSAGES}, headers={sent})\nassert 'dummy-gateway' not in str(os.environ)", "anthropic")
    received = {name: model.calls[0].headers.get(name) for name in (*sent, "x-gateway-key")}
    assert list(received.values()) == ["w1", "platform-engineering", None, "dummy-gateway-key-123"]
    assert "platform-engineering uses [provider key]" in reply["text"]


def test_openais_organisation_project_and_a_base_urls_query_reach_the_server(agent, project, model):
    url = model.env["OPENAI_BASE_URL"] + "/?api-version=2025-04-01"
    project.env |= {"OPENAI_BASE_URL": url, "OPENAI_ORG_ID": "org-1", "OPENAI_PROJECT_ID": "proj-1"}
    agent("call('/v1/responses?api-version=1&other=2', {'model': 'local'}, headers={'openai-project': 'forged'})")
    [call] = model.calls
    assert call.path == "/v1/responses?api-version=2025-04-01"
    assert (call.headers["openai-organization"], call.headers["openai-project"]) == ("org-1", "proj-1")


@pytest.mark.slow
def test_a_helper_in_claude_codes_settings_supplies_the_key_and_is_asked_again_when_it_is_refused(project, model):
    helper = f"[ -e asked ] && echo {KEYS['anthropic']} || {{ touch asked; echo an-expired-key; }}"
    settings = {"apiKeyHelper": helper, "env": {"ANTHROPIC_BASE_URL": model.env["ANTHROPIC_BASE_URL"]}}
    (project.base / "home/.claude").mkdir()
    (project.base / "home/.claude/settings.json").write_text(json.dumps(settings))
    project.program("claude", f"#!/bin/bash\n{AGENT}")
    project.commit({"client.py": CLIENT, ".gitignore": "__pycache__"})
    project.configure(cli="claude", model="local", agents={})
    project.run(step("a", "touch a", python(f"from client import *\ncall({MESSAGES})")), flags=model.airgap)
    assert [call.headers["x-api-key"] for call in model.calls] == ["an-expired-key", KEYS["anthropic"]]
    assert len(project.decisions("fetch_credential")) == 2


def test_the_list_of_models_has_those_that_the_attempt_may_use(agent):
    calls = "call('/v1/models', method='GET'); call('/v1/models', method='GET', token='wrong')"
    done, [listed, refused] = agent(calls, flags=("--model", "local"), side_models=["helper", "tiny-*"])
    assert [entry["id"] for entry in json.loads(listed["text"])["data"]] == ["local", "helper"]
    assert (refused["status"], done.summary["cost_usd"] or 0) == (401, 0)


def tool_addition(definition):
    block = {"type": "tool_addition", "tool": {"type": "tool_definition", "definition": definition}}
    return {"messages": [{"role": "system", "content": [block]}]}


REQUESTS = [
    (tool_addition({"type": "web_search_20260318", "name": "web_search"}), "web_search_20260318", False),
    ({"search_parameters": {"mode": "on"}}, "search_parameters", False),
    ({"api_base": "https://elsewhere.example"}, "api_base", False),
    ({"next_years_field": 1}, "next_years_field", True),
    ({"messages": [{"role": "user", "content": [{"type": "next_years_block"}]}]}, "next_years_block", True),
    (tool_addition({"name": "own", "input_schema": {}}), None, True),
    ({"tools": [{"type": "wait_20261101", "name": "wait"}], "thinking": {"type": "adaptive"}}, None, True),
]


@pytest.mark.slow
@pytest.mark.parametrize("strictness", ["standard", "airgap", "tainted"])
def test_an_air_gap_and_tainted_work_send_only_known_fields(agent, strictness):
    calls = "\n".join(f"call('/v1/messages', {body | {'model': 'local'}})" for body, *_ in REQUESTS)
    flags = ("--origin", "web") if strictness == "tainted" else ()
    _, replies = agent(calls, "anthropic", airgap=strictness == "airgap", flags=flags)
    for (_, named, is_only_unknown), reply in zip(REQUESTS, replies, strict=True):
        is_refused = named is not None and not (is_only_unknown and strictness == "standard")
        assert (reply["status"], is_refused and named in reply["text"]) == (403 if is_refused else 200, is_refused)


def test_the_operator_can_vouch_for_a_field(agent, project):
    project.env["BERNSTEIN_ACCEPTED_FIELDS"] = "team_tag, other"
    _, [reply] = agent("call('/v1/responses', {'model': 'local', 'team_tag': 1})")
    assert reply["status"] == 200
    assert project.decisions("start_run")[0]["action"]["conditions"]["accepted_fields"] == ["team_tag", "other"]


def test_a_required_region_needs_the_operators_word_for_a_server_whose_address_does_not_show_it(agent, project):
    project.env["BERNSTEIN_MODEL_REGION"] = "swedencentral"
    agent(f"assert call({CHAT}) == 200", model_policy={"required_region": "eu"})
    for region, named in (("", "BERNSTEIN_MODEL_REGION"), ("eu-west-2", "are in: eu-west-2")):
        project.env["BERNSTEIN_MODEL_REGION"] = region
        assert named in project.run(code=2).err
