"""Amazon Bedrock: its runtime, the inference profiles of its control plane, and its Mantle endpoint."""

import re
import shlex
import sys
from datetime import UTC, datetime
from urllib.parse import unquote

from bernstein.features.conformance import replies
from tests.support.clouds import sigv4
from tests.support.clouds.bedrock_replies import converse_reply, exception_frame, invoke_reply
from tests.support.clouds.server import Cloud, FailingStream, Rejection, anthropic_error, openai_error

KEY_ID = "AKIADUMMY0123456789A"
SECRET = "dummy-aws-secret-0123456789"
API_KEY = "dummy-bedrock-api-key-0123456789"

_EXCEPTIONS = {
    400: "ValidationException",
    403: "AccessDeniedException",
    404: "ResourceNotFoundException",
    408: "ModelTimeoutException",
    424: "ModelErrorException",
    429: "ThrottlingException",
    503: "ServiceUnavailableException",
}
_STREAM_EXCEPTIONS = {**_EXCEPTIONS, 424: "ModelStreamErrorException"}
_RUNTIME = re.compile(r"/model/([^/]+)/(invoke|invoke-with-response-stream|converse|converse-stream|count-tokens)")
_COMPATIBLE = re.compile(r"/anthropic/v1/messages(/count_tokens)?|(/openai)?/v1/(responses|chat/completions)")
_MODEL_ID = re.compile(r"(?:(us|eu|apac|global)\.)?(?:anthropic|openai|amazon|meta)\.(.+?)(?:-v\d+(?::\d+)?)?")
_ARN_PREFIX = "arn:aws:bedrock:{}:123456789012:"
_FETCH = "import http.client as h; c = h.HTTPConnection('{}'); c.request('GET', '/credentials'); "
_PRINT = "print(c.getresponse().read().decode())"


def _rejection(call, status, message, name=None):
    """Return an error in AWS's format, or in the vendor's on the routes that follow a vendor's API."""
    if not _COMPATIBLE.fullmatch(call.route):
        return Rejection(status, {"message": message}, {"x-amzn-errortype": name or _EXCEPTIONS[status]})
    render = anthropic_error if call.route.startswith("/anthropic") else openai_error
    if name:
        status = 401
    return Rejection(status, render(status, message))


class Bedrock(Cloud):
    """Under its host names it serves every region, and over plain HTTP only `region`."""

    HOSTS = r"bedrock(-runtime)?\.[a-z0-9-]+\.amazonaws\.com|bedrock-mantle\.[a-z0-9-]+\.api\.aws"

    def __init__(self, folder, region="us-west-2"):
        self.region = region
        self.profiles = []
        """The ids of the system's inference profiles that are listed."""
        self.application_profiles = {}
        """The model id behind each application inference profile's ARN."""
        super().__init__(folder)

    def env(self, agent="claude", auth="keys", hosts=False):
        """Return the variables for `claude`, `claude-mantle`, `codex`, `codex-runtime` or `sdk`.

        `auth` is `keys`, `session` (temporary keys), `process` (a profile's `credential_process`) or `bearer`.
        """
        env = {**self.base_env, "AWS_REGION": self.region, **self._credentials(auth)}
        if agent.startswith("codex"):
            provider = "amazon-bedrock" + agent.removeprefix("codex")
            endpoint = "" if hosts else f'[model_providers.{provider}]\nbase_url = "{self.url}/openai/v1"\n'
            return env | self.codex_home(f'model_provider = "{provider}"\n{endpoint}')
        choice, endpoints = {
            "claude": ({"CLAUDE_CODE_USE_BEDROCK": "1"}, {"ANTHROPIC_BEDROCK_BASE_URL": self.url}),
            "claude-mantle": (
                {"CLAUDE_CODE_USE_MANTLE": "1"},
                {"ANTHROPIC_BEDROCK_MANTLE_BASE_URL": f"{self.url}/anthropic"},
            ),
            "sdk": (
                {"AWS_DEFAULT_REGION": self.region},
                {"AWS_ENDPOINT_URL": self.url, "ANTHROPIC_BEDROCK_BASE_URL": self.url},
            ),
        }[agent]
        return env | choice | ({} if hosts else endpoints)

    def _credentials(self, auth):
        if auth == "session":
            keys = self._temporary_keys()
            return {
                "AWS_ACCESS_KEY_ID": keys["AccessKeyId"],
                "AWS_SECRET_ACCESS_KEY": keys["SecretAccessKey"],
                "AWS_SESSION_TOKEN": keys["SessionToken"],
            }
        if auth == "process":
            script = self.write("credentials.py", _FETCH.format(self.address) + _PRINT)
            command = shlex.join([sys.executable, "-IS", str(script)])
            config = self.write("config", f"[profile team]\ncredential_process = {command}\n")
            return {"AWS_CONFIG_FILE": str(config), "AWS_PROFILE": "team"}
        return {
            "keys": {"AWS_ACCESS_KEY_ID": KEY_ID, "AWS_SECRET_ACCESS_KEY": SECRET},
            "bearer": {"AWS_BEARER_TOKEN_BEDROCK": API_KEY},
        }[auth]

    def _temporary_keys(self):
        key_id = self.issue("ASIA")
        return {
            "Version": 1,
            "AccessKeyId": key_id,
            "SecretAccessKey": f"{SECRET}-{key_id}",
            "SessionToken": f"dummy-session-token/{key_id}+=",
            "Expiration": datetime.fromtimestamp(self.issued[key_id], UTC).strftime("%Y-%m-%dT%H:%M:%SZ"),
        }

    def serve(self, call, connection):
        if call.route == "/credentials" and call.host is None:
            return connection.send_json(self._temporary_keys())
        endpoint, call.region = call.host.split(".")[:2] if call.host else (None, self.region)
        call.credential = self._check_api_key(call) if call.bearer else self._check_signature(call, endpoint)
        if call.method == "GET" and endpoint in (None, "bedrock") and call.route.startswith("/inference-profiles"):
            return connection.send_json(self._describe_profiles(call))
        if call.method == "POST" and endpoint in (None, "bedrock-runtime") and _RUNTIME.fullmatch(call.route):
            return self._serve_runtime(call, connection)
        if call.method == "POST" and endpoint != "bedrock" and _COMPATIBLE.fullmatch(call.route):
            return self._serve_compatible(call, connection)
        raise _rejection(call, 404, "No such operation.")

    def _check_api_key(self, call):
        """Accept the long-term key, or a short-term one from `issue`."""
        if call.bearer == API_KEY or self.is_live(call.bearer):
            return call.bearer
        if call.bearer in self.issued:
            raise _rejection(call, 403, "Bearer Token has expired", "AccessDeniedException")
        message = "Authentication failed: Please make sure your API Key is valid."
        raise _rejection(call, 403, message, "AccessDeniedException")

    def _check_signature(self, call, endpoint):
        signature = sigv4.parse(call.headers.get("authorization", ""))
        if signature is None:
            raise _rejection(call, 403, "Missing Authentication Token", "MissingAuthenticationTokenException")
        key_id = signature.key_id
        temporary = key_id in self.issued
        secret, token = (f"{SECRET}-{key_id}", f"dummy-session-token/{key_id}+=") if temporary else (SECRET, None)
        if not (temporary or key_id == KEY_ID) or call.headers.get("x-amz-security-token") != token:
            message = "The security token included in the request is invalid."
            raise _rejection(call, 403, message, "UnrecognizedClientException")
        if temporary and not self.is_live(key_id):
            message = "The security token included in the request is expired"
            raise _rejection(call, 403, message, "ExpiredTokenException")
        service = "bedrock-mantle" if endpoint == "bedrock-mantle" else "bedrock"
        # Over plain HTTP, one address stands for both of the hosts that have these routes.
        if endpoint is None and _COMPATIBLE.fullmatch(call.route) and signature.service == "bedrock-mantle":
            service = "bedrock-mantle"
        if fault := sigv4.fault(call, signature, secret, call.region, service):
            raise _rejection(call, 403, fault, "InvalidSignatureException")
        return key_id

    def _describe_profiles(self, call):
        def describe(name, arn, model, kind):
            foundation_model = re.sub(r"^(us|eu|apac|global)\.", "", model)
            return {
                "inferenceProfileId": name,
                "inferenceProfileName": name,
                "inferenceProfileArn": arn,
                "models": [{"modelArn": f"arn:aws:bedrock:{call.region}::foundation-model/{foundation_model}"}],
                "status": "ACTIVE",
                "type": kind,
            }

        prefix = _ARN_PREFIX.format(call.region) + "inference-profile/"
        profiles = [describe(name, prefix + name, name, "SYSTEM_DEFINED") for name in self.profiles]
        for arn, model in self.application_profiles.items():
            profiles.append(describe(arn.rpartition("/")[2], arn, model, "APPLICATION"))
        wanted = unquote(call.route.removeprefix("/inference-profiles").removeprefix("/"))
        if not wanted:
            kind = call.query.get("type", "SYSTEM_DEFINED")
            return {"inferenceProfileSummaries": [profile for profile in profiles if profile["type"] == kind]}
        for profile in profiles:
            if wanted in (profile["inferenceProfileId"], profile["inferenceProfileArn"]):
                return profile
        raise _rejection(call, 404, "The inference profile was not found.")

    def _vendors_name(self, call):
        """Return the vendor's own name for the call's model, if the account can use that model in this region."""
        model_id = self.application_profiles.get(call.model, call.model).rpartition("/")[2]
        found = _MODEL_ID.fullmatch(model_id)
        if not found or (found[1] not in (None, "global") and found[1][:2] != call.region[:2]):
            raise _rejection(call, 400, "The provided model identifier is invalid.")
        if call.model in self.denied_models:
            raise _rejection(call, 403, "You don't have access to the model with the specified model ID.")
        return found[2]

    def _serve_runtime(self, call, connection):
        model, operation = _RUNTIME.fullmatch(call.route).groups()
        call.model = unquote(model)
        name = self._vendors_name(call)
        if operation == "count-tokens":
            return connection.send_json({"inputTokens": replies.FRESH})
        render, headers = converse_reply, {}
        if operation.startswith("invoke"):
            if "anthropic_version" not in call.body:
                raise _rejection(call, 400, "anthropic_version: Field required")
            if extra := {"model", "stream"} & set(call.body):
                raise _rejection(call, 400, f"{min(extra)}: Extra inputs are not permitted")
            render = invoke_reply
            headers = {
                "x-amzn-bedrock-input-token-count": replies.FRESH,
                "x-amzn-bedrock-cache-read-input-token-count": replies.CACHED,
                "x-amzn-bedrock-output-token-count": replies.OUTPUT,
            }
        answer = self.ask_script(call, call.model)
        if answer.status != 200:
            kind = _EXCEPTIONS.get(answer.status, "InternalServerException")
            return connection.send_json({"message": answer.text}, answer, {"x-amzn-errortype": kind})
        document, frames = render(answer.model or name, answer)
        if not operation.endswith("stream"):
            return connection.send_json(document, answer, headers)
        if isinstance(answer, FailingStream):
            kind = _STREAM_EXCEPTIONS.get(answer.error, "InternalServerException")
            frames = [*frames[: answer.after], exception_frame(kind, answer.text)]
        headers = {
            "content-type": "application/vnd.amazon.eventstream",
            "x-amzn-bedrock-content-type": "application/json",
        }
        return connection.send_stream(frames, answer, headers)

    def _serve_compatible(self, call, connection):
        request = call.body
        call.model = request.get("model", "")
        name = self._vendors_name(call)
        if call.route.endswith("/count_tokens"):
            return connection.send_json({"input_tokens": replies.FRESH})
        answer = self.ask_script(call, call.model)
        if call.route.endswith("/messages"):
            reply, render_error = replies.messages_reply(answer.model or name, answer), anthropic_error
        elif call.route.endswith("/responses"):
            reply, render_error = replies.responses_reply(answer.model or call.model, answer), openai_error
        else:
            reply, render_error = replies.chat_reply(answer.model or call.model, answer, request), openai_error
        return connection.send_reply(reply, answer, request.get("stream"), render_error)
