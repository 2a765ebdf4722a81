"""Lifecycle hooks: which of the original Bernstein's events fire here, and what a hook's answer means."""

import json
import re
from typing import Literal

from bernstein.evidence.records.base import FrozenModel

SUPPORTED_EVENTS = {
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
"""The events that fire, and when."""
EVENTS_BEFORE_AGENT = ("pre_task", "pre_spawn", "userPromptSubmitted")
VETO_EVENTS = (*EVENTS_BEFORE_AGENT, "pre_merge")
"""The events whose hooks can deny the step that follows."""
UNSUPPORTED_EVENTS = {
    "preToolUse": "an agent's tools run inside its sandbox, where Bernstein does not see them",
    "postToolUse": "an agent's tools run inside its sandbox, where Bernstein does not see them",
    "pre_archive": "tasks are never archived, since they stay in the log",
    "post_archive": "tasks are never archived, since they stay in the log",
    "idle": "an agent gets one prompt and ends, so it is never idle",
}
"""The events that cannot fire, and why."""
NO_MUTATING = "`mutate` cannot apply, since a prompt is signed and a change is checked before any hook sees it"
"""The reason why a hook cannot answer `mutate`."""

HookStatus = Literal["allowed", "denied", "failed", "timeout", "flooded", "nonsense", "error"]
"""How a hook ended. Every status but `allowed` counts as a veto."""

# Any output that may have been meant as a decision must be parsed as one. Otherwise a veto that follows a stray line
# would be taken for ordinary logging, and the step would go ahead.
_LOOKS_LIKE_ANSWER = re.compile(r"""(^|[\r\n])[ \t]*(\{|"?deny\b)|decision\\?["']?[ \t]*[:=]|\x00""", re.IGNORECASE)


class Hook(FrozenModel):
    """A script that runs on a lifecycle event."""

    event: str
    script: str
    """The script's path in the repository."""
    timeout_s: int = 30
    host: bool = False
    """The script runs on the host, outside the sandbox."""


def read_answer(stdout: bytes) -> tuple[HookStatus, str]:
    """Return the status and the reason from the output of a hook that exited with 0."""
    try:
        text = stdout.decode("utf-8-sig")
        if not _LOOKS_LIKE_ANSWER.search(text):
            return "allowed", ""
        answer = json.loads(text, object_pairs_hook=_object_with_unique_keys)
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


def _object_with_unique_keys(pairs: list[tuple[str, object]]) -> dict[str, object]:
    """Build a JSON object, and refuse a repeated key, which could give one answer two meanings."""
    if len(members := dict(pairs)) < len(pairs):
        raise ValueError("a key is repeated")
    return members
