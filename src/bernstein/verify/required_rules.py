"""Judges a run's recorded decisions again, by the rules and the people that a reviewer supplies.

The engineer chose the policy that the run was under, so a genuine run may still break the reviewer's own.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from datetime import UTC, datetime
from functools import cached_property

from bernstein.evidence.records import actions as act
from bernstein.evidence.records.environment import RecordedEnvironment
from bernstein.evidence.state import RunState
from bernstein.evidence.tool_calls import hold_on
from bernstein.identity.allowed_signers import AllowedSigners
from bernstein.identity.organisation.policy import Organisation
from bernstein.policy.rules import Rules
from bernstein.text.display import one_line
from bernstein.verify.bundle import VerifiedBundle
from bernstein.verify.decisions import Decision, decisions
from bernstein.verify.organisation import KeyUse, as_listed, excess_budget, missing_checks, signed_at

_PERMIT_ALL = '@id("as-recorded")\npermit (principal, action, resource);\n'
"""Takes the place of `standard`, by whose own version the run has already been verified."""


@dataclass(frozen=True)
class Violation:
    """Something that a run did, and that the reviewer's requirements forbid."""

    task: str | None
    """The task that it concerns, or None if it concerns the whole run."""
    reason: str


@dataclass
class Judgement:
    """How one run stands under a reviewer's requirements."""

    violations: list[Violation] = field(default_factory=list)
    key_uses: list[KeyUse] = field(default_factory=list)
    """The organisation's keys that the run rests on, the log's own first."""
    signers: dict[str, act.Signature] = field(default_factory=dict)
    """Who made each signature according to the reviewer, by the signature's text."""
    witnessed_at: datetime | None = None

    def forbid(self, reason: str, task: str | None = None) -> None:
        """Add a violation."""
        self.violations.append(Violation(task, reason))

    def reasons(self, other_tasks: set[str]) -> list[str]:
        """Return the violations that concern a commit. Work that landed in another commit answers for itself."""
        return list(dict.fromkeys(each.reason for each in self.violations if each.task not in other_tasks))

    def key_problems(self, other_tasks: set[str], on_branch_since: datetime) -> list[str]:
        """Return why a key that the commit rests on did not count, once for each device."""
        known_by = min(on_branch_since, self.witnessed_at or on_branch_since)
        uses = (use for use in reversed(self.key_uses) if use.task not in other_tasks)
        return list({use.device: problem for use in uses if (problem := use.problem(known_by))}.values())


@dataclass(frozen=True)
class RequiredRules:
    """What a reviewer requires of every run."""

    own_profiles: tuple[str, ...] = ()
    rules: Rules | None = None
    """The profiles together with the reviewer's own Cedar files and the organisation's rules."""
    signers: AllowedSigners | None = None
    organisation: Organisation | None = None

    @property
    def profiles(self) -> tuple[str, ...]:
        """The reviewer's own profiles and the organisation's."""
        return tuple(
            dict.fromkeys([*self.own_profiles, *(self.organisation.runs.profiles if self.organisation else ())])
        )

    @cached_property
    def _prohibitions(self) -> Rules | None:
        return Rules({**self.rules.sources, "standard.cedar": _PERMIT_ALL}) if self.rules else None

    @cached_property
    def _restricted_actions(self) -> frozenset[str] | None:
        """The kinds of action that some rule forbids, or None if a rule is about every kind."""
        rules = self._prohibitions.by_id.values() if self._prohibitions else ()
        scopes = [rule.actions for rule in rules if rule.effect == "forbid"]
        return frozenset(kind for scope in scopes for kind in scope) if all(scopes) else None

    @property
    def _needs_signatures(self) -> bool:
        return bool(self.signers or (self.organisation and self.organisation.runs.signatures))

    def judge(self, run: VerifiedBundle, witnessed_at: datetime | None = None) -> Judgement:
        """Return how a run stands. It must have been verified against `signers` and the organisation's log keys."""
        judgement = Judgement(signers=dict(run.own_signers), witnessed_at=witnessed_at)
        if self._needs_signatures and run.history.state.start.signature is None:
            judgement.forbid("nobody signed its run's start, so its people are unknown")
        if self.organisation:
            _judge_log(self.organisation, run, judgement)
        if not (self.rules or self._needs_signatures):
            return judgement
        landed_paths = {
            (landing.action.task, landing.action.attempt): [file.path for file in landing.files]
            for landing in run.history.landed
        }
        for decision in (each for each in decisions(run.bundle.records, run.bundle) if each.event.allowed):
            action = decision.event.action
            if self.organisation:
                _judge_signature(self.organisation, decision, judgement)
            if isinstance(action, act.StartRun | act.ResumeRun):
                self._judge_conditions(action, decision, judgement)
            paths = landed_paths.get((action.task, action.attempt)) if isinstance(action, act.Land) else []
            # With no paths, the run stopped before that change landed.
            if paths is not None and (self._restricted_actions is None or action.kind in self._restricted_actions):
                self._judge_by_rules(decision, paths, judgement)
        return judgement

    def _judge_conditions(self, action: act.StartRun | act.ResumeRun, decision: Decision, judgement: Judgement) -> None:
        for profile in sorted(set(self.profiles) - {"standard", *action.conditions.profiles}):
            judgement.forbid(f"its run was not under the profile {profile}")
        if self.organisation and (excess := excess_budget(self.organisation, action.conditions.budget)):
            judgement.forbid(excess)
        is_unsigned_resume = isinstance(action, act.ResumeRun) and not action.signature
        if self._needs_signatures and is_unsigned_resume and _differ(decision.before.environment, action.conditions):
            judgement.forbid("nobody signed a resume that changed its run's conditions")

    def _judge_by_rules(self, decision: Decision, paths: list[str], judgement: Judgement) -> None:
        rules, action = self._prohibitions, decision.event.action
        assert rules
        state = decision.before if isinstance(action, act.UseTool) else decision.after
        known = self._people_facts(state, action, judgement.signers)
        ruling, touches = decision.judge(rules, paths, known)
        task = getattr(action, "task", None)
        if ruling.errors:
            judgement.forbid(f"its {action.kind} cannot be judged: {one_line(ruling.errors[0], 200)}", task)
        elif not ruling.allowed:
            for rule in ruling.rules:
                judgement.forbid(rules.explain([rule], touches), task)

    def _people_facts(self, state: RunState, action: act.Action, signers: Mapping[str, act.Signature]) -> act.Facts:
        """Return the facts that name people, with the reviewer's names in place of the engineer's."""
        if not (self.signers or self.organisation):
            return {}

        def names(*signatures: act.Signature | None) -> Iterator[str]:
            listed = (signers[each.armoured] for each in signatures if each and each.armoured in signers)
            return (name for signature in listed for name in signature.names)

        if isinstance(action, act.StartRun | act.ResumeRun):
            return {"started_by": next(names(state.start.signature), "")}
        if isinstance(action, act.ReviewChange) and action.signature and action.kind == "approve":
            return {"approver": next(names(action.signature), "")}
        if isinstance(action, act.Land | act.Accept):
            signatures = state.tasks[action.task].attempts[action.attempt - 1].signatures
            return {"approvers": sorted(set(names(*signatures)))}
        if isinstance(action, act.UseTool) and (held := hold_on(state.tasks[action.task], action)):
            return {"approvers": sorted(set(names(*held.signatures)))}
        return {}


def _differ(before: RecordedEnvironment, after: RecordedEnvironment) -> bool:
    """Return whether a resume changed what the operator chooses, and not just what the machine is like."""
    chosen = {"profiles", "sandbox", "allow_network", "allow_index", "mounts", "budget", "token_budget", "logins"}
    chosen |= {"endpoints", "trifecta_exception"}
    return any(getattr(before, name) != getattr(after, name) for name in chosen)


def _judge_log(policy: Organisation, run: VerifiedBundle, judgement: Judgement) -> None:
    """Judge whose log recorded the run, and what the policy asks of the run as a whole."""
    bundle = run.bundle
    owner = policy.roster.find_log_key(bundle.anchor.key)
    assert owner
    for record in (bundle.records[0], bundle.records[-1]):
        moment = datetime.fromisoformat(record.timestamp).replace(tzinfo=UTC)
        judgement.key_uses.append(KeyUse(owner[1], "recorded the run", moment))
    if policy.witnesses and not judgement.witnessed_at:
        remedy = "Run `bernstein audit witness submit`, and push the evidence again"
        judgement.forbid(f"a quorum of witnesses has not cosigned its run. {remedy}")
    for problem in missing_checks(policy, run.history.state.spec):
        judgement.forbid(problem)


def _judge_signature(policy: Organisation, decision: Decision, judgement: Judgement) -> None:
    """Judge who signed a start, a resume or an approval. The signature itself has been verified."""
    action = decision.event.action
    if not isinstance(action, act.StartRun | act.ResumeRun | act.ReviewChange) or not action.signature:
        return
    task = getattr(action, "task", None)
    what = {"start_run": "the run's start", "resume_run": "a resume", "approve": "an approval"}.get(action.kind)
    if what is None:
        return
    if not (signer := as_listed(policy.roster, action.signature)):
        judgement.forbid(f"{what} is signed with the key {action.signature.key}, which the policy does not list", task)
        return
    judgement.signers[signer.armoured] = signer
    device = policy.roster.by_ssh_key[signer.key]
    judgement.key_uses.append(KeyUse(device, f"signed {what}", signed_at(signer), task))
    if isinstance(action, act.ReviewChange):
        if device.member.is_ci:
            judgement.forbid(f"{device.member.name} approved it, and a CI identity cannot approve", task)
        state = decision.before
        reviewed = state.tasks[action.task]
        subject = reviewed.waiting_call or reviewed.attempts[action.attempt - 1]
        earlier = (state.start.signature, *subject.signatures)
        people = (judgement.signers.get(each.armoured) for each in earlier if each)
        if any(person and signer.is_same_person(person) for person in people):
            judgement.forbid(f"{signer.names[0]} approved it, and had started the run or approved it already", task)
