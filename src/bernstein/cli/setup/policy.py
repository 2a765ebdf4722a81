"""The `policy` commands, which list, check and test rules, and explain or simulate past decisions."""

import json
import sys
from pathlib import Path
from typing import Any

import click

from bernstein.api.evidence.reader import EvidenceReader
from bernstein.api.formatting import count
from bernstein.api.project import Project, RunRequest
from bernstein.api.setup.policy_reports import (
    PROFILES,
    Rules,
    check_rules,
    explain_decisions,
    list_all_rules,
    parse_policy_files,
    run_policy_tests,
    schema_text,
    simulate_rules,
)
from bernstein.cli import options
from bernstein.cli.terminal import show, show_json, warn
from bernstein.errors import UsageError

_files_argument = click.argument("files", nargs=-1, type=click.Path(path_type=Path))
_VERDICTS = {"allow": "allowed", "deny": "denied", "approval": "held for approval"}
_MAX_SHOWN = 50


@click.group()
def policy() -> None:
    """List, check and test policies, and ask them about past runs."""


def _rules_in_force(seed: Path | None, profiles: tuple[str, ...], files: tuple[Path, ...]) -> Rules:
    return Project(Path.cwd()).policy(RunRequest(seed=seed, profiles=profiles, policy_files=files)).rules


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
    rules = _rules_in_force(seed, profile, policy)
    if facts:
        return show_json(rules.declared) if as_json else show(schema_text(rules).rstrip())
    rows = list_all_rules(rules)
    if as_json:
        return show_json(rows)
    id_width = max(len(row["id"]) for row in rows)
    for file in dict.fromkeys(row["file"] for row in rows):
        state = "in force" if file in rules.sources else f"add it with --profile {file.partition('.')[0]}"
        show(f"{file}: {state}")
        for row in rows:
            if row["file"] == file:
                show(f"  {row['effect']} {row['id']:<{id_width}}  {row['reason'] or ''}".rstrip())
    return None


@policy.command()
@_files_argument
@options.seed
@options.as_json
def check(files: tuple[Path, ...], seed: Path | None, as_json: bool) -> None:
    """Parse FILES and validate them against the schema. With none: the profiles, and what the settings add."""
    rules = parse_policy_files(Path.cwd(), files) if files else _rules_in_force(seed, PROFILES, ())
    result = check_rules(rules, only_own=bool(files))
    for warning in result.warnings:
        warn(warning)
    counts = result.rule_count_by_file.items()
    if as_json:
        show_json({"valid": True, "files": [{"file": file, "rules": number} for file, number in counts]})
    else:
        show("\n".join(f"{file}: valid, {count(number, 'rule')}" for file, number in counts))


def _format_verdict(word: str, rules: tuple[str, ...] | None) -> str:
    return _VERDICTS[word] + (f" by {', '.join(rules)}" if rules and word != "allow" else "")


@policy.command()
@_files_argument
@options.profile
@options.as_json
def test(files: tuple[Path, ...], profile: tuple[str, ...], as_json: bool) -> None:
    """Run the cases in NAME.cases.yaml against each NAME.cedar of FILES. With none: the shipped profiles'."""
    tested_files = run_policy_tests(Path.cwd(), files, profile)
    failed = [result for tested in tested_files for result in tested.results if not result.passed]
    failures = [
        f"{result.where}: {result.name}: expected {_format_verdict(result.expected, result.expected_rules)}, "
        f"and it is {_format_verdict(result.ruling.word, result.ruling.rules + result.ruling.errors)}"
        for result in failed
    ]
    rows = [
        {"file": tested.name, "cases": len(tested.results), "passed": sum(result.passed for result in tested.results)}
        | {"untested_rules": tested.untested}
        for tested in tested_files
    ]
    if as_json:
        show_json({"passed": not failed, "policies": rows, "failures": failures})
    else:
        show("\n".join([*failures, *(f"{row['file']}: {row['passed']} of {row['cases']} cases pass" for row in rows)]))
        for tested in tested_files:
            if tested.untested:
                warn(f"{tested.name}: no case is denied by {', '.join(tested.untested)}")
    sys.exit(1 if failed else 0)


def _format_subject(fields: dict[str, Any]) -> str:
    subject = f"Record {fields['seq']}: {fields['action']}"
    if fields["task"] and fields["attempt"]:
        return f"{subject} of task {fields['task']}, attempt {fields['attempt']}"
    return subject


def _show_decision(decision: dict[str, Any]) -> None:
    """Print one decision, the rules that made it, and its facts, with those that the rules read first."""
    show(f"{_format_subject(decision)} was {_VERDICTS[decision['verdict']]}.")
    in_run = f", in run {decision['run_id']}" if decision["run_id"] else ""
    show(f"  Asked by {decision['actor']} at {decision['timestamp']}{in_run}")
    for rule in decision["rules"]:
        show(f"  {rule['file']}:{rule['line']}")
        for line in rule["text"].split("\n"):
            show(f"  | {line}")
    for error in decision["errors"]:
        show(f"  {error}")
    if not (decision["errors"] or decision["rules"]):
        show("  No rule permits it.")
    facts = decision["facts"]
    read_by_rules = {fact for rule in decision["rules"] for fact in rule["reads"]}
    _show_facts("Facts that decided", {name: facts[name] for name in facts if name in read_by_rules})
    other_facts = {name: facts[name] for name in facts if name not in read_by_rules}
    _show_facts("Other facts" if read_by_rules else "Facts", other_facts)


def _show_facts(label: str, facts: dict[str, Any]) -> None:
    if facts:
        listed = ", ".join(f"{name} = {json.dumps(value, ensure_ascii=False)}" for name, value in facts.items())
        show(f"  {label}: {listed}")


@policy.command()
@click.argument("which", metavar="[SEQ|RUN]", default="latest")
@options.with_evidence_reader
@options.as_json
def explain(reader: EvidenceReader, which: str, as_json: bool) -> None:
    """Say why the decision in record SEQ went as it did, by the rules of its time. For a RUN: each of its denials."""
    decisions = explain_decisions(reader, which)
    if as_json:
        show_json(decisions)
        return
    for decision in decisions[:_MAX_SHOWN]:
        _show_decision(decision)
    if len(decisions) > _MAX_SHOWN:
        show(f"{len(decisions) - _MAX_SHOWN} more; --json lists them all.")
    if not decisions:
        show("Nothing was denied in that run. For any one decision, give its record's number.")


@policy.command()
@options.run_argument
@options.policy
@options.profile
@options.with_evidence_reader
@options.as_json
def simulate(
    reader: EvidenceReader, run_id: str, policy: tuple[Path, ...], profile: tuple[str, ...], as_json: bool
) -> None:
    """Show which decisions of RUN (default: latest) other rules would have changed. Nothing is run or logged.

    The rules join the run's own. A file takes the place of a recorded one with its name, or with one of its ids.
    """
    if not (policy or profile):
        raise UsageError("there is nothing to try. Name the new rules with --policy FILE or --profile NAME.")
    result = simulate_rules(reader, run_id, policy, profile)
    if as_json:
        show_json(result)
        return
    changes = result["changed"]
    show(
        f"Run {result['run_id']}: {len(changes)} of {count(result['decisions'], 'decision')} would have gone otherwise."
    )
    for change in changes[:_MAX_SHOWN]:
        was = _VERDICTS[change["was"]["verdict"]]
        would_be = _VERDICTS[change["would_be"]["verdict"]]
        reason = f": {change['reason']}" if change["reason"] else ""
        show(f"  {_format_subject(change)} was {was}, and would be {would_be}{reason}")
    if len(changes) > _MAX_SHOWN:
        show(f"  {len(changes) - _MAX_SHOWN} more; --json lists them all.")
    if changes:
        show("Each is judged as things really stood, so what would have followed is not shown.")
