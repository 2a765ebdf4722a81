"""Lifecycle hooks: which of the original's events fire here, and what a hook's answer means."""

import json
import re
from typing import Literal

from bernstein.evidence.records.base import Frozen

FIRING = {
    "pre_task": "before a task's first agent starts",
    "pre_spawn": "before each agent starts",
    "userPromptSubmitted": "before each agent starts, with its prompt",
    "post_spawn": "when an agent has started",
    "sessionStart": "when an agent has started",
    "sessionEnd": "when an agent has ended",
    "errorOccurred": "when an attempt has failed",
    "pre_merge": "before a change lands, once its checks have passed",
    "post_merge": "when a change has landed",
    "post_task": "when a task has ended, however that was",
    "task.resume": "on `resume`, for each task that had begun and not ended",
}
BEFORE_AN_AGENT = ("pre_task", "pre_spawn", "userPromptSubmitted")
VETOING = (*BEFORE_AN_AGENT, "pre_merge")
SILENT = {
    "preToolUse": "an agent's tools run inside its sandbox, where Bernstein does not see them",
    "postToolUse": "an agent's tools run inside its sandbox, where Bernstein does not see them",
    "pre_archive": "tasks are never archived, since they stay in the log",
    "post_archive": "tasks are never archived, since they stay in the log",
    "idle": "an agent gets one prompt and ends, so it is never idle",
}
"""The events that cannot fire, and why."""
NO_MUTATING = "`mutate` cannot apply, since a prompt is signed and a change is checked before any hook sees it"

HookStatus = Literal["allowed", "denied", "failed", "timeout", "flooded", "nonsense", "error"]
"""All but the first are refusals."""

# Whatever may have been meant as a decision must be read as one, or a veto after a stray line would pass for chatter.
_MEANT_AS_ANSWER = re.compile(r"""(^|[\r\n])[ \t]*(\{|"?deny\b)|decision\\?["']?[ \t]*[:=]|\x00""", re.IGNORECASE)


class Hook(Frozen):
    event: str
    script: str
    """Its path in the repository."""
    timeout_s: int = 30
    host: bool = False
    """It runs outside the sandbox."""


def read_answer(stdout: bytes) -> tuple[HookStatus, str]:
    """The verdict and the reason of a hook that exited with 0."""
    try:
        text = stdout.decode("utf-8-sig")
        if not _MEANT_AS_ANSWER.search(text):
            return "allowed", ""
        answer = json.loads(text, object_pairs_hook=_unambiguous)
    except (ValueError, RecursionError):
        answer = None
    if not isinstance(answer, dict):
        return "nonsense", "its stdout is neither plain text nor one JSON object. Print all else to stderr"
    if set(answer) - {"decision", "reason", "data"}:
        return "nonsense", "its answer has other keys than decision, reason and data"
    reason = str(answer.get("reason") or "")
    match answer.get("decision", "allow"):
        case "allow" | "annotate":
            return "allowed", reason
        case "deny":
            return "denied", reason
        case "mutate":
            return "nonsense", NO_MUTATING
    return "nonsense", "its decision is none of allow, deny and annotate"


def _unambiguous(pairs: list[tuple[str, object]]) -> dict[str, object]:
    if len(found := dict(pairs)) < len(pairs):
        raise ValueError("a key is repeated")
    return found
