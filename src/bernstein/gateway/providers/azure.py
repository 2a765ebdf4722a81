"""Microsoft's cloud: Azure OpenAI, and Anthropic's models in Foundry."""

import re
from dataclasses import replace
from urllib.parse import quote

from bernstein.gateway.providers.anthropic import Anthropic
from bernstein.gateway.providers.openai import OpenAI
from bernstein.gateway.providers.protocol import ModelProvider, Route

_HOST = re.compile(r".+\.(openai|cognitiveservices|services\.ai|api\.cognitive)\.(azure|microsoft)\.(com|us|cn)")
_DEPLOYMENT_ROUTE = re.compile(r"/openai/deployments/([A-Za-z0-9][\w.-]{0,99})/chat/completions", re.ASCII)


def is_azure_host(host: str) -> bool:
    """Return whether this is the host of a resource in Azure that serves models."""
    return _HOST.fullmatch(host) is not None


class _OnAzure(ModelProvider):
    """What Azure's APIs share. A request names a deployment, and the reply names the model behind it."""

    cloud = "azure"
    default_url = "https://RESOURCE.openai.azure.com"
    price_table_id = "azure"
    set_up_error_statuses = (403, 404)


class Foundry(_OnAzure, Anthropic):
    """Anthropic's Messages API, as Microsoft Foundry serves it."""


class AzureBaseUrl(_OnAzure, OpenAI):
    """OpenAI's APIs below a base URL that the user has written out, such as one that ends in `/openai/v1`."""


class AzureResource(_OnAzure, OpenAI):
    """OpenAI's APIs below a resource's endpoint. An agent may use OpenAI's paths or Azure's own."""

    def __init__(self, *, is_dated: bool) -> None:
        """`is_dated` means that calls carry a dated `api-version`, whose paths differ from those of `v1`."""
        self._is_dated = is_dated

    def find_route(self, path: str) -> Route | None:
        if deployment := _DEPLOYMENT_ROUTE.fullmatch(path):
            return Route(path, model=deployment[1])
        route = super().find_route(re.sub(r"^/openai(/v1)?/", "/v1/", path))
        return replace(route, path=path) if route else None

    def deployed_name(self, model: str) -> str:
        """Aider and opencode name a deployment `azure/NAME`."""
        return model.removeprefix("azure/")

    def upstream_path(self, route: Route, model: str) -> str:
        if route.path.startswith("/openai/"):
            return route.path
        path = route.path.removeprefix("/v1")
        if not self._is_dated:
            return f"/openai/v1{path}"
        if path == "/chat/completions":
            # A name of dots alone would be a step in the path.
            return f"/openai/deployments/{quote(model.lstrip('.'), safe='')}{path}"
        return f"/openai{path}"
