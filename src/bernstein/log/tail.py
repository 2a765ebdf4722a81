"""Finds the end of the log for a writer: from a cache that agrees with the checkpoints, or else by a full pass."""

import hmac
import json
import os
from dataclasses import dataclass
from pathlib import Path

from bernstein.crypto.canonical import hmac_sha256
from bernstein.crypto.merkle import Frontier, leaf_hash
from bernstein.crypto.note import Checkpoint
from bernstein.errors import EvidenceError
from bernstein.evidence.records.events import LogRecovered
from bernstein.identity.keyring import Keyring
from bernstein.log import days, files, reader
from bernstein.log.blobs import Blobs
from bernstein.log.chain import ChainState, LogWalk, key_history_from
from bernstein.log.lines import HMAC
from bernstein.log.reader import TrustRoot


@dataclass
class Tail:
    """The end of the log: its chain state, and the size of each day file."""

    chain: ChainState
    sizes: dict[str, int]


def save_cache(cache: Path, tail: Tail, last_length: int, keys: Keyring) -> None:
    """Cache the log's end. An HMAC stops anyone without the chain key from editing the cache."""
    chain = tail.chain
    peaks = [peak.hex() for peak in chain.tree.peaks]
    key_lines = [line.decode() for line in chain.key_history.lines]
    body = json.dumps([tail.sizes, chain.tree.size, peaks, chain.last_leaf.decode(), last_length, key_lines]).encode()
    files.overwrite(cache, hmac_sha256(keys.chain, body).encode() + body, sync=False)


def load_cache(cache: Path, directory: Path, sizes: dict[str, int], trust_root: TrustRoot) -> Tail | None:
    """Return the cached end of the log, or None unless it matches the files, the last line and both checkpoints."""
    data = files.read_if_present(cache, 2**24) or b""
    # Accept only the newest key. Otherwise the thief of an older key could leave its revocation out of `key_lines`.
    newest_key = trust_root.chain_keys[max(trust_root.chain_keys)]
    if not hmac.compare_digest(data[:64], hmac_sha256(newest_key, data[64:]).encode()):
        return None
    try:
        cached_sizes, size, peaks, last_leaf, last_length, key_lines = json.loads(data[64:])
        if cached_sizes != sizes:
            return None
        with files.open_regular_file(directory / max(sizes)) as file:
            file.seek(-last_length, os.SEEK_END)
            line = file.read(last_length)
        key_history = key_history_from(key_lines, cache.name)
        chain = ChainState(Frontier(size, map(bytes.fromhex, peaks)), line[HMAC], last_leaf.encode(), key_history)
        checkpoints = [
            Checkpoint.from_verified_note(known.note, [key_history.current.key])
            for known in reader.held_checkpoints(directory, trust_root)
        ]
    except (EvidenceError, ValueError):
        return None
    intact = line.endswith(b"\n") and leaf_hash(line[:-1]).hex() == last_leaf
    expected = Checkpoint(key_history.current.key.name, size, chain.tree.root())
    return Tail(chain, sizes) if intact and checkpoints == [expected, expected] else None


def recover(directory: Path, sizes: dict[str, int], trust_root: TrustRoot) -> tuple[Tail, LogRecovered | None]:
    """Verify the whole log to find its end, and repair what a writer that crashed left behind.

    Complete records after the checkpoint are kept, and an incomplete last line is moved into a blob. If anything was
    repaired, the result includes the event that the caller must append next.

    Raises:
        EvidenceError: The log is damaged, so nothing may be appended.
    """
    checkpoints = reader.held_checkpoints(directory, trust_root)
    try:
        if checkpoints:
            walk, head = reader.verify_snapshot(
                reader.UnverifiedSnapshot(directory, sizes, checkpoints),
                trust_root,
                reader.select_none,
                reader.ignore_record,
            )
            covered = head.checkpoint.size
        else:
            walk = LogWalk(trust_root.chain_keys, (), 0)
            covered = 0
            walk.follow(directory, sizes, reader.select_none, reader.ignore_record)
            if walk.chain.tree.size > 1:
                raise EvidenceError("both checkpoints are missing, so a cut tail would go unseen.")
    except EvidenceError as error:
        raise EvidenceError(
            f"{error} Nothing is added to a damaged log. Restore {directory}, or run `bernstein init --new-log`, "
            "which keeps it as it is and begins a new one."
        ) from error
    if sizes and days.is_archived(newest := max(sizes)):
        path = days.day_path(newest)
        raise EvidenceError(f"{path} is the log's newest day, so it must not be archived. Unpack it into {directory}.")
    size = walk.chain.tree.size
    torn = Blobs(directory).put_under_lock(walk.torn) if walk.torn else None
    if torn:
        sizes[max(sizes)] -= len(walk.torn)
        os.truncate(directory / max(sizes), sizes[max(sizes)])
    checkpoint_is_behind = any(Checkpoint.from_unverified_note(known.note).size < size for known in checkpoints)
    if size and (torn or checkpoint_is_behind or reader.OWN_CHECKPOINT not in [known.name for known in checkpoints]):
        return Tail(walk.chain, sizes), LogRecovered(file=max(sizes), adopted=size - covered, torn=torn)
    return Tail(walk.chain, sizes), None
