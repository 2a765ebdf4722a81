"""One Azure resource with OpenAI's and Anthropic's models, and the token endpoint of its Entra tenant."""

import re
from urllib.parse import unquote

from bernstein.features.conformance import replies
from tests.support.clouds.server import Cloud, Rejection, anthropic_error, openai_error

RESOURCE = "dummy-resource"
API_KEY = "dummy-azure-api-key-0123456789"
API_VERSION = "2025-04-01-preview"
TENANT = "11111111-1111-1111-1111-111111111111"
CLIENT_ID = "22222222-2222-2222-2222-222222222222"
CLIENT_SECRET = "dummy-entra-client-secret-0123456789"
SCOPES = ("https://cognitiveservices.azure.com/.default", "https://ai.azure.com/.default")

_LOGIN_HOST = "login.microsoftonline.com"
_VERSIONED = re.compile(r"/openai/(?:responses|deployments/([^/]+)/chat/completions)")
_OPENAI_V1 = ("/openai/v1/responses", "/openai/v1/chat/completions")
_ANTHROPIC = ("/anthropic/v1/messages", "/anthropic/v1/messages/count_tokens")
# A chat stream starts with the content filter's verdict on the prompt, which names no model.
_FILTER_CHUNK = {
    "id": "",
    "object": "",
    "created": 0,
    "model": "",
    "choices": [],
    "prompt_filter_results": [{"prompt_index": 0, "content_filter_results": {}}],
}


def _rejection(status, message, code=None):
    return Rejection(status, {"error": {"code": code or str(status), "message": message}})


class Azure(Cloud):
    """Entra is reachable only through the proxy, because its libraries insist on TLS and on a host that they know."""

    HOSTS = rf"{RESOURCE}\.(openai|services\.ai|cognitiveservices)\.azure\.com|{re.escape(_LOGIN_HOST)}"

    def __init__(self, folder, region="Sweden Central"):
        self.region = region
        """What the header `x-ms-region` says. No variable or host name has the region."""
        self.deployments = {"team-gpt": "gpt-5.5", "team-claude": "claude-sonnet-4-6"}
        """The model behind each deployment. One that starts with `gpt-` or `claude-` is taken to be named after it."""
        self.responses_name_deployment = False
        """Have the Responses API name the deployment, as Azure is reported to. `x-ms-served-model` has the model."""
        self._scopes = {}
        super().__init__(folder)

    def env(self, agent="codex", auth="api_key", hosts=False):
        """Return the variables for `claude`, `codex`, `codex-versioned`, `litellm` or `sdk` (OpenAI's).

        `auth` is `api_key`, `token` (an Entra token that is already issued) or `entra` (a client secret). Codex cannot
        use a client secret itself.
        """
        endpoint = f"https://{RESOURCE}.openai.azure.com" if hosts else self.url
        key_variable, token_variable = "AZURE_OPENAI_API_KEY", "AZURE_OPENAI_AD_TOKEN"
        if agent == "claude":
            key_variable, token_variable = "ANTHROPIC_FOUNDRY_API_KEY", "ANTHROPIC_FOUNDRY_AUTH_TOKEN"
            address = {"ANTHROPIC_FOUNDRY_BASE_URL": f"{self.url}/anthropic"}
            env = {"CLAUDE_CODE_USE_FOUNDRY": "1", **({"ANTHROPIC_FOUNDRY_RESOURCE": RESOURCE} if hosts else address)}
        elif agent == "litellm":
            key_variable, token_variable = "AZURE_API_KEY", "AZURE_AD_TOKEN"
            env = {"AZURE_API_BASE": endpoint, "AZURE_API_VERSION": API_VERSION}
        elif agent == "sdk":
            env = {"AZURE_OPENAI_ENDPOINT": endpoint, "OPENAI_API_VERSION": API_VERSION}
        else:
            address = {
                "codex": f'base_url = "{endpoint}/openai/v1"',
                "codex-versioned": f'base_url = "{endpoint}/openai"\nquery_params.api-version = "{API_VERSION}"',
            }[agent]
            variable = token_variable if auth == "token" else key_variable
            provider = f'name = "Azure OpenAI"\n{address}\nenv_key = "{variable}"\nwire_api = "responses"\n'
            env = self.codex_home(f'model_provider = "azure"\n[model_providers.azure]\n{provider}')
        if auth == "token":
            return self.base_env | env | {token_variable: self._issue_for(SCOPES[0])}
        credentials = {
            "api_key": {key_variable: API_KEY},
            "entra": {"AZURE_TENANT_ID": TENANT, "AZURE_CLIENT_ID": CLIENT_ID, "AZURE_CLIENT_SECRET": CLIENT_SECRET},
        }[auth]
        return self.base_env | env | credentials

    def _issue_for(self, scope):
        token = self.issue("dummy-entra-token-")
        self._scopes[token] = scope
        return token

    def serve(self, call, connection):
        if call.host == _LOGIN_HOST:
            return connection.send_json(self._serve_entra(call))
        call.credential, call.region = self._authenticate(call), self.region
        if call.method == "GET" and call.route in ("/openai/models", "/openai/v1/models"):
            models = [{"id": model, "object": "model"} for model in self.deployments.values()]
            return connection.send_json({"object": "list", "data": models})
        versioned = _VERSIONED.fullmatch(call.route)
        known = (versioned and call.query.get("api-version")) or call.route in _OPENAI_V1 + _ANTHROPIC
        if call.method != "POST" or not known:
            raise _rejection(404, "Resource not found")
        call.model = unquote(versioned[1]) if versioned and versioned[1] else call.body.get("model", "")
        model = self.deployments.get(call.model, call.model)
        family = "claude-" if call.route in _ANTHROPIC else "gpt-"
        if call.model in self.denied_models or not (call.model in self.deployments or model.startswith(family)):
            raise _rejection(404, "The API deployment for this resource does not exist.", "DeploymentNotFound")
        if call.route.endswith("/count_tokens"):
            return connection.send_json({"input_tokens": replies.FRESH})
        return self._serve_model(call, connection, model)

    def _serve_entra(self, call):
        authority = f"https://{_LOGIN_HOST}/{TENANT}"
        if call.route == f"/{TENANT}/v2.0/.well-known/openid-configuration":
            return {
                "issuer": f"{authority}/v2.0",
                "authorization_endpoint": f"{authority}/oauth2/v2.0/authorize",
                "token_endpoint": f"{authority}/oauth2/v2.0/token",
            }
        if call.route == "/common/discovery/instance":
            return {"metadata": [{"aliases": [_LOGIN_HOST]}]}
        if call.route != f"/{TENANT}/oauth2/v2.0/token":
            raise Rejection(400, {"error": "invalid_tenant", "error_description": "AADSTS90002: Tenant not found."})
        expected = {"grant_type": "client_credentials", "client_id": CLIENT_ID, "client_secret": CLIENT_SECRET}
        if not expected.items() <= call.form.items():
            description = "AADSTS7000215: Invalid client secret provided."
            raise Rejection(401, {"error": "invalid_client", "error_description": description})
        token = self._issue_for(call.form.get("scope"))
        return {"token_type": "Bearer", "expires_in": self.lifetime, "access_token": token}

    def _authenticate(self, call):
        key = call.headers.get("x-api-key" if call.route in _ANTHROPIC else "api-key")
        if key is None and call.bearer not in (None, API_KEY):
            if self.is_live(call.bearer) and self._scopes.get(call.bearer) in SCOPES:
                return call.bearer
            message = "Unauthorized. Access token is missing, invalid, audience is incorrect, or have expired."
            raise Rejection(401, {"statusCode": 401, "message": message})
        if (key or call.bearer) != API_KEY:
            raise _rejection(401, "Access denied due to invalid subscription key or wrong API endpoint.")
        return API_KEY

    def _serve_model(self, call, connection, model):
        answer, request = self.ask_script(call, model), call.body
        model = answer.model or model
        headers, render_error = {"x-ms-region": self.region}, openai_error
        if call.route in _ANTHROPIC:
            reply, render_error = replies.messages_reply(model, answer), anthropic_error
        elif call.route.endswith("/responses"):
            headers["x-ms-served-model"] = model
            reply = replies.responses_reply(call.model if self.responses_name_deployment else model, answer)
        else:
            document, events = replies.chat_reply(model, answer, request)
            reply = document, [_FILTER_CHUNK, *events]
        connection.send_reply(reply, answer, request.get("stream"), render_error, headers)
