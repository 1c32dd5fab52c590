"""rbd-horus verify."""

import os

from reader import Header, Layout
from rig import GIB, KIB, MIB, XTS

BLOCK = 4 * KIB


def position(image, block):
    return Layout.of(Header.parse(image.header())).position(block)


def flip_bit(image, offset):
    image.write_stored(offset, bytes([image.read_stored(offset, 1)[0] ^ 1]))


def verify(tools, image, *arguments, status=0):
    return tools.horus("verify", image, "--format", "json", *arguments, status=status).json()


def damaged_blocks(report):
    return [(found["start"] // BLOCK, found["end"] // BLOCK) for found in report["damaged"]]


def test_counts_blocks_per_tree_in_a_huge_thin_image(owner, pool):
    image = owner.format(pool.create(1024 * GIB + 100))
    with owner.open(image) as disk:
        disk.write(os.urandom(5 * MIB), 0)
        disk.write(b"end", 1024 * GIB + 97)
    owner.horus("rekey", image, "--range", "0..1M")
    checked = owner.horus("verify", image, "--format", "json")
    assert [tree["blocks"] for tree in checked.json()["trees"]] == [1025, 256]
    assert checked.json()["damaged"] == []
    assert checked.err == ""


def test_lists_damage_until_it_is_overwritten(owner, pool):
    image = owner.format(pool.create())
    owner.write(image, 0, os.urandom(5 * MIB))
    before = image.snap("before")
    flip_bit(image, position(image, 126) + 5)
    flip_bit(image, position(image, 127) + 4127)  # its tree id
    image.write_stored(position(image, 2000), image.read_stored(position(image, 3), 4128))

    report = verify(owner, image, status=4)
    assert damaged_blocks(report) == [(126, 128), (2000, 2001)]
    assert (report["damaged_blocks"], report["good_blocks"]) == (3, 1278)
    assert "3 damaged blocks" in owner.horus("verify", image, status=4).err
    assert verify(owner, before)["good_blocks"] == 1280
    assert verify(owner, image, "--range", "1M..4M")["good_blocks"] == 768

    with owner.open(image) as disk:
        disk.write(bytes(2 * BLOCK), 126 * BLOCK)
        disk.discard(2000 * BLOCK, BLOCK)
    assert verify(owner, image)["damaged_blocks"] == 0


def test_a_client_checks_its_grant(site, pool):
    site.start_kds()
    image = site.format(pool.create())
    site.owner.write(image, 0, os.urandom(2 * MIB))
    flip_bit(image, position(image, 0))
    node = site.grant(image, "node", "--range", "1M..8M")
    report = verify(node, image)
    assert report["checked"] == [{"start": MIB, "end": 8 * MIB}]
    assert report["good_blocks"] == 256
    node.horus("verify", image, "--range", "0..1M", status=2)
    site.client("stranger").horus("verify", image, status=3)


def test_says_what_it_cannot_check(owner, tools, pool):
    image = owner.format(pool.create(), "--cipher", XTS)
    owner.write(image, 0, b"data")
    assert "no tags" in owner.horus("verify", image).err
    assert verify(owner, image)["authenticated"] is False
    image.write_stored(0, bytes(4 * MIB))
    assert "rescue copy" in owner.horus("verify", image).err
    tools.horus("verify", image, status=3)
    assert owner.horus("verify", pool.create(), status=None).status != 0
    assert "no image" in owner.horus("verify", pool.image(), status=1).err
