"""Checks that a quorum of witnesses cosigned the history of a run or of a log. docs/witnesses.md has the format."""

from collections.abc import Sequence
from datetime import UTC, datetime
from itertools import groupby
from typing import NamedTuple

from bernstein.crypto.cosignature import CosignerKey, LogProof, parse_proofs, verified_cosignatures
from bernstein.crypto.merkle import check_inclusion, leaf_hash, root_up_to
from bernstein.crypto.note import Checkpoint
from bernstein.errors import EvidenceError
from bernstein.identity.witnesses import WitnessQuorum
from bernstein.log.bundle import Bundle


def witnessed_at(bundle: Bundle, cosigned: bytes | None, quorum: WitnessQuorum) -> datetime | None:
    """Return the time by which a quorum had cosigned checkpoints that cover the run's seal, or None if none has.

    `cosigned` is the file `cosignatures` of the run's evidence ref. The time comes from the witnesses' clocks.

    Raises:
        EvidenceError: The file is malformed, or a listed witness's cosignature is false or is of another history.
    """
    return quorum.met_at(cosigning_times(bundle, cosigned, [witness.key for witness in quorum.all_witnesses]))


def cosigning_times(bundle: Bundle, cosigned: bytes | None, keys: Sequence[CosignerKey]) -> dict[CosignerKey, datetime]:
    """Return when each of these witnesses first cosigned a checkpoint that covers the run's seal.

    The witnesses need not have cosigned the same checkpoint: the seal holds the hash of all that came before it, so
    they agree on that much.

    Raises:
        EvidenceError: As for `witnessed_at`.
    """
    times: dict[CosignerKey, datetime] = {}
    try:
        for proof in parse_proofs(cosigned or b""):
            for key, seconds, _ in (cosignatures := verified_cosignatures(proof.note, keys)):
                time = datetime.fromtimestamp(seconds, UTC)
                times[key] = min(time, times.get(key, time))
            if cosignatures and not _extends(proof, bundle):
                raise EvidenceError(f"{cosignatures[0].key.name} cosigned a history that does not hold this run")
    except EvidenceError as error:
        raise EvidenceError(f"the cosignatures of run {bundle.header.run_id} do not verify: {error}.") from error
    return times


def _extends(proof: LogProof, bundle: Bundle) -> bool:
    """Return whether the proof's checkpoint holds the bundle's seal, after the same records as the bundle's does.

    The log's own signature is not checked. The witness checked it, and a later generation of keys may have made it.
    """
    checkpoint = Checkpoint.from_unverified_note(proof.note)
    seal = bundle.records[-1]
    leaf = leaf_hash(seal.line[:-1])
    if checkpoint.origin != bundle.checkpoint.origin or proof.index != seal.seq:
        return False
    try:
        check_inclusion(leaf, proof.index, checkpoint.size, proof.path, checkpoint.root)
    except EvidenceError:
        return False
    # Inclusion alone would let an operator append the seal of a rewritten log to the tree that the witnesses know.
    return root_up_to(leaf, proof.index, checkpoint.size, proof.path) == bundle.checkpoint.root


class CosignedPrefix(NamedTuple):
    """The first `size` records of a log, which the witnesses with these `keys` had cosigned by `time`."""

    size: int
    time: datetime
    keys: frozenset[CosignerKey]


def cosigned_prefix(notes: Sequence[bytes], quorums: Sequence[WitnessQuorum]) -> CosignedPrefix | None:
    """Return the longest start of a log that every quorum has cosigned, or None if there is none.

    `notes` are cosigned checkpoints that are already known to be of that log.

    Raises:
        EvidenceError: A listed witness's cosignature is false.
    """
    keys = [witness.key for quorum in quorums for witness in quorum.all_witnesses]
    cosignatures = []
    for note in notes:
        size = Checkpoint.from_unverified_note(note).size
        try:
            cosignatures += [(size, each) for each in verified_cosignatures(note, keys)]
        except EvidenceError as error:
            raise EvidenceError(f"the cosigned checkpoint of {size} records does not verify: {error}.") from error
    # Going from the longest checkpoint down, `times` holds each witness's first cosignature that covers `size`.
    times: dict[CosignerKey, datetime] = {}
    cosignatures.sort(key=lambda sized: -sized[0])
    for size, same_size in groupby(cosignatures, key=lambda sized: sized[0]):
        times |= {each.key: datetime.fromtimestamp(each.seconds, UTC) for _, each in same_size}
        met = [time for quorum in quorums if (time := quorum.met_at(times))]
        if len(met) == len(quorums):
            return CosignedPrefix(size, max(met), frozenset(times))
    return None
