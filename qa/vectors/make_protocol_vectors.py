#!/usr/bin/env python3
"""Prints protocol.txt: the messages, tickets and records of docs/protocol.md, built in Python.

The file is frozen with the protocol, so there is no need to run this, except to check it or to add
cases. It needs qa/ and qa/cluster on PYTHONPATH.
"""

import base64
import hashlib
import struct

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey
from cryptography.hazmat.primitives.ciphers.aead import AESGCM
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.kdf.hkdf import HKDF

from kds_client import HELLO, KEYS, OPEN, REFUSAL, frame, keys_request, open_request, string
from reader.lockbox import HPKE

MIB = 1 << 20
TIME = 1_800_000_000


def filled(value: int, count: int = 32) -> bytes:
    return bytes([value]) * count


def signed(seed: bytes, message: bytes) -> bytes:
    return Ed25519PrivateKey.from_private_bytes(seed).sign(message)


def verifying(seed: bytes) -> bytes:
    return Ed25519PrivateKey.from_private_bytes(seed).public_key().public_bytes_raw()


def sealed(private: bytes, info: bytes, plain: bytes) -> bytes:
    public = X25519PrivateKey.from_private_bytes(private).public_key().public_bytes_raw()
    encapsulated, sender = HPKE.create_sender_context(
        HPKE.kem.deserialize_public_key(public), info, eks=HPKE.kem.derive_key_pair(filled(9))
    )
    return bytes(encapsulated + sender.seal(plain))


def vectors() -> dict[str, bytes]:
    fields = string("uuid") + string("job-3") + struct.pack(">QQ", TIME, TIME + 3600)
    fields += verifying(filled(1))
    ticket = fields + signed(filled(1), b"horus 1 ticket" + fields)
    ticket_id = hashlib.sha256(b"horus 1 ticket" + fields).hexdigest().encode()
    statement = b"horus 1 ticket holder" + hashlib.sha256(b"certificate").digest()
    proof = verifying(filled(2)) + signed(filled(2), statement)
    record_key = HKDF(SHA256(), 32, None, b"horus 1 redemption").derive(filled(3))
    holder = filled(4) + string("node1") + string("10.0.0.1")
    record = filled(5, 12) + AESGCM(record_key).encrypt(filled(5, 12), holder, ticket_id)
    grant = string("node1") + string("0..4194304") + struct.pack(">Q", 1500)
    cover = struct.pack(">IIQQ", 1, 0xA1B2C3D4, 0, 4 * MIB) + string(filled(7))
    sealed_ticket = sealed(filled(8), b"horus 1 sealed ticket", ticket)
    return {
        "refusal": frame(REFUSAL, b"\2" + string("why")),
        "hello-request": frame(HELLO),
        "hello-reply": frame(HELLO, string("node1") + struct.pack(">QI", TIME, 1) + filled(6)),
        "open-request": open_request("rbd/disk", "header", (0, 8 * MIB)),
        "open-request-with-ticket": open_request("rbd/ns/disk", "header", (0, 0), ticket, proof),
        "open-reply": frame(OPEN, hashlib.sha256(b"header").digest() + grant + cover),
        "keys-request": keys_request(0xA1B2C3D4, 4096, 4 * MIB),
        "keys-reply": frame(KEYS, string(filled(7))),
        "ticket": ticket,
        "ticket-id": ticket_id,
        "ticket-line": b"horus-ticket-1:" + base64.b64encode(ticket) + b"\n",
        "sealed-ticket-line": b"horus-sealed-ticket-1:" + base64.b64encode(sealed_ticket) + b"\n",
        "redemption-record": string(record),
    }


if __name__ == "__main__":
    print("# Protocol 1, frozen. Each line is a name and hex. See make_protocol_vectors.py.")
    for name, value in vectors().items():
        print(name, value.hex())
