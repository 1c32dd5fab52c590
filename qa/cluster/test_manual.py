"""The commands in the README and the guides work. docs/testing.md says which blocks are run."""

import os
import re
import shutil

import pytest

from rig import BUILD, ROOT, Cluster
from rig.manual import commands, run_script

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def name(page):
    return page.name


@pytest.fixture(scope="module")
def own_cluster():
    with Cluster.started() as cluster:
        yield cluster


@pytest.fixture
def shell(own_cluster, base_env, passphrase_file, tmp_path):
    """Runs a script beside pass.txt, with an empty pool named rbd."""
    own_cluster.rados.wait_for_latest_osdmap()
    for pool in own_cluster.rados.list_pools():
        own_cluster.rados.delete_pool(pool)
    own_cluster.command("osd pool create", pool="rbd")
    own_cluster.rbd("pool", "init", "rbd")
    shutil.copy(passphrase_file, tmp_path / "pass.txt")
    env = {**base_env, **own_cluster.env, "PATH": f"{BUILD / 'bin'}:{os.environ['PATH']}"}
    return lambda script: run_script(script, env, tmp_path)


@pytest.mark.parametrize("page", [page for page in PAGES if commands(page)], ids=name)
def test_commands(page, shell):
    shell(commands(page))


# Scripts outside the project rely on these very words, whatever the manual comes to show.
WHOLE_RUN = r"""
rbd-horus pki init site --kds 127.0.0.1:7450
rbd-horus pki issue site node1
horus-kds --config site/kds.toml &      # finds Ceph as rbd does
rbd create -s 1G rbd/disk
rbd encryption format rbd/disk horus pass.txt --identity site/owner.pem --kds-key site/kds.pub
rbd-horus grant rbd/disk node1 --range 0..256M --identity site/owner.pem
HORUS_CONF=site/node1.toml rbd-horus run -- fio --name=t --ioengine=rbd --pool=rbd --rbdname=disk \
    --rw=randwrite --bs=4k --size=256M --verify=crc32c
"""


@pytest.mark.slow
def test_a_whole_run(shell):
    shown = shell(WHOLE_RUN)
    assert "err= 0" in shown
    for direction in "READ", "WRITE":
        assert re.search(rf"{direction}: .* io=256MiB", shown)


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_links_lead_somewhere():
    broken = []
    for page in PAGES:
        for path, anchor in re.findall(r"\]\((?!\w+:)([^)#]*)#?([^)]*)\)", page.read_text()):
            target = page.parent / path if path else page
            if not target.exists() or (anchor and anchor not in anchors(target)):
                broken.append(f"{page.name}: {path}#{anchor}")
    assert broken == []
