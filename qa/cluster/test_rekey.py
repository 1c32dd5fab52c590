"""rekey on an image that is in use, and with the tool or a writer killed or frozen."""

import os
import random
import signal
import time

import pytest

from reader import Header, rescue_copy
from rig import GIB, MIB, wait_for
from rig.evidence import read_independently
from rig.ledger import SECTOR, Writer, roster
from rig.tools import fio_command

BLOCK = 4096
DATA = os.urandom(4 * MIB + 100)


def sweeps(image):
    return [line[2] for line in Header.parse(image.header()).lines if line[0] == "sweep"]


def trees(image):
    return [tree.id for tree in Header.parse(image.header()).trees]


def trees_in_use(image, passphrase_file):
    reader = read_independently(image, passphrase_file)
    return {reader.tree_of(block) for block in reader.allocated()}


def rekey(owner, image, *arguments):
    return owner.horus("rekey", image, "--wait", "5m", "--format", "json", *arguments).json()


def start_slow_rekey(owner, image, rate):
    tool = owner.spawn_horus("rekey", image, "--rate", rate, "--wait", "5m")
    tool.wait_until(lambda: any("sweep on" in text for text in roster(image).values()), "the sweep")
    return tool


def test_rekey_moves_what_is_allocated_in_its_range_and_no_more(owner, pool, passphrase_file):
    image = owner.format(pool.create(16 * MIB + 100))
    owner.write(image, 12 * MIB, DATA)
    assert rekey(owner, image, "--range", "0..13M")["rewritten"] == MIB
    assert trees_in_use(image, passphrase_file) == set(trees(image))
    assert rekey(owner, image)["rewritten"] == 4 * MIB + BLOCK
    assert trees_in_use(image, passphrase_file) == {trees(image)[2]}
    reader = read_independently(image, passphrase_file)
    assert reader.allocated()[0] == 12 * MIB // BLOCK
    assert reader.read(12 * MIB) == DATA
    assert len(Header.parse(rescue_copy(image.read_stored())).trees) == 3


def test_a_huge_thin_image(owner, pool):
    image = owner.format(pool.create(1024 * GIB))
    for offset in 0, 1000 * GIB:
        owner.write(image, offset, DATA[:MIB])
    assert rekey(owner, image)["rewritten"] == 2 * MIB
    assert owner.read(image, 1000 * GIB, MIB) == DATA[:MIB]


def test_a_clone_rewrites_what_it_reads_from_its_parent(owner, pool, passphrase_file):
    image = owner.format(pool.create())
    owner.write(image, 0, DATA[: 2 * MIB])
    clone = pool.image()
    owner.horus("clone", image.snap("base", protect=True), clone)
    assert rekey(owner, clone)["rewritten"] == 2 * MIB
    assert trees_in_use(clone, passphrase_file) == {trees(clone)[-1]}
    assert owner.read(clone, 0, MIB) == DATA[:MIB]


def test_a_stopped_sweep_shows_and_resumes_and_a_snapshot_of_it_reads(owner, pool, passphrase_file):
    image = owner.format(pool.create())
    owner.write(image, 0, DATA)
    tool = start_slow_rekey(owner, image, "16K")
    tool.wait_until(lambda: len(trees_in_use(image, passphrase_file)) == 2, "the first block")
    middle = image.snap("middle")
    tool.signal(signal.SIGINT)
    tool.wait(6)
    assert roster(image) == {}
    (left,) = sweeps(image)
    done = int(left.split("..")[0])
    assert 0 < done < MIB
    assert len(trees_in_use(middle, passphrase_file)) == 2
    assert owner.read(middle, 0, len(DATA)) == DATA

    report = rekey(owner, image)
    assert report["resumed"]
    assert report["rewritten"] == 4 * MIB + BLOCK - done
    assert (len(trees(image)), sweeps(image)) == (2, [])
    assert trees_in_use(image, passphrase_file) == {trees(image)[1]}


def test_a_wider_rekey_does_not_stop_at_an_unfinished_one(owner, pool, passphrase_file):
    image = owner.format(pool.create())
    owner.write(image, 0, DATA)
    owner.horus("grant", image, "node", "--range", "0..1M")
    owner.horus("revoke", image, "node", "--no-sweep", status=6)
    assert rekey(owner, image)["resumed"]
    assert trees_in_use(image, passphrase_file) == {trees(image)[1]}

    # A client that left after the unfinished tree began has its keys, so that tree will not do.
    for name, leave in ("first", ["revoke", "--no-sweep"]), ("second", ["ungrant"]):
        owner.horus("grant", image, name, "--range", "0..1M")
        owner.horus(*leave, image, name, status=None)
    assert not rekey(owner, image)["resumed"]
    assert trees_in_use(image, passphrase_file) == {trees(image)[3]}


def test_rate_is_a_ceiling(owner, pool):
    image = owner.format(pool.create())
    owner.write(image, 0, DATA)
    began = time.monotonic()
    rekey(owner, image, "--rate", "2M")
    assert time.monotonic() - began >= 1.8


@pytest.mark.parametrize("rekeys", [3, pytest.param(40, marks=pytest.mark.slow)])
@pytest.mark.parametrize("writers", [1, 3], ids=["exclusive", "shared"])
def test_fio_verifies_through_rekeys(site, pool, writers, rekeys):
    site.start_kds()
    image = site.format(pool.create(shared=writers > 1))
    # Neighbours meet in the middle of a block.
    share = 2 * MIB + SECTOR
    jobs = [
        site.grant(image, f"node{n}").spawn(
            *fio_command(image, f"--offset={n * share}", f"--size={share}", "--iodepth=8"),
            *("--rw=randwrite", "--bsrange=512-16k", "--verify=crc32c", "--verify_fatal=1"),
            *("--loops=1000000", "--serialize_overlap=1", "--randrepeat=0"),
        )
        for n in range(writers)
    ]
    jobs[0].wait_until(lambda: len(roster(image)) == writers, "fio to write")
    rewritten = [rekey(site.owner, image)["rewritten"] for _ in range(rekeys)]
    # fio may overwrite every block before a sweep gets to it.
    jobs[0].wait_until(
        lambda: any(rewritten) or rekey(site.owner, image)["rewritten"], "a sweep that rewrites"
    )
    for job in jobs:
        assert job.running, job.log
        job.stop()
        assert "err= 0" in job.log
        assert "horus" not in job.log


def run_with_mishaps(owner, pool, passphrase_file, tmp_path, shared, mishaps):
    """Each mishap is called with a running tool and a running writer, a random time after the
    tool has begun, and says whether the writer lives on."""
    image = owner.format(pool.create(shared=shared))
    owner.write(image, 4 * MIB, DATA)
    writers = []
    alive = False
    for number, mishap in enumerate(mishaps):
        if not alive:
            offsets = range(len(writers) * SECTOR, 4 * MIB, 256 * 1024)
            writers.append(Writer(owner, image, tmp_path / str(number), offsets))
        writers[-1].wait_for_writes()
        sequence = Header.parse(image.header()).one("sequence")
        tool = owner.spawn_horus("rekey", image, "--rate", "8M", "--wait", "5m")
        wait_for(lambda s=sequence: Header.parse(image.header()).one("sequence") != s, "the rekey")
        time.sleep(random.Random(number).uniform(0, 0.6) * (number % 4 != 0))
        alive = mishap(tool, writers[-1])
        tool.wait(None)
        rekey(owner, image)
        assert sweeps(image) == []
        assert trees_in_use(image, passphrase_file) == {trees(image)[-1]}
    if alive:
        assert writers[-1].stop() == []
    data = owner.read(image)
    assert data[4 * MIB :].startswith(DATA)
    for writer in writers:
        writer.check(data)


def kill_tool(tool, _):
    tool.kill()
    return True


def kill_writer(tool, writer):
    writer.client.kill()
    tool.wait(0)
    return False


def pause_tool(tool, _):
    tool.signal(signal.SIGSTOP)
    time.sleep(0.5)
    tool.signal(signal.SIGCONT)
    tool.wait(0)
    return True


def pause_writer(tool, writer):
    writer.client.signal(signal.SIGSTOP)
    time.sleep(0.5)
    writer.client.signal(signal.SIGCONT)
    tool.wait(0)
    return True


def freeze_tool(tool, writer):
    """Until the writer has written each of its places anew, so what the tool has read is old."""
    tool.signal(signal.SIGSTOP)
    before = writer.acknowledged()
    wait_for(
        lambda: all(
            now > then + 1 for now, then in zip(writer.acknowledged(), before, strict=True)
        ),
        "the writer to pass the frozen tool",
    )
    tool.signal(signal.SIGCONT)
    assert tool.wait(None) in (0, 6), tool.log
    return True


def freeze_writer(_, writer):
    """Until its watch is gone. librbd may then break its exclusive lock, and blocklist it."""
    writer.client.signal(signal.SIGSTOP)
    time.sleep(40)
    writer.client.signal(signal.SIGCONT)
    assert all("undone" not in message for _, message in writer.stop())
    writer.client.kill()
    return False


QUICK = [kill_tool, kill_writer, pause_tool, pause_writer]


@pytest.mark.parametrize(
    ("shared", "mishaps"),
    [
        pytest.param(True, QUICK, id="shared-few"),
        pytest.param(True, [*QUICK, kill_tool] * 6, id="shared-many", marks=pytest.mark.slow),
        pytest.param(
            False,
            [kill_tool, kill_writer, pause_writer] * 3,
            id="exclusive",
            marks=pytest.mark.slow,
        ),
        pytest.param(True, [freeze_tool] * 4, id="shared-frozen-tool", marks=pytest.mark.slow),
        pytest.param(False, [freeze_tool] * 3, id="exclusive-frozen-tool", marks=pytest.mark.slow),
        pytest.param(True, [freeze_writer] * 2, id="frozen-writer", marks=pytest.mark.slow),
    ],
)
def test_no_mishap_loses_a_write(owner, pool, passphrase_file, tmp_path, shared, mishaps):
    run_with_mishaps(owner, pool, passphrase_file, tmp_path, shared, mishaps)


def test_a_client_that_keeps_the_exclusive_lock_leaves_the_rekey_unfinished(owner, pool):
    image = owner.format(pool.create())
    with owner.open(image) as disk:
        disk.client.run(f"{disk.variable}.lock_acquire(rbd.RBD_LOCK_MODE_EXCLUSIVE)")
        disk.write(DATA, 0)
        assert "exclusive lock" in owner.horus("rekey", image, status=6).err
        disk.write(DATA[:MIB], 0)
    assert rekey(owner, image)["rewritten"] == 3 * MIB + BLOCK
