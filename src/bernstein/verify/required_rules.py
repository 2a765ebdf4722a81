"""Judges a run's recorded decisions again, by the rules and the people that a reviewer supplies.

The engineer chose the policy that the run was under, so a genuine run may still break the reviewer's own.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property

from bernstein.evidence.facts import action_facts
from bernstein.evidence.records import actions as act
from bernstein.evidence.records.events import Decided
from bernstein.evidence.records.paths import matching_patterns
from bernstein.evidence.state import RunState
from bernstein.identity.allowed_signers import AllowedSigners
from bernstein.lineage.history import RunHistory
from bernstein.policy.rules import Rules
from bernstein.text.display import one_line
from bernstein.verify.bundle import VerifiedBundle

_PERMIT_ALL = '@id("as-recorded")\npermit (principal, action, resource);\n'
"""Takes the place of `standard`, by whose own version the run has already been verified."""


@dataclass(frozen=True)
class Violation:
    """Something that a run did, and that the reviewer's requirements forbid."""

    task: str | None
    """The task that it concerns, or None if it concerns the whole run."""
    reason: str


@dataclass(frozen=True)
class RequiredRules:
    """What a reviewer requires of every run."""

    profiles: tuple[str, ...] = ()
    rules: Rules | None = None
    """Those profiles together with the reviewer's own Cedar files."""
    signers: AllowedSigners | None = None

    @cached_property
    def _prohibitions(self) -> Rules | None:
        return Rules({**self.rules.sources, "standard.cedar": _PERMIT_ALL}) if self.rules else None

    def violations(self, run: VerifiedBundle) -> list[Violation]:
        """Return each way in which a run breaks these requirements. It must have been verified against `signers`."""
        found = []
        if self.signers and run.history.state.start.signature is None:
            found.append(Violation(None, "nobody signed its run's start, so its people are unknown"))
        if self._prohibitions:
            found += self._denied_decisions(run, self._prohibitions)
        return list(dict.fromkeys(found))

    def _denied_decisions(self, run: VerifiedBundle, rules: Rules) -> Iterator[Violation]:
        records = run.bundle.records
        history = RunHistory.opened_by(records[0], run.bundle)
        landed_paths = {
            (landing.action.task, landing.action.attempt): [file.path for file in landing.files]
            for landing in run.history.landed
        }
        for record in records:
            event, before = record.event, history.state
            history.add(record)
            if not (isinstance(event, Decided) and event.allowed):
                continue
            action = event.action
            if isinstance(action, act.StartRun | act.ResumeRun):
                for profile in sorted(set(self.profiles) - {"standard", *history.state.environment.profiles}):
                    yield Violation(None, f"its run was not under the profile {profile}")
            facts = event.facts | action_facts(before, action) | _people_facts(history.state, action, run.own_signers)
            touches: dict[str, str] = {}
            if isinstance(action, act.Land):
                if (paths := landed_paths.get((action.task, action.attempt))) is None:
                    continue  # the run stopped before that landed
                # The run matched the paths only against the patterns of its own policy.
                touches, touches_only = matching_patterns(rules.patterns, paths)
                facts |= {"touches": sorted(touches), "touches_only": list(touches_only)}
            ruling = rules.judge(record.actor, action.kind, record.run_id, rules.declared_only(action.kind, facts))
            task = getattr(action, "task", None)
            if ruling.errors:
                yield Violation(task, f"its {action.kind} cannot be judged: {one_line(ruling.errors[0], 200)}")
            elif not ruling.allowed:
                yield from (Violation(task, rules.explain([rule], touches)) for rule in ruling.rules)


def _people_facts(state: RunState, action: act.Action, own_signers: Mapping[str, act.Signature]) -> act.Facts:
    """Return the facts that name people, with the names of the reviewer's list in place of the engineer's."""
    if not own_signers:
        return {}
    if isinstance(action, act.StartRun | act.ResumeRun) and state.start.signature:
        return {"started_by": own_signers[state.start.signature.armoured].names[0]}
    if isinstance(action, act.ReviewChange) and action.signature and action.kind == "approve":
        return {"approver": own_signers[action.signature.armoured].names[0]}
    if isinstance(action, act.Land | act.Accept):
        signatures = state.tasks[action.task].attempts[action.attempt - 1].signatures
        return {"approvers": sorted({name for each in signatures for name in own_signers[each.armoured].names})}
    return {}
