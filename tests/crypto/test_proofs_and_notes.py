import pytest
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from bernstein.crypto import merkle
from bernstein.crypto.note import Checkpoint, Verifier, sign_note
from bernstein.errors import EvidenceError

LEAVES = [merkle.leaf_hash(bytes([number])) for number in range(18)]
KEY = Ed25519PrivateKey.from_private_bytes(bytes(32))
TRUSTED = [Verifier("log", KEY.public_key().public_bytes_raw())]


def corruptions(proof):
    yield [*proof, bytes(32)]
    for at in range(len(proof)):
        yield proof[:at] + proof[at + 1 :]
        yield [*proof[:at], bytes(32), *proof[at + 1 :]]


@pytest.mark.parametrize("size", range(1, 18))
def test_the_last_leafs_proof_holds_and_every_corruption_of_it_fails(size):
    tree = merkle.Frontier()
    for leaf in LEAVES[: size - 1]:
        tree.add(leaf)
    leaf, proof, root = LEAVES[size - 1], list(tree.siblings()), merkle.root(LEAVES[:size])
    assert merkle.root_ending_in(leaf, proof) == root
    merkle.check_inclusion(leaf, size - 1, size, proof, root)
    for bad in corruptions(proof):
        with pytest.raises(EvidenceError):
            merkle.check_inclusion(leaf, size - 1, size, bad, root)


def test_no_bit_of_a_checkpoint_can_change():
    checkpoint = Checkpoint("log", 18, merkle.root(LEAVES))
    note = checkpoint.sign(KEY)
    assert Checkpoint.from_verified_note(note, TRUSTED) == checkpoint
    for at in range(len(note)):
        for bit in range(8):
            with pytest.raises(EvidenceError):
                Checkpoint.from_verified_note(note[:at] + bytes([note[at] ^ 1 << bit]) + note[at + 1 :], TRUSTED)


def test_one_logs_key_cannot_sign_for_another_log():
    text = Checkpoint("other", 1, bytes(32)).sign(KEY).decode().partition("\n\n")[0] + "\n"
    with pytest.raises(EvidenceError, match="another log"):
        Checkpoint.from_verified_note(sign_note(text, "log", KEY), TRUSTED)
