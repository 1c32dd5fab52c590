"""librbd's caches that hold data for reading, or beyond a flush, beside other clients' changes."""

import errno

import pytest

from rig import MIB, ClientError

BLOCK = 4096
SIZE = 4 * MIB
DATA = b"d" * SIZE


@pytest.fixture
def image(pool, owner):
    made = owner.format(pool.create(SIZE, shared=True))
    owner.write(made, 0, DATA)
    return made


@pytest.fixture
def caching(owner):
    return owner.using(CEPH_ARGS="--rbd_cache=true --rbd_cache_policy=writeback")


def test_readahead_does_not_join_two_versions_of_a_block(owner, caching, image):
    with caching.client().open(image) as disk:
        for block in range(120):
            disk.read(block * BLOCK, BLOCK)
        owner.horus("rekey", image)
        assert disk.read(0, SIZE) == DATA


def test_blocks_that_were_cached_under_a_pruned_tree_are_read_again(owner, caching, image):
    with caching.client().open(image) as disk:
        assert disk.read(0, SIZE) == DATA
        owner.horus("rekey", image)
        owner.horus("prune", image, "--yes")
        assert len(owner.status(image)["trees"]) == 1
        assert disk.read(0, SIZE) == DATA


# Debian's librbd lacks that plugin, and could not open the image, so the setting comes afterwards.
def test_no_write_goes_into_a_persistent_write_log(pool, owner):
    image = owner.format(pool.create(SIZE))
    owner.write(image, 0, DATA[:BLOCK])
    settings = {"rbd_persistent_cache_mode": "ssd", "rbd_plugins": "pwl_cache"}
    with owner.client().open(image) as disk:
        for name, value in settings.items():
            pool.cluster.rbd("config", "image", "set", image, name, value)
        with pytest.raises(ClientError, match="persistent write log") as refused:
            disk.write(b"w" * BLOCK, 0)
        assert refused.value.errno == errno.EROFS
        assert disk.read(0, BLOCK) == DATA[:BLOCK]
