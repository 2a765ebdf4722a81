"""Finds the LFS pointers among git's blobs, and compares files with them."""

import hashlib
import os
from collections.abc import Collection, Mapping
from pathlib import Path

from bernstein.git.lfs.offline_filter import MAX_POINTER_BYTES, Pointer
from bernstein.git.repository import Repository, TreeEntry


def in_blobs(repo: Repository, oids: Collection[str]) -> dict[str, Pointer]:
    """Return the pointer in each of these blobs that holds one. A blob that the repository lacks is left out."""
    small = [oid for oid, size in repo.sizes(oids).items() if size <= MAX_POINTER_BYTES] if oids else []
    return {oid: pointer for oid, data in repo.blobs(small) if (pointer := Pointer.parse(data))}


def in_entries(repo: Repository, entries: Mapping[str, TreeEntry]) -> dict[str, Pointer]:
    """Return the pointer in each of these files that holds one, by path."""
    oids = {path: entry.oid for path, entry in entries.items() if entry.mode.startswith("100")}
    pointers = in_blobs(repo, set(oids.values()))
    return {path: pointers[oid] for path, oid in oids.items() if oid in pointers}


def is_content_of(pointer: Pointer, path: Path) -> bool:
    """Return whether the file holds the content that the pointer names."""
    if not os.path.isfile(path) or path.stat().st_size != pointer.size:
        return False
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest() == pointer.oid


def in_file(path: Path) -> Pointer | None:
    """Return the pointer that a file on disk holds, as an LFS file does until its content is downloaded."""
    if path.is_symlink() or not os.path.isfile(path):
        return None
    with path.open("rb") as file:
        return Pointer.parse(file.read(MAX_POINTER_BYTES + 1))
