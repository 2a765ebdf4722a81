"""Links a checkout to its external folder, which holds the log's second copy, the work trees and the locks.

A marker file in the checkout's git directory names the folder. `git clean` leaves the marker alone, and the marker
moves with the checkout. An owner file in the folder names the checkout in turn, which distinguishes the original
checkout from a copy.
"""

import json
import os
import re
import secrets
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

from bernstein.crypto.canonical import sha256
from bernstein.errors import UsageError
from bernstein.identity.keyring import key_dir, state_home
from bernstein.log import files
from bernstein.log.reader import LOG_ID
from bernstein.system import disk, locks

_MARKER = "checkout.json"
_CHECKOUT_ID = re.compile(r"[0-9a-f]{16}")


def checkouts_home() -> Path:
    """Return the parent of all external folders. It is beside the keys if the state folder cannot be written."""
    default = state_home() / "checkouts"
    nearest = next(folder for folder in (default, *default.parents) if os.path.exists(folder))
    if os.environ.get("BERNSTEIN_KEY_DIR") and not (nearest.is_dir() and os.access(nearest, os.W_OK)):
        return key_dir("") / "checkouts"
    return default


def read_owner(owner_file: Path) -> Path | None:
    """Return the checkout that an owner file names, or None if the file is missing or was copied from elsewhere."""
    written_in, _, owner = (files.read_if_present(owner_file, 2**14) or b"").partition(b"\0")
    return Path(os.fsdecode(owner)) if written_in == os.fsencode(owner_file.parent.resolve()) else None


def write_owner(owner_file: Path, root: Path) -> None:
    """Write an owner file. It records its own folder as well, so that a copy of the file can be recognised."""
    files.replace(owner_file, os.fsencode(owner_file.parent.resolve()) + b"\0" + os.fsencode(root))


@dataclass(frozen=True)
class Checkout:
    """A checkout that has an external folder. `id` is that folder's name."""

    root: Path
    marker: Path
    id: str
    log_id: str | None
    """The id of the log that was last written in this checkout."""

    @property
    def folder(self) -> Path:
        """The checkout's external folder."""
        return checkouts_home() / self.id

    def copy_of(self, log_id: str) -> Path:
        """Return the folder of a log's second copy."""
        return self.folder / "logs" / log_id

    @classmethod
    def find(cls, root: Path) -> Self | None:
        """Return the checkout at `root` if it is registered on this machine. Nothing is written."""
        for marker in _marker_paths(root):
            if (content := _read_marker(marker)) is None:
                continue
            checkout = cls(root, marker, content["id"], content["log"] or None)
            if not checkout.folder.is_dir():
                # Either the folder was lost, or the checkout was copied from another machine.
                if content["root"] == str(root):
                    return checkout
            elif not checkout._belongs_to_another():
                return checkout
        return None

    def _belongs_to_another(self) -> bool:
        """Return whether another checkout owns the folder and still points to it, which makes this one a copy."""
        owner = read_owner(self.folder / "owner")
        if owner is None or owner == self.root or not os.path.isdir(owner) or owner.samefile(self.root):
            return False
        return any((content := _read_marker(marker)) and content["id"] == self.id for marker in _marker_paths(owner))

    @classmethod
    def register(cls, root: Path, earlier_id: str | None = None) -> Self | None:
        """Find the checkout, or give it a new external folder. Return None if `root` is not a git checkout.

        With `earlier_id`, the checkout takes over the existing folder of that id.
        """
        if not (markers := _marker_paths(root)):
            return None
        if (directory := markers[0].parent).is_symlink():
            raise UsageError(f"{directory} is a symbolic link. Remove it.")
        directory.mkdir(exist_ok=True)
        with locks.lock_directory(directory, write=True):
            checkout = cls.find(root)
            if checkout is None or earlier_id:
                marker = checkout.marker if checkout else _free_marker(root)
                checkout = cls(root, marker, earlier_id or secrets.token_hex(8), None)
            checkout._claim_folder()
            return checkout.record_log_id(checkout.log_id)

    def _claim_folder(self) -> None:
        try:
            for folder in (self.folder.parent.parent, self.folder.parent, self.folder):
                files.make_directory(folder, mode=0o700)
            if read_owner(self.folder / "owner") != self.root:
                write_owner(self.folder / "owner", self.root)
        except OSError as error:
            remedy = "Set XDG_STATE_HOME or BERNSTEIN_KEY_DIR to a private folder that you can write."
            raise UsageError(f"cannot write {self.folder} ({error.strerror}). {remedy}") from error

    def locked(self) -> AbstractContextManager[None]:
        """Return the lock to hold while either copy of the log changes.

        A lock on `.sdd/audit` alone is not enough, because it is lost when that folder is removed.
        """
        return locks.lock_directory(self.marker.parent, write=True)

    def record_log_id(self, log_id: str | None) -> Self:
        """Record in the marker which log is written here. The caller holds the checkout's lock."""
        content = {"id": self.id, "root": str(self.root), "log": log_id or ""}
        if _read_marker(self.marker) != content:
            files.replace(self.marker, json.dumps(content).encode())
            disk.sync_directory(self.marker.parent)
        return replace(self, log_id=log_id)


def _marker_paths(root: Path) -> list[Path]:
    """Return the two possible paths of the checkout's marker, or none outside git.

    The first path depends on `root`. It serves a copy of a linked work tree, which shares the original's git directory.
    """
    git_dir = root / ".git"
    if os.path.isfile(git_dir):
        with git_dir.open("rb") as file:
            git_dir = root / os.fsdecode(file.readline(2**14).removeprefix(b"gitdir: ").rstrip(b"\r\n"))
    if not os.path.lexists(git_dir / "HEAD"):
        return []
    return [git_dir / "bernstein" / name for name in (f"{sha256(os.fsencode(root))[:16]}.json", _MARKER)]


def _free_marker(root: Path) -> Path:
    """Return the path for a new marker, chosen so that no other checkout's marker is overwritten."""
    per_root, shared = _marker_paths(root)
    content = _read_marker(shared)
    other_markers = _marker_paths(Path(content["root"])) if content and content["root"] != str(root) else []
    return per_root if other_markers and other_markers[-1].resolve() == shared.resolve() else shared


def _read_marker(marker: Path) -> dict[str, str] | None:
    """Return a marker's fields, or None if it is missing, unreadable or malformed."""
    try:
        content = json.loads(files.read_if_present(marker, 2**16) or b"")
        if _CHECKOUT_ID.fullmatch(content["id"]) and (content["log"] == "" or LOG_ID.fullmatch(content["log"])):
            return {"id": content["id"], "root": str(content["root"]), "log": content["log"]}
    except (ValueError, KeyError, TypeError, RecursionError, PermissionError):
        pass
    return None
