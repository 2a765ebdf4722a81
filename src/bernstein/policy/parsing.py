"""Reads one Cedar file into its rules, or says on which line it is wrong."""

import json
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import permutations
from typing import Any

import cedarpy

from bernstein.errors import UsageError
from bernstein.evidence.records.paths import pattern_parts
from bernstein.evidence.records.text import one_line, suggestion
from bernstein.policy.schema import Declared

MAX_RULES = 1000
MAX_NESTING = 32
"""Cedar's parser recurses with no limit of its own, and a few thousand brackets crash the process."""
MAX_OPERATORS = 400
PATTERN_FACTS = ("touches", "touches_only")

_TOKEN = re.compile(r'//[^\r\n]*|"(?:[^"\\]|\\[\s\S])*+"?|&&|\|\||\w+|\S')
_OPERATORS = ("&&", "||", "+", "-", "*", ".", "!", "[", "if", "when", "unless")


@dataclass(frozen=True)
class Rule:
    id: str
    effect: str
    reason: str
    file: str
    line: int
    text: str
    actions: tuple[str, ...]
    """Those that its scope names. With none it is about every action."""
    reads: frozenset[str]
    patterns: frozenset[str]
    strings: frozenset[str]
    compared: frozenset[tuple[str, str]]
    """Each fact with a word that it is compared to. `Actor` stands with each actor that the rule names."""

    def error(self, problem: str) -> UsageError:
        return UsageError(f"{self.file}:{self.line}: {problem}")


def _statements(name: str, text: str) -> Iterator[tuple[int, str]]:
    """Each with its first line."""
    start, line, counted, depth, operators = None, 1, 0, 0, 0
    for token in _TOKEN.finditer(text):
        if (word := token[0]).startswith("//"):
            continue
        if start is None:
            start, depth, operators = token.start(), 0, 0
            line, counted = line + text.count("\n", counted, start), start
        depth = max(depth + (word in ("(", "[", "{")) - (word in (")", "]", "}")), 0)
        operators += (word in _OPERATORS) + 9 * (word == "if")
        if depth > MAX_NESTING or operators > MAX_OPERATORS:
            raise UsageError(
                f"{name}:{line}: this rule is over the limit of {MAX_NESTING} nested brackets or {MAX_OPERATORS} "
                "operators. Split it, or list values in a set: [a, b].contains(x)."
            )
        if word == ";":
            yield line, text[start : token.end()]
            start = None
    if start is not None:
        yield line, text[start:]


def _objects(tree: Any) -> Iterator[dict[str, Any]]:
    waiting = [tree]
    while waiting:
        if isinstance(node := waiting.pop(), dict):
            yield node
            waiting += node.values()
        elif isinstance(node, list):
            waiting += node


def _fact(node: Any, operator: str = ".") -> str | None:
    """The name in `context.name`, or in `context has name`."""
    inner = node.get(operator) if isinstance(node, dict) else None
    if not (isinstance(inner, dict) and inner.get("left") == {"Var": "context"}):
        return None
    return str(inner["attr"][0] if isinstance(inner["attr"], list) else inner["attr"])


def _compared(nodes: Iterable[dict[str, Any]]) -> Iterator[tuple[str, str]]:
    for node in nodes:
        if node.keys() == {"type", "id"}:
            yield str(node["type"]), str(node["id"])
        for call in map(node.get, ("==", "!=", "contains", "containsAny", "containsAll")):
            sides = (call["left"], call["right"]) if isinstance(call, dict) and "right" in call else ()
            for one, other in permutations(sides, 2):
                values = (item.get("Value") for item in other.get("Set", [other]))
                yield from ((fact, value) for value in values if isinstance(value, str) and (fact := _fact(one)))


def _patterns(nodes: list[dict[str, Any]]) -> frozenset[str]:
    """Paths are matched before Cedar is asked, so every pattern must stand in the rule as it is."""
    found, uses = set[str](), sum(_fact(node) in PATTERN_FACTS for node in nodes)
    for node in nodes:
        for call in filter(None, map(node.get, ("contains", "containsAny", "containsAll"))):
            if isinstance(call, dict) and _fact(call.get("left")) in PATTERN_FACTS:
                values = [one.get("Value") for one in call["right"].get("Set", [call["right"]])]
                uses -= all(isinstance(value, str) for value in values)
                found |= {value for value in values if isinstance(value, str)}
    bare = sum(node == {"Var": "context"} for node in nodes) - sum(
        bool(_fact(node) or _fact(node, "has")) for node in nodes
    )
    if uses or bare:
        raise ValueError(
            "read each fact as context.NAME, and ask about paths only with written patterns, as in "
            'context.touches.contains("db/") or context.touches.containsAny(["*.sql", "db/"]).'
        )
    for pattern in found:
        pattern_parts(pattern)
    return frozenset(found)


def _rule(name: str, line: int, text: str, declared: Declared) -> Rule:
    try:
        parsed = json.loads(cedarpy.policies_to_json_str(text))
    except (ValueError, RecursionError) as error:
        raise ValueError(
            f"this rule is not Cedar: {one_line(str(error))}. Mend it; each rule ends with `;`."
        ) from error
    if not parsed["staticPolicies"]:
        raise ValueError("this is a template, which would never apply. Write the value in place of its `?` slot.")
    [policy] = parsed["staticPolicies"].values()
    notes, scope, nodes = policy.get("annotations", {}), policy["action"], list(_objects(policy["conditions"]))
    if not re.fullmatch(r"[\w.:/-]{1,100}", notes.get("id") or ""):
        raise ValueError('the log names each rule, so put @id("a-name") above it: letters, digits and hyphens.')
    actions = tuple(one["id"] for one in scope.get("entities") or filter(None, [scope.get("entity")]))
    for action in actions:
        if action not in declared:
            raise ValueError(f'there is no action "{one_line(action)}". {suggestion(action, declared)}')
    reads = frozenset(filter(None, (_fact(node) or _fact(node, "has") for node in nodes)))
    known = {fact for action in actions or declared for fact in declared[action]}
    for fact in sorted(reads - known):
        raise ValueError(
            f'{", ".join(actions) or "no action"} has no fact "{one_line(fact)}". {suggestion(fact, known)}'
        )
    strings = frozenset(node["Value"] for node in nodes if isinstance(node.get("Value"), str))
    reason = one_line(notes.get("reason") or "no reason given", 300)
    words = (reads, _patterns(nodes), strings, frozenset(_compared([*_objects(policy["principal"]), *nodes])))
    return Rule(notes["id"], policy["effect"], reason, name, line, text, actions, *words)


def parse(name: str, text: str, schema: cedarpy.Schema | str, declared: Declared) -> list[Rule]:
    rules: list[Rule] = []
    for line, statement in _statements(name, text):
        try:
            if len(rules) == MAX_RULES:
                raise ValueError(f"the file has more than the limit of {MAX_RULES} rules. Split it.")
            rules.append(_rule(name, line, statement, declared))
        except ValueError as error:
            raise UsageError(f"{name}:{line}: {error}") from error
    if not rules:
        raise UsageError(f"{name}: it holds no rule, so it would restrict nothing. Write one, or leave the file out.")
    result = cedarpy.validate_policies("\n".join(rule.text for rule in rules), schema)
    if not result.validation_passed:
        first = result.errors[0]
        number = re.fullmatch(r"policy([0-9]+)", first.policy_id or "")
        said = one_line(re.sub(r"^\[\w+\] (for policy `\w+`, )?", "", str(first)), 300)
        remedy = "`bernstein policy list --facts` shows what each action offers."
        raise rules[int(number[1]) if number else 0].error(f"this rule does not fit the schema: {said}. {remedy}")
    return rules
