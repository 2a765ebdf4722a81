"""Google's Gemini API."""

import re
from collections.abc import Iterable, Iterator
from typing import Any

from bernstein.evidence.records.money import Usage
from bernstein.gateway.providers.bills import BillItem
from bernstein.gateway.providers.json_fields import JsonObject, has_token_count, object_at, objects_at, token_count
from bernstein.gateway.providers.protocol import ModelProvider, Route, Vocabulary
from bernstein.gateway.providers.replies import ReplyParser
from bernstein.gateway.tools.generate_content import GenerateContentFormat
from bernstein.gateway.tools.protocol import ToolFormat
from bernstein.text.display import one_line

MODEL_PATH = (
    r"/models/(?P<model>[A-Za-z0-9][A-Za-z0-9._-]{0,99}):(?P<method>generateContent|streamGenerateContent|countTokens)"
)
_HARMLESS_FIELDS = """
    contents generateContentRequest generationConfig labels model safetySettings serviceTier systemInstruction
    toolConfig tools
"""
_PLAIN_PARTS = """
    functionCall functionResponse inlineData mediaResolution partMetadata text thought thoughtSignature videoMetadata
"""
_CLIENT_TOOLS = ("functionDeclarations", "computerUse")
"""The tools that the agent itself runs, inside its sandbox. Any other runs at the provider."""
_STRUCTURE_FIELDS = ("generateContentRequest", "contents", "systemInstruction", "parts", "functionResponse")


def _fields(value: Any) -> list[tuple[str, Any]]:
    """Return an object's fields that are not null, with their names in camel case. Gemini also reads snake case."""
    if not isinstance(value, dict):
        return []
    return [(_camel_case(name), child) for name, child in value.items() if child is not None]


def _camel_case(name: str) -> str:
    return re.sub(r"_([a-z])", lambda match: match[1].upper(), name[:100])


def _items_at(value: Any, *names: str) -> Iterator[Any]:
    """Yield the items in these fields, flattening lists. Gemini accepts one object in place of a list of one."""
    pending = [child for name, child in _fields(value) if name in names]
    while pending:
        item = pending.pop()
        if isinstance(item, list):
            pending += item
        else:
            yield item


def _generation_options(request: JsonObject) -> list[tuple[str, Any]]:
    return [option for config in _items_at(request, "generationConfig") for option in _fields(config)]


def _waits_in_body(body: bytes, _now: float) -> Iterable[float]:
    return map(float, re.findall(rb'"retryDelay": *"([0-9.]{1,20})s"', body))


class Gemini(ModelProvider):
    """Google's Gemini API, whose routes name the model in the path."""

    name = "gemini"
    default_url = "https://generativelanguage.googleapis.com"
    url_variable = "GOOGLE_GEMINI_BASE_URL"
    key_variable = "GEMINI_API_KEY"
    key_header = "x-goog-api-key"
    price_table_id = "google"
    _route = re.compile(r"/v1(?:beta|alpha)?" + MODEL_PATH)
    vocabulary = Vocabulary(
        query_parameters=("alt=sse",),
        request_headers=("x-goog-api-client", "x-vertex-ai-llm-.*"),
        harmless_fields=(
            *_HARMLESS_FIELDS.split(),
            *re.sub("[A-Z]", lambda capital: f"_{capital[0].lower()}", _HARMLESS_FIELDS).split(),
        ),
        output_limit_fields=("maxOutputTokens",),
        reply_count_fields=("candidateCount",),
        nested_options=_generation_options,
        account_error_codes=("API_KEY_INVALID", r"[\w-]*(PerDay|Daily)[\w-]*"),
        waits_in_body=_waits_in_body,
    )

    def find_route(self, path: str) -> Route | None:
        match = self._route.fullmatch(path)
        if match is None:
            return None
        return Route(path, is_free=match["method"] == "countTokens", model=match["model"])

    def model_list_request(self, *, subscription: bool) -> tuple[str, dict[str, str]]:
        return "/v1beta/models", {}

    def server_side_tools(self, request: JsonObject, model: str) -> Iterator[str]:
        if any(str(name).removeprefix("models/") != model for name in _items_at(request, "model")):
            raise ValueError("its body names another model than its path")
        for tool in _items_at(request, "tools"):
            yield from (one_line(name, 60) for name, _ in _fields(tool) if name not in _CLIENT_TOOLS)
        yield from ("url_fetch" for _ in _items_at(request, "fileData"))
        yield from ("stored_item" for _ in _items_at(request, "cachedContent"))
        for part in _items_at(request, *_STRUCTURE_FIELDS):
            yield from self.server_side_tools(part, model)

    def unknown_blocks(self, request: JsonObject) -> Iterator[str]:
        known = _PLAIN_PARTS.split()
        for content in _items_at(request, "contents", "systemInstruction"):
            yield from (name for part in _items_at(content, "parts") for name, _ in _fields(part) if name not in known)

    def tool_format(self, route: Route) -> ToolFormat:
        return GenerateContentFormat()

    def reply_parser(self, route: Route, model: str) -> ReplyParser:
        return _GenerateContentParser(model)


class _GenerateContentParser(ReplyParser):
    """Reads a reply, or its stream, which has no end marker: the last event has a `finishReason` and the usage."""

    _finished = False

    @property
    def complete(self) -> bool:
        """Whether the final usage has arrived. After an error, the counts so far may be too low."""
        return self._ended and not self._failed

    def _read_event(self, event: JsonObject) -> None:
        # A server may wrap each event in a `response`.
        reply = object_at(event, "response") or event
        usage = object_at(reply, "usageMetadata")
        self._note_model(reply.get("model") or reply.get("modelVersion"))
        self._note_usage(reply, usage)
        self._note_error(event, reply)
        is_blocked = object_at(reply, "promptFeedback").get("blockReason")
        candidates = objects_at(reply, "candidates")
        self.has_output |= bool(candidates)
        if is_blocked or any(candidate.get("finishReason") for candidate in candidates):
            self._finished = True
        if self._finished and usage:
            self._ended = True

    def _bill_items(self) -> list[BillItem | None]:
        return [_bill_item(self._usage, self.model)]


def _bill_item(counts: JsonObject, model: str) -> BillItem | None:
    """Convert Gemini's counts, in which the prompt includes cached tokens and the output excludes thoughts.

    Gemini leaves out any count that is 0.
    """
    if not has_token_count(counts, "promptTokenCount"):
        return None

    def tokens_of_modality(field: str, modality: str) -> int:
        parts = objects_at(counts, field)
        return sum(token_count(part, "tokenCount") for part in parts if part.get("modality") == modality)

    prompt = counts["promptTokenCount"] + token_count(counts, "toolUsePromptTokenCount")
    cache_read = min(prompt, token_count(counts, "cachedContentTokenCount"))
    output = token_count(counts, "candidatesTokenCount") + token_count(counts, "thoughtsTokenCount")
    output = max(output, token_count(counts, "totalTokenCount") - prompt)
    media_tokens = {
        "input_audio_tokens": tokens_of_modality("promptTokensDetails", "AUDIO"),
        "cache_audio_read_tokens": tokens_of_modality("cacheTokensDetails", "AUDIO"),
        "output_audio_tokens": tokens_of_modality("candidatesTokensDetails", "AUDIO"),
        "output_image_tokens": tokens_of_modality("candidatesTokensDetails", "IMAGE"),
    }
    return BillItem(model, Usage(input=prompt - cache_read, output=output, cache_read=cache_read), media_tokens)
