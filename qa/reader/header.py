"""The header's text, and its signatures."""

import base64
import re
from dataclasses import dataclass
from itertools import pairwise
from typing import Self

from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey

ORDER = re.compile(
    "horus-header (requires )*uuid image sequence state cipher layout rescue-copy served (tree )+"
    "(sweep )*(lockbox )+grants (note )*image-key (successor )*(endorsement )*signature"
)


class Damaged(Exception):
    """The bytes are not what an owner or a writer stored."""


class Denied(Exception):
    """These secrets do not open this."""


def binary(word: str) -> bytes:
    return base64.b64decode(word, validate=True)


def signed_by(key: bytes, signature: bytes, message: bytes) -> bool:
    try:
        Ed25519PublicKey.from_public_bytes(key).verify(signature, message)
    except InvalidSignature:
        return False
    return True


@dataclass(frozen=True)
class Tree:
    id: int
    spans: tuple[int, ...]
    wrapped_root: bytes


@dataclass(frozen=True)
class Header:
    """A header whose signature holds. Who made it is not known until a lockbox is opened."""

    lines: list[list[str]]

    @classmethod
    def parse(cls, document: str) -> Self:
        header = cls([line.split(" ") for line in document.removesuffix("\n").split("\n")])
        if not ORDER.fullmatch(" ".join(line[0] for line in header.lines)):
            raise Damaged("lines are missing, unknown or out of order")
        if header.one("horus-header") != ["1"] or header.all("requires"):
            raise Damaged("unknown version or feature")
        keys = header.image_keys
        for (old, new), line in zip(pairwise(keys), header.all("successor"), strict=True):
            if not signed_by(old, binary(line[1]), b"horus 1 successor" + old + new):
                raise Damaged("a successor is not signed by the key before it")
        body = document[: document.rindex("\nsignature ") + 1].encode("ascii")
        if not signed_by(keys[-1], binary(header.one("signature")[0]), body):
            raise Damaged("the signature does not hold")
        return header

    def all(self, keyword: str) -> list[list[str]]:
        """The further words of each line that starts with `keyword`."""
        return [line[1:] for line in self.lines if line[0] == keyword]

    def one(self, keyword: str) -> list[str]:
        return self.all(keyword)[0]

    @property
    def cipher(self) -> str:
        return self.one("cipher")[0]

    @property
    def trees(self) -> list[Tree]:
        return [
            Tree(int(id, 16), tuple(map(int, spans.split(","))), binary(root))
            for id, spans, _, root in self.all("tree")
        ]

    @property
    def image_keys(self) -> list[bytes]:
        return [binary(line[0]) for line in self.all("image-key") + self.all("successor")]

    def endorsed_by(self, owner: bytes) -> bool:
        return any(
            binary(signer) == owner
            and binary(key) in self.image_keys
            and signed_by(owner, binary(signature), b"horus 1 endorsement" + binary(key))
            for _, signer, key, signature in self.all("endorsement")
        )
