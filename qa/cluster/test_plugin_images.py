"""Copies, clones, renames, migrations and differences, through python3-rbd and stock rbd."""

import errno
import random

import pytest
import rbd

from rig import GCM, KIB, MIB, ClientError

RBD = "/usr/bin/rbd"
SIZE = 9 * MIB + 5
DATA = random.Random(1).randbytes(300 * KIB)
AT = 4 * MIB - 100 * KIB - 1


def field(image, name):
    """The rest of the header's lines that start with `name`."""
    lines = (line.split(" ", 1) for line in image.header().splitlines())
    return [rest for first, rest in lines if first == name]


def is_adopted(image):
    return field(image, "image")[0].split()[:3] == [image.pool.name, "-", image.name]


@pytest.fixture
def image(pool, owner, cipher):
    made = owner.format(pool.create(SIZE), "--cipher", cipher)
    owner.write(made, AT, DATA)
    return made


def expected(*writes):
    contents = bytearray(SIZE)
    for offset, data in (AT, DATA), *writes:
        contents[offset : offset + len(data)] = data
    return contents


@pytest.mark.parametrize("verb", ["cp", "deep cp", "clone"])
def test_an_owners_copy_gets_keys_of_its_own(pool, owner, image, cipher, verb):
    copy = pool.image()
    owner.run(RBD, *verb.split(), image.snap("snap", protect=True), copy)
    assert is_adopted(copy)
    assert field(copy, "uuid") != field(image, "uuid")
    if cipher == GCM:
        assert field(copy, "tree")[-1].split()[0] not in image.header()

    with owner.open(copy) as disk:
        disk.write(b"changed", AT + 3)
        if verb == "clone":
            assert disk.overlap() == SIZE
            disk.flatten()
        disk.sparsify(4 * KIB)
        assert disk.read(0, disk.size()) == expected((AT + 3, b"changed"))
        assert disk.client.log == ""
    assert owner.read(image) == expected()


def test_an_admins_copy_needs_no_key_and_says_what_is_left(pool, owner, tools, image):
    copy = pool.image()
    assert f"rbd-horus adopt {copy}" in tools.run(RBD, "cp", image, copy).err
    assert not is_adopted(copy)
    owner.write(copy, 0, b"first")
    assert is_adopted(copy)
    assert owner.read(copy) == expected((0, b"first"))


def test_a_rename_keeps_the_keys_and_an_open_handle(pool, owner, image):
    renamed, uuid = pool.image(), field(image, "uuid")
    with owner.open(image) as disk:
        disk.write(b"before", 0)
        owner.run(RBD, "rename", image, renamed)
        disk.write(b"after", 10)
    assert is_adopted(renamed)
    assert field(renamed, "uuid") == uuid
    assert owner.read(renamed) == expected((0, b"before"), (10, b"after"))


def test_a_rename_does_not_bless_a_header_that_was_already_foreign(pool, site):
    victim, other, renamed = site.format(pool.create()), site.format(pool.create()), pool.image()
    victim.set_header(other.header())
    assert "not adopted" in site.owner.run(RBD, "rename", victim, renamed).err
    with pytest.raises(ClientError) as raised:
        site.owner.write(renamed, 0, b"x")
    assert raised.value.errno == errno.EACCES


def test_a_client_keeps_its_grant_through_the_trash(pool, site):
    site.start_kds()
    image, restored = site.format(pool.create()), pool.image()
    node = site.grant(image, "node")
    node.write(image, AT, DATA)
    with image.open(read_only=True) as stored:
        image_id = stored.id()
    site.owner.run(RBD, "trash", "mv", image)
    site.owner.run(RBD, "trash", "restore", f"{pool}/{image_id}", "--image", restored.name)
    assert node.read(restored, AT, len(DATA)) == DATA


@pytest.mark.parametrize("ending", ["commit", "abort"])
def test_an_image_is_used_while_it_migrates(pool, owner, image, ending):
    moved, uuid = pool.image(), field(image, "uuid")
    owner.run(RBD, "migration", "prepare", image, moved)
    assert is_adopted(moved)
    owner.write(moved, AT + 1, b"meanwhile")
    if ending == "commit":
        owner.run(RBD, "migration", "execute", moved)
    owner.run(RBD, "migration", ending, moved)

    final = moved if ending == "commit" else image
    assert is_adopted(final)
    assert field(final, "uuid") == uuid
    assert owner.read(final) == expected((AT + 1, b"meanwhile"))


def test_a_copy_whose_blocks_straddle_objects_is_read_only(pool, owner):
    image, copy = owner.format(pool.create(SIZE)), pool.image()
    owner.write(image, AT, DATA)
    owner.run(RBD, "cp", "--stripe-unit=64K", "--stripe-count=4", image, copy)
    with owner.open(copy) as disk:
        assert disk.read(0, SIZE) == expected()
        with pytest.raises(ClientError) as raised:
            disk.write(b"x", 0)
        assert raised.value.errno == errno.EROFS


def differences(disk, start, length, since=None, whole_object=False):
    disk.client.run(
        f"found = []; {disk.variable}.diff_iterate({start}, {length}, {since!r},"
        f" lambda *extent: found.append(extent), whole_object={whole_object})"
    )
    found = disk.client.run("found")
    reached = start
    for offset, size, _ in found:
        assert reached <= offset < offset + size <= min(start + length, SIZE)
        reached = offset + size
    return found


@pytest.mark.parametrize("striping", [{}, {"stripe_unit": 64 * KIB, "stripe_count": 3}])
def test_differences_are_enough_to_back_up_from(pool, owner, cipher, striping):
    image = owner.format(pool.create(SIZE, order=20, **striping), "--cipher", cipher)
    with owner.open(image) as disk:
        assert differences(disk, 0, SIZE) == []  # not even the rescue copy
        disk.write(DATA, AT)
        disk.write(b"old", 7 * MIB)
        disk.create_snap("snap")
        before = disk.read(0, SIZE)
        disk.write(b"end", SIZE - 3)
        disk.write(b"x", 5000)
        disk.discard(3 * MIB, 3 * MIB + 1)
        after = disk.read(0, SIZE)

        for since, base in (None, bytes(SIZE)), ("snap", before):
            for whole_object in False, True:
                backup = bytearray(base)
                for offset, size, exists in differences(disk, 0, 2 * SIZE, since, whole_object):
                    piece = slice(offset, offset + size)
                    backup[piece] = after[piece] if exists else bytes(size)
                assert backup == after

        exact = differences(disk, 0, SIZE, "snap")
        assert sum(size for _, size, exists in exact if exists) < MIB
        assert differences(disk, 4999, 10, "snap") == [(4999, 10, True)]
        assert differences(disk, 4999, 10, whole_object=True) == [(4999, 10, True)]
        assert differences(disk, 5, 0) == []
        with pytest.raises(ClientError) as raised:
            differences(disk, SIZE, 1)
        assert raised.value.errno == errno.EINVAL


def test_zeroes_are_thin_unless_asked_to_be_thick(pool, owner, cipher):
    image = owner.format(pool.create(SIZE), "--cipher", cipher)
    with owner.open(image) as disk:
        disk.write_zeroes(0, SIZE, rbd.RBD_WRITE_ZEROES_FLAG_THICK_PROVISION)
        assert sum(size for _, size, _ in differences(disk, 0, SIZE)) == SIZE
        assert disk.read(0, SIZE) == bytes(SIZE)
        disk.write_zeroes(0, SIZE)
        # librbd only zeroes the object that an image ends inside.
        assert differences(disk, 0, 4 * MIB, whole_object=True) == []
        disk.sparsify(4 * KIB)
        assert differences(disk, 0, SIZE, whole_object=True) == []
