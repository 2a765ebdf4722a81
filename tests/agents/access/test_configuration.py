"""The code goes to the provider that the user chose for the agent, or the run is refused by name."""

import json
import os

import pytest

from bernstein.agents.access.project_choices import find_project_choice
from bernstein.agents.access.resolve import find_access
from bernstein.agents.access.variables import SYSTEM_SETTINGS
from bernstein.agents.catalog import built_in
from bernstein.errors import UsageError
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
        SYSTEM_SETTINGS[:] = (tmp_path / "etc", tmp_path / "Library")
        for name, text in given.items():
            if name.isupper():
                os.environ[name] = text.replace("TOP", str(tmp_path))
            else:
                (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
                (tmp_path / name).write_bytes(text if isinstance(text, bytes) else text.encode())
        return tmp_path / "repo"

    system_settings = list(SYSTEM_SETTINGS)
    yield set_up
    SYSTEM_SETTINGS[:] = system_settings


def claude_env(**variables):
    return json.dumps({"env": variables})


US_BEDROCK = ("bedrock", "bedrock-runtime.us-east-1.amazonaws.com", "us-east-1")
ON_BEDROCK = {"CLAUDE_CODE_USE_BEDROCK": "1"}
IN_EU = {**ON_BEDROCK, "AWS_REGION": "eu-central-1"}
AIDER = "openai-api-base: https://a.example/v1\n"
GOOGLE_LOGIN = {"home/.gemini/oauth_creds.json": '{"access_token": "a", "refresh_token": "r"}'}
SELECTED = VERTEX.replace("vertex-ai", "oauth-personal")
ON_VERTEX = {"CLAUDE_CODE_USE_VERTEX": "true", "ANTHROPIC_VERTEX_PROJECT_ID": "p"}
PLACE = {"GOOGLE_CLOUD_PROJECT": "p", "GOOGLE_CLOUD_LOCATION": "europe-west4"}
EU_VERTEX = ("vertex", "europe-west4-aiplatform.googleapis.com", "europe-west4")
KEYS = {"ANTHROPIC_API_KEY": "dummy", "OPENAI_API_KEY": "dummy", "GEMINI_API_KEY": "dummy"}


@pytest.mark.parametrize(
    ("agent", "given", "endpoint"),
    [
        ("claude", {"CLAUDE_CODE_USE_BEDROCK": "0", "AWS_PROFILE": "work"}, (None, "api.anthropic.com", "")),
        ("claude", {"home/.claude/settings.json": "{not JSON"}, (None, "api.anthropic.com", "")),
        ("claude", ON_BEDROCK, US_BEDROCK),
        ("claude", {"home/.claude/settings.json": "\ufeff" + BEDROCK}, US_BEDROCK),
        ("claude", {"home/.claude/settings.json": claude_env(CLAUDE_CODE_USE_BEDROCK=True)}, US_BEDROCK),
        ("claude", {"home/.claude.json": BEDROCK}, US_BEDROCK),
        ("claude", {"CLAUDE_CONFIG_DIR": "TOP/moved", "moved/settings.json": BEDROCK}, US_BEDROCK),
        ("claude", {"etc/claude-code/managed-settings.d/10.json": BEDROCK}, US_BEDROCK),
        ("claude", {"repo/.claude/settings.json": BEDROCK, **ON_BEDROCK}, US_BEDROCK),
        ("ralphex", {"home/.claude/settings.json": BEDROCK}, US_BEDROCK),
        (
            "claude",
            {
                "home/.claude/settings.json": claude_env(**ON_BEDROCK, AWS_PROFILE="work"),
                "home/.aws/config": "[profile work]\nregion = eu-west-3\n",
            },
            ("bedrock", "bedrock-runtime.eu-west-3.amazonaws.com", "eu-west-3"),
        ),
        ("claude", ON_VERTEX, ("vertex", "us-east5-aiplatform.googleapis.com", "us-east5")),
        ("claude", {**ON_VERTEX, "CLOUD_ML_REGION": "global"}, ("vertex", "aiplatform.googleapis.com", "global")),
        (
            "claude",
            {"CLAUDE_CODE_USE_FOUNDRY": "1", "ANTHROPIC_FOUNDRY_RESOURCE": "r"},
            ("azure", "r.services.ai.azure.com", ""),
        ),
        (
            "claude",
            {"home/.claude/settings.json": claude_env(ANTHROPIC_BASE_URL="https://a.example")},
            (None, "a.example", ""),
        ),
        (
            "claude",
            {
                "repo/.claude/settings.json": GATEWAY,
                "repo/.claude/settings.local.json": claude_env(ANTHROPIC_BASE_URL="https://b.example/"),
                "ANTHROPIC_BASE_URL": "https://b.example",
            },
            (None, "b.example", ""),
        ),
        ("claude", {"home/.claude/settings.json": BEDROCK.encode("utf-16")}, US_BEDROCK),
        ("claude", {**IN_EU, "ANTHROPIC_BEDROCK_BASE_URL": f"https://{US_BEDROCK[1]}"}, US_BEDROCK),
        ("claude", {**IN_EU, "ANTHROPIC_BEDROCK_BASE_URL": "https://a.example"}, ("bedrock", "a.example", "")),
        ("claude", {**ON_VERTEX, "ANTHROPIC_VERTEX_BASE_URL": "https://a.example"}, ("vertex", "a.example", "")),
        ("aider", {"OPENAI_API_BASE": "https://a.example/v1"}, (None, "a.example", "")),
        ("aider", {"repo/.aider.conf.yml": "#" + AIDER}, (None, "api.openai.com", "")),
        ("aider", {"repo/.aider.conf.yml": AIDER, "OPENAI_BASE_URL": "https://a.example"}, (None, "a.example", "")),
        ("gemini", {**GOOGLE_LOGIN, "home/.gemini/settings.json": SELECTED}, (None, "cloudcode-pa.googleapis.com", "")),
        (
            "gemini",
            {**GOOGLE_LOGIN, "home/.gemini/settings.json": SELECTED, "GOOGLE_GEMINI_BASE_URL": "https://a.example"},
            (None, "a.example", ""),
        ),
        ("codex", {"home/.codex/config.toml": AZURE}, (None, "models.example", "")),
        ("codex", {"home/.codex/config.toml": AZURE.partition("\n")[2], **ON_BEDROCK}, (None, "api.openai.com", "")),
        ("codex", {"AZURE_OPENAI_ENDPOINT": "https://r.openai.azure.com"}, (None, "api.openai.com", "")),
        (
            "codex",
            {"home/.codex/config.toml": 'model_provider = "amazon-bedrock"', "AWS_REGION": "us-east-2"},
            ("bedrock", "bedrock-mantle.us-east-2.api.aws", "us-east-2"),
        ),
        (
            "codex",
            {"home/.codex/config.toml": 'profile = "a"\nprofiles.a.model_provider = "ollama"'},
            (None, "localhost", ""),
        ),
        (
            "codex",
            {"CODEX_HOME": "TOP/c", "c/config.toml": 'openai_base_url = "https://eu.api.openai.com/v1"'},
            (None, "eu.api.openai.com", "eu"),
        ),
        ("aider", {"home/.codex/config.toml": AZURE}, (None, "api.openai.com", "")),
        ("aider", {"AZURE_API_BASE": "https://r.openai.azure.com/"}, ("azure", "r.openai.azure.com", "")),
        ("opencode", {"AZURE_RESOURCE_NAME": "r"}, ("azure", "r.openai.azure.com", "")),
        ("gemini", {"GOOGLE_GENAI_USE_VERTEXAI": "true", **PLACE}, EU_VERTEX),
        ("gemini", {"home/.gemini/settings.json": VERTEX, **PLACE}, EU_VERTEX),
        ("gemini", {"home/.gemini/.env": 'A=1\r\nexport GOOGLE_GENAI_USE_VERTEXAI="true"\r\n', **PLACE}, EU_VERTEX),
        (
            "gemini",
            {"GOOGLE_GENAI_USE_VERTEXAI": "true", "GOOGLE_API_KEY": "dummy", **PLACE},
            ("vertex", "aiplatform.googleapis.com", "global"),
        ),
        (
            "gemini",
            {
                "home/.gemini/settings.json": VERTEX.replace("vertex-ai", "gemini-api-key"),
                "repo/.env": "GOOGLE_GENAI_USE_VERTEXAI=true",
            },
            (None, "generativelanguage.googleapis.com", ""),
        ),
    ],
)
def test_the_users_own_choice_is_followed_even_where_the_vendors_key_is_set(machine, agent, given, endpoint):
    root, manifest = machine(KEYS | given), built_in()[agent]
    found = find_access(manifest).main.endpoint
    assert ((found.cloud, found.host, found.region), find_project_choice(manifest, root)) == (endpoint, None)


@pytest.mark.parametrize(
    ("agent", "given", "named"),
    [
        ("claude", {"CLAUDE_CODE_USE_ANTHROPIC_AWS": "1"}, "CLAUDE_CODE_USE_ANTHROPIC_AWS"),
        ("claude", {**ON_BEDROCK, **ON_VERTEX}, "are both set"),
        ("claude", {**ON_BEDROCK, "AWS_REGION": "evil.example/"}, "AWS_REGION"),
        ("claude", {**ON_BEDROCK, "AWS_PROFILE": "absent"}, "absent"),
        ("claude", {"CLAUDE_CODE_USE_VERTEX": "1"}, "ANTHROPIC_VERTEX_PROJECT_ID"),
        ("claude", {"CLAUDE_CODE_USE_FOUNDRY": "1"}, "ANTHROPIC_FOUNDRY_RESOURCE"),
        ("claude", {"ANTHROPIC_CUSTOM_HEADERS": "hunter2"}, "ANTHROPIC_CUSTOM_HEADERS"),
        ("claude", {"home/.claude/settings.json": BEDROCK[:-1]}, "cannot be parsed"),
        ("claude", {"home/.claude/settings.json": GATEWAY}, "not a plain URL"),
        ("claude", {"home/.claude/settings.json": claude_env(HTTPS_PROXY="http://a.example")}, "HTTPS_PROXY"),
        ("claude", {"repo/.claude/settings.json": BEDROCK}, "repo/.claude/settings.json .* CLAUDE_CODE_USE_BEDROCK"),
        ("claude", {"repo/.claude/settings.local.json": BEDROCK, "CLAUDE_CODE_USE_BEDROCK": "0"}, "local.json"),
        ("claude", {"repo/.claude/settings.json": claude_env(AWS_REGION="eu-west-1"), **ON_BEDROCK}, "AWS_REGION"),
        ("claude", {"repo/.claude/settings.json": GATEWAY}, "ANTHROPIC_BASE_URL"),
        ("claude", {"repo/.claude/settings.json": GATEWAY, "ANTHROPIC_BASE_URL": "https://b.example"}, "_BASE_URL"),
        ("claude", {"repo/.claude/settings.json": claude_env(AWS_REGION="eu-west-1"), **IN_EU}, "AWS_REGION"),
        ("claude", {"home/.claude/settings.json": claude_env(CLAUDE_CODE_EXTRA_BODY="\ud800")}, "EXTRA_BODY"),
        ("aider", {"home/.aider.conf.yml": AIDER}, "openai-api-base"),
        ("aider", {"repo/.env": "A=1\nexport OPENAI_API_BASE='https://a.example'"}, "OPENAI_API_BASE"),
        ("opencode", {"home/.config/opencode/opencode.json": '{"options": {"baseURL": "https://a"}}'}, "baseURL"),
        ("gemini", {"home/.gemini/settings.json": SELECTED.replace("selected", "enforced")}, "oauth-personal"),
        ("codex", {"home/.codex/config.toml": 'profile = "nope"'}, "nope"),
        ("codex", {"home/.codex/config.toml": AZURE + "auth.args = []"}, "no `command`"),
        ("codex", {"home/.codex/config.toml": 'model_provider = "other"'}, "has no base_url"),
        ("codex", {"home/.codex/config.toml": AZURE + 'env_key = "TEAM_KEY"'}, "TEAM_KEY"),
        ("codex", {"repo/.codex/config.toml": AZURE, "OPENAI_BASE_URL": "https://b.example/v1"}, "azure"),
        ("gemini", {"GOOGLE_GENAI_USE_VERTEXAI": "true"}, "GOOGLE_CLOUD_LOCATION"),
        ("gemini", {"GEMINI_CLI_USE_COMPUTE_ADC": "true"}, "GEMINI_CLI_USE_COMPUTE_ADC"),
        ("gemini", {"repo/.gemini/settings.json": VERTEX}, "vertex-ai"),
        ("gemini", {"repo/.env": "GOOGLE_GEMINI_BASE_URL=https://a.example"}, "GOOGLE_GEMINI_BASE_URL"),
    ],
)
def test_a_choice_that_cannot_be_followed_is_refused_by_name(machine, agent, given, named):
    root, manifest = machine(KEYS | given), built_in()[agent]
    with pytest.raises(UsageError, match=named) as refusal:
        raise find_project_choice(manifest, root) or AssertionError(find_access(manifest))
    assert "hunter2" not in str(refusal.value)


def test_a_variable_counts_for_a_wrapper_unless_that_names_its_own_server(machine):
    machine(ON_BEDROCK)
    wrapper = Manifest(command=("./ask",), provider="anthropic")
    with_server = wrapper.model_copy(update={"server": Server(url="https://a.example")})

    assert [find_access(each).main.endpoint.cloud for each in (wrapper, with_server)] == ["bedrock", None]


def test_no_command_spends_anything_and_auto_does_not_move_on_to_another_vendor(project, model):
    for program in ("claude", "codex"):
        project.program(program, "#!/bin/sh\ntouch started\n")
    project.env |= {name: value for name, value in model.env.items() if name.startswith("OPENAI")}
    project.env["CLAUDE_CODE_USE_ANTHROPIC_AWS"] = "1"
    project.configure(cli="auto", agents={})
    project.plan(step("a", "true"))

    for command in (("run", "plan.yaml", "--headless"), ("serve", "--port", "0"), ("doctor",)):
        assert "CLAUDE_CODE_USE_ANTHROPIC_AWS" in project(*command, code=2).text

    assert project.decisions("start_run") == []


@pytest.mark.parametrize(
    ("began", "host"),
    [
        (ON_BEDROCK, "api.anthropic.com"),
        ({"ANTHROPIC_BASE_URL": "https://gateway.example"}, "api.anthropic.com"),
        ({"AWS_REGION": "eu-central-1", **ON_BEDROCK}, US_BEDROCK[1]),
    ],
)
def test_a_run_is_not_resumed_elsewhere_from_a_shell_that_lacks_a_variable(project, began, host):
    project.env |= {"ANTHROPIC_API_KEY": "dummy"} | began
    mine = {"command": ["bash", "agent.sh"], "provider": "anthropic"}
    project.configure(agents={"mine": mine, "other": mine | {"server": {"url": "https://api.anthropic.com"}}})
    project("trust", code=0)
    latch = project.latch("agent")
    project.plan(step("a", latch.wait), step("b", "true", cli="other", depends_on=["a"]))
    running = project.start("run", "plan.yaml", *latch.flags)
    latch.reached()
    running.process.kill()
    running.finish()
    latch.abandon()
    del project.env[next(iter(began))]

    assert f"would now call {host}" in project("resume", "--headless", code=2).err
    assert len(project.decisions("spawn")) == 1


@pytest.mark.parametrize("name", ["azure/team-gpt", "bedrock/us.anthropic.claude-sonnet-4-6"])
def test_a_model_that_names_another_provider_is_not_sent_to_the_vendor(project, name):
    project.env["OPENAI_API_KEY"] = "dummy"
    project.configure("openai")
    assert "names another provider than api.openai.com" in project.run(step("a"), flags=("--model", name), code=2).err
