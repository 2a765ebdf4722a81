"""`policy simulate`: judges each recorded decision of a run again under different rules."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from bernstein.evidence.records import actions as act
from bernstein.evidence.records.events import Decided
from bernstein.evidence.records.record import Record
from bernstein.lineage.loading import LoadedRuns
from bernstein.policy.rules import SCHEMA, SHIPPED, Rules, Ruling
from bernstein.verify.decisions import decisions


@dataclass(frozen=True)
class SimulatedDecision:
    """One recorded decision, with its recorded ruling and the ruling under the new rules."""

    record: Record
    was: Ruling
    would_be: Ruling
    touches: Mapping[str, str]
    """For each of the rules' path patterns that the change matches, a path that matches it."""


def ruling_of(event: Decided) -> Ruling:
    """Return the ruling that a decision recorded."""
    return Ruling(event.allowed, event.rules, event.errors, event.approvable)


def with_new_files(recorded: Rules, new: Rules, profiles: Sequence[str]) -> Rules:
    """Return the recorded rules with the new files applied.

    A new file replaces each recorded file that has the same name, or that defines one of the same rule ids.
    """
    new_ids = {rule.id for rule in new.by_id.values() if rule.file not in SHIPPED}
    replaced = {rule.file for rule in recorded.by_id.values() if rule.id in new_ids}
    unchanged = {name: text for name, text in recorded.sources.items() if name not in replaced}
    added = {*(f"{profile}.cedar" for profile in profiles), SCHEMA, *new.sources.keys() - set(SHIPPED)}
    return Rules(unchanged | {name: new.sources[name] for name in added})


def simulate_decisions(loaded: LoadedRuns, rules: Rules) -> Iterator[SimulatedDecision]:
    """Judge each decision of the run under these rules.

    Each is judged in the state that the run really had, so the consequences of a different verdict are not followed.
    """
    # The paths that each attempt landed, or the paths of its snapshot if it did not land.
    paths = {
        (commit.action.task, commit.action.attempt): [file.path for file in commit.files]
        for commit in loaded.history().commits
    }
    for decision in decisions(loaded.records, loaded.blobs):
        action = decision.event.action
        changed = paths.get((action.task, action.attempt), []) if isinstance(action, act.Land) else []
        yield SimulatedDecision(decision.record, ruling_of(decision.event), *decision.judge(rules, changed, {}))
