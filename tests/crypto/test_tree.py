"""The proofs of a whole tree, against verifiers that share no code with it."""

import json
from base64 import b64decode

import pytest

from bernstein.crypto import merkle
from tests.support.witnesses import is_consistent

LEAVES = [merkle.leaf_hash(bytes([number])) for number in range(40)]
TREE = merkle.Tree(LEAVES)
ROOTS = [merkle.root(LEAVES[:size]) for size in range(41)]


def test_every_size_has_its_root_and_proves_each_of_its_leaves_and_each_smaller_size():
    for size in range(1, 41):
        assert TREE.root(size) == ROOTS[size]
        for index in range(size):
            path = TREE.inclusion_proof(index, size)
            merkle.check_inclusion(LEAVES[index], index, size, path, ROOTS[size])
            assert merkle.root_up_to(LEAVES[index], index, size, path) == ROOTS[index + 1]
        for old in range(size + 1):
            assert is_consistent(old, ROOTS[old], size, ROOTS[size], TREE.consistency_proof(old, size))


@pytest.mark.parametrize(("old", "size"), [(5, 4), (1, 41), (-1, 4)])
def test_there_is_no_proof_outside_the_tree(old, size):
    with pytest.raises(ValueError, match="has no sizes"):
        TREE.consistency_proof(old, size)


def test_consistency_proofs_are_those_of_the_public_vectors(vectors):
    leaves = json.loads((vectors / "merkle-rfc6962/roots.json").read_bytes())["leaves_hex"]
    tree = merkle.Tree(merkle.leaf_hash(bytes.fromhex(leaf)) for leaf in leaves)
    cases = [
        json.loads(path.read_bytes()) for path in (vectors / "merkle-rfc6962/consistency").glob("*/happy-path.json")
    ]
    assert len(cases) == 5
    for case in cases:
        assert list(tree.consistency_proof(case["size1"], case["size2"])) == list(map(b64decode, case["proof"] or ()))
