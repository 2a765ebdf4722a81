"""The evidence that travels in git: the checkpoints in trailers, and the bundles that `lineage gate` judges by."""

import contextlib
from collections.abc import Callable
from dataclasses import dataclass, field

from bernstein.crypto.note import Verifier, unbase64
from bernstein.errors import EvidenceError, UndecidedError
from bernstein.evidence.records.text import one_line
from bernstein.git import commits, evidence_refs
from bernstein.git.repository import Repository
from bernstein.identity.allowed_signers import People
from bernstein.identity.trust import Trust
from bernstein.log.bundle import MAX_BUNDLE_BYTES, header_of, signers_of
from bernstein.log.reader import Witness
from bernstein.verify.bundle import VerifiedBundle, verify_bundle
from bernstein.verify.trailers import RunEvidence

TrustFor = Callable[[str], Trust]
"""Whom to trust for the log with that id."""


def trailer_checkpoints(repo: Repository, origin: str, trust: Trust) -> list[Witness]:
    landed = commits.list_commits(repo, *commits.EVERY_BRANCH, mentioning=origin)
    later = _later_keys(repo, list(dict.fromkeys(run for commit in landed for run in commit.claims()))[:5], trust)
    found = []
    for commit in landed:
        for text in commit.trailers("Checkpoint"):
            with contextlib.suppress(EvidenceError):
                found.append(Witness(f"the checkpoint in commit {commit.id[:12]}", unbase64(text), True, later))
    return found


def _later_keys(repo: Repository, newest_runs: list[str], trust: Trust) -> tuple[Verifier, ...]:
    """A log rolled back to before a rotation does not name the key of the newest trailers. Their bundles do."""
    keys: list[Verifier] = []
    for run_id in newest_runs:
        with contextlib.suppress(EvidenceError):
            signers = signers_of(header_of(evidence_refs.kept(repo, run_id, MAX_BUNDLE_BYTES) or b"", run_id), run_id)
            anchor = signers.anchor(trust.checkpoint_keys, trust)
            keys += [one.key for one in signers.generations if one.first_seq > anchor.first_seq]
    return tuple(keys)


def check_bundle(data: bytes, name: str, trust_for: TrustFor, people: People | None = None) -> VerifiedBundle:
    claimed_log = header_of(data, name).checkpoint.partition("\n")[0].removeprefix("bernstein/")
    return verify_bundle(data, name, trust_for(claimed_log), people)


@dataclass
class Bundles:
    """The verified bundles under `refs/bernstein/evidence/`."""

    repo: Repository
    trust_for: TrustFor
    _opened: dict[str, VerifiedBundle] = field(default_factory=dict)

    def of(self, run_id: str) -> VerifiedBundle:
        if run_id not in self._opened:
            data = evidence_refs.kept(self.repo, run_id, MAX_BUNDLE_BYTES)
            if data is None:
                raise EvidenceError(
                    f"there is no evidence of run {one_line(run_id, 64)}. Fetch it with: {evidence_refs.FETCH}"
                )
            found = check_bundle(data, evidence_refs.evidence_ref(run_id), self.trust_for)
            if found.run.run_id != run_id:
                raise EvidenceError(f"{evidence_refs.evidence_ref(run_id)} holds the evidence of another run")
            if found.run.doubted(found.bundle.signers):
                raise UndecidedError(f"run {run_id} was recorded under a key that has been revoked for that time")
            self._opened[run_id] = found
        return self._opened[run_id]

    def evidence(self, run_id: str) -> RunEvidence:
        found = self.of(run_id)
        return RunEvidence(found.history, found.bundle.signers)
