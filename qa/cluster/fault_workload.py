"""A writer that keeps a ledger of what it sent and what it flushed, and the check of that ledger.

As a program: fault_workload.py POOL IMAGE LEDGER. It runs until SIGTERM, or until a call fails.
"""

import os
import random
import signal
import struct
import sys
import threading
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import rados
import rbd

SECTOR = 512
BLOCK = 4096
IO_FAILED = 3  # the exit status


@dataclass(frozen=True)
class Change:
    number: int
    offset: int
    length: int

    @property
    def zeroes(self) -> bool:
        return self.number % 8 == 0

    def data(self, start: int, end: int) -> bytes:
        """What it puts at those offsets of the image. No two sectors are ever alike."""
        if self.zeroes:
            return bytes(end - start)
        sectors = range(start, end, SECTOR)
        return b"".join(struct.pack("QQ", self.number, at) * (SECTOR // 16) for at in sectors)


class Ledger:
    """Each line is written before its change is sent, or after its flush has succeeded."""

    def __init__(self, path: Path):
        self.path = path
        path.touch()

    def flushes(self) -> int:
        return self.path.read_text().count("flushed")

    def check(self, disk: bytes) -> None:
        """Each block is as some change left it, whole, and no older than the last flush."""
        history: dict[int, list[Change]] = defaultdict(list)
        flushed = 0
        for line in self.path.read_text().split("\n")[:-1]:
            kind, *numbers = line.split()
            if kind == "flushed":
                flushed = int(numbers[0])
                continue
            change = Change(*map(int, numbers))
            for start in range(change.offset & -BLOCK, change.offset + change.length, BLOCK):
                history[start].append(change)
        assert flushed > 0, "nothing was ever flushed"
        for start in range(0, len(disk), BLOCK):
            allowed = _states(start, history[start], flushed)
            assert disk[start : start + BLOCK] in allowed, f"the block at {start} is torn or stale"


def _states(start: int, changes: list[Change], flushed: int) -> list[bytes]:
    block = bytearray(BLOCK)
    states = [bytes(block)]
    for change in changes:
        first, end = max(start, change.offset), min(start + BLOCK, change.offset + change.length)
        block[first - start : end - start] = change.data(first, end)
        states = [bytes(block)] if change.number <= flushed else [*states, bytes(block)]
    return states


def _send(image: Any, change: Change) -> Any:
    if change.zeroes:
        return image.aio_write_zeroes(change.offset, change.length, lambda _: None)
    data = change.data(change.offset, change.offset + change.length)
    return image.aio_write(data, change.offset, lambda _: None)


def _work(image: Any, ledger: int, stop: threading.Event) -> None:
    chance = random.Random(1)
    size = image.size()
    number = 0
    while not stop.is_set():
        completions = []
        for _ in range(16):
            number += 1
            unit = chance.choice([SECTOR, BLOCK])
            offset = chance.randrange(0, size, unit)
            change = Change(number, offset, min(size - offset, unit * chance.randint(1, 24)))
            os.write(ledger, f"sent {number} {change.offset} {change.length}\n".encode())
            completions.append(_send(image, change))
        # The flush is sent while they are in flight, as a guest's would be.
        if chance.random() < 0.5:
            completions.append(image.aio_flush(lambda _: None))
        for completion in completions:
            completion.wait_for_complete_and_cb()
        if (worst := min(completion.get_return_value() for completion in completions)) < 0:
            print(f"failed with errno {-worst}", flush=True)
            os._exit(IO_FAILED)
        if len(completions) > 16:
            os.write(ledger, f"flushed {number}\n".encode())


def main(pool: str, name: str, ledger: str) -> None:
    stop = threading.Event()
    signal.signal(signal.SIGTERM, lambda *_: stop.set())
    cluster = rados.Rados(conffile="")
    cluster.conf_parse_env()
    with cluster, cluster.open_ioctx(pool) as ioctx, rbd.Image(ioctx, name) as image:
        _work(image, os.open(ledger, os.O_WRONLY | os.O_APPEND), stop)


if __name__ == "__main__":
    main(*sys.argv[1:])
