"""Snapshot mirroring between two clusters, by a real rbd-mirror."""

import pytest

from owning import BLOCK, noise
from rig import MIB, Pool, Site, wait_for

PASS = "--bluestore_compression_algorithm="


def peer(first, second, token):
    for cluster, name in (first, "first"), (second, "second"):
        cluster.rbd("mirror", "pool", "enable", "rbd", "image", "--site-name", name)
    token.write_text(first.rbd("mirror", "pool", "peer", "bootstrap", "create", "rbd").out)
    second.rbd("mirror", "pool", "peer", "bootstrap", "import", "rbd", token)


def mirror(first, second, image):
    """Takes a mirror snapshot, and waits until the second site has all of it."""
    taken = int(first.rbd("mirror", "image", "snapshot", image, PASS).out.split()[-1])

    def arrived():
        listed = second.rbd("snap", "ls", "--all", image, "--format", "json", PASS, status=None)
        spaces = [snapshot["namespace"] for snapshot in listed.json()] if listed.status == 0 else []
        return any(space.get("primary_snap_id") == taken and space["complete"] for space in spaces)

    wait_for(arrived, "the mirror snapshot")


@pytest.mark.slow
def test_a_promoted_mirror_opens_by_passphrase_and_through_its_own_kds(
    new_cluster, owner, tools, tmp_path
):
    first, second = new_cluster(), new_cluster()
    peer(first, second, tmp_path / "token")
    home = Site(tools.using(**first.env), tmp_path / "home")
    away = Site(tools.using(**second.env), tmp_path / "away")
    with (away.directory / "owners.toml").open("a") as trusted:
        trusted.write((home.directory / "owners.toml").read_text().replace('"owner"', '"home"'))
    here = owner.using(**first.env, HORUS_IDENTITY=home.owner_pem)
    there = owner.using(**second.env)

    image = Pool(first, "rbd").create(8 * MIB)
    here.format(image, "--kds-key", home.kds_pub, "--kds-key", away.kds_pub, "--guard")
    here.write(image, 0, noise(1, MIB))
    first.rbd("mirror", "image", "enable", image, "snapshot", PASS)
    daemon = away.tools.spawn("rbd-mirror", "-f", "--id", "admin", PASS, plugin=False)
    mirror(first, second, image)

    # Changes of the header travel with the data.
    here.horus("grant", image, "node", "--range", "0..4M")
    here.horus("rekey", image)
    here.write(image, BLOCK, b"after the rekey")
    expected = here.read(image)
    mirror(first, second, image)
    copy = Pool(second, "rbd").image(image.name)
    assert "not primary" in there.horus("grant", copy, "other", status=1).err

    first.kill_osd()
    daemon.kill()
    away.tools.rbd("mirror", "image", "promote", "--force", copy)
    assert there.read(copy) == expected
    away.start_kds()
    node = away.client("node")
    node.write(copy, 2 * MIB, b"at the second site")
    assert node.read(copy, 0, MIB) == expected[:MIB]
    there.horus("rekey", copy)
    assert there.read(copy, 2 * MIB, 18) == b"at the second site"
    assert there.status(copy)["rescue_copy"] == "current"
