"""Goes through a run's recorded decisions again, so that they can be judged under other rules."""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from bernstein.evidence.facts import action_facts
from bernstein.evidence.records import actions as act
from bernstein.evidence.records.events import Decided
from bernstein.evidence.records.paths import matching_patterns
from bernstein.evidence.records.record import Record
from bernstein.evidence.state import RunState
from bernstein.evidence.tool_calls import CallText
from bernstein.lineage.history import RunHistory
from bernstein.log.blobs import BlobSource, MissingBlobError
from bernstein.policy.commands import outline
from bernstein.policy.rules import Rules, Ruling
from bernstein.verify.verdicts import rules_in


class Decision(NamedTuple):
    """One recorded decision, with the run's state on each side of it."""

    record: Record
    event: Decided
    before: RunState
    after: RunState
    blobs: BlobSource

    def judge(self, rules: Rules, paths: Iterable[str], known: act.Facts) -> tuple[Ruling, dict[str, str]]:
        """Return the ruling under these rules, and a changed path for each of their patterns that matches one.

        `paths` are those that a landing changed. The run matched them only against its own policy's patterns.
        `known` replaces facts that the reviewer knows better.
        """
        action = self.event.action
        facts = action_facts(self.before, action) | self.event.facts | known
        touches: dict[str, str] = {}
        if isinstance(action, act.Land | act.Accept):
            touches, touches_only = matching_patterns(rules.patterns, list(paths))
            facts |= {"touches": sorted(touches), "touches_only": list(touches_only)}
        if isinstance(action, act.UseTool):
            if action.script and not action.fault and rules.governs_tools:
                return Ruling(False, (), ("it is a script, whose single actions were not recorded",)), {}
            if (command := self._command_for(rules, action)) is None:
                return Ruling(False, (), ("the run was not under these rules, and its command's text is absent",)), {}
            touches, touches_only = matching_patterns(rules.patterns, action.paths) if action.paths else ({}, ())
            facts |= {"command": command, "touches": sorted(touches), "touches_only": list(touches_only)}
        facts = rules.declared_only(action.kind, facts)
        return rules.judge(self.record.actor, action.kind, self.record.run_id, facts), touches

    def _command_for(self, rules: Rules, action: act.UseTool) -> str | None:
        """Return a call's command as far as these rules ask about it, or None if that takes a text that is absent."""
        if not (action.outline and rules.command_patterns):
            return action.outline
        if rules.command_patterns <= rules_in(self.blobs.get(self.event.policy)).command_patterns:
            return action.outline
        try:
            return outline(CallText.decode(self.blobs.get(action.arguments)).command, rules.command_patterns)
        except MissingBlobError:
            return None


def decisions(records: Sequence[Record], blobs: BlobSource) -> Iterator[Decision]:
    """Yield each of a run's decisions in order."""
    history = RunHistory.opened_by(records[0], blobs)
    for record in records:
        before = history.state
        history.add(record)
        if isinstance(record.event, Decided):
            yield Decision(record, record.event, before, history.state, blobs)
