"""The table of actions: who requests each kind, what carries it out, how it ends, and which blobs it names.

The fold, the verifiers, the engine and the policy tools all read this table. It is exhaustive and no column has a
default, so importing this module fails, and names the action, until a new action has a complete row.

The table cannot import the engine. It only declares each effect and recovery, and `engine/loop.py` and
`engine/recovery.py` bind functions to the declarations with `check_bindings`.

The `scope`, `outcomes` and `blobs` of a released action are rules of a valid log, so they are frozen: see `versions`.
"""

from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, Literal, NamedTuple, get_args

from bernstein.evidence.records import events as ev
from bernstein.evidence.records.actions import Action, AddTasks

Actor = Literal["operator", "scheduler", "agent"]

Scope = Literal[
    "run",  # only among a run's records
    "outside",  # only outside any run: an operator action
    "both",
    "unlogged",  # the policy judges it, but there is no log to record it in
]

Effect = Literal[
    "none",  # the permit's record is all that happens
    "loop",  # the engine's loop starts the function that is bound to the action
    "nested",  # it is requested and carried out inside another effect, such as a running agent
    "requester",  # the code that requested the permit carries it out
]

Recovery = Literal[
    "none",  # no outcome is recorded. Any work that is still due is done under a new permit
    "void",  # the effect is safe to repeat, so the permit is voided
    "run_started",  # the run counts as started, because resuming creates its branch if that is missing
    "agent_exited",  # the agent counts as having exited, and its files are still collected
    "call_cut_off",  # the call counts as incomplete, and the budget is charged an estimate
    "inspect_branch",  # the run's branch shows whether the change landed
]


class ActionBlobs(NamedTuple):
    """The blobs that an action names."""

    digests: Callable[[Any], Sequence[str]]
    """Takes the action."""
    essential: bool
    """Whether verification needs them. Any other blob is free text, which may be erased or left out of a bundle."""


class ActionRow(NamedTuple):
    """Everything that is known about one kind of action, apart from how it changes a run's state."""

    actor: Actor
    """Who usually requests it. `policies/standard.cedar` says who may."""
    scope: Scope
    effect: Effect
    outcomes: tuple[type[ev.Outcome], ...]
    """The events that can close its permit. With none, the permit is never open."""
    recovery: Recovery
    """How its permit is closed if the effect was cut short, as by a crash."""
    blobs: ActionBlobs
    own_rules: bool
    """Whether the operator's own policy files judge it, in addition to the shipped ones."""


def _task_texts(action: AddTasks) -> list[str]:
    return [digest for task in action.tasks for digest in task.blobs()]


_NO_BLOBS = ActionBlobs(lambda action: (), essential=False)
_SPEC = ActionBlobs(lambda action: [action.spec], essential=True)
_MARK = ActionBlobs(lambda action: [action.mark], essential=True)
_TEXT = ActionBlobs(lambda action: [action.text] if action.text else [], essential=False)
_ARGUMENTS = ActionBlobs(lambda action: [action.arguments], essential=False)
_TASKS = ActionBlobs(_task_texts, essential=False)
_POSTS = ActionBlobs(lambda action: action.blobs(), essential=False)

_DONE = (ev.Done, ev.Voided)
_MERGED = (ev.Merged, ev.Conflicted, ev.Voided)
_SPECULATED = (ev.MergedSpeculatively, ev.Conflicted, ev.Voided)
_PROMOTED = (ev.Promoted, ev.NotPromoted, ev.TargetMoved, ev.Voided)

# fmt: off
_ROWS: dict[str, tuple[Actor, Scope, Effect, tuple[type[ev.Outcome], ...], Recovery, ActionBlobs, bool]] = {
    # A run, from its start to its seal
    # kind           actor        scope  effect       outcomes                    recovery       blobs      own_rules
    "start_run":    ("operator",  "run", "requester", (ev.RunStarted,),           "run_started", _SPEC,     True),
    "resume_run":   ("operator",  "run", "requester", (ev.RunResumed, ev.Voided), "void",        _NO_BLOBS, True),
    "add_tasks":    ("scheduler", "run", "none",      (),                         "none",        _TASKS,    True),
    "wait":         ("scheduler", "run", "loop",      (ev.Waited, ev.Voided),     "void",        _NO_BLOBS, True),
    "file_tickets": ("scheduler", "run", "loop",      _DONE,                      "void",        _NO_BLOBS, True),
    "catch_up":     ("scheduler", "run", "loop",      _MERGED,                    "void",        _NO_BLOBS, True),
    "promote":      ("scheduler", "run", "loop",      _PROMOTED,                  "void",        _NO_BLOBS, True),
    "pause":        ("scheduler", "run", "none",      (),                         "none",        _NO_BLOBS, True),
    "seal":         ("scheduler", "run", "loop",      (ev.Sealed, ev.Voided),     "void",        _NO_BLOBS, True),
    "abandon":      ("operator",  "run", "none",      (),                         "none",        _NO_BLOBS, True),

    # The steps of a task
    # kind      actor        scope   effect  outcomes                      recovery          blobs      own_rules
    "route":   ("scheduler", "run",  "loop", (ev.Prepared, ev.Voided),     "void",           _NO_BLOBS, True),
    "spawn":   ("scheduler", "run",  "loop", (ev.AgentExited,),            "agent_exited",   _NO_BLOBS, True),
    "collect": ("scheduler", "run",  "loop", (ev.Collected, ev.Voided),    "void",           _NO_BLOBS, True),
    "read":    ("scheduler", "run",  "loop", (ev.Answered, ev.Voided),     "void",           _NO_BLOBS, True),
    "foresee": ("scheduler", "run",  "loop", _SPECULATED,                    "void",           _NO_BLOBS, True),
    "merge":   ("scheduler", "run",  "loop", _MERGED,                      "void",           _NO_BLOBS, True),
    "check":   ("scheduler", "both", "loop", (ev.Checked, ev.Voided),      "void",           _NO_BLOBS, True),
    "hook":    ("scheduler", "both", "loop", (ev.HookFinished, ev.Voided), "void",           _NO_BLOBS, True),
    "approve": ("operator",  "run",  "none", (),                           "none",           _NO_BLOBS, True),
    "reject":  ("operator",  "run",  "none", (),                           "none",           _NO_BLOBS, True),
    "land":    ("scheduler", "run",  "loop", (ev.Landed, ev.Voided),       "inspect_branch", _NO_BLOBS, True),
    "accept":  ("scheduler", "run",  "none", (),                           "none",           _NO_BLOBS, True),
    "retry":   ("scheduler", "run",  "none", (),                           "none",           _NO_BLOBS, True),
    "reopen":  ("operator",  "run",  "none", (),                           "none",           _NO_BLOBS, True),
    "fail":    ("scheduler", "run",  "none", (),                           "none",           _NO_BLOBS, True),
    "block":   ("scheduler", "run",  "none", (),                           "none",           _NO_BLOBS, True),
    "drop":    ("scheduler", "run",  "none", (),                           "none",           _NO_BLOBS, True),

    # Inside another effect
    # kind         actor        scope  effect    outcomes                       recovery        blobs      own_rules
    "call_model": ("agent",     "run", "nested", (ev.ModelCalled,),             "call_cut_off", _NO_BLOBS, True),
    "resolve":    ("agent",     "run", "nested", (),                            "none",         _NO_BLOBS, True),
    "connect":    ("agent",     "run", "nested", (ev.Disconnected, ev.Voided),  "void",         _NO_BLOBS, True),
    "set_up":     ("scheduler", "run", "nested", (ev.SetUpFinished, ev.Voided), "void",         _NO_BLOBS, True),
    "keep_login": ("scheduler", "run", "nested", _DONE,                         "void",         _NO_BLOBS, True),

    # kind               actor        scope  effect    outcomes recovery blobs       own_rules
    "fetch_credential": ("scheduler", "run", "nested", (),      "none",  _NO_BLOBS,  True),
    "use_tool":         ("agent",     "run", "nested", (),      "none",  _ARGUMENTS, True),

    # Commands to a live run
    # kind              actor       scope  effect  outcomes recovery blobs      own_rules
    "post_tasks":      ("operator", "run", "none", (),      "none",  _POSTS,    True),
    "cancel_task":     ("operator", "run", "none", (),      "none",  _TEXT,     True),
    "fail_task":       ("operator", "run", "none", (),      "none",  _TEXT,     True),
    "block_task":      ("operator", "run", "none", (),      "none",  _TEXT,     True),
    "complete_task":   ("operator", "run", "none", (),      "none",  _TEXT,     True),
    "report_progress": ("operator", "run", "none", (),      "none",  _TEXT,     True),
    "claim_task":      ("operator", "run", "none", (),      "none",  _NO_BLOBS, True),
    "amend_task":      ("operator", "run", "none", (),      "none",  _NO_BLOBS, True),

    # Operator actions: the project
    # kind             actor       scope      effect       outcomes recovery blobs      own_rules
    "trust":          ("operator", "outside", "requester", _DONE,   "none",  _NO_BLOBS, False),
    "remember":       ("operator", "outside", "requester", _DONE,   "none",  _NO_BLOBS, False),
    "probe":          ("operator", "outside", "requester", _DONE,   "none",  _NO_BLOBS, False),
    "clean":          ("operator", "outside", "requester", _DONE,   "none",  _NO_BLOBS, False),
    "build_image":    ("operator", "outside", "requester", _DONE,   "none",  _NO_BLOBS, True),
    "listen":         ("operator", "outside", "requester", _DONE,   "none",  _NO_BLOBS, True),
    "add_ticket":     ("operator", "outside", "requester", _DONE,   "none",  _NO_BLOBS, False),
    "claim_ticket":   ("operator", "outside", "requester", _DONE,   "none",  _NO_BLOBS, False),
    "release_ticket": ("operator", "outside", "requester", _DONE,   "none",  _NO_BLOBS, False),
    "close_task":     ("operator", "outside", "requester", _DONE,   "none",  _NO_BLOBS, True),
    "announce":       ("operator", "outside", "requester", _DONE,   "none",  _TEXT,     True),

    # Operator actions: keys and evidence
    # kind            actor       scope       effect       outcomes                      recovery blobs      own_rules
    "rotate_keys":   ("operator", "outside",  "requester", (ev.KeysRotated, ev.Voided),  "none",  _NO_BLOBS, False),
    "revoke_key":    ("operator", "outside",  "requester", (ev.KeyRevoked, ev.Voided),   "none",  _NO_BLOBS, False),
    "erase":         ("operator", "outside",  "requester", (ev.Erased, ev.Voided),       "none",  _NO_BLOBS, False),
    "timestamp":     ("operator", "outside",  "requester", (ev.Timestamped, ev.Voided),  "none",  _NO_BLOBS, True),
    "keep_evidence": ("operator", "outside",  "requester", (ev.EvidenceKept, ev.Voided), "none",  _NO_BLOBS, False),
    "archive":       ("operator", "outside",  "requester", _DONE,                        "none",  _NO_BLOBS, True),
    "set_retention": ("operator", "outside",  "requester", _DONE,                        "none",  _NO_BLOBS, False),
    "hold":          ("operator", "outside",  "requester", _DONE,                        "none",  _NO_BLOBS, False),
    "release_hold":  ("operator", "outside",  "requester", _DONE,                        "none",  _NO_BLOBS, False),
    "add_sink":      ("operator", "outside",  "requester", _DONE,                        "none",  _NO_BLOBS, True),
    "remove_sink":   ("operator", "outside",  "requester", _DONE,                        "none",  _NO_BLOBS, True),
    "upload":        ("operator", "outside",  "requester", (ev.Stored, ev.Voided),       "none",  _NO_BLOBS, True),
    "erase_copies":  ("operator", "outside",  "requester", _DONE,                        "none",  _NO_BLOBS, True),
    "read_sink":     ("operator", "unlogged", "requester", (),                           "none",  _NO_BLOBS, False),

    # Operator actions: witnesses
    # kind                   actor       scope      effect       outcomes                  recovery blobs      own_rules
    "request_cosignatures": ("operator", "outside", "requester", _DONE,                    "none",  _NO_BLOBS, False),
    "keep_cosignatures":    ("operator", "outside", "requester", (ev.Cosigned, ev.Voided), "none",  _NO_BLOBS, False),

    # Operator actions: schedules, chats and forges
    # kind              actor       scope      effect       outcomes recovery blobs      own_rules
    "add_schedule":    ("operator", "outside", "requester", _DONE,   "none",  _TEXT,     True),
    "remove_schedule": ("operator", "outside", "requester", _DONE,   "none",  _NO_BLOBS, True),
    "fire_schedule":   ("operator", "outside", "requester", _DONE,   "void",  _NO_BLOBS, True),
    "miss_firings":    ("operator", "outside", "requester", _DONE,   "none",  _NO_BLOBS, True),
    "chat_command":    ("operator", "outside", "requester", _DONE,   "none",  _NO_BLOBS, True),
    "take_webhook":    ("operator", "outside", "requester", _DONE,   "none",  _NO_BLOBS, True),
    "contact":         ("operator", "outside", "requester", _DONE,   "none",  _NO_BLOBS, True),
    "track_pull":      ("operator", "outside", "requester", _DONE,   "none",  _NO_BLOBS, True),
    "give_up_pull":    ("operator", "outside", "requester", _DONE,   "none",  _NO_BLOBS, True),
    "forget_pull":     ("operator", "outside", "requester", _DONE,   "none",  _NO_BLOBS, True),

    # Operator actions: self-evolution
    # kind             actor       scope      effect       outcomes recovery blobs  own_rules
    "propose_change": ("operator", "outside", "requester", _DONE,   "none",  _MARK, True),
    "approve_change": ("operator", "outside", "requester", _DONE,   "none",  _MARK, True),
    "reject_change":  ("operator", "outside", "requester", _DONE,   "none",  _MARK, False),
    "try_change":     ("operator", "outside", "requester", _DONE,   "none",  _MARK, True),
    "apply_change":   ("operator", "outside", "requester", _DONE,   "none",  _MARK, True),
    "revert_change":  ("operator", "outside", "requester", _DONE,   "none",  _MARK, False),
    "close_breaker":  ("operator", "outside", "requester", _DONE,   "none",  _MARK, False),
}
# fmt: on

ACTIONS: Mapping[str, ActionRow] = {kind: ActionRow(*columns) for kind, columns in _ROWS.items()}
"""The row of each action, by its `kind`."""


def action_kinds() -> list[str]:
    """Return every `kind` that a record can hold."""
    union = get_args(Action)[0]
    return [kind for model in get_args(union) for kind in get_args(model.model_fields["kind"].annotation)]


def check_bindings(what: str, declared: Collection[str], bound: Collection[str]) -> None:
    """Check that each declared name is bound, and that nothing else is. Call this while a module is imported.

    Raises:
        TypeError: The two differ, which is a mistake in the code. The message lists the names.
    """
    if missing := sorted(set(declared) - set(bound)):
        raise TypeError(f"no {what} for: {', '.join(missing)}. See evidence/action_table.py.")
    if undeclared := sorted(set(bound) - set(declared)):
        raise TypeError(f"unexpected {what} for: {', '.join(undeclared)}. See evidence/action_table.py.")


check_bindings("row in the table of actions", action_kinds(), ACTIONS)
