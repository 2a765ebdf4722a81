"""Runs the test cases that are kept beside a policy, each of which expects an action to be allowed or denied."""

from collections.abc import Collection
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import Field

from bernstein.config.reading import document
from bernstein.config.reading.document import Node
from bernstein.config.reading.model import ReadContext, YamlModel, read_model, read_value
from bernstein.config.reading.nodes import as_choice, as_mapping
from bernstein.config.reading.schema import declared_keys
from bernstein.config.reading.types import Paths, RawNode
from bernstein.evidence.action_table import ACTIONS
from bernstein.evidence.records.actions import Facts
from bernstein.evidence.records.paths import matching_patterns
from bernstein.policy.rules import Rules, Ruling, shipped_dir
from bernstein.text.display import one_line, suggestion

# For each Cedar type of a fact: the type that it is read as, and its value if no file gives one.
_PYTHON_TYPES: dict[str, Any] = {
    "Bool": bool,
    "Long": Annotated[int, Field(ge=0, le=10**12 - 1)],
    "String": str,
    "Set": tuple[str, ...],
}
_EMPTY_VALUES: Facts = {"Bool": False, "Long": 0, "String": "", "Set": []}


class CaseEntry(YamlModel):
    """One case, as it is written."""

    subject = "this case"

    action: RawNode = Field(description="The kind of action to judge.", examples=["`action: land`"])
    expect: Literal["allow", "deny", "approval"] = Field(description="The verdict.", examples=["`expect: deny`"])
    name: str = Field("", description="The case's name. By default, the action.")
    actor: str = Field("", description="Who asks. By default, whoever usually asks for that action.")
    facts: RawNode | None = Field(None, description="The facts that differ from those of an ordinary action.")
    paths: Paths = Field((), description="The paths that the change touches.")
    rules: tuple[str, ...] = Field((), description="If it is given, exactly these rules must deny the action.")


@dataclass(frozen=True)
class CaseResult:
    """What one case expected, and what the policy ruled."""

    where: str
    """The case's file and line."""
    name: str
    expected: str
    expected_rules: tuple[str, ...] | None
    """None if the case does not say which rules must deny the action."""
    ruling: Ruling

    @property
    def passed(self) -> bool:
        denying = () if self.ruling.allowed else self.ruling.rules
        return not self.ruling.errors and self.ruling.word == self.expected and self.expected_rules in (None, denying)


def cases_beside(policy: Path) -> Path:
    """Return the path of a policy's cases, such as `ours.cases.yaml` for `ours.cedar`. The file may not exist."""
    stem = policy.name.removesuffix(".cedar")
    candidates = [policy.with_name(f"{stem}.cases.{suffix}") for suffix in ("yaml", "yml")]
    return next(filter(Path.exists, candidates), candidates[0])


def _read_facts(node: Node, types: dict[str, str]) -> Facts:
    """Return those facts in the mapping that `types` declares, each read as its Cedar type."""
    written = as_mapping(node, "facts")
    facts: Facts = {}
    for name, cedar_type in types.items():
        if name in written and written[name].value is not None:
            value = read_value(_PYTHON_TYPES[cedar_type], written[name], name)
            facts[name] = list(value) if cedar_type == "Set" else value
    return facts


@cache
def _ordinary_facts_file() -> Node:
    return document.load(shipped_dir() / "ordinary.yaml", "ordinary.yaml", [])


def default_facts(rules: Rules, action: str) -> Facts:
    """Return the facts of an unremarkable action of this kind, which every case starts from."""
    types = rules.declared[action]
    empty = {name: _EMPTY_VALUES[cedar_type] for name, cedar_type in types.items()}
    return empty | _read_facts(_ordinary_facts_file(), types)


def _require_exact_keys(node: Node, known: Collection[str], subject: str) -> None:
    """Refuse every other key, because a misspelt one would leave a case that tests something else, and passes."""
    for key, value in node.value.items() if isinstance(node.value, dict) else ():
        if key not in known:
            raise value.error(f'"{one_line(key)}" is not {subject}. {suggestion(key, known)}')


def _facts_of_case(case: CaseEntry, action: str, rules: Rules) -> Facts:
    """Return the ordinary facts, changed by the case's `paths` and `facts`, and by what follows from its approvers."""
    types = rules.declared[action]
    facts = default_facts(rules, action)
    given: Facts = {}
    if case.facts:
        _require_exact_keys(case.facts, types, f"a fact of {action}")
        given = _read_facts(case.facts, types)
    if case.paths:
        if "touches" not in types:
            raise case.source.node.error(f"{action} changes no paths. Remove them, or make this a case of `land`.")
        matching_any, matching_all = matching_patterns(rules.patterns, case.paths)
        facts |= {"files": len(case.paths), "touches": list(matching_any), "touches_only": list(matching_all)}
    if isinstance(approvers := given.get("approvers"), list):
        facts["approvals"] = len(approvers)
    if "approvals" in types:
        facts["approved"] = bool(given.get("approvals", facts["approvals"]))
    return facts | given


def _run_case(node: Node, rules: Rules) -> CaseResult:
    _require_exact_keys(node, declared_keys(CaseEntry), "a key of a case")
    case = read_model(CaseEntry, node, ReadContext())
    action = as_choice(case.action, "action", rules.declared)
    usual_actor = "agent:task/1" if ACTIONS[action].actor == "agent" else ACTIONS[action].actor
    ruling = rules.judge(case.actor or usual_actor, action, "run", _facts_of_case(case, action, rules))
    expected_rules = tuple(sorted(case.rules)) if "rules" in case.source.values else None
    return CaseResult(f"{node.file}:{node.line}", one_line(case.name or action), case.expect, expected_rules, ruling)


def run_cases(path: Path, name: str, rules: Rules) -> list[CaseResult]:
    """Judge each case in the file by these rules. Messages call the file `name`."""
    node = document.load(path, name, [])
    if not (isinstance(node.value, list) and node.value):
        raise node.error(
            "this file must be a list of cases, such as: - {action: land, facts: {files: 99}, expect: deny}"
        )
    return [_run_case(case, rules) for case in node.value]
