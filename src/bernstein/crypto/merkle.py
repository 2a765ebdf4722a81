"""The Merkle tree of RFC 6962: roots, inclusion proofs and consistency proofs."""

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


def root_up_to(leaf: bytes, index: int, size: int, proof: Sequence[bytes]) -> bytes:
    """Return the root that a tree had when `leaf` was its last, given the leaf's checked inclusion proof in it."""
    left_siblings = []
    for step in reversed(proof):
        left_size = _left_size(size)
        if index < left_size:
            size = left_size
        else:
            left_siblings.append(step)
            index -= left_size
            size -= left_size
    return root_ending_in(leaf, reversed(left_siblings))


class Tree:
    """A whole tree, which can give the root and the proofs of any earlier size. It takes 64 bytes for each leaf."""

    def __init__(self, leaves: Iterable[bytes] = ()) -> None:
        # The level at height h holds the roots of the perfect subtrees of 2**h leaves, end to end.
        self._levels = [bytearray()]
        for leaf in leaves:
            self.add(leaf)

    @property
    def size(self) -> int:
        return len(self._levels[0]) // 32

    def add(self, leaf: bytes) -> None:
        """Append a leaf's hash."""
        node = leaf
        for level in self._levels:
            level += node
            if len(level) % 64:
                return
            node = _node_hash(bytes(level[-64:-32]), node)
        self._levels.append(bytearray(node))

    def root(self, size: int) -> bytes:
        """Return the root of the first `size` leaves, of which there must be at least one."""
        self._check_range(1, size)
        return self._subtree_root(0, size)

    def inclusion_proof(self, index: int, size: int) -> tuple[bytes, ...]:
        """Return the proof that the leaf at `index` is among the first `size` leaves (RFC 6962, section 2.1.1)."""
        self._check_range(index + 1, size)
        proof = []
        start, end = 0, size
        while end - start > 1:
            start, end, sibling = self._descend(start, end, index)
            proof.append(sibling)
        return tuple(reversed(proof))

    def consistency_proof(self, old_size: int, size: int) -> tuple[bytes, ...]:
        """Return the proof that the first `size` leaves extend the first `old_size` (RFC 6962, section 2.1.2)."""
        if old_size == 0:
            return ()
        self._check_range(old_size, size)
        proof = []
        start, end = 0, size
        while end != old_size:
            start, end, sibling = self._descend(start, end, old_size - 1)
            proof.append(sibling)
        # A subtree that starts at 0 is the whole old tree, whose root the verifier has.
        if start:
            proof.append(self._subtree_root(start, end))
        return tuple(reversed(proof))

    def _check_range(self, smaller: int, larger: int) -> None:
        if not 1 <= smaller <= larger <= self.size:
            raise ValueError(f"a tree of {self.size} leaves has no sizes {smaller} and {larger}")

    def _descend(self, start: int, end: int, index: int) -> tuple[int, int, bytes]:
        """Return the range of the child that holds the leaf at `index`, and the root of the other child."""
        middle = start + _left_size(end - start)
        if index < middle:
            return start, middle, self._subtree_root(middle, end)
        return middle, end, self._subtree_root(start, middle)

    def _subtree_root(self, start: int, end: int) -> bytes:
        width = end - start
        if width.bit_count() == 1:
            offset = 32 * (start // width)
            return bytes(self._levels[width.bit_length() - 1][offset : offset + 32])
        middle = start + _left_size(width)
        return _node_hash(self._subtree_root(start, middle), self._subtree_root(middle, end))
