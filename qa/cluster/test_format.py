"""format, status and list."""

import re
import stat

import pytest
import rbd

from owning import CHEAP, fingerprint, holder, noise, opens, secret
from reader import rescue_copy
from rig import GCM, MIB


@pytest.mark.parametrize("size", [0, 4097, 16 * MIB + 511])
def test_the_usable_size_stays(pool, owner, cipher, size):
    image = owner.format(pool.create(size), "--cipher", cipher, "--tree", "1G,4M,64K,4K")
    status = owner.using(HORUS_PASSPHRASE_FILE=None).status(image)
    assert (status["state"], status["size"], status["cipher"]) == ("ready", size, cipher)
    assert [tree["spans"] for tree in status["trees"]] == ["1G,4M,64K,4K"]
    assert [box["kind"] for box in status["lockboxes"]] == ["passphrase"]
    assert f"uuid {status['uuid']}\n" in image.header()
    assert f"sequence {status['sequence']}\n" in image.header()
    assert rescue_copy(image.read_stored()) == image.header()


def test_each_credential_opens_the_image_alone(pool, owner, site, passphrase_file, tmp_path):
    key = tmp_path / "recovery.key"
    image = pool.create()
    options = ["--identity", site.owner_pem, "--passphrase-file", passphrase_file]
    said = owner.horus("format", image, *CHEAP, *options, "--recovery-key-out", key).text
    assert re.fullmatch(r"([0-9A-HJKMNP-TV-Z]{4}-){7}[0-9A-HJKMNP-TV-Z]{4}\n", key.read_text())
    assert key.read_text().strip() not in said
    assert stat.S_IMODE(key.stat().st_mode) == 0o600

    owner.write(image, 5000, b"mine")
    for credential in passphrase_file, key, site.owner_pem:
        assert holder(owner, credential).read(image, 5000, 4) == b"mine"
    assert not opens(owner, image, secret(tmp_path, "wrong"))


def with_data(pool, owner):
    image = pool.create()
    image.write_stored(9 * MIB + 1, b"\1")
    return image


def with_luks(pool, owner):
    image = pool.create(32 * MIB)
    image.write_stored(0, b"LUKS\xba\xbe\0\2")
    return image


def journaled(pool, owner):
    return pool.create(features=rbd.RBD_FEATURE_EXCLUSIVE_LOCK | rbd.RBD_FEATURE_JOURNALING)


def plain_clone(pool, owner):
    clone = pool.image()
    pool.cluster.rbd("clone", pool.create().snap("base", protect=True), clone)
    return clone


def with_snapshot(pool, owner):
    image = pool.create()
    image.snap("before")
    return image


def stripped(pool, owner):
    image = owner.format(pool.create())
    image.set_header(None)
    return image


def in_use(pool, owner):
    image = pool.create()
    owner.client(plugin=False).open(image)
    return image


@pytest.mark.parametrize(
    ("make", "status", "reason"),
    [
        (with_data, 1, "holds data"),
        (lambda pool, owner: owner.format(pool.create()), 1, "already a Horus image"),
        (with_luks, 1, "LUKS"),
        (journaled, 1, "journaled"),
        (in_use, 6, "in use by client."),
        (plain_clone, 1, "is a clone of"),
        (with_snapshot, 1, "snapshot before"),
        (stripped, 1, "header restore"),
        (lambda pool, owner: pool.create(order=12), 1, "straddle"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_refusal_says_why_and_changes_nothing(pool, owner, tmp_path, make, status, reason):
    image = make(pool, owner)
    before = fingerprint(image)
    key = tmp_path / "recovery.key"
    refused = owner.horus("format", image, *CHEAP, "--recovery-key-out", key, status=status)
    assert reason in refused.err
    assert str(image) in refused.err
    assert fingerprint(image) == before
    assert not key.exists()


def test_bad_options_change_nothing(pool, owner, tools, site, tmp_path):
    image = pool.create()
    before = fingerprint(image)
    precious = secret(tmp_path, "precious")
    for options, reason in [
        (["--kds-key", site.kds_pub], "--identity"),
        (["--cipher", "rot13"], GCM),
        (["--recovery-key-out", precious], "name a new file"),
        (["--recovery-key-out", "-"], "needs a file"),
    ]:
        assert reason in owner.horus("format", image, *CHEAP, *options, status=2).err
    assert "4G" in owner.horus("format", image, "--pbkdf-memory", "1T", status=2).err
    assert "--passphrase-file" in tools.horus("format", image, status=3).err
    assert fingerprint(image) == before
    assert "precious" in precious.read_text()


def test_a_thick_provisioned_image_counts_as_empty(pool, owner):
    image = pool.create(8 * MIB)
    image.write_stored(0, bytes(8 * MIB))
    assert owner.read(owner.format(image)) == bytes(8 * MIB)


def test_status_and_list_name_every_state(new_pool, owner, tools):
    pool = new_pool()
    images = {
        name: owner.format(pool.create(name=name))
        for name in ("ready", "damaged", "stripped", "erased", "too-new")
    }
    images["plain"] = pool.create(name="plain")
    images["foreign"] = pool.image("foreign")
    pool.cluster.rbd("cp", images["ready"], images["foreign"])
    images["damaged"].set_header(images["damaged"].header().replace("sequence 2", "sequence 3"))
    images["too-new"].set_header("horus-header 2\n")
    images["stripped"].set_header(None)
    tools.horus("erase", images["erased"], "--yes")

    failing = {"damaged": 4, "stripped": 4, "plain": 1, "too-new": 1}
    for state, image in images.items():
        result = tools.horus("status", image, "--format", "json", status=failing.get(state, 0))
        assert result.json()["state"] == state
    assert "rbd-horus adopt" in tools.horus("status", images["foreign"]).out

    listed = tools.horus("list", pool, "--format", "json").json()
    assert [row["name"] for row in listed] == ["damaged", "foreign", "ready", "too-new"]
    assert all(row["state"] == row["name"] for row in listed)


def test_status_shows_a_snapshot_and_an_unfinished_sweep(pool, site, tools):
    image = site.format(pool.create(8 * MIB))
    snapshot = image.snap("small")
    with site.owner.open(image) as disk:
        disk.resize(12 * MIB)
        disk.write(noise(1, 8192), 0)
    assert (tools.status(snapshot)["size"], tools.status(image)["size"]) == (8 * MIB, 12 * MIB)

    site.owner.horus("grant", image, "node", "--range", "0..4M")
    site.owner.horus("revoke", image, "node", "--no-sweep", status=6)
    status = tools.status(image)
    assert [sweep["unfinished"] for sweep in status["sweeps"]] == [[{"start": 0, "end": 4 * MIB}]]
    assert "rekey" in status["advice"]
