"""Every move that a task can make, in one table.

The live engine, `resume` and `audit verify` all fold records through this table, so a log that verifies describes only
moves that the engine could have made. A move that is not listed raises an error.

A trigger is the kind of an action that the policy gate allowed, the type of an outcome, or `denied`.
"""

from typing import Literal

from bernstein.errors import EvidenceError

Phase = Literal[
    "pending",  # waiting for other tasks or for a free slot
    "ready",  # the prompt and the card exist
    "running",
    "exited",  # the agent has ended, and its files are still in its work tree
    "queued",  # the files are in git, and wait for their turn to land
    "checking",
    "awaiting",  # its checks passed, and a person must approve it
    "rejected",  # this attempt will not land
    "done",
    "no_changes",
    "failed",
    "blocked",
    "withdrawn",  # cancelled, failed or blocked by a command
]

UNSUCCESSFUL: frozenset[Phase] = frozenset({"failed", "blocked", "withdrawn"})
"""The final phases of a task that delivered nothing. They block the tasks that depend on it."""
FINISHED: frozenset[Phase] = UNSUCCESSFUL | {"done", "no_changes"}
"""All final phases."""
_DROP: dict[str, tuple[Phase, ...]] = {"drop": ("withdrawn",)}

TRANSITIONS: dict[Phase, dict[str, tuple[Phase, ...]]] = {
    "pending": {
        "route": ("pending",),
        "attempt.prepared": ("ready",),
        "block": ("blocked",),
        "denied": ("rejected",),
        **_DROP,
    },
    "ready": {
        "hook": ("ready",),
        "hook.finished": ("ready", "rejected"),
        "spawn": ("running",),
        "denied": ("rejected",),
        "run.resumed": ("pending",),
        **_DROP,
    },
    "running": {"call_model": ("running",), "model.called": ("running",), "attempt.exited": ("exited",)},
    "exited": {
        "collect": ("exited",),
        "attempt.collected": ("queued", "rejected"),
        "read": ("exited",),
        "attempt.answered": ("no_changes", "rejected"),
        "denied": ("rejected",),
    },
    "queued": {
        "merge": ("queued",),
        "candidate.built": ("checking",),
        "candidate.conflicted": ("rejected",),
        "approve": ("queued",),  # an approval by another person
        "reject": ("rejected",),
        "denied": ("rejected",),
        **_DROP,
    },
    "checking": {
        "check": ("checking",),
        "check.finished": ("checking", "rejected"),
        "hook": ("checking",),
        "hook.finished": ("checking", "rejected"),
        "land": ("checking",),
        "task.landed": ("done",),
        "accept": ("no_changes",),
        "reopen": ("rejected",),
        "denied": ("rejected", "awaiting"),
        "run.resumed": ("queued",),
        **_DROP,
    },
    "awaiting": {"approve": ("queued",), "reject": ("rejected",), **_DROP},
    "rejected": {"retry": ("pending",), "fail": ("failed",), "denied": ("rejected",), **_DROP},
}
"""The phases that a task may move to, by its current phase and then by trigger."""


class IllegalEventError(EvidenceError):
    """A record that cannot follow the ones before it."""


def require(condition: object, message: str) -> None:
    """Raise `IllegalEventError` with the message unless the condition holds."""
    if not condition:
        raise IllegalEventError(message)


def require_move(task: str, phase: Phase, trigger: str, to: Phase) -> None:
    """Raise `IllegalEventError` unless the table lets this trigger move a task from `phase` to `to`."""
    require(
        to in TRANSITIONS.get(phase, {}).get(trigger, ()), f"{trigger} cannot happen to task {task}, which is {phase}"
    )
