"""Finds the end of the log for a writer: from a cache if that agrees with the checkpoints, else by reading it all."""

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
from bernstein.log.chain import Chain, Walk, signers_from
from bernstein.log.lines import HMAC
from bernstein.log.reader import Basis


@dataclass
class Tail:
    chain: Chain
    sizes: dict[str, int]


def remember(cache: Path, tail: Tail, last_length: int, keys: Keyring) -> None:
    """The HMAC keeps anyone without the key from editing it."""
    chain = tail.chain
    peaks, key_lines = [peak.hex() for peak in chain.tree.peaks], [line.decode() for line in chain.signers.lines]
    body = json.dumps([tail.sizes, chain.tree.size, peaks, chain.last_leaf.decode(), last_length, key_lines]).encode()
    files.overwrite(cache, hmac_sha256(keys.chain, body).encode() + body, sync=False)


def recall(cache: Path, directory: Path, sizes: dict[str, int], basis: Basis) -> Tail | None:
    data = files.read_if_present(cache, 2**24) or b""
    # Only the newest key, or whoever stole an older one could leave its revocation out of `key_lines`.
    if not hmac.compare_digest(data[:64], hmac_sha256(basis.chain_keys[max(basis.chain_keys)], data[64:]).encode()):
        return None
    try:
        known_sizes, size, peaks, last_leaf, last_length, key_lines = json.loads(data[64:])
        if known_sizes != sizes:
            return None
        with files.open_plain(directory / max(sizes)) as file:
            file.seek(-last_length, os.SEEK_END)
            line = file.read(last_length)
        signers = signers_from(key_lines, cache.name)
        chain = Chain(Frontier(size, map(bytes.fromhex, peaks)), line[HMAC], last_leaf.encode(), signers)
        held = [
            Checkpoint.verified(one.note, [signers.current.key]) for one in reader.held_checkpoints(directory, basis)
        ]
    except (EvidenceError, ValueError):
        return None
    intact = line.endswith(b"\n") and leaf_hash(line[:-1]).hex() == last_leaf
    expected = Checkpoint(signers.current.key.name, size, chain.tree.root())
    return Tail(chain, sizes) if intact and held == [expected, expected] else None


def recover(directory: Path, sizes: dict[str, int], basis: Basis) -> tuple[Tail, LogRecovered | None]:
    """Keep the whole records that a dead writer left, and set a torn line aside. The event is to be appended next."""
    held = reader.held_checkpoints(directory, basis)
    try:
        if held:
            walk, proof = reader.prove(reader.Sight(directory, sizes, held), basis, reader.nothing, reader.ignore)
            covered = proof.checkpoint.size
        else:
            walk, covered = Walk(basis.chain_keys, (), 0), 0
            walk.follow(directory, sizes, reader.nothing, reader.ignore)
            if walk.chain.tree.size > 1:
                raise EvidenceError("both checkpoints are missing, so a cut tail would go unseen.")
    except EvidenceError as error:
        raise EvidenceError(
            f"{error} Nothing is added to a damaged log. Restore {directory}, or run `bernstein init --new-log`, "
            "which keeps it as it is and begins a new one."
        ) from error
    if sizes and days.is_archived(newest := max(sizes)):
        raise EvidenceError(
            f"{days.place(newest)} is the log's newest day, so it must not be archived. Unpack it into {directory}."
        )
    size, torn = walk.chain.tree.size, Blobs(directory).put_under_lock(walk.torn) if walk.torn else None
    if torn:
        sizes[max(sizes)] -= len(walk.torn)
        os.truncate(directory / max(sizes), sizes[max(sizes)])
    behind = any(Checkpoint.claimed(witness.note).size < size for witness in held)
    if size and (torn or behind or reader.OWN not in [witness.name for witness in held]):
        return Tail(walk.chain, sizes), LogRecovered(file=max(sizes), adopted=size - covered, torn=torn)
    return Tail(walk.chain, sizes), None
