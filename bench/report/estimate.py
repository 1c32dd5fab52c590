"""`rbd-horus estimate`, against the time that perf sees stock fio spend on encryption."""

import re
from pathlib import Path

from rig import MIB, run

from .lab import CIPHERS, Lab
from .section import Section, table
from .slices import fio_result

# A name, then the cipher, the request size, fio's options, and the seconds to sample.
WORKLOADS = [
    ("4K random, 70% reads", "GCM", "4K", ["--rw=randrw", "--rwmixread=70"], 8),
    ("64K writes at 100 MiB/s", "GCM", "64K", ["--rw=write", "--rate=100m"], 4),
    ("1M reads at 500 MiB/s", "XTS", "1M", ["--rw=read", "--rate=500m"], 4),
]
ENCRYPTION = re.compile(
    r"horus::(vaes::|Key(Ring|Path)::|Block(Codec|Keys)::|NonceSource|wipe|all_zero"
    r"|.*(Engine|Lease|Cursor|zero_avx))|chacha|get_random_bytes_user"
)


def _encryption_seconds(profile: Path, by_openssl: bool) -> float:
    samples = run("perf", "script", "-i", profile, "-F", "period,ip,sym,dso").out.splitlines()
    ours = (s for s in samples if ENCRYPTION.search(s) or (by_openssl and "libcrypto" in s))
    return sum(int(sample.split()[0]) for sample in ours) / 1e9


def measure(lab: Lab) -> Section:
    size = lab.amount(128 * MIB)
    section = Section("The estimate")
    rows = []
    for work, name, request, options, seconds in WORKLOADS:
        image = lab.image(size, CIPHERS[name])
        lab.fill(image, size, lab.node())
        profile = lab.directory / "perf.data"
        runtime = f"--runtime={round(1000 * seconds * lab.effort)}ms"
        run(
            *("perf", "record", "-e", "cpu-clock", "-F", 5000, "--no-buildid", "-o", profile),
            *lab.fio(image, f"--bs={request}", runtime, *options),
            env=lab.node(),
            cwd=lab.directory,
            timeout=3600,
        )
        job = fio_result(lab.directory)
        estimate = lab.tools.horus(
            *("estimate", "--cipher", CIPHERS[name], "--request-size", request, "--format", "json"),
            *(f"--{verb}-rate={job[verb]['bw_bytes']}B" for verb in ("read", "write")),
        ).json()
        spent = _encryption_seconds(profile, estimate["kernels"] == "openssl")
        assert spent > 0, "perf saw no encryption; is the plugin stripped of its symbols?"
        measured = spent / (job["job_runtime"] / 1000)
        rows.append([f"{name}, {work}", 100 * estimate["cpu_share"], 100 * measured])
        ratio = estimate["cpu_share"] / measured
        section.expect(f"Estimate against measured, {work}", ratio, least=0.9, most=1.1)
    section.add(
        "Percent of one core. The measure is perf's samples in the key tree and the ciphers.",
        table(["Workload", "Estimated", "Measured"], rows),
    )
    return section
