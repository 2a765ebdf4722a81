"""Anthropic's Messages API."""

from collections.abc import Iterable, Iterator, Mapping
from datetime import datetime

from bernstein.evidence.records.money import Usage
from bernstein.gateway.providers.bills import BillItem
from bernstein.gateway.providers.conversations import find_server_side_tools, find_unknown_blocks
from bernstein.gateway.providers.json_fields import JsonObject, has_token_count, object_at, objects_at, token_count
from bernstein.gateway.providers.protocol import MODEL_LIST, ModelProvider, Route, Vocabulary
from bernstein.gateway.providers.replies import ReplyParser
from bernstein.gateway.tools.messages import MessagesFormat
from bernstein.gateway.tools.protocol import ToolFormat
from bernstein.text.display import one_line

_ROUTES = (Route("/v1/messages"), Route("/v1/messages/count_tokens", is_free=True), MODEL_LIST)
_MAX_ITERATIONS = 1000
_HARMLESS_FIELDS = """
    anthropic_beta anthropic_version cache_control compaction context_management diagnostics inference_geo max_tokens
    messages metadata model output_config output_format resumption server_timeout_minutes service_tier speed
    stop_sequences stream system temperature thinking tool_choice tools top_k top_p
"""


def _waits_in_headers(headers: Mapping[str, str], now: float) -> Iterator[float]:
    """Yield the wait for each exhausted limit. Every limit's reset time is sent, whether or not it was reached."""
    for name, value in headers.items():
        if name == "anthropic-ratelimit-unified-reset":
            if headers.get("anthropic-ratelimit-unified-status") == "rejected":
                yield float(value) - now
        elif name.startswith("anthropic-ratelimit-") and "-reset" in name:
            remaining = headers.get(name.replace("-reset", "-remaining"))
            if remaining == "0":
                yield datetime.fromisoformat(value).timestamp() - now


class Anthropic(ModelProvider):
    """Anthropic, or any server that speaks its Messages API."""

    name = "anthropic"
    default_url = "https://api.anthropic.com"
    url_variable = "ANTHROPIC_BASE_URL"
    key_variable = "ANTHROPIC_API_KEY"
    key_header = "x-api-key"
    bearer_token_variable = "ANTHROPIC_AUTH_TOKEN"  # noqa: S105 - a variable's name
    subscription_variable = "CLAUDE_CODE_OAUTH_TOKEN"
    price_table_id = "anthropic"
    vocabulary = Vocabulary(
        query_parameters=("beta=true", r"(type|maxResults|nextToken)=[\w%.~-]{1,4096}"),  # the latter are Bedrock's
        request_headers=("anthropic-.*", "x-app", "x-claude-code-.*", "x-stainless-.*", "x-amzn-bedrock-service-tier"),
        reply_headers=("request-id", "anthropic-ratelimit-.*", "x-amzn-(errortype|requestid|bedrock-.*)"),
        server_side_features=("mcp_servers", "container", "thread", "fallbacks"),
        harmless_fields=tuple(_HARMLESS_FIELDS.split()),
        output_limit_fields=("max_tokens",),
        account_error_codes=("enforced_spend_limit_reached", "billing_error"),
        account_error_messages=(
            *(
                "Your credit balance is too low",
                "You have reached your specified",
                "This organization has been disabled",
            ),
            *("The provided model identifier is invalid", "Invocation of model ID"),  # Bedrock's
        ),
        status_by_error_code={
            "authentication_error": 401,
            "rate_limit_error": 429,
            "api_error": 500,
            "timeout_error": 504,
            "overloaded_error": 529,
            # Bedrock's
            "modelTimeoutException": 408,
            "throttlingException": 429,
            "internalServerException": 500,
            "modelStreamErrorException": 500,
            "serviceUnavailableException": 503,
        },
        waits_in_headers=_waits_in_headers,
    )

    def find_route(self, path: str) -> Route | None:
        return next((route for route in _ROUTES if route.path == path), None)

    def model_list_request(self, *, subscription: bool) -> tuple[str, dict[str, str]]:
        headers = {"anthropic-version": "2023-06-01"}
        if subscription:
            headers["anthropic-beta"] = "oauth-2025-04-20"
        return "/v1/models", headers

    def server_side_tools(self, request: JsonObject, model: str) -> Iterable[str]:
        return find_server_side_tools(request)

    def unknown_blocks(self, request: JsonObject) -> Iterable[str]:
        return find_unknown_blocks(request)

    def tool_format(self, route: Route) -> ToolFormat:
        return MessagesFormat()

    def reply_parser(self, route: Route, model: str) -> ReplyParser:
        return MessagesParser(model)


class MessagesParser(ReplyParser):
    """Reads a message, or its stream: `message_start` carries the first counts, and `message_delta` the last."""

    def _read_event(self, event: JsonObject) -> None:
        message = object_at(event, "message") or event
        fallback_model = object_at(object_at(event, "content_block"), "to").get("model")
        self._note_model(fallback_model or message.get("model"))
        self._note_usage(message, object_at(message, "usage"))
        self._note_error(event, message)
        self.has_output |= event.get("type") == "content_block_delta"
        if event.get("type") == "message_stop":
            self._ended = True

    def _bill_items(self) -> list[BillItem | None]:
        # After a compaction, an advisor's turn or a fallback, the totals cover only the last model's part.
        parts = objects_at(self._usage, "iterations")[:_MAX_ITERATIONS] or [self._usage]
        return [_bill_item(counts, self.model) for counts in parts]


def _bill_item(counts: JsonObject, default_model: str) -> BillItem | None:
    """Convert Anthropic's counts, in which the input excludes cached tokens and the output includes thinking."""
    if not (has_token_count(counts, "input_tokens") and has_token_count(counts, "output_tokens")):
        return None
    cache_write = token_count(counts, "cache_creation_input_tokens")
    cache_write_1h = min(cache_write, token_count(object_at(counts, "cache_creation"), "ephemeral_1h_input_tokens"))
    usage = Usage(
        input=counts["input_tokens"],
        output=counts["output_tokens"],
        cache_read=token_count(counts, "cache_read_input_tokens"),
        cache_write=cache_write - cache_write_1h,
        cache_write_1h=cache_write_1h,
    )
    return BillItem(one_line(counts["model"]) if isinstance(counts.get("model"), str) else default_model, usage)
