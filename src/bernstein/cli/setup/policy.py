"""`policy`: list, check, test, explain and simulate."""

import json
import sys
from collections import Counter
from functools import cache
from pathlib import Path
from typing import Any

import click

from bernstein.api import policies
from bernstein.api.options import RunRequest
from bernstein.api.project import Project
from bernstein.api.review import Review
from bernstein.cli import options
from bernstein.cli.terminal import show, show_json, warn
from bernstein.errors import UsageError
from bernstein.evidence.records.events import Decided
from bernstein.evidence.records.record import Record
from bernstein.evidence.records.text import count
from bernstein.git.repository import find_root
from bernstein.policy.parsing import Rule
from bernstein.policy.rules import PROFILES, SCHEMA, SHIPPED, Rules, Ruling
from bernstein.verify.simulation import ruling_of

_files = click.argument("files", nargs=-1, type=click.Path(path_type=Path))
_VERDICTS = {"allow": "allowed", "deny": "denied", "approval": "held for approval"}
_MAX_SHOWN = 50


@click.group()
def policy() -> None:
    """List, check and test policies, and ask them about past runs."""


def _rule_fields(rule: Rule) -> dict[str, Any]:
    reason = rule.reason if rule.effect == "forbid" else None
    return {
        "id": rule.id,
        "effect": rule.effect,
        "reason": reason,
        "file": rule.file,
        "line": rule.line,
        "text": rule.text,
    }


def _in_force(seed: Path | None, profiles: tuple[str, ...], files: tuple[Path, ...]) -> Rules:
    rules = Project(Path.cwd()).policy(RunRequest(seed=seed, profiles=profiles, policy_files=files)).rules
    assert rules
    return rules


@policy.command("list")
@options.profile
@options.policy
@options.seed
@click.option("--facts", is_flag=True, help="Show the schema: each action, and the facts that a rule can read.")
@options.as_json
def list_rules(
    profile: tuple[str, ...], policy: tuple[Path, ...], seed: Path | None, facts: bool, as_json: bool
) -> None:
    """Show the shipped profiles and this project's own rules, and which a run here would be under."""
    rules = _in_force(seed, profile, policy)
    if facts:
        return show_json(rules.declared) if as_json else show(rules.sources[SCHEMA].rstrip())
    everything = {**Rules.shipped(PROFILES).by_id, **rules.by_id}.values()
    if as_json:
        return show_json([_rule_fields(rule) | {"in_force": rule.id in rules.by_id} for rule in everything])
    width = max(len(rule.id) for rule in everything)
    for file in dict.fromkeys(rule.file for rule in everything):
        show(f"{file}: {'in force' if file in rules.sources else 'add it with --profile ' + file.partition('.')[0]}")
        for rule in (rule for rule in everything if rule.file == file):
            show(f"  {rule.effect} {rule.id:<{width}}  {rule.reason * (rule.effect == 'forbid')}".rstrip())
    return None


@policy.command()
@_files
@options.seed
@options.as_json
def check(files: tuple[Path, ...], seed: Path | None, as_json: bool) -> None:
    """Parse FILES and validate them against the schema. With none: the profiles, and what the settings add."""
    if files:
        rules = policies.rules_with(policies.policy_files(files), PROFILES, find_root(Path.cwd()))
    else:
        rules = _in_force(seed, PROFILES, ())
    own = [rule for rule in rules.by_id.values() if rule.file not in SHIPPED]
    for rule in own:
        if rule.reason == "no reason given":
            warn(f'{rule.file}:{rule.line}: rule {rule.id} has no @reason("…"), so its denials will not say why')
    sizes = Counter(rule.file for rule in (own if files and own else rules.by_id.values()))
    if as_json:
        return show_json({"valid": True, "files": [{"file": file, "rules": size} for file, size in sizes.items()]})
    return show("\n".join(f"{file}: valid, {count(size, 'rule')}" for file, size in sizes.items()))


def _verdict(word: str, rules: tuple[str, ...] | None) -> str:
    return _VERDICTS[word] + (f" by {', '.join(rules)}" if rules and word != "allow" else "")


@policy.command()
@_files
@options.profile
@options.as_json
def test(files: tuple[Path, ...], profile: tuple[str, ...], as_json: bool) -> None:
    """Run the cases in NAME.cases.yaml against each NAME.cedar of FILES. With none: the shipped profiles'."""
    found = policies.run_tests(policies.policy_files(files), profile, find_root(Path.cwd()))
    failed = [result for one in found for result in one.results if not result.passed]
    failures = [
        f"{result.where}: {result.name}: expected {_verdict(result.expected, result.expected_rules)}, "
        f"and it is {_verdict(result.ruling.word, result.ruling.rules + result.ruling.errors)}"
        for result in failed
    ]
    rows = [
        {"file": one.name, "cases": len(one.results), "passed": sum(result.passed for result in one.results)}
        | {"untested_rules": one.untested}
        for one in found
    ]
    if as_json:
        show_json({"passed": not failed, "policies": rows, "failures": failures})
    else:
        show("\n".join([*failures, *(f"{row['file']}: {row['passed']} of {row['cases']} cases pass" for row in rows)]))
        for one in found:
            if one.untested:
                warn(f"{one.name}: no case is denied by {', '.join(one.untested)}")
    sys.exit(1 if failed else 0)


def _decision_fields(record: Record) -> dict[str, Any]:
    assert isinstance(record.event, Decided)
    action = record.event.action
    about = {name: getattr(action, name, None) for name in ("task", "attempt")}
    return {"seq": record.seq, "run_id": record.run_id, "action": action.kind, **about}


def _subject(fields: dict[str, Any]) -> str:
    task = f" of task {fields['task']}, attempt {fields['attempt']}" * bool(fields["task"] and fields["attempt"])
    return f"Record {fields['seq']}: {fields['action']}{task}"


def _ruling_fields(ruling: Ruling) -> dict[str, Any]:
    return {"verdict": ruling.word, "rules": list(ruling.rules), "errors": list(ruling.errors)}


@policy.command()
@click.argument("which", metavar="[SEQ|RUN]", default="latest")
@options.reviewing
@options.as_json
def explain(review: Review, which: str, as_json: bool) -> None:
    """Say why the decision in record SEQ went as it did, by the rules of its time. For a RUN: each of its denials."""
    recorded, rows = cache(lambda digest: Rules.recorded(review.store.blobs.get(digest))), list[dict[str, Any]]()
    for record in policies.decisions(review, which):
        event = record.event
        assert isinstance(event, Decided)
        deciding = [one for name in event.rules if (one := recorded(event.policy).by_id.get(name))]
        rows.append(
            _decision_fields(record)
            | {"timestamp": record.timestamp, "actor": record.actor, "policy": event.policy, "facts": event.facts}
            | _ruling_fields(ruling_of(event))
            | {"rules": [_rule_fields(rule) | {"reads": sorted(rule.reads)} for rule in deciding]}
        )
    if as_json:
        return show_json(rows)
    for row in rows[:_MAX_SHOWN]:
        show(f"{_subject(row)} was {_VERDICTS[row['verdict']]}.")
        show(f"  Asked by {row['actor']} at {row['timestamp']}" + f", in run {row['run_id']}" * bool(row["run_id"]))
        for rule in row["rules"]:
            show(f"  {rule['file']}:{rule['line']}\n" + "\n".join(f"  | {line}" for line in rule["text"].split("\n")))
        for problem in row["errors"] or ["No rule permits it."] * (not row["rules"]):
            show(f"  {problem}")
        read = {fact for rule in row["rules"] for fact in rule["reads"]}
        for label, wanted in (("Facts that decided", True), ("Other facts" if read else "Facts", False)):
            facts = [(name, value) for name, value in row["facts"].items() if (name in read) == wanted]
            if said := ", ".join(f"{name} = {json.dumps(value, ensure_ascii=False)}" for name, value in facts):
                show(f"  {label}: {said}")
    if len(rows) > _MAX_SHOWN:
        show(f"{len(rows) - _MAX_SHOWN} more; --json lists them all.")
    return None if rows else show("Nothing was denied in that run. For any one decision, give its record's number.")


@policy.command()
@options.run_argument
@options.policy
@options.profile
@options.reviewing
@options.as_json
def simulate(review: Review, run_id: str, policy: tuple[Path, ...], profile: tuple[str, ...], as_json: bool) -> None:
    """Show which decisions of RUN (default: latest) other rules would have changed. Nothing is run or logged.

    The rules join the run's own. A file takes the place of a recorded one with its name, or with one of its ids.
    """
    if not (policy or profile):
        raise UsageError("there is nothing to try. Name the new rules with --policy FILE or --profile NAME.")
    rules, heard = policies.simulate(review, run_id, policies.policy_files(policy), profile)
    changes: list[dict[str, Any]] = [
        _decision_fields(one.record)
        | {"was": _ruling_fields(one.was), "would_be": _ruling_fields(one.would_be)}
        | {
            "reason": None
            if one.would_be.allowed
            else rules.explain(one.would_be.rules + one.would_be.errors, one.touches)
        }
        for one in heard
        if one.was.word != one.would_be.word
    ]
    if as_json:
        return show_json({"run_id": heard[0].record.run_id, "decisions": len(heard), "changed": changes})
    show(f"Run {heard[0].record.run_id}: {len(changes)} of {count(len(heard), 'decision')} would have gone otherwise.")
    for row in changes[:_MAX_SHOWN]:
        was, now = (_VERDICTS[row[name]["verdict"]] for name in ("was", "would_be"))
        show(f"  {_subject(row)} was {was}, and would be {now}" + f": {row['reason']}" * bool(row["reason"]))
    if len(changes) > _MAX_SHOWN:
        show(f"  {len(changes) - _MAX_SHOWN} more; --json lists them all.")
    return show("Each is judged as things really stood, so what would have followed is not shown.") if changes else None
