"""Reads the evidence that is stored in git: the checkpoints in commit trailers, and the bundles under refs."""

import contextlib
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property

from bernstein.crypto.note import Verifier, decode_base64
from bernstein.errors import EvidenceError, UndecidedError
from bernstein.git import commits, evidence_refs
from bernstein.git.evidence_listing import EvidenceRef, StoredEvidence, list_evidence, read_evidence
from bernstein.git.repository import Repository
from bernstein.identity.allowed_signers import AllowedSigners
from bernstein.identity.trust import TrustedKeys
from bernstein.log.bundle import MAX_BUNDLE_BYTES, key_history_of, read_header
from bernstein.log.reader import KnownCheckpoint
from bernstein.text.display import one_line
from bernstein.verify.bundle import VerifiedBundle, verify_bundle
from bernstein.verify.required_rules import Judgement, RequiredRules
from bernstein.verify.trailers import RunEvidence
from bernstein.verify.witnesses import witnessed_at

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


class MissingEvidenceError(EvidenceError):
    """The repository has no bundle for a run that a commit claims."""


class UntrustedKeyError(EvidenceError):
    """A bundle is intact, and is signed by a key that the reviewer does not trust."""


class UnlistedSignerError(EvidenceError):
    """A bundle is genuine, and its people are not who the reviewer's allowed signers require."""


def missing_evidence_error(run_id: str) -> MissingEvidenceError:
    """Return the error for a run that has no evidence ref here."""
    return MissingEvidenceError(
        f"there is no evidence of run {one_line(run_id, 64)}. Fetch it with: {evidence_refs.FETCH}"
    )


def verify_run(
    stored: StoredEvidence, trust_for: TrustFor, required: RequiredRules
) -> tuple[VerifiedBundle, Judgement]:
    """Verify what is stored under a run's evidence ref, and judge the run by the reviewer's requirements.

    With an organisation's policy, its log keys are trusted, and `trust_for` is not asked.

    Raises:
        EvidenceError: The bundle fails to verify, or belongs to another run.
        UndecidedError: The run was recorded under a key that its own log has revoked for that time.
    """
    run_id, data, cosignatures = stored
    name = evidence_refs.evidence_ref(run_id)
    if data is None:
        raise EvidenceError(
            f"{name}: it has no bundle, or one larger than the limit of {MAX_BUNDLE_BYTES // 2**20} MiB."
        )
    key_history = key_history_of(read_header(data, name), name)
    log_id = key_history.current.key.name.removeprefix("bernstein/")
    policy = required.organisation
    if policy is None:
        trust = trust_for(log_id)
    else:
        owner = policy.roster.owner_of(key_history)
        trust = TrustedKeys.of([owner[0].trust_document()] if owner else []).for_log(log_id)
    if {*trust.checkpoint_keys, *trust.retired_keys, *trust.revoked_keys}.isdisjoint(
        [*key_history.keys, *map(str, key_history.keys)]
    ):
        verify_bundle(data, name, key_history.current.trust)  # an altered bundle is worse than a stranger's
        remedy = f" The policy of {policy} does not list it. Its holder must enrol." if policy else ""
        raise UntrustedKeyError(f"{name}:1: no trusted key signed it. Another key did.{remedy}")
    try:
        verified = verify_bundle(data, name, trust, required.signers)
    except EvidenceError as error:
        if required.signers is None:
            raise
        verify_bundle(data, name, trust)
        raise UnlistedSignerError(str(error)) from error
    if verified.run.run_id != run_id:
        raise EvidenceError(f"{name} holds the evidence of another run")
    if verified.run.has_revoked_key(verified.bundle.key_history):
        raise UndecidedError(f"run {run_id} was recorded under a key that has been revoked for that time")
    quorum = policy.witnesses if policy else None
    return verified, required.judge(verified, witnessed_at(verified.bundle, cosignatures, quorum) if quorum else None)


@dataclass
class GitBundles:
    """The bundles under `refs/bernstein/evidence/`. Each is verified when it is first asked for."""

    repo: Repository
    trust_for: TrustFor
    required: RequiredRules = field(default_factory=RequiredRules)
    _opened: dict[str, tuple[VerifiedBundle, Judgement]] = field(default_factory=dict)

    @cached_property
    def refs(self) -> dict[str, EvidenceRef]:
        """Every evidence ref, by its run's id."""
        return list_evidence(self.repo)

    def judged(self, run_id: str) -> tuple[VerifiedBundle, Judgement]:
        """Return a run's verified bundle, and how the run stands under the reviewer's requirements.

        Raises:
            EvidenceError: The bundle is missing, fails to verify, or belongs to another run.
            UndecidedError: The run was recorded under a key that has been revoked for that time.
        """
        if run_id not in self._opened:
            if run_id not in self.refs:
                raise missing_evidence_error(run_id)
            [stored] = read_evidence(self.repo, [self.refs[run_id]], MAX_BUNDLE_BYTES)
            self._opened[run_id] = verify_run(stored, self.trust_for, self.required)
        return self._opened[run_id]

    def of(self, run_id: str) -> VerifiedBundle:
        """Return a run's verified bundle, as `judged` does."""
        return self.judged(run_id)[0]

    def evidence(self, run_id: str) -> RunEvidence:
        """Return what `check_trailers` needs from a run's verified bundle."""
        verified = self.of(run_id)
        return RunEvidence(verified.history, verified.bundle.key_history)
