"""Runs the C and C++ programs of qa/abi, which link the plugin and need no preloading."""

import re

import pytest

from rig import BUILD
from rig.tools import PLUGIN


def check(tools, pool, suite, **variables):
    env = {"QA_POOL": pool.name, **variables}
    result = tools.stock(BUILD / "test/abi_check", f"--gtest_filter={suite}.*", env=env)
    assert re.search(r"PASSED  \] [1-9]", result.out)


@pytest.mark.parametrize("suite", ["Completions", "CApi", "CxxApi", "Formatting", "Horus", "Model"])
def test_suite(tools, pool, suite):
    check(tools, pool, suite)


def test_a_hole_does_not_overtake_a_write_that_leaves_the_writeback_cache(tools, pool):
    """In many runs, this seed zeroes a block while it is being written back to a new object."""
    env = {"QA_POOL": pool.name, "QA_SEED": 4, "QA_STEPS": 125}
    options = ["--gtest_filter=Model.Writeback/xts", "--gtest_repeat=8"]
    assert "PASSED  ] 1" in tools.stock(BUILD / "test/abi_check", *options, env=env).out


@pytest.mark.slow
@pytest.mark.parametrize("seed", [2, 3, 4])
def test_model_at_length(tools, new_pool, seed):
    check(tools, new_pool(), "Model", QA_SEED=seed, QA_STEPS=5000)


def test_the_plugin_exports_only_unversioned_functions(tools):
    lines = tools.stock("nm", "--dynamic", "--defined-only", PLUGIN).out.splitlines()
    assert len(lines) > 200
    assert [line for line in lines if not re.fullmatch(r"\w+ T (rbd_|_ZN6librbd)\w+", line)] == []
    dynamic = tools.stock("readelf", "--dynamic", PLUGIN).out
    assert "[librbd-horus.so.1]" in dynamic
    assert "[librbd.so.1]" in dynamic
