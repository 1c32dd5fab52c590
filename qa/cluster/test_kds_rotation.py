"""Changing a running site's keys, certificates and CAs, and keeping its key in Vault."""

import errno
import shutil
import ssl
from datetime import UTC, datetime, timedelta

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec, rsa
from cryptography.x509.oid import NameOID

from kds_client import KdsClient, RefusedError, ticket_in, tls_context
from rig import BUILD, ClientError, Site, free_port, wait_for

PEM = serialization.Encoding.PEM
HORUS_KDS = BUILD / "bin/horus-kds"


def pki(site, verb, *arguments, **options):
    return site.tools.horus("pki", verb, site.directory, *arguments, **options)


class Outsider:
    """A certificate as a company's CA might issue it: good for either end of TLS."""

    def __init__(self, name, issuer=None, unit="IT", authority=False, key=None):
        self.key = key or ec.generate_private_key(ec.SECP384R1())
        self.subject = x509.Name(
            [
                x509.NameAttribute(NameOID.ORGANIZATIONAL_UNIT_NAME, unit),
                x509.NameAttribute(NameOID.COMMON_NAME, name),
            ]
        )
        signer, now = issuer or self, datetime.now(UTC)
        self.pem = (
            x509.CertificateBuilder(signer.subject, self.subject, self.key.public_key())
            .serial_number(x509.random_serial_number())
            .not_valid_before(now - timedelta(days=1))
            .not_valid_after(now + timedelta(days=1))
            .add_extension(x509.BasicConstraints(authority, None), critical=True)
            .sign(signer.key, hashes.SHA256())
            .public_bytes(PEM)
        )
        self.chain = self.pem + issuer.chain if issuer else b""

    def save(self, path):
        plain = (serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
        path.touch(0o600)
        path.write_bytes(self.chain + self.key.private_bytes(PEM, *plain))
        return path


def test_the_kds_key_rotates_under_a_running_disk_and_a_ticket(site, new_pool):
    pool = new_pool()
    kds = site.start_kds()
    busy, straggler = site.format(pool.create(shared=True)), site.format(pool.create())
    site.grant(straggler, "node1")
    ticket = ticket_in(site.owner.horus("ticket", "issue", busy).out)
    KdsClient.of(site, "job").open(busy, ticket=ticket)
    old_key = shutil.copy(site.kds_pub, site.directory / "old.pub")

    def stragglers():
        listed = site.tools.horus("list", pool, "--kds-key", old_key).out
        return [image for image in (busy, straggler) if image.name in listed]

    with site.grant(busy, "node1").open(busy) as disk:
        disk.write(b"before", 0)
        pki(site, "rotate-kds")
        kds.reload()
        assert len(KdsClient.of(site, "node1").hello()[2]) == 2
        move = ["--old-kds-key", old_key, "--kds-key", site.kds_pub]
        site.owner.horus("lockbox", "replace", busy, *move)
        disk.write(b"during", 4096)
        KdsClient.of(site, "job").open(busy, ticket=ticket)
        assert stragglers() == [straggler]
        KdsClient.of(site, "node1").open(straggler)

        site.owner.horus("lockbox", "replace", "--all", pool, *move)
        assert stragglers() == []
        pki(site, "retire-kds", pool, "--yes")
        kds.reload()
        assert kds.metric("private_keys") == 1
        disk.write(b"after", 8192)
    KdsClient.of(site, "job").open(busy, ticket=ticket)
    KdsClient.of(site, "node1").open(straggler)
    data = site.client("node1").read(busy, 0, 12288)
    assert data.replace(b"\0", b"") == b"beforeduringafter"


def test_a_node_that_lacks_the_new_key_is_passed_over(tools, pool, tmp_path):
    site = Site(tools, tmp_path / "site", nodes=2)
    site.start_kds(0)
    pki(site, "rotate-kds")
    site.start_kds(1)
    image = site.format(pool.create())
    client = site.grant(image, "node1").client()
    with pytest.raises(RefusedError, match="untrusted: .* no lockbox for this KDS"):
        KdsClient.of(site, "node1", 0).open(image)
    while len(site.audit("denied")) < 2:
        with client.open(image) as disk:
            assert disk.read(0, 1) == b"\0"


def test_a_revoked_certificate_is_shut_out_at_the_reload(site, pool):
    kds = site.start_kds()
    image = site.format(pool.create())
    site.owner.horus("grant", image, "node*")
    with KdsClient.of(site, "node1") as revoked, KdsClient.of(site, "node2") as other:
        revoked.open(image)
        pki(site, "revoke", "node1", "--yes")
        pki(site, "renew", "kds")
        kds.reload()
        with pytest.raises((EOFError, OSError)):
            revoked.open(image)
        assert other.open(image).ranges
    with pytest.raises(ClientError, match="it is revoked") as refused:
        site.client("node1").read(image)
    assert refused.value.errno == errno.EACCES


def test_an_expiring_certificate_stops_no_running_disk(site, pool):
    kds = site.start_kds()
    image = site.format(pool.create(shared=True))
    client = site.grant(image, "node1").client()
    client.ioctx(pool)

    def expired():
        try:
            KdsClient.of(site, "node1").hello()
        except (ssl.SSLError, EOFError) as error:
            return "certificate expired" in str(error)

    with client.open(image) as disk:
        # The client reads its identity anew for each connection, so this is the one that it has.
        pki(site, "renew", "node1", "--valid-for", "1s")
        wait_for(expired, "the certificate to expire")
        turned_away = len(site.audit("denied"))
        site.grant(image, "node2")
        wait_for(lambda: len(site.audit("denied")) > turned_away, "the client to ask")
        disk.write(b"expired", 0)
        assert disk.read(0, 7) == b"expired"
        with pytest.raises(ClientError, match="expired; renew it"):
            site.client("node1").read(image)

        pki(site, "renew", "node1")
        site.owner.horus("rekey", image)
        disk.write(b"renewed", 0)
    assert site.owner.read(image, 0, 7) == b"renewed"
    assert kds.running


def test_certificates_of_an_outside_ca_in_a_bundle(site, pool, tmp_path):
    kds = site.start_kds()
    image = site.format(pool.create())
    own_ca = site.ca.read_bytes()
    root = Outsider("Root", authority=True, key=rsa.generate_private_key(65537, 2048))
    issuing = Outsider("Issuing", root, authority=True)
    name = 'host "7"\n\x1b[2J'
    identity = Outsider(name, issuing).save(tmp_path / "host.pem")
    host = site.tools.using(HORUS_IDENTITY=identity, HORUS_KDS=kds.address, HORUS_CA=site.ca)

    site.ca.write_bytes(own_ca + root.pem)
    Outsider("kds", issuing, "horus-kds").save(site.directory / "kds.pem")
    kds.reload()
    with pytest.raises(ClientError, match="no grant") as refused:
        host.read(image)
    site.owner.horus("grant", image, "host*")
    host.write(image, 0, b"outside")
    assert site.grant(image, "node1").read(image, 0, 7) == b"outside"

    assert site.audit("open")[0]["client"] == r'host "7"\x0a\x1b[2J'
    told = str(refused.value) + kds.log + (site.directory / "audit.jsonl").read_text()
    assert "\x1b" not in told and "host" not in kds.get("/metrics")[1]

    # An intermediate CA alone is an anchor, and shuts out the rest of its root's realm.
    sibling = Outsider("host8", Outsider("Other", root, authority=True)).save(tmp_path / "8.pem")
    trust = tmp_path / "root.pem"
    trust.write_bytes(root.pem)
    site.ca.write_bytes(issuing.pem)
    kds.reload()
    assert host.read(image, 0, 7) == b"outside"
    with pytest.raises(ssl.SSLError, match="unknown ca"):
        KdsClient(kds.address, tls_context(sibling, trust)).hello()

    # Without key usages in the certificates, the role alone keeps the two ends apart.
    with pytest.raises(ssl.SSLError, match="unsupported certificate"):
        KdsClient(kds.address, tls_context(site.directory / "kds.pem", trust)).hello()


def test_the_kds_key_wrapped_by_a_real_vault(site, pool, vault):
    key = vault.new_key()
    token = site.directory / "token"
    token.touch(0o600)
    token.write_text(vault.token)
    section = f'[vault]\naddress = "{vault.address}"\nkey = "{key}"\ntoken_file = "token"'
    site.configure(sections=section)
    pki(site, "wrap-kds")
    image = site.format(pool.create())
    site.grant(image, "node1")
    kds = site.start_kds()

    def start_fails(status, cause, **variables):
        result = site.tools.stock(HORUS_KDS, "-c", site.kds_toml, status=status, env=variables)
        assert cause in result.err and token.read_text() not in result.text

    start_fails(5, "Vault", VAULT_ADDR=f"http://127.0.0.1:{free_port()}")
    vault.seal()
    start_fails(5, "sealed")
    kds.reload()
    assert "cannot reload" in kds.log
    assert KdsClient.of(site, "node1").open(image).ranges
    vault.unseal()

    vault.api("POST", f"transit/keys/{key}/rotate")
    site.tools.stock(HORUS_KDS, "-c", site.kds_toml, "--check")
    wrapped_under_first = (site.directory / "kds-keys.pem").read_text()
    pki(site, "wrap-kds")
    vault.api("POST", f"transit/keys/{key}/config", min_decryption_version=2)
    kds.stop()
    kds.start()
    assert KdsClient.of(site, "node1").open(image).ranges
    (site.directory / "kds-keys.pem").write_text(wrapped_under_first)
    start_fails(3, "versions")

    token.write_text(vault.api("POST", "auth/token/create", ttl="1s")["auth"]["client_token"])

    def token_expired():
        result = site.tools.stock(HORUS_KDS, "-c", site.kds_toml, "--check", status=3)
        return "token has expired" in result.err

    wait_for(token_expired, "the token to expire")
