"""`policy simulate`: puts each decision of a run to other rules."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from bernstein.evidence.facts import facts
from bernstein.evidence.records import actions as act
from bernstein.evidence.records.events import Decided
from bernstein.evidence.records.paths import touched
from bernstein.evidence.records.record import Record
from bernstein.lineage.history import History, Loaded
from bernstein.policy.rules import SCHEMA, SHIPPED, Rules, Ruling


@dataclass(frozen=True)
class Rehearing:
    record: Record
    was: Ruling
    would_be: Ruling
    touches: Mapping[str, str]


def ruling_of(event: Decided) -> Ruling:
    return Ruling(event.allowed, event.rules, event.errors, event.approvable)


def amended(recorded: Rules, new: Rules, profiles: Sequence[str]) -> Rules:
    """A new file takes the place of a recorded one that has its name, or one of its rules' ids."""
    own = {rule.id for rule in new.by_id.values() if rule.file not in SHIPPED}
    replaced = {rule.file for rule in recorded.by_id.values() if rule.id in own}
    kept = {name: text for name, text in recorded.sources.items() if name not in replaced}
    added = {*(f"{profile}.cedar" for profile in profiles), SCHEMA, *new.sources.keys() - set(SHIPPED)}
    return Rules(kept | {name: new.sources[name] for name in added})


def rehear(loaded: Loaded, rules: Rules) -> Iterator[Rehearing]:
    """Each is judged in the state that really held, so what a change would have led to is not followed."""
    whole, history = loaded.history(), History.opened_by(loaded.records[0], loaded.blobs)
    # What landed, or else what the agent left.
    paths = {(one.action.task, one.action.attempt): [file.path for file in one.files] for one in whole.deliveries}
    for record in loaded.records:
        if isinstance(event := record.event, Decided):
            action, some = event.action, dict[str, str]()
            known = facts(history.state, action) | event.facts
            if isinstance(action, act.Land | act.Accept):
                changed = paths.get((action.task, action.attempt), []) if isinstance(action, act.Land) else []
                some, every = touched(rules.patterns, changed)
                known |= {"touches": sorted(some), "touches_only": list(every)}
            ruling = rules.judge(record.actor, action.kind, record.run_id, rules.told(action.kind, known))
            yield Rehearing(record, ruling_of(event), ruling, some)
        history.add(record)
