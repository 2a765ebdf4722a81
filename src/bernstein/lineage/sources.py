"""Computes the digests of the code chunks and skills in a prompt, and checks recorded digests against a commit."""

from collections.abc import Iterable, Mapping

from bernstein.crypto.canonical import jcs, sha256
from bernstein.evidence.records.sources import Source
from bernstein.evidence.state import Attempt, TaskState
from bernstein.git.repository import GITLINK_MODE, Repository, TreeEntry

SKILL_FILE = "SKILL.md"


def lines_of(data: bytes, lines: tuple[int, int]) -> bytes:
    """Return a range of lines. Lines are counted from 1, and both ends are included."""
    return b"".join(data.splitlines(keepends=True)[lines[0] - 1 : lines[1]])


def pack_digest(members: Mapping[str, str]) -> str:
    """Return a skill's digest, given the digest of each of its files."""
    return sha256(jcs(dict(members)))


def files_below(entries: Mapping[str, TreeEntry], folder: str) -> dict[str, str]:
    """Return the object id of each file below a folder, by its path relative to that folder."""
    prefix = f"{folder}/"
    return {
        path.removeprefix(prefix): entry.oid
        for path, entry in entries.items()
        if path.startswith(prefix) and entry.mode != "160000"
    }


def file_digests(repo: Repository, entries: Mapping[str, TreeEntry], folder: str) -> dict[str, str]:
    """Return the SHA-256 of each file below a folder, by its path relative to that folder."""
    oids = files_below(entries, folder)
    digests = repo.digests(oids.values())
    return {path: digests[oid] for path, oid in oids.items()}


def entry_digests(repo: Repository, entries: Mapping[str, TreeEntry], paths: Iterable[str]) -> dict[str, str]:
    """Return the SHA-256 of each of these paths that is an entry: of a file, a link's text, or a submodule's id."""
    present = {path: entries[path] for path in paths if path in entries}
    digests = repo.digests(entry.oid for entry in present.values() if entry.mode != GITLINK_MODE)
    return {path: digests.get(entry.oid) or sha256(entry.oid.encode()) for path, entry in present.items()}


def starting_commit(task: TaskState, attempt: Attempt) -> str:
    """Return the commit whose files the attempt's agent found: the work that it goes on with, or else its base."""
    if (continued := task.continued_by(attempt)) and (kept := continued[-1].collected) and kept.commit:
        return kept.commit
    if (iterations := task.kept_iterations_for(attempt.route.attempt)) and (judged := iterations[-1].candidate):
        return judged.built.commit
    return attempt.route.base


def first_mismatch(repo: Repository, commit: str, sources: list[Source]) -> Source | None:
    """Return the first source that is not in the commit as it was recorded, or None if all are."""
    entries = repo.entries(commit)
    chunks = [source for source in sources if source.kind == "chunk"]
    blobs = dict(repo.blobs({entries[chunk.path].oid for chunk in chunks if chunk.path in entries}))
    for source in sources:
        if source.kind == "skill":
            files = file_digests(repo, entries, source.path)
            actual = (pack_digest(files), files.get(SKILL_FILE))
        elif source.path in entries and source.lines:
            data = blobs.get(entries[source.path].oid, b"")
            actual = (sha256(lines_of(data, source.lines)), sha256(data))
        else:
            return source
        if actual != (source.sha256, source.file_sha256):
            return source
    return None
