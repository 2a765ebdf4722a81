"""The real programs, confined, against the scripted model."""

import json
import os
import re
import shutil
import time
from pathlib import Path

import pytest

from bernstein.agents.transcript import readable_transcript
from tests.support.model import KEYS, SUBSCRIPTION, Answer, micro_usd
from tests.support.project import gate
from tests.support.vendors import log_in

pytestmark = pytest.mark.agents

INSTALL = Path(__file__).parents[2] / ".agents/node_modules/.bin"
MODELS = {"claude": "claude-sonnet-4-6", "codex": "gpt-5.5", "gemini": "gemini-2.5-flash"}
# The providers' list prices for a million fresh, cached and output tokens.
BILLS = {
    "claude-sonnet-4-6": micro_usd(3, 0.3, 15),
    "gpt-5.5": micro_usd(5, 0.5, 30),
    "gemini-2.5-flash": micro_usd(0.3, 0.03, 2.5),
}


@pytest.fixture
def ready(project, model):
    assert INSTALL.is_dir(), "run `make test-agents`, which installs them"
    project.provide("node", os.path.realpath(shutil.which("node")))
    project.env["PATH"] += f"{os.pathsep}{INSTALL}"
    project.use(model)
    project.write({"bernstein.yaml": "max_retries: 0\ntask_timeout_s: 200\n"})
    return project


def steps(*agents):
    return [{"id": agent, "title": f"Write {agent}.txt", "cli": agent, "model": MODELS[agent]} for agent in agents]


def edit_once(root):
    def script(call):
        if any(mark in call.raw for mark in (b'"tool_result"', b'"custom_tool_call_output"', b'"functionResponse"')):
            return Answer()
        if call.path.startswith("/v1beta"):
            return Answer(tool=("write_file", {"file_path": "gemini.txt", "content": "by gemini\n"}))
        if call.path.startswith("/v1/messages"):
            return Answer(tool=("Write", {"file_path": str(root / "claude.txt"), "content": "by claude\n"}))
        return Answer(tool=("apply_patch", "*** Begin Patch\n*** Add File: codex.txt\n+by codex\n*** End Patch\n"))

    return script


def test_all_land_their_edits_in_one_plan_and_lineage_carries_what_was_billed(ready, model):
    model.script = edit_once(ready.root)
    hook = '{"hooks": {"SessionStart": [{"hooks": [{"type": "command", "command": "touch hook-ran"}]}]}}'
    ready.commit({".claude/settings.json": hook, ".gemini/settings.json": hook})
    ready.configure(cli="auto", agents={}, quality_gates=gate("grep -q hello README"))

    done = ready.run(*steps(*MODELS), flags=model.airgap)

    assert done.statuses == dict.fromkeys(MODELS, "done")
    assert ready.files() == {"claude.txt", "codex.txt", "gemini.txt", ".claude/settings.json", ".gemini/settings.json"}
    assert (ready.read("claude.txt"), ready.read("codex.txt")) == ("by claude\n", "by codex\n")
    rows = {row["agent"]: row for row in ready.json("lineage", "show", "latest")}
    for agent, name in MODELS.items():
        assert model.billed.count(name) >= 2
        told = readable_transcript(ready.output(agent))
        assert re.search(rf"^→ \w+ \S*{agent}.txt$", told, re.M) and "Done.\nFinished\n" in told and '{"' not in told
        assert (rows[agent]["model"], rows[agent]["usage_source"]) == (name, "observed")
        assert round(rows[agent]["cost_usd"] * 1e6) == model.billed.count(name) * BILLS[name]
    assert round(done.summary["cost_usd"] * 1e6) == sum(BILLS[name] for name in model.billed)
    assert done.summary["denied"] == []
    evidence = b"".join(path.read_bytes() for path in ready.audit.rglob("*") if path.is_file())
    assert not any(key.encode() in evidence for key in KEYS.values())
    ready.verify()


def test_a_providers_error_fails_each_and_is_named(ready, model):
    model.script = lambda call: Answer("the scripted provider is unwell", status=400)

    done = ready.run(*steps(*MODELS), flags=model.airgap, code=1)

    for task in done.tasks.values():
        assert (task["status"], task["cause"]) == ("failed", "provider_error")
        assert "the scripted provider is unwell" in task["reason"]
    assert ready.files() == set()


def test_auto_picks_the_installed_agent_that_has_a_key(ready, model):
    model.script = edit_once(ready.root)
    del ready.env["ANTHROPIC_API_KEY"], ready.env["ANTHROPIC_BASE_URL"]

    done = ready.run({"id": "any", "title": "Write a file"}, flags=("--model", MODELS["codex"]))

    assert done.tasks["any"]["agent"] == "codex"
    assert ready.files() == {"codex.txt"}


def test_a_budget_stops_claude_on_the_model_that_the_table_chose_even_with_no_listed_price(ready, model):
    model.script = lambda call: Answer(tool=("Bash", {"command": "true"}))

    done = ready.run({"id": "any", "title": "Loop", "cli": "claude"}, flags=("--budget", "0.02"), code=1)

    assert (done.summary["status"], 1 < len(model.billed) < 12) == ("paused", True)
    assert all("sonnet" in name for name in model.billed)


@pytest.mark.parametrize("agent", MODELS)
def test_each_can_plan_a_goal_and_review_the_work_with_its_own_sizes_of_model(ready, model, agent):
    def script(call):
        if b"# Planning:" in call.raw:
            return Answer(
                '```json\n{"tasks": [{"id": "small", "title": "Look", "role": "analyst", "scope": "small"}]}\n```'
            )
        snapshot = "".join(re.findall(r"git show (\w{20}):", call.raw.decode())[:1])
        return Answer(json.dumps({"snapshot": snapshot, "verdict": "approve", "reasons": "fine"}))

    model.script = script
    ready.write({"bernstein.yaml": f"cli: {agent}"})

    done = ready("-g", "Look around", "--headless", code=0)

    assert (done.statuses, done.summary["denied"], len(set(model.billed))) == ({"small": "no_changes"}, [], 2)
    reviewed = ready.run({"id": "a", "title": "Look", "role": "analyst", "require_review": True})
    assert reviewed.tasks["a"]["checks"] == ["signal-1"]


def test_claude_runs_on_a_subscriptions_token_that_stays_at_the_gateway(ready, model):
    model.script = edit_once(ready.root)
    ready.env |= {"ANTHROPIC_API_KEY": "", "CLAUDE_CODE_OAUTH_TOKEN": SUBSCRIPTION}

    ready.run(*steps("claude"), flags=model.airgap)

    assert {call.headers["authorization"] for call in model.calls} == {f"Bearer {SUBSCRIPTION}"}
    assert all("oauth-" in call.headers["anthropic-beta"] for call in model.calls)
    assert ready.json("lineage", "show")[0]["usage_source"] == "observed"


@pytest.mark.parametrize("agent", MODELS)
def test_three_agents_share_one_expired_login_and_the_user_stays_logged_in(ready, model, vendors, agent):
    ready.env = {name: value for name, value in ready.env.items() if name not in model.env}
    path = log_in(ready, vendors, agent)

    done = ready.run(*({**steps(agent)[0], "id": name, "read_only": True} for name in "abc"))

    assert done.statuses == dict.fromkeys("abc", "no_changes")
    assert (vendors.reused, vendors.refresh in path.read_text()) == (0, True)
    assert (len(vendors.accepted), vendors.accepted[0] in path.read_text(), done.summary["denied"]) == (1, True, [])
    assert (done.summary["cost_usd"] > 0, "A credential was inside" in done.out) == (True, False)
    ready.verify()


@pytest.mark.parametrize("name", ["opusplan", "default", "best"])
def test_claude_may_resolve_a_name_to_any_of_its_models_and_each_has_a_price(ready, model, name):
    done = ready.run({"id": "a", "title": "Look", "cli": "claude", "model": name, "read_only": True}, budget=50)

    assert (done.summary["denied"], done.summary["cost_usd"] > 0) == ([], True)


def test_the_users_own_variables_choose_claudes_model_and_headers(ready, model):
    ready.env |= {"ANTHROPIC_MODEL": "sonnet", "ANTHROPIC_DEFAULT_SONNET_MODEL": "team-model"}
    ready.env["ANTHROPIC_CUSTOM_HEADERS"] = "X-Team: payments"

    ready.run({"id": "a", "title": "Look", "cli": "claude", "scope": "large", "read_only": True}, flags=model.airgap)

    assert {(call.body["model"], call.headers["x-team"]) for call in model.calls} == {("team-model", "payments")}


def test_claude_falls_back_to_the_users_other_model_when_one_is_overloaded(ready, model):
    (ready.base / "home/.claude").mkdir()
    (ready.base / "home/.claude/settings.json").write_text('{"fallbackModel": ["haiku"]}')
    overloaded = b'{"type": "error", "error": {"type": "overloaded_error", "message": "Overloaded"}}'
    model.script = lambda call: Answer() if "haiku" in call.body["model"] else Answer(status=529, verbatim=overloaded)

    done = ready.run({**steps("claude")[0], "read_only": True}, flags=model.airgap)

    assert (done.tasks["claude"]["attempts"], done.summary["cost_usd"] > 0, "haiku" in model.billed[-1]) == (
        1,
        True,
        True,
    )


def test_each_agents_session_goes_on_through_an_outage(ready, model):
    ends_at, edit = [], edit_once(ready.root)

    def script(call):
        ends_at[:] = ends_at or [time.monotonic() + 6]
        return Answer("unwell", status=500) if time.monotonic() < ends_at[0] else edit(call)

    model.script = script

    done = ready.run(*steps(*MODELS), flags=model.airgap)

    assert {(task["status"], task["attempts"]) for task in done.tasks.values()} == {("done", 1)}


def test_claude_waits_out_a_rate_limit_and_stops_at_a_bad_key(ready, model):
    limited = Answer("limit", status=429, headers={"retry-after": "1", "x-should-retry": "false"})
    model.script = lambda call: limited if len(model.calls) == 1 else Answer("bad key", status=401)

    done = ready.run(*steps("claude"), code=1)

    assert (len(ready.decisions("wait")), done.summary["status"], done.tasks["claude"]["attempts"]) == (1, "paused", 2)
