"""The product works outside its checkout: installed by CMake, and unpacked from its packages."""

import os
import re
import shutil

import pytest

from rig import BUILD, QA, run
from rig.manual import run_script

WHOLE_RUN = """
rbd-horus pki init site --kds 127.0.0.1:7450
rbd-horus pki issue site node1
horus-kds --config site/kds.toml &
rbd create -s 1G {pool}/disk
rbd encryption format {pool}/disk horus pass.txt --identity site/owner.pem --kds-key site/kds.pub
rbd-horus grant {pool}/disk node1 --range 0..256M --identity site/owner.pem
HORUS_CONF=site/node1.toml rbd-horus run -- fio --name=t --ioengine=rbd --pool={pool} \\
    --rbdname=disk --rw=randwrite --bs=4k --size=1M --verify=crc32c
rbd-horus run -- cat /proc/self/maps | grep -o '/.*librbd-horus.*' | uniq
"""


@pytest.fixture
def whole_run(base_env, new_pool, passphrase_file, tmp_path):
    def check(prefix):
        shutil.copy(passphrase_file, tmp_path / "pass.txt")
        path = f"{prefix}/libexec/horus:{prefix}/bin:{os.environ['PATH']}"
        log = run_script(WHOLE_RUN.format(pool=new_pool()), {**base_env, "PATH": path}, tmp_path)
        assert f"\n{prefix}/lib" in log  # the installed plugin, not the one in the build
        assert "err= 0" in log

    return check


def test_cmake_install(whole_run, tmp_path):
    prefix = tmp_path / "prefix"
    run("cmake", "--install", BUILD, "--prefix", prefix)
    whole_run(prefix)
    for name in "rbd-horus", "horus-kds":
        assert (prefix / f"share/bash-completion/completions/{name}").exists()
        assert (prefix / f"share/man/man8/{name}.8").exists()
    options = re.findall(r"--\w+", run(prefix / "bin/horus-kds", "--help").out)
    for page in "man/man8/horus-kds.8", "bash-completion/completions/horus-kds":
        text = (prefix / "share" / page).read_text().replace("\\-", "-")
        assert [option for option in options if option not in text] == []


@pytest.mark.slow
def test_debian_packages(whole_run, tmp_path):
    run("cpack", "-B", tmp_path, cwd=BUILD)
    depends = {}
    for package in tmp_path.glob("*.deb"):
        run("dpkg-deb", "--extract", package, tmp_path / "root")
        depends[package.name.split("_")[0]] = run("dpkg-deb", "--field", package, "Depends").out
    assert depends.keys() == {"rbd-horus", "librbd-horus-dev", "horus-kds"}
    assert all(name in depends["rbd-horus"] for name in ("librbd1", "libssl3", "libargon2"))
    assert "librados2" in depends["horus-kds"]
    assert "librbd1" not in depends["horus-kds"]
    whole_run(tmp_path / "root/usr")


@pytest.mark.slow
def test_the_demo_runs_and_cleans_up():
    prefix = f"{os.environ.get('QA_CLUSTER_PREFIX', 'horus')}.demo"
    shown = run(QA / "demo", env={"QA_CLUSTER_PREFIX": prefix}, timeout=1100).out
    assert re.search(r"It is in 0 of \d\d+ objects", shown)
    assert run("find", "/dev/shm", "/var/tmp", "-maxdepth", "1", "-name", f"{prefix}.*").out == ""
