"""Where blocks are stored, and how they decrypt."""

from contextlib import suppress
from dataclasses import dataclass

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

from .header import Damaged, Denied, Header
from .tree import BLOCK, Keys

GCM = "aes-256-gcm"


@dataclass(frozen=True)
class Layout:
    data_offset: int
    group: int
    stored_block: int

    @classmethod
    def of(cls, header: Header) -> "Layout":
        data_offset, group = map(int, header.one("layout"))
        return cls(data_offset, group, BLOCK + 32 if header.cipher == GCM else BLOCK)

    @property
    def per_group(self) -> int:
        return self.group // self.stored_block

    def position(self, block: int) -> int:
        groups, blocks = divmod(block, self.per_group)
        return self.data_offset + groups * self.group + blocks * self.stored_block

    def stored_size(self, size: int) -> int:
        return self.position(size // BLOCK) + size % BLOCK + self.group

    def logical_size(self, stored_size: int) -> int:
        groups, rest = divmod(max(0, stored_size - self.data_offset - self.group), self.group)
        blocks, tail = divmod(rest, self.stored_block)
        full = self.per_group * BLOCK
        return groups * full + min(full, blocks * BLOCK + min(tail, BLOCK))


def rescue_copy(stored: bytes) -> str:
    """The header that the stored bytes carry."""
    found = []
    for slot in 0, 2 << 20:
        if stored[slot : slot + 8] == b"HORUSRC1":
            length = int.from_bytes(stored[slot + 8 : slot + 12])
            with suppress(Damaged, ValueError):
                document = stored[slot + 12 : slot + 12 + length].decode("ascii")
                found.append((int(Header.parse(document).one("sequence")[0]), document))
    if not found:
        raise Damaged("there is no whole rescue copy")
    return max(found)[1]


class Reader:
    """Decrypts `stored`, which is every byte of the image beneath."""

    def __init__(self, header: Header, keys: Keys, stored: bytes):
        self._header = header
        self._keys = keys
        self._stored = stored
        self.layout = Layout.of(header)
        self.size = self.layout.logical_size(len(stored))

    def stored_block(self, block: int) -> bytes:
        position = self.layout.position(block)
        return self._stored[position : position + self.layout.stored_block]

    def allocated(self) -> list[int]:
        """The blocks that are not holes."""
        hole = bytes(self.layout.stored_block)
        return [n for n in range(-(-self.size // BLOCK)) if self.stored_block(n) != hole]

    def tree_of(self, block: int) -> int:
        if self._header.cipher == GCM:
            return int.from_bytes(self.stored_block(block)[-4:])
        return self._header.trees[0].id

    def block(self, block: int) -> bytes:
        stored = self.stored_block(block)
        if not any(stored):
            return bytes(BLOCK)
        key = self._keys.block_key(self.tree_of(block), block)
        if self._header.cipher == GCM:
            return _open_gcm(key, block, stored)
        mode = modes.XTS(block.to_bytes(16, "little"))
        return Cipher(algorithms.AES(key), mode).decryptor().update(stored)

    def read(self, offset: int = 0, length: int | None = None) -> bytes:
        end = self.size if length is None else min(self.size, offset + length)
        first = offset // BLOCK
        data = b"".join(map(self.block, range(first, -(-end // BLOCK))))
        return data[offset - first * BLOCK : end - first * BLOCK]

    def decryptable(self) -> list[int]:
        """The GCM blocks that open under any of the keys, whichever tree a block names."""

        def opens(block: int, tree: int) -> bool:
            try:
                _open_gcm(self._keys.block_key(tree, block), block, self.stored_block(block))
            except (Damaged, Denied):
                return False
            return True

        return [n for n in self.allocated() if any(opens(n, tree) for tree in self._keys.spans)]


def _open_gcm(key: bytes, block: int, stored: bytes) -> bytes:
    ciphertext, nonce, tag, tree = stored[:BLOCK], stored[-32:-20], stored[-20:-4], stored[-4:]
    try:
        return AESGCM(key).decrypt(nonce, ciphertext + tag, b"\1" + tree + block.to_bytes(8))
    except InvalidTag:
        raise Damaged(f"block {block} fails its check") from None
