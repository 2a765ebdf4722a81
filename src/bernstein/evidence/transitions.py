"""Every move that a task can make, in one table.

The live engine, `resume` and `audit verify` all fold records through this table, so a log that verifies describes
only moves that the engine could have made. A move that is not listed raises.

A trigger is the kind of an action that the gate allowed, the type of an outcome, or `denied`.
"""

from typing import Literal

from bernstein.errors import EvidenceError

Phase = Literal[
    "pending",  # waiting for other tasks or for a free slot
    "ready",  # the prompt and the card exist
    "running",
    "exited",  # the agent is dead and its files are on disk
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

LOST: frozenset[Phase] = frozenset({"failed", "blocked", "withdrawn"})
SETTLED: frozenset[Phase] = LOST | {"done", "no_changes"}
_DROP: dict[str, tuple[Phase, ...]] = {"drop": ("withdrawn",)}

TABLE: dict[Phase, dict[str, tuple[Phase, ...]]] = {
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
        "approve": ("queued",),  # a further person's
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
        "denied": ("rejected", "awaiting"),
        "run.resumed": ("queued",),
        **_DROP,
    },
    "awaiting": {"approve": ("queued",), "reject": ("rejected",), **_DROP},
    "rejected": {"retry": ("pending",), "fail": ("failed",), "denied": ("rejected",), **_DROP},
}


class IllegalEventError(EvidenceError):
    """A record that cannot follow the ones before it."""


def require(condition: object, otherwise: str) -> None:
    if not condition:
        raise IllegalEventError(otherwise)


def require_move(task: str, phase: Phase, trigger: str, to: Phase) -> None:
    require(to in TABLE.get(phase, {}).get(trigger, ()), f"{trigger} cannot happen to task {task}, which is {phase}")
