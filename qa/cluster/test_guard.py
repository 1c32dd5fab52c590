"""The guard against librbd without the plugin. It leans on undocumented behaviour of Ceph."""

import pytest

from rig import MIB

PASS = "--bluestore_compression_algorithm="


def stock_opens(tools, image, env=None):
    """Whether stock rbd and stock qemu-img do, which must agree."""
    commands = [["/usr/bin/rbd", "info", image], ["qemu-img", "info", f"rbd:{image}"]]
    outcomes = {tools.stock(*command, env=env, status=None).status == 0 for command in commands}
    assert len(outcomes) == 1
    return outcomes.pop()


def test_only_the_plugin_opens_a_guarded_image(pool, owner, tools):
    image = owner.format(pool.create(4 * MIB), "--guard")
    assert tools.status(image)["guard"]
    assert not stock_opens(tools, image)
    owner.write(image, 0, b"data")
    assert "4 MiB" in owner.run("qemu-img", "info", f"rbd:{image}").out
    assert tools.rbd("export", image, "-").data.startswith(b"HORUSRC1")
    # As the manual lets rbd-mirror and the manager through.
    pool.cluster.rbd("info", image, PASS)

    tools.horus("guard", "off", image)
    assert stock_opens(tools, image)
    tools.horus("guard", "on", image)
    assert not stock_opens(tools, image)
    tools.rbd("rm", image)


def test_clones_inherit_it(pool, owner, tools):
    image, clone = owner.format(pool.create(4 * MIB), "--guard"), pool.image()
    tools.rbd("snap", "create", image.at("base"))
    owner.horus("clone", image.at("base"), clone)
    assert not stock_opens(tools, clone)
    assert owner.read(clone, 0, 1) == b"\0"


@pytest.mark.parametrize("state", ["damaged", "stripped", "erased", "locked"])
def test_guard_off_always_works(pool, owner, tools, state):
    image = owner.format(pool.create(4 * MIB))
    disk = owner.client().open(image)
    tools.horus("guard", "on", image)
    if state == "locked":
        disk.write(b"x", 0)
        disk.client.kill()
    else:
        disk.close()
    if state == "damaged":
        pool.cluster.rbd("image-meta", "set", image, "horus.header", "noise", PASS)
    if state == "stripped":
        pool.cluster.rbd("image-meta", "remove", image, "horus.header", PASS)
    if state == "erased":
        tools.horus("erase", image, "--yes")
    pool.cluster.rbd("info", image, status=38)
    tools.horus("guard", "off", image)
    pool.cluster.rbd("info", image)


def test_the_images_own_plugins_survive(pool, owner, tools):
    image = owner.format(pool.create(4 * MIB))
    # Debian's librbd comes with no plugin, so this names none by way of an empty option.
    plugins = "$rbd_default_data_pool"
    pool.cluster.rbd("image-meta", "set", image, "conf_rbd_plugins", plugins)
    tools.horus("guard", "on", image)
    assert not stock_opens(tools, image)
    owner.write(image, 0, b"data")
    tools.horus("guard", "off", image)
    assert pool.cluster.rbd("image-meta", "get", image, "conf_rbd_plugins").out.strip() == plugins


def test_a_plain_image_gets_no_guard(pool, tools):
    image = pool.create()
    assert "not a Horus image" in tools.horus("guard", "on", image, status=None).err
    pool.cluster.rbd("info", image)
