"""The digests by which a chunk and a skill are known, and whether a commit bears a record of one out."""

from collections.abc import Mapping

from bernstein.crypto.canonical import jcs, sha256
from bernstein.evidence.records.sources import Source
from bernstein.git.repository import Entry, Repository

SKILL_FILE = "SKILL.md"


def lines_of(data: bytes, lines: tuple[int, int]) -> bytes:
    """From the first to the last, counted from 1."""
    return b"".join(data.splitlines(keepends=True)[lines[0] - 1 : lines[1]])


def pack_digest(members: Mapping[str, str]) -> str:
    return sha256(jcs(dict(members)))


def inside(entries: Mapping[str, Entry], folder: str) -> dict[str, str]:
    """The blob id of each file below a folder, by its path from there."""
    start = f"{folder}/"
    return {
        path.removeprefix(start): entry.oid
        for path, entry in entries.items()
        if path.startswith(start) and entry.mode != "160000"
    }


def members(repo: Repository, entries: Mapping[str, Entry], folder: str) -> dict[str, str]:
    """The same, with the digest of each."""
    oids = inside(entries, folder)
    digests = repo.digests(oids.values())
    return {path: digests[oid] for path, oid in oids.items()}


def first_false(repo: Repository, commit: str, sources: list[Source]) -> Source | None:
    """One that is not in the commit as it was recorded."""
    entries = repo.entries(commit)
    chunks = [source for source in sources if source.kind == "chunk"]
    blobs = dict(repo.blobs({entries[chunk.path].oid for chunk in chunks if chunk.path in entries}))
    for source in sources:
        if source.kind == "skill":
            files = members(repo, entries, source.path)
            found = (pack_digest(files), files.get(SKILL_FILE))
        elif source.path in entries and source.lines:
            data = blobs.get(entries[source.path].oid, b"")
            found = (sha256(lines_of(data, source.lines)), sha256(data))
        else:
            return source
        if found != (source.sha256, source.file_sha256):
            return source
    return None
