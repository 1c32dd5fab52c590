"""`doctor` names the broken link for each common mistake."""

import shutil

import pytest

from rig import MIB, Site, run, wait_for
from rig.tools import RBD_HORUS


def findings(result, verdict):
    checks = result.json()["checks"]
    return {check["link"]: check["detail"] for check in checks if check["result"] == verdict}


def doctor(tools, *arguments, status=0):
    return tools.horus("doctor", *arguments, "--format", "json", status=status)


def broken(tools, *arguments, status):
    """The one link that fails, as "link: detail"."""
    [(link, detail)] = findings(doctor(tools, *arguments, status=status), "failed").items()
    return f"{link}: {detail}"


def at_time(offset, tools, *arguments, status):
    command = ["faketime", "-m", "-f", offset, RBD_HORUS, "doctor", *arguments, "--format", "json"]
    return tools.stock(*command, env={"DONT_FAKE_MONOTONIC": 1}, status=status)


@pytest.fixture(scope="module")
def site(module_tools, tmp_path_factory):
    made = Site(module_tools, tmp_path_factory.mktemp("doctor") / "site")
    made.start_kds()
    return made


@pytest.fixture
def image(pool, site):
    made = site.format(pool.create())
    site.grant(made, "n1", "--range", "0..4M")
    return made


def test_a_healthy_client(site, image):
    before = image.header(), image.objects()
    good = findings(doctor(site.client("n1"), image, "--strict"), "ok")
    assert {"plugin", "librbd", "settings", "ca", "kds", "ceph", "header", "size"} <= set(good)
    assert "0..4M" in good["keys"]
    assert "'owner' has the keys" in site.owner.horus("doctor", image, "--strict").out
    assert (image.header(), image.objects()) == before


def test_a_qemu_with_and_without_the_plugin(site, image):
    client = site.client("n1")
    qemu = ["qemu-system-x86_64", "-M", "none", "-display", "none", "-nodefaults", "-drive"]
    qemu.append(f"if=none,format=raw,file=rbd:{image}")
    for plugin in (False, True):
        process = client.spawn(*qemu, plugin=plugin)
        process.wait_until(
            lambda pid=process.pid: "librbd.so" in run("cat", f"/proc/{pid}/maps").out, "librbd"
        )
        if plugin:
            doctor(client, "--pid", process.pid, "--strict")
            other = findings(doctor(site.owner, "--pid", process.pid), "warning")
            assert "n1.toml" in other["process"]
        else:
            assert "process: the plugin is not loaded" in broken(
                client, "--pid", process.pid, status=1
            )
        process.kill()
    assert "does not exist" in broken(client, "--pid", process.pid, status=1)


def test_unknown_librbd_symbols(site, tmp_path):
    source = "int rbd_read_in_a_new_way(void) { return 0; }"
    run("cc", "-shared", "-o", tmp_path / "librbd.so.1", "-xc", "-", stdin=source)
    newer = site.owner.using(LD_LIBRARY_PATH=tmp_path)
    assert "rbd_read_in_a_new_way" in findings(doctor(newer), "warning")["librbd"]
    doctor(newer, "--strict", status=1)


def test_misspelt_settings_and_missing_files(tools, site, tmp_path):
    settings = tmp_path / "c.toml"
    settings.write_text("\nidentiy = 'n1.pem'\n")
    assert "c.toml:2: unknown setting" in broken(tools.using(HORUS_CONF=settings), status=1)
    shutil.copy(site.client("n1").env["HORUS_CONF"], settings)
    assert broken(tools.using(HORUS_CONF=settings), status=1).startswith("credentials: cannot read")


def test_a_wrong_ca(tools, site, image, tmp_path):
    other = Site(tools, tmp_path / "other")
    result = doctor(site.client("n1").using(HORUS_CA=other.ca), image, status=3)
    assert "wrong CA" in findings(result, "warning")["ca"]
    assert "CA" in findings(result, "failed")["kds"]


def test_an_expired_certificate(site):
    client = site.client("brief", "--valid-for", "1s")
    wait_for(lambda: doctor(client, status=None).status == 3, "the certificate to expire")
    wait_for(lambda: "certificate" in findings(doctor(client, status=3), "failed"))
    assert "expired at" in broken(client, status=3)
    site.tools.horus("pki", "renew", site.directory, "brief", "--valid-for", "7d")
    assert "pki renew" in findings(doctor(client), "warning")["certificate"]


def test_clock_skew(site):
    ahead = findings(at_time("+10m", site.client("n1"), status=0), "warning")
    assert "behind this host" in ahead["clock"]
    far_behind = findings(at_time("-2h", site.client("n1"), status=3), "failed")
    assert "check the clock" in far_behind["certificate"]


def test_no_grant_no_credentials_and_no_kds_lockbox(pool, tools, site, image):
    assert "keys: " in (cause := broken(site.client("n2"), image, status=3))
    assert "no grant" in cause
    assert "no credentials" in broken(tools, image, status=3)
    assert "--kds-key" in broken(site.client("n1"), site.owner.format(pool.create()), status=3)


def test_kds_nodes_that_are_down(tools, tmp_path):
    site = Site(tools, tmp_path / "site", nodes=2)
    assert broken(site.client("n1"), status=5).startswith("kds: ")
    site.start_kds(1)
    assert f":{site.ports[0]}" in findings(doctor(site.client("n1")), "warning")["kds"]


def test_a_ticket_is_not_spent(site, image, tmp_path):
    ticket = tmp_path / "ticket"
    ticket.touch(0o600)
    issue = ["ticket", "issue", image, "--range", "0..4M", "--ttl", "1h"]
    ticket.write_text(site.owner.horus(*issue).out)
    doctor(site.client("n2").using(HORUS_TICKET_FILE=ticket), image)
    assert site.client("n3").using(HORUS_TICKET_FILE=ticket).read(image, 0, 4) == bytes(4)


def test_a_foreign_damaged_or_stripped_header(cluster, pool, site, image):
    cluster.rbd("cp", image, copy := pool.image())
    assert "header: the header is foreign" in broken(site.client("n1"), copy, status=3)
    image.set_header(image.header()[:-9])
    assert broken(site.owner, image, status=4).startswith("header: ")
    image.set_header(None)
    assert "header restore" in broken(site.owner, image, status=4)


def test_a_stale_rescue_copy_and_its_cure(cluster, site, image):
    image.snap("before")
    site.owner.horus("rekey", image)
    cluster.rbd("snap", "rollback", image.at("before"))
    assert "stale" in findings(doctor(site.owner, image), "warning")["rescue copy"]
    site.owner.horus("header", "sync", image)
    doctor(site.client("n1"), image, "--strict")


def test_a_resize_by_stock_rbd_and_its_cure(cluster, pool, site, cipher):
    image = site.format(pool.create(), "--cipher", cipher)
    cluster.rbd("resize", "--size", "64M", image)
    warning = findings(doctor(site.owner, image), "warning")["size"]
    assert "resized by stock rbd" in warning
    site.owner.horus(*warning.split("'")[1].split()[1:])
    doctor(site.owner, image, "--strict")
    assert site.tools.status(image)["size"] == 64 * MIB
