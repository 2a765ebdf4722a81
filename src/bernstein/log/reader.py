"""Reads the log, and gives out nothing unless a trusted checkpoint proves it. It never writes."""

import os
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from bernstein.crypto.note import MAX_NOTE_BYTES, Checkpoint, Verifier
from bernstein.errors import EvidenceError
from bernstein.evidence.records.record import Record
from bernstein.identity.key_history import Generation, Signers
from bernstein.identity.keyring import Keyring, generations, kept_checkpoint
from bernstein.identity.trust import Trust
from bernstein.log import days, files, layout
from bernstein.log.chain import Page, Walk, Wanted
from bernstein.system import locks

LOG_ID = re.compile(r"[0-9a-f]{32}")
OWN = "checkpoint"
KEPT = "the checkpoint beside the keys"


@dataclass(frozen=True)
class Witness:
    """A checkpoint. The log must still hold what it covers."""

    name: str
    note: bytes
    hearsay: bool = False
    """Anyone can write a commit's trailer, so one that no key of this log signed is ignored."""
    later_keys: tuple[Verifier, ...] = ()
    """Successors of a trusted key, known from elsewhere than the log, which may end before they began."""
    sink: str | None = None


@dataclass(frozen=True)
class Basis:
    """Whom the reader trusts."""

    trust: Trust
    chain_keys: Mapping[int, bytes] = field(default_factory=dict)
    kept: Path | None = None
    witnesses: tuple[Witness, ...] = ()

    @classmethod
    def own(cls, log_id: str) -> "Basis":
        """The keys on this machine."""
        rings = [Keyring.load(log_id, generation) for generation in generations(log_id) or [0]]
        chain_keys = {ring.generation: ring.chain for ring in rings}
        return cls(Trust.of([ring.export() for ring in rings]), chain_keys, kept_checkpoint(log_id))

    def also(self, witnesses: Sequence[Witness]) -> "Basis":
        return replace(self, witnesses=(*self.witnesses, *witnesses))


@dataclass(frozen=True)
class Proof:
    checkpoint: Checkpoint
    """The latest one. Every record that it covers is proved."""
    signers: Signers
    anchor: Generation
    """The generation of keys that the reader's trust rests on."""
    witnesses: tuple[Witness, ...]
    rumours: int
    """Trailers that say the log is longer, and that no known key signed."""
    unproved: str | None
    """Where bytes begin that no checkpoint covers."""


@dataclass(frozen=True)
class Sight:
    """The log's files at one moment between two appends. Nothing of it is proved yet."""

    directory: Path
    sizes: Mapping[str, int]
    held: Sequence[Witness]


def claimed_log_id(directory: Path) -> str | None:
    """Which log this says it is. That only chooses the keys to try, and proves nothing."""
    first_line = (files.read_if_present(directory / layout.CHECKPOINT, 64) or b"").partition(b"\n")[0]
    claim = first_line.decode(errors="replace").strip().removeprefix("bernstein/")
    return claim if LOG_ID.fullmatch(claim) else None


def no_log(directory: Path) -> EvidenceError:
    return EvidenceError(
        f"there is no log in {directory}. Run this in its repository, or put a copy of the log at that path."
    )


def day_sizes(directory: Path) -> dict[str, int]:
    # Each append asks, of every day that the log has, and a `Path` for each would cost more than the answer.
    return {name: os.stat(f"{directory}/{days.place(name)}").st_size for name in days.names(directory)}


def held_checkpoints(directory: Path, basis: Basis) -> list[Witness]:
    places = {OWN: directory / layout.CHECKPOINT, KEPT: basis.kept}
    notes = {name: files.read_if_present(path, MAX_NOTE_BYTES) for name, path in places.items() if path}
    return [Witness(name, note) for name, note in notes.items() if note is not None]


def _claims(witnesses: Sequence[Witness], trust: Trust) -> dict[Witness, Checkpoint]:
    """What each says. Its signature can be checked only once the log has told of its keys."""
    claims: dict[Witness, Checkpoint] = {}
    for witness in witnesses:
        try:
            if len(witness.note) > MAX_NOTE_BYTES:
                raise EvidenceError(f"it is larger than the limit of {MAX_NOTE_BYTES} bytes")
            if b"\r\n" in witness.note:
                raise EvidenceError("its line endings were changed to CRLF. Copy evidence as binary")
            claim = Checkpoint.claimed(witness.note)
            if not claim.size:
                raise EvidenceError("it covers no record, and empty evidence proves nothing")
            if claim.origin not in {key.name for key in trust.checkpoint_keys}:
                raise EvidenceError("no trusted key signed it: it is of another log, or was altered")
            if claim.origin != next(iter(claims.values()), claim).origin:
                raise EvidenceError("it is of another log")
            claims[witness] = claim
        except EvidenceError as error:
            if not witness.hearsay:
                raise EvidenceError(f"{witness.name}: {error}.") from error
    return claims


def _signed(witness: Witness, keys: Sequence[Verifier]) -> bool:
    try:
        Checkpoint.verified(witness.note, keys)
    except EvidenceError as error:
        if witness.hearsay:
            return False
        raise EvidenceError(f"{witness.name}: {error}.") from error
    return True


def _agrees(witness: Witness, claim: Checkpoint, walk: Walk, trust: Trust) -> bool:
    """False only for hearsay."""
    mark, size = walk.marks.get(claim.size), walk.chain.tree.size
    known = [*walk.chain.signers.keys, *trust.checkpoint_keys, *witness.later_keys]
    if witness.hearsay:
        # Whoever stole a revoked key must not be able to make a true log fail.
        revoked = [old.key for old in walk.chain.signers.generations if old.revoked_from is not None]
        known = [key for key in known if key not in revoked]
    matches = mark is not None and mark.root == claim.root
    if mark and matches and witness.name in (OWN, KEPT):
        # The log's own must be signed by the key of its time. A bundle's may have been signed again later.
        known = [mark.signers.current.key]
    if not _signed(witness, known):
        return False
    name = "the signed checkpoint" if witness.name == OWN else witness.name
    if mark is None:
        or_else = "" if witness.name == OWN else ", or the log was rolled back"
        raise EvidenceError(
            f"{walk.where or 'the day files are missing or empty'}: the log ends after {size} records, but {name} "
            f"covers {claim.size}. Its tail was cut off{or_else}."
        )
    if not matches:
        raise EvidenceError(
            f"{mark.where}: the log up to here is not what {name} signed. "
            "This record was altered, or the history before it was rewritten."
        )
    return True


def prove(
    sight: Sight, basis: Basis, wanted: Wanted, visit: Callable[[Record], None], skip: Mapping[int, Page] | None = None
) -> tuple[Walk, Proof]:
    claims = _claims([*sight.held, *basis.witnesses], basis.trust)
    latest = max((claims[witness] for witness in sight.held), key=lambda claim: claim.size)
    walk = Walk(basis.chain_keys, [claim.size for claim in claims.values()], latest.size, skip)
    walk.follow(sight.directory, sight.sizes, wanted, visit)
    agreed = [witness for witness, claim in claims.items() if _agrees(witness, claim, walk, basis.trust)]
    signers = walk.marks[latest.size].signers.knowing(basis.trust)
    try:
        anchor = signers.anchor(basis.trust.checkpoint_keys, basis.trust)
    except EvidenceError as error:
        raise EvidenceError(f"checkpoint: {error}") from error
    # Last, because a fault in the log itself is the likelier cause of a record that makes no sense.
    if walk.objection:
        raise walk.objection
    others = tuple(witness for witness in agreed if witness.name != OWN)
    rumours = sum(witness.hearsay and claim.size > walk.chain.tree.size for witness, claim in claims.items())
    return walk, Proof(latest, signers, anchor, others, rumours, walk.past_limit)


def look(directory: Path, basis: Basis) -> Sight:
    if not directory.is_dir():
        raise no_log(directory)
    # Between two appends, so that a run in progress changes nothing.
    with locks.lock_directory(directory, write=False):
        held, sizes = held_checkpoints(directory, basis), day_sizes(directory)
    if not any(witness.name == OWN for witness in held):
        raise EvidenceError("checkpoint: the file is missing, so nothing in the log is proved.")
    return Sight(directory, sizes, held)


def scan(directory: Path, basis: Basis, wanted: Wanted, visit: Callable[[Record], None]) -> Proof:
    """Check the whole log, and show `visit` each wanted record. What it gathers is proved only if this returns."""
    return prove(look(directory, basis), basis, wanted, visit)[1]


def read(directory: Path, basis: Basis, wanted: Wanted) -> tuple[list[Record], Proof]:
    records: list[Record] = []
    return records, scan(directory, basis, wanted, records.append)


def ignore(record: Record) -> None:
    pass


def nothing(seq: int, kind: bytes, run: bytes) -> bool:
    return False
