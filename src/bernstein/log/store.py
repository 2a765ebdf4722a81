"""Finds, opens or begins the log in a repository's state folder, `.sdd/`."""

import hashlib
import secrets
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import dataclass
from pathlib import Path

from bernstein.errors import BernsteinError, EvidenceError, UndecidedError, UsageError
from bernstein.evidence.records.events import LogCreated
from bernstein.identity.keyring import (
    LOST_KEYS,
    Keyring,
    generations,
    kept_checkpoint,
    key_dir,
    make_missing_keys,
    separate_first_keys,
)
from bernstein.identity.machine_key import read_machine_key
from bernstein.identity.shared_key import SharedKey
from bernstein.identity.signers.device_key import DeviceKey
from bernstein.log import days, files, layout
from bernstein.log.blobs import Blobs
from bernstein.log.checkout import Checkout, read_owner, write_owner
from bernstein.log.index import INDEX_FILE, LogIndex
from bernstein.log.reader import LOG_ID, TrustRoot, claimed_log_id, no_log_error
from bernstein.log.second_copy import SecondCopy
from bernstein.log.writer import LogWriter
from bernstein.system import locks

_NEW_LOG_REMEDY = "Restore it, or run `bernstein init --new-log`, which keeps what is there and begins a new log."


@dataclass(frozen=True)
class Store:
    """One repository's `.sdd/` folder. Creating a `Store` reads and writes nothing."""

    root: Path
    earlier: str | None = None
    """The id of a log that `init --new-log` set aside, to be read in place of the current log."""

    @property
    def sdd(self) -> Path:
        return self.root / ".sdd"

    @property
    def audit(self) -> Path:
        """The log's folder."""
        return self.sdd / "audit/earlier" / self.earlier if self.earlier else self.sdd / "audit"

    @property
    def runtime(self) -> Path:
        """The folder for caches and files that other programs look for. It holds no evidence, and may vanish."""
        return self.sdd / "runtime"

    @property
    def external_folder(self) -> Path:
        """The folder for work trees, locks and sockets, which `git clean` does not reach. It may not exist yet."""
        checkout = Checkout.find(self.root)
        return checkout.folder if checkout else self.runtime

    def make_external_folder(self, name: str) -> Path:
        """Create a private folder of this name in the external folder, and return its path."""
        checkout = Checkout.register(self.root)
        folder = (checkout.folder if checkout else self.runtime) / name
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        return folder

    @property
    def blobs(self) -> Blobs:
        return Blobs(self.audit)

    def _second_copy(self) -> SecondCopy | None:
        checkout = Checkout.find(self.root)
        log_id = checkout and Store(self.root).log_id()
        return SecondCopy(checkout, log_id) if checkout and log_id else None

    def restore(self, *, complete: bool = False) -> None:
        """Restore what was removed from `.sdd/`, if this checkout has a second copy. A reviewer's copy has none."""
        if second := self._second_copy():
            second.restore(complete=complete)

    def _create_missing_second_copy(self) -> None:
        """Make the second copy of a log that release 0.1.0 wrote, without waiting for a command that writes."""
        if self.earlier or ((registered := Checkout.find(self.root)) and registered.log_id):
            return
        log_id = claimed_log_id(self.audit)
        if not (log_id and generations(log_id) and read_owner(owner_file(log_id)) in (None, self.root)):
            return
        # Reading must also work on a read-only disk. The next writer reports whatever went wrong here.
        with suppress(OSError, BernsteinError):
            if checkout := Checkout.register(self.root):
                with checkout.locked(), locks.lock_directory(self.audit, write=True):
                    if claimed_log_id(self.audit) == log_id:
                        SecondCopy(checkout, log_id).save()
                        checkout.record_log_id(log_id)

    def can_restore(self) -> bool:
        """Return whether the second copy holds anything that `.sdd/` lacks."""
        second = self._second_copy()
        return second is not None and second.can_restore()

    def log_id(self) -> str | None:
        """Return the unverified id of the log here, or of the log that was last written here. None if there is none."""
        if log_id := self._log_id_in_sdd():
            return log_id
        checkout = Checkout.find(self.root)
        return checkout.log_id if checkout else None

    def _log_id_in_sdd(self) -> str | None:
        # `log-id` lies outside `audit/`, which distinguishes a log that was emptied from one that never began.
        recorded = (
            self.earlier or (files.read_if_present(self.sdd / "log-id", 64) or b"").decode(errors="replace").strip()
        )
        return recorded if LOG_ID.fullmatch(recorded) else claimed_log_id(self.audit)

    def has_log(self) -> bool:
        """Return whether a log has been begun here, even if it is now damaged or gone."""
        return self.log_id() is not None or any(_has_our_format(self.audit / name) for name in self._day_files())

    def own_trust_root(self) -> TrustRoot:
        """Return the trust root made of this machine's keys, after restoring the log if that is needed.

        Only the operator has the keys, so a reviewer's copy of a log is never restored.

        Raises:
            EvidenceError: There is no log, or it is lost.
            UndecidedError: The log's keys are not on this machine.
        """
        self._create_missing_second_copy()
        self.restore()
        log_id = self.log_id()
        if log_id is None and self.has_log():
            raise EvidenceError("checkpoint: the file is missing or damaged, so nothing in the log is proved.")
        if log_id is None:
            raise no_log_error(self.audit)
        if (checkout := Checkout.find(self.root)) and checkout.log_id == log_id:
            if self._is_empty():
                raise self._lost_error(checkout, log_id)
            if not generations(log_id):
                raise UndecidedError(
                    f"nothing was verified, because this log's keys are not in {key_dir(log_id)}. {LOST_KEYS} "
                    "To verify without them, pass the output of `bernstein keys export` with --public-key."
                )
        return local_trust_root(log_id)

    def index(self, trust_root: TrustRoot | None = None, *, whole: bool = False) -> LogIndex:
        """Verify the log and return its index. `whole` checks every record, and ignores the saved index."""
        cache = None if whole or self.earlier else self.runtime / INDEX_FILE
        return LogIndex.of(self.audit, trust_root or self.own_trust_root(), cache)

    def writer(self, *, new_log: bool = False) -> LogWriter:
        """Open the log for appending. The folders, the keys and the log are created if they do not exist.

        With `new_log`, any existing log is set aside and a new log begins.
        """
        try:
            self._ask_device_first(new_log=new_log)
            with self._locked() as checkout:
                if not (new_log and self.has_log()):
                    return self._open_writer(checkout)
                old_copy = self._second_copy()
                writer = self._open_writer(self._set_log_aside(checkout))
                if old_copy:
                    new_copy_dir = old_copy.checkout.copy_of(writer.keys.log_id)
                    old_copy.drop_what_is_in(new_copy_dir / "earlier" / old_copy.log_id, new_copy_dir)
                return writer
        except OSError as error:
            raise UsageError(
                f"cannot write {error.filename or self.sdd} ({error.strerror}). Fix that first."
            ) from error

    def device(self) -> DeviceKey | None:
        """Return the device that a writer here would ask for a signature, if any."""
        log_id = self.log_id()
        if log_id is None:
            machine_key = read_machine_key()
            return machine_key.device if machine_key else None
        present = generations(log_id)
        return Keyring.load(log_id, present[-1]).device if present else None

    def _ask_device_first(self, *, new_log: bool) -> None:
        """Unlock the log's keys or, if a log is about to begin under a device's key, see that the device signs.

        This comes before the locks, so a device that waits for a touch holds up no other writer, and one that is
        absent leaves the log as it was.
        """
        log_id = None if new_log else self.log_id()
        if log_id is None:
            if (machine_key := read_machine_key()) and machine_key.device:
                machine_key.device.check_signs()
        elif present := generations(log_id):
            Keyring.load(log_id, present[-1]).unlock()

    def adopt(self, key: SharedKey) -> LogWriter:
        """Begin a log under an imported key, or continue the log if it already uses that key."""
        if key.device:
            key.device.check_signs()
        checkout = Checkout.find(self.root)
        if checkout and checkout.log_id and not (self._log_id_in_sdd() or kept_checkpoint(checkout.log_id).exists()):
            # This is a reused CI runner, on which the last job's log and keys were both cleared away.
            with checkout.locked():
                checkout.record_log_id(None)
        with self._locked() as checkout:
            if self.has_log():
                if not key.is_in(self._open_writer(checkout).keys):
                    raise UsageError("the log here has other keys. Import into a fresh clone.")
            elif key.install(log_id := secrets.token_hex(16)):
                files.replace(self.sdd / "log-id", f"{log_id}\n".encode())
            else:
                raise UsageError(f"{key_dir(log_id)} holds other keys. Set BERNSTEIN_KEY_DIR to an empty folder.")
            return self._open_writer(checkout)

    @contextmanager
    def _locked(self) -> Iterator[Checkout | None]:
        """Restore whatever can be restored, and hold the checkout's lock and the log's lock."""
        self.make_folders()
        checkout = Checkout.register(self.root)
        with checkout.locked() if checkout else nullcontext():
            if second := self._second_copy():
                second.restore_locked(complete=True)
            with locks.lock_directory(self.audit, write=True):
                # Read the marker again, because another process may have begun a log before we got the lock.
                yield Checkout.find(self.root)

    def make_folders(self, *more: str) -> None:
        """Create `.sdd/` and its folders. `more` names further folders below `.sdd/`, each after its parent.

        Raises:
            UsageError: A symbolic link is in the place of one of them.
        """
        inner = [self.audit / name for name in ("blobs", "original", "earlier", days.ARCHIVE)]
        inner += [self.sdd / name for name in more]
        for folder in (self.sdd, self.audit, self.runtime, self.sdd / ".gitignore", self.sdd / "log-id", *inner):
            # A cloned repository can hold links, and writing through one would write wherever its author chose.
            if folder.is_symlink():
                raise UsageError(f"{folder} is a symbolic link. Remove it, or put the folder itself there.")
        self.audit.mkdir(parents=True, exist_ok=True)
        self.runtime.mkdir(mode=0o700, exist_ok=True)
        for name in more:
            (self.sdd / name).mkdir(exist_ok=True)
        files.ignore_everything(self.sdd)

    def _day_files(self) -> list[str]:
        return layout.day_files(self.audit) if self.audit.is_dir() else []

    def _open_writer(self, checkout: Checkout | None) -> LogWriter:
        log_id = self.log_id()
        if log_id is None:
            if self.has_log():
                raise EvidenceError(f"{self.audit} has records and no checkpoint. {_NEW_LOG_REMEDY}")
            log_id = secrets.token_hex(16)
            # Install it before the log has its id, so that a crash cannot leave a log that begins under other keys.
            if machine_key := read_machine_key():
                separate_first_keys(log_id)
                machine_key.install(log_id)
            files.replace(self.sdd / "log-id", f"{log_id}\n".encode())
        if checkout:
            self._check_not_lost(checkout, log_id)
        second_copy = SecondCopy(checkout, log_id) if checkout else None
        has_checkpoint = (self.audit / layout.CHECKPOINT).exists() or kept_checkpoint(log_id).exists()
        if has_checkpoint or any(_has_our_format(self.audit / name) for name in self._day_files()):
            self._claim_ownership(log_id)
            writer = LogWriter(self.audit, self.runtime / "log-tail", log_id, second_copy)
        else:
            writer = self._begin_log(log_id, second_copy)
        if checkout:
            checkout.record_log_id(log_id)
        return writer

    def _check_not_lost(self, checkout: Checkout, log_id: str) -> None:
        """Refuse to write if the log that was last written here is gone, or an earlier log has taken its place."""
        if checkout.log_id == log_id and self._is_empty():
            raise self._lost_error(checkout, log_id)
        if checkout.log_id and (checkout.copy_of(checkout.log_id) / "earlier" / log_id).is_dir():
            raise UsageError(
                f"{self.sdd} holds the log {log_id}, which was set aside for a new one, so it must be an older backup. "
                "Move it out of the checkout, and both logs come back from the second copy."
            )

    def _is_empty(self) -> bool:
        return not (self._day_files() or (self.audit / layout.CHECKPOINT).exists())

    def _lost_error(self, checkout: Checkout, log_id: str) -> EvidenceError:
        return EvidenceError(
            f"this checkout's log {log_id} is gone from {self.audit}, and so is its second copy in "
            f"{checkout.copy_of(log_id)}. Restore it from a backup or a sink, "
            "or run `bernstein init --new-log` to go on without it."
        )

    def _begin_log(self, log_id: str, second_copy: SecondCopy | None) -> LogWriter:
        """Write a new log's first record, which holds its public keys and the digests of any older logs here."""
        make_missing_keys(log_id)
        self._claim_ownership(log_id)
        self._move([*self._day_files(), days.ARCHIVE], self.audit / "original")
        writer = LogWriter(self.audit, self.runtime / "log-tail", log_id, second_copy)
        original = self._digests("original", "*.jsonl", "archive/*.jsonl.gz")
        earlier = self._digests("earlier", "*/*.jsonl", "*/archive/*.jsonl.gz", f"*/{layout.CHECKPOINT}")
        created = LogCreated(log_id=log_id, trust=writer.keys.export(), original=original, earlier=earlier)
        writer.append_locked(None, [("operator", [created])])
        return writer

    def _claim_ownership(self, log_id: str) -> None:
        """Record this checkout as the only one that may append to the log.

        One set of keys serves one copy of a log. Appending to another copy would make the first look rolled back.
        """
        owner_path = owner_file(log_id)
        owner = read_owner(owner_path)
        if owner == self.root or not owner_path.parent.is_dir():
            return
        if owner and owner.is_dir() and not owner.samefile(self.root) and Store(owner).log_id() == log_id:
            raise UsageError(
                f"this log is a copy of the one in {owner}, and only one of them can go on. "
                "Work there, or run `bernstein init --new-log` here."
            )
        write_owner(owner_path, self.root)

    def _set_log_aside(self, checkout: Checkout | None) -> Checkout | None:
        """Move the current log into `earlier/`, so that a new log can begin."""
        # Move the checkpoint last. It names the log, so an interrupted move resumes into the same folder.
        names = [*self._day_files(), days.ARCHIVE, "blobs", "original", layout.CHECKPOINT]
        folder = self.audit / "earlier" / (self.log_id() or secrets.token_hex(16))
        if folder.is_symlink():
            raise UsageError(f"{folder} is a symbolic link. Remove it.")
        self._move(names, folder)
        checkout = checkout and checkout.record_log_id(None)
        (self.sdd / "log-id").unlink(missing_ok=True)
        return checkout

    def _move(self, names: list[str], folder: Path) -> None:
        for name in names:
            if (self.audit / name).exists():
                if (folder / name).exists():
                    raise UsageError(
                        f"{folder / name} exists, and {self.audit / name} would replace it. Move one away."
                    )
                folder.mkdir(parents=True, exist_ok=True)
                (self.audit / name).rename(folder / name)

    def _digests(self, name: str, *patterns: str) -> dict[str, str]:
        paths = sorted(path for pattern in patterns for path in (self.audit / name).glob(pattern))
        return {path.relative_to(self.audit / name).as_posix(): file_digest(path) for path in paths}


def owner_file(log_id: str) -> Path:
    """Return the path of the owner file, which names the checkout that writes the log."""
    return kept_checkpoint(log_id).with_suffix(".owner")


def local_trust_root(log_id: str) -> TrustRoot:
    """Return the trust root made of this log's keys on this machine.

    Raises:
        UndecidedError: The keys are not here.
    """
    if not (LOG_ID.fullmatch(log_id) and generations(log_id)):
        raise UndecidedError(
            f"nothing was verified, because no key is trusted: this log's keys are not in {key_dir(log_id[:32])}. "
            "Get the output of `bernstein keys export` from its operator, and pass it with --public-key."
        )
    return TrustRoot.own(log_id)


def file_digest(path: Path) -> str:
    """Return the SHA-256 of a regular file."""
    with files.open_regular_file(path) as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _has_our_format(day_file: Path) -> bool:
    """Return whether the file starts with a complete line in our format, and not in the original Bernstein's."""
    with files.open_regular_file(day_file) as file:
        line = file.readline(2**20)
    return line.startswith(b'{"hmac":"') and line.endswith(b"\n")
