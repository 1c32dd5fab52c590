"""The largest images and policies work, and what is past a limit is refused in bounded memory."""

import os
import re
from pathlib import Path

import pytest
import rbd

from owning import BLOCK, CHEAP, fingerprint, noise, secret, with_peak_memory
from rig import GIB, KIB, MIB, ClientError

PIB = GIB << 20
ARGON2_BYTES = 256 * MIB
REFUSAL_BYTES = 192 * MIB


def written(path, content):
    path.touch(0o600)
    path.write_text(content)
    return path


def grant_rows(count, name="node{}"):
    """One block for each client."""
    return "".join(f"{name.format(n)},{n * BLOCK},{(n + 1) * BLOCK}\n" for n in range(count))


def test_disks_opened_at_once_do_not_add_up_their_argon2_memory(pool, owner):
    turns = min(max(os.cpu_count() // 4, 1), 8)  # as take_turn() in argon2.cc
    images = [pool.create(MIB) for _ in range(turns + 3)]
    for image in images:
        owner.horus("format", image)
    client = owner.client()

    def peak():
        status = Path(f"/proc/{client.pid}/status").read_text()
        return int(re.search(r"VmHWM:\s*(\d+)", status)[1]) * KIB

    ioctx = client.ioctx(pool)
    before = peak()
    client.run(
        f"""
        from concurrent.futures import ThreadPoolExecutor
        from threading import Barrier

        def first_byte(name, together=Barrier(len(names))):
            together.wait()
            with rbd.Image({ioctx}, name) as image:
                return image.read(0, 1)

        with ThreadPoolExecutor(len(names)) as threads:
            found = list(threads.map(first_byte, names))
        """,
        names=[image.name for image in images],
    )
    assert client.run("found") == [b"\0"] * len(images)
    assert ARGON2_BYTES / 2 < peak() - before < (turns + 1) * ARGON2_BYTES


def test_the_last_block_of_a_pebibyte(new_pool, site):
    # RBD's object map ends below this size. Removing the image would visit every object.
    image = site.format(new_pool().create(PIB, shared=True))
    site.start_kds()
    last, data = PIB - BLOCK, noise(1, BLOCK)
    site.grant(image, "whole").write(image, last, data)
    narrow = site.grant(image, "narrow", "--range", f"{last}B..1P")
    with narrow.open(image, read_only=True) as disk:
        assert disk.size() == PIB
        assert disk.read(last, BLOCK) == data
        with pytest.raises(ClientError):
            disk.read(last - BLOCK, BLOCK)


@pytest.mark.parametrize("layout", ["default", "striped", "data pool and namespace"])
def test_format_finds_one_byte_in_a_pebibyte(new_pool, owner, layout):
    pool, options = new_pool(), {}
    if layout == "striped":
        options = {"stripe_unit": 64 * KIB, "stripe_count": 5}
    elif layout != "default":
        pool, options = pool.new_namespace(), {"data_pool": new_pool().name}
    features = rbd.RBD_FEATURE_LAYERING | (rbd.RBD_FEATURE_STRIPINGV2 if layout == "striped" else 0)
    for offset in PIB // 3, PIB - 1:
        image = pool.create(PIB, features=features, **options)
        image.write_stored(offset, b"x")
        assert "holds data" in owner.horus("format", image, *CHEAP, status=1).err
    image.write_stored(offset, b"\0")
    owner.format(image)


def test_ten_thousand_grants(pool, site, tmp_path):
    image = site.format(pool.create(10_000 * BLOCK, shared=True))
    site.owner.horus("grant", image, "--file", written(tmp_path / "all.csv", grant_rows(10_000)))
    listed = site.owner.horus("grants", image, "--format", "json").json()["grants"]
    assert sorted(grant["client"] for grant in listed) == sorted(f"node{n}" for n in range(10_000))

    site.start_kds()
    for n in 0, 9_999:
        with site.client(f"node{n}").open(image) as disk:
            disk.write(noise(n, BLOCK), n * BLOCK)
            assert disk.read(n * BLOCK, BLOCK) == noise(n, BLOCK)
            with pytest.raises(ClientError):
                disk.read(5_000 * BLOCK, BLOCK)


def check_refusal(tools, image, arguments, limit):
    before = fingerprint(image)
    result, peak = with_peak_memory(tools, *arguments, status=2)
    assert limit in result.err
    assert fingerprint(image) == before
    assert peak < REFUSAL_BYTES


LEVELS = ",".join(f"{4 << level}K" for level in reversed(range(17)))
PEM_BLOCK = "-----BEGIN CERTIFICATE-----\nAAAA\n-----END CERTIFICATE-----\n"
GRANTS = "grant {image} --file {file}"
PEM = "format {plain} --recipient {file}"
PASSPHRASE = "lockbox add {image} --new-passphrase-file {file}"
SETTINGS = "grant {image} node"

# The command; what its file holds, or None for /dev/zero; and how the message names the limit.
PAST_A_LIMIT = {
    "tree levels": (f"format {{plain}} --tree {LEVELS}", None, "at most 16 levels"),
    "argon2 memory": ("format {plain} --pbkdf-memory 4194305K", None, "to 4G"),
    "ranks": ("grant {image} r{{}} --ranks 16777217 --chunk 4K", None, "16777216"),
    "grants": (GRANTS, lambda: grant_rows(20_001), "at most 20000 grants"),
    "header": (GRANTS, lambda: grant_rows(5_500, "{:x>255}"), "limit of 2000000"),
    "grant rows": (GRANTS, lambda: "node,0,4096\n" * 200_001, "limit is 200000 rows"),
    "grant file": (GRANTS, lambda: "\n" * (16 * MIB + 1), "limit of 16M"),
    "endless grant file": (GRANTS, None, "limit of 16M"),
    "pem blocks": (PEM, lambda: PEM_BLOCK * 1025, "limit is 1024 blocks"),
    "pem file": (PEM, lambda: "\n" * (4 * MIB + 1), "limit of 4M"),
    "endless pem file": (PEM, None, "limit of 4M"),
    "passphrase file": (PASSPHRASE, lambda: "x" * (8 * MIB + 1), "limit of 8M"),
    "endless passphrase file": (PASSPHRASE, None, "limit of 8M"),
    "settings file": (SETTINGS, lambda: "\n" * (MIB + 1), "limit of 1M"),
    "endless settings file": (SETTINGS, None, "limit of 1M"),
}


@pytest.fixture(scope="module")
def formatted(pool, module_tools, passphrase_file):
    return module_tools.using(HORUS_PASSPHRASE_FILE=passphrase_file).format(pool.create(GIB))


@pytest.mark.parametrize(("command", "content", "limit"), PAST_A_LIMIT.values(), ids=PAST_A_LIMIT)
def test_past_a_limit(pool, owner, formatted, tmp_path, command, content, limit):
    file = written(tmp_path / "input", content()) if content else "/dev/zero"
    image = pool.create(MIB) if "{plain}" in command else formatted
    arguments = [word.format(image=image, plain=image, file=file) for word in command.split()]
    tools = owner.using(HORUS_PBKDF_MEMORY="1M", HORUS_CONF=file if command == SETTINGS else None)
    check_refusal(tools, image, arguments, limit)


def test_a_ninth_passphrase(pool, owner, tmp_path):
    image = owner.format(pool.create(MIB))
    add = ["lockbox", "add", image, *CHEAP, "--new-passphrase-file"]
    for n in range(7):
        owner.horus(*add, secret(tmp_path, f"number-{n}"))
    check_refusal(owner, image, [*add, secret(tmp_path, "ninth")], "8 of them with a passphrase")


@pytest.mark.slow
def test_a_sixty_fifth_lockbox(pool, site):
    recipients = []
    for n in range(64):
        site.client(f"owner{n}", "--owner")
        recipients.append(f"--recipient={site.directory}/owner{n}.pub")
    image = site.owner.format(pool.create(MIB), *recipients[1:])
    assert len(site.owner.status(image)["lockboxes"]) == 64
    add = ["lockbox", "add", image, recipients[0]]
    check_refusal(site.owner, image, add, "at most 64 lockboxes")
