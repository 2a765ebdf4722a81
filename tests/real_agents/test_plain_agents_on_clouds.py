"""The real agents, without Bernstein, accept the clouds' stand-ins."""

import pytest

from tests.support.clouds import Azure, Bedrock, FailingStream, Vertex
from tests.support.clouds.plain_agent import is_probe, run_plain, write_one_file

pytestmark = pytest.mark.agents

SONNET = "claude-sonnet-4-6"
ARN = "arn:aws:bedrock:us-west-2:123456789012:application-inference-profile/team1"
RUNTIME, MANTLE = "bedrock-runtime.us-west-2.amazonaws.com", "bedrock-mantle.us-west-2.api.aws"
REGIONAL = "europe-west1-aiplatform.googleapis.com"
# The cloud, the agent, its credential, the host that it calls (None for plain HTTP), the model given and billed.
SESSIONS = [
    (Bedrock, "claude", "keys", None, SONNET, f"us.anthropic.{SONNET}"),
    (Bedrock, "claude", "process", RUNTIME, "haiku", "us.anthropic.claude-haiku-4-5-20251001-v1:0"),
    (Bedrock, "claude", "session", RUNTIME, ARN, ARN),
    (Bedrock, "claude", "bearer", None, SONNET, f"us.anthropic.{SONNET}"),
    (Bedrock, "claude-mantle", "keys", MANTLE, "haiku", "anthropic.claude-haiku-4-5"),
    (Bedrock, "codex", "process", MANTLE, "openai.gpt-5.5", "openai.gpt-5.5"),
    (Bedrock, "codex", "bearer", None, "openai.gpt-5.5", "openai.gpt-5.5"),
    (Bedrock, "codex-runtime", "session", RUNTIME, "global.openai.gpt-5.5", "global.openai.gpt-5.5"),
    (Vertex, "claude", "service_account", REGIONAL, SONNET, SONNET),
    (Vertex, "claude", "user", None, "haiku", "claude-haiku-4-5@20251001"),
    (Vertex, "gemini", "service_account", REGIONAL, "gemini-2.5-pro", "gemini-2.5-pro"),
    (Vertex, "gemini", "api_key", None, "gemini-2.5-pro", "gemini-2.5-pro"),
    (Azure, "claude", "api_key", None, "team-claude", SONNET),
    (Azure, "claude", "entra", "dummy-resource.services.ai.azure.com", SONNET, SONNET),
    (Azure, "codex", "api_key", "dummy-resource.openai.azure.com", "team-gpt", "gpt-5.5"),
    (Azure, "codex-versioned", "token", None, "team-gpt", "gpt-5.5"),
]


@pytest.mark.parametrize(
    ("kind", "variant", "auth", "host", "model", "billed"),
    SESSIONS,
    ids=["-".join((kind.__name__, variant, auth)) for kind, variant, auth, *_ in SESSIONS],
)
def test_a_plain_agent_uses_a_tool_and_finishes(tmp_path, kind, variant, auth, host, model, billed):
    agent, root = variant.partition("-")[0], tmp_path / "work"
    with kind(tmp_path) as cloud:
        cloud.script = write_one_file(root)
        if model == ARN:
            cloud.application_profiles[ARN] = f"us.anthropic.{SONNET}"
        env = cloud.env(variant, auth, hosts=host is not None)
        if auth == "entra":
            # Claude Code accepts only `prod` or `dev`. The client secret comes first in `prod`, and the managed
            # identity that comes after it would ask the stand-in and not a metadata service.
            env |= {"AZURE_TOKEN_CREDENTIALS": "prod", "AZURE_POD_IDENTITY_AUTHORITY_HOST": cloud.url}

        done = run_plain(agent, cloud, env, root, model)

    assert (done.returncode, cloud.rejected, cloud.other_hosts) == (0, [], []), done.stdout
    assert (root / f"{agent}.txt").read_text() == f"by {agent}\n"
    assert [call.host for call in cloud.calls if not is_probe(call)] == [host, host]
    assert cloud.billed[-1] == billed


def test_claude_code_with_a_wrong_secret_is_told_so_and_reaches_no_model(tmp_path):
    with Bedrock(tmp_path) as cloud:
        env = cloud.env("claude", "keys") | {"AWS_SECRET_ACCESS_KEY": "wrong"}

        done = run_plain("claude", cloud, env, tmp_path / "work", SONNET)

    assert (done.returncode, cloud.calls) == (1, [])
    assert "does not match the signature" in done.stdout


def test_claude_code_asks_again_without_a_stream_after_an_exception_frame(tmp_path):
    with Bedrock(tmp_path) as cloud:
        cloud.script = lambda call: FailingStream("Done.", after=1)

        done = run_plain("claude", cloud, cloud.env("claude", "bearer"), tmp_path / "work", SONNET)

    operations = [call.route.rpartition("/")[2] for call in cloud.calls if not is_probe(call)]
    assert (done.returncode, operations[0], operations[-1]) == (0, "invoke-with-response-stream", "invoke"), done.stdout
