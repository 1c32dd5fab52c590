"""kill -9 of the tool in the middle of each change, before each of its messages to Ceph."""

from itertools import count

import pytest

from owning import (
    CHEAP,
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
def points(request):
    return count(FIRST, request.param)


def state(tools, image):
    return tools.horus("status", image, "--format", "json", status=None).json()["state"]


def test_format(pool, owner, tmp_path, points):
    seen = set()
    for point in points:
        image, key = pool.create(5 * MIB + 1), tmp_path / f"{point}.key"
        arguments = ["format", image, *CHEAP, "--recovery-key-out", key]
        if run_until_message(owner, point, *arguments):
            break
        forget_killed_clients(image)
        seen.add(found := state(owner, image))
        if found == "plain":
            key.unlink(missing_ok=True)
        if found != "ready":
            owner.horus(*arguments)
        status = owner.status(image)
        assert (status["size"], status["rescue_copy"]) == (5 * MIB + 1, "current")
        assert opens(owner, image, key)
    assert seen >= {"plain", "formatting"}


def test_passwd(pool, tools, tmp_path, points):
    current, other = secret(tmp_path, "one"), secret(tmp_path, "two")
    image = holder(tools, current).format(pool.create(MIB))
    holder(tools, current).write(image, 0, b"data")
    changed = set()
    for point in points:
        arguments = ["lockbox", "passwd", image, "--new-passphrase-file", other]
        if run_until_message(holder(tools, current), point, *arguments):
            break
        forget_killed_clients(image)
        assert rescue_copy(image.read_stored()).startswith("horus-header 1\n")
        changed.add(swapped := opens(tools, image, other))
        if swapped:
            current, other = other, current
        assert holder(tools, current).horus("decrypt", image, "-").data[:4] == b"data"
        tools.horus("header", "sync", image)
        with pytest.raises(Denied):
            keys_in(rescue_copy(image.read_stored()), other)
    assert changed == {False, True}


def test_restore(pool, owner, points):
    image = owner.format(pool.create(MIB))
    owner.write(image, 0, b"data")
    seen = set()
    for point in points:
        image.set_header(None)
        if run_until_message(owner, point, "header", "restore", image):
            break
        forget_killed_clients(image)
        seen.add(state(owner, image))
        owner.horus("header", "restore", image)
        assert owner.horus("decrypt", image, "-").data[:4] == b"data"
    assert seen == {"stripped", "ready"}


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
