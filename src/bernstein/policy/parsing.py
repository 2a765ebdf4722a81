"""Parses one Cedar file into rules, and reports each mistake with its line."""

import json
import re
from collections.abc import Iterable, Iterator
from itertools import permutations
from typing import Any, NamedTuple

import cedarpy

from bernstein.errors import UsageError
from bernstein.evidence.records.paths import pattern_parts
from bernstein.policy.commands import CommandPattern
from bernstein.policy.schema import Declared
from bernstein.text.display import one_line, suggestion

MAX_RULES = 1000
MAX_NESTING = 32
"""Cedar's parser recurses with no limit of its own, and a few thousand brackets crash the process."""
MAX_OPERATORS = 400
PATTERN_FACTS = ("touches", "touches_only")
"""The facts that hold the path patterns which a change matched."""

_TOKEN = re.compile(r'//[^\r\n]*|"(?:[^"\\]|\\[\s\S])*+"?|&&|\|\||\w+|\S')
_OPERATOR_WEIGHTS = dict.fromkeys(("&&", "||", "+", "-", "*", ".", "!", "[", "when", "unless"), 1) | {"if": 10}
"""How much each operator counts towards `MAX_OPERATORS`."""


class Rule(NamedTuple):
    """One Cedar policy, with its place in its file and what its conditions refer to."""

    id: str
    effect: str
    reason: str
    file: str
    line: int
    text: str
    actions: tuple[str, ...]
    """The actions that the rule's scope names. A rule with none applies to every action."""
    reads: frozenset[str]
    """The facts that the rule reads."""
    patterns: frozenset[str]
    """The path patterns that the rule asks about."""
    command_patterns: frozenset[CommandPattern]
    """What the rule compares a tool call's command with."""
    strings: frozenset[str]
    """Every string literal in the rule's conditions."""
    compared: frozenset[tuple[str, str]]
    """Pairs of a fact and a string that it is compared to. Each actor that the rule names is paired with `Actor`."""

    def error(self, problem: str) -> UsageError:
        """Return an error that gives this rule's file and line."""
        return UsageError(f"{self.file}:{self.line}: {problem}")


def _split_statements(name: str, text: str) -> Iterator[tuple[int, str]]:
    """Split a file into statements, and yield each with the number of its first line.

    The limits on nesting and operators are enforced here, before Cedar's parser sees the text.
    """
    start = None
    line = 1
    lines_counted_to = depth = operators = 0
    for token in _TOKEN.finditer(text):
        word = token[0]
        if word.startswith("//"):
            continue
        if start is None:
            start = token.start()
            depth = operators = 0
            line += text.count("\n", lines_counted_to, start)
            lines_counted_to = start
        if word in ("(", "[", "{"):
            depth += 1
        elif word in (")", "]", "}"):
            depth = max(depth - 1, 0)
        operators += _OPERATOR_WEIGHTS.get(word, 0)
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


def _walk_objects(tree: Any) -> Iterator[dict[str, Any]]:
    """Yield every object in a JSON tree, without recursion."""
    stack = [tree]
    while stack:
        if isinstance(node := stack.pop(), dict):
            yield node
            stack += node.values()
        elif isinstance(node, list):
            stack += node


def _fact_name(node: Any, operator: str = ".") -> str | None:
    """Return the name in `context.name`, or with the operator `has` in `context has name`.

    Any other node gives None.
    """
    inner = node.get(operator) if isinstance(node, dict) else None
    if not (isinstance(inner, dict) and inner.get("left") == {"Var": "context"}):
        return None
    return str(inner["attr"][0] if isinstance(inner["attr"], list) else inner["attr"])


def _comparisons(nodes: Iterable[dict[str, Any]]) -> Iterator[tuple[str, str]]:
    """Yield the pairs for `Rule.compared`."""
    for node in nodes:
        if node.keys() == {"type", "id"}:
            yield str(node["type"]), str(node["id"])
        for call in map(node.get, ("==", "!=", "contains", "containsAny", "containsAll")):
            sides = (call["left"], call["right"]) if isinstance(call, dict) and "right" in call else ()
            for side, other_side in permutations(sides, 2):
                values = (item.get("Value") for item in other_side.get("Set", [other_side]))
                yield from ((fact, value) for value in values if isinstance(value, str) and (fact := _fact_name(side)))


def _path_patterns(nodes: list[dict[str, Any]]) -> frozenset[str]:
    """Return the path patterns that a rule asks about.

    Paths are matched before Cedar is asked, so the rule must write each pattern as a literal.

    Raises:
        ValueError: The rule computes a pattern, uses `context` as a whole, or has a malformed pattern.
    """
    patterns: set[str] = set()
    uses = sum(_fact_name(node) in PATTERN_FACTS for node in nodes)
    literal_uses = 0
    for node in nodes:
        for call in filter(None, map(node.get, ("contains", "containsAny", "containsAll"))):
            if isinstance(call, dict) and _fact_name(call.get("left")) in PATTERN_FACTS:
                values = [item.get("Value") for item in call["right"].get("Set", [call["right"]])]
                if all(isinstance(value, str) for value in values):
                    literal_uses += 1
                patterns |= {value for value in values if isinstance(value, str)}
    context_uses = sum(node == {"Var": "context"} for node in nodes)
    fact_reads = sum(bool(_fact_name(node) or _fact_name(node, "has")) for node in nodes)
    if uses != literal_uses or context_uses != fact_reads:
        raise ValueError(
            "read each fact as context.NAME, and ask about paths only with written patterns, as in "
            'context.touches.contains("db/") or context.touches.containsAny(["*.sql", "db/"]).'
        )
    for pattern in patterns:
        pattern_parts(pattern)  # raises if the pattern is malformed
    return frozenset(patterns)


def _like_parts(elements: list[Any]) -> CommandPattern:
    parts = [""]
    for element in elements:
        if element == "Wildcard":
            parts.append("")
        else:
            parts[-1] += element["Literal"]
    return tuple(parts)


def _command_patterns(nodes: list[dict[str, Any]]) -> frozenset[CommandPattern]:
    """Return what a rule compares a command with. Cedar is given only the command's outline for these patterns.

    Raises:
        ValueError: The rule uses the command in another way.
    """
    patterns: set[CommandPattern] = set()
    literal_uses = 0
    for node in nodes:
        if isinstance(call := node.get("like"), dict) and _fact_name(call.get("left")) == "command":
            patterns.add(_like_parts(call["pattern"]))
            literal_uses += 1
        for call in map(node.get, ("==", "!=", "contains")):
            sides = (call["left"], call["right"]) if isinstance(call, dict) and "right" in call else ()
            for side, other_side in permutations(sides, 2):
                values = [item.get("Value") for item in other_side.get("Set", [other_side])]
                if _fact_name(side) == "command" and all(isinstance(value, str) for value in values):
                    patterns |= {(value,) for value in values}
                    literal_uses += 1
    if literal_uses != sum(_fact_name(node) == "command" for node in nodes):
        raise ValueError(
            'compare a command only with written text, as in context.command like "*terraform apply*" or '
            '["make", "make test"].contains(context.command).'
        )
    return frozenset(patterns)


def _parse_rule(name: str, line: int, text: str, declared: Declared) -> Rule:
    """Parse one statement, and check that it has an id and names only declared actions and facts.

    Raises:
        ValueError: The rule is wrong. The caller adds the file and the line.
    """
    try:
        parsed = json.loads(cedarpy.policies_to_json_str(text))
    except (ValueError, RecursionError) as error:
        raise ValueError(f"this rule is not Cedar: {one_line(str(error))}. Fix it; each rule ends with `;`.") from error
    if not parsed["staticPolicies"]:
        raise ValueError("this is a template, which would never apply. Write the value in place of its `?` slot.")
    [policy] = parsed["staticPolicies"].values()
    annotations = policy.get("annotations", {})
    scope = policy["action"]
    nodes = list(_walk_objects(policy["conditions"]))
    if not re.fullmatch(r"[\w.:/-]{1,100}", annotations.get("id") or ""):
        raise ValueError('the log names each rule, so put @id("a-name") above it: letters, digits and hyphens.')
    actions = tuple(entity["id"] for entity in scope.get("entities") or filter(None, [scope.get("entity")]))
    for action in actions:
        if action not in declared:
            raise ValueError(f'there is no action "{one_line(action)}". {suggestion(action, declared)}')
    reads = frozenset(filter(None, (_fact_name(node) or _fact_name(node, "has") for node in nodes)))
    known = {fact for action in actions or declared for fact in declared[action]}
    if unknown := reads - known:
        fact = min(unknown)
        raise ValueError(
            f'{", ".join(actions) or "no action"} has no fact "{one_line(fact)}". {suggestion(fact, known)}'
        )
    return Rule(
        id=annotations["id"],
        effect=policy["effect"],
        reason=one_line(annotations.get("reason") or "no reason given", 300),
        file=name,
        line=line,
        text=text,
        actions=actions,
        reads=reads,
        patterns=_path_patterns(nodes),
        command_patterns=_command_patterns(nodes),
        strings=frozenset(node["Value"] for node in nodes if isinstance(node.get("Value"), str)),
        compared=frozenset(_comparisons([*_walk_objects(policy["principal"]), *nodes])),
    )


def parse(name: str, text: str, schema: cedarpy.Schema | str, declared: Declared) -> list[Rule]:
    """Parse the Cedar file called `name`, and validate its rules against the schema.

    Raises:
        UsageError: A rule is wrong, or the file has no rule or too many.
    """
    rules: list[Rule] = []
    for line, statement in _split_statements(name, text):
        try:
            if len(rules) == MAX_RULES:
                raise ValueError(f"the file has more than the limit of {MAX_RULES} rules. Split it.")
            rules.append(_parse_rule(name, line, statement, declared))
        except ValueError as error:
            raise UsageError(f"{name}:{line}: {error}") from error
    if not rules:
        raise UsageError(f"{name}: it holds no rule, so it would restrict nothing. Write one, or leave the file out.")
    result = cedarpy.validate_policies("\n".join(rule.text for rule in rules), schema)
    if not result.validation_passed:
        first_error = result.errors[0]
        policy_number = re.fullmatch(r"policy([0-9]+)", first_error.policy_id or "")
        problem = one_line(re.sub(r"^\[\w+\] (for policy `\w+`, )?", "", str(first_error)), 300)
        remedy = "`bernstein policy list --facts` shows what each action offers."
        raise rules[int(policy_number[1]) if policy_number else 0].error(
            f"this rule does not fit the schema: {problem}. {remedy}"
        )
    return rules
