"""Runs the allow and deny cases that are kept beside a policy."""

from dataclasses import dataclass
from functools import cache
from pathlib import Path

from bernstein.config import document
from bernstein.config.document import Node
from bernstein.config.fields import Fields, Remarks
from bernstein.evidence.action_table import ACTIONS
from bernstein.evidence.records.actions import Facts
from bernstein.evidence.records.paths import touched
from bernstein.evidence.records.text import one_line, suggestion
from bernstein.policy.rules import Rules, Ruling, shipped_dir

_NOTHING: dict[str, bool | int | str | list[str]] = {"Bool": False, "Long": 0, "String": "", "Set": []}
_KEYS = ("name", "action", "actor", "facts", "paths", "expect", "rules")


@dataclass(frozen=True)
class Result:
    where: str
    name: str
    expected: str
    expected_rules: tuple[str, ...] | None
    ruling: Ruling

    @property
    def passed(self) -> bool:
        denying = () if self.ruling.allowed else self.ruling.rules
        return not self.ruling.errors and self.ruling.word == self.expected and self.expected_rules in (None, denying)


def cases_beside(policy: Path) -> Path:
    stem = policy.name.removesuffix(".cedar")
    places = [policy.with_name(f"{stem}.cases.{suffix}") for suffix in ("yaml", "yml")]
    return next(filter(Path.exists, places), places[0])


def _typed(node: Node, types: dict[str, str]) -> Facts:
    """The facts that are written there and that `types` knows."""
    fields = Fields(node, "facts", Remarks())
    found: Facts = {}
    for name, kind in types.items():
        if (written := fields.peek(name)) is None or written.value is None:
            continue
        if kind == "Bool":
            found[name] = bool(fields.flag(name))
        elif kind == "Long":
            found[name] = fields.integer(name, 0, 10**12 - 1) or 0
        else:
            found[name] = fields.texts(name) if kind == "Set" else fields.text(name) or ""
    return found


@cache
def _ordinary() -> Node:
    return document.load(shipped_dir() / "ordinary.yaml", "ordinary.yaml", [])


def ordinary_facts(rules: Rules, action: str) -> Facts:
    types = rules.declared[action]
    return {name: _NOTHING[kind] for name, kind in types.items()} | _typed(_ordinary(), types)


def _refuse_others(node: Node, known: tuple[str, ...], what: str) -> None:
    """A misspelt key would leave a case that tests something else, and passes."""
    for key, value in node.value.items() if isinstance(node.value, dict) else ():
        if key not in known:
            raise value.error(f'"{one_line(key)}" is not {what}. {suggestion(key, known)}')


def _run(node: Node, rules: Rules) -> Result:
    fields = Fields(node, "this case", Remarks())
    _refuse_others(node, _KEYS, "a key of a case")
    action, expected = fields.option("action", rules.declared), fields.option("expect", ("allow", "deny", "approval"))
    if not (action and expected):
        raise fields.missing(*(("expect", "`expect: deny`") if action else ("action", "`action: land`")))
    types, written, paths = rules.declared[action], fields.section("facts").node, fields.paths("paths")
    _refuse_others(written, tuple(types), f"a fact of {action}")
    facts = ordinary_facts(rules, action)
    if paths and "touches" not in types:
        raise node.error(f"{action} changes no paths. Remove them, or make this a case of `land`.")
    if paths:
        some, every = touched(rules.patterns, paths)
        facts |= {"files": len(paths), "touches": list(some), "touches_only": list(every)}
    facts |= (given := _typed(written, types))
    if isinstance(approvers := given.get("approvers"), list):
        facts |= {"approvals": len(approvers)} | given
    if "approvals" in types:
        facts |= {"approved": bool(facts["approvals"])} | given
    usual = "agent:task/1" if ACTIONS[action].actor == "agent" else ACTIONS[action].actor
    named = tuple(sorted(fields.texts("rules"))) if "rules" in (node.value or ()) else None
    ruling = rules.judge(fields.text("actor") or usual, action, "run", facts)
    return Result(f"{node.file}:{node.line}", one_line(fields.text("name") or action), expected, named, ruling)


def run_cases(path: Path, name: str, rules: Rules) -> list[Result]:
    node = document.load(path, name, [])
    if not (isinstance(node.value, list) and node.value):
        raise node.error("it must be a list of cases, such as: - {action: land, facts: {files: 99}, expect: deny}")
    return [_run(case, rules) for case in node.value]
