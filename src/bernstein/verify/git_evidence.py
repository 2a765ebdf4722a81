"""Reads the evidence that is stored in git: the checkpoints in commit trailers, and the bundles under refs."""

import contextlib
from collections.abc import Callable
from dataclasses import dataclass, field

from bernstein.crypto.note import Verifier, decode_base64
from bernstein.errors import EvidenceError, UndecidedError
from bernstein.git import commits, evidence_refs
from bernstein.git.repository import Repository
from bernstein.identity.allowed_signers import AllowedSigners
from bernstein.identity.trust import TrustedKeys
from bernstein.log.bundle import MAX_BUNDLE_BYTES, key_history_of, read_header
from bernstein.log.reader import KnownCheckpoint
from bernstein.text.display import one_line
from bernstein.verify.bundle import VerifiedBundle, verify_bundle
from bernstein.verify.required_rules import RequiredRules, Violation
from bernstein.verify.trailers import RunEvidence

TrustFor = Callable[[str], TrustedKeys]
"""A function that returns the keys to trust for the log with this id."""


def trailer_checkpoints(repo: Repository, origin: str, trust: TrustedKeys) -> list[KnownCheckpoint]:
    """Return the checkpoints in the trailers of every commit that mentions this log. They are unauthenticated."""
    landed = commits.list_commits(repo, *commits.EVERY_BRANCH, mentioning=origin)
    runs = list(dict.fromkeys(run for commit in landed for run in commit.claims()))
    later_keys = _later_keys(repo, runs[:5], trust)
    checkpoints = []
    for commit in landed:
        for text in commit.trailers("Checkpoint"):
            with contextlib.suppress(EvidenceError):
                name = f"the checkpoint in commit {commit.id[:12]}"
                checkpoints.append(
                    KnownCheckpoint(name, decode_base64(text), unauthenticated=True, later_keys=later_keys)
                )
    return checkpoints


def _later_keys(repo: Repository, newest_runs: list[str], trust: TrustedKeys) -> tuple[Verifier, ...]:
    """Return the successors of the trusted key that the newest runs' bundles name.

    A log that was rolled back to before a key rotation does not name the key that signed the newest trailers.
    """
    keys: list[Verifier] = []
    for run_id in newest_runs:
        with contextlib.suppress(EvidenceError):
            data = evidence_refs.read_bundle(repo, run_id, MAX_BUNDLE_BYTES) or b""
            key_history = key_history_of(read_header(data, run_id), run_id)
            anchor = key_history.latest_trusted(trust.checkpoint_keys, trust)
            keys += [
                generation.key for generation in key_history.generations if generation.first_seq > anchor.first_seq
            ]
    return tuple(keys)


def check_bundle(data: bytes, name: str, trust_for: TrustFor, signers: AllowedSigners | None = None) -> VerifiedBundle:
    """Verify a bundle against the keys that are trusted for the log that it names."""
    claimed_log = read_header(data, name).checkpoint.partition("\n")[0].removeprefix("bernstein/")
    return verify_bundle(data, name, trust_for(claimed_log), signers)


@dataclass
class GitBundles:
    """The bundles under `refs/bernstein/evidence/`. Each is verified when it is first asked for."""

    repo: Repository
    trust_for: TrustFor
    required: RequiredRules = field(default_factory=RequiredRules)
    _opened: dict[str, VerifiedBundle] = field(default_factory=dict)
    _violations: dict[str, list[Violation]] = field(default_factory=dict)

    def of(self, run_id: str) -> VerifiedBundle:
        """Return a run's verified bundle.

        Raises:
            EvidenceError: The bundle is missing, fails to verify, or belongs to another run.
            UndecidedError: The run was recorded under a key that has been revoked for that time.
        """
        if run_id not in self._opened:
            data = evidence_refs.read_bundle(self.repo, run_id, MAX_BUNDLE_BYTES)
            if data is None:
                raise EvidenceError(
                    f"there is no evidence of run {one_line(run_id, 64)}. Fetch it with: {evidence_refs.FETCH}"
                )
            verified = check_bundle(data, evidence_refs.evidence_ref(run_id), self.trust_for, self.required.signers)
            if verified.run.run_id != run_id:
                raise EvidenceError(f"{evidence_refs.evidence_ref(run_id)} holds the evidence of another run")
            if verified.run.has_revoked_key(verified.bundle.key_history):
                raise UndecidedError(f"run {run_id} was recorded under a key that has been revoked for that time")
            self._opened[run_id] = verified
        return self._opened[run_id]

    def violations(self, run_id: str) -> list[Violation]:
        """Return each way in which a run breaks the reviewer's required rules."""
        if run_id not in self._violations:
            self._violations[run_id] = self.required.violations(self.of(run_id))
        return self._violations[run_id]

    def evidence(self, run_id: str) -> RunEvidence:
        """Return what `check_trailers` needs from a run's verified bundle."""
        verified = self.of(run_id)
        return RunEvidence(verified.history, verified.bundle.key_history)
