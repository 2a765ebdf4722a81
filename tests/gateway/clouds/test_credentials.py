"""The clouds' credentials are fetched and renewed outside the sandbox. The agent is the cloud's own kind of request."""

import json

import pytest

from tests.support.calling import CLIENT
from tests.support.clouds import Azure, Bedrock, FailingStream, Vertex
from tests.support.model import Answer
from tests.support.project import python, step

SONNET = "claude-sonnet-4-6"
BODY = {"max_tokens": 10, "messages": [{"role": "user", "content": "Hello"}]}
ON_BEDROCK = {"anthropic_version": "bedrock-2023-05-31", **BODY}


def invoke(model=f"us.anthropic.{SONNET}"):
    route = f"/model/{model}/invoke-with-response-stream"
    return f"begin({route!r}, {ON_BEDROCK}, os.environ['AWS_BEARER_TOKEN_BEDROCK'])"


def predict(project="os.environ['ANTHROPIC_VERTEX_PROJECT_ID']"):
    route = f"/v1/projects/{{{project}}}/locations/europe-west1/publishers/anthropic/models/{SONNET}:rawPredict"
    body = {"anthropic_version": "vertex-2023-10-16", **BODY}
    return f'begin(f"{route}", {body}, os.environ["ANTHROPIC_AUTH_TOKEN"])'


CHAT = f"begin('/v1/chat/completions', {BODY | {'model': 'team-gpt'}})"
RENEWED = [
    (Bedrock, "claude", "process", "anthropic", invoke()),
    (Vertex, "claude", "service_account", "anthropic", predict()),
    (Azure, "sdk", "entra", "openai", CHAT),
]


def run(project, cloud, env, provider, *requests, flags=(), code=0, **settings):
    """Run an agent that makes these requests, and return the run and the statuses that the agent saw."""
    project.env |= env
    project.commit({"client.py": CLIENT, ".gitignore": "__pycache__"})
    project.configure(provider, **settings)
    lines = (
        f"reply = {request}; print('status', reply.status); reply.read(); reply.status == 200 or exit(1)"
        for request in requests
    )
    work = python("from client import *\nprint(os.environ)\n" + "\n".join(lines))
    return project.run(step("a", "touch a", work), flags=flags, code=code)


@pytest.mark.slow
@pytest.mark.parametrize(("kind", "variant", "auth", "provider", "request_code"), RENEWED)
@pytest.mark.parametrize("ends", ["on time", "early"])
def test_a_credential_is_renewed_during_a_run(project, kind, variant, auth, provider, request_code, ends):
    with kind(project.base) as cloud:
        if ends == "on time":
            cloud.lifetime = 4
            request_code = f"__import__('time').sleep(2.5 * ('reply' in dir())) or {request_code}"
        else:
            cloud.script = lambda call: cloud.expire() or Answer()

        done = run(project, cloud, cloud.env(variant, auth, hosts=True), provider, request_code, request_code)

    first, second = (call.credential for call in cloud.calls)
    assert (first != second, len(cloud.rejected), done.summary["cost_usd"] > 0) == (True, int(ends == "early"), True)
    assert first not in project.output("a")
    project.verify()


def test_the_binary_stream_is_metered_and_the_log_and_the_report_name_the_cloud_and_the_region(project):
    with Bedrock(project.base) as cloud:
        env = cloud.env("claude", "bearer", hosts=True)
        done = run(project, cloud, env, "anthropic", invoke(), model_policy={"required_region": "us"})
    assert done.summary["cost_usd"] == (1000 * 3.3 + 200 * 0.33 + 50 * 16.5) / 1e6
    facts = project.decisions("call_model")[0]["facts"]
    assert (facts["cloud"], facts["regions"]) == ("bedrock", ["us", "us-west-2"])
    report = project.json("compliance", "report", "--framework", "soc2")
    assert '"region": "us-west-2"' in json.dumps(report)


@pytest.mark.slow
def test_a_required_region_refuses_another_region_and_a_model_that_may_run_anywhere(project):
    with Bedrock(project.base) as cloud:
        env, everywhere = cloud.env("claude", "bearer", hosts=True), invoke(f"global.anthropic.{SONNET}")
        done = run(project, cloud, env, "anthropic", everywhere, model_policy={"required_region": "us"}, code=1)
        assert "requires models to run in us" in done.tasks["a"]["reason"]
        project.configure("anthropic", model_policy={"required_region": "eu"})
        assert "are in: us-west-2" in project.run(code=2).err
    assert cloud.seen == []


@pytest.mark.slow
@pytest.mark.parametrize(
    ("changes", "named"),
    [
        ({"AWS_SECRET_ACCESS_KEY": "a-wrong-secret"}, "does not match the signature"),
        ({"AWS_ACCESS_KEY_ID": "", "AWS_SECRET_ACCESS_KEY": ""}, "no AWS credentials were found"),
    ],
)
def test_bad_credentials_pause_the_run_and_nothing_goes_to_the_vendor(project, model, changes, named):
    with Bedrock(project.base) as cloud:
        done = run(project, cloud, model.env | cloud.env("claude", "keys") | changes, "anthropic", invoke(), code=1)
    assert (done.summary["status"], named in done.summary["notes"][0], model.calls) == ("paused", True, [])


@pytest.mark.slow
def test_an_exception_frame_is_a_free_refusal(project):
    with Bedrock(project.base) as cloud:
        cloud.script = lambda call: Answer() if cloud.calls[1:] else FailingStream("busy", after=1, error=503)
        run(project, cloud, cloud.env("claude", "bearer"), "anthropic", invoke())
    called = project.records("model.called")[0]["details"]
    assert (called["cost_micro_usd"], called["retry_at"] is not None) == (0, True)


@pytest.mark.slow
def test_under_airgap_a_library_reaches_only_the_token_services_that_are_named(project):
    with Vertex(project.base) as cloud:
        flags = ("--profile", "airgap", "--allow-network", cloud.address)
        done = run(project, cloud, cloud.env("claude", "user"), "anthropic", predict(), flags=flags, code=1)
        assert ("--allow-network oauth2.googleapis.com:443" in done.summary["notes"][0], cloud.seen) == (True, [])
        project("resume", "--allow-network", "oauth2.googleapis.com", "--headless", code=0)


def test_an_agent_reaches_no_other_project_than_the_users(project):
    with Vertex(project.base) as cloud:
        run(project, cloud, cloud.env("claude", "user"), "anthropic", predict("'another'"), code=1)
    assert cloud.seen == []


@pytest.mark.slow
@pytest.mark.parametrize("variant", ["sdk", "litellm"])
def test_an_agent_of_openais_protocol_reaches_an_azure_deployment_and_is_billed_for_the_model_behind_it(
    project, variant
):
    with Azure(project.base) as cloud:
        cloud.responses_name_deployment = True
        responses = "begin('/v1/responses', {'model': 'team-gpt', 'input': 'Hello', 'stream': True})"
        done = run(project, cloud, cloud.env(variant, "api_key", hosts=True), "openai", CHAT, responses)
    assert done.summary["cost_usd"] == 2 * (1000 * 5 + 200 * 0.5 + 50 * 30) / 1e6


@pytest.mark.slow
def test_a_deployment_runs_under_a_budget_and_may_have_a_price_of_its_own(project):
    with Azure(project.base) as cloud:
        env, flags = cloud.env("sdk", "api_key", hosts=True), ("--model", "team-gpt", "--budget", "5")
        assert run(project, cloud, env, "openai", CHAT, flags=flags).summary["cost_usd"] == 0.0066
        costs = []
        for price in (1000, 0):
            project.configure("openai", prices={"team-gpt": {"input": price, "output": price}})
            costs.append(
                project.run(
                    step("b", f"echo {price} > b", python(f"from client import *\n{CHAT}.read()")), flags=flags
                ).summary["cost_usd"]
            )
    assert costs == [1.25, 0.0066]  # settings that are not trusted cannot lower a price


def test_a_deployment_may_be_named_as_aider_names_it(project):
    with Azure(project.base) as cloud:
        request = CHAT.replace("team-gpt", "azure/team-gpt")
        run(project, cloud, cloud.env("litellm", "api_key"), "openai", request, flags=("--model", "azure/team-gpt"))
    assert (cloud.calls[0].model, cloud.calls[0].body["model"]) == ("team-gpt", "team-gpt")
