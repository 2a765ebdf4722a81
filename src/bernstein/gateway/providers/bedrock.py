"""Amazon Bedrock: its own routes for Anthropic's models, and its copies of Anthropic's and OpenAI's APIs."""

import base64
import json
import re
from urllib.parse import unquote

from bernstein.evidence.records.environment import UNKNOWN_REGION
from bernstein.gateway.providers.anthropic import Anthropic, MessagesParser
from bernstein.gateway.providers.event_stream import AwsEventStream
from bernstein.gateway.providers.json_fields import JsonObject, object_at
from bernstein.gateway.providers.openai import OpenAI
from bernstein.gateway.providers.protocol import ModelProvider, Route
from bernstein.gateway.providers.replies import ReplyParser, StreamFraming

_HOST = re.compile(
    r"(?:vpce-[\w-]+\.)?bedrock(?:-runtime|-mantle)?(?:-fips)?\.([a-z0-9-]+)\.(?:(?:vpce\.)?amazonaws\.com|api\.aws)"
)
_SEGMENT = r"[A-Za-z0-9](?:[A-Za-z0-9._:\[\]-]|%3A|%2F|%5B|%5D){0,500}"
_MODEL_ROUTE = re.compile(rf"/model/({_SEGMENT})/(invoke|invoke-with-response-stream|count-tokens)", re.IGNORECASE)
_PROFILE_ROUTE = re.compile(rf"/inference-profiles(/{_SEGMENT})?", re.IGNORECASE)
_MODEL_ID = re.compile(
    r"(?:arn:[\w-]+:bedrock:[\w-]*:[0-9]*:(?:inference-profile|foundation-model)/)?"
    r"(?P<id>(?:(?P<area>[a-z-]+)\.)?(?:anthropic|openai)\.(?P<name>.+?)(?:-v[0-9]+(?::[0-9]+)?)?)"
)
"""A model's id, such as `eu.anthropic.claude-haiku-4-5-20251001-v1:0`, by itself or in an ARN."""


class _OnBedrock(ModelProvider):
    """What all of Bedrock's APIs share: its names for models, and their prices."""

    cloud = "bedrock"
    default_url = "https://bedrock-runtime.us-east-1.amazonaws.com"
    price_table_id = "aws"
    set_up_error_statuses = (403, 404)

    def region_of(self, host: str) -> str:
        match = _HOST.fullmatch(host)
        return match[1] if match else ""

    def routed_to(self, model: str) -> str:
        if match := _MODEL_ID.fullmatch(model):
            return match["area"] or ""
        # An application's inference profile, or any other name, may stand for a profile that spans regions.
        return "" if ":provisioned-model/" in model or not model else UNKNOWN_REGION

    def plain_model_name(self, model: str) -> str:
        match = _MODEL_ID.fullmatch(model)
        return match["name"] if match else model

    def priced_names(self, requested: str, answered: str) -> tuple[str, ...]:
        """The reply names the model as its maker does, which leaves out the area on which the price depends."""
        match = _MODEL_ID.fullmatch(requested)
        if match is None:
            return (requested, answered)
        is_same_model = self.plain_model_name(answered).startswith(match["name"])
        return (match["id"], answered) if is_same_model else (answered, match["id"])


class Bedrock(_OnBedrock, Anthropic):
    """InvokeModel, with a body in Anthropic's format."""

    def find_route(self, path: str) -> Route | None:
        match = _MODEL_ROUTE.fullmatch(path)
        if match is None or ".." in path:
            return None
        return Route(path, is_free=match[2] == "count-tokens", model=unquote(match[1]))

    def model_request_in(self, route: Route, body: JsonObject) -> JsonObject:
        if not route.is_free:
            return body
        request = json.loads(base64.b64decode(str(object_at(object_at(body, "input"), "invokeModel").get("body"))))
        if not isinstance(request, dict):
            raise ValueError("it has no request to count the tokens of")
        return request

    def reply_parser(self, route: Route, model: str) -> ReplyParser:
        return _InvokeParser(model)


class BedrockProfiles(_OnBedrock, Anthropic):
    """The list of an account's inference profiles, from which Claude Code picks the ids of its models."""

    def find_route(self, path: str) -> Route | None:
        is_route = _PROFILE_ROUTE.fullmatch(path) and ".." not in path
        return Route(path, is_free=True, model="", method="GET") if is_route else None


class BedrockMessages(_OnBedrock, Anthropic):
    """Anthropic's Messages API, as Bedrock's Mantle endpoint serves it."""


class BedrockResponses(_OnBedrock, OpenAI):
    """OpenAI's APIs, as Bedrock serves them."""


class _InvokeParser(MessagesParser):
    def framing(self, content_type: str) -> StreamFraming | None:
        is_binary = content_type.lower().startswith("application/vnd.amazon.eventstream")
        return AwsEventStream() if is_binary else super().framing(content_type)
