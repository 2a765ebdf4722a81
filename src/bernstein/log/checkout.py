"""Ties a checkout to its folder outside, which holds the log's second copy, the work trees and the locks.

A marker in the checkout's git directory names the folder. `git clean` leaves the marker alone, and it moves with the
checkout. The folder names its checkout in turn, which is how a copy of the checkout is told from the original.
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
    """The folder that holds every checkout's folder. Where the state folder cannot be written, it is with the keys."""
    usual = state_home() / "checkouts"
    nearest = next(folder for folder in (usual, *usual.parents) if os.path.exists(folder))
    if os.environ.get("BERNSTEIN_KEY_DIR") and not (nearest.is_dir() and os.access(nearest, os.W_OK)):
        return key_dir("") / "checkouts"
    return usual


def read_owner(claim: Path) -> Path | None:
    """The checkout that a claim names. A claim that was copied here from another folder names none."""
    written_in, _, owner = (files.read_if_present(claim, 2**14) or b"").partition(b"\0")
    return Path(os.fsdecode(owner)) if written_in == os.fsencode(claim.parent.resolve()) else None


def write_owner(claim: Path, root: Path) -> None:
    files.replace(claim, os.fsencode(claim.parent.resolve()) + b"\0" + os.fsencode(root))


@dataclass(frozen=True)
class Checkout:
    root: Path
    marker: Path
    id: str
    log_id: str | None
    """The log that was last written here."""

    @property
    def folder(self) -> Path:
        return checkouts_home() / self.id

    def copy_of(self, log_id: str) -> Path:
        return self.folder / "logs" / log_id

    @classmethod
    def find(cls, root: Path) -> Self | None:
        """The checkout's folder, if it has one on this machine. Nothing is written."""
        for marker in _markers(root):
            if (noted := _read(marker)) is None:
                continue
            found = cls(root, marker, noted["id"], noted["log"] or None)
            if not found.folder.is_dir():
                # Either the folder was lost, or the checkout was copied from another machine.
                if noted["root"] == str(root):
                    return found
            elif not found._belongs_to_another():
                return found
        return None

    def _belongs_to_another(self) -> bool:
        owner = read_owner(self.folder / "owner")
        if owner is None or owner == self.root or not os.path.isdir(owner) or owner.samefile(self.root):
            return False
        return any((noted := _read(marker)) and noted["id"] == self.id for marker in _markers(owner))

    @classmethod
    def register(cls, root: Path, earlier_id: str | None = None) -> Self | None:
        """Find the checkout's folder, or give it one: a new one, or that of `earlier_id`. None outside git."""
        if not (markers := _markers(root)):
            return None
        if (directory := markers[0].parent).is_symlink():
            raise UsageError(f"{directory} is a symbolic link. Remove it.")
        directory.mkdir(exist_ok=True)
        with locks.lock_directory(directory, write=True):
            found = cls.find(root)
            if found is None or earlier_id:
                marker = found.marker if found else _free_marker(root)
                found = cls(root, marker, earlier_id or secrets.token_hex(8), None)
            found._take_folder()
            return found.remember(found.log_id)

    def _take_folder(self) -> None:
        try:
            for folder in (self.folder.parent.parent, self.folder.parent, self.folder):
                files.make_directory(folder, mode=0o700)
            if read_owner(self.folder / "owner") != self.root:
                write_owner(self.folder / "owner", self.root)
        except OSError as error:
            remedy = "Set XDG_STATE_HOME or BERNSTEIN_KEY_DIR to a private folder that you can write."
            raise UsageError(f"cannot write {self.folder} ({error.strerror}). {remedy}") from error

    def locked(self) -> AbstractContextManager[None]:
        """Held while either copy of the log changes. A lock on `.sdd/audit` alone is lost when that is removed."""
        return locks.lock_directory(self.marker.parent, write=True)

    def remember(self, log_id: str | None) -> Self:
        """Note which log is written here. The caller holds the lock."""
        noted = {"id": self.id, "root": str(self.root), "log": log_id or ""}
        if _read(self.marker) != noted:
            files.replace(self.marker, json.dumps(noted).encode())
            disk.sync_directory(self.marker.parent)
        return replace(self, log_id=log_id)


def _markers(root: Path) -> list[Path]:
    """The places for a marker. The first serves a copy of a linked work tree, which shares its git directory."""
    git_dir = root / ".git"
    if os.path.isfile(git_dir):
        with git_dir.open("rb") as file:
            git_dir = root / os.fsdecode(file.readline(2**14).removeprefix(b"gitdir: ").rstrip(b"\r\n"))
    if not os.path.lexists(git_dir / "HEAD"):
        return []
    return [git_dir / "bernstein" / name for name in (f"{sha256(os.fsencode(root))[:16]}.json", _MARKER)]


def _free_marker(root: Path) -> Path:
    """Where to write a new marker, so that no other checkout loses its own."""
    own, usual = _markers(root)
    noted = _read(usual)
    theirs = _markers(Path(noted["root"])) if noted and noted["root"] != str(root) else []
    return own if theirs and theirs[-1].resolve() == usual.resolve() else usual


def _read(marker: Path) -> dict[str, str] | None:
    try:
        noted = json.loads(files.read_if_present(marker, 2**16) or b"")
        if _CHECKOUT_ID.fullmatch(noted["id"]) and (noted["log"] == "" or LOG_ID.fullmatch(noted["log"])):
            return {"id": noted["id"], "root": str(noted["root"]), "log": noted["log"]}
    except (ValueError, KeyError, TypeError, RecursionError, PermissionError):
        pass
    return None
