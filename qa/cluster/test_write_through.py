"""Until the caller flushes, librbd's caches acknowledge nothing early, whatever the plugin does."""

import pytest

BLOCK = 4096
UNTIL_FLUSH = "rbd_cache_writethrough_until_flush"


def open_after_own_flush(owner, image, options):
    """The first partial write makes the plugin flush."""
    cached = owner.using(CEPH_ARGS=f"--rbd_cache=true --{UNTIL_FLUSH}=true {options}")
    disk = cached.client().open(image)
    disk.write(b"a" * 4 * BLOCK, 0)
    disk.write(b"b" * 512, 0)
    return disk


@pytest.mark.parametrize("caching", ["not yet", "after a flush", "by the image's setting"])
def test_a_write_stays_in_the_cache_only_if_the_caller_allows(owner, pool, caching):
    image = owner.format(pool.create(shared=True))
    if caching == "by the image's setting":
        pool.cluster.rbd("config", "image", "set", image, UNTIL_FLUSH, "false")
    options = "--rbd_cache_policy=writeback --rbd_cache_max_dirty_age=3600"
    with open_after_own_flush(owner, image, options) as disk:
        if caching == "after a flush":
            disk.flush()
        disk.write(b"c" * BLOCK, BLOCK)
        stored = owner.read(image, BLOCK, BLOCK)
        assert stored == (b"c" if caching == "not yet" else b"a") * BLOCK


def test_settings_that_change_after_the_open_do_not_hide_its_cache(owner, pool):
    image = owner.format(pool.create(shared=True))
    options = "--rbd_cache=true --rbd_cache_policy=writeback --rbd_cache_max_dirty_age=3600"
    client = owner.using(CEPH_ARGS=options).client()
    client.run(f"""
        disk = rbd.Image({client.ioctx(pool)}, {image.name!r})
        cluster.conf_set("rbd_cache", "false")
        disk.metadata_set("conf_rbd_cache", "false")
        disk.write(b"a" * 512, 0)
        disk.write(b"c" * {BLOCK}, {BLOCK})
    """)
    assert owner.read(image, BLOCK, BLOCK) == b"c" * BLOCK


def test_nothing_is_acknowledged_while_the_osd_is_down(owner, new_cluster):
    private = new_cluster()
    owner = owner.using(**private.env)
    with private.pool() as pool:
        image = owner.format(pool.create(shared=True))
        disk = open_after_own_flush(owner, image, "--rbd_cache_policy=writearound")
        private.kill_osd()
        disk.client.run(f"""
            import threading
            written, discarded = threading.Event(), threading.Event()
            requests = [
                {disk.variable}.aio_discard({3 * BLOCK}, {BLOCK}, lambda _: discarded.set()),
                {disk.variable}.aio_write(b"c" * {BLOCK}, {BLOCK}, lambda _: written.set()),
            ]
        """)
        assert disk.client.run("written.wait(1), discarded.is_set()") == (False, False)
        disk.client.kill()
