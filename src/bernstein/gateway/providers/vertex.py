"""Google Vertex AI, for Anthropic's models and for Google's own."""

import re

from bernstein.evidence.records.environment import Endpoint
from bernstein.gateway.providers.anthropic import Anthropic
from bernstein.gateway.providers.gemini import MODEL_PATH, Gemini
from bernstein.gateway.providers.protocol import ModelProvider, Route

_HAS_REGIONAL_PRICE = re.compile(r"claude-[a-z]+-(4-[5-9]|[5-9])(?![0-9])|gemini-[3-9]")
"""The models that cost more at any endpoint but the global one."""


def vertex_origin(location: str) -> str:
    """Return the address of Vertex AI for a region, for a group of regions such as `eu`, or for `global`."""
    if location == "global":
        return "https://aiplatform.googleapis.com"
    if location in ("us", "eu"):
        return f"https://aiplatform.{location}.rep.googleapis.com"
    return f"https://{location}-aiplatform.googleapis.com"


class _OnVertex(ModelProvider):
    """What both of Vertex AI's APIs share. An agent reaches only the user's own project and location."""

    cloud = "vertex"
    default_url = vertex_origin("global")
    price_table_id = "google"
    set_up_error_statuses = (403, 404)

    def __init__(self, project: str, location: str) -> None:
        """With an API key there is no project, and the location is `global`."""
        self._location = location
        self._place = f"/projects/{project}/locations/{location}" if project else ""

    def region_of(self, host: str) -> str:
        return next((place for place in ("global", self._location) if vertex_origin(place) == f"https://{host}"), "")

    def plain_model_name(self, model: str) -> str:
        return model.replace("@", "-")

    def has_regional_surcharge(self, endpoint: Endpoint, model: str) -> bool:
        return self._location != "global" and _HAS_REGIONAL_PRICE.match(model) is not None


class VertexClaude(_OnVertex, Anthropic):
    """`rawPredict`, with a body in Anthropic's format."""

    base_path = "/v1"

    def find_route(self, path: str) -> Route | None:
        models = rf"/v1{re.escape(self._place)}/publishers/anthropic/models"
        match = re.fullmatch(rf"{models}/([a-z0-9][\w.@-]{{0,99}}):(rawPredict|streamRawPredict)", path, re.ASCII)
        if match is None:
            return None
        return Route(path, is_free=True) if match[1] == "count-tokens" else Route(path, model=match[1])


class VertexGemini(_OnVertex, Gemini):
    """`generateContent`. An agent that believes it has an API key names no project, so the gateway adds the user's."""

    _route = re.compile(r"/v1(?:beta1?)?(?:/publishers/google)?" + MODEL_PATH)

    def upstream_path(self, route: Route, model: str) -> str:
        version = "v1" if route.path.startswith("/v1/") else "v1beta1"
        return f"/{version}{self._place}/publishers/google/models/{route.path.rpartition('/')[2]}"
