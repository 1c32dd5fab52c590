"""The examples in conf/ that need nothing but Ceph."""

import re
import urllib.request

import pytest

from rig import BUILD, MIB, ROOT, ClientError, free_port

CONF = ROOT / "conf"


def test_the_least_cephx_caps_are_enough_and_no_more(site, new_pool, tmp_path):
    pool = new_pool()

    def user(role):
        name, keyring = f"{role}-{pool}", tmp_path / f"{role}.keyring"
        keyring.write_text(site.tools.stock(CONF / "cephx.sh", role, name, pool).out)
        return {"CEPH_ARGS": f"--id {name} --keyring {keyring}"}

    kds, client, reader = user("kds"), user("client"), user("reader")
    owner = site.owner.using(**user("owner"))
    server = site.tools.using(**kds).spawn(
        BUILD / "bin/horus-kds", "--config", site.kds_toml, plugin=False
    )
    server.wait_listening(site.ports[0])

    image = owner.format(pool.create(), "--kds-key", site.kds_pub)
    owner.horus("grant", image, "node1")
    site.client("node1").using(**client).write(image, 100, b"data")
    ticket = tmp_path / "ticket"
    owner.horus("ticket", "issue", image, "--out", ticket)
    assert (
        site.client("job").using(HORUS_TICKET_FILE=ticket, **reader).read(image, 100, 4) == b"data"
    )
    with pytest.raises(ClientError):
        site.client("node1").using(**reader).write(image, 100, b"more")
    owner.horus("revoke", image, "node1", "--yes")

    data_object = max(image.objects())
    for attempt in ["get", data_object, "-"], ["rm", data_object]:
        denied = site.tools.using(**kds).stock("rados", "-p", pool, *attempt, status=1)
        assert "not permitted" in denied.err


@pytest.mark.parametrize("job", ["verify.fio", "rank.fio"])
def test_fio_jobs(site, pool, job):
    site.start_kds()
    image = site.format(pool.create(16 * MIB))
    client = site.grant(image, "node1", "--range", "0..4M" if job == "verify.fio" else "8M..12M")
    variables = {"POOL": pool, "IMAGE": image.name, "SIZE": "4M", "CHUNK": "4M", "OFFSET": "8M"}
    report = client.run("fio", "--output-format=json", CONF / "fio" / job, env=variables).json()
    assert report["jobs"][0]["read"]["io_bytes"] >= 3 * MIB


def test_the_alerts_name_metrics_that_exist(site):
    port = free_port()
    command = BUILD / "bin/horus-kds", "--config", site.kds_toml, "--metrics", f"127.0.0.1:{port}"
    site.tools.spawn(*command, plugin=False).wait_listening(port)
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    served = direct.open(f"http://127.0.0.1:{port}/metrics").read().decode()
    used = re.findall(r"horus_kds_\w+(?:\{.*?\})?", (CONF / "prometheus/alerts.yml").read_text())
    assert used
    assert [name for name in used if not re.search(rf"(?m)^{re.escape(name)}[ {{]", served)] == []
