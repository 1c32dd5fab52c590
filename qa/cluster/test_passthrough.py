"""Plain and LUKS images behave the same with and without the plugin."""

import pytest

from rig import MIB, wait_for
from rig.evidence import SECRET

EXERCISE = """
    def outcome(call, *arguments):
        try:
            return call(*arguments)
        except (rbd.Error, KeyError) as error:
            return type(error).__name__

    def extents(image):
        found = []
        image.diff_iterate(0, image.size(), None, lambda *extent: found.append(extent))
        return found

    seen = [outcome(call, *arguments) for call, *arguments in (
        (disk.size,),
        (disk.write, secret * 1024, 4096),
        (disk.write, secret, 5000),
        (disk.flush,),
        (disk.read, 4096, 16384),
        (disk.discard, 1 << 20, 1 << 20),
        (disk.read, disk.size() + 4096, 4096),
        (disk.write, secret, disk.size() + 4096),
        (disk.metadata_set, "colour", "blue"),
        (lambda: list(disk.metadata_list()),),
        (disk.metadata_get, "absent"),
        (disk.create_snap, "before"),
        (disk.resize, 40 << 20),
        (disk.size,),
        (extents, disk),
        (disk.set_snap, "before"),
        (disk.read, 4096, 16384),
        (disk.write, secret, 0),
    )]
    disk.close()
"""


def exercise(client, image, luks):
    disk = client.open(image)
    if luks is not None:
        disk.encryption_load(luks, "passphrase")
    client.run(f"disk = {disk.variable}")
    client.run(EXERCISE, secret=SECRET)
    return client.run("seen")


@pytest.mark.parametrize(
    "luks",
    [None, pytest.param(0, marks=pytest.mark.slow), pytest.param(1, marks=pytest.mark.slow)],
    ids=["plain", "luks1", "luks2"],
)
def test_every_call_has_the_same_outcome(tools, pool, luks):
    image = pool.create(32 * MIB)
    if luks is not None:
        with tools.open(image) as disk:
            disk.encryption_format(luks, "passphrase")
    twin = pool.image()
    pool.cluster.rbd("cp", image, twin)

    with_plugin, without = tools.client(), tools.client(plugin=False)
    seen = exercise(with_plugin, image, luks)
    assert seen == exercise(without, twin, luks)
    assert SECRET * 10 in seen[4]
    assert "horus" not in with_plugin.log
    stored = image.read_stored()
    assert stored == twin.read_stored()
    assert (SECRET in stored) == (luks is None)


def test_luks_made_by_qemu_reads_the_same(tools, pool, tmp_path):
    """QEMU can make the key derivation cheap, which librbd cannot."""
    secret = ["--object", "secret,id=s,data=passphrase"]
    source = tmp_path / "luks"
    options = ["-f", "luks", "-o", "key-secret=s,iter-time=10"]

    def create():
        # QEMU gives up if its trial of the derivation ends within one tick of the CPU clock.
        made = tools.stock("qemu-img", "create", *secret, *options, source, "16M", status=None)
        assert made.status == 0 or "accurate CPU usage" in made.err, made.err
        return made.status == 0

    wait_for(create, "QEMU to make a LUKS file")
    image, twin = pool.image(), pool.image()
    for each in image, twin:
        # Ceph 18 wants the data to start at an object, and QEMU aligns it only to 4 KiB.
        pool.cluster.rbd("import", "--object-size", "4K", source, each)
    seen = exercise(tools.client(), image, luks=0)
    assert seen == exercise(tools.client(plugin=False), twin, luks=0)
    assert SECRET * 10 in seen[4]
    assert image.read_stored() == twin.read_stored()
