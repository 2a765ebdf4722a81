"""Reads small LFS files for those who inspect a change, which could otherwise hide its code behind pointers."""

import tempfile
from collections.abc import Iterator
from pathlib import Path

from bernstein.git.command import Git, bare_env
from bernstein.git.filters.user_config import UserConfig
from bernstein.git.lfs import pointers
from bernstein.git.lfs.offline_filter import Pointer
from bernstein.git.lfs.store import LfsStore
from bernstein.git.repository import MAX_READ_BYTES, Repository, TreeEntry


def read(repo: Repository, pointer: Pointer) -> bytes | None:
    """Return the pointer's content, or None if that is too large or is not in the user's store."""
    return read_from(UserConfig.read(repo).lfs, pointer)


def read_from(store: LfsStore | None, pointer: Pointer) -> bytes | None:
    """Return the pointer's content in this store, or None if that is too large or is not there."""
    if store is None or pointer.size > MAX_READ_BYTES or not pointer.is_in(store.folder):
        return None
    return pointer.path_in(store.folder).read_bytes()


def patches(repo: Repository, old: str, new: str) -> Iterator[bytes]:
    """Yield a patch of the content for each changed LFS file, or a line that says why there is none."""
    store = UserConfig.read(repo).lfs
    changes = repo.diff(old, new)
    new_pointers = pointers.in_entries(repo, {change.path: change.entry for change in changes if change.entry})
    for change in (change for change in changes if change.path in new_pointers):
        after = read_from(store, new_pointers[change.path])
        if after is None or b"\0" in after[:8000]:
            yield f"\n[The LFS file {change.path} is binary, too large or not downloaded, and is not shown.]\n".encode()
        else:
            yield f"\n[The content of the LFS file {change.path}:]\n".encode()
            yield _hunks(_previous_content(repo, store, change.previous), after)


def _previous_content(repo: Repository, store: LfsStore | None, entry: TreeEntry | None) -> bytes:
    """Return a file's old content. If that cannot be read it counts as empty, so that all new content is shown."""
    if entry is None or repo.sizes([entry.oid]).get(entry.oid, MAX_READ_BYTES + 1) > MAX_READ_BYTES:
        return b""
    data = dict(repo.blobs([entry.oid]))[entry.oid]
    pointer = Pointer.parse(data)
    return (read_from(store, pointer) or b"") if pointer else data


def _hunks(before: bytes, after: bytes) -> bytes:
    """Return the hunks of a patch between two texts, without its header."""
    with tempfile.TemporaryDirectory(prefix="bernstein-") as name:
        folder = Path(name)
        (folder / "before").write_bytes(before)
        (folder / "after").write_bytes(after)
        git = Git(folder, bare_env() | {"GIT_CEILING_DIRECTORIES": str(folder.parent)})
        patch = git.run_unchecked("diff", "--no-index", "--text", "before", "after")[1]
    return b"".join(patch.partition(b"@@")[1:])
