"""Keeps a second copy of the log outside the checkout, and restores `.sdd/audit` from it after a removal.

The copy has the same layout as `.sdd/audit`, and shares no file with it. Every write goes to `.sdd/audit` first.

Restoring only adds: missing files, and for a writer the missing end of a day. It replaces no existing byte, so an
altered log still fails. The copy is trusted no more than the log, because restored records are verified like all
others.
"""

import contextlib
import filecmp
import os
import re
import secrets
import sys
import time
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path
from typing import Self

from bernstein.crypto.note import MAX_NOTE_BYTES, Checkpoint
from bernstein.errors import BernsteinError, EvidenceError
from bernstein.log import day_copies, days, files, layout
from bernstein.log.checkout import Checkout
from bernstein.log.day_copies import DayFile, list_days, same_history
from bernstein.log.reader import claimed_log_id
from bernstein.system import disk, locks

_QUIET_S = 0.2
_ERASURE = re.compile(rb'"action":\{"blob":"([0-9a-f]{64})","kind":"erase",.*"allowed":true')
"""Finds a permit to erase a blob in a line of the log, without parsing the line."""


def _notify(text: str) -> None:
    """Print a message on standard error. Any command may cause a restore, so no caller has to pass this on."""
    if sys.stderr:
        with contextlib.suppress(OSError):
            print(text, file=sys.stderr, flush=True)


class SecondCopy:
    """The second copy of one checkout's log."""

    def __init__(self, checkout: Checkout, log_id: str) -> None:
        self.checkout = checkout
        self.log_id = log_id
        self._sdd = checkout.root / ".sdd"
        self._audit = self._sdd / "audit"

    @classmethod
    def of(cls, audit_dir: Path) -> Self | None:
        """Return the second copy of the log in this folder, or None if it is not a registered checkout's log."""
        checkout = Checkout.find(audit_dir.parent.parent) if audit_dir.parts[-2:] == (".sdd", "audit") else None
        if checkout and checkout.log_id and claimed_log_id(audit_dir) in (None, checkout.log_id):
            return cls(checkout, checkout.log_id)
        return None

    @cached_property
    def directory(self) -> Path:
        return self.checkout.copy_of(self.log_id)

    @property
    def _erased_dir(self) -> Path:
        """The folder that has an empty file for each erased blob, so that no backup brings the blob back."""
        return self.directory / "erased"

    @contextlib.contextmanager
    def _explaining_write_errors(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            if isinstance(error, FileNotFoundError) and Path(error.filename or "").is_relative_to(self._sdd):
                raise  # the log is being removed, so the second copy is not the cause
            raise BernsteinError(
                f"cannot write the log's second copy in {self.directory} ({error.strerror})."
            ) from error

    # From the copy to the checkout

    def restore(self, *, complete: bool = False) -> None:
        """Restore whatever `.sdd/audit` lacks. A day that was cut short is extended only with `complete`.

        A reader leaves such a day alone, so that a verifier reports it.
        """
        with contextlib.suppress(FileNotFoundError):
            if not self._has_something_to_restore():
                return
        with self.checkout.locked():
            self.restore_locked(complete=complete)

    def _has_something_to_restore(self) -> bool:
        return self.directory.is_dir() and bool(self._missing_days() or self._missing_files() or self._lacks_identity())

    def can_restore(self) -> bool:
        """Return whether `restore` would add anything."""
        try:
            return self._is_safe_to_restore() and self._has_something_to_restore()
        except FileNotFoundError:
            return True  # files are being removed at this moment

    def restore_locked(self, *, complete: bool) -> None:
        """Restore like `restore`, for a caller that holds the checkout's lock but not the log's lock."""
        for tries_left in reversed(range(files.TRIES)):
            try:
                if self._is_safe_to_restore() and self._has_something_to_restore():
                    self._wait_until_quiet()
                    self._restore(complete=complete)
                return
            except FileNotFoundError:
                if not tries_left:
                    raise
                time.sleep(_QUIET_S)

    def _wait_until_quiet(self) -> None:
        """Wait for a running `git clean` to finish, because it fails on a folder that is filled again meanwhile."""
        previous_counts = None
        for _ in range(files.TRIES):
            counts = [len(_list_folder(folder)) for folder in (self._sdd, self._audit, self._audit / "blobs")]
            if counts == previous_counts or not self._sdd.exists():
                return
            previous_counts = counts
            time.sleep(_QUIET_S)

    def _restore(self, *, complete: bool) -> None:
        if not self._is_safe_to_restore():
            return
        present = list_days(self._audit)
        missing = self._missing_days()
        truncated = [day for date, day in present.items() if date in missing]
        if truncated and not complete:
            _notify(
                f"warning: .sdd/audit/{days.day_path(truncated[0].name)} is shorter "
                "than in the log's second copy. "
                "`bernstein audit seal`, or the next run, completes it from there."
            )
            return
        names = self._missing_files()
        lacks_identity = self._lacks_identity()
        if not (missing or names or lacks_identity):
            return
        files.make_directory(self._audit)
        files.ignore_everything(self._sdd)
        (self._sdd / "runtime").mkdir(mode=0o700, exist_ok=True)
        with locks.lock_directory(self._audit, write=True):
            # Restore blobs before the records that name them, and records before the checkpoint that covers them.
            files.copy_all(self.directory, self._audit, names)
            for date, day in missing.items():
                day_copies.complete_day(day, self._audit, present.get(date))
            self._restore_checkpoint(also_if_older=bool(missing))
            if not (self._sdd / "log-id").exists():
                files.replace(self._sdd / "log-id", f"{self.log_id}\n".encode())
        _notify(f"Restored what .sdd/ lacked of the log from its second copy in {self.directory}.")

    def _is_safe_to_restore(self) -> bool:
        """Return whether `.sdd/audit` holds only this log, and has no symbolic link where restoring would write."""
        subfolders = (self._audit / name for name in ("blobs", "original", "earlier", days.ARCHIVE))
        if not self.directory.is_dir() or any(path.is_symlink() for path in (self._sdd, self._audit, *subfolders)):
            return False
        being_set_aside = (self._audit / "earlier" / self.log_id).exists()
        try:
            if being_set_aside or claimed_log_id(self._audit) not in (None, self.log_id):
                return False
            return same_history(list_days(self._audit), list_days(self.directory))
        except EvidenceError:
            return False  # the next reader of the log reports the damage

    def _missing_days(self) -> dict[str, DayFile]:
        """Return the copy's days that `.sdd/audit` lacks in whole or in part."""
        # The copy is listed first, so that an append in between cannot make the log look shorter.
        copied = list_days(self.directory)
        present = list_days(self._audit)
        return {date: day for date, day in copied.items() if date not in present or present[date].size < day.size}

    def _missing_files(self) -> set[str]:
        """Return the blobs and older logs that `.sdd/audit` lacks, except for erased blobs."""
        if missing := _only_in(self.directory, self._audit):
            erased = {*_list_folder(self._erased_dir), *self._erasures_not_copied()}
            return missing - {f"blobs/{digest}" for digest in erased}
        return missing

    def _lacks_identity(self) -> bool:
        """Return whether the checkpoint or `log-id` is missing. Each of these files says which log this is."""
        present = all(os.path.lexists(path) for path in (self._audit / layout.CHECKPOINT, self._sdd / "log-id"))
        return not present and (self.directory / layout.CHECKPOINT).exists()

    def _restore_checkpoint(self, *, also_if_older: bool) -> None:
        present = files.read_if_present(self._audit / layout.CHECKPOINT, MAX_NOTE_BYTES)
        copied = files.read_if_present(self.directory / layout.CHECKPOINT, MAX_NOTE_BYTES)
        if not copied:
            return
        with contextlib.suppress(EvidenceError):  # a checkpoint that cannot be parsed stays, for a verifier to report
            if present is None or (also_if_older and _claimed_size(present) < _claimed_size(copied)):
                files.replace(self._audit / layout.CHECKPOINT, copied)
                disk.sync_directory(self._audit)

    def looks_removed(self) -> bool:
        """Return whether parts of `.sdd/audit` seem to be gone. This is cheap enough to ask before each append."""
        return self._lacks_identity() or (not (self._audit / "blobs").exists() and (self.directory / "blobs").exists())

    # From the checkout to the copy. The caller holds both locks, and has checked the log's end.

    def save(self, *, only_days: bool = False) -> None:
        """Bring the copy up to date with the log, whichever process or release wrote the log."""
        with self._explaining_write_errors():
            is_new = not self.directory.is_dir()
            files.make_directory(self.directory, mode=0o700)
            if is_new or not only_days:
                self._save_files()
            self._save_days()
            if note := files.read_if_present(self._audit / layout.CHECKPOINT, MAX_NOTE_BYTES):
                self._save_checkpoint(note)

    def _save_files(self) -> None:
        """Apply erasures to both copies, and then copy the blobs and older logs that the second copy lacks."""
        for digest in self._erasures_not_copied():
            if not (self._audit / "blobs" / digest).exists():
                self._erase(digest)
        for digest in _list_folder(self._erased_dir):
            for folder in (self._audit, self.directory):
                (folder / "blobs" / digest).unlink(missing_ok=True)
        files.copy_all(self._audit, self.directory, _only_in(self._audit, self.directory))

    def _save_days(self) -> None:
        in_checkout = list_days(self._audit)
        copied = list_days(self.directory)
        if not _same_readable_history(in_checkout, copied):
            # The log continues another history. The copy may be the only record of the old one, so set it aside.
            aside = self.directory / f"diverged-{secrets.token_hex(4)}"
            aside.mkdir()
            for name in (layout.CHECKPOINT, *layout.day_files(self.directory), days.ARCHIVE):
                with contextlib.suppress(FileNotFoundError):
                    (self.directory / name).rename(aside / name)
            _notify(f"warning: the log's second copy held other records than .sdd/audit. They are kept in {aside}.")
            copied = {}
        for date, day in in_checkout.items():
            present = copied.get(date)
            if present is None or present.size < day.size:
                day_copies.complete_day(day, self.directory, present)
            if present and day.archived and not present.archived:
                with contextlib.suppress(EvidenceError):  # a different archive exists, so the plain day stays
                    days.archive_day(self.directory, present.name)

    def _save_checkpoint(self, note: bytes) -> None:
        # No sync is needed: if a crash leaves the checkpoint behind its records, the next writer updates it.
        files.overwrite(self.directory / layout.CHECKPOINT, note, sync=False)

    def append(self, day: str, size: int, data: bytes, note: bytes) -> None:
        """Copy the records that were just appended to a day of `size` bytes, and their checkpoint."""
        with self._explaining_write_errors():
            try:
                appended = day_copies.append(self.directory / day, size, data)
            except FileNotFoundError:
                appended = False
            if not appended:
                self.save()
                if (self.directory / day).stat().st_size == size:
                    day_copies.append(self.directory / day, size, data)
            self._save_checkpoint(note)

    def cut_torn_line(self, day: str, size: int) -> None:
        """Cut an incomplete last line from the copy, after the writer has cut the log's day to `size` bytes."""
        with self._explaining_write_errors(), contextlib.suppress(FileNotFoundError):
            with files.open_regular_file(self.directory / day) as file:
                file.seek(size)
                rest = file.read()
            if rest and b"\n" not in rest:
                os.truncate(self.directory / day, size)

    def _erasures_not_copied(self) -> set[str]:
        """Return the blobs whose erasure is in records that the copy lacks, as when release 0.1.0 wrote them."""
        copied = list_days(self.directory)
        erased: set[str] = set()
        for date, day in list_days(self._audit).items():
            start = copied[date].size if date in copied else 0
            lines = days.lines_after(self._audit, day.name, day.size, start) if start < day.size else ()
            erased.update(match[1].decode() for match in map(_ERASURE.search, lines) if match)
        return erased

    def drop_what_is_in(self, *folders: Path) -> None:
        """Remove each file of this copy that one of the folders also holds, byte for byte."""
        for path in sorted(self.directory.rglob("*"), reverse=True):
            duplicates = (folder / path.relative_to(self.directory) for folder in folders)
            with contextlib.suppress(OSError):
                if path.is_dir():
                    path.rmdir()
                elif any(
                    duplicate.is_file() and filecmp.cmp(path, duplicate, shallow=False) for duplicate in duplicates
                ):
                    path.unlink()
        with contextlib.suppress(OSError):
            self.directory.rmdir()

    # Blobs

    def put_blob(self, digest: str, data: bytes) -> None:
        """Store a blob in the copy, unless the same bytes are already there."""
        path = self.directory / "blobs" / digest
        with self._explaining_write_errors():
            if files.read_if_present(path, len(data)) != data:
                files.make_directory(path.parent, mode=0o700)
                files.replace(path, data)
                disk.sync_directory(path.parent)

    def allow_blob(self, digest: str) -> None:
        """Allow an erased blob to be stored again, because new work has produced the same text."""
        if (self._erased_dir / digest).exists():
            with self.checkout.locked(), self._explaining_write_errors():
                (self._erased_dir / digest).unlink(missing_ok=True)
                disk.sync_directory(self._erased_dir)

    def remove_blob(self, digest: str) -> None:
        """Delete a blob from the copy, and mark it as erased."""
        with self.checkout.locked(), self._explaining_write_errors():
            self._erase(digest)

    def _erase(self, digest: str) -> None:
        files.make_directory(self._erased_dir, mode=0o700)
        (self._erased_dir / digest).touch()
        disk.sync_directory(self._erased_dir)
        files.remove_with_drafts(self.directory / "blobs" / digest)


def _claimed_size(note: bytes) -> int:
    return Checkpoint.from_unverified_note(note).size


def _same_readable_history(in_checkout: dict[str, DayFile], copied: dict[str, DayFile]) -> bool:
    try:
        return same_history(in_checkout, copied)
    except EvidenceError:
        return False


def _list_folder(folder: Path) -> list[str]:
    try:
        return os.listdir(folder)
    except (FileNotFoundError, NotADirectoryError):
        return []


def _only_in(directory: Path, other: Path) -> set[str]:
    """Return the blobs and older logs' files that `other` lacks. Temporary files begin with a dot, and are left out."""
    blobs = set(_list_folder(directory / "blobs")).difference(_list_folder(other / "blobs"))
    return {f"blobs/{name}" for name in blobs if name[0] != "."} | (_older_logs(directory) - _older_logs(other))


def _older_logs(directory: Path) -> set[str]:
    """Return the paths of the original Bernstein's day files, and of the logs that `init --new-log` set aside."""
    paths: set[str] = set()
    for top in ("original", "earlier"):
        for folder, _, names in os.walk(directory / top):
            relative = Path(folder).relative_to(directory).as_posix()
            paths.update(f"{relative}/{name}" for name in names if name[0] != ".")
    return paths
