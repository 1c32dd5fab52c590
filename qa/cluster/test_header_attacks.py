"""Whoever can write to the pool can replace the header. No client may then read or write."""

import re

import pytest

from reader import Header, Identity, Layout, open_with_identity
from reader.forge import forge, sign
from rig import Site
from rig.evidence import refusal, secret_data

GRANT_TO_NODE1 = "grant node1 0..16777216 0 0 - - - -\n"


class Victim:
    """An image that opens by passphrase, by its owner's identity, and through the KDS."""

    def __init__(self, site, pool, passphrase_file):
        self.site = site
        self.image = site.format(
            pool.create(), "--passphrase-file", passphrase_file, "--pbkdf-memory", "1M",
            "--identity", site.owner_pem,
        )  # fmt: skip
        self.openers = [
            site.tools.using(HORUS_PASSPHRASE_FILE=passphrase_file),
            site.owner,
            site.grant(self.image, "node1"),
        ]
        site.owner.write(self.image, 0, secret_data(8192))
        self.text = self.image.header()
        self.header = Header.parse(self.text)

    def assert_all_read(self):
        for opener in self.openers:
            assert opener.read(self.image, 0, 8192) == secret_data(8192)

    def assert_all_refuse(self, text, cause):
        self.image.set_header(text)
        for opener in self.openers:
            _, log = refusal(opener, self.image)
            assert re.search(cause, log)


@pytest.fixture(scope="module")
def victim(module_tools, pool, passphrase_file, tmp_path_factory):
    site = Site(module_tools, tmp_path_factory.mktemp("attacks") / "site")
    site.start_kds()
    victim = Victim(site, pool, passphrase_file)
    victim.assert_all_read()
    yield victim
    victim.image.set_header(victim.text)
    victim.assert_all_read()


@pytest.mark.parametrize(
    ("old", "new"),
    [("\nsequence ", "\nsequence 9"), ("rescue-copy yes", "rescue-copy no"), ("-gcm", "-xts")],
    ids=["sequence", "rescue-copy", "cipher"],
)
def test_edited(victim, old, new):
    assert old in victim.text
    victim.assert_all_refuse(victim.text.replace(old, new), "signature|damaged")


@pytest.mark.parametrize("keep", ["half", "all-but-the-signature", "one-byte"])
def test_truncated(victim, keep):
    text = victim.text
    length = {"half": len(text) // 2, "one-byte": 1}.get(keep, text.rindex("signature "))
    victim.assert_all_refuse(text[:length], "damaged")


def test_stripped(victim):
    victim.assert_all_refuse(None, "not a Horus image|no Horus header")


def test_taken_from_another_image(victim, pool, passphrase_file):
    other = Victim(victim.site, pool, passphrase_file)
    victim.assert_all_refuse(other.text, "adopt")


def test_taken_from_another_image_with_its_blocks(victim, pool, passphrase_file):
    """These blocks would decrypt, so only the name in the header stands in the way."""
    target, other = (Victim(victim.site, pool, passphrase_file) for _ in range(2))
    position = Layout.of(other.header).position(0)
    target.image.write_stored(position, other.image.read_stored(position, 4128))
    target.assert_all_refuse(other.text, "adopt")


@pytest.mark.parametrize("how", ["old-endorsement", "own-endorsement", "false-successor"])
def test_made_for_the_victims_public_keys(victim, how):
    victim.site.client("mallory")
    mallory = Identity.load(victim.site.directory / "mallory.pem")
    text = forge(
        victim.header,
        GRANT_TO_NODE1,
        endorser=mallory if how == "own-endorsement" else None,
        claim_succession=how == "false-successor",
    )
    victim.assert_all_refuse(text, "endorse|anchor|trust|damaged|vouch|forged")


def test_the_same_forgery_is_accepted_once_the_owner_endorses_it(victim, pool, passphrase_file):
    """So the forgeries above are refused for want of an anchor, not for being malformed."""
    other = Victim(victim.site, pool, passphrase_file)
    owner = Identity.load(victim.site.owner_pem)
    other.image.set_header(forge(other.header, GRANT_TO_NODE1, endorser=owner))
    for opener in other.openers[1:]:
        assert opener.read(other.image, 1 << 20, 4096) == bytes(4096)


@pytest.mark.parametrize(
    ("first_lines", "cause"),
    [
        ([["horus-header", "2"]], "(version|format) 2"),
        ([["horus-header", "1"], ["requires", "time-travel"]], "time-travel"),
    ],
    ids=["version", "feature"],
)
def test_a_later_release_is_refused_by_name(victim, first_lines, cause):
    master = open_with_identity(victim.header, Identity.load(victim.site.owner_pem)).master
    victim.assert_all_refuse(sign(first_lines + victim.header.lines[1:], master), cause)
