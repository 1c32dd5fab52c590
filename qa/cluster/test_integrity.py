"""Changed blocks are errors under GCM, and holes are zeros under both ciphers."""

import errno
import os

import pytest

from reader import Header, Layout
from rig import KIB, MIB, ClientError

STORED = 4128


@pytest.fixture
def written(owner, pool):
    """A GCM image, the data of its first eight blocks, and where each block is stored."""
    image = owner.format(pool.create())
    data = os.urandom(8 * 4096)
    owner.write(image, 0, data)
    return image, data, Layout.of(Header.parse(image.header())).position


def assert_only_block_3_fails(owner, image, data):
    with owner.open(image, read_only=True) as disk:
        for offset, length in (3 * 4096, 4096), (3 * 4096 + 100, 1), (0, len(data)):
            with pytest.raises(ClientError) as failure:
                disk.read(offset, length)
            assert failure.value.errno == errno.EILSEQ
        assert disk.read(0, 3 * 4096) == data[: 3 * 4096]
        assert disk.read(4 * 4096, 4 * 4096) == data[4 * 4096 :]
        assert "block 3" in disk.client.log


@pytest.mark.parametrize("at", [17, 4100, 4110, 4127], ids=["data", "nonce", "tag", "tree-id"])
def test_a_flipped_bit(owner, written, at):
    image, data, position = written
    byte = image.read_stored(position(3) + at, 1)[0]
    image.write_stored(position(3) + at, bytes([byte ^ 0x10]))
    assert_only_block_3_fails(owner, image, data)


def test_a_block_from_another_offset(owner, written):
    image, data, position = written
    image.write_stored(position(3), image.read_stored(position(5), STORED))
    assert_only_block_3_fails(owner, image, data)


def test_a_block_from_another_image(owner, pool, written):
    image, data, position = written
    other = owner.format(pool.create())
    owner.write(other, 0, data)
    image.write_stored(position(3), other.read_stored(position(3), STORED))
    assert_only_block_3_fails(owner, image, data)


def test_only_a_whole_write_replaces_a_damaged_block(owner, written):
    image, data, position = written
    image.write_stored(position(3), b"damage")
    with owner.open(image) as disk:
        with pytest.raises(ClientError) as failure:
            disk.write(b"x" * 512, 3 * 4096)
        assert failure.value.errno == errno.EILSEQ
        disk.write(data[3 * 4096 : 4 * 4096], 3 * 4096)
        assert disk.read(0, len(data)) == data


def test_holes_read_as_zeros_at_every_request_size(owner, pool, cipher):
    image = owner.format(pool.create(16 * MIB), "--cipher", cipher)
    expected = bytearray(16 * MIB)
    with owner.open(image) as disk:
        # Holes before, between and after data in one object, a discarded one, and missing objects.
        for offset in 20 * KIB, MIB, 2 * MIB:
            expected[offset : offset + 4096] = data = os.urandom(4096)
            disk.write(data, offset)
        disk.write(os.urandom(256 * KIB), 512 * KIB)
        disk.discard(512 * KIB, 256 * KIB)
        for length in 1, 511, 512, 4095, 4096, 4097, 64 * KIB, 508 * KIB, MIB, 5 * MIB:
            for offset in 0, 1, 24 * KIB, 600 * KIB, 3 * MIB + 512, 9 * MIB:
                assert disk.read(offset, length) == expected[offset : offset + length]
