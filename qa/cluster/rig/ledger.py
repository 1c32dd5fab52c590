"""A writer that keeps a record of what was acknowledged, and the check that none of it is lost."""

import struct
from collections.abc import Sequence
from pathlib import Path

import rados

from .ceph import Image
from .tools import Tools

SECTOR = 512
STAMP = struct.Struct("QQ")  # an offset, and how often it has been written

# The record goes to a file, so it outlasts kill -9. It counts a write once that is flushed.
WORK = """
import os, random, struct, threading

def work(disk, offsets, length, path):
    ledger = os.open(path, os.O_WRONLY)
    counts = [0] * len(offsets)
    while not stop.is_set():
        batch = random.sample(range(len(offsets)), min(4, len(offsets)))
        for index in batch:
            counts[index] += 1
            stamp = struct.pack("QQ", offsets[index], counts[index])
            disk.write(stamp * (length // len(stamp)), offsets[index])
        disk.flush()
        for index in batch:
            os.pwrite(ledger, struct.pack("Q", counts[index]), 8 * index)
            found = disk.read(offsets[index], 16)
            assert found == struct.pack("QQ", offsets[index], counts[index]), "a write was undone"

def guarded(*arguments):
    try:
        work(*arguments)
    except Exception as error:
        failures.append((getattr(error, "errno", None), repr(error)))

stop, failures = threading.Event(), []
worker = threading.Thread(target=guarded, args=(globals()[disk], offsets, length, path))
worker.start()
"""


class Writer:
    """Writes `length` bytes at each of `offsets`, again and again. They must start as zeros."""

    def __init__(
        self,
        tools: Tools,
        image: Image,
        ledger: Path,
        offsets: Sequence[int],
        length: int = SECTOR,
    ):
        self.offsets, self.length, self._ledger = list(offsets), length, ledger
        ledger.write_bytes(bytes(8 * len(self.offsets)))
        self.client = tools.client()
        self.disk = self.client.open(image)
        self.client.run(
            WORK,
            disk=self.disk.variable,
            offsets=self.offsets,
            length=length,
            path=str(ledger),
        )

    def acknowledged(self) -> list[int]:
        return [count for (count,) in struct.iter_unpack("Q", self._ledger.read_bytes())]

    def wait_for_writes(self, count: int = 8) -> None:
        goal = sum(self.acknowledged()) + count

        def reached() -> bool:
            assert self.client.run("failures") == [], self.client.log
            return sum(self.acknowledged()) >= goal

        self.client.wait_until(reached, f"{count} more writes")

    def stop(self) -> list[tuple[int | None, str]]:
        """Returns what it failed with, if anything. The image stays open."""
        self.client.run("stop.set(); worker.join()")
        return list(self.client.run("failures"))

    def check(self, data: bytes) -> None:
        """Each place holds its last acknowledged write, or the one that was under way."""
        for offset, count in zip(self.offsets, self.acknowledged(), strict=True):
            allowed = [STAMP.pack(offset if n else 0, n) for n in (count, count + 1)]
            found = data[offset : offset + self.length]
            assert found in [stamp * (self.length // STAMP.size) for stamp in allowed], (
                f"offset {offset}: write {count} was acknowledged, {STAMP.unpack_from(found)} found"
            )


def header_object(image: Image) -> str:
    with image.open(read_only=True) as stock:
        return f"rbd_header.{stock.id()}"


def roster(image: Image) -> dict[str, str]:
    """The writers' records, by key, as docs/writers.md describes them."""
    with image.pool.ioctx() as ioctx, rados.ReadOpCtx() as operation:
        pairs, _ = ioctx.get_omap_vals(operation, "", "horus_writer_", 1000)
        ioctx.operate_read_op(operation, header_object(image))
        return {key: value.decode() for key, value in pairs if key != "horus_writer_last_fenced"}


def address_in(record: str) -> str:
    return record.splitlines()[1].split()[2]


def is_blocklisted(image: Image, address: str) -> bool:
    request = '{"prefix": "osd blocklist ls"}'
    return address.encode() in image.pool.cluster.rados.mon_command(request, b"")[1]
