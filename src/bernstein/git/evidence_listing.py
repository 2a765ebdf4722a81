"""Lists and reads many evidence refs at once, with a number of git processes that does not grow with them."""

from collections.abc import Collection, Iterator, Mapping
from datetime import UTC, datetime
from typing import NamedTuple

from bernstein.errors import UsageError
from bernstein.git.evidence_refs import BUNDLE_FILE, COSIGNATURES_FILE, FETCH, evidence_ref
from bernstein.git.repository import Repository

MAX_COSIGNATURE_BYTES = 2**24
_REFS_PER_SEARCH = 2000


class EvidenceRef(NamedTuple):
    """One run's evidence ref. Its time is that of its commit, which its author chose."""

    run_id: str
    commit: str
    time: datetime


class StoredEvidence(NamedTuple):
    """The unverified files under one evidence ref. A file that is absent or over its limit is None."""

    run_id: str
    bundle: bytes | None
    cosignatures: bytes | None


def git_time(seconds: str) -> datetime:
    """Convert a commit's time. Git accepts any number, and gives none for a damaged commit."""
    return datetime.fromtimestamp(min(int(seconds), 2**37) if seconds.isdigit() else 0, UTC)


def list_evidence(repo: Repository) -> dict[str, EvidenceRef]:
    """Return every evidence ref, by its run's id."""
    prefix = evidence_ref("")
    listing = repo.git.text("for-each-ref", "--format=%(refname) %(objectname) %(committerdate:unix)", prefix)
    rows = (row.removeprefix(prefix).split(" ") for row in listing.split("\n") if row)
    return {run_id: EvidenceRef(run_id, commit, git_time(seconds)) for run_id, commit, seconds in rows}


def read_evidence(repo: Repository, refs: Collection[EvidenceRef], limit: int) -> Iterator[StoredEvidence]:
    """Yield each ref's files, holding one bundle of at most `limit` bytes in memory at a time.

    Raises:
        UsageError: A partial clone has fetched a ref without its bundle.
    """
    limits = {BUNDLE_FILE: limit, COSIGNATURES_FILE: MAX_COSIGNATURE_BYTES}
    with repo.object_git.open_pipes("cat-file", "--batch-command") as (requests, replies):

        def ask(command: str, name: str) -> list[bytes]:
            requests.write(f"{command} {name}\n".encode())
            requests.flush()
            return replies.readline().split()

        def read(commit: str, file: str) -> bytes | None:
            found = ask("info", f"{commit}:{file}")
            if found[1:2] != [b"blob"] or int(found[2]) > limits[file]:
                return None
            ask("contents", found[0].decode())
            data = replies.read(int(found[2]))
            replies.read(1)
            return data

        for ref in refs:
            bundle = read(ref.commit, BUNDLE_FILE)
            if bundle is None and repo.is_partial:
                refetch = FETCH.replace("fetch", "fetch --refetch --no-filter")
                raise UsageError(
                    f"this partial clone lacks the evidence of run {ref.run_id}. Run: {FETCH} && {refetch}"
                )
            yield StoredEvidence(ref.run_id, bundle, read(ref.commit, COSIGNATURES_FILE))


def mentioning(repo: Repository, refs: Mapping[str, EvidenceRef], texts: Collection[str]) -> set[str]:
    """Return the runs whose bundles hold any of these texts, each of one line."""
    by_commit = {ref.commit: run_id for run_id, ref in refs.items()}
    commits = list(by_commit) if texts else []
    options = ("grep", "-l", "-F", "--text", "--no-textconv", "--no-color", "-f", "-")
    found = set()
    for start in range(0, len(commits), _REFS_PER_SEARCH):
        batch = commits[start : start + _REFS_PER_SEARCH]
        _, hits, _ = repo.object_git.run_unchecked(*options, *batch, "--", stdin="\n".join(texts).encode())
        found |= {by_commit[hit.partition(":")[0]] for hit in hits.decode(errors="replace").splitlines()}
    return found
