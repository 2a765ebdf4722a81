"""The verification that a run must pass before any of it is pushed."""

from dataclasses import dataclass
from pathlib import Path

from bernstein.api.evidence.ci_gate import judge_range
from bernstein.api.evidence.reader import EvidenceReader
from bernstein.errors import EvidenceError, UndecidedError, UsageError
from bernstein.git import evidence_refs
from bernstein.log.bundle import MAX_BUNDLE_BYTES, read_header
from bernstein.reports.summary import Summary
from bernstein.text.display import short_ref
from bernstein.verify.requirements import Requirements


@dataclass(frozen=True)
class VerifiedRun:
    """A sealed run whose evidence has verified, so that it may be published."""

    summary: Summary
    evidence_commit: str
    """The commit that holds the run's bundle."""
    checkpoint: str

    @property
    def branch(self) -> str:
        """The branch to push to. A fixer adds to the branch of the pull request that it fixes."""
        state = self.summary.state
        return state.spec.fixes.pull.branch if state.spec.fixes else short_ref(state.start.branch)


def load_verified_run(folder: Path, run_name: str) -> VerifiedRun:
    """Load a run, and verify it as a reviewer will.

    The commits that the log names are verified, wherever the run's branch points now.

    Raises:
        UsageError: The run landed nothing.
        UndecidedError: The run is not sealed, or a commit cannot be judged.
        EvidenceError: The evidence is missing or does not verify.
    """
    reader = EvidenceReader(folder)
    reader.load(run_name)
    loaded = reader.load_evidence(run_name)
    state = loaded.history().state
    if not state.sealed:
        raise UndecidedError(f"run {state.run_id} is not sealed. Finish it first: bernstein resume {state.run_id}")
    if len(state.commits) == 1:
        raise UsageError(f"run {state.run_id} landed nothing, so it has no pull request. Name another run.")
    ref = evidence_refs.evidence_ref(state.run_id)
    evidence_commit = reader.repo.resolve(ref)
    bundle = evidence_refs.read_bundle(reader.repo, state.run_id, MAX_BUNDLE_BYTES)
    if not (evidence_commit and bundle):
        raise EvidenceError(f"git has no evidence of run {state.run_id}. To store it again, run: bernstein audit seal")
    if reader.repo.entries(evidence_commit).keys() - evidence_refs.FILES:
        raise EvidenceError(f"{ref} holds more than a bundle and its cosignatures, so nothing is pushed.")
    for judged in judge_range(reader.repo, f"{state.start.base}..{state.tip}", reader.trust_for, Requirements()):
        if judged.verdict != "verified":
            error = UndecidedError if judged.verdict == "undecided" else EvidenceError
            raise error(f"nothing is pushed, since commit {judged.commit[:12]} does not verify: {judged.reason}")
    return VerifiedRun(Summary(state, loaded.blobs), evidence_commit, read_header(bundle, state.run_id).checkpoint)
