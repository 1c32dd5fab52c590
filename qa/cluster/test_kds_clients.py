"""The plugin as a client of the KDS: ranks, large grants, failover, and servers that lie."""

import errno
import hashlib
import itertools
import os
import signal
import socket
import ssl
import struct
import threading
import time
from contextlib import suppress

import pytest

from kds_client import OPEN, frame, string
from netns import Link, Namespace
from reader import Header
from rig import BUILD, GIB, KIB, MIB, ClientError, Site, wait_for
from rig.process import DEADLINE
from rig.site import patient

OPEN_AND_READ = """
def open_and_read(ioctx, name):
    with rbd.Image(ioctx, name, read_only=True) as image:
        return image.read(0, 5)
"""


def impatient(site, name, seconds=2):
    """The client gives up on silent nodes after that long."""
    tools = site.client(name)
    settings = site.directory / f"{name}.toml"
    settings.write_text(f"kds_timeout = {seconds}\n" + settings.read_text())
    return tools


class Opener:
    """One process that opens the image anew for each read."""

    def __init__(self, client, image):
        self.client = client
        client.run(OPEN_AND_READ)
        self.call = f"open_and_read({client.ioctx(image.pool)}, {image.name!r})"

    def __call__(self):
        return self.client.run(self.call)


@pytest.fixture
def three(tools, tmp_path):
    return Site(tools, tmp_path / "site", nodes=3)


def greeting_image(site, pool):
    image = site.format(pool.create(shared=True))
    site.grant(image, "node1")
    site.owner.write(image, 0, b"hello")
    return image


def test_16_ranks_write_their_own_chunks_at_once(site, pool):
    ranks, chunk, rounds = 16, 128 * KIB, 3
    site.start_kds()
    image = site.format(pool.create(ranks * chunk * rounds, shared=True))
    site.owner.horus("grant", image, "rank-{}", "--ranks", ranks, "--chunk", "128K")
    data = os.urandom(ranks * chunk * rounds)
    clients = [site.client(f"rank-{rank}").client() for rank in range(ranks)]
    disks = [client.open(image) for client in clients]
    for rank, disk in enumerate(disks):
        own = {at: data[at : at + chunk] for at in range(rank * chunk, len(data), ranks * chunk)}
        disk.client.send(f"[{disk.variable}.write(own[at], at) for at in own]", own=own)
    for rank, disk in enumerate(disks):
        disk.client.receive()
        disk.flush()
        neighbours = (rank + 1) % ranks * chunk
        for attempt, arguments in (disk.read, (neighbours, 1)), (disk.write, (b"x", neighbours)):
            with pytest.raises(ClientError) as refused:
                attempt(*arguments)
            assert refused.value.errno == errno.EACCES
        disk.close()
    assert site.owner.read(image) == data


def test_a_grant_too_large_for_an_open_is_fetched_ahead_of_the_io(site, pool, cipher):
    kds = site.start_kds()
    image = site.format(pool.create(GIB, shared=True), "--cipher", cipher)
    site.owner.horus("grant", image, "rank-{}", "--ranks", 2, "--chunk", "4K")
    far = 1000 * MIB + 4096
    offsets = range(far, far + 300 * 8192, 8192)
    with site.client("rank-1").open(image) as disk:
        assert kds.metric("keys_total") < 100_000
        opens = kds.metric("opens_total")
        disk.client.run(f"[{disk.variable}.write(b'%d' % at, at) for at in them]", them=offsets)
        assert 1 <= kds.metric("opens_total") - opens <= 10
    assert site.owner.read(image, offsets[-1], 10) == b"%d" % offsets[-1]


def test_a_fragmented_grant_is_fetched_whole_and_then_needs_no_kds(site, pool):
    kds = site.start_kds()
    image = site.format(pool.create(24 * MIB, shared=True))
    site.owner.horus("grant", image, "rank-{}", "--ranks", 2, "--chunk", "4K")
    with site.client("rank-1").open(image) as disk:
        kds.kill()
        disk.write(b"last", 24 * MIB - 4)
        assert disk.read(24 * MIB - 4, 4) == b"last"


def test_extending_a_grant_interrupts_nothing(site, pool):
    site.start_kds()
    image = site.format(pool.create())
    with site.grant(image, "node1", "--range", "0..4M", "--expires", "1h").open(image) as disk:
        done = site.directory / "done"
        disk.client.send(
            f"import os\nwhile not os.path.exists(done): {disk.variable}.write(bytes(8192), 0)",
            done=str(done),
        )
        for end in "8M", "12M", "16M":
            site.grant(image, "node1", "--range", f"0..{end}", "--expires", "2h")
        done.touch()
        disk.client.receive()
        disk.write(b"new", 15 * MIB)


def wait_for_opens(nodes, more):
    def opens():
        return sum(node.metric("opens_total") for node in nodes)

    enough = opens() + more
    nodes[0].wait_until(lambda: opens() >= enough, "opens")


def test_every_open_succeeds_while_any_two_of_three_nodes_are_killed(three, pool):
    nodes = [three.start_kds(node) for node in range(3)]
    opener = Opener(three.client("node1").client(), greeting_image(three, pool))
    for _ in range(12):
        opener()
    assert len({entry["node"] for entry in three.audit("open")}) > 1

    stop = three.directory / "stop"
    loop = f"import os\nwhile not os.path.exists(stop): assert {opener.call} == b'hello'"
    opener.client.send(loop, stop=str(stop))
    for victims in itertools.combinations(nodes, 2):
        [survivor] = set(nodes) - set(victims)
        for victim in victims:
            victim.kill()
        wait_for_opens([survivor], 3)
        for victim in victims:
            victim.start()
        # An open that found the victims dead must be over before the survivor dies too.
        wait_for_opens(nodes, 2)
    stop.touch()
    opener.client.receive()


def test_with_all_nodes_down_io_goes_on_and_service_resumes(three, pool):
    nodes = [three.start_kds(node) for node in range(3)]
    image = greeting_image(three, pool)
    opener = Opener(three.client("node1").client(), image)
    with three.client("node1").open(image) as running:
        for node in nodes:
            node.kill()
        three.grant(image, "node2")  # a header that the running client cannot have vouched for
        running.write(b"still", 4096)
        assert running.read(4096, 5) == b"still"
        with pytest.raises(ClientError, match="no KDS node is available.*Connection refused"):
            opener()
        nodes[1].start()
        assert opener() == b"hello"


def test_frozen_nodes_are_passed_over(three, pool):
    nodes = [three.start_kds(node) for node in range(3)]
    opener = Opener(three.client("node1").client(), greeting_image(three, pool))
    for node in nodes[:2]:
        node.signal(signal.SIGSTOP)
    assert [opener() for _ in range(3)] == [b"hello"] * 3


def test_an_open_takes_up_a_header_that_changed_while_it_waited(site, pool):
    kds = site.start_kds()
    image = site.format(pool.create(shared=True))
    site.owner.horus("grant", image, "node1", "--range", "0..4K")
    client = impatient(site, "node1", seconds=int(DEADLINE)).client()
    ioctx = client.ioctx(pool)
    kds.signal(signal.SIGSTOP)
    client.send(f"disk = rbd.Image({ioctx}, {image.name!r})")
    wait_for(lambda: "watcher=" in pool.cluster.rbd("status", image).out, "librbd's open")
    site.owner.horus("grant", image, "node1", "--range", "4K..8K")
    kds.signal(signal.SIGCONT)
    client.receive()
    assert client.run("disk.read(4096, 1)") == b"\0"


def test_no_connection_stays_open_when_no_keys_are_asked_for(site, pool):
    kds = site.start_kds()
    copy = pool.image("copy")
    pool.cluster.rbd("cp", greeting_image(site, pool), copy)
    with site.client("node1").open(copy) as disk:
        sockets = site.tools.stock("ss", "-Htnp", "dport", "=", kds.port).out
        assert f"pid={disk.client.pid}," not in sockets
        with pytest.raises(ClientError, match="adopt"):
            disk.read(0, 1)


def test_a_program_may_exit_as_soon_as_it_has_opened(site, pool):
    site.start_kds()
    image = greeting_image(site, pool)
    for _ in range(10):
        site.client("node1").run(BUILD / "test/open_and_exit", pool, image.name)


def test_silent_nodes_are_all_tried_within_two_seconds(three, pool, cleanup):
    image = greeting_image(three, pool)
    arrivals, held = [], []

    def stay_silent(listener):
        held.append(listener.accept()[0])
        arrivals.append(time.monotonic())

    for port in three.ports:
        listener = cleanup.enter_context(socket.create_server(("127.0.0.1", port)))
        threading.Thread(target=stay_silent, args=(listener,), daemon=True).start()
    with pytest.raises(ClientError, match="timed out"):
        impatient(three, "node1").read(image)
    assert len(arrivals) == 3 and arrivals[-1] - arrivals[0] < 2


def test_partitions_in_network_namespaces(site, cluster, pool, cleanup):
    try:
        home = Namespace(cluster, cleanup)
    except PermissionError:
        pytest.skip("making network namespaces needs root")
    image = greeting_image(site, pool)
    links = []
    for number in range(3):
        far = Namespace(cluster, cleanup)
        links.append(Link(home, far, number))
        config = patient(site.kds_toml)
        command = [BUILD / "bin/horus-kds", "--config", config, "--listen", "0.0.0.0:7450"]
        with far.entered():
            site.tools.spawn(*command, plugin=False).wait_for_log("listening on")
    node1 = site.client("node1").using(HORUS_KDS=",".join(f"{x.address}:7450" for x in links))
    with home.entered():
        opener, running = Opener(node1.client(), image), node1.client().open(image)

    for cut in itertools.combinations(links, 2):
        for link in cut:
            link.cut()
        assert opener() == b"hello"
        for link in cut:
            link.mend()
    for link in links:
        link.cut()
    with pytest.raises(ClientError, match="no KDS node is available.*timed out"):
        opener()
    running.write(b"still", 4096)
    assert running.read(4096, 5) == b"still"
    links[2].mend()
    assert opener() == b"hello"


def impostor(site, cleanup, identity, reply):
    """Answers at the site's KDS address. Returns a list of what clients told it."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(identity)
    context.set_alpn_protocols(["horus/1"])
    listener = cleanup.enter_context(socket.create_server(("127.0.0.1", site.ports[0])))
    cleanup.callback(listener.shutdown, socket.SHUT_RDWR)
    heard = []

    def serve():
        with suppress(OSError):
            while plain := listener.accept()[0]:
                with suppress(OSError), context.wrap_socket(plain, server_side=True) as connection:
                    heard.append(connection.recv(65536))
                    connection.sendall(reply)
                    connection.recv(1)

    threading.Thread(target=serve, daemon=True).start()
    return heard


def vouching_for(header, keys=bytes(32)):
    cover = struct.pack(">IIQQ", 1, Header.parse(header).trees[0].id, 0, 4 * MIB) + string(keys)
    grant = string("node1") + string(f"0..{4 * MIB}") + bytes(8)
    return frame(OPEN, hashlib.sha256(header.encode()).digest() + grant + cover)


@pytest.mark.parametrize("who", ["client", "owner", "stranger"])
def test_nobody_else_can_pose_as_the_kds(site, pool, cleanup, tools, tmp_path, who):
    image = site.format(pool.create())
    node1 = site.grant(image, "node1")
    identity, cause = (
        site.directory / f"{'node1' if who == 'client' else who}.pem",
        f"role is {who}",
    )
    if who == "stranger":
        identity, cause = Site(tools, tmp_path / "other").directory / "kds.pem", "unknown CA"
    heard = impostor(site, cleanup, identity, vouching_for(image.header()))
    before = image.objects()
    with pytest.raises(ClientError, match=cause) as refused:
        node1.write(image, 0, b"secret")
    assert refused.value.errno == errno.EACCES
    assert not heard and image.objects() == before


@pytest.mark.parametrize("fault", ["other header", "short keys", "huge frame"])
def test_a_faulty_reply_leads_to_no_write(site, pool, cleanup, fault):
    image = site.format(pool.create())
    older = image.header()
    node1 = site.grant(image, "node1")
    replies = {
        "other header": vouching_for(older),
        "short keys": vouching_for(image.header(), bytes(31)),
        "huge frame": b"\xff" * 8,
    }
    heard = impostor(site, cleanup, site.directory / "kds.pem", replies[fault])
    before = image.objects()
    with pytest.raises(ClientError, match="malformed reply|outside the limit"):
        node1.write(image, 0, b"secret")
    assert heard and image.objects() == before


def test_a_client_of_another_site_is_told_so(site, pool, tools, tmp_path):
    site.start_kds()
    image = greeting_image(site, pool)
    other = Site(tools, tmp_path / "other").client("node1")
    with pytest.raises(ClientError, match="our certificate was refused: .* CA unknown") as refused:
        other.using(HORUS_KDS=site.addresses, HORUS_CA=site.ca).read(image)
    assert refused.value.errno == errno.EACCES
