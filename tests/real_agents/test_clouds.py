"""The real agents on the clouds' stand-ins: through Bernstein, each sends what it sends by itself."""

# ruff: noqa: F811 - `ready` is a fixture

import pytest

from tests.real_agents.test_plain_agents_on_clouds import ARN, SESSIONS, SONNET
from tests.real_agents.test_real_agents import ready  # noqa: F401 - a fixture
from tests.support.clouds import Bedrock, FailingStream
from tests.support.clouds.plain_agent import is_probe, run_plain, write_one_file

pytestmark = pytest.mark.agents


def on(project, cloud, *args, **options):
    """Point the project at the cloud. The vendors' own keys stay set, and their server must get no call."""
    project.env |= cloud.env(*args, **options)
    project.env = {name: value for name, value in project.env.items() if name != "OPENAI_BASE_URL"}
    cloud.script = write_one_file(project.root)


def shape(call):
    """What must not differ between the plain agent's call and ours."""
    # Claude Code turns on one more beta when it has no base URL, so those are compared only where the user has one.
    betas = None if call.host else (call.headers.get("anthropic-beta"), call.body.get("anthropic_beta"))
    return call.host, call.path, call.region, call.model, sorted(call.body), betas


@pytest.mark.parametrize(
    ("kind", "variant", "auth", "host", "name", "billed"),
    SESSIONS,
    ids=["-".join((kind.__name__, variant, auth)) for kind, variant, auth, *_ in SESSIONS],
)
def test_the_cloud_gets_the_plain_agents_calls_and_they_are_priced(
    ready, model, kind, variant, auth, host, name, billed
):
    agent = variant.partition("-")[0]
    with kind(ready.base) as cloud:
        if name == ARN:
            cloud.application_profiles[ARN] = f"us.anthropic.{SONNET}"
        on(ready, cloud, variant, auth, hosts=host is not None)

        done = ready.run({"id": "a", "title": "Write a file", "cli": agent, "model": name})

        assert (ready.read(f"{agent}.txt"), cloud.billed[-1]) == (f"by {agent}\n", billed)
        assert (cloud.rejected, cloud.other_hosts, model.calls, done.summary["denied"]) == ([], [], [], [])
        [row] = ready.json("lineage", "show")
        assert (row["usage_source"], row["cost_usd"] > 0, done.summary["cost_complete"]) == ("observed", True, True)
        facts = ready.decisions("call_model")[-1]["facts"]
        # Only its host's name shows that a provider in Codex's configuration is Azure.
        cloud_name = "" if variant == "codex-versioned" else kind.__name__.lower()
        assert (facts["cloud"], facts["unknown_fields"]) == (cloud_name, [])
        evidence = b"".join(path.read_bytes() for path in ready.audit.rglob("*") if path.is_file())
        assert not any(call.credential.encode() in evidence for call in cloud.calls)
        if auth != "entra":  # plain Claude Code would go on to look for a managed identity
            ours = [shape(call) for call in cloud.calls if not is_probe(call)]
            cloud.calls.clear()
            cloud.script = write_one_file(ready.base / "plain")
            run_plain(agent, cloud, cloud.env(variant, auth, hosts=host is not None), ready.base / "plain", name)
            assert ours == [shape(call) for call in cloud.calls if not is_probe(call)]


def test_claude_goes_on_through_an_exception_frame_a_denied_model_and_expired_keys(ready):
    with Bedrock(ready.base) as cloud:
        on(ready, cloud, "claude", "process", hosts=True)
        cloud.denied_models = {"us.anthropic.claude-opus-5-6"}
        script, troubles = cloud.script, [FailingStream("busy", after=1, error=429)]

        def troubled(call):
            if is_probe(call) or not troubles:
                return script(call)
            return troubles.pop()

        cloud.script = troubled
        done = ready.run({"id": "a", "title": "Write a file", "cli": "claude"}, flags=("--budget", "50"))

    assert (done.tasks["a"]["attempts"], done.summary["cost_complete"], ready.files()) == (1, True, {"claude.txt"})
    ready.verify()
