"""From a passphrase or an identity to the roots of the trees."""

import base64
import codecs
import hmac
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from argon2.low_level import Type, hash_secret_raw
from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey
from cryptography.hazmat.primitives.ciphers.aead import AESGCM
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.kdf.hkdf import HKDFExpand
from pyhpke import AEADId, CipherSuite, KDFId, KEMId, KEMKey, OpenError

from .header import Damaged, Denied, Header, binary
from .tree import ROOT_LEVEL, Keys, Node

HPKE = CipherSuite.new(KEMId.DHKEM_X25519_HKDF_SHA256, KDFId.HKDF_SHA256, AEADId.AES256_GCM)


def image_key(master: bytes) -> Ed25519PrivateKey:
    seed = HKDFExpand(SHA256(), 32, b"horus 1 image key").derive(master)
    return Ed25519PrivateKey.from_private_bytes(seed)


def wrapping_key(master: bytes) -> bytes:
    return HKDFExpand(SHA256(), 32, b"horus 1 wrapping key").derive(master)


def lockbox_info(kind: str, current_image_key: bytes) -> bytes:
    return b"horus 1 lockbox " + kind.encode() + current_image_key


def unwrap(key: bytes, associated: bytes, wrapped: bytes) -> bytes:
    try:
        return AESGCM(key).decrypt(wrapped[:12], wrapped[12:], associated)
    except InvalidTag:
        raise Damaged("a wrapped value does not open") from None


@dataclass(frozen=True)
class Opened:
    """What an owner knows of an image."""

    header: Header
    master: bytes

    @property
    def keys(self) -> Keys:
        key = wrapping_key(self.master)
        roots = {
            Node(tree.id, ROOT_LEVEL, 0): unwrap(
                key, b"horus 1 root" + tree.id.to_bytes(4), tree.wrapped_root
            )
            for tree in self.header.trees
        }
        return Keys.of(self.header, roots)

    @property
    def grant_lines(self) -> list[str]:
        wrapped = binary(self.header.one("grants")[0])
        return unwrap(wrapping_key(self.master), b"horus 1 grants", wrapped).decode().splitlines()


@dataclass(frozen=True)
class Identity:
    signing: Ed25519PrivateKey
    sealing: X25519PrivateKey

    @classmethod
    def load(cls, path: Path) -> Self:
        blocks = dict(re.findall(r"-----BEGIN ([A-Z ]+)-----([^-]+)-----END", path.read_text()))
        return cls(
            Ed25519PrivateKey.from_private_bytes(base64.b64decode(blocks["HORUS SIGNING KEY"])),
            X25519PrivateKey.from_private_bytes(base64.b64decode(blocks["HORUS LOCKBOX KEY"])),
        )


def _unseal(header: Header, kind: str, sealed: bytes, private: X25519PrivateKey) -> Opened:
    current = header.image_keys[-1]
    recipient = HPKE.create_recipient_context(
        sealed[:32], KEMKey.from_pyca_cryptography_key(private), lockbox_info(kind, current)
    )
    try:
        master = recipient.open(sealed[32:])
    except OpenError:
        raise Damaged("a lockbox does not open") from None
    if image_key(master).public_key().public_bytes_raw() != current:
        raise Damaged("the master key does not yield the image key")
    return Opened(header, master)


def normalize(passphrase: bytes) -> bytes:
    if passphrase.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        try:
            return passphrase.decode("utf-16").encode().rstrip(b"\r\n")
        except UnicodeDecodeError:
            pass
    return passphrase.removeprefix(codecs.BOM_UTF8).rstrip(b"\r\n")


def open_with_passphrase(header: Header, passphrase: bytes) -> Opened:
    for _, kind, _, public, sealed, *rest in header.all("lockbox"):
        if kind != "passphrase":
            continue
        anchor, salt, wrapped = binary(rest[0]), binary(rest[4]), binary(rest[5])
        memory_kib, passes, lanes = map(int, rest[1:4])
        hashed = hash_secret_raw(
            normalize(passphrase), salt, passes, memory_kib, lanes, 64, Type.ID, 0x13
        )
        if not hmac.compare_digest(hashed[32:], wrapped[:32]):
            continue
        private = unwrap(hashed[:32], b"horus 1 passphrase" + binary(public) + anchor, wrapped[32:])
        if anchor not in header.image_keys:
            raise Denied("the passphrase's anchor is not one of the image's keys")
        return _unseal(header, kind, binary(sealed), X25519PrivateKey.from_private_bytes(private))
    raise Denied("no lockbox opens with this passphrase")


def open_with_identity(header: Header, identity: Identity, *trusted: bytes) -> Opened:
    """Trusts the identity itself, and the owners whose signing keys are in `trusted`."""
    owners = identity.signing.public_key().public_bytes_raw(), *trusted
    if not any(map(header.endorsed_by, owners)):
        raise Denied("no trusted owner endorses the image")
    for _, kind, _, public, sealed, *_ in header.all("lockbox"):
        if (
            kind == "identity"
            and binary(public) == identity.sealing.public_key().public_bytes_raw()
        ):
            return _unseal(header, kind, binary(sealed), identity.sealing)
    raise Denied("no lockbox is sealed to this identity")
