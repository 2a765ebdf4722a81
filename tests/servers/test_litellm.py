"""The real agents behind a company's gateway: a real LiteLLM proxy, with the scripted model as its providers."""

import json
import os
import shutil
import time
from dataclasses import dataclass
from pathlib import Path

import pytest

from bernstein.features.conformance.replies import CACHED, FRESH, OUTPUT
from tests.support.clouds.plain_agent import INSTALL, write_one_file
from tests.support.model import KEYS, Answer, ScriptedModel

pytestmark = pytest.mark.servers

VIRTUAL_KEY = "sk-dummy-virtual-key-0123456789"
ALIASES = {"claude": "team-claude", "codex": "team-gpt", "gemini": "team-gemini"}
MODELS = {"claude": "claude-sonnet-4-6", "codex": "gpt-5.5", "gemini": "gemini-2.5-flash"}
PRICES = {
    "team-claude": {"input": 3, "cache_read": 0.3, "output": 15},
    "team-gpt": {"input": 5, "cache_read": 0.5, "output": 30},
    "team-gemini": {"input": 0.3, "cache_read": 0.03, "output": 2.5},
}
CODEX_CONFIG = """
model = "team-gpt"
model_provider = "company"
[model_providers.company]
name = "Company"
base_url = "http://{address}/v1"
env_key = "COMPANY_KEY"
http_headers = {{ "X-Team" = "payments" }}
"""


@dataclass
class LiteLLM:
    address: str
    folder: Path
    upstream: ScriptedModel

    @property
    def airgap(self):
        return ("--profile", "airgap", "--allow-network", self.address)

    def rows(self, name):
        return [json.loads(line) for line in (self.folder / f"{name}.jsonl").read_text().splitlines()]

    def spend(self):
        """Return what LiteLLM charged for each call. It writes that some time after the reply."""
        deadline = time.monotonic() + 20
        while len(self.rows("spend")) < len(self.upstream.billed) and time.monotonic() < deadline:
            time.sleep(0.1)
        return self.rows("spend")

    def total(self):
        return sum(row["response_cost"] for row in self.spend())


@pytest.fixture(scope="module")
def started(installs, serving, tmp_path_factory):
    folder = tmp_path_factory.mktemp("litellm")
    shutil.copy(Path(__file__).with_name("litellm_hooks.py"), folder)
    with ScriptedModel() as upstream:
        servers = {"claude": ("anthropic", ""), "codex": ("openai", "/v1"), "gemini": ("gemini", "/v1beta")}
        models = [
            {
                "model_name": ALIASES[agent],
                "litellm_params": {
                    "model": f"{provider}/{MODELS[agent]}",
                    "api_base": f"http://{upstream.address}{path}",
                    "api_key": KEYS[provider],
                },
            }
            for agent, (provider, path) in servers.items()
        ]
        config = {
            "model_list": models,
            "general_settings": {"master_key": "sk-dummy-master-key", "custom_auth": "litellm_hooks.authenticate"},
            "litellm_settings": {"callbacks": "litellm_hooks.spend_log"},
            # Otherwise LiteLLM's own retries would hide a short outage from us.
            "router_settings": {"num_retries": 0},
        }
        (folder / "config.yaml").write_text(json.dumps(config))
        command = [installs / "python/bin/litellm", "--config", "config.yaml"]
        env = {"LITELLM_LOCAL_MODEL_COST_MAP": "True", "VIRTUAL_KEY": VIRTUAL_KEY}
        with serving(command, folder, "/health/liveliness", **env) as address:
            yield LiteLLM(address, folder, upstream)


@pytest.fixture
def litellm(started, project):
    """Set each agent up as a company would tell its staff to."""
    (started.folder / "spent").unlink(missing_ok=True)
    for name in ("requests", "spend"):
        (started.folder / f"{name}.jsonl").write_text("")
    started.upstream.billed.clear()
    started.upstream.calls.clear()
    started.upstream.script = write_one_file(project.root)
    project.provide("node", os.path.realpath(shutil.which("node")))
    project.env["PATH"] += f"{os.pathsep}{INSTALL}"
    project.env |= {
        "ANTHROPIC_BASE_URL": f"http://{started.address}",
        "ANTHROPIC_AUTH_TOKEN": VIRTUAL_KEY,
        "ANTHROPIC_CUSTOM_HEADERS": "X-Team: payments",
        "ANTHROPIC_MODEL": "team-claude",
        "COMPANY_KEY": VIRTUAL_KEY,
        "GOOGLE_GEMINI_BASE_URL": f"http://{started.address}",
        "GEMINI_API_KEY": VIRTUAL_KEY,
        "GEMINI_CLI_CUSTOM_HEADERS": "X-Team: payments",
        "GEMINI_MODEL": "team-gemini",
    }
    (project.base / "home/.codex").mkdir()
    (project.base / "home/.codex/config.toml").write_text(CODEX_CONFIG.format(address=started.address))
    project.configure(cli="auto", agents={}, prices=PRICES, task_timeout_s=120, max_outage_s=60)
    yield started
    started.spend()  # so that no row of this test's comes during the next


def task(agent):
    return {"id": agent, "title": "Write a file", "cli": agent}


@pytest.mark.parametrize("agent", MODELS)
def test_the_key_the_header_and_the_alias_arrive_and_we_count_what_litellm_bills(project, litellm, agent):
    done = project.run(task(agent), flags=litellm.airgap)

    assert (project.read(f"{agent}.txt"), done.summary["denied"]) == (f"by {agent}\n", [])
    assert {request["headers"]["x-team"] for request in litellm.rows("requests")} == {"payments"}
    spend, calls = litellm.spend(), [record["details"] for record in project.records("model.called")]
    assert litellm.upstream.billed == [MODELS[agent]] * 2
    assert [row["model_group"] for row in spend] == [ALIASES[agent]] * 2
    usages = [call["usage"] for call in calls if call.get("usage")]
    assert [(usage["input"], usage["cache_read"], usage["output"]) for usage in usages] == [(FRESH, CACHED, OUTPUT)] * 2
    assert [(row["prompt_tokens"], row["completion_tokens"]) for row in spend] == [(FRESH + CACHED, OUTPUT)] * 2
    assert done.summary["cost_usd"] == pytest.approx(litellm.total(), abs=2e-6)
    assert not any(VIRTUAL_KEY.encode() in path.read_bytes() for path in project.audit.rglob("*") if path.is_file())
    project.verify()


def test_claudes_own_names_for_models_lead_to_the_companys_aliases(project, litellm):
    del project.env["ANTHROPIC_MODEL"]
    project.env |= {f"ANTHROPIC_DEFAULT_{family}_MODEL": "team-claude" for family in ("HAIKU", "SONNET", "OPUS")}

    done = project.run(task("claude"), flags=(*litellm.airgap, "--budget", "20"))

    assert ({row["model_group"] for row in litellm.spend()}, done.summary["cost_complete"]) == ({"team-claude"}, True)


@pytest.mark.parametrize("agent", MODELS)
def test_a_spent_budget_pauses_the_run_at_once_and_resume_finishes_it(project, litellm, agent):
    (litellm.folder / "spent").touch()

    paused = project.run(task(agent), flags=litellm.airgap, code=1)

    assert (paused.summary["status"], paused.tasks[agent]["attempts"], litellm.upstream.calls) == ("paused", 1, [])
    assert (project.decisions("wait"), "Budget has been exceeded" in paused.text) == ([], True)
    (litellm.folder / "spent").unlink()
    done = project("resume", "--headless", code=0)
    assert (done.statuses, done.summary["cost_complete"]) == ({agent: "done"}, True)
    assert done.summary["cost_usd"] == pytest.approx(litellm.total(), abs=2e-6)
    project.verify()


@pytest.mark.parametrize("agent", MODELS)
def test_an_outage_behind_litellm_is_waited_out_in_one_attempt_and_costs_nothing(project, litellm, agent):
    ends_at, write = [], litellm.upstream.script

    def script(call):
        ends_at[:] = ends_at or [time.monotonic() + 6]
        return Answer("unwell", status=500) if time.monotonic() < ends_at[0] else write(call)

    litellm.upstream.script = script

    done = project.run(task(agent), flags=litellm.airgap)

    assert (done.tasks[agent]["attempts"], project.read(f"{agent}.txt")) == (1, f"by {agent}\n")
    assert any(record["details"]["status"] >= 500 for record in project.records("model.called"))
    assert done.summary["cost_usd"] == pytest.approx(litellm.total(), abs=2e-6)
    assert done.summary["cost_complete"]
