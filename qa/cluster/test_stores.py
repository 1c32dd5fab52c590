"""Ceph keeps the promises that the fake stores of the unit tests make."""

import pytest

from rig import BUILD


@pytest.mark.parametrize("cache", ["--rbd_cache=false", "--rbd_cache_policy=writeback"])
def test_real_stores_pass_the_contract(tools, pool, cache):
    options = f"{cache} --rbd_cache_writethrough_until_flush=false"
    ran = tools.stock(BUILD / "test/stores_test", env={"QA_POOL": pool, "CEPH_ARGS": options})
    assert "OK ] Stores/StoreContract.ASwapNeedsTheCurrentHeader/ceph" in ran.out
