"""The product stores what docs/format.md says: a reader written from that page decrypts it."""

import os
import sys

import pytest

from reader import Denied, Header, Identity, Reader, open_with_identity, rescue_copy
from rig import KIB, MIB, QA, run
from rig.evidence import read_independently

SIZE = 9 * MIB + 1234


def scatter(tools, image):
    """Writes across a group's end, an object's end and the last bytes. Returns the contents."""
    contents = bytearray(SIZE)
    with tools.open(image) as disk:
        for offset, length in (0, 1), (500 * KIB, 30000), (4000 * KIB, 200 * KIB), (SIZE - 99, 99):
            contents[offset : offset + length] = data = os.urandom(length)
            disk.write(data, offset)
    return contents


@pytest.mark.parametrize("tree", [[], ["--tree", "3M,12K,4K"]], ids=["default", "uneven"])
def test_by_passphrase(owner, pool, cipher, passphrase_file, tree):
    image = owner.format(pool.create(SIZE), "--cipher", cipher, *tree)
    contents = scatter(owner, image)
    reader = read_independently(image, passphrase_file)
    assert reader.layout.stored_size(SIZE) == image.stored_size()
    assert reader.read() == contents


def test_by_identity_and_by_range_keys(site, pool, cipher):
    image = site.format(pool.create(SIZE), "--cipher", cipher)
    contents = scatter(site.owner, image)
    site.grant(image, "node1", "--range", "0..4M")
    header, stored = Header.parse(image.header()), image.read_stored()
    opened = open_with_identity(header, Identity.load(site.owner_pem))
    assert opened.grant_lines == ["grant node1 0..4194304 0 0 - - - -"]
    assert Reader(header, opened.keys, stored).read() == contents

    limited = Reader(header, opened.keys.limited_to(0, 4 * MIB), stored)
    assert limited.read(0, 4 * MIB) == contents[: 4 * MIB]
    with pytest.raises(Denied):
        limited.read(4 * MIB, 1)


def test_an_export_alone_is_enough(owner, pool, cipher, passphrase_file, tmp_path):
    image = owner.format(pool.create(SIZE), "--cipher", cipher)
    contents = scatter(owner, image)
    export, plain = tmp_path / "export", tmp_path / "plain"
    pool.cluster.rbd("export", image, export)
    assert (
        Header.parse(rescue_copy(export.read_bytes())).trees == Header.parse(image.header()).trees
    )
    run(sys.executable, "-m", "reader", export, plain, "--passphrase-file", passphrase_file, cwd=QA)
    assert plain.read_bytes() == contents
