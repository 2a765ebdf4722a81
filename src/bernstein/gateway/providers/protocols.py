"""The routes that the gateway forwards, and what a request to each asks for."""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Literal

from bernstein.evidence.records.manifest import Provider
from bernstein.evidence.records.text import one_line

Dialect = Literal["messages", "chat", "responses", "gemini", "count"]

_ROUTES: dict[str, tuple[Provider, Dialect]] = {
    "/v1/messages": ("anthropic", "messages"),
    "/v1/messages/count_tokens": ("anthropic", "count"),
    "/v1/chat/completions": ("openai", "chat"),
    "/v1/responses": ("openai", "responses"),
    "/v1/responses/compact": ("openai", "responses"),
    "/v1/responses/input_tokens": ("openai", "count"),
}
_GEMINI_ROUTE = re.compile(
    r"/v1(?:beta|alpha)?/models/([A-Za-z0-9][A-Za-z0-9._-]{0,99}):(generateContent|streamGenerateContent|countTokens)"
)
_QUERIES = ("beta=true", "alt=sse")

# Tools that the agent itself runs. Any other type runs at the provider, where no sandbox of ours confines it.
_CLIENT_TOOLS = ("function", "custom", "namespace", "local_shell", "apply_patch", "computer")
_VERSIONED_CLIENT_TOOLS = ("bash_", "text_editor_", "memory_", "computer_", "tool_search")
_GEMINI_CLIENT_TOOLS = ("functionDeclarations", "computerUse")
# These reach the network, run another model, or read what the account keeps at the provider.
_PROVIDER_FEATURES = (
    "mcp_servers", "web_search_options", "container", "background", "prompt", "previous_response_id", "conversation",
    "thread", "fallbacks", "models", "plugins",
)  # fmt: skip
_NESTED = ("tools", "messages", "system", "content", "output", "source", "file", "image_url", "video_url", "audio_url")
_MAX_PARTS = 2_000_000
# These search the web with no tool in the request.
_SEARCHING_MODEL = re.compile(r"(^|[-/])(search|deep-research|sonar)($|-)|:online$", re.IGNORECASE)


@dataclass(frozen=True)
class Route:
    provider: Provider
    dialect: Dialect
    path: str
    query: str
    """The part of the agent's that is passed on, with its question mark."""
    model: str | None = None


@dataclass(frozen=True)
class Request:
    body: bytes
    """What goes upstream."""
    model: str
    provider_tools: tuple[str, ...] = ()
    most_output: int | None = None
    """In tokens, if the request sets a limit."""
    usage_added: bool = False


def route_of(path: str, query: str) -> Route | None:
    passed = next((f"?{part}" for part in query.split("&") if part in _QUERIES), "")
    if match := _GEMINI_ROUTE.fullmatch(path):
        return Route("gemini", "count" if match[2] == "countTokens" else "gemini", path, passed, match[1])
    return Route(*_ROUTES[path], path, passed) if path in _ROUTES else None


def _no_duplicates(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    # The provider might read the other one of two equal keys than the gate did.
    if len(mapping := dict(pairs)) != len(pairs):
        raise ValueError("a key is repeated")
    return mapping


def read_request(route: Route, body: bytes) -> Request:
    """Raises ValueError unless the body is a JSON object, and it is clear which model it is for."""
    if sum(map(body.count, (b"[", b"{", b","))) > _MAX_PARTS:
        raise ValueError(f"it has more than the limit of {_MAX_PARTS} brackets and commas")
    try:
        request = json.loads(body.decode(), object_pairs_hook=_no_duplicates)
        if not isinstance(request, dict):
            raise ValueError("it is not a JSON object")
        model = route.model or request.get("model")
        if not isinstance(model, str):
            raise ValueError("it names no model")
        tools = set(_gemini_tools(request, model) if route.model else _provider_tools(request))
    except RecursionError as error:
        raise ValueError("it is nested too deeply") from error
    tools |= {name for name in _PROVIDER_FEATURES if request.get(name) not in (None, False, [])}
    tools |= {"web_search"} if _SEARCHING_MODEL.search(model) else set()
    options = request.get("stream_options")
    options = options if isinstance(options, dict) else {}
    # A chat stream reports usage only when asked to, and an agent must not be able to spend unseen.
    add_usage = route.dialect == "chat" and bool(request.get("stream")) and options.get("include_usage") is not True
    if add_usage:
        body = json.dumps({**request, "stream_options": {**options, "include_usage": True}}).encode()
    return Request(body, one_line(model), tuple(sorted(tools))[:20], _most_output(request), add_usage)


def _most_output(request: dict[str, Any]) -> int | None:
    """The largest that any key gives, since a server may heed any one of them."""
    given = [*request.items(), *(pair for config in _at(request, "generationConfig") for pair in _pairs(config))]

    def largest(*names: str) -> int:
        return max((min(value, 10**7) for name, value in given if name in names and type(value) is int), default=0)

    limit = largest("max_tokens", "max_completion_tokens", "max_output_tokens", "maxOutputTokens")
    return limit * min(max(largest("n", "candidateCount", "best_of"), 1), 128) if limit > 0 else None


def _provider_tools(value: Any) -> Iterator[str]:
    """Walks the conversation's structure, and never a tool's schema or arguments, which are the agent's own data."""
    if isinstance(value, list):
        for item in value:
            yield from _provider_tools(item)
    elif isinstance(value, dict):
        for tool in value["tools"] if isinstance(value.get("tools"), list) else ():
            kind = str(tool.get("type") or "custom") if isinstance(tool, dict) else "malformed"
            own_shell = kind == "shell" and tool.get("environment") == {"type": "local"}
            if not (own_shell or kind in _CLIENT_TOOLS or kind.startswith(_VERSIONED_CLIENT_TOOLS)):
                yield one_line(kind, 60)
        for key in ("url", "image_url", "file_url"):
            if isinstance(value.get(key), str) and not value[key].startswith("data:"):
                yield "url_fetch"
        if value.get("file_id") or value.get("type") == "item_reference" or set(value) - {"type"} == {"id"}:
            yield "stored_item"
        for key, inner in value.items():
            if not isinstance(inner, str) and (key in _NESTED or (key == "input" and value.get("type") != "tool_use")):
                yield from _provider_tools(inner)


def _camel(name: str) -> str:
    return re.sub(r"_([a-z])", lambda match: match[1].upper(), name[:100])


def _pairs(value: Any) -> list[tuple[str, Any]]:
    """Gemini reads each key in two spellings."""
    return (
        [(_camel(key), inner) for key, inner in value.items() if inner is not None] if isinstance(value, dict) else []
    )


def _at(value: Any, *names: str) -> Iterator[Any]:
    """The items under these keys. Gemini takes one object for a list of one."""
    pending = [inner for key, inner in _pairs(value) if key in names]
    while pending:
        if isinstance(item := pending.pop(), list):
            pending += item
        else:
            yield item


def _gemini_tools(value: Any, model: str) -> Iterator[str]:
    if any(str(named).removeprefix("models/") != model for named in _at(value, "model")):
        raise ValueError("its body names another model than its path")
    for tool in _at(value, "tools"):
        yield from (one_line(key, 60) for key, _ in _pairs(tool) if key not in _GEMINI_CLIENT_TOOLS)
    yield from ("url_fetch" for _ in _at(value, "fileData"))
    yield from ("stored_item" for _ in _at(value, "cachedContent"))
    for inner in _at(value, "generateContentRequest", "contents", "systemInstruction", "parts", "functionResponse"):
        yield from _gemini_tools(inner, model)
