"""kill -9 of the tool in the middle of each change, before each of its messages to Ceph."""

from itertools import count

import pytest

from owning import (
    BLOCK,
    CHEAP,
    blocks_open_to,
    forget_killed_clients,
    holder,
    keys_in,
    opens,
    run_until_message,
    secret,
)
from reader import Denied, rescue_copy
from rig import MIB

# The messages before this one only connect and open.
FIRST = 20


@pytest.fixture(params=[17, pytest.param(1, marks=pytest.mark.slow)], ids=["some", "all"])
def stride(request):
    return request.param


def outcomes(crash, stride, wanted):
    """What `crash(point)` returns at every `stride`th point, until it finishes and returns None.

    The number of messages varies from run to run, so a pass may leap over one of the `wanted`
    outcomes. Then further passes try the points in between.
    """
    seen = set()
    for attempt in range(17):
        for point in count(FIRST + 8 * attempt % stride, stride):
            if (outcome := crash(point)) is None:
                break
            seen.add(outcome)
        if seen >= wanted:
            break
    return seen


def state(tools, image):
    return tools.horus("status", image, "--format", "json", status=None).json()["state"]


def test_format(pool, owner, tmp_path, stride):
    def crash(point):
        image = pool.create(5 * MIB + 1)
        key = tmp_path / f"{image.name}.key"
        arguments = ["format", image, *CHEAP, "--recovery-key-out", key]
        if run_until_message(owner, point, *arguments):
            return None
        forget_killed_clients(image)
        found = state(owner, image)
        if found == "plain":
            key.unlink(missing_ok=True)
        if found != "ready":
            owner.horus(*arguments)
        status = owner.status(image)
        assert (status["size"], status["rescue_copy"]) == (5 * MIB + 1, "current")
        assert opens(owner, image, key)
        return found

    wanted = {"plain", "formatting"}
    assert outcomes(crash, stride, wanted) >= wanted


def test_passwd(pool, tools, tmp_path, stride):
    current, other = secret(tmp_path, "one"), secret(tmp_path, "two")
    image = holder(tools, current).format(pool.create(MIB))
    holder(tools, current).write(image, 0, b"data")

    def crash(point):
        nonlocal current, other
        arguments = ["lockbox", "passwd", image, "--new-passphrase-file", other]
        if run_until_message(holder(tools, current), point, *arguments):
            current, other = other, current
            return None
        forget_killed_clients(image)
        assert rescue_copy(image.read_stored()).startswith("horus-header 1\n")
        if swapped := opens(tools, image, other):
            current, other = other, current
        assert holder(tools, current).horus("decrypt", image, "-").data[:4] == b"data"
        tools.horus("header", "sync", image)
        with pytest.raises(Denied):
            keys_in(rescue_copy(image.read_stored()), other)
        return swapped

    wanted = {False, True}
    assert outcomes(crash, stride, wanted) == wanted


def test_restore(pool, owner, stride):
    image = owner.format(pool.create(MIB))
    owner.write(image, 0, b"data")

    def crash(point):
        image.set_header(None)
        if run_until_message(owner, point, "header", "restore", image):
            return None
        forget_killed_clients(image)
        found = state(owner, image)
        owner.horus("header", "restore", image)
        assert owner.horus("decrypt", image, "-").data[:4] == b"data"
        return found

    wanted = {"stripped", "ready"}
    assert outcomes(crash, stride, wanted) == wanted


@pytest.mark.slow
def test_erase(pool, owner):
    for point in count(FIRST):
        image = owner.format(pool.create(MIB))
        if not run_until_message(owner, point, "erase", image, "--yes"):
            forget_killed_clients(image)
            assert state(owner, image) in ("ready", "erased")
            owner.horus("erase", image, "--yes")
        else:
            break
        assert not any(image.read_stored())


@pytest.mark.slow
def test_clone(pool, owner):
    for point in count(FIRST, 7):
        parent, clone = owner.format(pool.create(MIB)), pool.image()
        owner.write(parent, 0, b"data")
        base = parent.snap("base")
        if run_until_message(owner, point, "clone", base, clone):
            break
        forget_killed_clients(parent)
        assert owner.horus("decrypt", parent, "-").data[:4] == b"data"
        found = owner.horus("status", clone, "--format", "json", status=None)
        # Killed inside librbd's own clone, which leaves the same debris as `rbd clone` would.
        if found.status != 0:
            continue
        forget_killed_clients(clone)
        owner.horus(*(["clone", base] if found.json()["state"] == "foreign" else ["adopt"]), clone)
        assert owner.horus("decrypt", clone, "-").data[:4] == b"data"
        assert owner.status(parent)["trees"][-1] not in owner.status(clone)["trees"]
        assert len(owner.status(parent)["trees"]) == 2


@pytest.mark.slow
def test_lockbox_remove(pool, owner, tmp_path):
    leaver = secret(tmp_path, "leaver")

    def crash(point):
        image = owner.format(pool.create(MIB))
        owner.horus("lockbox", "add", image, "--new-passphrase-file", leaver, *CHEAP)
        owner.write(image, 0, b"data")
        saved = keys_in(image.header(), leaver)
        arguments = ["lockbox", "remove", image, 2, "--yes"]
        if run_until_message(owner, point, *arguments):
            return None
        forget_killed_clients(image)
        assert owner.horus("decrypt", image, "-").data[:4] == b"data"
        kept = opens(owner, image, leaver)
        owner.horus(*(arguments if kept else ["header", "sync", image]))
        for text in image.header(), rescue_copy(image.read_stored()):
            with pytest.raises(Denied):
                keys_in(text, leaver)
        owner.write(image, BLOCK, b"later")
        assert blocks_open_to(saved, image) == [0]
        return kept

    wanted = {False, True}
    assert outcomes(crash, 5, wanted) == wanted


@pytest.mark.slow
def test_prune(pool, owner):
    image = owner.format(pool.create(MIB))
    owner.write(image, 0, b"past")
    past = image.snap("past")
    owner.horus("rekey", image)
    owner.write(image, 0, b"data")

    def trees():
        return [tree["id"] for tree in owner.status(image)["trees"]]

    def crash(point):
        owner.horus("rekey", image)
        before = trees()
        needed = [before[0], before[-1]]
        if run_until_message(owner, point, "prune", image, "--yes"):
            return None
        forget_killed_clients(image)
        found = trees()
        assert found in (before, needed)
        assert owner.horus("decrypt", image, "-").data[:4] == b"data"
        assert owner.horus("decrypt", past, "-").data[:4] == b"past"
        owner.horus(*(["header", "sync"] if found == needed else ["prune", "--yes"]), image)
        assert trees() == needed
        assert owner.status(image)["rescue_copy"] == "current"
        return found == needed

    wanted = {False, True}
    assert outcomes(crash, 5, wanted) == wanted


@pytest.mark.slow
@pytest.mark.parametrize("move", ["rename", "cp"])
def test_adopt(pool, site, move):
    owner = site.owner

    def crash(point):
        source, image = site.format(pool.create(MIB)), pool.image()
        owner.horus("grant", source, "node")
        owner.write(source, 0, b"data")
        uuid = owner.status(source)["uuid"]
        pool.cluster.rbd(move, source, image)
        if run_until_message(owner, point, "adopt", image):
            return None
        forget_killed_clients(image)
        found = state(owner, image)
        owner.horus(*(["adopt"] if found == "foreign" else ["header", "sync"]), image)
        status = owner.status(image)
        assert (status["state"], status["rescue_copy"]) == ("ready", "current")
        grants = owner.horus("grants", image, "--format", "json").json()["grants"]
        assert (status["uuid"] == uuid) == bool(grants) == (move == "rename")
        assert owner.horus("decrypt", image, "-").data[:4] == b"data"
        return found

    wanted = {"foreign", "ready"}
    assert outcomes(crash, 5, wanted) == wanted
