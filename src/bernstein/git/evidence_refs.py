"""Stores each run's bundle under a git ref, so that the evidence is pushed and fetched with the code."""

import re
from typing import TYPE_CHECKING

from bernstein.errors import EvidenceError, UsageError
from bernstein.evidence.records.actions import Seal
from bernstein.evidence.records.operator_actions import KeepEvidence
from bernstein.evidence.state import RunState
from bernstein.git.command import author_env
from bernstein.git.messages import run_subject, run_trailers
from bernstein.git.repository import Repository
from bernstein.log.bundle import read_header
from bernstein.policy.gate import Permit

if TYPE_CHECKING:
    from bernstein.git.committer import Committer

BUNDLE_FILE = "bundle.jsonl"
COSIGNATURES_FILE = "cosignatures"
FETCH = "git fetch origin 'refs/bernstein/*:refs/bernstein/*'"


def evidence_ref(run_id: str) -> str:
    """Return the name of the ref that holds a run's bundle."""
    return f"refs/bernstein/evidence/{run_id}"


def store_bundle(permit: Permit[Seal | KeepEvidence], committer: "Committer", state: RunState, bundle: bytes) -> str:
    """Commit a run's bundle to its evidence ref, and return the commit.

    A bundle that is stored again, under newer keys, becomes a child of the last commit, so pushing it needs no force.
    The commit follows the run's commit rules, because it is pushed with the run's branch.
    """
    permit.redeem()
    repo, run_id = committer.repo, state.run_id
    checkpoint = read_header(bundle, run_id).checkpoint
    git = repo.git.with_env(author_env("Bernstein"))
    previous = repo.resolve(evidence_ref(run_id))
    blob = git.text("hash-object", "-w", "--no-filters", "--stdin", stdin=bundle)
    tree = git.text("mktree", stdin=f"100644 blob {blob}\t{BUNDLE_FILE}\n".encode())
    # The message has a landed commit's trailers, so a rollback of the log shows even if the run landed nothing.
    trailers = run_trailers(run_id, checkpoint.partition("\n")[0], checkpoint.encode(), {})
    message = committer.message(run_subject(state, f"Evidence of run {run_id}"), trailers)
    commit = committer.commit(tree, [previous] if previous else [], message, "Bernstein")
    git.raw("update-ref", "--no-deref", evidence_ref(run_id), commit, previous or "")
    return commit


def read_bundle(repo: Repository, run_id: str, limit: int) -> bytes | None:
    """Return the unverified bytes of a run's bundle, or None if the repository has no bundle for that run.

    Raises:
        EvidenceError: The bundle is larger than `limit` bytes.
        UsageError: A partial clone has fetched the ref without the bundle.
    """
    commit = repo.resolve(evidence_ref(run_id)) if re.fullmatch(r"\w[\w-]{0,63}", run_id, re.ASCII) else None
    if commit and repo.is_partial and not repo.sizes([f"{commit}:{BUNDLE_FILE}"]):
        refetch = FETCH.replace("fetch", "fetch --refetch --no-filter")
        raise UsageError(f"this partial clone lacks the evidence of run {run_id}. Run: {FETCH} && {refetch}")
    entry = repo.entries(commit).get(BUNDLE_FILE) if commit else None
    if entry is None or entry.mode != "100644":
        return None
    if int(repo.git.text("cat-file", "-s", entry.oid)) > limit:
        raise EvidenceError(f"{evidence_ref(run_id)}: larger than the limit of {limit // 2**20} MiB.")
    return repo.git.raw("cat-file", "blob", entry.oid)
