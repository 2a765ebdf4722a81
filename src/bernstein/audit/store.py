"""The state folder `.sdd/` of one repository: finding its log, and beginning one."""

import hashlib
import secrets
from dataclasses import dataclass
from pathlib import Path

from bernstein.audit import files
from bernstein.audit.blobs import Blobs
from bernstein.audit.reader import LOG_ID, Basis, claimed_log_id
from bernstein.audit.writer import Writer
from bernstein.errors import EvidenceError, UndecidedError, UsageError
from bernstein.identity.keyring import Keyring, key_dir, make_missing_keys
from bernstein.model.events import LogCreated


@dataclass(frozen=True)
class Store:
    root: Path

    @property
    def sdd(self) -> Path:
        return self.root / ".sdd"

    @property
    def audit(self) -> Path:
        return self.sdd / "audit"

    @property
    def runtime(self) -> Path:
        """Work trees, locks and caches. Nothing in it is evidence."""
        return self.sdd / "runtime"

    @property
    def blobs(self) -> Blobs:
        return Blobs(self.audit)

    def log_id(self) -> str | None:
        # The copy outside `audit/` is what lets an emptied log be told from a log that never began.
        kept = (files.read_if_present(self.sdd / "log-id", 64) or b"").decode(errors="replace").strip()
        return kept if LOG_ID.fullmatch(kept) else claimed_log_id(self.audit)

    def has_log(self) -> bool:
        return self.log_id() is not None or any(_is_ours(self.audit / name) for name in self._day_files())

    def keys(self) -> Keyring:
        log_id = self.log_id()
        if log_id is None:
            raise UsageError(f"there is no log in {self.audit}, and so there are no keys. Run `bernstein init`.")
        return Keyring.load(log_id)

    def own_basis(self) -> Basis:
        """Trust the keys on this machine."""
        log_id = self.log_id()
        if log_id is None and self.has_log():
            raise EvidenceError("checkpoint: the file is missing or damaged, so nothing in the log is proved.")
        if log_id is None:
            raise EvidenceError(f"there is no log in {self.audit}. Run this in the repository that holds the evidence.")
        if not (key_dir(log_id) / "checkpoint.key").exists():
            raise UndecidedError(
                f"nothing was verified, because no key is trusted: this log's keys are not in {key_dir(log_id)}. "
                "Get the output of `bernstein keys export` from its operator, and pass it with --public-key."
            )
        return Basis.of(Keyring.load(log_id))

    def writer(self) -> Writer:
        """Open the log for appending, first making the folders, the keys and the log if there are none."""
        try:
            self._make_folders()
            with files.locked(self.audit, write=True):
                return self._open()
        except OSError as error:
            raise UsageError(
                f"cannot write {error.filename or self.sdd} ({error.strerror}). Mend that first."
            ) from error

    def _make_folders(self) -> None:
        for folder in (self.sdd, self.audit, self.audit / "blobs", self.audit / "original", self.runtime):
            # A cloned repository can hold links, and writing through one would write wherever its author chose.
            if folder.is_symlink():
                raise UsageError(f"{folder} is a symbolic link. Replace it with a real folder.")
        self.audit.mkdir(parents=True, exist_ok=True)
        self.runtime.mkdir(mode=0o700, exist_ok=True)
        ignore = files.read_if_present(self.sdd / ".gitignore", 2**20) or b""
        if b"*" not in ignore.splitlines():
            files.replace(self.sdd / ".gitignore", b"*\n" + ignore)

    def _day_files(self) -> list[str]:
        return files.day_files(self.audit) if self.audit.is_dir() else []

    def _open(self) -> Writer:
        log_id, cache = self.log_id(), self.runtime / "log-tail"
        if log_id is None:
            if self.has_log():
                raise EvidenceError(
                    f"{self.audit} has records and no checkpoint. Restore it, or move {self.sdd} aside."
                )
            log_id = secrets.token_hex(16)
            files.replace(self.sdd / "log-id", f"{log_id}\n".encode())
        begun = (
            (self.audit / files.CHECKPOINT).exists()
            or (key_dir(log_id) / f"{log_id}.checkpoint").exists()
            or any(_is_ours(self.audit / name) for name in self._day_files())
        )
        if begun:
            writer = Writer(self.audit, cache, Keyring.load(log_id))
            writer.find_tail_locked()
            return writer
        make_missing_keys(log_id)
        writer = Writer(self.audit, cache, Keyring.load(log_id))
        created = LogCreated(log_id=log_id, trust=writer.keys.export(), original=self._set_original_aside())
        writer.append_locked(None, "operator", [created])
        return writer

    def _set_original_aside(self) -> dict[str, str]:
        original = self.audit / "original"
        for name in self._day_files():
            original.mkdir(exist_ok=True)
            if (original / name).exists():
                raise UsageError(f"{original / name} exists, and {self.audit / name} would replace it. Move one away.")
            (self.audit / name).rename(original / name)
        return {name: file_digest(original / name) for name in files.day_files(original)} if original.is_dir() else {}


def file_digest(path: Path) -> str:
    with files.open_plain(path) as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _is_ours(day_file: Path) -> bool:
    """Whether it starts with a whole line in our format. The original's lines start with other keys."""
    with files.open_plain(day_file) as file:
        line = file.readline(2**20)
    return line.startswith(b'{"hmac":"') and line.endswith(b"\n")
