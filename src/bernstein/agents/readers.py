"""Reads an agent's own report of how its work went, from its output.

The report is untrusted: it can make an attempt fail, but can never make one pass.
"""

import json
import re
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from bernstein.evidence.records.money import MAX_USD, MICRO
from bernstein.text.display import one_line

MAX_ANSWER_BYTES = 2**20


@dataclass
class AgentReport:
    """What an agent has said about its work so far."""

    finished: bool = False
    error: str | None = None
    model: str | None = None
    cost: int | None = None
    """In micro-dollars."""
    resets_at: int | None = None
    """When the usage limit that the agent hit will end, in seconds since 1970."""
    answer: str = ""
    """The agent's last message."""
    stdout_tail: bytearray = field(default_factory=bytearray)
    """The end of standard output, which serves as the answer if the agent has no reader."""
    background: dict[str, str] = field(default_factory=dict)
    """The description of each job that the agent is running in the background, by the job's id."""
    unfinished_jobs: dict[str, str] = field(default_factory=dict)
    """The background jobs that were running at the agent's latest result, and have not completed since."""


def _read_claude(event: dict[str, Any], report: AgentReport) -> None:
    if event.get("type") == "system" and isinstance(event.get("model"), str):
        report.model = one_line(event["model"])
    if event.get("type") == "system":
        _read_claude_background(event, report)
    elif event.get("type") == "result":
        # An API error ends with the subtype "success", so only `is_error` shows it.
        problem = event.get("result") or event.get("errors") or event.get("subtype")
        report.error = str(problem) if event.get("is_error") else None
        report.unfinished_jobs = dict(report.background)
        report.finished = report.error is not None or not report.unfinished_jobs
        report.answer = str(event.get("result") or "")[-MAX_ANSWER_BYTES:]
        cost = event.get("total_cost_usd")
        if isinstance(cost, int | float) and 0 < cost < MAX_USD:
            report.cost = round(cost * MICRO)
    elif event.get("type") == "assistant":
        report.finished = False
    elif isinstance(limit := event.get("rate_limit_info"), dict):
        is_limited = (
            limit.get("status") == "rejected" and type(limit.get("resetsAt")) is int and 0 < limit["resetsAt"] < 2**33
        )
        report.resets_at = limit["resetsAt"] if is_limited else None


def _read_claude_background(event: dict[str, Any], report: AgentReport) -> None:
    """Track Claude Code's background commands and sub-agents. One that ends after a result starts another turn."""
    kind = event.get("subtype")
    task = one_line(str(event.get("task_id")))
    if kind == "init":
        report.finished = False
    elif kind == "background_tasks_changed" and isinstance(tasks := event.get("tasks"), list):
        jobs = (job for job in tasks if isinstance(job, dict))
        report.background = {one_line(str(job.get("task_id"))): one_line(str(job.get("description"))) for job in jobs}
    elif kind == "task_notification":
        report.background.pop(task, None)
        if event.get("status") == "completed":
            report.unfinished_jobs.pop(task, None)


def _read_codex(event: dict[str, Any], report: AgentReport) -> None:
    # Lines of type "error" also announce retries, so only the turn's end counts.
    if event.get("type") == "turn.failed":
        error = event.get("error")
        report.finished, report.error = True, str(error.get("message") if isinstance(error, dict) else error)
    elif event.get("type") == "turn.started":
        report.finished = False
    elif event.get("type") == "turn.completed":
        report.finished, report.error = True, None
    elif isinstance(item := event.get("item"), dict) and item.get("type") == "agent_message":
        report.answer = str(item.get("text"))[-MAX_ANSWER_BYTES:]


def _read_gemini(event: dict[str, Any], report: AgentReport) -> None:
    if event.get("type") == "init" and isinstance(event.get("model"), str):
        report.model = one_line(event["model"])
    elif event.get("type") == "message" and event.get("role") == "assistant":
        report.answer = (report.answer + str(event.get("content")))[-MAX_ANSWER_BYTES:]
    elif event.get("type") == "result" and "stats" in event:
        error = event.get("error")
        problem = str(error.get("message") if isinstance(error, dict) else error)
        report.finished = True
        report.error = None if event.get("status") == "success" else problem


def _read_openhands(event: dict[str, Any], report: AgentReport) -> None:
    """Read an event of OpenHands, which exits with 0 even if the provider returned an error."""
    action, message = event.get("action"), event.get("llm_message")
    if event.get("kind") == "ConversationErrorEvent":
        report.finished, report.error = True, str(event.get("detail") or event.get("code"))
    elif isinstance(action, dict) and action.get("kind") == "FinishAction":
        report.answer = str(action.get("message"))[-MAX_ANSWER_BYTES:]
    elif event.get("source") == "agent" and isinstance(message, dict) and isinstance(message.get("content"), list):
        texts = (str(part.get("text")) for part in message["content"] if isinstance(part, dict))
        report.answer = "".join(texts)[-MAX_ANSWER_BYTES:]


_READERS: dict[str, Callable[[dict[str, Any], AgentReport], None]] = {
    "claude": _read_claude,
    "codex": _read_codex,
    "gemini": _read_gemini,
    "openhands": _read_openhands,
}
_LITELLM_ERROR = re.compile(rb"litellm\.\w{0,60}(Error|Timeout)\b")


def _read_litellm_errors(line: bytes, report: AgentReport, *, is_aider: bool) -> None:
    """Look for LiteLLM's errors, because Aider exits with 0 even after one. A later token count shows a recovery.

    If a stream is cut, Aider prints the error straight after the reply's last word. In another program's output, an
    error counts only at the start of a line.
    """
    if error := (_LITELLM_ERROR.search if is_aider else _LITELLM_ERROR.match)(line):
        report.error = line[error.start() :][:2000].decode(errors="replace").strip()
    elif line.startswith(b"Tokens: ") and (report.error or "").startswith("litellm."):
        report.error = None


def read_line(reader: str, line: bytes, report: AgentReport) -> None:
    """Update the report from one line of the agent's standard output. `reader` is the manifest's field."""
    if reader not in _READERS:
        report.stdout_tail += line + b"\n"
        del report.stdout_tail[:-MAX_ANSWER_BYTES]
        _read_litellm_errors(line, report, is_aider=reader == "aider")
    if not line.lstrip().startswith(b"{"):
        return
    try:
        event = json.loads(line)
    except (ValueError, RecursionError):
        return
    if reader in _READERS:
        _READERS[reader](event, report)
        return
    # A custom command is often a wrapper around a known agent, so every reader's errors and answers count.
    for read in _READERS.values():
        trial = AgentReport(answer=report.answer)
        read(event, trial)
        report.answer = trial.answer or report.answer
        report.error = trial.error if trial.finished else report.error
