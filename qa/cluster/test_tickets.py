"""Single-use job tickets."""

import errno
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime

import pytest
import rados

from kds_client import OPEN, KdsClient, RefusedError, open_request, ticket_in
from rig import KIB, MIB, ClientError, Site, wait_for
from rig.tools import RBD_HORUS


@pytest.fixture
def site(tools, tmp_path):
    return Site(tools, tmp_path / "site", nodes=2)


@pytest.fixture
def image(site, pool):
    return site.format(pool.create(shared=True))


def issue(site, image, *options, **keywords):
    return site.owner.horus("ticket", "issue", image, *options, **keywords)


def holder(site, name, path, **variables):
    return site.client(name).using(HORUS_TICKET_FILE=path, **variables)


def assert_denied(tools, image, cause, offset=0):
    with pytest.raises(ClientError, match=cause) as refused:
        tools.read(image, offset, 1)
    assert refused.value.errno == errno.EACCES


def test_a_race_at_two_nodes_has_one_winner_and_one_alarm(site, image):
    nodes = [site.start_kds(0), site.start_kds(1)]
    tickets = [ticket_in(issue(site, image).out) for _ in range(8)]
    header = image.header()

    def wins(client):
        try:
            return bool(client.receive(OPEN))
        except RefusedError as refusal:
            assert refusal.code == "denied" and "already redeemed" in refusal.cause
            return False

    winners = []
    for ticket in tickets:
        request = open_request(image, header, ticket=ticket)
        with KdsClient.of(site, "a", 0) as a, KdsClient.of(site, "b", 1) as b:
            with ThreadPoolExecutor(2) as both:
                list(both.map(KdsClient.send, (a, b), (request, request)))
            [winner] = [name for name, client in (("a", a), ("b", b)) if wins(client)]
        winners.append(winner)
        for node in 0, 1:
            assert KdsClient.of(site, winner, node).open(image, header, ticket=ticket).ranges
    assert [entry["client"] for entry in site.audit("ticket_redeemed")] == winners
    assert [entry["holder"] for entry in site.audit("ticket_reuse")] == winners
    assert sum(node.metric("ticket_reuses_total") for node in nodes) == len(tickets)
    assert sum(node.log.count("alarm") for node in nodes) == len(tickets)


def test_a_ticket_in_json_makes_its_file_private(site, image, tmp_path):
    path = tmp_path / "ticket.json"
    script = 'umask 022; "$0" ticket issue "$1" --format json > "$2"'
    site.owner.stock("sh", "-c", script, RBD_HORUS, image, path)
    assert '"ticket"' in path.read_text()
    assert path.stat().st_mode & 0o777 == 0o600


def test_a_job_keeps_its_ticket_across_nodes_and_renewals_until_revoked(site, image, tmp_path):
    first = site.start_kds(0)
    path = tmp_path / "job.ticket"
    # As a shell script would, with the usual umask.
    script = 'umask 022; "$0" ticket issue "$1" --range 0..4M --ttl 10m --job job > "$2"'
    site.owner.stock("sh", "-c", script, RBD_HORUS, image, path)
    job = holder(site, "node1", path)
    job.write(image, 0, b"result")
    assert_denied(job, image, "grant", 4 * MIB)
    assert_denied(site.client("node1"), image, "no grant")
    assert_denied(holder(site, "thief", path), image, "already redeemed")

    first.kill()
    site.start_kds(1)
    site.tools.horus("pki", "renew", site.directory, "node1")
    assert job.read(image, 0, 6) == b"result"
    assert "job" in site.owner.horus("grants", image).out
    site.owner.horus("revoke", image, "job")
    assert_denied(job, image, "revoked")

    secret = path.read_text().strip()[-60:]
    assert secret not in (site.directory / "audit.jsonl").read_text() + first.log


def test_late_tickets_and_wrong_networks_are_refused(site, image, pool):
    site.start_kds(0)
    late = issue(site, image, "--ttl", "1s", "--format", "json").json()
    ended = ticket_in(issue(site, image, "--expires", "1s").out)
    deadline = time.time() + 1
    bound = ticket_in(issue(site, image, "--from", "127.0.0.2").out)
    client = KdsClient.of(site, "node1")
    with pytest.raises(RefusedError, match="denied: .* source address"):
        client.open(image, ticket=bound)
    with pytest.raises(RefusedError, match="denied: .* another image"):
        client.open(site.format(pool.create()), ticket=bound)
    assert KdsClient.of(site, "node2", source="127.0.0.2").open(image, ticket=bound).ranges

    assert datetime.fromisoformat(late["redeem_by"]).timestamp() <= deadline
    wait_for(lambda: time.time() > deadline, "the tickets to expire")
    for ticket in ticket_in(late["ticket"]), ended:
        with pytest.raises(RefusedError, match="denied: .*expired"):
            client.open(image, ticket=ticket)
    assert len(site.audit("ticket_redeemed")) == 1


def test_each_rank_finds_its_own_ticket(site, image, tmp_path):
    site.start_kds(0)
    folder = tmp_path / "tickets"
    before = len(image.header())
    issue(site, image, "--ranks", 64, "--chunk", "64K", "--job", "job", "--out", folder)
    assert len(image.header()) - before < 400
    assert {path.stat().st_mode & 0o777 for path in folder.iterdir()} == {0o600}

    by_slurm = holder(site, "node1", folder, SLURM_PROCID=3)
    by_mpi = holder(site, "node1", folder / "rank-{}.ticket", SLURM_PROCID=0, PMI_RANK=63)
    by_slurm.write(image, (64 + 3) * 64 * KIB, b"three")
    by_mpi.write(image, 63 * 64 * KIB, b"last")
    assert_denied(by_slurm, image, "grant", 4 * 64 * KIB)
    assert_denied(holder(site, "node1", folder), image, "SLURM_PROCID")
    assert [entry["ticket"] for entry in site.audit("ticket_redeemed")] == ["job-3", "job-63"]

    site.owner.horus("ungrant", image, "job-3")
    assert_denied(by_slurm, image, "no grant", 3 * 64 * KIB)
    assert by_mpi.read(image, 63 * 64 * KIB, 4) == b"last"


def test_a_sealed_ticket_opens_for_its_recipient_alone_and_only_if_private(site, image, tmp_path):
    site.start_kds(0)
    path = tmp_path / "sealed"
    job = holder(site, "node1", path)
    issue(site, image, "--recipient", site.directory / "node1.pub", "--out", path)
    assert_denied(holder(site, "login", path), image, "sealed to another identity")
    path.chmod(0o640)
    assert_denied(job, image, "chmod 600")
    assert not site.audit("ticket_redeemed")

    path.chmod(0o600)
    path.write_text(f"# job 7\r\n{path.read_text().strip()}\r\n\r\n", encoding="utf-16")
    job.write(image, 0, b"x")


def test_a_refused_issue_changes_nothing(site, image, tmp_path):
    folder = tmp_path / "tickets"
    folder.mkdir()
    (folder / "rank-2.ticket").write_text("mine")
    before = image.header()
    ranks = ["--ranks", 4, "--chunk", "4M"]
    for options, cause in [
        ([*ranks, "--out", folder], "rank-2.ticket"),
        (ranks, "--out"),
        ([*ranks, "--range", "0..8M", "--out", tmp_path / "new"], "too few chunks"),
        (["--job", "job-*"], r"no * or ?"),
    ]:
        result = issue(site, image, *options, status=None)
        assert result.status != 0 and cause in result.err and not result.out
    assert image.header() == before
    assert [path.name for path in folder.iterdir()] == ["rank-2.ticket"]
    assert not (tmp_path / "new").exists()


def test_objects_of_long_expired_tickets_are_removed(site, new_pool):
    site.start_kds(0)
    pool = new_pool()
    image = site.format(pool.create())
    with pool.ioctx() as ioctx, rados.WriteOpCtx() as operation:
        ioctx.write_full("horus_ticket.old", b"record")
        ioctx.set_omap(operation, (f"{int(time.time()) - 90000:020}.old",), (b"",))
        ioctx.operate_write_op(operation, "horus_tickets")
    for _ in range(2):
        ticket = ticket_in(issue(site, image).out)
        KdsClient.of(site, "node1").open(image, ticket=ticket)
    left = pool.objects("horus_ticket.")
    assert len(left) == 2 and "horus_ticket.old" not in left
