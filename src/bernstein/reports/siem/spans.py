"""Finds the spans in a run's records, and names them by OpenTelemetry's conventions for GenAI."""

import re
from dataclasses import dataclass
from typing import NamedTuple

from bernstein.evidence.records import actions as act
from bernstein.evidence.records import events as ev
from bernstein.evidence.records.record import Record
from bernstein.evidence.records.spec import SHELL_AGENT
from bernstein.reports.siem.entries import Entry, opens_permit, provider_name

_INTERNAL = 1
_CLIENT = 3
_COUNTS_TOKENS = re.compile(r"count[_-]?tokens|/input_tokens$", re.IGNORECASE)


@dataclass
class Span:
    """The time from a decision to its outcome, or from a run's start to its seal."""

    first: Record
    parent: int | None = None
    """The permit of the enclosing span, or None if that is the run's."""
    provider: str = "unknown"
    """For an agent's span, the provider of the last model call that the gateway saw."""


class OpenSpans:
    """Holds the spans that have begun and not ended, and knows which encloses which."""

    def __init__(self) -> None:
        self._runs: dict[str, Span] = {}
        self._effects: dict[int, Span] = {}
        self._agents: dict[tuple[str, str | None, int | None], int] = {}
        """The permit of each running agent, by its run, task and attempt."""
        self._tool_calls: dict[tuple[str | None, str | None, int | None], dict[int, Span]] = {}
        """Each running agent's calls that have no result yet."""

    def follow(self, entry: Entry) -> Span | None:
        """Take the log's next record, and return the span that it ends, if any. A denial is a span of no length."""
        record = entry.record
        event = record.event
        action = entry.action
        if isinstance(event, ev.ToolReturned):
            return self._tool_calls.get((record.run_id, event.task, event.attempt), {}).pop(event.call, None)
        if record.run_id is None or action is None:
            return None
        attempt = (record.run_id, getattr(action, "task", None), getattr(action, "attempt", None))
        if isinstance(event, ev.Sealed):
            return self._runs.pop(record.run_id, None)
        if isinstance(event, ev.Outcome):
            if isinstance(action, act.Spawn):
                self._agents.pop(attempt, None)
                self._tool_calls.pop(attempt, None)
            return self._effects.pop(event.permit, None)
        agent = self._agents.get(attempt)
        parent = getattr(action, "within", None) or getattr(action, "set_up", None) or agent
        if entry.verdict == "denied":
            return Span(record, parent)
        if isinstance(action, act.UseTool) and entry.verdict == "allowed":
            self._tool_calls.setdefault(attempt, {})[record.seq] = Span(record, parent)
        if not opens_permit(event) or isinstance(action, act.Seal):
            return None
        self._effects[record.seq] = Span(record, parent)
        if isinstance(action, act.StartRun):
            self._runs[record.run_id] = Span(record)
        elif isinstance(action, act.Spawn):
            self._agents[attempt] = record.seq
        elif isinstance(action, act.CallModel) and agent in self._effects:
            self._effects[agent].provider = provider_name(action.endpoint)
        return None


class SpanDescription(NamedTuple):
    """A span's name, its OTLP kind, and the attributes that are particular to it."""

    name: str
    kind: int
    attributes: dict[str, str | int | None]


def describe_span(entry: Entry, span: Span) -> SpanDescription:
    """Describe the span that this record ends."""
    event = entry.record.event
    assert isinstance(span.first.event, ev.Decided)
    action = span.first.event.action
    if isinstance(event, ev.Sealed):
        return SpanDescription("invoke_workflow", _INTERNAL, {"gen_ai.operation.name": "invoke_workflow"})
    match action:
        case act.Spawn() if action.agent != SHELL_AGENT:
            attributes: dict[str, str | int | None] = {
                "gen_ai.operation.name": "invoke_agent",
                "gen_ai.provider.name": span.provider,
                "gen_ai.agent.name": action.agent,
                "gen_ai.request.model": action.model,
            }
            return SpanDescription(f"invoke_agent {action.agent}", _INTERNAL, attributes)
        case act.CallModel():
            return _model_call(action, event)
        case act.UseTool():
            attributes = {
                "gen_ai.operation.name": "execute_tool",
                "gen_ai.tool.name": action.tool,
                "gen_ai.tool.call.id": action.call_id or None,
            }
            return SpanDescription(f"execute_tool {action.tool}", _INTERNAL, attributes)
        case act.Outbound():
            return SpanDescription(action.kind, _CLIENT, {"server.address": action.host, "server.port": action.port})
        case act.RunCheck():
            return SpanDescription(f"check {action.name}", _INTERNAL, {})
    return SpanDescription(action.kind, _INTERNAL, {})


def _model_call(action: act.CallModel, event: ev.Event) -> SpanDescription:
    endpoint = action.endpoint
    attributes: dict[str, str | int | None] = {"server.address": endpoint.host, "server.port": endpoint.port}
    # Counting tokens and listing models are no inference, and must not be counted as such.
    if not action.model or _COUNTS_TOKENS.search(action.route):
        return SpanDescription(action.kind, _CLIENT, attributes)
    operation = "generate_content" if endpoint.provider == "gemini" else "chat"
    attributes |= {
        "gen_ai.operation.name": operation,
        "gen_ai.provider.name": provider_name(endpoint),
        "gen_ai.request.model": action.model,
    }
    if isinstance(event, ev.ModelCalled) and (usage := event.usage):
        attributes |= {
            "gen_ai.response.model": event.model,
            "gen_ai.usage.input_tokens": usage.prompt,
            "gen_ai.usage.output_tokens": usage.output,
            "gen_ai.usage.cache_read.input_tokens": usage.cache_read,
            "gen_ai.usage.cache_creation.input_tokens": usage.cache_write + usage.cache_write_1h,
        }
    return SpanDescription(f"{operation} {action.model}", _CLIENT, attributes)
