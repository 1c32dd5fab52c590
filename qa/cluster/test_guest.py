"""A Linux guest under stock QEMU, with keys from the KDS."""

import pytest

from rig import GCM, MIB, XTS, Guest
from rig.evidence import SECRET, assert_only_ciphertext

MAKE_FILE_SYSTEM = "/sbin/mke2fs -q -t ext4 /dev/vda; mount /dev/vda /mnt"
CHECK = "sync; echo 3 >/proc/sys/vm/drop_caches; cd /mnt; md5sum -c sums"

# Rewrites eight files in turn, and checks each against the disk, until /stop exists.
START_WRITER = (
    "(n=0; while [ ! -e /stop ]; do"
    ' yes "$(cat /secret) $n" | head -c 300000 >/expected; file=/mnt/busy$((n % 8));'
    " dd if=/expected of=$file bs=64k conv=fsync; echo 1 >/proc/sys/vm/drop_caches;"
    " cmp /expected $file; n=$((n + 1)); echo $n >/next; mv /next /rounds;"
    " done; touch /stopped) >/writer.log 2>&1 &"
)


def boot_and_fill(tools, image, **options):
    guest = Guest(tools, image, **options)
    guest.sh(f"{MAKE_FILE_SYSTEM}; echo {SECRET.decode()} >/secret; echo 0 >/rounds")
    guest.sh("cd /mnt; yes $(cat /secret) | head -c 2000000 >text; md5sum text >sums; sync")
    return guest


def await_progress(guest):
    target = int(guest.sh("cat /rounds")) + 2
    guest.wait_until(lambda: int(guest.sh("cat /rounds")) >= target, "the guest to write")


def stop_writer(guest):
    guest.sh("touch /stop")
    guest.wait_until(lambda: guest.sh("ls /stopped || true") == "/stopped", "the writer to stop")
    assert "error" not in guest.sh("dmesg | grep -E 'vda|EXT4'").replace("errors=", "")


def allocated(image):
    return sum(len(data) - data.count(0) for data in image.objects().values())


@pytest.mark.parametrize("cipher", [GCM, pytest.param(XTS, marks=pytest.mark.slow)])
def test_a_disks_life(site, new_pool, cipher):
    site.start_kds()
    image = site.format(new_pool().create(64 * MIB), "--cipher", cipher)
    site.owner.horus("grant", image, "hv-*")
    guest = boot_and_fill(site.client("hv-1"), image)
    assert guest.sh("blockdev --getsize64 /dev/vda") == str(64 * MIB)

    guest.sh("dd if=/dev/zero of=/mnt/big bs=1M count=16; sync")
    full = allocated(image)
    guest.sh("rm /mnt/big; sync; fstrim /mnt")
    assert allocated(image) < full - 15 * MIB

    guest.qmp("block_resize", device="disk", size=96 * MIB)
    guest.wait_until(lambda: guest.sh("cat /sys/block/vda/size") == str(96 * 2048), "more disk")
    guest.sh("dd if=/secret of=/dev/vda bs=1M seek=95 conv=fsync")

    guest.sh(START_WRITER)
    await_progress(guest)
    moved = Guest(site.client("hv-2"), image, incoming=True)
    guest.migrate_to(moved)
    await_progress(moved)
    stop_writer(moved)
    moved.sh("cd /mnt; md5sum busy* >>sums; cd /; umount /mnt")
    moved.power_off()

    again = Guest(site.client("hv-1"), image)
    again.sh(f"mount /dev/vda /mnt; {CHECK}")
    assert again.sh("dd if=/dev/vda bs=1M skip=95 2>/dev/null | head -n 1") == SECRET.decode()
    again.power_off()
    assert_only_ciphertext(image.pool, at_least=2 * MIB)


@pytest.mark.parametrize(
    ("cache", "rekeys"), [("none", 3), pytest.param("writeback", 20, marks=pytest.mark.slow)]
)
def test_a_guest_writes_through_rekeys(site, pool, cache, rekeys):
    site.start_kds()
    image = site.format(pool.create(64 * MIB))
    guest = boot_and_fill(site.grant(image, "hv-1"), image, cache=cache)
    guest.sh(START_WRITER)
    for _ in range(rekeys):
        await_progress(guest)
        site.owner.horus("rekey", image)
    stop_writer(guest)

    # Every block is under the last tree, or else the older ones could not go.
    site.owner.horus("prune", image, "--yes")
    assert len(site.tools.status(image)["trees"]) == 1
    guest.sh(CHECK)
    guest.power_off()
    site.owner.horus("verify", image)
