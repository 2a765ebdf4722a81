"""A run's cosignatures, judged with no git and no network."""

from datetime import UTC, datetime
from pathlib import Path

import pytest

from bernstein.crypto.cosignature import LogProof
from bernstein.crypto.merkle import Tree, leaf_hash
from bernstein.crypto.note import Checkpoint
from bernstein.errors import EvidenceError
from bernstein.identity.trust import TrustedKeys
from bernstein.identity.witnesses import Witness, WitnessQuorum
from bernstein.log.bundle import open_bundle
from bernstein.verify.witnesses import witnessed_at
from tests.support.witnesses import Cosigner, cosignatures_at_seal

EXAMPLE = Path(__file__).parents[2] / "audit/examples/format-1"
DATA = (EXAMPLE / "good/before-rotation.jsonl").read_bytes()
BUNDLE = open_bundle(DATA, "bundle", TrustedKeys.read([EXAMPLE / "trust.json"]))
SEAL = BUNDLE.records[-1].seq
LEAVES = [leaf_hash(line) for line in (EXAMPLE / "log/2026-12-25.jsonl").read_bytes().splitlines()]
A, B, C, STRANGER = (Cosigner(f"{name}.example") for name in ("a", "b", "c", "stranger"))


def quorum(threshold, *cosigners, groups=()):
    return WitnessQuorum([Witness.parse(each.name, each.vkey, None) for each in cosigners], threshold, groups)


def proof(times, leaves=LEAVES, origin=BUNDLE.checkpoint.origin):
    tree = Tree(leaves)
    note = Checkpoint(origin, tree.size, tree.root(tree.size)).sign(STRANGER.private)
    note += b"".join(cosigner.cosign(note, seconds) for cosigner, seconds in times.items())
    return bytes(LogProof(SEAL, tree.inclusion_proof(SEAL, tree.size), note))


def at(seconds):
    return datetime.fromtimestamp(seconds, UTC)


def test_the_time_is_that_of_the_witness_who_completed_the_quorum():
    cosigned = cosignatures_at_seal(DATA, {A: 300, B: 100, C: 200})
    assert [witnessed_at(BUNDLE, cosigned, quorum(n, A, B, C)) for n in (1, 2, 3)] == [at(100), at(200), at(300)]


def test_each_later_checkpoint_covers_the_seal_and_witnesses_may_cosign_different_ones():
    assert len(LEAVES) > SEAL + 2
    for size in range(SEAL + 1, len(LEAVES) + 1):
        cosigned = proof({A: 100}, LEAVES[:size]) + proof({A: 500, B: 200})
        assert witnessed_at(BUNDLE, cosigned, quorum(2, A, B, C)) == at(200)


@pytest.mark.parametrize(
    "cosigned",
    [None, b"", proof({A: 1, STRANGER: 2}), proof({A: 1}) + proof({A: 2})],
    ids=["no file", "empty", "a stranger", "one witness twice"],
)
def test_strangers_and_repeats_make_no_quorum(cosigned):
    assert witnessed_at(BUNDLE, cosigned, quorum(2, A, B)) is None


def test_a_group_counts_as_one_member():
    rule = quorum(2, A, groups=[quorum(1, B, C)])
    assert witnessed_at(BUNDLE, proof({B: 1, C: 2}), rule) is None
    assert witnessed_at(BUNDLE, proof({A: 1, B: 5, C: 2}), rule) == at(2)


@pytest.mark.parametrize("changed", [0, SEAL - 1, SEAL])
def test_a_cosigned_tree_that_differs_at_or_before_the_seal_is_another_history(changed):
    leaves = [*LEAVES[:changed], leaf_hash(b"other"), *LEAVES[changed + 1 :]]
    with pytest.raises(EvidenceError, match=r"a\.example cosigned a history that does not hold this run"):
        witnessed_at(BUNDLE, proof({A: 1}, leaves), quorum(1, A))


def test_the_same_tree_under_another_origin_is_another_history():
    with pytest.raises(EvidenceError, match="does not hold this run"):
        witnessed_at(BUNDLE, proof({A: 1}, origin="bernstein/other"), quorum(1, A))


@pytest.mark.parametrize("seconds", [0, 2**63 - 1])
def test_a_cosignature_without_a_real_time_is_refused(seconds):
    with pytest.raises(EvidenceError, match="no usable time"):
        witnessed_at(BUNDLE, proof({A: seconds}), quorum(1, A))


def test_no_changed_byte_gives_another_time():
    cosigned, rule = proof({A: 100}), quorum(1, A)
    log_signature = range(cosigned.index("—".encode()), cosigned.rindex("—".encode()))
    for offset in range(len(cosigned)):
        altered = cosigned[:offset] + bytes([cosigned[offset] ^ 1]) + cosigned[offset + 1 :]
        try:
            time = witnessed_at(BUNDLE, altered, rule)
        except EvidenceError:
            continue
        assert time is None or (time == at(100) and offset in log_signature)
