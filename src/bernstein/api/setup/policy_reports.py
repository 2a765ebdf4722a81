"""Describes a project's policy rules, and the decisions that they made or would make, for the `policy` commands."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

from bernstein.api.evidence.reader import EvidenceReader
from bernstein.api.setup import policies
from bernstein.evidence.records.events import Decided
from bernstein.evidence.records.record import Record
from bernstein.git.repository import find_root
from bernstein.policy.parsing import Rule
from bernstein.policy.rules import PROFILES, SCHEMA, SHIPPED, Rules, Ruling
from bernstein.verify.simulation import ruling_of

__all__ = [
    "PROFILES",
    "RuleCheck",
    "Rules",
    "check_rules",
    "explain_decisions",
    "list_all_rules",
    "parse_policy_files",
    "run_policy_tests",
    "schema_text",
    "simulate_rules",
]


@dataclass(frozen=True)
class RuleCheck:
    """What `policy check` reports on rules that are valid."""

    rule_count_by_file: dict[str, int]
    warnings: list[str]


def schema_text(rules: Rules) -> str:
    """Return the Cedar schema, which lists each action and the facts that a rule can read."""
    return rules.sources[SCHEMA]


def list_all_rules(in_force: Rules) -> list[dict[str, Any]]:
    """Return a row for each shipped rule and each of the project's own, saying whether it is in force."""
    all_rules = {**Rules.shipped(PROFILES).by_id, **in_force.by_id}
    return [_describe_rule(rule) | {"in_force": rule.id in in_force.by_id} for rule in all_rules.values()]


def parse_policy_files(folder: Path, paths: Sequence[Path]) -> Rules:
    """Parse and validate policy files together with every shipped profile."""
    return policies.rules_with(policies.policy_files(paths), PROFILES, find_root(folder))


def check_rules(rules: Rules, *, only_own: bool) -> RuleCheck:
    """Count the rules in each file, and warn of the user's own rules that give no reason.

    With `only_own`, the shipped profiles are not counted unless there is nothing else.
    """
    own_rules = [rule for rule in rules.by_id.values() if rule.file not in SHIPPED]
    warnings = [
        f'{rule.file}:{rule.line}: rule {rule.id} has no @reason("…"), so its denials will not say why'
        for rule in own_rules
        if rule.reason == "no reason given"
    ]
    counted = own_rules if only_own and own_rules else rules.by_id.values()
    return RuleCheck(dict(Counter(rule.file for rule in counted)), warnings)


def run_policy_tests(folder: Path, paths: Sequence[Path], profiles: Sequence[str]) -> list[policies.PolicyTestResults]:
    """Run the cases beside each policy file, or with no paths the shipped profiles' cases."""
    return policies.run_tests(policies.policy_files(paths), profiles, find_root(folder))


def explain_decisions(reader: EvidenceReader, seq_or_run: str) -> list[dict[str, Any]]:
    """Describe the decision with that seq, or each denial of that run, with its facts and the rules of its time."""

    @cache
    def recorded_rules(digest: str) -> Rules:
        return Rules.recorded(reader.store.blobs.get(digest))

    rows = []
    for record in policies.decisions(reader, seq_or_run):
        event = record.event
        assert isinstance(event, Decided)
        deciding_rules = [rule for name in event.rules if (rule := recorded_rules(event.policy).by_id.get(name))]
        rows.append(
            _describe_decision(record)
            | {"timestamp": record.timestamp, "actor": record.actor, "policy": event.policy, "facts": event.facts}
            | _describe_ruling(ruling_of(event))
            | {"rules": [_describe_rule(rule) | {"reads": sorted(rule.reads)} for rule in deciding_rules]}
        )
    return rows


def simulate_rules(
    reader: EvidenceReader, run_id: str, paths: Sequence[Path], profiles: Sequence[str]
) -> dict[str, Any]:
    """Judge a run's decisions again with more rules, and list under `changed` those that would go otherwise."""
    rules, decisions = policies.simulate(reader, run_id, policies.policy_files(paths), profiles)
    changes = []
    for decision in decisions:
        ruling = decision.would_be
        if decision.was.word == ruling.word:
            continue
        reason = None if ruling.allowed else rules.explain(ruling.rules + ruling.errors, decision.touches)
        verdicts = {"was": _describe_ruling(decision.was), "would_be": _describe_ruling(ruling)}
        changes.append(_describe_decision(decision.record) | verdicts | {"reason": reason})
    return {"run_id": decisions[0].record.run_id, "decisions": len(decisions), "changed": changes}


def _describe_rule(rule: Rule) -> dict[str, Any]:
    reason = rule.reason if rule.effect == "forbid" else None
    return {
        "id": rule.id,
        "effect": rule.effect,
        "reason": reason,
        "file": rule.file,
        "line": rule.line,
        "text": rule.text,
    }


def _describe_decision(record: Record) -> dict[str, Any]:
    assert isinstance(record.event, Decided)
    action = record.event.action
    subject = {name: getattr(action, name, None) for name in ("task", "attempt")}
    return {"seq": record.seq, "run_id": record.run_id, "action": action.kind, **subject}


def _describe_ruling(ruling: Ruling) -> dict[str, Any]:
    return {"verdict": ruling.word, "rules": list(ruling.rules), "errors": list(ruling.errors)}
