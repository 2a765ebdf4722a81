"""Witnesses and quorums, as a policy describes them."""

import pytest

from bernstein.crypto.cosignature import CosignerKey
from bernstein.crypto.note import Verifier
from bernstein.identity.witnesses import Witness, WitnessQuorum
from tests.support.witnesses import Cosigner

VKEY = Cosigner("a.example").vkey
A = Witness.parse("a", VKEY, "https://a.example/prefix")


@pytest.mark.parametrize(
    ("name", "key", "url", "cause"),
    [
        ("two words", VKEY, None, "one word"),
        ("a", "abc", None, r"name\+id\+key"),
        ("a", "b" + VKEY, None, "its id does not belong"),
        ("a", VKEY[:-4], None, "not an Ed25519 cosignature key"),
        ("a", str(Verifier("a.example", A.key.public)), None, "a log's key"),
        ("a", VKEY, "a.example", "URL"),
        ("a", VKEY, "https://user:secret@a.example", "no password"),
        ("a", VKEY, "https://a.example/add-checkpoint", "no /add-checkpoint"),
    ],
)
def test_a_malformed_witness_is_refused_with_the_cause(name, key, url, cause):
    with pytest.raises(ValueError, match=cause):
        Witness.parse(name, key, url)


@pytest.mark.parametrize("threshold", [-1, 0, 2])
def test_an_impossible_quorum_is_refused(threshold):
    with pytest.raises(ValueError, match="impossible"):
        WitnessQuorum([A], threshold)


def test_one_key_cannot_count_twice_under_two_names():
    renamed = Witness("b", CosignerKey("b.example", A.key.public))
    with pytest.raises(ValueError, match="a and b have the same key"):
        WitnessQuorum([A], 2, [WitnessQuorum([renamed], 1)])
