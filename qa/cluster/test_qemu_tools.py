"""qemu-img, qemu-io and qemu-nbd, unmodified."""

import os

import pytest

from rig import KIB, MIB
from rig.evidence import read_independently

SIZE = 24 * MIB + 512
EXTENTS = [(0, 64 * KIB), (4 * MIB - 100 * KIB, MIB), (SIZE - 512, 512)]


@pytest.fixture
def source(tmp_path):
    """A sparse raw file whose last byte is data."""
    path = tmp_path / "source.raw"
    with path.open("wb") as file:
        for offset, length in EXTENTS:
            file.seek(offset)
            file.write(os.urandom(length))
    return path


@pytest.fixture
def filled(owner, pool, cipher, source):
    """An image of exactly the source's size, with its contents."""
    image = owner.format(pool.create(SIZE), "--cipher", cipher)
    owner.run("qemu-img", "convert", "-n", "--target-is-zero", "-O", "raw", source, f"rbd:{image}")
    return image


def virtual_size(tools, image):
    return tools.run("qemu-img", "info", "--output=json", f"rbd:{image}").json()["virtual-size"]


def test_create_and_convert_format_new_images(owner, pool, cipher, source, passphrase_file):
    creator = owner.using(HORUS_FORMAT_ON_CREATE=cipher, HORUS_PBKDF_MEMORY="1M")
    empty, converted = pool.image(), pool.image()
    creator.run("qemu-img", "create", "-f", "raw", f"rbd:{empty}", "10M")
    status = owner.status(empty)
    assert (status["cipher"], status["size"]) == (cipher, 10 * MIB)
    creator.run("qemu-img", "convert", "-O", "raw", source, f"rbd:{converted}")
    assert read_independently(converted, passphrase_file).read() == source.read_bytes()


def test_compare_and_convert_out(owner, filled, source, tmp_path):
    assert virtual_size(owner, filled) == SIZE
    owner.run("qemu-img", "compare", source, f"rbd:{filled}")
    copy = tmp_path / "copy.raw"
    owner.run("qemu-img", "convert", "-O", "raw", f"rbd:{filled}", copy)
    assert copy.read_bytes() == source.read_bytes()
    owner.run("qemu-io", "-f", "raw", "-c", "write -P 1 9M 1", f"rbd:{filled}")
    owner.run("qemu-img", "compare", source, f"rbd:{filled}", status=1)


def test_map_shows_logical_extents(owner, filled):
    extents = owner.run("qemu-img", "map", "--output=json", f"rbd:{filled}").json()
    assert sum(extent["length"] for extent in extents) == SIZE
    holes = [(e["start"], e["start"] + e["length"]) for e in extents if not e["data"]]
    assert any(start <= 14 * MIB < end for start, end in holes)
    for offset, length in EXTENTS:
        assert all(end <= offset or offset + length <= start for start, end in holes)


def test_resize(owner, filled, source):
    cut = 4 * MIB + 512
    owner.run("qemu-img", "resize", "-f", "raw", "--shrink", f"rbd:{filled}", cut)
    assert virtual_size(owner, filled) == cut
    owner.run("qemu-img", "resize", "-f", "raw", f"rbd:{filled}", "8M")
    assert owner.read(filled) == source.read_bytes()[:cut].ljust(8 * MIB, b"\0")


def test_snapshot(owner, filled, source):
    url = f"rbd:{filled}"
    owner.run("qemu-img", "snapshot", "-c", "before", url)
    snapshots = owner.run("qemu-img", "info", "--output=json", url).json()["snapshots"]
    assert [(s["name"], s["vm-state-size"]) for s in snapshots] == [("before", SIZE)]
    owner.run("qemu-io", "-f", "raw", "-c", "write -P 7 1000 5M", url)
    owner.run("qemu-img", "compare", source, f"{url}@before")
    owner.run("qemu-img", "snapshot", "-a", "before", url)
    owner.run("qemu-img", "compare", source, url)
    owner.run("qemu-img", "snapshot", "-d", "before", url)


def test_a_luks2_secret_opens_it(tools, filled, source, passphrase_file):
    def compare(secret, **options):
        disk = f"driver=rbd,pool={filled.pool},image={filled.name}"
        return tools.run(
            "qemu-img", "compare", "--object", f"secret,id=s,{secret}", "--image-opts",
            f"driver=file,filename={source}", f"{disk},encrypt.format=luks2,encrypt.key-secret=s",
            **options,
        )  # fmt: skip

    compare(f"file={passphrase_file}")
    assert "passphrase" in compare("data=wrong", status=2).err


def test_qemu_nbd_with_nbdcopy(owner, pool, cipher, source, tmp_path, passphrase_file):
    image = owner.format(pool.create(SIZE), "--cipher", cipher)
    # nbdcopy starts the server itself, and stops it when it is done.
    server = ["[", "qemu-nbd", "--format=raw", "--discard=unmap", f"rbd:{image}", "]"]
    owner.run("nbdcopy", "--flush", "--", source, *server)
    assert read_independently(image, passphrase_file).read() == source.read_bytes()
    copy = tmp_path / "copy.raw"
    owner.run("nbdcopy", "--", *server, copy)
    assert copy.read_bytes() == source.read_bytes()
