"""Headers that are well formed and well signed, for tests of what the product must refuse."""

import base64
import os

from cryptography.hazmat.primitives.ciphers.aead import AESGCM

from .header import Header, binary
from .lockbox import HPKE, Identity, image_key, lockbox_info, wrapping_key


def _word(data: bytes) -> str:
    return base64.b64encode(data).decode()


def _wrap(key: bytes, associated: bytes, value: bytes) -> str:
    nonce = os.urandom(12)
    return _word(nonce + AESGCM(key).encrypt(nonce, value, associated))


def sign(lines: list[list[str]], master: bytes) -> str:
    """The lines as a header, with a new signature by the image key of `master`."""
    body = "".join(" ".join(line) + "\n" for line in lines if line[0] != "signature")
    return f"{body}signature {_word(image_key(master).sign(body.encode()))}\n"


def forge(
    victim: Header,
    grants: str = "",
    endorser: Identity | None = None,
    claim_succession: bool = False,
) -> str:
    """The victim's header under new keys, made with no secret of the victim's.

    Each lockbox is sealed anew to its own public key, so each opens. The victim's endorsements
    stay, unless `endorser` replaces them. With `claim_succession` the victim's image keys stay
    too, and the new key follows them with a signature of its own.
    """
    master = os.urandom(32)
    wrapping = wrapping_key(master)
    public = image_key(master).public_key().public_bytes_raw()

    def reseal(kind: str, recipient: bytes) -> str:
        key = HPKE.kem.deserialize_public_key(recipient)
        encapsulated, sender = HPKE.create_sender_context(key, lockbox_info(kind, public))
        return _word(encapsulated + sender.seal(wrapping if kind == "kds" else master))

    lines, keys, endorsements = [], [], []
    for line in map(list, victim.lines):
        match line[0]:
            case "sequence":
                line[1] = str(int(line[1]) + 1)
            case "tree":
                line[4] = _wrap(wrapping, b"horus 1 root" + bytes.fromhex(line[1]), os.urandom(32))
            case "lockbox":
                line[5] = reseal(line[2], binary(line[4]))
            case "grants":
                line[1] = _wrap(wrapping, b"horus 1 grants", grants.encode())
            case "image-key" | "successor":
                keys.append(line)
                continue
            case "endorsement":
                endorsements.append(line)
                continue
        lines.append(line)

    if claim_succession:
        signature = image_key(master).sign(b"horus 1 successor" + victim.image_keys[-1] + public)
        keys.append(["successor", _word(public), _word(signature)])
    else:
        keys = [["image-key", _word(public)]]
    if endorser:
        signer = endorser.signing.public_key().public_bytes_raw()
        signature = endorser.signing.sign(b"horus 1 endorsement" + public)
        endorsements = [["endorsement", "owner", *map(_word, (signer, public, signature))]]
    return sign(lines + keys + endorsements, master)
