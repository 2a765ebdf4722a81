"""Reads an agent's own account of how it went. It can make an attempt fail, and never make one pass."""

import json
import re
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from bernstein.evidence.records.money import MAX_USD, MICRO
from bernstein.evidence.records.text import one_line

MAX_ANSWER_BYTES = 2**20


@dataclass
class Report:
    finished: bool = False
    error: str | None = None
    model: str | None = None
    cost: int | None = None
    resets_at: int | None = None
    answer: str = ""
    """Its last message."""
    printed: bytearray = field(default_factory=bytearray)
    """The end of its standard output, which is the answer of an agent with no reader."""
    background: dict[str, str] = field(default_factory=dict)
    """What it is running in the background, by id."""
    outstanding: dict[str, str] = field(default_factory=dict)
    """What was running in the background at its latest result, and has not come to its own end since."""


def _claude(event: dict[str, Any], report: Report) -> None:
    if event.get("type") == "system" and isinstance(event.get("model"), str):
        report.model = one_line(event["model"])
    if event.get("type") == "system":
        _claude_background(event, report)
    elif event.get("type") == "result":
        # An API error ends with the subtype "success", so only `is_error` tells.
        problem = event.get("result") or event.get("errors") or event.get("subtype")
        report.error = str(problem) if event.get("is_error") else None
        report.outstanding = dict(report.background)
        report.finished = report.error is not None or not report.outstanding
        report.answer = str(event.get("result") or "")[-MAX_ANSWER_BYTES:]
        cost = event.get("total_cost_usd")
        if isinstance(cost, int | float) and 0 < cost < MAX_USD:
            report.cost = round(cost * MICRO)
    elif event.get("type") == "assistant":
        report.finished = False
    elif isinstance(limit := event.get("rate_limit_info"), dict):
        met = limit.get("status") == "rejected" and type(limit.get("resetsAt")) is int and 0 < limit["resetsAt"] < 2**33
        report.resets_at = limit["resetsAt"] if met else None


def _claude_background(event: dict[str, Any], report: Report) -> None:
    """Follow its background commands and sub-agents. When one ends after a result, it begins another turn."""
    kind, task = event.get("subtype"), one_line(str(event.get("task_id")))
    if kind == "init":
        report.finished = False
    elif kind == "background_tasks_changed" and isinstance(tasks := event.get("tasks"), list):
        listed = (one for one in tasks if isinstance(one, dict))
        report.background = {one_line(str(one.get("task_id"))): one_line(str(one.get("description"))) for one in listed}
    elif kind == "task_notification":
        report.background.pop(task, None)
        if event.get("status") == "completed":
            report.outstanding.pop(task, None)


def _codex(event: dict[str, Any], report: Report) -> None:
    # Lines of type "error" also announce retries, so only the turn's end counts.
    if event.get("type") == "turn.failed":
        error = event.get("error")
        report.finished, report.error = True, str(error.get("message") if isinstance(error, dict) else error)
    elif event.get("type") == "turn.completed":
        report.finished, report.error = True, None
    elif isinstance(item := event.get("item"), dict) and item.get("type") == "agent_message":
        report.answer = str(item.get("text"))[-MAX_ANSWER_BYTES:]


def _gemini(event: dict[str, Any], report: Report) -> None:
    if event.get("type") == "init" and isinstance(event.get("model"), str):
        report.model = one_line(event["model"])
    elif event.get("type") == "message" and event.get("role") == "assistant":
        report.answer = (report.answer + str(event.get("content")))[-MAX_ANSWER_BYTES:]
    elif event.get("type") == "result" and "stats" in event:
        error = event.get("error")
        problem = str(error.get("message") if isinstance(error, dict) else error)
        report.finished, report.error = True, None if event.get("status") == "success" else problem


def _openhands(event: dict[str, Any], report: Report) -> None:
    """It exits 0 whatever the provider said."""
    action, message = event.get("action"), event.get("llm_message")
    if event.get("kind") == "ConversationErrorEvent":
        report.finished, report.error = True, str(event.get("detail") or event.get("code"))
    elif isinstance(action, dict) and action.get("kind") == "FinishAction":
        report.answer = str(action.get("message"))[-MAX_ANSWER_BYTES:]
    elif event.get("source") == "agent" and isinstance(message, dict) and isinstance(message.get("content"), list):
        texts = (str(part.get("text")) for part in message["content"] if isinstance(part, dict))
        report.answer = "".join(texts)[-MAX_ANSWER_BYTES:]


_READERS: dict[str, Callable[[dict[str, Any], Report], None]] = {
    "claude": _claude,
    "codex": _codex,
    "gemini": _gemini,
    "openhands": _openhands,
}
_LITELLM_ERROR = re.compile(rb"litellm\.\w{0,60}(Error|Timeout)\b")


def _aider(line: bytes, report: Report, *, known: bool) -> None:
    """It exits 0 whatever the provider said. A reply that did come is followed by its count of tokens.

    When a stream is cut, the error comes straight after the reply's last word. From another program, that is just text.
    """
    if error := (_LITELLM_ERROR.search if known else _LITELLM_ERROR.match)(line):
        report.error = line[error.start() :][:2000].decode(errors="replace").strip()
    elif line.startswith(b"Tokens: ") and (report.error or "").startswith("litellm."):
        report.error = None


def read_line(reader: str, line: bytes, report: Report) -> None:
    if reader not in _READERS:
        report.printed += line + b"\n"
        del report.printed[:-MAX_ANSWER_BYTES]
        _aider(line, report, known=reader == "aider")
    if not line.lstrip().startswith(b"{"):
        return
    try:
        event = json.loads(line)
    except (ValueError, RecursionError):
        return
    if reader in _READERS:
        _READERS[reader](event, report)
        return
    # One's own command is often a wrapper around one of these, so their errors and answers are heeded.
    for read in _READERS.values():
        read(event, seen := Report(answer=report.answer))
        report.answer = seen.answer or report.answer
        report.error = seen.error if seen.finished else report.error
