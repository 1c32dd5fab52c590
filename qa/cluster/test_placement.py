"""Least cephx caps, namespaces, erasure-coded data pools and unusual striping."""

import os
import random

import pytest

from rig import KIB, MIB, Pool
from rig.evidence import read_independently

SIZE = 12 * MIB


def exercise(tools, image):
    """Writes and zeroes at random, checks what reads back, and returns the contents."""
    choose = random.Random(1)
    contents = bytearray(SIZE)
    with tools.open(image) as disk:
        for step in range(40):
            length = choose.choice([1, 512, 4096, 70 * KIB, 600 * KIB])
            offset = choose.randrange(SIZE - length)
            if step % 4 == 3:
                contents[offset : offset + length] = bytes(length)
                disk.write_zeroes(offset, length)
            else:
                contents[offset : offset + length] = data = os.urandom(length)
                disk.write(data, offset)
    assert tools.read(image) == contents
    return contents


def test_a_client_with_profile_rbd_in_a_namespace(site, pool, cipher):
    space = pool.new_namespace()
    caps = pool.cluster.user("profile rbd", f"profile rbd pool={pool} namespace={space.namespace}")
    site.start_kds()
    image = space.create(SIZE)
    site.owner.using(CEPH_ARGS=caps).format(image, "--kds-key", site.kds_pub, "--cipher", cipher)
    contents = exercise(site.grant(image, "node1").using(CEPH_ARGS=caps), image)
    assert site.owner.read(image) == contents


def test_a_client_with_read_only_caps(owner, pool):
    image = owner.format(pool.create(SIZE))
    contents = exercise(owner, image)
    caps = pool.cluster.user("profile rbd", f"profile rbd-read-only pool={pool}")
    assert owner.using(CEPH_ARGS=caps).read(image) == contents


@pytest.mark.parametrize(
    "striping",
    [{"stripe_unit": 64 * KIB, "stripe_count": 4}, {"order": 16}, {"order": 23}],
    ids=["64K-stripe-unit", "64K-objects", "8M-objects"],
)
def test_striping(owner, pool, cipher, passphrase_file, striping):
    image = owner.format(pool.create(SIZE, **striping), "--cipher", cipher)
    contents = exercise(owner, image)
    reader = read_independently(image, passphrase_file)
    assert reader.read() == contents
    with image.open() as stored:
        unit = stored.stripe_unit()
    for start in map(reader.layout.position, range(SIZE // 4096)):
        assert start // unit == (start + reader.layout.stored_block - 1) // unit


@pytest.mark.slow
def test_an_erasure_coded_data_pool(owner, new_cluster, passphrase_file):
    cluster = new_cluster(gib=1, osds=3)
    profile = ["k=2", "m=1", "crush-failure-domain=osd"]
    cluster.command("osd erasure-code-profile set", name="small", profile=profile)
    cluster.command(
        "osd pool create", pool="data", pg_num=2, pool_type="erasure", erasure_code_profile="small"
    )
    cluster.command("osd pool set", pool="data", var="allow_ec_overwrites", val="true")
    cluster.rados.wait_for_latest_osdmap()
    there = owner.using(**cluster.env)
    for cipher in "aes-256-gcm", "aes-256-xts":
        image = there.format(
            Pool(cluster, "rbd").create(SIZE, data_pool="data"), "--cipher", cipher
        )
        contents = exercise(there, image)
        assert read_independently(image, passphrase_file).read() == contents
    with Pool(cluster, "data").ioctx() as data:
        assert any(entry.key.startswith("rbd_data.") for entry in data.list_objects())
