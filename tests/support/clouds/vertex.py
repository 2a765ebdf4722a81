"""Google Vertex AI with Anthropic's and Google's models, and Google's OAuth token endpoint."""

import json
import re
from functools import cache
from urllib.parse import unquote

import jwt
from cryptography.hazmat.primitives.asymmetric import rsa
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat

from bernstein.features.conformance import replies
from tests.support.clouds.server import Cloud, Rejection, anthropic_error

API_KEY = "dummy-vertex-api-key-0123456789"
ACCOUNT = "agent@dummy-project.iam.gserviceaccount.com"
USER = {
    "client_id": "dummy-client.apps.googleusercontent.com",
    "client_secret": "dummy-google-client-secret-0123456789",
    "refresh_token": "dummy-google-refresh-token-0123456789",
}
SCOPE = "https://www.googleapis.com/auth/cloud-platform"

_TOKEN_URLS = ["https://oauth2.googleapis.com/token", "https://www.googleapis.com/oauth2/v4/token"]
_STATUSES = {
    400: "INVALID_ARGUMENT",
    401: "UNAUTHENTICATED",
    403: "PERMISSION_DENIED",
    404: "NOT_FOUND",
    429: "RESOURCE_EXHAUSTED",
    503: "UNAVAILABLE",
    504: "DEADLINE_EXCEEDED",
}
_ROUTE = re.compile(
    r"/v1(?:beta1)?(?:/projects/(?P<project>[^/]+)/locations/(?P<location>[^/]+))?"
    r"/publishers/(?P<publisher>\w+)/models/(?P<model>[^/:]+):(?P<method>\w+)"
)
_METHODS = {
    "anthropic": ("rawPredict", "streamRawPredict"),
    "google": ("generateContent", "streamGenerateContent", "countTokens"),
}


@cache
def _account_key():
    return rsa.generate_private_key(65537, 2048)


def _host_of(location):
    if location == "global":
        return "aiplatform.googleapis.com"
    if location in ("us", "eu"):
        return f"aiplatform.{location}.rep.googleapis.com"
    return f"{location}-aiplatform.googleapis.com"


def _error(status, message):
    return {"error": {"code": status, "message": message, "status": _STATUSES.get(status, "INTERNAL")}}


def _rejection(call, status, message):
    """Return Google's error, which a streaming method puts in a list unless server-sent events were asked for."""
    in_list = ":stream" in call.route and call.query.get("alt") != "sse"
    return Rejection(status, [_error(status, message)] if in_list else _error(status, message))


class Vertex(Cloud):
    """One project, whose models are in `locations`. An API key's calls name neither, and count as `global`."""

    HOSTS = r"(([a-z0-9-]+-)?aiplatform|aiplatform\.(us|eu)\.rep|oauth2|www)\.googleapis\.com"

    def __init__(self, folder, region="europe-west1"):
        self.project, self.region, self.locations = "dummy-project", region, {region}
        super().__init__(folder)

    def env(self, agent="claude", auth="service_account", hosts=False):
        """Return the variables for `claude` or `gemini`, or for their vendors' SDKs.

        `auth` is `service_account`, `user` (what `gcloud auth application-default login` leaves) or `api_key`.
        """
        choice, endpoints = {
            "claude": (
                {
                    "CLAUDE_CODE_USE_VERTEX": "1",
                    "ANTHROPIC_VERTEX_PROJECT_ID": self.project,
                    "CLOUD_ML_REGION": self.region,
                },
                {"ANTHROPIC_VERTEX_BASE_URL": f"{self.url}/v1"},
            ),
            "gemini": ({"GOOGLE_GENAI_USE_VERTEXAI": "true"}, {"GOOGLE_VERTEX_BASE_URL": self.url}),
        }[agent]
        env = self.base_env | choice | ({} if hosts else endpoints)
        if auth == "api_key":
            return env | {"GOOGLE_API_KEY": API_KEY}
        if agent == "gemini":
            env |= {"GOOGLE_CLOUD_PROJECT": self.project, "GOOGLE_CLOUD_LOCATION": self.region}
        path = self.write(f"{auth}.json", json.dumps(self._credentials(auth, hosts)))
        return env | {"GOOGLE_APPLICATION_CREDENTIALS": str(path)}

    def _credentials(self, auth, hosts):
        if auth == "user":
            return {"type": "authorized_user", "quota_project_id": self.project, **USER}
        assert auth == "service_account", auth
        return {
            "type": "service_account",
            "project_id": self.project,
            "private_key_id": "dummy-key-id",
            "private_key": _account_key().private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption()).decode(),
            "client_email": ACCOUNT,
            "token_uri": _TOKEN_URLS[0] if hosts else f"{self.url}/token",
        }

    def serve(self, call, connection):
        if f"https://{call.host or 'oauth2.googleapis.com'}{call.route}" in _TOKEN_URLS:
            return connection.send_json(self._grant(call.form))
        route = _ROUTE.fullmatch(unquote(call.route))
        if call.method != "POST" or not route or route["method"] not in _METHODS.get(route["publisher"], ()):
            raise _rejection(call, 404, "The requested URL was not found on this server.")
        call.credential = self._authenticate(call, route)
        call.region, call.model = route["location"] or "global", route["model"]
        self._authorize(call, route)
        if route["publisher"] == "anthropic":
            return self._serve_claude(call, connection)
        return self._serve_gemini(call, connection)

    def _grant(self, form):
        if form.get("grant_type") == "urn:ietf:params:oauth:grant-type:jwt-bearer":
            try:
                claims = jwt.decode(
                    form.get("assertion", ""),
                    _account_key().public_key(),
                    algorithms=["RS256"],
                    audience=_TOKEN_URLS,
                    issuer=ACCOUNT,
                    options={"require": ["exp", "iat"]},
                )
            except jwt.InvalidTokenError as error:
                raise Rejection(400, {"error": "invalid_grant", "error_description": f"Invalid JWT: {error}"}) from None
            if SCOPE not in claims.get("scope", "").split():
                raise Rejection(400, {"error": "invalid_scope", "error_description": "Invalid OAuth scope."})
        elif not {**USER, "grant_type": "refresh_token"}.items() <= form.items():
            raise Rejection(400, {"error": "invalid_grant", "error_description": "Token has been expired or revoked."})
        return {"access_token": self.issue("ya29.dummy-"), "expires_in": self.lifetime, "token_type": "Bearer"}

    def _authenticate(self, call, route):
        key = call.headers.get("x-goog-api-key") or call.query.get("key")
        if call.bearer or not key:
            if not self.is_live(call.bearer):
                raise _rejection(call, 401, "Request had invalid authentication credentials.")
            if not route["project"]:
                raise _rejection(call, 400, "Invalid resource field value in the request.")
            return call.bearer
        if key != API_KEY or route["publisher"] != "google":
            raise _rejection(call, 401, "API keys are not supported by this API. Expected OAuth2 access token.")
        return key

    def _authorize(self, call, route):
        for project in (route["project"], call.headers.get("x-goog-user-project")):
            if project not in (None, self.project):
                raise _rejection(call, 403, f"Permission denied on resource project {project}.")
        if call.host not in (None, _host_of(call.region)):
            raise _rejection(call, 400, f"The location {call.region} does not match the endpoint {call.host}.")
        if call.model in self.denied_models or route["location"] not in (None, *self.locations):
            message = f"Publisher Model `{call.model}` was not found or your project does not have access to it."
            raise _rejection(call, 404, message)

    def _serve_claude(self, call, connection):
        request = call.body
        if call.model == "count-tokens":
            return connection.send_json({"input_tokens": replies.FRESH})
        if "anthropic_version" not in request:
            raise Rejection(400, anthropic_error(400, "anthropic_version: Field required"))
        if "model" in request:
            raise Rejection(400, anthropic_error(400, "model: Extra inputs are not permitted"))
        answer = self.ask_script(call, call.model)
        # Anthropic's own errors pass through. The others come from Google's front end.
        if answer.status not in (200, 400, 529):
            return connection.send_json(_rejection(call, answer.status, answer.text).document, answer)
        reply = replies.messages_reply(answer.model or call.model.replace("@", "-"), answer)
        return connection.send_reply(reply, answer, request.get("stream"), anthropic_error)

    def _serve_gemini(self, call, connection):
        if call.route.endswith(":countTokens"):
            return connection.send_json({"totalTokens": replies.FRESH})
        answer = self.ask_script(call, call.model)
        if answer.status != 200:
            return connection.send_json(_rejection(call, answer.status, answer.text).document, answer)
        document, events = replies.gemini_reply(answer.model or call.model, answer)
        whole = events if ":stream" in call.route else document
        return connection.send_reply((whole, events), answer, call.query.get("alt") == "sse", _error)
