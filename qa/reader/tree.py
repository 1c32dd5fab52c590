"""The keyed hash tree."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import NamedTuple

from cryptography.hazmat.primitives.ciphers.algorithms import AES
from cryptography.hazmat.primitives.kdf.kbkdf import KBKDFCMAC, CounterLocation, Mode

from .header import Denied, Header

BLOCK = 4096
ROOT_LEVEL = -1
RANGE_KEY = (1, 32)
BLOCK_KEY = {"aes-256-gcm": (2, 32), "aes-256-xts": (3, 64)}  # purpose, bytes


class Node(NamedTuple):
    tree: int
    level: int
    position: int


def derive(parent: bytes, purpose: int, length: int, level: int, position: int) -> bytes:
    fixed = bytes([1, purpose]) + (8 * length).to_bytes(2) + bytes([level]) + position.to_bytes(7)
    return KBKDFCMAC(
        AES, Mode.CounterMode, length, 4, None, CounterLocation.BeforeFixed, None, None, fixed
    ).derive(parent)


@dataclass(frozen=True)
class Keys:
    """Roots, or the range keys that a client was given."""

    cipher: str
    spans: Mapping[int, tuple[int, ...]]
    held: Mapping[Node, bytes]

    @classmethod
    def of(cls, header: Header, held: Mapping[Node, bytes]) -> "Keys":
        return cls(header.cipher, {tree.id: tree.spans for tree in header.trees}, held)

    def key(self, node: Node) -> bytes:
        if node in self.held:
            return self.held[node]
        if node.level == ROOT_LEVEL or node.tree not in self.spans:
            raise Denied(f"no key that reaches there in tree {node.tree:08x}")
        spans = self.spans[node.tree]
        above = node.position * spans[node.level] // spans[node.level - 1] if node.level else 0
        parent = self.key(Node(node.tree, node.level - 1, above))
        purpose, length = BLOCK_KEY[self.cipher] if node.level == len(spans) - 1 else RANGE_KEY
        return derive(parent, purpose, length, node.level, node.position)

    def block_key(self, tree: int, block: int) -> bytes:
        return self.key(Node(tree, len(self.spans.get(tree, ())) - 1, block))

    def limited_to(self, start: int, end: int) -> "Keys":
        """The keys that a client with a grant of this range gets."""
        nodes = [node for tree in self.spans for node in self._cover(tree, start, end)]
        return Keys(self.cipher, self.spans, {node: self.key(node) for node in nodes})

    def _cover(self, tree: int, start: int, end: int) -> Iterator[Node]:
        while start < end:
            level, span = next(
                (level, span)
                for level, span in enumerate(self.spans[tree])
                if start % span == 0 and start + span <= end
            )
            yield Node(tree, level, start // span)
            start += span
