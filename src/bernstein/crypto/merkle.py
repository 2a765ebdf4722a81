"""The Merkle tree of RFC 6962: roots and inclusion proofs."""

from collections.abc import Iterable, Sequence
from hashlib import sha256

from bernstein.errors import EvidenceError


def leaf_hash(data: bytes) -> bytes:
    """Return the hash of a leaf. The prefix byte keeps a leaf from being mistaken for an inner node."""
    return sha256(b"\x00" + data).digest()


def _node_hash(left: bytes, right: bytes) -> bytes:
    return sha256(b"\x01" + left + right).digest()


class Frontier:
    """The right edge of a growing tree, which is enough to append leaves and to compute the root.

    `peaks` holds the roots of the tree's perfect subtrees, largest first.
    """

    def __init__(self, size: int = 0, peaks: Iterable[bytes] = ()) -> None:
        self.size = size
        self.peaks = list(peaks)
        if size < 0 or len(self.peaks) != size.bit_count():
            raise ValueError("a frontier has one peak for each set bit of its size")

    def add(self, root: bytes, leaves: int = 1) -> None:
        """Append a leaf's hash, or the root of a perfect subtree of `leaves` leaves. `leaves` must divide the size."""
        carry, peaks = self.size // leaves, self.peaks
        while carry & 1:
            root = _node_hash(peaks.pop(), root)
            carry >>= 1
        peaks.append(root)
        self.size += leaves

    def siblings(self) -> tuple[bytes, ...]:
        """Return the inclusion proof of the next leaf, in the tree that will end with that leaf."""
        return tuple(reversed(self.peaks))

    def root(self) -> bytes:
        """Return the root hash of the tree so far."""
        if not self.peaks:
            return sha256().digest()
        return root_ending_in(self.peaks[-1], reversed(self.peaks[:-1]))


def root(leaves: Iterable[bytes]) -> bytes:
    """Return the root hash of the tree with these leaf hashes."""
    tree = Frontier()
    for leaf in leaves:
        tree.add(leaf)
    return tree.root()


def _left_size(size: int) -> int:
    """Return the size of a tree's left subtree: the largest power of two below `size`."""
    return 1 << ((size - 1).bit_length() - 1)


def root_ending_in(leaf: bytes, siblings: Iterable[bytes]) -> bytes:
    """Return the root of the tree whose last leaf is `leaf`, given that leaf's inclusion proof."""
    for sibling in siblings:
        leaf = _node_hash(sibling, leaf)
    return leaf


def check_inclusion(leaf: bytes, index: int, size: int, proof: Sequence[bytes], expected: bytes) -> None:
    """Check that `proof` puts `leaf` at `index` in the tree of `size` leaves whose root is `expected`.

    Raises:
        EvidenceError: The proof is malformed, or leads to another root.
    """

    def subtree_root(index: int, size: int, path: Sequence[bytes]) -> bytes:
        if (size == 1) != (not path):
            raise EvidenceError("the inclusion proof has the wrong length")
        if size == 1:
            return leaf
        left_size = _left_size(size)
        if index < left_size:
            return _node_hash(subtree_root(index, left_size, path[:-1]), path[-1])
        return _node_hash(path[-1], subtree_root(index - left_size, size - left_size, path[:-1]))

    if not 0 <= index < size < 2**64 or any(len(step) != 32 for step in (leaf, *proof)):
        raise EvidenceError("the inclusion proof is malformed")
    if subtree_root(index, size, proof) != expected:
        raise EvidenceError("the inclusion proof leads to another root")
