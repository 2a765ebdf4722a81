"""Judges who took part in a run, and how it was set up, by an organisation's policy."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import UTC, datetime

from bernstein.evidence.records.actions import Signature
from bernstein.evidence.records.money import format_dollars
from bernstein.evidence.records.spec import RunSpec
from bernstein.identity.organisation.members import Device, Roster
from bernstein.identity.organisation.policy import Organisation
from bernstein.text.display import one_line


@dataclass(frozen=True)
class KeyUse:
    """One use of a listed device's key in a run."""

    device: Device
    purpose: str
    """What the key did, such as "signed the run's start"."""
    claimed_at: datetime
    """When that was, by the word of whoever holds the log's key."""
    task: str | None = None

    def problem(self, known_by: datetime) -> str | None:
        """Return why this use does not count, if the work is independently known to have existed only by `known_by`.

        Whoever has a lost or a leaver's key can write any time into a log, so an early time there proves nothing.
        """
        if why := self.device.why_invalid(self.claimed_at):
            return f"{why}, and one of those keys {self.purpose} on {self.claimed_at:%Y-%m-%d}"
        if known_by > self.claimed_at and (why := self.device.why_invalid(known_by)):
            return f"{why}, and neither the branch nor a witness shows that one of those keys {self.purpose} earlier"
        return None


def signed_at(signature: Signature) -> datetime:
    """Return when the run says that a signature was made."""
    return datetime.fromtimestamp(signature.at, UTC)


def as_listed(roster: Roster, signature: Signature) -> Signature | None:
    """Return a verified signature under the name that the roster gives its key, or None if it lacks the key."""
    device = roster.by_ssh_key.get(signature.key)
    return signature.model_copy(update={"names": (device.member.name,)}) if device else None


def missing_checks(policy: Organisation, spec: RunSpec) -> Iterator[str]:
    """Describe each required check that a run lacks, or has with a command that the policy does not accept."""
    commands = {check.name: check.target.strip() for check in spec.gates if check.runs_command}
    for name, accepted in policy.runs.checks.items():
        wanted = f"the policy requires the check {name} to run {' or '.join(f'`{each}`' for each in accepted)}"
        if name not in commands:
            yield f"{wanted}, and the run has no such check"
        elif commands[name] not in accepted:
            yield f"{wanted}, and the run has `{one_line(commands[name], 120)}`"


def excess_budget(policy: Organisation, budget: int | None) -> str | None:
    """Describe how a run's budget is above the policy's, if it is."""
    cap = policy.runs.budget
    if cap is None or (budget is not None and budget <= cap):
        return None
    has = "has none" if budget is None else f"has {format_dollars(budget)}"
    return f"the policy allows a run a budget of at most {format_dollars(cap)}, and the run {has}"
