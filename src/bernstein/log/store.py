"""The state folder `.sdd/` of one repository: finding its log, and beginning one."""

import hashlib
import secrets
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import dataclass
from pathlib import Path

from bernstein.errors import BernsteinError, EvidenceError, UndecidedError, UsageError
from bernstein.evidence.records.events import LogCreated
from bernstein.identity.keyring import LOST_KEYS, generations, kept_checkpoint, key_dir, make_missing_keys
from bernstein.identity.shared_key import SharedKey
from bernstein.log import days, files, layout
from bernstein.log.blobs import Blobs
from bernstein.log.checkout import Checkout, read_owner, write_owner
from bernstein.log.index import INDEX_FILE, Index
from bernstein.log.reader import LOG_ID, Basis, claimed_log_id, no_log
from bernstein.log.second_copy import SecondCopy
from bernstein.log.writer import Writer
from bernstein.system import locks

_NEW_LOG = "Restore it, or run `bernstein init --new-log`, which keeps what is there and begins a new log."


@dataclass(frozen=True)
class Store:
    root: Path
    earlier: str | None = None
    """The id of a log that `init --new-log` set aside, to be read in place of the present one."""

    @property
    def sdd(self) -> Path:
        return self.root / ".sdd"

    @property
    def audit(self) -> Path:
        return self.sdd / "audit/earlier" / self.earlier if self.earlier else self.sdd / "audit"

    @property
    def runtime(self) -> Path:
        """Caches, and what other programs look for. Nothing in it is evidence, and it may go at any moment."""
        return self.sdd / "runtime"

    @property
    def outside(self) -> Path:
        """The folder for work trees, locks and sockets, which `git clean` does not reach. Asking writes nothing."""
        checkout = Checkout.find(self.root)
        return checkout.folder if checkout else self.runtime

    def make_outside(self, name: str) -> Path:
        """Make a folder of that name in `outside`."""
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
        """Put back what was removed from `.sdd/`, if this checkout has a second copy. Someone else's copy has none."""
        if second := self._second_copy():
            second.restore(complete=complete)

    def _make_first_copy(self) -> None:
        """Give a log that release 0.1.0 wrote its second copy, without waiting for the next command that writes."""
        if self.earlier or ((known := Checkout.find(self.root)) and known.log_id):
            return
        log_id = claimed_log_id(self.audit)
        if not (log_id and generations(log_id) and read_owner(claim_file(log_id)) in (None, self.root)):
            return
        # Reading must work on a read-only disk too, and the next writer reports what is in the way.
        with suppress(OSError, BernsteinError):
            if checkout := Checkout.register(self.root):
                with checkout.locked(), locks.lock_directory(self.audit, write=True):
                    if claimed_log_id(self.audit) == log_id:
                        SecondCopy(checkout, log_id).save()
                        checkout.remember(log_id)

    def can_restore(self) -> bool:
        second = self._second_copy()
        return second is not None and second.can_restore()

    def log_id(self) -> str | None:
        if named := self._named_log():
            return named
        checkout = Checkout.find(self.root)
        return checkout.log_id if checkout else None

    def _named_log(self) -> str | None:
        # The copy outside `audit/` is what lets an emptied log be told from a log that never began.
        kept = self.earlier or (files.read_if_present(self.sdd / "log-id", 64) or b"").decode(errors="replace").strip()
        return kept if LOG_ID.fullmatch(kept) else claimed_log_id(self.audit)

    def has_log(self) -> bool:
        return self.log_id() is not None or any(_is_ours(self.audit / name) for name in self._day_files())

    def own_basis(self) -> Basis:
        """Trust the keys on this machine. Whoever does so reads their own log, so it is restored first."""
        self._make_first_copy()
        self.restore()
        log_id = self.log_id()
        if log_id is None and self.has_log():
            raise EvidenceError("checkpoint: the file is missing or damaged, so nothing in the log is proved.")
        if log_id is None:
            raise no_log(self.audit)
        if (checkout := Checkout.find(self.root)) and checkout.log_id == log_id:
            if self._is_empty():
                raise self._lost(checkout, log_id)
            if not generations(log_id):
                raise UndecidedError(
                    f"nothing was verified, because this log's keys are not in {key_dir(log_id)}. {LOST_KEYS} "
                    "To verify without them, pass the output of `bernstein keys export` with --public-key."
                )
        return basis_on_this_machine(log_id)

    def index(self, basis: Basis | None = None, *, whole: bool = False) -> Index:
        """`whole` checks every record now, and neither reads nor writes the saved index."""
        cache = None if whole or self.earlier else self.runtime / INDEX_FILE
        return Index.of(self.audit, basis or self.own_basis(), cache)

    def writer(self, *, new_log: bool = False) -> Writer:
        """Open the log for appending, first making the folders, the keys and the log if there are none."""
        try:
            with self._locked() as checkout:
                if not (new_log and self.has_log()):
                    return self._open(checkout)
                old = self._second_copy()
                writer = self._open(self._set_log_aside(checkout))
                if old:
                    new = old.checkout.copy_of(writer.keys.log_id)
                    old.drop_what_is_in(new / "earlier" / old.log_id, new)
                return writer
        except OSError as error:
            raise UsageError(
                f"cannot write {error.filename or self.sdd} ({error.strerror}). Mend that first."
            ) from error

    def adopt(self, key: SharedKey) -> Writer:
        """Begin a log under that key. One that is under it already goes on."""
        checkout = Checkout.find(self.root)
        if checkout and checkout.log_id and not (self._named_log() or kept_checkpoint(checkout.log_id).exists()):
            # A CI job on a runner that is used again: the last job's log and keys were both cleared away.
            with checkout.locked():
                checkout.remember(None)
        with self._locked() as checkout:
            if self.has_log():
                if not key.is_in(self._open(checkout).keys):
                    raise UsageError("the log here has other keys. Import into a fresh clone.")
            elif key.install(log_id := secrets.token_hex(16)):
                files.replace(self.sdd / "log-id", f"{log_id}\n".encode())
            else:
                raise UsageError(f"{key_dir(log_id)} holds other keys. Set BERNSTEIN_KEY_DIR to an empty folder.")
            return self._open(checkout)

    @contextmanager
    def _locked(self) -> Iterator[Checkout | None]:
        """Hold both locks, with everything restored that can be."""
        self.make_folders()
        checkout = Checkout.register(self.root)
        with checkout.locked() if checkout else nullcontext():
            if second := self._second_copy():
                second.restore_locked(complete=True)
            with locks.lock_directory(self.audit, write=True):
                # Read again, since another process may have begun a log before the lock was ours.
                yield Checkout.find(self.root)

    def make_folders(self, *more: str) -> None:
        """`more` are further folders below `.sdd/`, each after its parent."""
        inner = [self.audit / name for name in ("blobs", "original", "earlier", days.ARCHIVE)] + [
            self.sdd / name for name in more
        ]
        for folder in (self.sdd, self.audit, self.runtime, self.sdd / ".gitignore", self.sdd / "log-id", *inner):
            # A cloned repository can hold links, and writing through one would write wherever its author chose.
            if folder.is_symlink():
                raise UsageError(f"{folder} is a symbolic link. Remove it, or put the real thing there.")
        self.audit.mkdir(parents=True, exist_ok=True)
        self.runtime.mkdir(mode=0o700, exist_ok=True)
        for name in more:
            (self.sdd / name).mkdir(exist_ok=True)
        files.ignore_everything(self.sdd)

    def _day_files(self) -> list[str]:
        return layout.day_files(self.audit) if self.audit.is_dir() else []

    def _open(self, checkout: Checkout | None) -> Writer:
        log_id = self.log_id()
        if log_id is None:
            if self.has_log():
                raise EvidenceError(f"{self.audit} has records and no checkpoint. {_NEW_LOG}")
            log_id = secrets.token_hex(16)
            files.replace(self.sdd / "log-id", f"{log_id}\n".encode())
        if checkout:
            self._require_present(checkout, log_id)
        second = SecondCopy(checkout, log_id) if checkout else None
        signed = (self.audit / layout.CHECKPOINT).exists() or kept_checkpoint(log_id).exists()
        if signed or any(_is_ours(self.audit / name) for name in self._day_files()):
            self._claim(log_id)
            writer = Writer(self.audit, self.runtime / "log-tail", log_id, second)
        else:
            writer = self._begin(log_id, second)
        if checkout:
            checkout.remember(log_id)
        return writer

    def _require_present(self, checkout: Checkout, log_id: str) -> None:
        """Refuse to write if the log that was last written here is gone, or an earlier one has taken its place."""
        if checkout.log_id == log_id and self._is_empty():
            raise self._lost(checkout, log_id)
        if checkout.log_id and (checkout.copy_of(checkout.log_id) / "earlier" / log_id).is_dir():
            raise UsageError(
                f"{self.sdd} holds the log {log_id}, which was set aside for a new one, so it must be an older backup. "
                "Move it out of the checkout, and both logs come back from the second copy."
            )

    def _is_empty(self) -> bool:
        return not (self._day_files() or (self.audit / layout.CHECKPOINT).exists())

    def _lost(self, checkout: Checkout, log_id: str) -> EvidenceError:
        return EvidenceError(
            f"this checkout's log {log_id} is gone from {self.audit}, and so is its second copy in "
            f"{checkout.copy_of(log_id)}. Restore it from a backup or a sink, or run `bernstein init --new-log` to go "
            "on without it."
        )

    def _begin(self, log_id: str, second: SecondCopy | None) -> Writer:
        make_missing_keys(log_id)
        self._claim(log_id)
        self._move([*self._day_files(), days.ARCHIVE], self.audit / "original")
        writer = Writer(self.audit, self.runtime / "log-tail", log_id, second)
        original = self._digests("original", "*.jsonl", "archive/*.jsonl.gz")
        earlier = self._digests("earlier", "*/*.jsonl", "*/archive/*.jsonl.gz", f"*/{layout.CHECKPOINT}")
        created = LogCreated(log_id=log_id, trust=writer.keys.export(), original=original, earlier=earlier)
        writer.append_locked(None, [("operator", [created])])
        return writer

    def _claim(self, log_id: str) -> None:
        """One set of keys serves one copy of a log. Going on in a second would make the first look rolled back."""
        claim = claim_file(log_id)
        other = read_owner(claim)
        if other == self.root or not claim.parent.is_dir():
            return
        if other and other.is_dir() and not other.samefile(self.root) and Store(other).log_id() == log_id:
            raise UsageError(
                f"this log is a copy of the one in {other}, and only one of them can go on. "
                "Work there, or run `bernstein init --new-log` here."
            )
        write_owner(claim, self.root)

    def _set_log_aside(self, checkout: Checkout | None) -> Checkout | None:
        # The checkpoint goes last, so that a move that is cut short is taken up again under the same name.
        names = [*self._day_files(), days.ARCHIVE, "blobs", "original", layout.CHECKPOINT]
        folder = self.audit / "earlier" / (self.log_id() or secrets.token_hex(16))
        if folder.is_symlink():
            raise UsageError(f"{folder} is a symbolic link. Remove it.")
        self._move(names, folder)
        checkout = checkout and checkout.remember(None)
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


def claim_file(log_id: str) -> Path:
    """Names the checkout that writes the log."""
    return kept_checkpoint(log_id).with_suffix(".owner")


def basis_on_this_machine(log_id: str) -> Basis:
    if not (LOG_ID.fullmatch(log_id) and generations(log_id)):
        raise UndecidedError(
            f"nothing was verified, because no key is trusted: this log's keys are not in {key_dir(log_id[:32])}. "
            "Get the output of `bernstein keys export` from its operator, and pass it with --public-key."
        )
    return Basis.own(log_id)


def file_digest(path: Path) -> str:
    with files.open_plain(path) as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _is_ours(day_file: Path) -> bool:
    """Whether it starts with a whole line in our format. The original's lines start with other keys."""
    with files.open_plain(day_file) as file:
        line = file.readline(2**20)
    return line.startswith(b'{"hmac":"') and line.endswith(b"\n")
