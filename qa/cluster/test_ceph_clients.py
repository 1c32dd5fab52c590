"""Ceph's own clients, unmodified: rbd, rbd-fuse and rbd-nbd."""

import os
import re
import shutil
from pathlib import Path

import pytest

from rig import MIB, run
from rig.evidence import assert_only_ciphertext, read_independently, secret_data
from rig.tools import PLUGIN

SIZE = 20 * MIB


@pytest.fixture
def image(owner, pool, cipher):
    return owner.format(pool.create(SIZE), "--cipher", cipher)


def test_rbd_reports_logical_sizes_without_a_key(tools, image):
    tools.rbd("snap", "create", image.at("first"))
    assert image.stored_size() > SIZE
    assert tools.rbd("info", image, "--format=json").json()["size"] == SIZE
    assert [s["size"] for s in tools.rbd("snap", "ls", image, "--format=json").json()] == [SIZE]
    usage = tools.rbd("du", image, "--format=json").json()
    assert {row["provisioned_size"] for row in usage["images"]} == {SIZE}
    listed = tools.rbd("ls", "-l", image.pool, "--format=json").json()
    assert {row["size"] for row in listed if row["image"] == image.name} == {SIZE}


def test_rbd_bench(owner, image, passphrase_file):
    for kind in "write", "read", "readwrite":
        owner.rbd("bench", image, "--io-type", kind, "--io-size", "6K", "--io-total", "1500K")
    reader = read_independently(image, passphrase_file)
    assert len(reader.allocated()) >= 1500 // 4
    assert len(set(reader.read(0, 6000))) == 1  # it writes one byte, repeated


def test_discarding_everything_returns_the_space(owner, image):
    def used(rbd):
        return rbd("du", image, "--format=json").json()["images"][0]["used_size"]

    owner.write(image, 0, os.urandom(SIZE))
    assert used(owner.rbd) >= SIZE
    with owner.open(image) as disk:
        disk.discard(0, SIZE)
    # librbd removes only whole objects. If the image ends inside one, as stock images can too, that
    # one stays, emptied, until `rbd sparsify`.
    rescue_copy, *rest = (data for _, data in sorted(image.objects().items()))
    assert rescue_copy.startswith(b"HORUSRC1")
    assert len(rest) <= 1
    assert not any(b"".join(rest))
    assert used(owner.rbd) <= 4 * MIB
    owner.rbd("sparsify", image)
    assert (used(owner.rbd), used(image.pool.cluster.rbd)) == (0, 4 * MIB)


def test_rbd_fuse(owner, new_pool, cipher, tmp_path, passphrase_file):
    if not os.access("/dev/fuse", os.R_OK | os.W_OK):
        pytest.skip("this user cannot use /dev/fuse")
    if owner.stock("rbd-fuse", "-p", "any", tmp_path / "absent", status=None).status < 0:
        pytest.skip("this rbd-fuse crashes on -p even without the plugin, as Debian 13's does")
    pool = new_pool()
    image = owner.format(pool.create(SIZE), "--cipher", cipher)
    mount = tmp_path / "mount"
    mount.mkdir()
    fuse = owner.spawn("rbd-fuse", "-f", "-c", pool.cluster.conf, "-p", pool, mount)
    fuse.wait_until(mount.is_mount, "the mount")
    try:
        assert (mount / image.name).stat().st_size == SIZE
        with (mount / image.name).open("r+b") as file:
            file.seek(1234)
            file.write(secret_data(MIB))
            file.flush()
            os.fsync(file.fileno())
        contents = (mount / image.name).read_bytes()
    finally:
        run("fusermount", "-u", "-z", mount)
    fuse.wait()
    assert contents == (bytes(1234) + secret_data(MIB)).ljust(SIZE, b"\0")
    assert read_independently(image, passphrase_file).read() == contents
    assert_only_ciphertext(pool, at_least=MIB)


def test_rbd_nbd_binds_its_data_calls_to_the_plugin(tools):
    trace = tools.run("rbd-nbd", "--version", env={"LD_BIND_NOW": 1, "LD_DEBUG": "bindings"}).err
    program = f"(?:rbd-nbd|{shutil.which('rbd-nbd')})"
    bound = re.findall(rf"binding file {program} \S+ to (\S+) .*symbol `(\w*librbd\w+)", trace)
    for call in "aio_read", "aio_write", "aio_flush", "aio_discard", "4stat", "encryption_load":
        assert {Path(file).resolve() for file, name in bound if call in name} == {PLUGIN.resolve()}


@pytest.mark.parametrize("right", [True, False], ids=["right", "wrong"])
def test_rbd_nbd_loads_the_keys(owner, tools, pool, passphrase_file, tmp_path, right):
    """rbd-nbd opens the image and loads its keys first, and only then looks for a device."""
    if Path("/sys/module/nbd").exists() or Path("/lib/modules", os.uname().release).exists():
        pytest.skip("rbd-nbd could reach this machine's own nbd devices")
    image = owner.format(pool.create())
    wrong = tmp_path / "wrong.txt"
    wrong.write_text("wrong")
    result = tools.run(
        "rbd-nbd", "map", image, "--encryption-format", "luks2",
        "--encryption-passphrase-file", passphrase_file if right else wrong, status=None,
    )  # fmt: skip
    assert result.status != 0
    assert ("failed to load encryption" in result.err) == (not right)
    assert bool(re.search("nbd (kernel )?module|unused device", result.err)) == right
