"""horus-kds as an operator runs it: settings, limits, monitoring, signals."""

import os
import re
import resource
import shutil
import signal
import socket
import ssl
import struct
import subprocess
import tempfile
from contextlib import ExitStack, suppress
from pathlib import Path

import pytest

from kds_client import HELLO, KdsClient, RefusedError, keys_request, open_request, tls_context
from reader import Header
from rig import BUILD, MIB, ROOT, Site, wait_for

HORUS_KDS = BUILD / "bin/horus-kds"


def check(site, status=0):
    return site.tools.stock(HORUS_KDS, "--config", site.kds_toml, "--check", status=status).text


def dropped(kds, reason):
    return kds.metric(f'dropped_connections_total{{reason="{reason}"}}')


@pytest.fixture
def image(site, pool):
    made = site.format(pool.create())
    site.grant(made, "node1")
    return made


def test_check_changes_nothing_and_names_each_fault(site):
    before = sorted(site.directory.iterdir())
    assert "is ok" in check(site)
    assert sorted(site.directory.iterdir()) == before

    good = site.kds_toml.read_text()
    for text, status, cause in [
        ('metric = "off"\n' + good, 2, r"kds\.toml:1: .*did you mean 'metrics'"),
        (good + "[limits]\nidle_timeout = 0\n", 2, r"kds\.toml:\d+: .*1s to 24h"),
        (good.replace("kds.pem", "owner.pem"), 3, "its role is owner"),
        ('audit_log = "absent/log"\n' + good, 1, "cannot write .*absent/log"),
    ]:
        site.kds_toml.write_text(text)
        assert re.search(cause, check(site, status))
    site.tools.stock(HORUS_KDS, status=2)


def test_it_does_not_start_without_its_key_and_makes_none(site):
    keys = site.directory / "kds-keys.pem"
    keys.chmod(0o644)
    assert "chmod 600" in check(site, 3)
    keys.unlink()
    assert "kds-keys.pem" in site.tools.stock(HORUS_KDS, "--config", site.kds_toml, status=1).err
    assert not keys.exists()


def test_the_commented_settings_are_valid(site):
    text = (ROOT / "conf/kds.toml").read_text()
    site.kds_toml.write_text(text)
    check(site)
    without_vault = text[: text.index("#[vault]")]
    site.kds_toml.write_text(re.sub(r"^#(?=\S)", "", without_vault, flags=re.MULTILINE))
    check(site)


def test_it_runs_without_root_with_the_least_caps_and_dumps_no_core(tools, cluster, pool, cleanup):
    home = Path(cleanup.enter_context(tempfile.TemporaryDirectory()))
    site = Site(tools, home / "site")
    image = site.format(pool.create())
    site.grant(image, "node1")
    caps = "allow r object_prefix rbd_id., allow r object_prefix rbd_header."
    _, user, _, keyring = cluster.user("profile rbd", caps).split()
    for needed in keyring, cluster.conf, HORUS_KDS:
        shutil.copy(needed, site.directory)
    ceph = f'[ceph]\nconf = "ceph.conf"\nid = "{user}"\nkeyring = "{Path(keyring).name}"'
    site.configure('metrics = "off"', ceph)
    as_nobody = []
    if os.geteuid() == 0:
        tools.stock("chown", "-R", "65534", home)
        as_nobody = ["setpriv", "--reuid=65534", "--regid=65534", "--clear-groups"]
    program = site.directory / "horus-kds"
    kds = tools.spawn(*as_nobody, program, "--config", site.kds_toml, plugin=False)
    kds.wait_for_log("listening on")
    assert KdsClient.of(site, "node1").open(image).ranges

    process = Path(f"/proc/{kds.pid}")
    assert (process / "mem").stat().st_uid == 0  # the kernel's sign of a process that cannot dump
    assert re.search(r"Max core file size +0 +0", (process / "limits").read_text())
    assert re.search(r"VmLck:\s+[1-9]", (process / "status").read_text())


def test_it_takes_its_ceph_user_from_ceph_args_and_names_missing_caps(site, cluster, image):
    user = cluster.user("profile rbd", "allow r object_prefix rbd_id.")
    site.tools = site.tools.using(CEPH_ARGS=user)
    site.start_kds()
    with pytest.raises(RefusedError, match="unavailable: .* cephx caps"):
        KdsClient.of(site, "node1").open(image)


def test_it_stops_gracefully(site, image):
    kds = site.start_kds()
    assert kds.get("/healthz") == (200, "ok\n")
    assert kds.get("/other")[0] == 404
    with KdsClient.of(site, "node1") as client:
        client.open(image)
        assert kds.stop() == 0
    assert [entry["event"] for entry in site.audit()] == ["start", "open", "stop"]


def test_a_reload_reopens_the_log_and_survives_bad_settings(site, image):
    kds = site.start_kds()
    with KdsClient.of(site, "node1") as client:
        (site.directory / "audit.jsonl").rename(site.directory / "audit.1")
        site.configure("nonsense = 1")
        kds.reload()
        client.open(image)
    assert "nonsense" in kds.log and kds.metric("last_reload_successful") == 0
    assert [entry["event"] for entry in site.audit()] == ["open"]


def test_no_key_leaves_while_the_audit_log_cannot_be_written(site, image):
    kds = site.start_kds()
    log = site.directory / "audit.jsonl"
    with KdsClient.of(site, "node1") as client:
        while log.stat().st_size < 4096:  # the limit below holds for its standard output too
            client.open(image)
        served = len(site.audit("open"))
        no_limit = resource.getrlimit(resource.RLIMIT_FSIZE)
        resource.prlimit(kds.pid, resource.RLIMIT_FSIZE, (log.stat().st_size, no_limit[1]))
        with pytest.raises((EOFError, OSError)):
            client.open(image)
    with pytest.raises(RefusedError, match="unavailable: .* audit log"):
        KdsClient.of(site, "node1").open(image)
    assert kds.get("/healthz")[0] == 503

    resource.prlimit(kds.pid, resource.RLIMIT_FSIZE, no_limit)
    wait_for(lambda: kds.get("/healthz")[0] == 200, "the node to recover")
    KdsClient.of(site, "node1").open(image)
    assert len(site.audit("open")) == served + 1


def test_too_few_descriptors_for_the_threads_stop_the_node(site):
    site.configure("threads = 200")
    command = ["prlimit", "--nofile=256", HORUS_KDS, "--config", site.kds_toml, "--metrics", "off"]
    ended = site.tools.stock(*command, status=1)
    assert "lower 'threads'" in ended.err and "listening" not in ended.out


def test_limits_on_connections_are_refused_with_their_name(site, cleanup):
    site.configure(sections="[limits]\nconnections = 3\nconnections_per_client = 2")
    kds = site.start_kds()

    def greeted(name):
        client = cleanup.enter_context(KdsClient.of(site, name))
        client.hello()
        return client

    first, _ = greeted("a"), greeted("a")
    with pytest.raises(RefusedError, match="unavailable: .* 2 connections for one client"):
        greeted("a")
    greeted("b")
    with pytest.raises(RefusedError, match="unavailable: .* limit of 3 connections"):
        greeted("b")
    first.socket.close()
    wait_for(lambda: kds.metric("connections") == 2, "the slot to be free")
    greeted("a")


def test_silent_and_idle_connections_are_closed(site):
    site.client("node1")
    site.configure(sections="[limits]\nhandshake_timeout = 2\nidle_timeout = 1")
    kds = site.start_kds()
    with socket.create_connection(("127.0.0.1", kds.port)) as silent:
        with KdsClient.of(site, "node1") as idle, pytest.raises(RefusedError, match="idle"):
            idle.receive(HELLO)
        assert silent.recv(1) == b""
    assert (dropped(kds, "idle"), dropped(kds, "handshake_timeout")) == (1, 1)


def test_silent_sockets_cannot_keep_a_client_out(site, image, cleanup):
    site.configure("threads = 1", '[limits]\nhandshakes = 8\nhandshake_timeout = "1h"')
    kds = site.start_kds()
    for _ in range(50):
        cleanup.enter_context(socket.create_connection(("127.0.0.1", kds.port)))
    assert KdsClient.of(site, "node1").open(image).ranges
    assert dropped(kds, "limit") == 43


def s_client(site, kds, *options):
    site.client("node1")
    identity = ["-cert", site.directory / "node1.pem", "-alpn", "horus/1"]
    return ["openssl", "s_client", "-brief", "-connect", kds.address, *identity, *options]


def test_only_cheap_groups_are_accepted(site):
    kds = site.start_kds()

    def accepted(group):
        command = s_client(site, kds, "-groups", group)
        done = subprocess.run(command, input=b"", capture_output=True, timeout=300, check=False)
        return b"CONNECTION ESTABLISHED" in done.stderr

    groups = ["X25519", "P-256", "P-384", "P-521", "X448", "ffdhe2048", "ffdhe8192"]
    assert list(filter(accepted, groups)) == groups[:3]


def test_endless_key_updates_close_the_connection(site):
    site.configure(sections='[limits]\nidle_timeout = "1h"')
    kds = site.start_kds()
    pipes = {"stdin": subprocess.PIPE, "stderr": subprocess.PIPE, "bufsize": 0}
    updates = 0
    with subprocess.Popen(s_client(site, kds), **pipes) as client, suppress(BrokenPipeError):
        while updates < 20_000:
            client.stdin.write(b"k\n")
            if b"KEYUPDATE\n" not in iter(client.stderr.readline, b""):
                break
            updates += 1
    assert 50 < updates < 20_000
    assert KdsClient.of(site, "node1").hello()


def stall_handshake(port, context):
    """Sends the first flight, which makes the server hold a whole handshake's state."""
    outgoing = ssl.MemoryBIO()
    with suppress(ssl.SSLWantReadError):
        context.wrap_bio(ssl.MemoryBIO(), outgoing).do_handshake()
    plain = socket.create_connection(("127.0.0.1", port))
    plain.sendall(outgoing.read())
    return plain


@pytest.mark.parametrize("count", [500, pytest.param(5000, marks=pytest.mark.slow)])
def test_bad_connections_are_held_while_good_clients_are_served(site, image, count):
    most_files = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    if most_files < 2 * count:
        pytest.skip("RLIMIT_NOFILE is too low")
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    site.configure("threads = 1", '[limits]\nhandshake_timeout = "1h"\nidle_timeout = "1h"')
    kds = site.start_kds()
    context = tls_context(site.directory / "node1.pem", site.ca)
    context.set_ecdh_curve("prime256v1")  # some systems prefer a group that takes ten times as long
    header = image.header()
    tree = Header.parse(header).trees[0].id
    never_read = open_request(image, header) + keys_request(tree, 0, 1 << 60) * 40
    never_finished = struct.pack(">I", 16384) + bytes(16000)

    with ExitStack() as held:
        for hundred in range(count // 100):
            for sent in [never_read] * 2 + [never_finished] * 18 + [b""] * 40:
                held.enter_context(KdsClient(kds.address, context)).send(sent)
            for _ in range(40):
                held.enter_context(stall_handshake(kds.port, context))
            with socket.create_connection(("127.0.0.1", kds.port)) as garbage:
                garbage.sendall(b"GET / HTTP/1.1\r\n" + os.urandom(2000))
            with KdsClient(kds.address, context) as garbage:
                garbage.send(b"\xff" + os.urandom(2000))
            with KdsClient(kds.address, context) as good:
                assert good.open(image, header).ranges, hundred
        wait_for(lambda: kds.metric("connections") == count * 0.6, "every connection to be held")
        assert dropped(kds, "limit") + dropped(kds, "unread") == 0
        site.client("node1").write(image, 0, b"served")
        status = Path(f"/proc/{kds.pid}/status").read_text()
    peak = int(re.findall(r"VmHWM:\s+(\d+) kB", status)[0]) * 1024
    print(f"peak memory: {peak // MIB} MiB")
    assert peak < 512 * MIB


def test_clients_that_never_read_cannot_pile_up_replies(site, image, cleanup):
    site.configure("threads = 1", '[limits]\nunsent_replies = "1M"\nidle_timeout = "1h"')
    kds = site.start_kds()
    header = image.header()
    greedy = keys_request(Header.parse(header).trees[0].id, 0, 1 << 60) * 100
    for _ in range(50):
        cleanup.enter_context(KdsClient.of(site, "node1")).send(
            open_request(image, header) + greedy
        )
    wait_for(lambda: dropped(kds, "unread") > 0, "a connection to be dropped")
    assert KdsClient.of(site, "node1").open(image).ranges


@pytest.mark.slow
def test_a_node_outlives_an_outage_of_ceph(tools, new_cluster, tmp_path):
    private = new_cluster()
    site = Site(tools.using(**private.env), tmp_path / "site")
    site.configure(sections="[ceph]\ntimeout = 2")
    site.start_kds()
    with private.pool() as pool, KdsClient.of(site, "node1") as client:
        image = site.format(pool.create())
        site.grant(image, "node1")
        header = image.header()
        client.open(image, header)
        private.kill_osd()
        with pytest.raises(RefusedError, match="unavailable: .* Ceph"):
            client.open(image, header)
        private.start_osd()

        def served():
            with suppress(RefusedError):
                return KdsClient.of(site, "node1").open(image, header)

        wait_for(served, "the node to serve again")


@pytest.mark.slow
def test_an_unknown_pool_does_not_wait_for_silent_monitors(tools, new_cluster, tmp_path):
    private = new_cluster()
    site = Site(tools.using(**private.env), tmp_path / "site")
    site.configure(sections="[ceph]\ntimeout = 2")
    kds = site.start_kds()
    monitor = int((private.directory / "mon.pid").read_text())
    with KdsClient.of(site, "node1") as client:
        os.kill(monitor, signal.SIGSTOP)
        try:
            with pytest.raises(RefusedError, match="unavailable: .* monitors do not answer"):
                client.open("absent/image", "")
            assert kds.stop() == 0
        finally:
            os.kill(monitor, signal.SIGCONT)
