"""Reads the log, and gives out nothing unless a trusted checkpoint proves it. It never writes."""

import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from bernstein.audit import files
from bernstein.audit.lines import MAX_LINE_BYTES, ZEROS, Chain, typed
from bernstein.crypto.merkle import Frontier
from bernstein.crypto.note import MAX_NOTE_BYTES, Checkpoint
from bernstein.errors import EvidenceError
from bernstein.identity.keyring import Keyring
from bernstein.identity.trust import Trust
from bernstein.model.record import Record

LOG_ID = re.compile(r"[0-9a-f]{32}")


@dataclass(frozen=True)
class Basis:
    """Whom the reader trusts."""

    trust: Trust
    chain_key: bytes | None = None
    witnesses: Mapping[str, Path] = field(default_factory=dict)
    """Checkpoints held elsewhere, by description. The log must still contain what each one covers."""

    @classmethod
    def of(cls, keys: Keyring) -> "Basis":
        kept = {"the checkpoint beside the keys": keys.kept_checkpoint} if keys.kept_checkpoint.exists() else {}
        return cls(keys.trust(), keys.chain, kept)


@dataclass(frozen=True)
class Proof:
    checkpoint: Checkpoint
    """The latest one. Every record that it covers is proved."""
    witnesses: tuple[str, ...]
    unproved: str | None
    """Where bytes begin that no checkpoint covers."""
    run_links: Mapping[str, str]
    """The leaf hash of each run's latest record."""


def claimed_log_id(directory: Path) -> str | None:
    """Which log this says it is. That only chooses the keys to try, and proves nothing."""
    first_line = (files.read_if_present(directory / files.CHECKPOINT, 64) or b"").partition(b"\n")[0]
    claim = first_line.decode(errors="replace").removeprefix("bernstein/")
    return claim if LOG_ID.fullmatch(claim) else None


def open_checkpoint(path: Path, name: str, trust: Trust) -> Checkpoint | None:
    note = files.read_if_present(path, MAX_NOTE_BYTES)
    try:
        return None if note is None else Checkpoint.verified(note, trust.checkpoint_keys)
    except EvidenceError as error:
        raise EvidenceError(f"{name}: {error}.") from error


def lines(directory: Path, sizes: Mapping[str, int]) -> Iterator[tuple[str, int, bytes]]:
    """File, line number and bytes, up to the given size of each file."""
    for name, left in sizes.items():
        with files.open_plain(directory / name) as file:
            number = 0
            while left > 0 and (line := file.readline(min(left, MAX_LINE_BYTES + 1))):
                number, left = number + 1, left - len(line)
                yield name, number, line


def check_root(chain: Chain, name: str, checkpoint: Checkpoint, where: str) -> None:
    if chain.tree.size == checkpoint.size and chain.tree.root() != checkpoint.root:
        raise EvidenceError(
            f"{where}: the log up to here is not what {name} signed. "
            "This record was altered, or the history before it was rewritten."
        )


def check_length(chain: Chain, name: str, checkpoint: Checkpoint, where: str) -> None:
    if chain.tree.size < checkpoint.size:
        raise EvidenceError(
            f"{where or 'the day files are missing or empty'}: the log ends after {chain.tree.size} records, but "
            f"{name} covers {checkpoint.size}. The last {checkpoint.size - chain.tree.size} were cut off."
        )


def _snapshot(directory: Path, basis: Basis) -> tuple[dict[str, Checkpoint], dict[str, int]]:
    """Checkpoints and file sizes between two appends, so that a run in progress changes nothing."""
    if not directory.is_dir():
        raise EvidenceError(f"there is no log in {directory}. Run this in the repository that holds the evidence.")
    with files.locked(directory, write=False):
        own = open_checkpoint(directory / files.CHECKPOINT, "checkpoint", basis.trust)
        if own is None:
            raise EvidenceError("checkpoint: the file is missing, so nothing in the log is proved.")
        checkpoints = {"the signed checkpoint": own}
        for name, path in basis.witnesses.items():
            witness = open_checkpoint(path, name, basis.trust)
            if witness is None or witness.origin != own.origin:
                raise EvidenceError(f"{name} is {'missing' if witness is None else 'of another log'}.")
            checkpoints[name] = witness
        if not all(checkpoint.size for checkpoint in checkpoints.values()):
            raise EvidenceError("checkpoint: it covers no record, and empty evidence proves nothing.")
        return checkpoints, {name: (directory / name).stat().st_size for name in files.day_files(directory)}


def scan(
    directory: Path, basis: Basis, wanted: Callable[[dict[str, Any]], bool], visit: Callable[[Record], None]
) -> Proof:
    """Check the whole log in bounded memory, and show `visit` each wanted record on the way.

    What `visit` gathers is proved only if this returns. If it raises EvidenceError, that is reported once the log
    itself has been checked, because a fault in the log is the likelier cause.
    """
    checkpoints, sizes = _snapshot(directory, basis)
    latest = max(checkpoints.values(), key=lambda checkpoint: checkpoint.size)
    chain, where, unproved, objection = Chain(Frontier()), "", None, None
    run_links: dict[str, str] = {}
    for name, number, line in lines(directory, sizes):
        before, where = where, f"{name}:{number}"
        if chain.tree.size >= latest.size:
            # A writer that died leaves whole records and at most one torn line. Anything else was put there.
            unproved = unproved or where
            if line.endswith(b"\n"):
                chain.read(line, basis.chain_key, where, "")
            continue
        record = chain.read(line, basis.chain_key, where, before)
        for description, checkpoint in checkpoints.items():
            check_root(chain, description, checkpoint, where)
        try:
            if objection is None:
                _follow(record, name, where, run_links, chain.last_leaf)
                if wanted(record):
                    visit(typed(record, where))
        except EvidenceError as error:
            objection = error
    for description, checkpoint in checkpoints.items():
        check_length(chain, description, checkpoint, where)
    if objection:
        raise objection
    return Proof(latest, tuple(basis.witnesses), unproved, run_links)


def _follow(record: dict[str, Any], file: str, where: str, run_links: dict[str, str], leaf: str) -> None:
    # A clock that steps back leaves a record in a later day's file. Nothing leaves one in an earlier day's.
    if record["timestamp"][:10] > file[:10]:
        raise EvidenceError(f"{where}: the record is younger than its day file, which was renamed or merged.")
    if (run_id := record["run_id"]) is not None:
        if record.get("run_prev") != run_links.get(run_id, ZEROS):
            raise EvidenceError(f"{where}: the record does not follow its run's previous record.")
        run_links[run_id] = leaf


def read(directory: Path, basis: Basis, wanted: Callable[[dict[str, Any]], bool]) -> tuple[list[Record], Proof]:
    records: list[Record] = []
    return records, scan(directory, basis, wanted, records.append)
