"""The code goes to no other provider than the one that the user chose for the agent."""

import json
import os

import pytest

from bernstein.agents import provider_choice
from bernstein.agents.catalog import built_in
from bernstein.agents.provider_choice import OtherProviderError, find_other_provider, refuse_other_provider
from bernstein.evidence.records.manifest import Manifest, Server
from tests.support.project import step

BEDROCK = json.dumps({"env": {"CLAUDE_CODE_USE_BEDROCK": "1"}})
GATEWAY = json.dumps({"env": {"ANTHROPIC_BASE_URL": "https://user:hunter2@models.example"}})
AZURE = 'model_provider = "azure"\n[model_providers.azure]\nbase_url = "https://models.example/v1"\n'
VERTEX = '{ // by hand\n"url": "https://a.example", /* and */ "security": {"auth": {"selectedType": "vertex-ai"}}}'


@pytest.fixture
def machine(tmp_path, monkeypatch):
    """Sets up a user's variables and files, and returns the checkout."""

    def set_up(given):
        monkeypatch.setattr(os, "environ", {"HOME": str(tmp_path / "home")})
        monkeypatch.setattr(provider_choice, "SYSTEM_SETTINGS", (tmp_path / "etc", tmp_path / "Library"))
        for name, text in given.items():
            if name.isupper():
                os.environ[name] = text.replace("TOP", str(tmp_path))
            else:
                (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
                (tmp_path / name).write_text(text)
        return tmp_path / "repo"

    return set_up


@pytest.mark.parametrize(
    ("agent", "given", "named"),
    [
        ("claude", {"CLAUDE_CODE_USE_VERTEX": "true"}, "CLAUDE_CODE_USE_VERTEX in the environment .* Vertex AI"),
        ("claude", {"CLAUDE_CODE_USE_FOUNDRY": "1"}, "Microsoft Foundry"),
        ("claude", {"home/.claude/settings.json": BEDROCK}, "home/.claude/settings.json chooses Amazon Bedrock"),
        ("claude", {"home/.claude.json": BEDROCK}, "Bedrock"),
        ("claude", {"CLAUDE_CONFIG_DIR": "TOP/moved", "moved/settings.json": BEDROCK}, "Bedrock"),
        ("claude", {"repo/.claude/settings.json": BEDROCK}, "repo/.claude/settings.json"),
        ("claude", {"repo/.claude/settings.local.json": BEDROCK, "CLAUDE_CODE_USE_BEDROCK": "0"}, "local.json"),
        ("claude", {"etc/claude-code/managed-settings.d/10.json": BEDROCK}, "10.json"),
        ("claude", {"home/.claude/settings.json": BEDROCK[:-1]}, "cannot be parsed"),
        ("claude", {"home/.claude/settings.json": GATEWAY}, "set ANTHROPIC_BASE_URL"),
        ("claude", {"home/.claude/settings.json": GATEWAY, "ANTHROPIC_BASE_URL": "https://b.example"}, "server"),
        ("claude", {"repo/.claude/settings.json": GATEWAY}, "set ANTHROPIC_BASE_URL"),
        ("ralphex", {"home/.claude/settings.json": BEDROCK}, "Bedrock"),
        ("codex", {"home/.codex/config.toml": 'model_provider = "amazon-bedrock"'}, "chooses Amazon Bedrock"),
        ("codex", {"home/.codex/config.toml": AZURE}, '"azure" .* set OPENAI_BASE_URL'),
        ("codex", {"repo/.codex/config.toml": AZURE, "OPENAI_BASE_URL": "https://b.example/v1"}, "azure"),
        ("codex", {"home/.codex/config.toml": 'profile = "a"\nprofiles.a.model_provider = "ollama"'}, "ollama"),
        ("codex", {"CODEX_HOME": "TOP/c", "c/config.toml": 'openai_base_url = "https://a.example"'}, "openai_base_url"),
        ("gemini", {"GOOGLE_GENAI_USE_VERTEXAI": "true"}, "Vertex AI"),
        ("gemini", {"home/.gemini/settings.json": VERTEX}, "selectedType .* Vertex AI"),
        ("gemini", {"repo/.gemini/settings.json": VERTEX}, "Vertex AI"),
        ("gemini", {"home/.gemini/.env": 'A=1\nexport GOOGLE_GENAI_USE_VERTEXAI="true"\n'}, "Vertex AI"),
    ],
)
def test_a_choice_of_another_provider_is_refused_by_name(machine, agent, given, named):
    with pytest.raises(OtherProviderError, match=named) as refusal:
        refuse_other_provider(agent, built_in()[agent], machine(given))
    assert "hunter2" not in str(refusal.value)


@pytest.mark.parametrize(
    ("agent", "given"),
    [
        ("claude", {"CLAUDE_CODE_USE_BEDROCK": "0", "CLAUDE_CODE_USE_VERTEX": "", "AWS_PROFILE": "work"}),
        ("claude", {"home/.claude/settings.json": "{not JSON", "repo/.claude/settings.json": '{"env": []}'}),
        ("claude", {"repo/.claude/settings.json": GATEWAY, "ANTHROPIC_BASE_URL": "https://b.example"}),
        ("codex", {"CLAUDE_CODE_USE_BEDROCK": "1", "home/.codex/config.toml": AZURE.partition("\n")[2]}),
        ("codex", {"home/.codex/config.toml": AZURE, "OPENAI_BASE_URL": "https://models.example/v1/"}),
        ("aider", {"home/.codex/config.toml": AZURE}),
        (
            "gemini",
            {
                "home/.gemini/settings.json": VERTEX.replace("vertex-ai", "gemini-api-key"),
                "repo/.env": "GOOGLE_GENAI_USE_VERTEXAI=true",
            },
        ),
    ],
)
def test_settings_that_choose_no_other_provider_stop_nothing(machine, agent, given):
    assert find_other_provider(built_in()[agent], machine(given)) is None


def test_a_variable_counts_for_a_wrapper_unless_that_names_its_own_server(machine):
    root, wrapper = machine({"CLAUDE_CODE_USE_BEDROCK": "1"}), Manifest(command=("./ask",), provider="anthropic")

    assert find_other_provider(wrapper, root).provider == "Amazon Bedrock"
    assert find_other_provider(wrapper.model_copy(update={"server": Server(url="https://a.example")}), root) is None


def test_no_command_spends_anything_and_auto_does_not_move_on_to_another_vendor(project, model):
    for program in ("claude", "codex"):
        project.program(program, "#!/bin/sh\ntouch started\n")
    project.env |= {name: value for name, value in model.env.items() if name.startswith("OPENAI")}
    project.env["CLAUDE_CODE_USE_BEDROCK"] = "1"
    project.configure(cli="auto", agents={})
    project.plan(step("a", "true"))

    for command in (("run", "plan.yaml", "--headless"), ("serve", "--port", "0"), ("doctor",)):
        assert "CLAUDE_CODE_USE_BEDROCK" in project(*command, code=2).text

    assert project.decisions("start_run") == []


def test_a_run_is_not_resumed_on_another_provider(project, model):
    project.use(model)
    project.configure("anthropic")
    latch = project.latch("agent")
    project.plan(step("a", latch.wait))
    running = project.start("run", "plan.yaml", *latch.flags)
    latch.reached()
    running.process.kill()
    running.finish()
    latch.abandon()
    project.env["CLAUDE_CODE_USE_VERTEX"] = "1"

    assert "Google Vertex AI" in project("resume", "--headless", code=2).err
    assert len(project.decisions("spawn")) == 1
