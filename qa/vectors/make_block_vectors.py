#!/usr/bin/env python3
"""Prints blocks.txt: keys and stored blocks of format 1, computed with Nettle.

Nettle shares no code with OpenSSL or with Horus. The file is frozen with the format, so there is
no need to run this, except to check it or to add cases.
"""

import ctypes
import ctypes.util
import hashlib
from collections.abc import Iterator

BLOCK = 4096
DEFAULT_SPANS = [1 << bits for bits in (50, 44, 38, 32, 27, 22, 17, 12)]
SHAPES = [
    DEFAULT_SPANS,
    [65536, 32768, 8192, BLOCK],
    [105 * BLOCK, 21 * BLOCK, 7 * BLOCK, BLOCK],
    [BLOCK],
]
BLOCKS = [0, 5, 0x1234_5678, (1 << 48) - 1]
GCM = "aes-256-gcm"
XTS = "aes-256-xts"

nettle = ctypes.CDLL(ctypes.util.find_library("nettle"))


def call(function: str, *arguments: object) -> None:
    widened = [ctypes.c_size_t(a) if isinstance(a, int) else a for a in arguments]
    getattr(nettle, f"nettle_{function}")(*widened)


def keyed(function: str, key: bytes) -> object:
    context = ctypes.create_string_buffer(16384)  # more than any of Nettle's contexts needs
    call(function, context, key)
    return context


def output(function: str, size: int, before: list[object], after: list[object]) -> bytes:
    out = ctypes.create_string_buffer(size)
    call(function, *before, size, out, *after)
    return out.raw


def cmac(key: bytes, message: bytes) -> bytes:
    context = keyed("cmac_aes256_set_key", key)
    call("cmac_aes256_update", context, len(message), message)
    return output("cmac_aes256_digest", 16, [context], [])


def node_key(cipher: str, spans: list[int], root: bytes, level: int, index: int) -> bytes:
    parent = root
    if level > 0:
        parent_index = index * spans[level] // spans[level - 1]
        parent = node_key(cipher, spans, root, level - 1, parent_index)
    purpose, bits = 1, 256
    if level == len(spans) - 1:
        purpose, bits = (2, 256) if cipher == GCM else (3, 512)
    fixed = (
        bytes([1, purpose]) + bits.to_bytes(2, "big") + bytes([level]) + index.to_bytes(7, "big")
    )
    return b"".join(cmac(parent, i.to_bytes(4, "big") + fixed) for i in range(1, bits // 128 + 1))


def stored_block(cipher: str, key: bytes, tree: bytes, block: int, plain: bytes) -> bytes:
    if cipher == XTS:
        context = keyed("xts_aes256_set_encrypt_key", key)
        tweak = block.to_bytes(16, "little")
        return output("xts_aes256_encrypt_message", BLOCK, [context, tweak], [plain])
    nonce = filler(f"nonce {block}", 12)
    associated = b"\x01" + tree + block.to_bytes(8, "big")
    context = keyed("gcm_aes256_set_key", key)
    call("gcm_aes256_set_iv", context, len(nonce), nonce)
    call("gcm_aes256_update", context, len(associated), associated)
    ciphertext = output("gcm_aes256_encrypt", BLOCK, [context], [plain])
    return ciphertext + nonce + output("gcm_aes256_digest", 16, [context], []) + tree


def filler(label: str, size: int) -> bytes:
    return hashlib.shake_128(label.encode()).digest(size)


def lines(cipher: str, spans: list[int]) -> Iterator[str]:
    root = filler(f"root {cipher} {spans}", 32)
    tree = filler(f"tree {cipher}", 4)
    start = f"{cipher} {','.join(map(str, spans))} {root.hex()}"
    nodes = {(x, n * BLOCK // span) for n in BLOCKS for x, span in enumerate(spans)}
    for level, index in sorted(nodes):
        if (index + 1) * spans[level] <= 1 << 60:
            yield f"key {start} {level} {index} {node_key(cipher, spans, root, level, index).hex()}"
    if spans == DEFAULT_SPANS:
        plain = bytes(i % 251 for i in range(BLOCK))
        for block in (BLOCKS[0], BLOCKS[2]):
            key = node_key(cipher, spans, root, len(spans) - 1, block)
            stored = stored_block(cipher, key, tree, block, plain)
            yield f"block {start} {tree.hex()} {block} {stored.hex()}"


def main() -> None:
    print("# Made by make_block_vectors.py. Byte i of each block's plaintext is i mod 251.")
    print("# key CIPHER SPANS ROOT LEVEL INDEX KEY")
    print("# block CIPHER SPANS ROOT TREE-ID BLOCK-NUMBER STORED-BLOCK")
    for cipher in (GCM, XTS):
        for spans in SHAPES:
            print("\n".join(lines(cipher, spans)))


if __name__ == "__main__":
    main()
