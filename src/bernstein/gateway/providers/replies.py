"""The base of each provider's reply parser, which learns the model, the usage and any error as a reply passes."""

import abc
import json
from collections.abc import Mapping
from decimal import Decimal
from typing import Protocol

from bernstein.evidence.records.money import MAX_USD, MICRO
from bernstein.gateway.providers.bills import Bill, BillItem
from bernstein.gateway.providers.json_fields import JsonObject, object_at
from bernstein.gateway.providers.sse import ServerSentEvents
from bernstein.text.display import one_line

_BYTES_PER_TOKEN = 4
_STREAMED_BYTES_PER_TOKEN = 40
"""A stream wraps every few tokens in an event of their own."""


def _micro_usd(cost: object) -> Decimal | None:
    """Return a cost in dollars that a server states, or None if it is not plausible."""
    is_plausible = isinstance(cost, int | float) and 0 < cost < MAX_USD / 1000
    return Decimal(str(cost)) * MICRO if is_plausible else None


class StreamFraming(Protocol):
    """How a streamed reply is cut into frames, each of which the gateway can pass on or hold back by itself."""

    def take_frames(self, pending: bytearray, new_bytes: int) -> list[bytes]:
        """Remove and return the whole frames at the start of `pending`, whose last `new_bytes` have just arrived."""

    def payload(self, frame: bytes) -> bytes:
        """Return the JSON that a frame carries."""

    def with_payload(self, frame: bytes, payload: bytes) -> bytes:
        """Return the frame with this JSON in place of its own."""

    def keep_alive(self, event: bytes) -> bytes:
        """Return a frame that says what this server-sent event says."""

    def can_be_edited(self) -> bool:
        """Return whether a frame stays valid when text in it is replaced."""


class ReplyParser(abc.ABC):
    """Reads one reply, event by event. A reply that is not streamed counts as a single event.

    A provider's subclass says what its events mean, in `_read_event`, and how its usage is counted, in `_bill_items`.
    No reply, however malformed, may make a parser raise.
    """

    def __init__(self, model: str) -> None:
        self.model = model
        """The model that the request named, until the reply names one."""
        self.error: str | None = None
        self.error_body = b""
        """The start of the body if the status was not 200, or else the error inside the reply, as JSON."""
        self.has_output = False
        """Whether a stream has carried any of the model's output."""
        self.estimated_output_tokens = 0
        """An estimate from the reply's size alone, for when the reply reports no usage."""
        self._model_is_final = False
        self._ended = False
        self._failed = False
        self._usage: JsonObject = {}

    @abc.abstractmethod
    def _read_event(self, event: JsonObject) -> None:
        """Take note of one event, and set `_ended` if it carries the final usage."""

    @abc.abstractmethod
    def _bill_items(self) -> list[BillItem | None]:
        """Convert `_usage` to one item for each model. None stands for counts that are missing or malformed."""

    def _is_usage_only(self, event: JsonObject) -> bool:
        """Return whether this is the extra event that `ModelProvider.with_usage_reporting` asks for."""
        return False

    def framing(self, content_type: str) -> StreamFraming | None:
        """Return how a reply of this content type is cut into frames, or None if the reply is one document."""
        return ServerSentEvents() if content_type.lower().startswith("text/event-stream") else None

    @property
    def complete(self) -> bool:
        """Whether the final usage has arrived."""
        return self._ended

    def read_headers(self, headers: Mapping[str, str]) -> None:
        """Read the reply's headers. Azure names the model there, since the body may name only the deployment."""
        self._note_model(headers.get("x-ms-served-model"))
        self._model_is_final = bool(headers.get("x-ms-served-model"))

    def read_document(self, data: bytes) -> None:
        """Read the whole body of a reply that is not streamed."""
        self.estimated_output_tokens += len(data) // _BYTES_PER_TOKEN
        self._ended = True
        self._read_json(data)

    def read_frame(self, payload: bytes) -> bool:
        """Read the payload of one frame of a stream, and return whether it holds nothing but usage."""
        self.estimated_output_tokens += len(payload) // _STREAMED_BYTES_PER_TOKEN
        # This marker is OpenAI's, but compatible servers end other protocols' streams with it too.
        if payload.strip() == b"[DONE]":
            self._ended = True
        event = self._read_json(payload)
        return isinstance(event, dict) and self._is_usage_only(event)

    def bill(self) -> Bill | None:
        """Return what the reply has reported so far, or None if it has reported no usable counts."""
        candidates = self._bill_items()
        items = tuple(filter(None, candidates))
        # No real call has an empty prompt and an empty reply. Some servers send zeros for what they do not count.
        if len(items) < len(candidates) or not any(item.usage.prompt or item.usage.output for item in items):
            return None
        # These fields are read for every provider, because compatible servers pass them on from the one behind them.
        usage = self._usage
        context = {"service_tier": usage.get("service_tier") or usage.get("serviceTier"), "speed": usage.get("speed")}
        cost = usage.get("cost")
        # With the user's own key at the provider behind it, OpenRouter's `cost` is only its fee.
        is_byok = usage.get("is_byok") is True
        return Bill(
            items,
            price_context={name: value.lower() for name, value in context.items() if isinstance(value, str)},
            has_regional_surcharge=usage.get("inference_geo") == "us",
            stated_micro_usd=_micro_usd(
                object_at(usage, "cost_details").get("upstream_inference_cost") if is_byok else cost
            ),
            fee_micro_usd=(_micro_usd(cost) if is_byok else None) or Decimal(0),
        )

    def _read_json(self, data: bytes) -> object:
        try:
            document = json.loads(data)
        except (ValueError, RecursionError):
            return None
        # Gemini sends its events as one array unless asked for a stream, and wraps errors so on every protocol.
        for event in document if isinstance(document, list) else [document]:
            if isinstance(event, dict):
                self._read_event(event)
        return document

    def _note_model(self, name: object) -> None:
        if isinstance(name, str) and name and not self._model_is_final:
            self.model = one_line(name.removeprefix("models/"))

    def _note_usage(self, reply: JsonObject, usage: JsonObject) -> None:
        """Merge in later counts, which are running totals. A 0 replaces nothing: some servers use it as filler."""
        for name, value in {"service_tier": reply.get("service_tier"), **usage}.items():
            if value or (value is not None and name not in self._usage):
                self._usage[name] = value

    def _note_error(self, event: JsonObject, reply: JsonObject) -> None:
        """Remember the error, if the reply inside the event has one or the event is one."""
        error = reply.get("error") or (event.get("type") == "error" and event)
        if error:
            self._failed = True
            self.error_body = json.dumps({"error": error}).encode()
            self.error = str(error.get("message", error) if isinstance(error, dict) else error)
