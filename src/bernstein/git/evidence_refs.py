"""Stores each run's bundle and cosignatures under a git ref, so that they are pushed and fetched with the code."""

import re
from collections.abc import Sequence
from typing import TYPE_CHECKING

from bernstein.crypto.cosignature import MAX_PROOFS_BYTES
from bernstein.errors import EvidenceError, UsageError
from bernstein.evidence.records.actions import Seal
from bernstein.evidence.records.operator_actions import KeepEvidence
from bernstein.evidence.state import RunState
from bernstein.git.command import author_env
from bernstein.git.messages import run_subject, run_trailers
from bernstein.git.repository import Repository
from bernstein.log.bundle import MAX_BUNDLE_BYTES, read_header
from bernstein.policy.gate import Permit

if TYPE_CHECKING:
    from bernstein.git.committer import Committer

BUNDLE_FILE = "bundle.jsonl"
COSIGNATURES_FILE = "cosignatures"
FILES = (BUNDLE_FILE, COSIGNATURES_FILE)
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
    return _store(committer, state, read_header(bundle, state.run_id).checkpoint, BUNDLE_FILE, bundle)


def store_cosignatures(permit: Permit[KeepEvidence], committer: "Committer", state: RunState, data: bytes) -> str:
    """Commit a run's cosignatures beside its bundle, as a child of the ref's last commit, and return the commit."""
    permit.redeem()
    bundle = read_bundle(committer.repo, state.run_id, MAX_BUNDLE_BYTES) or b""
    return _store(committer, state, read_header(bundle, evidence_ref(state.run_id)).checkpoint, COSIGNATURES_FILE, data)


def _store(committer: "Committer", state: RunState, checkpoint: str, name: str, data: bytes) -> str:
    """Commit one of the ref's two files, and keep the other as it is."""
    repo, run_id = committer.repo, state.run_id
    git = repo.git.with_env(author_env("Bernstein"))
    previous = repo.resolve(evidence_ref(run_id))
    entries = repo.entries(previous) if previous else {}
    blobs = {path: entry.oid for path, entry in entries.items() if path in FILES and entry.mode == "100644"}
    blobs[name] = git.text("hash-object", "-w", "--no-filters", "--stdin", stdin=data)
    tree = git.text("mktree", stdin="".join(f"100644 blob {oid}\t{path}\n" for path, oid in blobs.items()).encode())
    # The message has a landed commit's trailers, so a rollback of the log shows even if the run landed nothing.
    trailers = run_trailers(run_id, checkpoint.partition("\n")[0], checkpoint.encode(), {})
    subject = "Evidence" if name == BUNDLE_FILE else "Cosignatures"
    message = committer.message(run_subject(state, f"{subject} of run {run_id}"), trailers)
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


def stored_cosignatures(repo: Repository, run_ids: Sequence[str]) -> dict[str, bytes]:
    """Return the cosignatures of each of these runs of our own that has a bundle in git, or no bytes if it has none.

    It takes two processes however many runs there are.
    """
    names = [f"{evidence_ref(run_id)}:{name}" for run_id in run_ids for name in FILES]
    listing = repo.git.text("cat-file", "--batch-check", stdin="".join(f"{name}\n" for name in names).encode())
    rows = dict(zip(names, map(str.split, listing.splitlines()), strict=True))
    oids = {}
    for run_id in run_ids:
        if rows[f"{evidence_ref(run_id)}:{BUNDLE_FILE}"][1] == "blob":
            oid, kind, *size = rows[f"{evidence_ref(run_id)}:{COSIGNATURES_FILE}"]
            oids[run_id] = oid if kind == "blob" and int(size[0]) <= MAX_PROOFS_BYTES else ""
    contents = dict(repo.blobs(set(oids.values()) - {""}))
    return {run_id: contents.get(oid, b"") for run_id, oid in oids.items()}
