"""What the gateway must understand of each model API: its routes, what a request asks for, and what a reply used."""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, Literal

from bernstein.model.money import Usage
from bernstein.model.spec import Provider
from bernstein.model.text import one_line

Dialect = Literal["messages", "count", "chat", "responses"]

ROUTES: dict[str, tuple[Provider, Dialect]] = {
    "/v1/messages": ("anthropic", "messages"),
    "/v1/messages/count_tokens": ("anthropic", "count"),
    "/v1/chat/completions": ("openai", "chat"),
    "/v1/responses": ("openai", "responses"),
}

# Tools that the agent itself runs. Any other type runs at the provider, where no sandbox of ours confines it.
_CLIENT_TOOLS = ("function", "custom", "namespace", "local_shell", "apply_patch")
_VERSIONED_CLIENT_TOOLS = ("bash_", "text_editor_", "memory_", "computer_", "tool_search")
_PROVIDER_FEATURES = ("mcp_servers", "web_search_options", "container", "background", "prompt")
_MAX_TOKENS = 10**10
_MAX_PARTS = 2_000_000
# These search the web with no tool in the request.
_SEARCHING_MODEL = re.compile(r"(^|[-/])(search|deep-research|sonar)($|-)|:online$", re.IGNORECASE)


@dataclass(frozen=True)
class Request:
    body: bytes
    """What goes upstream."""
    model: str
    provider_tools: tuple[str, ...]
    usage_added: bool = False


def _no_duplicates(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    # The provider might read the other one of two equal keys than the gate did.
    if len(mapping := dict(pairs)) != len(pairs):
        raise ValueError("a key is repeated")
    return mapping


def read_request(dialect: Dialect, body: bytes) -> Request:
    """Raises ValueError unless the body is a JSON object that names its model."""
    if sum(map(body.count, (b"[", b"{", b","))) > _MAX_PARTS:
        raise ValueError(f"it has more than the limit of {_MAX_PARTS} brackets and commas")
    try:
        request = json.loads(body.decode(), object_pairs_hook=_no_duplicates)
        if not isinstance(request, dict) or not isinstance(request.get("model"), str):
            raise ValueError("it names no model")
        tools = {
            *_provider_tools(request),
            *(name for name in _PROVIDER_FEATURES if request.get(name) not in (None, False, [])),
        }
    except RecursionError as error:
        raise ValueError("it is nested too deeply") from error
    tools |= {"web_search"} if _SEARCHING_MODEL.search(request["model"]) else set()
    options = request.get("stream_options")
    options = options if isinstance(options, dict) else {}
    # A chat stream reports usage only when asked to, and an agent must not be able to spend unseen.
    add_usage = dialect == "chat" and bool(request.get("stream")) and options.get("include_usage") is not True
    if add_usage:
        body = json.dumps({**request, "stream_options": {**options, "include_usage": True}}).encode()
    return Request(body, one_line(request["model"]), tuple(sorted(tools))[:20], add_usage)


def _provider_tools(value: Any) -> Iterator[str]:
    """Walks the conversation's structure, and never a tool's schema or arguments, which are the agent's own data."""
    if isinstance(value, list):
        for item in value:
            yield from _provider_tools(item)
    elif isinstance(value, dict):
        for tool in value["tools"] if isinstance(value.get("tools"), list) else ():
            kind = str(tool.get("type") or "custom") if isinstance(tool, dict) else "malformed"
            if kind not in _CLIENT_TOOLS and not kind.startswith(_VERSIONED_CLIENT_TOOLS):
                yield one_line(kind, 60)
        for key in ("url", "image_url", "file_url"):
            if isinstance(value.get(key), str) and not value[key].startswith("data:"):
                yield "url_fetch"
        own = (
            "tools",
            "messages",
            "system",
            "content",
            "output",
            "source",
            "file",
            "image_url",
            "video_url",
            "audio_url",
        )
        for key in own if value.get("type") == "tool_use" else (*own, "input"):
            yield from _provider_tools(value.get(key))


@dataclass
class Meter:
    """Reads a reply as it passes: each event of a stream, or the one document."""

    dialect: Dialect
    model: str | None = None
    complete: bool = False
    error: str | None = None
    _counts: dict[str, Any] = field(default_factory=dict)

    def read(self, data: bytes, *, whole: bool) -> bool:
        """Returns whether this is an event that holds nothing but usage."""
        if data.strip() == b"[DONE]":
            self.complete = True
        try:
            event = json.loads(data)
        except (ValueError, RecursionError):
            return False
        if not isinstance(event, dict):
            return False
        inner = event.get("message") or event.get("response")
        reply = inner if isinstance(inner, dict) else event
        if isinstance(reply.get("model"), str) and reply["model"]:
            self.model = one_line(reply["model"])
        if isinstance(reply.get("usage"), dict):
            # Anthropic's later counts are running totals, so they replace the earlier ones.
            self._counts |= {name: count for name, count in reply["usage"].items() if count is not None}
        if problem := reply.get("error") or (event.get("type") == "error" and event):
            self.error = str(problem.get("message", problem) if isinstance(problem, dict) else problem)
        last = ("message_stop", "response.completed", "response.incomplete", "response.failed")
        self.complete = self.complete or whole or event.get("type") in last
        return event.get("choices") == [] and bool(event.get("usage"))

    def usage(self) -> Usage | None:
        counts = self._counts
        prompt, output = ("prompt", "completion") if self.dialect == "chat" else ("input", "output")
        total, written = _count(counts, f"{prompt}_tokens"), _count(counts, f"{output}_tokens")
        if total is None or written is None:
            return None
        if self.dialect == "messages":
            stored = _count(counts, "cache_creation_input_tokens") or 0
            hour = min(stored, _count(counts.get("cache_creation"), "ephemeral_1h_input_tokens") or 0)
            read = _count(counts, "cache_read_input_tokens") or 0
            return Usage(input=total, output=written, cache_read=read, cache_write=stored - hour, cache_write_1h=hour)
        # OpenAI counts cached tokens inside the prompt's total, and reasoning tokens inside the output's.
        read = min(total, _count(counts.get(f"{prompt}_tokens_details"), "cached_tokens") or 0)
        return Usage(input=total - read, output=written, cache_read=read)


def _count(counts: Any, name: str) -> int | None:
    value = counts.get(name) if isinstance(counts, dict) else None
    return value if type(value) is int and 0 <= value < _MAX_TOKENS else None
