"""clone and adopt."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from owning import BLOCK, blocks_open_to, keys_in, master_unwraps, noise, refuses_writes
from rig import MIB, XTS, ClientError

SIZE = 12 * MIB
GOLD = noise("gold", 2 * BLOCK)


def golden_image(pool, site, *options):
    image = site.format(pool.create(SIZE), *options)
    with site.owner.open(image) as disk:
        disk.write(GOLD, 0)
        disk.write(b"far", 9 * MIB)
    return image


def granted(site, image):
    report = site.owner.horus("grants", image, "--format", "json").json()
    return [grant["client"] for grant in report["grants"]]


@pytest.mark.parametrize("count", [4, pytest.param(50, marks=pytest.mark.slow)])
def test_clones_of_a_golden_image(pool, site, tools, count):
    golden = golden_image(pool, site)
    site.start_kds()
    builder = site.grant(golden, "builder").client().open(golden)
    base = golden.snap("base")
    clones = [pool.image() for _ in range(count)]
    with ThreadPoolExecutor(4) as workers:
        list(workers.map(lambda clone: site.owner.horus("clone", base, clone), clones))

    statuses = [tools.status(image) for image in [golden, *clones]]
    assert [len(status["trees"]) for status in statuses] == [2] * (count + 1)
    assert len({status["uuid"] for status in statuses}) == count + 1
    assert len({status["trees"][-1]["id"] for status in statuses}) == count + 1
    # Thin: each holds its rescue copy, and nothing else.
    assert {len(clone.objects()) for clone in clones} == {1}
    assert granted(site, clones[0]) == []
    with pytest.raises(ClientError):
        site.client("builder").read(clones[0], 0, 1)

    builder.write(b"the parent's", 2 * BLOCK)
    builder.close()
    guests = site.client("guests").client()
    for clone in clones:
        site.owner.horus("grant", clone, "guests")
        with guests.open(clone) as disk:
            disk.write(clone.name.encode(), 3 * BLOCK)
            assert disk.read(0, 3 * BLOCK) == GOLD + bytes(BLOCK)

    inherited = [0, 1, 9 * MIB // BLOCK]
    for clone, sibling in zip(clones, clones[1:] + clones[:1], strict=True):
        keys = keys_in(clone.header(), site.owner_pem)
        assert blocks_open_to(keys, clone) == sorted([*inherited, 3])
        assert blocks_open_to(keys, sibling) == inherited
        assert blocks_open_to(keys, golden) == inherited
        for image in clone, sibling, golden:
            assert master_unwraps(clone.header(), site.owner_pem, image) == (image == clone)


def test_clones_of_clones_and_flatten(pool, new_pool, site, cipher):
    golden = golden_image(pool, site, "--cipher", cipher)
    child, grandchild = pool.image(), new_pool().image()
    made = site.owner.horus("clone", golden.snap("base", protect=True), child)
    assert ("shares its block keys" in made.err) == (cipher == XTS)
    site.owner.write(child, 100, b"child")
    site.owner.horus("clone", child.snap("base"), grandchild, "--object-size", "1M")
    site.owner.write(grandchild, 200, b"grandchild")
    expected = GOLD[:100] + b"child" + GOLD[105:200] + b"grandchild" + GOLD[210:]
    assert site.owner.read(grandchild, 0, len(GOLD)) == expected

    pool.cluster.rbd("flatten", grandchild)
    pool.cluster.rbd("snap", "purge", child)
    pool.cluster.rbd("rm", child)
    assert site.owner.read(grandchild, 0, len(GOLD)) == expected
    assert site.owner.read(grandchild, 9 * MIB, 3) == b"far"


def test_a_clone_keeps_the_trees_of_its_snapshot_and_no_later_one(pool, site, tools):
    golden, clone = golden_image(pool, site), pool.image()
    site.owner.horus("rekey", golden, "--range", "0..4K")
    base = golden.snap("base")
    site.owner.horus("rekey", golden)
    parent = tools.status(golden)
    site.owner.horus("clone", base, clone)
    assert tools.status(golden) == parent
    ids = [tree["id"] for tree in tools.status(clone)["trees"]]
    assert ids[:-1] == [tree["id"] for tree in parent["trees"][:2]]
    assert site.owner.read(clone, 0, len(GOLD)) == GOLD


def test_a_stock_clone_is_safe_before_adoption_and_usable_after(pool, site, tools):
    golden, clone = golden_image(pool, site), pool.image()
    site.start_kds()
    node = site.grant(golden, "node")
    pool.cluster.rbd("clone", golden.snap("base", protect=True), clone)
    for client in node, site.owner:
        with pytest.raises(ClientError):
            client.read(clone, 0, 1)
        assert refuses_writes(client, clone)
    assert "adopt" in site.owner.horus("grant", clone, "node", status=3).err
    assert clone.objects() == {}

    site.owner.horus("adopt", clone)
    assert granted(site, clone) == []
    site.grant(clone, "node").write(clone, 2 * BLOCK, b"mine")
    assert node.read(clone, 0, 2 * BLOCK + 4) == GOLD + b"mine"
    node.write(golden, 3 * BLOCK, b"the parent's")
    assert 3 not in blocks_open_to(keys_in(clone.header(), site.owner_pem), golden)


def test_a_refused_clone_leaves_nothing(pool, site, owner):
    base, clone = golden_image(pool, site).snap("base"), pool.image()
    owner.horus("clone", base, clone, status=3)
    assert (
        "straddle" in site.owner.horus("clone", base, clone, "--object-size", "64K", status=1).err
    )
    site.owner.horus("clone", base.at("missing"), clone, status=1)
    site.owner.horus("clone", base, clone, "--image-feature", "journaling", status=2)
    assert clone.name not in pool.cluster.rbd("ls", pool).out
    assert "exists" in site.owner.horus("clone", base, pool.create(), status=1).err


def migrate(source, target):
    source.pool.cluster.rbd("migration", "prepare", source, target)


def migrate_and_commit(source, target):
    migrate(source, target)
    for step in "execute", "commit":
        source.pool.cluster.rbd("migration", step, target)


@pytest.mark.parametrize(
    ("move", "options", "keeps"),
    [
        ("rename", [], True),
        ("rename", ["--copy"], False),
        ("cp", [], False),
        (migrate, [], True),
        (migrate_and_commit, ["--moved"], True),
    ],
)
def test_a_moved_image_keeps_its_grants_and_a_copy_does_not(
    pool, site, tools, move, options, keeps
):
    image, target = golden_image(pool, site), pool.image()
    site.owner.horus("grant", image, "node")
    before = tools.status(image)
    if callable(move):
        move(image, target)
    else:
        pool.cluster.rbd(move, image, target)
    assert tools.status(target)["state"] == "foreign"

    site.owner.horus("adopt", target, *options)
    after = tools.status(target)
    assert (after["state"], after["rescue_copy"]) == ("ready", "current")
    assert (after["uuid"] == before["uuid"], after["trees"] == before["trees"]) == (keeps, keeps)
    assert granted(site, target) == ["node"] * keeps
    assert site.owner.read(target, 0, len(GOLD)) == GOLD


def test_a_header_from_before_the_kds_does_not_lend_its_tree(pool, site):
    image, renamed = site.owner.format(pool.create(MIB)), pool.image()
    never_served = image.header()
    site.owner.horus("lockbox", "add", image, "--kds-key", site.kds_pub)
    served = keys_in(image.header(), site.owner_pem)
    image.set_header(never_served)
    pool.cluster.rbd("rename", image, renamed)
    site.owner.write(renamed, 0, b"secret")
    assert blocks_open_to(served, renamed) == []
    assert site.owner.read(renamed, 0, 6) == b"secret"
