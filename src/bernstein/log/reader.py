"""Verifies the log against signed checkpoints, and passes its records to a visitor. It never writes.

Visitors see records before the final signature check, so a caller must discard what it gathered if verifying raises.
"""

import os
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple

from bernstein.crypto.note import MAX_NOTE_BYTES, Checkpoint, Verifier
from bernstein.errors import EvidenceError
from bernstein.evidence.records.record import Record
from bernstein.identity.key_history import KeyGeneration, KeyHistory
from bernstein.identity.keyring import Keyring, generations, kept_checkpoint
from bernstein.identity.trust import TrustedKeys
from bernstein.log import days, files, layout
from bernstein.log.chain import LogWalk, PageEnd, RecordFilter
from bernstein.system import locks

LOG_ID = re.compile(r"[0-9a-f]{32}")
OWN_CHECKPOINT = "checkpoint"
"""The name, in messages, of the checkpoint in the log's own folder."""
KEPT = "the checkpoint beside the keys"
"""The name of the latest checkpoint's copy in the key folder, which reveals a rollback of the log's folder."""


@dataclass(frozen=True)
class KnownCheckpoint:
    """A checkpoint that is known from somewhere. The log must still contain everything that it covers."""

    name: str
    """Where the checkpoint came from, for messages."""
    note: bytes
    unauthenticated: bool = False
    """Whether it is from a commit's trailer. Anyone can write one, so it counts only if the log's key signed it."""
    later_keys: tuple[Verifier, ...] = ()
    """Successors of a trusted key that are known from outside the log. A log that was rolled back may not name them."""
    sink: str | None = None
    """The sink that holds the checkpoint, if it came from a sink."""


@dataclass(frozen=True)
class TrustRoot:
    """The keys that a reader trusts, and the checkpoints that the log must agree with."""

    trust: TrustedKeys
    chain_keys: Mapping[int, bytes] = field(default_factory=dict)
    """The secret HMAC key of each generation. Only the operator has these, and verifying works without them."""
    kept: Path | None = None
    """The path of the checkpoint beside the keys, on the operator's machine."""
    known_checkpoints: tuple[KnownCheckpoint, ...] = ()

    @classmethod
    def own(cls, log_id: str) -> "TrustRoot":
        """Return the trust root made of this log's keys on this machine."""
        rings = [Keyring.load(log_id, generation) for generation in generations(log_id) or [0]]
        chain_keys = {ring.generation: ring.chain for ring in rings}
        return cls(TrustedKeys.of([ring.export() for ring in rings]), chain_keys, kept_checkpoint(log_id))

    def with_checkpoints(self, checkpoints: Sequence[KnownCheckpoint]) -> "TrustRoot":
        """Return a copy that also requires the log to agree with these checkpoints."""
        return replace(self, known_checkpoints=(*self.known_checkpoints, *checkpoints))


class VerifiedHead(NamedTuple):
    """The result of verifying a log."""

    checkpoint: Checkpoint
    """The latest checkpoint. Every record that it covers has been verified."""
    key_history: KeyHistory
    anchor: KeyGeneration
    """The generation of keys that the reader trusts, from which the other generations follow."""
    known_checkpoints: tuple[KnownCheckpoint, ...]
    """The checkpoints, besides the log's own, that the log agrees with."""
    untrusted_checkpoints: int
    """The number of commit trailers that claim a longer log, and that no known key signed."""
    unproved: str | None
    """The file and line at which records begin that no checkpoint covers, if there are any."""


class UnverifiedSnapshot(NamedTuple):
    """The sizes of the log's day files, and its checkpoints, at one moment between two appends. Nothing is verified."""

    directory: Path
    sizes: Mapping[str, int]
    held: Sequence[KnownCheckpoint]


def claimed_log_id(directory: Path) -> str | None:
    """Return the log id in the folder's checkpoint, unverified. Use it only to choose which keys to try."""
    first_line = (files.read_if_present(directory / layout.CHECKPOINT, 64) or b"").partition(b"\n")[0]
    claim = first_line.decode(errors="replace").strip().removeprefix("bernstein/")
    return claim if LOG_ID.fullmatch(claim) else None


def no_log_error(directory: Path) -> EvidenceError:
    return EvidenceError(
        f"there is no log in {directory}. Run this in its repository, or put a copy of the log at that path."
    )


def day_sizes(directory: Path) -> dict[str, int]:
    """Return the size on disk of each day file, in the log's order."""
    # Every append calls this for every day, and building a `Path` for each would cost more than the `stat`.
    return {name: os.stat(f"{directory}/{days.day_path(name)}").st_size for name in days.day_names(directory)}


def held_checkpoints(directory: Path, trust_root: TrustRoot) -> list[KnownCheckpoint]:
    """Read the log's own checkpoint and the checkpoint beside the keys. A missing file is left out."""
    paths = {OWN_CHECKPOINT: directory / layout.CHECKPOINT, KEPT: trust_root.kept}
    notes = {name: files.read_if_present(path, MAX_NOTE_BYTES) for name, path in paths.items() if path}
    return [KnownCheckpoint(name, note) for name, note in notes.items() if note is not None]


def _parse_checkpoints(checkpoints: Sequence[KnownCheckpoint], trust: TrustedKeys) -> dict[KnownCheckpoint, Checkpoint]:
    """Parse the checkpoints, and check that all name one trusted log. A bad one from a trailer is dropped.

    Their signatures are checked later, because the log's records say which keys were valid.
    """
    claims: dict[KnownCheckpoint, Checkpoint] = {}
    for known in checkpoints:
        try:
            if len(known.note) > MAX_NOTE_BYTES:
                raise EvidenceError(f"it is larger than the limit of {MAX_NOTE_BYTES} bytes")
            if b"\r\n" in known.note:
                raise EvidenceError("its line endings were changed to CRLF. Copy evidence as binary")
            claim = Checkpoint.from_unverified_note(known.note)
            if not claim.size:
                raise EvidenceError("it covers no record, and empty evidence proves nothing")
            if claim.origin not in {key.name for key in trust.checkpoint_keys}:
                raise EvidenceError("no trusted key signed it: it belongs to another log, or was altered")
            if claim.origin != next(iter(claims.values()), claim).origin:
                raise EvidenceError("it belongs to another log")
            claims[known] = claim
        except EvidenceError as error:
            if not known.unauthenticated:
                raise EvidenceError(f"{known.name}: {error}.") from error
    return claims


def _is_signed(known: KnownCheckpoint, keys: Sequence[Verifier]) -> bool:
    """Check that one of the keys signed the checkpoint. For one from a trailer, return False instead of raising."""
    try:
        Checkpoint.from_verified_note(known.note, keys)
    except EvidenceError as error:
        if known.unauthenticated:
            return False
        raise EvidenceError(f"{known.name}: {error}.") from error
    return True


def _check_against_log(known: KnownCheckpoint, claim: Checkpoint, walk: LogWalk, trust: TrustedKeys) -> bool:
    """Check that the log still contains everything that this checkpoint covers.

    Return False to ignore a checkpoint from a commit's trailer that no valid key signed, because anyone can write a
    trailer.

    Raises:
        EvidenceError: The signature is bad, the log is shorter than the checkpoint, or its root differs.
    """
    mark = walk.marks.get(claim.size)
    size = walk.chain.tree.size
    keys = [*walk.chain.key_history.keys, *trust.checkpoint_keys, *known.later_keys]
    if known.unauthenticated:
        # Someone who stole a revoked key must not be able to make a genuine log fail.
        revoked = [
            generation.key for generation in walk.chain.key_history.generations if generation.revoked_from is not None
        ]
        keys = [key for key in keys if key not in revoked]
    matches = mark is not None and mark.root == claim.root
    if mark and matches and known.name in (OWN_CHECKPOINT, KEPT):
        # The log's own checkpoints need the key that was current at their size. A bundle's may be signed again later.
        keys = [mark.key_history.current.key]
    if not _is_signed(known, keys):
        return False
    name = "the signed checkpoint" if known.name == OWN_CHECKPOINT else known.name
    if mark is None:
        other_cause = "" if known.name == OWN_CHECKPOINT else ", or the log was rolled back"
        raise EvidenceError(
            f"{walk.where or 'the day files are missing or empty'}: the log ends after {size} records, but {name} "
            f"covers {claim.size}. Its tail was cut off{other_cause}."
        )
    if not matches:
        raise EvidenceError(
            f"{mark.where}: the log up to here is not what {name} signed. "
            "This record was altered, or the history before it was rewritten."
        )
    return True


def verify_snapshot(
    snapshot: UnverifiedSnapshot,
    trust_root: TrustRoot,
    wanted: RecordFilter,
    visit: Callable[[Record], None],
    skip: Mapping[int, PageEnd] | None = None,
) -> tuple[LogWalk, VerifiedHead]:
    """Verify a snapshot of the log against the trust root, and call `visit` with each wanted record.

    `skip` holds pages from the index, which are hashed into the tree without being read.

    Raises:
        EvidenceError: The log is damaged, disagrees with a checkpoint, or is not signed by a trusted key.
        NewerEvidenceError: The log is well signed, but a newer release wrote some of it.
    """
    claims = _parse_checkpoints([*snapshot.held, *trust_root.known_checkpoints], trust_root.trust)
    latest = max((claims[known] for known in snapshot.held), key=lambda claim: claim.size)
    walk = LogWalk(trust_root.chain_keys, [claim.size for claim in claims.values()], latest.size, skip)
    walk.follow(snapshot.directory, snapshot.sizes, wanted, visit)
    agreed = [known for known, claim in claims.items() if _check_against_log(known, claim, walk, trust_root.trust)]
    key_history = walk.marks[latest.size].key_history.with_revocations(trust_root.trust)
    try:
        anchor = key_history.latest_trusted(trust_root.trust.checkpoint_keys, trust_root.trust)
    except EvidenceError as error:
        raise EvidenceError(f"checkpoint: {error}") from error
    # Raise this last. If the log was altered, that is the real cause of a record that makes no sense.
    if walk.content_error:
        raise walk.content_error
    others = tuple(known for known in agreed if known.name != OWN_CHECKPOINT)
    unsigned_longer = sum(
        known.unauthenticated and claim.size > walk.chain.tree.size for known, claim in claims.items()
    )
    return walk, VerifiedHead(latest, key_history, anchor, others, unsigned_longer, walk.past_limit)


def take_snapshot(directory: Path, trust_root: TrustRoot) -> UnverifiedSnapshot:
    """Read the log's checkpoints and the sizes of its day files, so that later appends do not affect the reader."""
    if not directory.is_dir():
        raise no_log_error(directory)
    # The lock makes the sizes and the checkpoints come from the same moment between two appends.
    with locks.lock_directory(directory, write=False):
        checkpoints = held_checkpoints(directory, trust_root)
        sizes = day_sizes(directory)
    if not any(known.name == OWN_CHECKPOINT for known in checkpoints):
        raise EvidenceError("checkpoint: the file is missing, so nothing in the log is proved.")
    return UnverifiedSnapshot(directory, sizes, checkpoints)


def scan(directory: Path, trust_root: TrustRoot, wanted: RecordFilter, visit: Callable[[Record], None]) -> VerifiedHead:
    """Verify the whole log, and call `visit` with each wanted record. They are verified only if this returns."""
    return verify_snapshot(take_snapshot(directory, trust_root), trust_root, wanted, visit)[1]


def read(directory: Path, trust_root: TrustRoot, wanted: RecordFilter) -> tuple[list[Record], VerifiedHead]:
    """Verify the whole log, and return the wanted records."""
    records: list[Record] = []
    head = scan(directory, trust_root, wanted, records.append)
    return records, head


def ignore_record(record: Record) -> None:
    """Do nothing with the record. This is the visitor for a caller that only verifies."""


def select_none(seq: int, kind: bytes, run: bytes) -> bool:
    """Select no record. This is the filter for a caller that only verifies."""
    return False
