"""Google's Code Assist API, which Gemini CLI calls when its user has logged in."""

from bernstein.gateway.providers.gemini import Gemini
from bernstein.gateway.providers.json_fields import JsonObject, object_at
from bernstein.gateway.providers.protocol import Route

_ACCOUNT_QUESTIONS = ("loadCodeAssist", "retrieveUserQuota", "listExperiments", "fetchAdminControls")
_ROUTES = (
    Route("/v1internal:generateContent"),
    Route("/v1internal:streamGenerateContent"),
    Route("/v1internal:countTokens", is_free=True),
    *(Route(f"/v1internal:{method}", is_free=True, model="") for method in _ACCOUNT_QUESTIONS),
)
_ENVELOPE_FIELDS = ("project", "user_prompt_id", "request", "session_id", "enabled_credit_types")


class CodeAssist(Gemini):
    """Gemini's requests and replies, each inside an envelope. No route here changes the user's account."""

    default_url = "https://cloudcode-pa.googleapis.com"

    def find_route(self, path: str) -> Route | None:
        return next((route for route in _ROUTES if route.path == path), None)

    def model_request_in(self, route: Route, body: JsonObject) -> JsonObject:
        if route.model == "":
            return {}
        request = object_at(body, "request")
        if request.keys() & body.keys():
            raise ValueError("a field is both in the request and in its envelope")
        merged = {name: value for name, value in (body | request).items() if name not in _ENVELOPE_FIELDS}
        return merged | {"model": str(merged.get("model", "")).removeprefix("models/")}
