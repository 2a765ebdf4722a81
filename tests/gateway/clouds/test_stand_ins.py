"""The vendors' own SDKs work against the clouds' stand-ins, which reject what the clouds reject.

The SDKs take seconds to import, so each is imported only by the tests that use it.
"""

import json
import os
import threading
from contextlib import ExitStack
from datetime import UTC, datetime, timedelta
from pathlib import Path
from unittest import mock
from urllib.parse import quote

import httpx
import pytest
from cryptography.hazmat.primitives.asymmetric import rsa
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat

from bernstein.features.conformance.replies import CACHED, FRESH, OUTPUT, Answer
from tests.support.clouds import Azure, Bedrock, FailingStream, Vertex
from tests.support.clouds.azure import SCOPES
from tests.support.clouds.bedrock import KEY_ID, SECRET
from tests.support.clouds.vertex import SCOPE

SONNET = "claude-sonnet-4-6"
PROFILE = f"us.anthropic.{SONNET}"
ARN = f"arn:aws:bedrock:us-west-2:123456789012:inference-profile/{PROFILE}"
HELLO = [{"role": "user", "content": "Hello"}]
CONVERSATION = [{"role": "user", "content": [{"text": "Hello"}]}]
INVOKE = json.dumps({"anthropic_version": "bedrock-2023-05-31", "max_tokens": 9, "messages": HELLO})


@pytest.fixture
def start(tmp_path):
    """Start a stand-in, and make its variables the whole environment."""
    with ExitStack() as stack:

        def start(kind, agent, auth, hosts=False, **changes):
            cloud = stack.enter_context(kind(tmp_path))
            env = {"HOME": str(tmp_path), "PATH": os.defpath, **cloud.env(agent, auth, hosts), **changes}
            stack.enter_context(mock.patch.dict(os.environ, env, clear=True))
            return cloud

        yield start


def aws(service="bedrock-runtime"):
    import boto3
    from botocore.config import Config

    return boto3.Session().client(service, config=Config(retries={"total_max_attempts": 1}))


def aws_error(action):
    from botocore.exceptions import ClientError

    with pytest.raises(ClientError) as caught:
        action()
    return caught.value.response["Error"]["Code"]


def claude(name, **options):
    import anthropic

    return getattr(anthropic, name)(max_retries=0, **options)


def ask_claude(client, model):
    """Return the text and the tokens of a whole answer, having checked that a streamed one has the same."""
    request = {"model": model, "max_tokens": 9, "messages": HELLO}
    with client.messages.stream(**request) as stream:
        messages = [stream.get_final_message(), client.messages.create(**request)]
    [result] = {(one.content[0].text, one.usage.input_tokens, one.usage.output_tokens) for one in messages}
    return result


def status_of(action):
    import anthropic
    import openai

    with pytest.raises((anthropic.APIStatusError, openai.APIStatusError)) as caught:
        action()
    return caught.value.status_code


def test_the_proxy_refuses_a_host_that_is_not_the_clouds(start):
    cloud = start(Bedrock, "sdk", "keys")

    with pytest.raises(httpx.ProxyError, match="502"):
        httpx.get("https://elsewhere.invalid/")

    assert cloud.other_hosts == ["elsewhere.invalid"]


def test_a_stream_can_be_held_after_its_first_frame_and_then_cut(start):
    cloud, hold = start(Bedrock, "sdk", "bearer"), threading.Event()
    cloud.script = lambda call: Answer(hold=hold, cut_after=2)
    url = f"{cloud.url}/model/{PROFILE}/invoke-with-response-stream"
    headers = {"authorization": f"Bearer {os.environ['AWS_BEARER_TOKEN_BEDROCK']}"}

    with httpx.stream("POST", url, content=INVOKE, headers=headers) as response:
        chunks = response.iter_raw()
        received = next(chunks)
        while len(received) < 4 or len(received) < int.from_bytes(received[:4]):
            received += next(chunks)
        assert len(received) == int.from_bytes(received[:4])
        hold.set()
        with pytest.raises(httpx.RemoteProtocolError):
            list(chunks)


@pytest.mark.slow
class TestBedrock:
    @pytest.mark.parametrize(
        ("auth", "hosts"), [("keys", False), ("session", True), ("process", False), ("bearer", True)]
    )
    def test_boto3_invokes_streams_and_counts_with_a_model_named_by_its_arn(self, start, auth, hosts):
        cloud = start(Bedrock, "sdk", auth, hosts)
        client = aws()

        whole = json.load(client.invoke_model(modelId=ARN, body=INVOKE)["body"])
        stream = client.invoke_model_with_response_stream(modelId=ARN, body=INVOKE)["body"]
        events = [json.loads(event["chunk"]["bytes"]) for event in stream]
        counted = client.count_tokens(modelId=PROFILE, input={"invokeModel": {"body": INVOKE}})

        assert (whole["model"], events[2]["delta"]["text"], counted["inputTokens"]) == (SONNET, "Done.", FRESH)
        assert events[-1]["amazon-bedrock-invocationMetrics"]["outputTokenCount"] == OUTPUT
        assert (cloud.billed, {call.region for call in cloud.calls}) == ([ARN, ARN], {"us-west-2"})

    def test_boto3_converses_and_gets_a_tool_call(self, start):
        start(Bedrock, "sdk", "keys").script = lambda call: Answer(tool=("look", {"at": 1}))
        client = aws()

        whole = client.converse(modelId=PROFILE, messages=CONVERSATION)
        events = list(client.converse_stream(modelId=PROFILE, messages=CONVERSATION)["stream"])

        assert whole["output"]["message"]["content"][0]["toolUse"]["input"] == {"at": 1}
        assert events[2]["contentBlockDelta"]["delta"]["toolUse"]["input"] == '{"at": 1}'
        assert events[-1]["metadata"]["usage"] == whole["usage"]
        assert whole["usage"]["cacheReadInputTokens"] == CACHED

    def test_boto3_lists_and_gets_inference_profiles(self, start):
        start(Bedrock, "sdk", "keys", hosts=True).profiles = [PROFILE]
        client = aws("bedrock")

        [listed] = client.list_inference_profiles(typeEquals="SYSTEM_DEFINED", maxResults=5)[
            "inferenceProfileSummaries"
        ]

        assert client.get_inference_profile(inferenceProfileIdentifier=ARN)["models"] == listed["models"]

    @pytest.mark.parametrize(
        ("name", "model"), [("AnthropicBedrock", ARN), ("AnthropicBedrockMantle", f"anthropic.{SONNET}")]
    )
    def test_anthropics_clients_are_answered(self, start, name, model):
        # The SDK keeps its first AWS session for good, so both cases must have the same keys.
        start(Bedrock, "sdk", "keys", hosts=True)

        assert ask_claude(claude(name), model) == ("Done.", FRESH, OUTPUT)

    @pytest.mark.parametrize(
        ("auth", "changes", "code"),
        [
            ("keys", {"AWS_SECRET_ACCESS_KEY": "wrong"}, "InvalidSignatureException"),
            ("keys", {"AWS_DEFAULT_REGION": "us-east-1", "AWS_REGION": "us-east-1"}, "InvalidSignatureException"),
            ("keys", {"AWS_ACCESS_KEY_ID": "AKIAWRONG"}, "UnrecognizedClientException"),
            ("session", {"AWS_SESSION_TOKEN": "wrong"}, "UnrecognizedClientException"),
            ("session", {"AWS_SESSION_TOKEN": ""}, "UnrecognizedClientException"),
            ("bearer", {"AWS_BEARER_TOKEN_BEDROCK": "wrong"}, "AccessDeniedException"),
        ],
    )
    def test_a_wrong_credential_reaches_no_model(self, start, auth, changes, code):
        cloud = start(Bedrock, "sdk", auth, hosts=auth == "bearer", **changes)  # boto3 sends a token only over TLS.

        assert aws_error(lambda: aws().invoke_model(modelId=PROFILE, body=INVOKE)) == code
        assert cloud.calls == []

    @pytest.mark.parametrize("altered", ["nothing", "body", "path", "query", "header", "service", "time"])
    def test_a_signature_holds_only_for_the_request_that_was_signed(self, start, altered):
        from botocore.auth import SigV4Auth
        from botocore.awsrequest import AWSRequest
        from botocore.credentials import Credentials

        cloud = start(Bedrock, "sdk", "keys")
        url = f"{cloud.url}/model/{quote(ARN, safe='')}/invoke"
        request = AWSRequest("POST", url, {"accept": "application/json"}, INVOKE.encode())
        signer = SigV4Auth(Credentials(KEY_ID, SECRET), "sts" if altered == "service" else "bedrock", cloud.region)
        signed_at = datetime.now(UTC) - timedelta(minutes=6 if altered == "time" else 0)
        with mock.patch("botocore.auth.get_current_datetime", return_value=signed_at):
            signer.add_auth(request)
        sent = {"url": url, "content": INVOKE, "headers": dict(request.headers)}
        alterations = {
            "body": {"content": INVOKE + " "},
            "path": {"url": url.replace("%3A", ":")},
            "query": {"url": url + "?a=b"},
            "header": {"headers": sent["headers"] | {"accept": "*/*"}},
        }

        response = httpx.post(**sent | alterations.get(altered, {}))

        expected = (200, None) if altered == "nothing" else (403, "InvalidSignatureException")
        assert (response.status_code, response.headers.get("x-amzn-errortype")) == expected

    def test_short_lived_keys_are_fetched_again_and_expired_ones_are_rejected(self, start):
        cloud = start(Bedrock, "sdk", "process")
        cloud.lifetime = 60
        client = aws()
        client.invoke_model(modelId=PROFILE, body=INVOKE)
        cloud.expire()
        cloud.lifetime = 3600

        client.invoke_model(modelId=PROFILE, body=INVOKE)
        cloud.expire()

        assert aws_error(lambda: client.invoke_model(modelId=PROFILE, body=INVOKE)) == "ExpiredTokenException"
        assert len({call.credential for call in cloud.calls}) == 2

    def test_boto3_names_each_failure(self, start):
        cloud = start(Bedrock, "sdk", "keys")
        cloud.denied_models = {ARN}
        client = aws()

        def failure(answer, model=PROFILE):
            cloud.script = lambda call: answer
            return aws_error(lambda: list(client.invoke_model_with_response_stream(modelId=model, body=INVOKE)["body"]))

        assert failure(Answer(status=429)) == "ThrottlingException"
        assert failure(Answer(status=503)) == "ServiceUnavailableException"
        assert failure(FailingStream(error=429)) == "throttlingException"
        assert failure(Answer(), ARN) == "AccessDeniedException"
        assert failure(Answer(), SONNET) == failure(Answer(), f"eu.anthropic.{SONNET}") == "ValidationException"


def google_token():
    import google.auth
    from google.auth.transport.requests import Request

    credentials = google.auth.default(scopes=[SCOPE])[0]
    credentials.refresh(Request())
    return credentials.token


@pytest.mark.slow
class TestVertex:
    @pytest.mark.parametrize(("auth", "hosts"), [("service_account", False), ("service_account", True), ("user", True)])
    def test_anthropics_client_is_answered(self, start, auth, hosts):
        cloud = start(Vertex, "claude", auth, hosts)
        client = claude("AnthropicVertex")

        assert ask_claude(client, "claude-haiku-4-5@20251001") == ("Done.", FRESH, OUTPUT)
        assert client.messages.count_tokens(model=SONNET, messages=HELLO).input_tokens == FRESH
        assert (cloud.billed, cloud.calls[0].region) == (["claude-haiku-4-5@20251001"] * 2, "europe-west1")

    @pytest.mark.parametrize(
        ("auth", "hosts", "region"), [("service_account", False, "europe-west1"), ("api_key", True, "global")]
    )
    def test_googles_client_generates_streams_and_counts(self, start, auth, hosts, region):
        from google import genai

        cloud = start(Vertex, "gemini", auth, hosts)
        client, request = genai.Client(), {"model": "gemini-2.5-flash", "contents": "Hello"}

        assert client.models.generate_content(**request).usage_metadata.cached_content_token_count == CACHED
        assert "".join(part.text for part in client.models.generate_content_stream(**request)) == "Done."
        assert client.models.count_tokens(**request).total_tokens == FRESH
        assert {call.region for call in cloud.calls} == {region}

    def test_a_wrong_api_key_is_rejected(self, start):
        from google import genai

        start(Vertex, "gemini", "api_key", GOOGLE_API_KEY="wrong")
        client = genai.Client()

        with pytest.raises(genai.errors.ClientError, match="401 UNAUTHENTICATED"):
            client.models.generate_content(model="gemini-2.5-flash", contents="Hello")

    @pytest.mark.parametrize("auth", ["service_account", "user"])
    def test_another_key_or_refresh_token_gets_no_access_token(self, start, auth):
        from google.auth.exceptions import RefreshError

        cloud = start(Vertex, "gemini", auth)
        key = rsa.generate_private_key(65537, 2048).private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption())
        path = Path(os.environ["GOOGLE_APPLICATION_CREDENTIALS"])
        path.write_text(json.dumps(json.loads(path.read_text()) | {"private_key": key.decode(), "refresh_token": "x"}))

        with pytest.raises(RefreshError, match="invalid_grant"):
            google_token()

        assert cloud.issued == {}

    def test_the_token_project_location_and_host_are_each_checked(self, start):
        cloud = start(Vertex, "claude", "service_account", hosts=True)
        token = google_token()

        def status(**options):
            client = claude("AnthropicVertex", **{"access_token": token, **options})
            return status_of(lambda: ask_claude(client, SONNET))

        assert status(access_token="wrong") == 401
        assert status(project_id="another") == 403
        assert status(region="us-east5") == 404
        assert status(base_url="https://us-east5-aiplatform.googleapis.com/v1") == 400
        cloud.expire()
        assert (status(), cloud.calls) == (401, [])

    def test_a_short_lived_token_is_refreshed(self, start):
        cloud = start(Vertex, "claude", "service_account")
        cloud.lifetime = 60

        ask_claude(claude("AnthropicVertex"), SONNET)

        assert len({call.credential for call in cloud.calls}) == 2

    def test_anthropics_client_sees_throttling_and_an_error_in_a_stream(self, start):
        import anthropic

        cloud = start(Vertex, "claude", "service_account")
        client = claude("AnthropicVertex")

        cloud.script = lambda call: Answer(status=429)
        with pytest.raises(anthropic.RateLimitError, match="RESOURCE_EXHAUSTED"):
            ask_claude(client, SONNET)
        cloud.script = lambda call: FailingStream(error=529)
        with pytest.raises(anthropic.APIStatusError, match="overloaded_error"):
            ask_claude(client, SONNET)


def entra(scope=SCOPES[0]):
    from azure.identity import EnvironmentCredential, get_bearer_token_provider

    return get_bearer_token_provider(EnvironmentCredential(), scope)


def azure_openai(**options):
    import openai

    return openai.AzureOpenAI(max_retries=0, **options)


@pytest.mark.slow
class TestAzure:
    @pytest.mark.parametrize(("auth", "hosts"), [("api_key", False), ("token", False), ("entra", True)])
    def test_openais_azure_client_is_answered_by_the_deployments_model(self, start, auth, hosts):
        cloud = start(Azure, "sdk", auth, hosts)
        client = azure_openai(azure_ad_token_provider=entra() if auth == "entra" else None)

        response = client.responses.create(model="team-gpt", input="Hello")
        chunks = list(client.chat.completions.create(model="team-gpt", messages=HELLO, stream=True))

        assert (response.model, response.output_text) == ("gpt-5.5", "Done.")
        assert [chunk.model for chunk in chunks] == ["", "gpt-5.5", "gpt-5.5"]
        routes = [call.route for call in cloud.calls]
        assert routes == ["/openai/responses", "/openai/deployments/team-gpt/chat/completions"]

    def test_openais_plain_client_is_answered_without_an_api_version(self, start):
        import openai

        cloud = start(Azure, "sdk", "api_key")
        cloud.responses_name_deployment = True
        client = openai.OpenAI(base_url=f"{cloud.url}/openai/v1", api_key=os.environ["AZURE_OPENAI_API_KEY"])

        raw = client.responses.with_raw_response.create(model="team-gpt", input="Hello")

        assert (raw.parse().model, raw.headers["x-ms-served-model"]) == ("team-gpt", "gpt-5.5")
        assert client.chat.completions.create(model="team-gpt", messages=HELLO).usage.completion_tokens == OUTPUT
        cloud.script = lambda call: FailingStream(error=429)
        last = list(client.responses.create(model="team-gpt", input="Hello", stream=True))[-1]
        assert (last.type, last.response.error.code) == ("response.failed", "rate_limit_exceeded")

    @pytest.mark.parametrize(("auth", "hosts"), [("api_key", False), ("entra", True)])
    def test_anthropics_foundry_client_is_answered(self, start, auth, hosts):
        cloud = start(Azure, "claude", auth, hosts)
        client = claude("AnthropicFoundry", azure_ad_token_provider=entra(SCOPES[1]) if auth == "entra" else None)

        assert ask_claude(client, "team-claude") == ("Done.", FRESH, OUTPUT)
        assert cloud.billed == [SONNET, SONNET]

    def test_the_key_token_audience_and_deployment_are_each_checked(self, start):
        cloud = start(Azure, "sdk", "entra")
        token = entra()()

        def status(model="team-gpt", **options):
            return status_of(lambda: azure_openai(**options).responses.create(model=model, input="Hello"))

        assert status(api_key="wrong") == status(azure_ad_token="wrong") == status(api_key=token) == 401
        assert status(azure_ad_token_provider=entra("https://management.azure.com/.default")) == 401
        assert status("absent", azure_ad_token=token) == 404
        cloud.expire()
        assert (status(azure_ad_token=token), cloud.calls) == (401, [])

    def test_a_wrong_client_secret_gets_no_token(self, start):
        from azure.core.exceptions import ClientAuthenticationError

        start(Azure, "sdk", "entra", AZURE_CLIENT_SECRET="wrong")

        with pytest.raises(ClientAuthenticationError, match="AADSTS7000215"):
            entra()()

    def test_a_token_that_has_expired_is_replaced(self, start):
        cloud = start(Azure, "sdk", "entra")
        cloud.lifetime = 0
        provider = entra()
        expired = provider()
        cloud.lifetime = 3600

        azure_openai(azure_ad_token_provider=provider).responses.create(model="team-gpt", input="Hello")

        assert list(cloud.issued) == [expired, cloud.calls[0].credential]
