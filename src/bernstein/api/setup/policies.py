"""Tests policies against their cases, and judges a past run under other policies. Nothing here writes."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from bernstein.api.evidence.reader import EvidenceReader
from bernstein.config.policy_cases import CaseResult, cases_beside, run_cases
from bernstein.config.policy_files import display_name, read_files, refuse_inapplicable_rules
from bernstein.errors import UsageError
from bernstein.evidence.records.events import Decided
from bernstein.evidence.records.record import Record
from bernstein.log.reader import scan
from bernstein.policy.rules import PROFILES, Rules, shipped_dir
from bernstein.verify.simulation import SimulatedDecision, simulate_decisions, with_new_files


@dataclass(frozen=True)
class PolicyTestResults:
    """The results of one policy file's test cases."""

    name: str
    results: list[CaseResult]
    untested: list[str]
    """The ids of the file's `forbid` rules that deny in none of the cases."""


def policy_files(paths: Sequence[Path]) -> list[Path]:
    """Return the Cedar files that the paths stand for: a folder's policies, or the policy beside a file of cases."""
    files = []
    for path in paths:
        if path.is_dir():
            in_folder = sorted(path.glob("*.cedar"))
            if not in_folder:
                raise UsageError(f"{path}: it holds no .cedar file. Name a policy, or its folder.")
            files += in_folder
        elif ".cases." in path.name:
            stem, _, _ = path.name.rpartition(".cases.")
            files.append(path.with_name(f"{stem}.cedar"))
        else:
            files.append(path)
    return files


def rules_with(files: Sequence[Path], profiles: Sequence[str], root: Path) -> Rules:
    """Return the rules of these profiles and files. A copy of a shipped profile counts as that profile."""
    texts = read_files(files, root)
    profile_by_text = {(shipped_dir() / f"{name}.cedar").read_text(encoding="utf-8"): name for name in PROFILES}
    named = [*map(str.lower, profiles), *(profile_by_text[text] for text in texts.values() if text in profile_by_text)]
    rules = Rules.shipped(named, {name: text for name, text in texts.items() if text not in profile_by_text})
    refuse_inapplicable_rules(rules)
    return rules


def run_tests(files: Sequence[Path], profiles: Sequence[str], root: Path) -> list[PolicyTestResults]:
    """Run the cases beside each policy file or, with no files, those of the shipped profiles."""
    tested = []
    for path in files or [shipped_dir() / f"{name}.cedar" for name in PROFILES]:
        rules = rules_with([path], profiles, root)
        cases = cases_beside(path)
        name, cases_name = (display_name(path, root), display_name(cases, root)) if files else (path.name, cases.name)
        if not cases.is_file():
            example = "- {action: land, facts: {files: 99}, expect: deny}"
            raise UsageError(f"{name} has no cases. Write {cases_name}, with lines such as: {example}")
        results = run_cases(cases, cases_name, rules)
        denying = {rule for result in results for rule in result.ruling.rules}
        forbids = [rule for rule in rules.by_id.values() if rule.effect == "forbid" and rule.file in (name, path.name)]
        tested.append(PolicyTestResults(name, results, [rule.id for rule in forbids if rule.id not in denying]))
    return tested


def decisions(reader: EvidenceReader, seq_or_run: str) -> list[Record]:
    """Return the decision with a record number, or every denial of a run."""
    if not (seq_or_run.isascii() and seq_or_run.isdigit() and len(seq_or_run) < 16):
        records = reader.load(seq_or_run).records
        return [record for record in records if isinstance(record.event, Decided) and not record.event.allowed]
    if not reader.store.has_log():
        raise UsageError(f"nothing has been decided in {reader.store.root}. Start a run with `bernstein run`.")
    matches: list[Record] = []
    scan(reader.store.audit, reader.trust_root, lambda seq, kind, run: seq == int(seq_or_run), matches.append)
    matches = [record for record in matches if record.seq == int(seq_or_run)]
    if not (matches and isinstance(matches[0].event, Decided)):
        problem = f"is a {matches[0].event.TYPE}" if matches else "is not in the log"
        raise UsageError(
            f"record {seq_or_run} {problem}. `bernstein audit query --event-type gate.decision` lists decisions."
        )
    return matches


def simulate(
    reader: EvidenceReader, run: str, files: Sequence[Path], profiles: Sequence[str]
) -> tuple[Rules, list[SimulatedDecision]]:
    """Return a run's policy with these files and profiles added, and what that policy says of each past decision."""
    new_rules = rules_with(files, profiles, reader.store.root)
    loaded = reader.load(run)
    start_decision = loaded.records[0].event
    assert isinstance(start_decision, Decided)
    added_profiles = [name for name in PROFILES[1:] if f"{name}.cedar" in new_rules.sources]
    rules = with_new_files(Rules.recorded(loaded.blobs.get(start_decision.policy)), new_rules, added_profiles)
    return rules, list(simulate_decisions(loaded, rules))
