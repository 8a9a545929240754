"""The RFC 6962 Merkle tree over the stored bodies.

Row n keeps the hash of the largest complete subtree that ends at n: the 2^k events up to n, where
2^k is the lowest set bit of n. The tree of any size is then a few stored hashes folded together.
Not pymerkle, which is under the GPL.
"""

from collections.abc import Iterable
from hashlib import sha256

# Copying a started hash is quicker than making one.
_new_leaf, _new_parent = sha256(b"\0").copy, sha256(b"\1").copy


def peak_rows(size: int) -> list[int]:
    """Return the rows whose complete subtrees cover the first `size` events, left to right."""
    return [size >> bit << bit for bit in reversed(range(size.bit_length())) if size >> bit & 1]


class Tree:
    """The right edge of a tree: all that is needed to grow it, or to find its root."""

    def __init__(self, size: int = 0, peaks: Iterable[bytes] = ()) -> None:
        self.size = size
        self.peaks = list(peaks)

    def extend(self, bodies: Iterable[bytes]) -> list[str]:
        """Add leaves, and return the hash that each one's row stores."""
        size, peaks, stored = self.size, self.peaks, []
        for body in bodies:
            leaf = _new_leaf()
            leaf.update(body)
            node, carry = leaf.digest(), size
            while carry & 1:
                parent = _new_parent()
                parent.update(peaks.pop() + node)
                node, carry = parent.digest(), carry >> 1
            peaks.append(node)
            stored.append(node.hex())
            size += 1
        self.size = size
        return stored

    def root(self) -> bytes:
        """Return the root hash of all the leaves so far."""
        root = self.peaks[-1] if self.peaks else sha256().digest()
        for peak in reversed(self.peaks[:-1]):
            root = sha256(b"\1" + peak + root).digest()
        return root
