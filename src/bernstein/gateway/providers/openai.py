"""OpenAI's Chat Completions and Responses APIs, which most other vendors and local servers also speak."""

import re
from collections.abc import Iterable, Iterator, Mapping

from bernstein.evidence.records.money import Usage
from bernstein.gateway.providers.bills import BillItem
from bernstein.gateway.providers.conversations import find_server_side_tools
from bernstein.gateway.providers.json_fields import JsonObject, has_token_count, object_at, objects_at, token_count
from bernstein.gateway.providers.protocol import ModelProvider, Route, Vocabulary
from bernstein.gateway.providers.replies import ReplyParser

_CHAT_COMPLETIONS = Route("/v1/chat/completions")
_ROUTES = (
    _CHAT_COMPLETIONS,
    Route("/v1/responses"),
    Route("/v1/responses/compact"),
    Route("/v1/responses/input_tokens", only_counts_tokens=True),
)
_FINAL_RESPONSE_EVENTS = ("response.completed", "response.incomplete", "response.failed")
_SECONDS_PER_UNIT = {"h": 3600, "m": 60, "s": 1, "ms": 0.001}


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
        request_headers=("openai-beta",),
        reply_headers=("x-request-id", "x-ratelimit-.*"),
        server_side_features=(
            *("web_search_options", "background", "prompt", "previous_response_id", "conversation"),
            *("models", "plugins"),  # OpenRouter's
        ),
        output_limit_fields=("max_tokens", "max_completion_tokens", "max_output_tokens"),
        reply_count_fields=("n", "best_of"),
        account_error_codes=(
            "insufficient_quota",
            "credit_balance_exhausted",
            r"\w*(usage|spend)_limit_exceeded",
            "usage_not_included",
        ),
        oversized_request_messages=("Request too large",),
        waits_in_headers=_waits_in_headers,
        waits_in_body=_waits_in_body,
    )

    def find_route(self, path: str) -> Route | None:
        return next((route for route in _ROUTES if route.path == path), None)

    def model_list_request(self, *, subscription: bool) -> tuple[str, dict[str, str]]:
        return "/v1/models", {}

    def server_side_tools(self, request: JsonObject, model: str) -> Iterable[str]:
        return find_server_side_tools(request)

    def with_usage_reporting(self, route: Route, request: JsonObject) -> JsonObject | None:
        """Ask a chat stream for its usage, which it otherwise leaves out. An agent must not be able to spend unseen."""
        options = object_at(request, "stream_options")
        if route != _CHAT_COMPLETIONS or not request.get("stream") or options.get("include_usage") is True:
            return None
        return {**request, "stream_options": {**options, "include_usage": True}}

    def reply_parser(self, route: Route, model: str) -> ReplyParser:
        return _ChatParser(model) if route == _CHAT_COMPLETIONS else _ResponsesParser(model)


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
        if any(choice.get("finish_reason") for choice in objects_at(event, "choices")):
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
