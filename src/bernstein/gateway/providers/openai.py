"""OpenAI's Chat Completions and Responses APIs, which most other vendors and local servers also speak."""

import re
from collections.abc import Iterable, Iterator, Mapping

from bernstein.evidence.records.environment import Endpoint
from bernstein.evidence.records.money import Usage
from bernstein.gateway.providers.bills import BillItem
from bernstein.gateway.providers.conversations import find_server_side_tools, find_unknown_blocks
from bernstein.gateway.providers.json_fields import JsonObject, has_token_count, object_at, objects_at, token_count
from bernstein.gateway.providers.protocol import MODEL_LIST, ModelProvider, Route, Vocabulary
from bernstein.gateway.providers.replies import ReplyParser
from bernstein.gateway.tools.chat import ChatFormat
from bernstein.gateway.tools.protocol import ToolFormat
from bernstein.gateway.tools.responses import ResponsesFormat

_CHAT_COMPLETIONS = "/chat/completions"
_ROUTES = (
    Route(f"/v1{_CHAT_COMPLETIONS}"),
    Route("/v1/responses"),
    Route("/v1/responses/compact", compacts=True),
    Route("/v1/responses/input_tokens", is_free=True),
    MODEL_LIST,
)
_FINAL_RESPONSE_EVENTS = ("response.completed", "response.incomplete", "response.failed")
_SECONDS_PER_UNIT = {"h": 3600, "m": 60, "s": 1, "ms": 0.001}
_HARMLESS_FIELDS = """
    audio client_metadata context_compression context_management frequency_penalty function_call functions include input
    instructions logit_bias logprobs max_completion_tokens max_output_tokens max_tokens max_tool_calls messages metadata
    modalities model moderation n parallel_tool_calls prediction presence_penalty prompt_cache_key prompt_cache_options
    prompt_cache_retention reasoning reasoning_effort response_format safety_identifier seed service_tier stop store
    stream stream_options temperature text tool_choice tools top_logprobs top_p truncation user verbosity
"""
_HARMLESS_FIELDS_OF_COMPATIBLE_SERVERS = """
    best_of cache_prompt chat_template_kwargs enable_thinking include_reasoning keep_alive min_p num_ctx provider
    repeat_penalty repetition_penalty think thinking thinking_budget top_k transforms usage
"""
_REGIONAL_HOST = re.compile(r"([a-z]{2})\.api\.openai\.com")
_BEFORE_REGIONAL_PRICES = re.compile(r"(?!gpt-(5\.([4-9]|[1-9][0-9])|[6-9]|[1-9][0-9]+\b))")
"""Matches the models from before March 2026, for which a regional endpoint costs no more."""


def _is_chat(route: Route) -> bool:
    return route.path.endswith(_CHAT_COMPLETIONS)


def _waits_in_headers(headers: Mapping[str, str], _now: float) -> Iterator[float]:
    """Yield the wait, written like `6m0s`, for each exhausted limit. Limits that were not reached are sent too."""
    for name, value in headers.items():
        is_exhausted = "-reset" in name and headers.get(name.replace("-reset", "-remaining")) == "0"
        if is_exhausted and (parts := re.findall(r"([0-9.]{1,20})(ms|[hms])", value)):
            yield sum(float(number) * _SECONDS_PER_UNIT[unit] for number, unit in parts)


def _waits_in_body(body: bytes, now: float) -> list[float]:
    return [float(reset_time) - now for reset_time in re.findall(rb'"resets_at": *([0-9]{10})\b', body)]


class OpenAI(ModelProvider):
    """OpenAI, or any server that speaks one of its two APIs."""

    name = "openai"
    default_url = "https://api.openai.com/v1"
    url_variable = "OPENAI_BASE_URL"
    base_path = "/v1"
    key_variable = "OPENAI_API_KEY"
    price_table_id = "openai"
    vocabulary = Vocabulary(
        query_parameters=(r"(api-version|client_version)=[\w.-]{1,40}",),
        request_headers=(
            *("openai-beta", "x-openai-.*", "x-client-request-id", "http-referer", "x-title"),
            *("originator", "version", "(session|thread)[-_]id", "x-codex-.*", "x-amzn-mantle-client-agent"),  # Codex's
        ),
        reply_headers=("x-request-id", "x-ratelimit-.*", "x-codex-.*", "openai-model", "x-reasoning-included"),
        server_side_features=(
            *("web_search_options", "background", "prompt", "previous_response_id", "conversation"),
            *("models", "plugins"),  # OpenRouter's
            *("search_parameters", "enable_search", "data_sources"),  # xAI's, Alibaba's and Azure's
            *("api_base", "base_url", "user_config"),  # with these, LiteLLM calls a server that the request names
        ),
        harmless_fields=(*_HARMLESS_FIELDS.split(), *_HARMLESS_FIELDS_OF_COMPATIBLE_SERVERS.split()),
        output_limit_fields=("max_tokens", "max_completion_tokens", "max_output_tokens"),
        reply_count_fields=("n", "best_of"),
        account_error_codes=(
            "insufficient_quota",
            "credit_balance_exhausted",
            r"\w*(usage|spend)_limit_exceeded",
            "usage_not_included",
            "budget_exceeded",  # LiteLLM's
            "DeploymentNotFound",  # Azure's
        ),
        status_by_error_code={
            "invalid_api_key": 401,
            "rate_limit_exceeded": 429,
            "usage_limit_reached": 429,
            "too_many_requests": 429,
            "server_error": 500,
            "server_is_overloaded": 503,
            "slow_down": 503,
        },
        oversized_request_messages=("Request too large",),
        waits_in_headers=_waits_in_headers,
        waits_in_body=_waits_in_body,
    )

    def find_route(self, path: str) -> Route | None:
        return next((route for route in _ROUTES if route.path == path), None)

    def region_of(self, host: str) -> str:
        match = _REGIONAL_HOST.fullmatch(host)
        return match[1] if match else ""

    def has_regional_surcharge(self, endpoint: Endpoint, model: str) -> bool:
        return bool(self.region_of(endpoint.host)) and not _BEFORE_REGIONAL_PRICES.match(model)

    def unknown_blocks(self, request: JsonObject) -> Iterable[str]:
        return find_unknown_blocks(request)

    def model_list_request(self, *, subscription: bool) -> tuple[str, dict[str, str]]:
        return "/v1/models", {}

    def server_side_tools(self, request: JsonObject, model: str) -> Iterable[str]:
        return find_server_side_tools(request)

    def with_usage_reporting(self, route: Route, request: JsonObject) -> JsonObject | None:
        """Ask a chat stream for its usage, which it otherwise leaves out. An agent must not be able to spend unseen."""
        options = object_at(request, "stream_options")
        if not _is_chat(route) or not request.get("stream") or options.get("include_usage") is True:
            return None
        return {**request, "stream_options": {**options, "include_usage": True}}

    def tool_format(self, route: Route) -> ToolFormat:
        return ChatFormat() if _is_chat(route) else ResponsesFormat()

    def reply_parser(self, route: Route, model: str) -> ReplyParser:
        return _ChatParser(model) if _is_chat(route) else _ResponsesParser(model)


class _ChatParser(ReplyParser):
    """Reads a chat completion, or its stream, in which the usage comes with or after the `finish_reason`."""

    _finished = False

    @property
    def complete(self) -> bool:
        """Whether the final usage has arrived. After an error, the counts so far may be too low."""
        return self._ended and not self._failed

    def _read_event(self, event: JsonObject) -> None:
        usage = object_at(event, "usage")
        self._note_model(event.get("model"))
        self._note_usage(event, usage)
        self._note_error(event, event)
        choices = objects_at(event, "choices")
        deltas = (value for choice in choices for name, value in object_at(choice, "delta").items() if name != "role")
        self.has_output |= any(deltas)
        if any(choice.get("finish_reason") for choice in choices):
            self._finished = True
        if self._finished and usage:
            self._ended = True

    def _is_usage_only(self, event: JsonObject) -> bool:
        return event.get("choices") == [] and bool(event.get("usage"))

    def _bill_items(self) -> list[BillItem | None]:
        return [_bill_item(self._usage, self.model)]


class _ResponsesParser(ReplyParser):
    """Reads a response, or its stream, whose last event repeats the whole response with its usage."""

    def _read_event(self, event: JsonObject) -> None:
        response = object_at(event, "response") or event
        self._note_model(response.get("model"))
        self._note_usage(response, object_at(response, "usage"))
        self._note_error(event, response)
        self.has_output |= str(event.get("type")).startswith("response.output_")
        if event.get("type") in _FINAL_RESPONSE_EVENTS:
            self._ended = True

    def _bill_items(self) -> list[BillItem | None]:
        return [_bill_item(self._usage, self.model)]


def _bill_item(counts: JsonObject, model: str) -> BillItem | None:
    """Convert either API's counts, in which the prompt includes cached tokens and the output includes reasoning."""
    if "prompt_tokens" in counts:
        prompt_field, output_field = "prompt_tokens", "completion_tokens"
    else:
        prompt_field, output_field = "input_tokens", "output_tokens"
    if not (has_token_count(counts, prompt_field) and has_token_count(counts, output_field)):
        return None
    prompt = counts[prompt_field]
    prompt_details = object_at(counts, f"{prompt_field}_details")
    cached = token_count(prompt_details, "cached_tokens") or token_count(counts, "prompt_cache_hit_tokens")
    cache_read = min(prompt, cached)
    cache_write = min(prompt - cache_read, token_count(prompt_details, "cache_write_tokens"))
    # Some compatible servers count reasoning only in the total.
    output = max(counts[output_field], token_count(counts, "total_tokens") - prompt)
    usage = Usage(
        input=prompt - cache_read - cache_write, output=output, cache_read=cache_read, cache_write=cache_write
    )
    media_tokens = {
        "input_audio_tokens": token_count(prompt_details, "audio_tokens"),
        "output_audio_tokens": token_count(object_at(counts, f"{output_field}_details"), "audio_tokens"),
    }
    return BillItem(model, usage, media_tokens)
