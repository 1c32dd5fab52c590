"""After each fault, every block is wholly old or wholly new, and nothing flushed is missing."""

import errno
import os
import signal
import sys

import pytest

import fault_workload
from fault_workload import IO_FAILED, Ledger
from rig import GCM, KIB, MIB, XTS, Cluster, wait_for

CACHES = {
    "off": "--rbd_cache=false",
    "writearound": "--rbd_cache_policy=writearound",
    "writeback": "--rbd_cache_policy=writeback --rbd_cache_max_dirty_age=0.01",
}


def variants(*default):
    """Every cipher with every cache. Only those named are in the default run."""
    return pytest.mark.parametrize(
        ("cipher", "cache"),
        [
            pytest.param(*pair, marks=[] if pair in default else [pytest.mark.slow])
            for pair in [(cipher, cache) for cipher in (GCM, XTS) for cache in CACHES]
        ],
    )


class Run:
    """The workload, well under way, on a new image of many small objects."""

    def __init__(self, owner, pool, directory, cipher, cache):
        self.owner = owner.using(**pool.cluster.env)
        self.image = self.owner.format(pool.create(2 * MIB, order=16), "--cipher", cipher)
        self.ledger = Ledger(directory / "ledger")
        writer = self.owner.using(CEPH_ARGS=f"{CACHES[cache]} --objecter_tick_interval=0.5")
        self.writer = writer.spawn(
            sys.executable, fault_workload.__file__, pool, self.image.name, self.ledger.path
        )
        self.await_progress()

    def await_progress(self):
        goal = self.ledger.flushes() + 5
        self.writer.wait_until(lambda: self.ledger.flushes() >= goal, "more flushes")

    def watchers(self):
        with self.image.open(read_only=True) as image:
            return list(image.watchers_list())

    def check(self):
        self.ledger.check(self.owner.read(self.image))
        report = self.owner.horus("verify", self.image, "--format", "json").json()
        assert report["damaged_blocks"] == 0 < report["good_blocks"]

    def finish(self):
        self.await_progress()
        assert self.writer.stop() == 0, self.writer.log
        self.check()


@pytest.fixture(scope="module")
def fragile_pool():
    """A pool in a cluster of its own, which tests may harm if they mend it again."""
    with Cluster.started(1) as private, private.pool() as pool:
        private.command("config set", who="osd", name="osd_client_watch_timeout", value="3")
        yield pool


@variants((GCM, "off"), (GCM, "writearound"), (GCM, "writeback"), (XTS, "writearound"))
def test_killed_client(owner, pool, tmp_path, cipher, cache):
    run = Run(owner, pool, tmp_path, cipher, cache)
    run.writer.kill()
    run.check()


def caching_client(owner, policy):
    """Its cache acknowledges early from the start, and writes nothing back for being old."""
    cache = f"--rbd_cache=true --rbd_cache_policy={policy} --rbd_cache_max_dirty_age=3600"
    return owner.using(CEPH_ARGS=f"{cache} --rbd_cache_writethrough_until_flush=false").client()


@pytest.mark.parametrize("policy", ["writearound", "writeback"])
def test_a_client_that_dies_as_its_flush_ends(owner, pool, policy):
    """These writes share blocks, so the flush finds most of them still waiting in the plugin."""
    image = owner.format(pool.create(2 * MIB, order=16), "--cipher", GCM)
    client = caching_client(owner, policy)
    disk = client.open(image).variable
    data = os.urandom(256 * KIB)
    client.send(
        f"""
        import os, signal
        writes = [
            {disk}.aio_write(data[at : at + 1000], at, lambda _: None)
            for at in range(0, len(data), 1000)
        ]
        flush = {disk}.aio_flush(lambda _: os.kill(os.getpid(), signal.SIGKILL))
        """,
        data=data,
    )
    client.wait(-signal.SIGKILL)
    assert owner.read(image, 0, len(data)) == data


def test_a_flush_does_not_end_before_the_osd_has_the_data(owner, fragile_pool):
    cluster = fragile_pool.cluster
    owner = owner.using(**cluster.env)
    image = owner.format(fragile_pool.create(2 * MIB, shared=True))
    client = caching_client(owner, "writeback")
    with client.open(image) as disk:
        disk.write(b"c" * 4096, 0)
        cluster.command("osd pause")
        try:
            client.run(f"""
                import threading
                cluster.wait_for_latest_osdmap()
                flushed = threading.Event()
                write = {disk.variable}.aio_write(b"d" * 4096, 0, lambda _: None)
                flush = {disk.variable}.aio_flush(lambda _: flushed.set())
            """)
            assert not client.run("flushed.wait(0.5)")
        finally:
            cluster.command("osd unpause")
        client.wait_until(lambda: client.run("flushed.is_set()"), "the flush")
        assert client.run("write.get_return_value(), flush.get_return_value()") == (0, 0)
        assert owner.read(image, 0, 4096) == b"d" * 4096


@variants((GCM, "writearound"), (XTS, "off"))
def test_blocklisted_client_is_told(owner, pool, tmp_path, cipher, cache):
    run = Run(owner, pool, tmp_path, cipher, cache)
    [address] = {watcher["addr"] for watcher in run.watchers()}
    pool.cluster.command("osd blocklist", blocklistop="add", addr=address, expire=600.0)
    run.writer.wait(IO_FAILED)
    assert f"errno {errno.ESHUTDOWN}" in run.writer.log
    run.check()


@variants((GCM, "writearound"))
def test_osd_is_killed_and_restarted(owner, fragile_pool, tmp_path, cipher, cache):
    run = Run(owner, fragile_pool, tmp_path, cipher, cache)
    fragile_pool.cluster.kill_osd()
    fragile_pool.cluster.start_osd()
    run.finish()


@variants()
def test_client_and_osd_die_together(owner, fragile_pool, tmp_path, cipher, cache):
    run = Run(owner, fragile_pool, tmp_path, cipher, cache)
    fragile_pool.cluster.kill_osd()
    run.writer.kill()
    fragile_pool.cluster.start_osd()
    run.check()


@variants((GCM, "writearound"))
def test_lost_watch(owner, fragile_pool, tmp_path, cipher, cache):
    run = Run(owner, fragile_pool, tmp_path, cipher, cache)
    run.writer.signal(signal.SIGSTOP)
    wait_for(lambda: not run.watchers(), "the watch to lapse")
    run.writer.signal(signal.SIGCONT)
    run.writer.wait_until(run.watchers, "a new watch")
    run.await_progress()
    if cipher == GCM:
        # This needs the writer to hear of a new tree, and to do the sweep.
        wait_for(lambda: run.owner.horus("rekey", run.image, status=None).status == 0, "a rekey")
    run.finish()


@variants((GCM, "writearound"))
def test_full_pool_holds_writes_back(owner, fragile_pool, tmp_path, cipher, cache):
    cluster = fragile_pool.cluster

    def full():
        return all("full" in pool["flags_names"] for pool in cluster.command("osd dump")["pools"])

    def set_ratios(ratio):
        for kind in "nearfull", "backfillfull", "full":
            cluster.command(f"osd set-{kind}-ratio", ratio=ratio)

    run = Run(owner, fragile_pool, tmp_path, cipher, cache)
    try:
        set_ratios(0.001)
        wait_for(full, "the pool to be full")
        assert run.writer.running, run.writer.log
    finally:
        set_ratios(0.95)
    run.finish()


def test_the_check_sees_a_lost_write(owner, pool, tmp_path):
    run = Run(owner, pool, tmp_path, GCM, "off")
    run.finish()
    owner.write(run.image, 0, bytes(512 * KIB))
    with pytest.raises(AssertionError, match="torn or stale"):
        run.check()
