"""The log's second copy, outside the checkout, from which `.sdd/audit` comes back after it was removed.

It has the same layout as `.sdd/audit`, and shares no file with it. Every write goes to `.sdd/audit` first.

Restoring only adds: missing files, and for a writer the missing end of a day. It replaces no byte that is there, so an
altered log still fails. The copy is trusted no more than the log, since whatever comes back is verified like the rest.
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
from bernstein.log.day_copies import Day, list_days, same_history
from bernstein.log.reader import claimed_log_id
from bernstein.system import disk, locks

_QUIET_S = 0.2
_ERASURE = re.compile(rb'"action":\{"blob":"([0-9a-f]{64})","kind":"erase",.*"allowed":true')


def _tell(text: str) -> None:
    """Any command can be the one that restores, and none has to pass the news on."""
    if sys.stderr:
        with contextlib.suppress(OSError):
            print(text, file=sys.stderr, flush=True)


class SecondCopy:
    def __init__(self, checkout: Checkout, log_id: str) -> None:
        self.checkout, self.log_id = checkout, log_id
        self._sdd = checkout.root / ".sdd"
        self._audit = self._sdd / "audit"

    @classmethod
    def of(cls, audit_dir: Path) -> Self | None:
        """The copy of the log that was last written in that folder, if the folder is a checkout's `.sdd/audit`."""
        checkout = Checkout.find(audit_dir.parent.parent) if audit_dir.parts[-2:] == (".sdd", "audit") else None
        if checkout and checkout.log_id and claimed_log_id(audit_dir) in (None, checkout.log_id):
            return cls(checkout, checkout.log_id)
        return None

    @cached_property
    def directory(self) -> Path:
        return self.checkout.copy_of(self.log_id)

    @property
    def _erased(self) -> Path:
        """Holds an empty file for each erased blob, so that no backup brings one back."""
        return self.directory / "erased"

    @contextlib.contextmanager
    def _writing(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            if isinstance(error, FileNotFoundError) and Path(error.filename or "").is_relative_to(self._sdd):
                raise  # the log is being removed, and the copy is not at fault
            raise BernsteinError(
                f"cannot write the log's second copy in {self.directory} ({error.strerror})."
            ) from error

    # From the copy to the checkout

    def restore(self, *, complete: bool = False) -> None:
        """Put back what `.sdd/audit` lacks. Only with `complete` is a day that was cut short made whole.

        A reader leaves such a day alone, so that a verifier reports it.
        """
        with contextlib.suppress(FileNotFoundError):
            if not self._has_more():
                return
        with self.checkout.locked():
            self.restore_locked(complete=complete)

    def _has_more(self) -> bool:
        return self.directory.is_dir() and bool(self._missing_days() or self._missing_files() or self._lacks_a_name())

    def can_restore(self) -> bool:
        try:
            return self._fits() and self._has_more()
        except FileNotFoundError:
            return True  # files are being removed at this moment

    def restore_locked(self, *, complete: bool) -> None:
        """The caller holds the checkout's lock, and not the log's."""
        for tries_left in reversed(range(files.TRIES)):
            try:
                if self._fits() and self._has_more():
                    self._wait_until_quiet()
                    self._restore(complete=complete)
                return
            except FileNotFoundError:
                if not tries_left:
                    raise
                time.sleep(_QUIET_S)

    def _wait_until_quiet(self) -> None:
        """Let a `git clean` that is at work finish, since it fails on a folder that is filled again meanwhile."""
        before = None
        for _ in range(files.TRIES):
            now = [len(_names(folder)) for folder in (self._sdd, self._audit, self._audit / "blobs")]
            if now == before or not self._sdd.exists():
                return
            before = now
            time.sleep(_QUIET_S)

    def _restore(self, *, complete: bool) -> None:
        if not self._fits():
            return
        ours, missing = list_days(self._audit), self._missing_days()
        if (short := [day for date, day in ours.items() if date in missing]) and not complete:
            _tell(
                f"warning: .sdd/audit/{days.place(short[0].name)} is shorter than in the log's second copy. "
                "`bernstein audit seal`, or the next run, completes it from there."
            )
            return
        names, lacks_a_name = self._missing_files(), self._lacks_a_name()
        if not (missing or names or lacks_a_name):
            return
        files.make_directory(self._audit)
        files.ignore_everything(self._sdd)
        (self._sdd / "runtime").mkdir(mode=0o700, exist_ok=True)
        with locks.lock_directory(self._audit, write=True):
            # Blobs before the records that name them, and records before the checkpoint that covers them.
            files.copy_all(self.directory, self._audit, names)
            for date, day in missing.items():
                day_copies.complete(day, self._audit, ours.get(date))
            self._restore_checkpoint(also_if_older=bool(missing))
            if not (self._sdd / "log-id").exists():
                files.replace(self._sdd / "log-id", f"{self.log_id}\n".encode())
        _tell(f"Restored what .sdd/ lacked of the log from its second copy in {self.directory}.")

    def _fits(self) -> bool:
        """Whether `.sdd/audit` holds nothing but this log, and in no place that a link leads out of."""
        inner = (self._audit / name for name in ("blobs", "original", "earlier", days.ARCHIVE))
        if not self.directory.is_dir() or any(path.is_symlink() for path in (self._sdd, self._audit, *inner)):
            return False
        being_set_aside = (self._audit / "earlier" / self.log_id).exists()
        try:
            if being_set_aside or claimed_log_id(self._audit) not in (None, self.log_id):
                return False
            return same_history(list_days(self._audit), list_days(self.directory))
        except EvidenceError:
            return False  # whoever reads the log next reports the damage

    def _missing_days(self) -> dict[str, Day]:
        # The copy is listed first, so that an append in between cannot make the log look shorter.
        copied, ours = list_days(self.directory), list_days(self._audit)
        return {date: day for date, day in copied.items() if date not in ours or ours[date].size < day.size}

    def _missing_files(self) -> set[str]:
        if missing := _only_in(self.directory, self._audit):
            erased = {*_names(self._erased), *self._erasures_not_copied()}
            return missing - {f"blobs/{digest}" for digest in erased}
        return missing

    def _lacks_a_name(self) -> bool:
        """Whether the checkpoint or `log-id` is missing. Each tells which log this is."""
        present = all(os.path.lexists(path) for path in (self._audit / layout.CHECKPOINT, self._sdd / "log-id"))
        return not present and (self.directory / layout.CHECKPOINT).exists()

    def _restore_checkpoint(self, *, also_if_older: bool) -> None:
        ours, copied = (
            files.read_if_present(folder / layout.CHECKPOINT, MAX_NOTE_BYTES)
            for folder in (self._audit, self.directory)
        )
        with contextlib.suppress(EvidenceError):  # one that cannot be read stays, for a verifier to report
            if copied and (
                ours is None or (also_if_older and Checkpoint.claimed(ours).size < Checkpoint.claimed(copied).size)
            ):
                files.replace(self._audit / layout.CHECKPOINT, copied)
                disk.sync_directory(self._audit)

    def looks_removed(self) -> bool:
        """A quick look, for before each append."""
        return self._lacks_a_name() or (not (self._audit / "blobs").exists() and (self.directory / "blobs").exists())

    # From the checkout to the copy. The caller holds both locks, and has checked the log's end.

    def save(self, *, only_days: bool = False) -> None:
        """Bring the copy up to the log, whatever wrote that."""
        with self._writing():
            is_new = not self.directory.is_dir()
            files.make_directory(self.directory, mode=0o700)
            if is_new or not only_days:
                self._save_files()
            self._save_days()
            if note := files.read_if_present(self._audit / layout.CHECKPOINT, MAX_NOTE_BYTES):
                self._save_checkpoint(note)

    def _save_files(self) -> None:
        for digest in self._erasures_not_copied():
            if not (self._audit / "blobs" / digest).exists():
                self._forget(digest)
        for digest in _names(self._erased):
            for folder in (self._audit, self.directory):
                (folder / "blobs" / digest).unlink(missing_ok=True)
        files.copy_all(self._audit, self.directory, _only_in(self._audit, self.directory))

    def _save_days(self) -> None:
        ours, copied = list_days(self._audit), list_days(self.directory)
        if not _agree(ours, copied):
            # The log goes on with another history. The copy's may be the only one of its kind, so it is kept too.
            aside = self.directory / f"diverged-{secrets.token_hex(4)}"
            aside.mkdir()
            for name in (layout.CHECKPOINT, *layout.day_files(self.directory), days.ARCHIVE):
                with contextlib.suppress(FileNotFoundError):
                    (self.directory / name).rename(aside / name)
            _tell(f"warning: the log's second copy held other records than .sdd/audit. They are kept in {aside}.")
            copied = {}
        for date, day in ours.items():
            present = copied.get(date)
            if present is None or present.size < day.size:
                day_copies.complete(day, self.directory, present)
            if present and day.archived and not present.archived:
                with contextlib.suppress(EvidenceError):  # an archive of other bytes is there, so the plain day stays
                    days.pack(self.directory, present.name)

    def _save_checkpoint(self, note: bytes) -> None:
        # Unsynced: a checkpoint that is behind its records is brought up to them by the next writer.
        files.overwrite(self.directory / layout.CHECKPOINT, note, sync=False)

    def append(self, day: str, size: int, data: bytes, note: bytes) -> None:
        """Add the records that the log has just got after that day's first `size` bytes, and their checkpoint."""
        with self._writing():
            try:
                in_step = day_copies.append(self.directory / day, size, data)
            except FileNotFoundError:
                in_step = False
            if not in_step:
                self.save()
                if (self.directory / day).stat().st_size == size:
                    day_copies.append(self.directory / day, size, data)
            self._save_checkpoint(note)

    def cut_torn_line(self, day: str, size: int) -> None:
        """The log has set aside what followed that day's first `size` bytes."""
        with self._writing(), contextlib.suppress(FileNotFoundError):
            with files.open_plain(self.directory / day) as file:
                file.seek(size)
                rest = file.read()
            if rest and b"\n" not in rest:
                os.truncate(self.directory / day, size)

    def _erasures_not_copied(self) -> set[str]:
        """The blobs that are erased by records which the copy lacks, as when an older Bernstein wrote them."""
        copied, found = list_days(self.directory), set[str]()
        for date, day in list_days(self._audit).items():
            start = copied[date].size if date in copied else 0
            lines = days.lines_after(self._audit, day.name, day.size, start) if start < day.size else ()
            found.update(match[1].decode() for match in map(_ERASURE.search, lines) if match)
        return found

    def drop_what_is_in(self, *folders: Path) -> None:
        """Remove each file of this copy that one of those folders holds too, byte for byte."""
        for path in sorted(self.directory.rglob("*"), reverse=True):
            twins = (folder / path.relative_to(self.directory) for folder in folders)
            with contextlib.suppress(OSError):
                if path.is_dir():
                    path.rmdir()
                elif any(twin.is_file() and filecmp.cmp(path, twin, shallow=False) for twin in twins):
                    path.unlink()
        with contextlib.suppress(OSError):
            self.directory.rmdir()

    # Blobs

    def put_blob(self, digest: str, data: bytes) -> None:
        path = self.directory / "blobs" / digest
        with self._writing():
            if files.read_if_present(path, len(data)) != data:
                files.make_directory(path.parent, mode=0o700)
                files.replace(path, data)
                disk.sync_directory(path.parent)

    def allow_blob(self, digest: str) -> None:
        """Let text that was erased be stored again, since new work has produced it."""
        if (self._erased / digest).exists():
            with self.checkout.locked(), self._writing():
                (self._erased / digest).unlink(missing_ok=True)
                disk.sync_directory(self._erased)

    def remove_blob(self, digest: str) -> None:
        with self.checkout.locked(), self._writing():
            self._forget(digest)

    def _forget(self, digest: str) -> None:
        files.make_directory(self._erased, mode=0o700)
        (self._erased / digest).touch()
        disk.sync_directory(self._erased)
        files.remove_with_drafts(self.directory / "blobs" / digest)


def _agree(ours: dict[str, Day], copied: dict[str, Day]) -> bool:
    try:
        return same_history(ours, copied)
    except EvidenceError:
        return False


def _names(folder: Path) -> list[str]:
    try:
        return os.listdir(folder)
    except (FileNotFoundError, NotADirectoryError):
        return []


def _only_in(directory: Path, other: Path) -> set[str]:
    """The paths that the other copy lacks, days and checkpoint aside. Drafts, which begin with a dot, are left out."""
    blobs = set(_names(directory / "blobs")).difference(_names(other / "blobs"))
    return {f"blobs/{name}" for name in blobs if name[0] != "."} | (_older_logs(directory) - _older_logs(other))


def _older_logs(directory: Path) -> set[str]:
    found: set[str] = set()
    for top in ("original", "earlier"):
        for folder, _, names in os.walk(directory / top):
            inner = Path(folder).relative_to(directory).as_posix()
            found.update(f"{inner}/{name}" for name in names if name[0] != ".")
    return found
