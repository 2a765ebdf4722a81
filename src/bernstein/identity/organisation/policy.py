"""An organisation's policy, and the rules for trusting one. They are those that TUF has for its root.

A threshold of the administrators that a version names must sign it. A later version also needs a threshold of the
administrators of the version that it replaces. A version never goes back, and an expired policy is not used.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import datetime

from bernstein.errors import UsageError
from bernstein.identity.organisation.members import Roster, SshKey
from bernstein.identity.organisation.signed_file import SignedFile
from bernstein.identity.witnesses import WitnessQuorum


@dataclass(frozen=True)
class Administrators:
    """Who may sign the policy. A person with several keys counts once."""

    keys: Mapping[str, tuple[SshKey, ...]]
    threshold: int

    def who_signed(self, file: SignedFile) -> list[str]:
        """Return the administrators whose signatures of this very text the file holds."""
        signed = file.good_signatures
        return [name for name, keys in self.keys.items() if any(key.fingerprint in signed for key in keys)]


@dataclass(frozen=True)
class RunRequirements:
    """What every run must meet. An empty list allows anything."""

    profiles: tuple[str, ...] = ()
    signatures: bool = True
    """Whether people must sign starts, resumes and approvals."""
    checks: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    """The checks that all work must pass, each with the commands that it may have."""
    agents: tuple[str, ...] = ()
    models: tuple[str, ...] = ()
    providers: tuple[str, ...] = ()
    regions: tuple[str, ...] = ()
    budget: int | None = None
    """The highest budget of a run, in micro-dollars."""
    protected_paths: tuple[str, ...] = ()
    allow_exceptions: tuple[str, ...] = ()
    only_runs: bool = False
    """Whether every commit must come from a run."""
    rules: str = ""
    """Cedar, after enough empty lines for its line numbers to be those of the policy file."""


@dataclass(frozen=True)
class EvidenceRequirements:
    """What operators may do to their evidence."""

    retention_days: int = 0
    erasure: bool = True
    erasure_orders: tuple[str, ...] = ()
    """The runs whose text may be erased in spite of `retention_days` and `erasure`."""
    holds: Mapping[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Organisation:
    """One version of an organisation's policy. Reading it checks no signature: `verify` does that."""

    file: SignedFile
    name: str
    version: int
    expires: datetime
    administrators: Administrators
    roster: Roster
    runs: RunRequirements
    evidence: EvidenceRequirements
    witnesses: WitnessQuorum | None

    def __str__(self) -> str:
        return f"{self.name}, version {self.version}"

    def verify(self, now: datetime) -> None:
        """Raise `UsageError` unless the policy's own administrators signed it, and it has not expired."""
        self.check_signed_by(self)
        self.check_not_expired(now)

    def check_not_expired(self, now: datetime) -> None:
        """Raise `UsageError` if the policy has expired."""
        if now >= self.expires:
            raise UsageError(
                f"{self.file.name}: the policy of {self} expired at {self.expires:%Y-%m-%d %H:%M} UTC. "
                "Get a newer version from its administrators."
            )

    def check_signed_by(self, trusted: "Organisation") -> None:
        """Raise `UsageError` unless a threshold of the administrators of `trusted` signed this version."""
        administrators = trusted.administrators
        signed = administrators.who_signed(self.file)
        if len(signed) >= administrators.threshold:
            return
        if not self.file.signatures:
            problem = "it is not signed"
        elif not self.file.good_signatures:
            problem = "it was changed after it was signed"
        else:
            problem = f"only {', '.join(signed)} signed it" if signed else "none of them signed it"
        whose = "its administrators" if trusted is self else f"the administrators of version {trusted.version}"
        others = ", ".join(name for name in administrators.keys if name not in signed)
        between = " If versions lie between, take each in turn." if self.version > trusted.version + 1 else ""
        raise UsageError(
            f"{self.file.name}: the policy needs signatures from {administrators.threshold} of {whose}, and {problem}. "
            f"These can sign it with `bernstein org sign`: {others}.{between}"
        )

    def check_follows(self, trusted: "Organisation") -> None:
        """Raise `UsageError` unless this version may take the place of `trusted`, which may have expired."""
        self.check_signed_by(self)
        self.check_is_later_than(trusted)
        self.check_signed_by(trusted)

    def check_is_later_than(self, trusted: "Organisation") -> None:
        """Raise `UsageError` unless this is the very text of `trusted`, or a later version of the same policy."""
        where = self.file.name
        if self.name != trusted.name:
            raise UsageError(
                f'{where}: this is the policy of "{self.name}", and {trusted.file.name} is of "{trusted.name}".'
            )
        if self.version < trusted.version:
            raise UsageError(
                f"{where}: version {self.version} would roll back version {trusted.version} in {trusted.file.name}. "
                "Use the newer one. To undo a change, administrators sign the old text under a higher version."
            )
        if self.version == trusted.version and self.file.digest != trusted.file.digest:
            raise UsageError(
                f"{where}: its text differs from that of {trusted.file.name}, and both are version {self.version}. "
                "Each change needs a higher version."
            )
