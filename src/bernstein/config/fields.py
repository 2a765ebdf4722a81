"""Typed reading of a mapping's fields, with an account of the keys that nobody read."""

import re
import unicodedata
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from difflib import get_close_matches

from bernstein.config.document import Node
from bernstein.evidence.records import paths
from bernstein.evidence.records.money import parse_usd
from bernstein.evidence.records.text import one_line, suggestion

TRUE_WORDS, FALSE_WORDS = ("true", "yes", "on", "1"), ("false", "no", "off", "0")

# A key with one of these words was written to hold the run back, so running without it would be a silent widening.
_RESTRICTS = re.compile(
    r"approv|review|budget|limit|timeout|deadline|polic|gate|scan|coverage|verif|complian|sandbox|hooks?$|permission"
    r"|protect|forbid|deny|denied|allowed|require|depend|signal|^max_|^needs$|^checks?$|read_?only"
    r"|(allow|block)_?list|^dry_?run$|^plan_only$"
)
# These hold the run back when they are switched off.
_PERMITS = re.compile(r"auto_?(merge|approve|land)|allow_\w+")
# These keep their meaning under any key, such as `defaults` or `metadata`.
_HOLDS_A_TASK = (
    "require_human_approval",
    "approval_required",
    "require_review",
    "completion_signals",
    "janitor_signals",
)
_GUARDS = (
    "budget", "completion_signals", "depends_on", "quality_gates", "max_agents", "max_retries", "max_cost_per_agent",
    "task_timeout_s", "constraints", "steps", "tests", "test_command", "lint", "lint_command", "type_check",
    "type_check_command", "approval", "circuit_breaker", "require_human_approval", "require_review",
    "janitor_signals", "limits", "processes", "memory_mb", "file_mb", "profiles", "origin", "protected_paths",
    "policies", "allowed_signers", "max_blast_radius",
)  # fmt: skip


@dataclass
class Remarks:
    """What the reader has to say that is not an error."""

    notes: list[str] = field(default_factory=list)
    ignored: dict[str, str] = field(default_factory=dict)

    def ignore(self, key: str, node: Node) -> None:
        """Name the key in the one warning about keys that have no effect."""
        self.ignored.setdefault(one_line(key, 60), f"{node.file}:{node.line}")

    def include(self, other: "Remarks") -> None:
        self.notes += other.notes
        for key, where in other.ignored.items():
            self.ignored.setdefault(key, where)

    def warnings(self) -> list[str]:
        keys = ", ".join(f"{key} ({where})" for key, where in self.ignored.items())
        return [*self.notes, f"these keys have no effect: {keys}"] if keys else self.notes


def text(node: Node, what: str) -> str:
    if isinstance(node.value, dict) and len(node.value) == 1:
        # `- Note: keep it short` is a mapping to YAML and a sentence to its author.
        [(key, rest)] = node.value.items()
        if node.line == rest.line and isinstance(rest.value, str):
            node = Node(node.file, node.line, f"{key}: {rest.value}")
    if not isinstance(node.value, str):
        raise node.error(f"{what} must be text. If it starts with [ or {{, put it in quotes.")
    if "\0" in node.value:
        raise node.error(f"{what} holds a NUL character. Remove it.")
    return node.value


def path(node: Node, written: str) -> str:
    try:
        return paths.normalise(written)
    except ValueError as error:
        raise node.error(str(error)) from error


def option(node: Node, what: str, choices: Collection[str]) -> str:
    written = text(node, what).strip()
    spellings = {fold(choice): choice for choice in choices}
    if written not in choices and fold(written) not in spellings:
        raise node.error(f'{what} "{one_line(written)}" is not known. {suggestion(written, choices)}')
    return written if written in choices else spellings[fold(written)]


def fold(key: str) -> str:
    """Give one spelling for all that differ only in letter case, hyphens and spaces."""
    return re.sub(r"[- ]", "_", unicodedata.normalize("NFKC", key).strip().lower())


def is_off(node: Node) -> bool:
    if isinstance(node.value, dict) and "enabled" in node.value:
        return is_off(node.value["enabled"])
    return not node.value or (isinstance(node.value, str) and node.value.lower() in (*FALSE_WORDS, "none"))


def _would_switch_off(key: str, node: Node) -> bool:
    """Whether the key says that its part of the file is not to run, or is to run only on some condition."""
    if key in ("enabled", "enable", "active"):
        return node.value is not None and is_off(node)
    if key in ("if", "when", "unless"):
        return node.value is not None
    return key in ("disabled", "disable", "skip") and not is_off(node)


def _nested_restriction(node: Node) -> tuple[str, Node] | None:
    """Find a key that holds a task back, at any depth of a value that nobody reads."""
    inner = node.value if isinstance(node.value, list) else []
    if isinstance(node.value, dict):
        inner = list(node.value.values())
        for key, value in node.value.items():
            if fold(key) in _HOLDS_A_TASK and not is_off(value):
                return key, value
    return next(filter(None, map(_nested_restriction, inner)), None)


class Fields:
    def __init__(self, node: Node, what: str, remarks: Remarks) -> None:
        if not isinstance(node.value, dict | None):
            raise node.error(f"{what} must be a mapping: `key: value` lines, with a space after each colon.")
        self.node, self.what, self.remarks = node, what, remarks
        self._unread: dict[str, Node] = {}
        self._known: list[str] = []
        for key, value in (node.value or {}).items():
            if fold(key) in self._unread:
                raise value.error(f'"{key}" was already given on line {self._unread[fold(key)].line}. Keep only one.')
            self._unread[fold(key)] = value

    def take(self, *names: str) -> Node | None:
        """The value of a key that may be spelled in several ways. A null value is the same as no key."""
        self._known += names
        found = [node for name in names if (node := self._unread.pop(name, None)) and node.value is not None]
        if len(found) > 1:
            raise found[1].error(f"{' and '.join(names)} mean the same. Keep only one.")
        return found[0] if found else None

    def peek(self, name: str) -> Node | None:
        return self._unread.get(name)

    def missing(self, name: str, example: str) -> Exception:
        if close := get_close_matches(name, self._unread, n=1, cutoff=0.7):
            return self._unread[close[0]].error(f'"{close[0]}" is not a key of {self.what}. Did you mean "{name}"?')
        return self.node.error(f"{self.what} has no {name}. Add {example}.")

    def text(self, *names: str) -> str | None:
        node = self.take(*names)
        written = text(node, names[0]) if node else ""
        return written if written.strip() else None

    def items(self, *names: str) -> list[Node]:
        """A list, or one value that stands for a list of one."""
        node = self.take(*names)
        if node is None or node.value == "":
            return []
        return [item for item in node.value if item.value is not None] if isinstance(node.value, list) else [node]

    def texts(self, *names: str) -> list[str]:
        return [text(item, f"each of {names[0]}") for item in self.items(*names)]

    def paths(self, *names: str) -> tuple[str, ...]:
        return tuple(dict.fromkeys(path(item, text(item, f"each of {names[0]}")) for item in self.items(*names)))

    def section(self, name: str) -> "Fields":
        return Fields(self.take(name) or Node(self.node.file, self.node.line, None), name, self.remarks)

    def named(self, name: str) -> dict[str, "Fields"]:
        """A mapping whose keys are the user's own names."""
        node = self.take(name)
        if node and not isinstance(node.value, dict):
            raise node.error(f"{name} must be a mapping from names to their settings.")
        entries = node.value if node and isinstance(node.value, dict) else {}
        return {key: Fields(value, f"{name}.{one_line(key)}", self.remarks) for key, value in entries.items()}

    def option(self, name: str, choices: Collection[str]) -> str | None:
        node = self.take(name)
        return option(node, name, choices) if node else None

    def flag(self, name: str) -> bool | None:
        node = self.take(name)
        if node is None:
            return None
        word = text(node, name).strip().lower()
        if word not in TRUE_WORDS + FALSE_WORDS:
            raise node.error(f'{name} is "{one_line(word)}". Write true or false.')
        return word in TRUE_WORDS

    def integer(self, name: str, low: int, high: int) -> int | None:
        node = self.take(name)
        if node is None:
            return None
        written = text(node, name).strip()
        match = re.fullmatch(r"([+-]?[0-9]{1,12})(\.0{1,2})?", written.replace("_", ""))
        if not match or not low <= int(match[1]) <= high:
            raise node.error(f'{name} is "{one_line(written)}". Write a whole number from {low} to {high}.')
        return int(match[1])

    def money(self, name: str) -> int | None:
        node = self.take(name)
        try:
            return parse_usd(one_line(text(node, name))) if node else None
        except ValueError as error:
            assert node
            raise node.error(f"{name}: {error}") from error

    def refuse_rest(self) -> None:
        """For a file that is there only to restrict, where no key may go unheeded."""
        for key, node in self._unread.items():
            self._refuse_switch(key, node)
            if not is_off(node):
                remedy = suggestion(key, self._known)
                raise node.error(f'Bernstein cannot enforce "{one_line(key)}" in {self.what}. {remedy}')
            self.remarks.ignore(key, node)

    def _refuse_switch(self, key: str, node: Node) -> None:
        if _would_switch_off(key, node):
            raise node.error(f'"{key}" cannot switch {self.what} off. Remove that key, or the part that is not to run.')

    def refuse_unknown(self) -> None:
        for key, node in self._unread.items():
            raise node.error(f'"{one_line(key)}" is not a key of {self.what}. {suggestion(key, self._known)}')

    def finish(self, harmless: Iterable[str] = ()) -> None:
        """Warn of each key that was not read, and refuse one that would have restricted the run."""
        guards = [key for key in _GUARDS if key in self._known]
        for key, node in self._unread.items():
            self._refuse_switch(key, node)
            if _PERMITS.fullmatch(key) and isinstance(node.value, str) and node.value and is_off(node):
                raise self._cannot_enforce(key, node)
            if key not in harmless and not is_off(node):
                if close := get_close_matches(key, guards, n=1, cutoff=0.8):
                    raise node.error(f'"{one_line(key)}" is not a key of {self.what}. Did you mean "{close[0]}"?')
                if _RESTRICTS.search(key) or key in _GUARDS:
                    raise self._cannot_enforce(key, node)
                if nested := _nested_restriction(node):
                    raise self._cannot_enforce(f"{key}.{nested[0]}", nested[1])
            self.remarks.ignore(key, node)

    def _cannot_enforce(self, key: str, node: Node) -> Exception:
        return node.error(
            f'"{one_line(key)}" would restrict the run, and Bernstein cannot enforce it in {self.what}. '
            "Remove it to run without that restriction."
        )
