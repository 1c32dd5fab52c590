"""The Google Benchmark programs of bench/micro."""

from collections import defaultdict
from itertools import product
from statistics import median
from typing import Any

from rig import run

from .lab import CIPHERS, PROGRAMS, Lab
from .section import Ratio, Section, table

# (level, branch, depth): the keys requested and calculated in the paper's Table 1.
PAPER = {
    (10, 4, 11): (1_048_576, 1_048_576),
    (0, 2, 2): (524_288, 1_048_576),
    (0, 2, 3): (262_144, 1_048_576),
    (0, 2, 6): (32_768, 1_048_576),
    (0, 2, 11): (1_024, 1_048_576),
    (0, 4, 2): (262_144, 1_048_576),
    (0, 4, 11): (1, 1_048_576),
    (0, 6, 11): (4, 1_119_744),
    (0, 8, 2): (131_072, 1_048_576),
    (0, 8, 11): (4, 1_048_576),
    (4, 8, 6): (131_072, 1_048_576),
}

# The end of a benchmark's name, after its kernels; the last part is the number of blocks.
REQUESTS = {"4K": "1", "next 4K": "next/1", "64K": "16", "1M": "256"}


def _run(pattern: str, repetitions: int) -> list[Any]:
    report = run(
        PROGRAMS / "horus-bench-micro",
        f"--benchmark_filter={pattern}",
        f"--benchmark_repetitions={repetitions}",
        "--benchmark_min_time=0.005",
        "--benchmark_enable_random_interleaving",
        "--benchmark_format=json",
        timeout=3600,
    ).json()
    runs = report["benchmarks"]
    return [one for one in runs if one["run_type"] == "iteration" and "items_per_second" in one]


def _nanoseconds(runs: list[Any]) -> dict[str, list[float]]:
    times = defaultdict(list)
    for one in runs:
        times[one["run_name"]].append(1e9 / one["items_per_second"])
    return dict(times)


def blocks(lab: Lab) -> Section:
    times = _nanoseconds(_run("^block/", lab.rounds(31)))
    section = Section("One block on one core", samples=times)
    kernels = [k for k in ("vaes-avx2", "openssl") if any(f"/{k}/" in name for name in times)]
    rows = []
    for (size, request), verb in product(REQUESTS.items(), ("seal", "open")):
        count = request.removeprefix("next/")
        fixed = times[f"block/{verb}/fixed-key/openssl/{count}"]
        row: list[object] = [f"{verb} {size}", median(fixed)]
        for kind, (name, cipher) in product(kernels, CIPHERS.items()):
            ours = times[f"block/{verb}/{cipher}/{kind}/{request}"]
            ratio = Ratio.of(ours, fixed)
            row.append(f"{median(ours):.0f} ({ratio.value:.2f})")
            if kind == kernels[0]:
                work = f"{name} time per block, {verb} {size}, against fixed-key XTS"
                section.expect(work, ratio, most=0.7 if name == "XTS" else 1.0)
        rows.append(row)
    section.add(
        "CPU nanoseconds for each 4 KiB block, and the ratio to OpenSSL's XTS with one key. They "
        "include the walk down the tree to each request, the nonces, and the wiping of keys. "
        'Requests are at random places, but each "next 4K" follows the one before.',
        table(["Request", "Fixed key", *(f"{n}, {k}" for k, n in product(kernels, CIPHERS))], rows),
    )
    return section


def tree(lab: Lab) -> Section:
    times = _nanoseconds(_run("^leaves/", lab.rounds(21)))
    section = Section("The keyed hash tree", samples=times)
    hmac = times["leaves/hmac-sha-256/openssl"]
    best = min(times.values(), key=median)
    section.expect("Leaf keys a second, against HMAC-SHA-256", Ratio.of(hmac, best), least=10)
    rates = [(name.removeprefix("leaves/"), 1e3 / median(ns)) for name, ns in sorted(times.items())]

    rows = []
    runs = _run("^table_1/", lab.rounds(3))
    for name, nanoseconds in _nanoseconds(runs).items():
        level, branch, depth = (int(word.split(":")[1]) for word in name.split("/")[1:])
        first = next(one for one in runs if one["run_name"] == name)
        counts = (int(first["requested"]), int(first["calculated"]))
        paper = PAPER.get((level, branch, depth))
        verdict = "the same" if paper == counts else " and ".join(f"{n:,}" for n in paper or ())
        rows.append((level, branch, depth, *counts, verdict, 1e3 / median(nanoseconds)))
    section.add(
        table(["Derivation", "Million leaf keys a second"], rates),
        "The paper's Table 1: the keys that a client requests and calculates for a 4 GiB file. The "
        "rate covers the KDS's derivations and the client's, on one core, with no network.",
        table(
            [
                "Level",
                "Branch",
                "Depth",
                "Requested",
                "Calculated",
                "In the paper",
                "Million a second",
            ],
            sorted(rows),
        ),
    )
    return section
