"""Testing policies, and asking them about the past. None of it writes anything."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from bernstein.api.review import Review
from bernstein.config.policy_cases import Result, cases_beside, run_cases
from bernstein.config.policy_files import read_files, refuse_idle, shown
from bernstein.errors import UsageError
from bernstein.evidence.records.events import Decided
from bernstein.evidence.records.record import Record
from bernstein.log import reader
from bernstein.policy.rules import PROFILES, Rules, shipped_dir
from bernstein.verify.simulation import Rehearing, amended, rehear


@dataclass(frozen=True)
class Tested:
    name: str
    results: list[Result]
    untested: list[str]
    """Its prohibitions that deny in no case."""


def policy_files(paths: Sequence[Path]) -> list[Path]:
    """A folder stands for the policies in it, and a file of cases for the policy beside it."""
    found = []
    for path in paths:
        if path.is_dir() and not any(path.glob("*.cedar")):
            raise UsageError(f"{path}: it holds no .cedar file. Name a policy, or its folder.")
        stem, cases, _ = path.name.rpartition(".cases.")
        found += sorted(path.glob("*.cedar")) if path.is_dir() else [path.with_name(f"{stem}.cedar") if cases else path]
    return found


def rules_with(files: Sequence[Path], profiles: Sequence[str], root: Path) -> Rules:
    """A copy of a shipped profile is taken as that profile."""
    own = read_files(files, root)
    shipped = {(shipped_dir() / f"{name}.cedar").read_text(encoding="utf-8"): name for name in PROFILES}
    named = [*map(str.lower, profiles), *(shipped[text] for text in own.values() if text in shipped)]
    refuse_idle(rules := Rules.shipped(named, {name: text for name, text in own.items() if text not in shipped}))
    return rules


def run_tests(files: Sequence[Path], profiles: Sequence[str], root: Path) -> list[Tested]:
    found = []
    for path in files or [shipped_dir() / f"{name}.cedar" for name in PROFILES]:
        rules, cases = rules_with([path], profiles, root), cases_beside(path)
        name, cases_name = (shown(path, root), shown(cases, root)) if files else (path.name, cases.name)
        if not cases.is_file():
            example = "- {action: land, facts: {files: 99}, expect: deny}"
            raise UsageError(f"{name} has no cases. Write {cases_name}, with lines such as: {example}")
        results = run_cases(cases, cases_name, rules)
        denying = {rule for result in results for rule in result.ruling.rules}
        own = [rule for rule in rules.by_id.values() if rule.effect == "forbid" and rule.file in (name, path.name)]
        found.append(Tested(name, results, [rule.id for rule in own if rule.id not in denying]))
    return found


def decisions(review: Review, which: str) -> list[Record]:
    """The decision with that record number, or every denial of that run."""
    if not (which.isascii() and which.isdigit() and len(which) < 16):
        return [one for one in review.load(which).records if isinstance(one.event, Decided) and not one.event.allowed]
    if not review.store.has_log():
        raise UsageError(f"nothing has been decided in {review.store.root}. Start a run with `bernstein run`.")
    found: list[Record] = []
    reader.scan(review.store.audit, review.basis, lambda seq, kind, run: seq == int(which), found.append)
    found = [record for record in found if record.seq == int(which)]
    if not (found and isinstance(found[0].event, Decided)):
        what = f"is a {found[0].event.TYPE}" if found else "is not in the log"
        raise UsageError(f"record {which} {what}. `bernstein audit query --event-type gate.decision` lists decisions.")
    return found


def simulate(review: Review, run: str, files: Sequence[Path], profiles: Sequence[str]) -> tuple[Rules, list[Rehearing]]:
    new, loaded = rules_with(files, profiles, review.store.root), review.load(run)
    first = loaded.records[0].event
    assert isinstance(first, Decided)
    added = [name for name in PROFILES[1:] if f"{name}.cedar" in new.sources]
    rules = amended(Rules.recorded(loaded.blobs.get(first.policy)), new, added)
    return rules, list(rehear(loaded, rules))
