"""Who gets at the data, and what the others are told."""

import errno
import re
import socket
import ssl
import threading
from contextlib import suppress

import pytest

from rig import GIB, MIB, ClientError, Site
from rig.evidence import refusal, secret_data


def test_a_grant_ends_exactly_at_its_range(site, pool, cipher):
    site.start_kds()
    image = site.format(pool.create(GIB), "--cipher", cipher)
    end = 256 * MIB
    site.owner.write(image, end - 8192, secret_data(16384))
    before = image.objects()

    with site.grant(image, "node1", "--range", "0..256M").open(image) as disk:
        assert disk.read(end - 8192, 8192) == secret_data(8192)
        # The last is a hole, which would need no key.
        for offset, length in (end, 4096), (end, 1), (end - 1, 2), (end - 4096, 8192), (2 * end, 1):
            for call, arguments in (
                (disk.read, (offset, length)),
                (disk.write, (b"x" * length, offset)),
                (disk.write_zeroes, (offset, length)),
            ):
                with pytest.raises(ClientError) as refused:
                    call(*arguments)
                assert refused.value.errno == errno.EACCES
        disk.flush()
        assert image.objects() == before
        disk.write(b"x", end - 1)
        assert disk.read(end - 1, 1) == b"x"
        assert "grant" in disk.client.log


def test_a_wrong_passphrase(owner, pool, tmp_path):
    image = owner.format(pool.create())
    wrong = tmp_path / "wrong.txt"
    wrong.write_text("tr0ub4dor\n")
    errors, log = refusal(owner.using(HORUS_PASSPHRASE_FILE=wrong), image)
    assert errors == {errno.EACCES}
    assert "passphrase" in log
    assert "tr0ub4dor" not in log


def test_no_credentials(owner, tools, pool):
    errors, log = refusal(tools, owner.format(pool.create()))
    assert errors == {errno.EACCES}
    assert "HORUS_PASSPHRASE_FILE" in log


def test_no_grant(site, pool):
    site.start_kds()
    errors, log = refusal(site.client("node1"), site.format(pool.create()))
    assert errors == {errno.EACCES}
    assert "grant" in log


@pytest.mark.parametrize("stranger", ["client", "kds"])
def test_an_unknown_ca(site, tools, pool, tmp_path, stranger):
    site.start_kds()
    image = site.format(pool.create())
    site.grant(image, "node1")
    other = Site(tools, tmp_path / "other")
    other.client("node1")
    issuer, trusted = (other, site) if stranger == "client" else (site, other)
    client = tools.using(
        HORUS_IDENTITY=issuer.directory / "node1.pem", HORUS_CA=trusted.ca, HORUS_KDS=site.addresses
    )
    _, log = refusal(client, image)
    assert re.search(r"\bCA\b", log)


@pytest.mark.parametrize("usage", ["client", "client and server"])
def test_a_client_certificate_cannot_pose_as_the_kds(site, pool, cleanup, usage):
    image = site.format(pool.create())
    node1 = site.grant(image, "node1")
    if usage == "client":
        site.client("node2")
    else:
        # As an outside CA may issue it. OpenSSL accepts this one, so only its role is wrong.
        site.tools.stock(
            *("openssl", "req", "-new", "-newkey", "ed25519", "-noenc", "-subj", "/CN=node2"),
            *("-CA", "ca.pem", "-CAkey", "ca-key.pem", "-keyout", "node2.pem", "-out", "node2.pem"),
            *("-addext", "extendedKeyUsage=clientAuth,serverAuth"),
            cwd=site.directory,
        )
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.set_alpn_protocols(["horus/1"])
    context.load_cert_chain(site.directory / "node2.pem")
    listener = cleanup.enter_context(socket.create_server(("127.0.0.1", site.ports[0])))
    cleanup.callback(listener.shutdown, socket.SHUT_RDWR)
    heard = []

    def pose():
        with suppress(OSError):
            while True:
                connection, _ = listener.accept()
                heard.append(b"")
                with suppress(OSError), context.wrap_socket(connection, server_side=True) as tls:
                    heard.append(tls.recv(4096))

    threading.Thread(target=pose, daemon=True).start()
    _, log = refusal(node1, image)
    assert re.search("not (that of )?a KDS|role", log)
    assert set(heard) == {b""}
