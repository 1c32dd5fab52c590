"""What a KDS node answers when asked directly, by a client that shares no code with it."""

import base64
import contextlib
import json
import ssl
import struct
import time
from dataclasses import replace

import pytest
import rbd

from kds_client import (
    HELLO,
    KEYS,
    OPEN,
    WHOLE_IMAGE,
    KdsClient,
    RefusedError,
    frame,
    keys_request,
    open_request,
    saved_keys,
    tls_context,
)
from reader import Header, Identity, open_with_identity
from rig import GIB, MIB, Site, wait_for


@pytest.fixture
def kds(site):
    return site.start_kds()


@pytest.fixture
def image(site, pool):
    made = site.format(pool.create(GIB))
    site.grant(made, "node1", "--range", "0..256M")
    return made


def owners_keys(site, image):
    return open_with_identity(Header.parse(image.header()), Identity.load(site.owner_pem)).keys


def test_keys_are_the_trees_own_and_end_with_the_grant(site, pool, kds, cipher):
    image = site.format(pool.create(GIB), "--cipher", cipher)
    site.grant(image, "node1", "--range", "8K..256M")
    header = Header.parse(image.header())
    tree = header.trees[0]
    right = owners_keys(site, image)
    with KdsClient.of(site, "node1") as client:
        opened = client.open(image)
        assert (opened.name, opened.coverage) == ("node1", f"8192..{256 * MIB}")
        assert saved_keys(header, opened.ranges) == right.limited_to(8192, 256 * MIB)
        last = (256 * MIB - 4096, 256 * MIB)
        assert saved_keys(header, [client.keys(tree.id, *last)]) == right.limited_to(*last)

        # The first block outside, each of its ancestors, and what the root spans.
        nodes = [(256 * MIB // span * span, (256 * MIB // span + 1) * span) for span in tree.spans]
        outside = [*nodes, WHOLE_IMAGE, (4096, 12288), (last[0], last[1] + 4096)]
        for start, end in outside:
            with pytest.raises(RefusedError, match="denied: .* outside the grant"):
                client.keys(tree.id, start, end)
    assert [(entry["start"], entry["end"]) for entry in site.audit("denied")] == outside


def test_the_audit_log_has_each_range_and_no_key(site, kds, image):
    header = Header.parse(image.header())
    tree = header.trees[0].id
    with KdsClient.of(site, "node1") as client:
        given = [*client.open(image).ranges, client.keys(tree, 0, 4096)]
    [opened], [asked] = site.audit("open"), site.audit("keys")
    assert opened["ranges"] == [{"tree": f"{tree:08x}", "start": 0, "end": 256 * MIB}]
    assert (asked["tree"], asked["start"], asked["end"]) == (f"{tree:08x}", 0, 4096)
    for entry in opened, asked:
        assert (entry["client"], entry["address"]) == ("node1", "127.0.0.1")
        assert (entry["image"], entry["uuid"]) == (str(image), header.one("uuid")[0])
    assert (kds.metric("opens_total"), kds.metric("keys_total")) == (1, 3)

    told = json.dumps(site.audit()) + kds.log + kds.get("/metrics")[1]
    held = {**saved_keys(header, given).held, **owners_keys(site, image).held}
    for key in held.values():
        assert key.hex() not in told and base64.b64encode(key).decode()[:40] not in told


def test_a_connection_that_stays_open_sees_each_change_at_once(site, kds, image):
    tree = Header.parse(image.header()).trees[0].id
    with KdsClient.of(site, "node1") as client:
        before = image.header()
        client.open(image)
        site.grant(image, "node2")
        with pytest.raises(RefusedError, match="stale"):
            client.keys(tree, 0, 4096)
        client.open(image)
        site.owner.horus("ungrant", image, "node1")
        with pytest.raises(RefusedError, match="denied: .* no grant"):
            client.keys(tree, 0, 4096)
        with pytest.raises(RefusedError, match="denied: .* no grant"):
            client.open(image, before)


def test_an_older_header_is_refused_also_after_a_restart(site, kds, image):
    older = image.header()
    site.grant(image, "node2")
    newer = image.header()
    KdsClient.of(site, "node1").open(image)
    image.set_header(older)
    for _ in "before", "after":
        with pytest.raises(RefusedError, match="denied: an older header was put back"):
            KdsClient.of(site, "node1").open(image)
        kds.kill()
        kds.start()
    image.set_header(newer)
    KdsClient.of(site, "node1").open(image)

    # What the refusal advises makes the older header the newest.
    site.grant(image, "node3")
    site.grant(image, "node4")
    KdsClient.of(site, "node1").open(image)
    image.set_header(older)
    site.owner.horus("header", "restore", image, "--yes")
    KdsClient.of(site, "node1").open(image)


def test_an_owner_is_trusted_only_in_its_pools(site, pool):
    space = pool.new_namespace()
    tenant = site.client("tenant", "--owner", "--pools", space)
    site.start_kds()
    inside, outside = tenant.format(space.create()), tenant.format(pool.create())
    for image in inside, outside:
        tenant.horus("grant", image, "node1")
    with KdsClient.of(site, "node1") as client:
        assert client.open(inside).ranges
        with pytest.raises(RefusedError, match="untrusted: .*tenant"):
            client.open(outside)


def test_a_name_is_looked_up_for_every_request(site, pool, kds, image):
    header = image.header()
    moved = pool.image()
    with KdsClient.of(site, "node1") as client, pool.ioctx() as ioctx:
        client.open(image)
        rbd.RBD().rename(ioctx, image.name, moved.name)
        with pytest.raises(RefusedError, match="not_found: .* no image"):
            client.open(image, header)
        with pytest.raises(RefusedError, match="denied: .*adopt"):
            client.open(moved)
        pool.create(name=image.name)
        with pytest.raises(RefusedError, match="not_found: .* no Horus header"):
            client.open(image, header)
        with pytest.raises(RefusedError, match="not_found: .* no pool"):
            client.open(replace(pool, name="absent").image(), header)


def test_patterns_networks_and_expiry(site, pool, kds):
    image = site.format(pool.create())
    site.owner.horus("grant", image, "hv-*", "--from", "127.0.0.2/32", "--expires", "8h")
    site.owner.horus("grant", image, "brief", "--expires", "1s")
    opened = KdsClient.of(site, "hv-7", source="127.0.0.2").open(image)
    assert 7 * 3600_000 < opened.lifetime_ms <= 8 * 3600_000
    with pytest.raises(RefusedError, match="denied: .* source address"):
        KdsClient.of(site, "hv-7").open(image)

    def expired():
        try:
            KdsClient.of(site, "brief").open(image)
        except RefusedError as refusal:
            return "expired" in refusal.cause

    wait_for(expired, "the grant to expire")


def test_bad_requests_get_a_reason_and_leave_the_order_intact(site, kds, image):
    tree = Header.parse(image.header()).trees[0].id
    site.grant(image, "node1")
    with KdsClient.of(site, "node1") as client:
        client.send(
            open_request(image, image.header())
            + frame(99)
            + frame(KEYS, b"short")
            + keys_request(tree, 1, 4096)
            + keys_request(tree, 4096, 1 << 60)
            + frame(HELLO)
        )
        client.receive(OPEN)
        for cause in "unsupported", "invalid", "whole 4K blocks", "the limit is 1024":
            with pytest.raises(RefusedError, match=cause):
                client.receive(KEYS)
        assert client.receive(HELLO).string() == b"node1"
        assert abs(client.hello()[1] - time.time()) < 300

        client.send(struct.pack(">I", 16385) + bytes(100))
        with pytest.raises(RefusedError, match="limit of 1 to 16384"):
            client.receive(KEYS)
        with pytest.raises(EOFError):
            client.receive(KEYS)


@pytest.mark.parametrize("again", [frame(99), keys_request(0, 0, 4096)], ids=["unknown", "denied"])
def test_one_connection_adds_little_to_the_audit_log(site, kds, again):
    with KdsClient.of(site, "node1") as client:
        client.send(open_request("/".join(["\x01€" * 256] * 3), "") + again * 1000)
        for _ in range(32):
            with pytest.raises(RefusedError):
                client.receive(KEYS)
        with pytest.raises(EOFError):
            client.receive(KEYS)
    refusals = [entry for entry in site.audit() if "code" in entry]
    assert len(refusals) == 32 and all(entry["image"].endswith("...") for entry in refusals)
    assert (site.directory / "audit.jsonl").stat().st_size < 32 * 1024


def test_a_long_pipeline_is_answered_whole_and_in_order(site, kds, image):
    header = Header.parse(image.header())
    tree = header.trees[0].id
    right = owners_keys(site, image)
    with KdsClient.of(site, "node1") as client:
        client.open(image)
        blocks = range(2000)
        client.send(b"".join(keys_request(tree, n * 4096, (n + 1) * 4096) for n in blocks))
        keys = [client.receive(KEYS).string() for _ in blocks]
    assert keys[::97] == [right.block_key(tree, n) for n in blocks[::97]]
    assert kds.metric("header_reads_total") < 200


def test_only_the_sites_clients_get_past_the_handshake(site, kds, tools, tmp_path):
    other = Site(tools, tmp_path / "other")
    other.client("node1")
    site.client("node1")
    old_tls = tls_context(site.directory / "node1.pem", site.ca)
    old_tls.minimum_version = old_tls.maximum_version = ssl.TLSVersion.TLSv1_2
    other_protocol = tls_context(site.directory / "node1.pem", site.ca)
    other_protocol.set_alpn_protocols(["horus/2"])
    for context, alert in [
        # Its own alert, sent before it has proved anything, is not logged as a denial.
        (tls_context(site.directory / "node1.pem", other.ca), "certificate verify failed"),
        (tls_context(other.directory / "node1.pem", site.ca), "unknown ca"),
        (tls_context(site.directory / "kds.pem", site.ca), "unsupported certificate"),
        (tls_context(None, site.ca), "certificate required"),
        (old_tls, "protocol version"),
        (other_protocol, "no application protocol"),
    ]:
        with pytest.raises(ssl.SSLError, match=alert):
            KdsClient(kds.address, context).hello()
    causes = [entry["cause"] for entry in site.audit("denied")]
    assert len(causes) == 3 and "unknown CA" in causes[0] and "role is server" in causes[1]
    assert kds.metric("connections") == 0


def test_names_of_images_stay_text(site, pool, kds):
    name = 'a"b\\\n\x1b[31m\u202e} 1'
    with KdsClient.of(site, "node1") as client, contextlib.suppress(RefusedError):
        client.open(pool.image(name), "")
    [entry] = site.audit("refused")
    assert entry["image"].startswith(f'{pool}/a"b\\\\x0a\\x1b[31m')
    told = (site.directory / "audit.jsonl").read_text() + kds.log + kds.get("/metrics")[1]
    assert "\x1b" not in told and "\u202e" not in told
    assert "31m" not in kds.get("/metrics")[1]
