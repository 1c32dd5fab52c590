"""Certificates and KDS keys, checked by OpenSSL and by a running KDS."""

import signal
from concurrent.futures import ThreadPoolExecutor

from rig import MIB, run, wait_for


def pki(site, verb, *arguments, **options):
    return site.tools.horus("pki", verb, site.directory, *arguments, **options)


def verify(site, name, purpose="sslclient", status=0):
    trust = ["-CAfile", site.ca, "-crl_check", "-CRLfile", site.directory / "crl.pem"]
    file = site.directory / f"{name}.pem"
    return run(
        "openssl", "verify", "-x509_strict", "-purpose", purpose, *trust, file, status=status
    )


def served(client, image):
    return client.horus("doctor", image, status=None).status == 0


def test_openssl_agrees_on_roles_and_revocation(site):
    pki(site, "issue", "n1")
    verify(site, "n1")
    verify(site, "kds", "sslserver")
    verify(site, "n1", "sslserver", status=2)
    pki(site, "revoke", "n1")
    assert "certificate revoked" in verify(site, "n1", status=2).text
    assert "issued nothing" in pki(site, "revoke", "n2", status=1).err


def test_admins_at_once_lose_nothing(site):
    names = [f"o{n}" for n in range(4)]
    with ThreadPoolExecutor() as threads:
        list(threads.map(lambda name: pki(site, "issue", name, "--owner"), names))
        list(threads.map(lambda name: pki(site, "revoke", name, "--yes"), names))
    assert (site.directory / "owners.toml").read_text().count("[[revoked]]") == len(names)
    for name in names:
        verify(site, name, status=2)


def test_a_second_owner_comes_and_the_first_goes(new_pool, site):
    pool = new_pool()
    image = site.format(pool.create(MIB))
    client = site.grant(image, "n1")
    bob = site.client("bob", "--owner")
    site.owner.horus("lockbox", "add", image, "--recipient", site.directory / "bob.pub")
    site.tools.horus("grants", image, "--identity", site.directory / "bob.pem")
    unendorsed = site.format(new_pool().create(MIB))
    site.grant(unendorsed, "n1")

    assert "lockbox endorse" in pki(site, "revoke", "owner", status=2).err
    bob.horus("lockbox", "endorse", "--all", pool)
    pki(site, "revoke", "owner", "--yes")
    site.start_kds()
    assert served(client, image)
    assert not served(client, unendorsed)


def test_a_pool_moves_to_a_new_kds_key(new_pool, site):
    pool = new_pool()
    image, hidden = site.format(pool.create(MIB)), site.format(pool.new_namespace().create(MIB))
    site.grant(hidden, "n1")
    client = site.grant(image, "n1")
    kds = site.start_kds()
    client.write(image, 0, b"kept")

    steps = pki(site, "rotate-kds").out.replace("POOL", str(pool)).splitlines()
    move, stragglers = (step.split("#")[0].split()[2:] for step in steps[2:4])
    kds.signal(signal.SIGHUP)
    assert image.name in site.tools.horus(*stragglers).out
    site.owner.horus(*move)
    assert image.name not in site.tools.horus(*stragglers).out
    wait_for(lambda: served(client, image), "the KDS to load the new key")
    assert served(client, hidden)

    assert str(hidden) in pki(site, "retire-kds", pool, "--yes", status=6).err
    pki(site, "retire-kds", status=2)
    pki(site, "retire-kds", "--yes")
    kds.signal(signal.SIGHUP)
    wait_for(lambda: not served(client, hidden), "the KDS to drop the old key")
    assert client.read(image, 0, 4) == b"kept"


def test_identities_from_an_outside_ca(pool, site, tools, tmp_path):
    def openssl(command):
        return run("openssl", *command.split(), cwd=tmp_path).out

    new = "req -newkey rsa:2048 -nodes -keyout {0}.key -out {0}.{1} -subj /O=Example/CN={0}"
    openssl(new.format("root", "crt") + " -x509")
    openssl(new.format("issuing", "crt") + " -x509 -CA root.crt -CAkey root.key")
    openssl(new.format("n1", "csr"))
    (tmp_path / "n1.pem").touch(0o600)
    (tmp_path / "n1.pem").write_text(openssl("rsa -in n1.key -traditional"))
    tools.horus("pki", "request", tmp_path, "node", "--server")
    tools.horus("pki", "request", tmp_path, "alice", "--owner")
    for name in ("n1", "node", "alice"):
        leaf = openssl(f"x509 -req -in {name}.csr -CA issuing.crt -CAkey issuing.key -text")
        with (tmp_path / f"{name}.pem").open("a") as file:
            file.write((tmp_path / "issuing.crt").read_text() + leaf)

    (tmp_path / "owners.toml").write_text("[[owner]]\nfile = 'alice.pub'\npools = ['*']\n")
    config = tmp_path / "kds.toml"
    config.write_text(
        "identity = 'node.pem'\nca = 'root.crt'\n"
        "keys = 'site/kds-keys.pem'\ntrusted_owners = 'owners.toml'\n"
    )
    site.start_kds(config=config)
    outside = tools.using(HORUS_CA=tmp_path / "root.crt", HORUS_KDS=site.addresses)
    alice = outside.using(HORUS_IDENTITY=tmp_path / "alice.pem")
    image = alice.format(pool.create(MIB), "--kds-key", site.kds_pub)
    alice.horus("grant", image, "n1")
    outside.using(HORUS_IDENTITY=tmp_path / "n1.pem").write(image, 0, b"outside")
    assert alice.read(image, 0, 7) == b"outside"
