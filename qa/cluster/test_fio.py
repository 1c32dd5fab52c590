"""Stock fio writes and verifies, and leaves only ciphertext in the pool."""

import pytest

from rig import MIB, Site
from rig.evidence import FIO_SECRET, SECRET, assert_only_ciphertext
from rig.tools import fio_command

# Each range starts just below the end of an object, and so crosses groups and objects.
WORKLOADS = {
    "512B": ["--bs=512", "--offset=3840k", "--size=512k"],
    "4K": ["--bs=4k", "--offset=3M", "--size=2M"],
    "1M": ["--bs=1M", "--size=32M"],
    "unaligned": ["--bsrange=512-70k", "--bs_unaligned", "--offset=1048577", "--size=6M"],
}


@pytest.fixture(scope="module")
def served_site(module_tools, tmp_path_factory):
    site = Site(module_tools, tmp_path_factory.mktemp("fio") / "site")
    site.start_kds()
    return site


@pytest.fixture(params=["passphrase", "kds"])
def new_disk(request, owner, served_site, cipher):
    """Formats an image in a pool, and returns it with the tools that open it."""

    def make(pool):
        image = pool.create(32 * MIB)
        if request.param == "passphrase":
            return owner.format(image, "--cipher", cipher), owner
        served_site.format(image, "--cipher", cipher)
        return image, served_site.grant(image, "node1")

    return make


@pytest.mark.parametrize("workload", WORKLOADS)
def test_verify_passes(new_disk, pool, workload):
    image, client = new_disk(pool)
    # fio cannot verify random unaligned writes, which may overlap.
    order = "--rw=write" if workload == "unaligned" else "--rw=randwrite"
    result = client.fio(
        image,
        order,
        "--iodepth=32",
        "--verify=crc32c",
        "--output-format=json",
        *WORKLOADS[workload],
    )
    job = result.json()["jobs"][0]
    assert job["error"] == 0
    assert job["read"]["io_bytes"] == job["write"]["io_bytes"] > 0


def test_no_object_holds_the_pattern(new_disk, new_pool):
    image, client = new_disk(new_pool())
    client.fio(
        image, "--rw=write", "--bsrange=512-256k", "--size=6M", "--iodepth=32", "--verify=pattern",
        FIO_SECRET,
    )  # fmt: skip
    assert_only_ciphertext(image.pool, at_least=5 * MIB)


def test_the_search_finds_the_pattern_in_a_plain_image(tools, pool):
    image = pool.create()
    tools.stock(*fio_command(image, "--rw=write", "--size=64k", "--verify=pattern", FIO_SECRET))
    assert any(SECRET in data for data in image.objects().values())
