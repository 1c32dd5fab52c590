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


@pytest.mark.parametrize("page", [page for page in PAGES if commands(page)], ids=name)
def test_commands(page, own_cluster, base_env, passphrase_file, tmp_path):
    own_cluster.rados.wait_for_latest_osdmap()
    for pool in own_cluster.rados.list_pools():
        own_cluster.rados.delete_pool(pool)
    own_cluster.command("osd pool create", pool="rbd")
    own_cluster.rbd("pool", "init", "rbd")
    shutil.copy(passphrase_file, tmp_path / "pass.txt")
    env = {**base_env, **own_cluster.env, "PATH": f"{BUILD / 'bin'}:{os.environ['PATH']}"}
    run_script(commands(page), env, tmp_path)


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
