"""Reads a reply as it passes, for the model that wrote it and the tokens that it is billed for."""

import json
from dataclasses import dataclass, field
from decimal import Decimal
from typing import Any

from bernstein.evidence.records.money import MAX_USD, MICRO, Usage
from bernstein.evidence.records.text import one_line
from bernstein.gateway.providers.protocols import Dialect

_MAX_TOKENS = 10**10
_LAST_EVENTS = ("message_stop", "response.completed", "response.incomplete", "response.failed")


@dataclass(frozen=True)
class Item:
    """Tokens that one model's prices apply to."""

    model: str
    usage: Usage
    kinds: dict[str, int] = field(default_factory=dict)
    """How many of them are audio or images, by the price table's names."""


@dataclass(frozen=True)
class Bill:
    items: tuple[Item, ...]
    variant: dict[str, str] = field(default_factory=dict)
    """The service tier or speed, which has prices of its own."""
    regional: bool = False
    stated: Decimal | None = None
    """In micro-dollars, from an upstream that names its own charge, as OpenRouter does."""

    @property
    def usage(self) -> Usage:
        return Usage(**{name: sum(getattr(item.usage, name) for item in self.items) for name in Usage.model_fields})


@dataclass
class Meter:
    dialect: Dialect
    model: str
    """The request's, until the reply names one."""
    error: str | None = None
    error_body: bytes = b""
    output_guess: int = 0
    """In tokens, from the reply's size alone."""
    _ended: bool = False
    _failed: bool = False
    _stopped: bool = False
    _counts: dict[str, Any] = field(default_factory=dict)

    @property
    def complete(self) -> bool:
        """Whether the last counts have come."""
        return self._ended and not (self._failed and self.dialect in ("chat", "gemini"))

    def read(self, data: bytes, *, whole: bool) -> bool:
        """Takes one event of a stream, or the whole document. Returns whether it holds nothing but usage."""
        self.output_guess += len(data) // (4 if whole else 40)
        self._ended = self._ended or whole or data.strip() == b"[DONE]"
        try:
            event = json.loads(data)
        except (ValueError, RecursionError):
            return False
        # Gemini streams as one JSON array unless it is asked for events.
        for part in event if isinstance(event, list) else [event]:
            if isinstance(part, dict):
                self._note(part)
        return isinstance(event, dict) and event.get("choices") == [] and bool(event.get("usage"))

    def _note(self, event: dict[str, Any]) -> None:
        reply = _part(event, "message") or _part(event, "response") or event
        fallback = _part(_part(event, "content_block"), "to").get("model")
        if isinstance(named := fallback or reply.get("model") or reply.get("modelVersion"), str) and named:
            self.model = one_line(named.removeprefix("models/"))
        counts = _part(reply, "usage") or _part(reply, "usageMetadata")
        # Later counts are running totals, so they replace earlier ones. Some servers fill what they leave out with 0.
        for name, value in {"service_tier": reply.get("service_tier"), **counts}.items():
            if value or (value is not None and name not in self._counts):
                self._counts[name] = value
        if problem := reply.get("error") or (event.get("type") == "error" and event):
            self._failed = True
            self.error = str(problem.get("message", problem) if isinstance(problem, dict) else problem)
        choices = _parts(event, "choices") + _parts(event, "candidates")
        self._stopped |= any(choice.get("finish_reason") or choice.get("finishReason") for choice in choices)
        self._stopped |= bool(_part(event, "promptFeedback").get("blockReason"))
        self._ended |= event.get("type") in _LAST_EVENTS or (self._stopped and bool(counts))

    def bill(self) -> Bill | None:
        counts = self._counts
        if self.dialect == "messages":
            # After a compaction, an advisor's turn or a fallback, the totals leave out all but the last model's part.
            found = [_anthropic(part, self.model) for part in _parts(counts, "iterations")[:1000] or [counts]]
        else:
            found = [(_gemini if self.dialect == "gemini" else _openai)(counts, self.model)]
        items = tuple(filter(None, found))
        # No real call has an empty prompt and an empty reply. Some servers send zeros for what they do not count.
        if len(items) < len(found) or not any(item.usage.prompt or item.usage.output for item in items):
            return None
        tier, cost = counts.get("service_tier") or counts.get("serviceTier"), counts.get("cost")
        variant = {
            name: value.lower()
            for name, value in (("service_tier", tier), ("speed", counts.get("speed")))
            if isinstance(value, str)
        }
        stated = Decimal(str(cost)) * MICRO if isinstance(cost, int | float) and 0 < cost < MAX_USD / 1000 else None
        return Bill(items, variant, counts.get("inference_geo") == "us", stated)


def _part(value: dict[str, Any], name: str) -> dict[str, Any]:
    return value[name] if isinstance(value.get(name), dict) else {}


def _parts(value: dict[str, Any], name: str) -> list[dict[str, Any]]:
    return [part for part in value[name] if isinstance(part, dict)] if isinstance(value.get(name), list) else []


def _has(counts: dict[str, Any], name: str) -> bool:
    return type(counts.get(name)) is int and 0 <= counts[name] < _MAX_TOKENS


def _count(counts: dict[str, Any], name: str) -> int:
    return int(counts[name]) if _has(counts, name) else 0


def _anthropic(counts: dict[str, Any], model: str) -> Item | None:
    """Cached tokens are counted beside the input, and thinking inside the output."""
    if not (_has(counts, "input_tokens") and _has(counts, "output_tokens")):
        return None
    stored = _count(counts, "cache_creation_input_tokens")
    hour = min(stored, _count(_part(counts, "cache_creation"), "ephemeral_1h_input_tokens"))
    usage = Usage(
        input=counts["input_tokens"],
        output=counts["output_tokens"],
        cache_read=_count(counts, "cache_read_input_tokens"),
        cache_write=stored - hour,
        cache_write_1h=hour,
    )
    return Item(one_line(counts["model"]) if isinstance(counts.get("model"), str) else model, usage)


def _openai(counts: dict[str, Any], model: str) -> Item | None:
    """Cached tokens are counted inside the prompt, and reasoning inside the output."""
    asked, said = ("prompt", "completion") if "prompt_tokens" in counts else ("input", "output")
    if not (_has(counts, f"{asked}_tokens") and _has(counts, f"{said}_tokens")):
        return None
    prompt, details = counts[f"{asked}_tokens"], _part(counts, f"{asked}_tokens_details")
    read = min(prompt, _count(details, "cached_tokens") or _count(counts, "prompt_cache_hit_tokens"))
    stored = min(prompt - read, _count(details, "cache_write_tokens"))
    # Some compatible servers count reasoning in the total alone.
    output = max(counts[f"{said}_tokens"], _count(counts, "total_tokens") - prompt)
    kinds = {
        "input_audio_tokens": _count(details, "audio_tokens"),
        "output_audio_tokens": _count(_part(counts, f"{said}_tokens_details"), "audio_tokens"),
    }
    return Item(model, Usage(input=prompt - read - stored, output=output, cache_read=read, cache_write=stored), kinds)


def _gemini(counts: dict[str, Any], model: str) -> Item | None:
    """Cached tokens are counted inside the prompt, and thoughts beside the output. A count of 0 is left out."""
    if not _has(counts, "promptTokenCount"):
        return None

    def of_kind(name: str, kind: str) -> int:
        return sum(_count(part, "tokenCount") for part in _parts(counts, name) if part.get("modality") == kind)

    prompt = counts["promptTokenCount"] + _count(counts, "toolUsePromptTokenCount")
    read = min(prompt, _count(counts, "cachedContentTokenCount"))
    output = _count(counts, "candidatesTokenCount") + _count(counts, "thoughtsTokenCount")
    kinds = {
        "input_audio_tokens": of_kind("promptTokensDetails", "AUDIO"),
        "cache_audio_read_tokens": of_kind("cacheTokensDetails", "AUDIO"),
        "output_audio_tokens": of_kind("candidatesTokensDetails", "AUDIO"),
        "output_image_tokens": of_kind("candidatesTokensDetails", "IMAGE"),
    }
    output = max(output, _count(counts, "totalTokenCount") - prompt)
    return Item(model, Usage(input=prompt - read, output=output, cache_read=read), kinds)
