"""Decides what happens to a key that no model declares.

An unknown key is never dropped in silence. It is named in a warning, and it is an error if it looks as if it was meant
to restrict the run, because running without it would allow more than its author intended.
"""

import re
from collections.abc import Collection, Mapping
from difflib import get_close_matches
from enum import Enum, auto
from typing import NamedTuple, assert_never

from bernstein.config.reading.diagnostics import Diagnostics
from bernstein.config.reading.document import Node
from bernstein.config.reading.nodes import is_off, normalise_key
from bernstein.errors import UsageError
from bernstein.text.display import one_line, suggestion

# Words that show that a key was meant to restrict the run.
_RESTRICTING_WORDS = re.compile(
    r"approv|review|budget|limit|timeout|deadline|polic|gate|scan|coverage|verif|complian|sandbox|hooks?$|permission"
    r"|protect|forbid|deny|denied|allowed|require|depend|signal|^max_|^needs$|^checks?$|read_?only"
    r"|(allow|block)_?list|^dry_?run$|^plan_only$"
)
# Keys that restrict the run when they are switched off.
_PERMITTING_KEYS = re.compile(r"auto_?(merge|approve|land)|allow_\w+")
# Keys that restrict a task at any depth, such as under `defaults` or `metadata`.
_TASK_RESTRICTIONS = (
    "require_human_approval", "approval_required", "require_review", "completion_signals", "janitor_signals",
)  # fmt: skip
# Our own keys that restrict the run. A near miss of one is taken for a typo, and is an error.
_RESTRICTING_KEYS = (
    "budget", "completion_signals", "depends_on", "quality_gates", "max_agents", "max_retries", "max_cost_per_agent",
    "task_timeout_s", "constraints", "steps", "tests", "test_command", "lint", "lint_command", "type_check",
    "type_check_command", "approval", "circuit_breaker", "require_human_approval", "require_review",
    "janitor_signals", "limits", "processes", "memory_mb", "file_mb", "profiles", "origin", "protected_paths",
    "policies", "allowed_signers", "max_blast_radius",
)  # fmt: skip


class UnknownKeys(Enum):
    """How a model treats the keys that it does not declare."""

    WARN = auto()
    """Warn of each key, and refuse one that looks like a restriction."""
    REFUSE_UNLESS_OFF = auto()
    """Refuse each key that is not switched off. This suits a section whose only purpose is to restrict."""
    REFUSE = auto()
    IGNORE = auto()
    """Say nothing. This is only for a format that other programs define and extend."""


class UnknownKeyCheck(NamedTuple):
    """Applies one model's rule for unknown keys."""

    rule: UnknownKeys
    subject: str
    declared_keys: Collection[str]
    harmless_keys: Collection[str]

    def apply(self, unknown: Mapping[str, Node], diagnostics: Diagnostics) -> None:
        """Raise for the first key that the rule refuses, and add the others to the warning about ignored keys."""
        for key, node in unknown.items():
            match self.rule:
                case UnknownKeys.WARN:
                    self._refuse_off_switch(key, node)
                    self._refuse_restriction(key, node)
                case UnknownKeys.REFUSE_UNLESS_OFF:
                    self._refuse_off_switch(key, node)
                    if not is_off(node):
                        remedy = suggestion(key, self.declared_keys)
                        raise node.error(f'Bernstein cannot enforce "{one_line(key)}" in {self.subject}. {remedy}')
                case UnknownKeys.REFUSE:
                    remedy = suggestion(key, self.declared_keys)
                    raise node.error(f'"{one_line(key)}" is not a key of {self.subject}. {remedy}')
                case UnknownKeys.IGNORE:
                    continue
                case _:
                    assert_never(self.rule)
            diagnostics.ignore(key, node)

    def _refuse_off_switch(self, key: str, node: Node) -> None:
        if _is_off_switch(key, node):
            raise node.error(
                f'"{key}" cannot switch {self.subject} off. Remove that key, or the part that is not to run.'
            )

    def _refuse_restriction(self, key: str, node: Node) -> None:
        if _PERMITTING_KEYS.fullmatch(key) and isinstance(node.value, str) and node.value and is_off(node):
            raise self._cannot_enforce(key, node)
        if key in self.harmless_keys or is_off(node):
            return
        restricting_here = [name for name in _RESTRICTING_KEYS if name in self.declared_keys]
        if close := get_close_matches(key, restricting_here, n=1, cutoff=0.8):
            raise node.error(f'"{one_line(key)}" is not a key of {self.subject}. Did you mean "{close[0]}"?')
        if _RESTRICTING_WORDS.search(key) or key in _RESTRICTING_KEYS:
            raise self._cannot_enforce(key, node)
        if nested := _find_task_restriction(node):
            nested_key, nested_node = nested
            raise self._cannot_enforce(f"{key}.{nested_key}", nested_node)

    def _cannot_enforce(self, key: str, node: Node) -> UsageError:
        return node.error(
            f'"{one_line(key)}" would restrict the run, and Bernstein cannot enforce it in {self.subject}. '
            "Remove it to run without that restriction."
        )


def _is_off_switch(key: str, node: Node) -> bool:
    """Return whether the key says that its part of the file must not run, or must run only on some condition."""
    if key in ("enabled", "enable", "active"):
        return node.value is not None and is_off(node)
    if key in ("if", "when", "unless"):
        return node.value is not None
    return key in ("disabled", "disable", "skip") and not is_off(node)


def _find_task_restriction(node: Node) -> tuple[str, Node] | None:
    """Return a key that restricts a task, with its value, from any depth of the node."""
    children = node.value if isinstance(node.value, list) else []
    if isinstance(node.value, dict):
        children = list(node.value.values())
        for key, value in node.value.items():
            if normalise_key(key) in _TASK_RESTRICTIONS and not is_off(value):
                return key, value
    return next(filter(None, map(_find_task_restriction, children)), None)
