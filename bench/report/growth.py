"""Time and memory at a usual size and at ten times that, and the cost of a passphrase."""

from collections.abc import Callable
from statistics import median

from rig import GCM, GIB, KIB, MIB
from rig.tools import RBD_HORUS

from .admin import Timings
from .lab import PROGRAMS, Lab
from .section import Ratio, Section, interleaved, table

# Each times some commands at `scale` times the usual size, and appends `label` to their names.
Work = Callable[[Lab, Timings, int, str], None]


def _open(lab: Lab, timings: Timings, name: str, image: str) -> None:
    script = f"open {image}\nread 0 0 1 {4 * KIB} 1\nclose\n"
    timings.run(name, PROGRAMS / "horus-bench-client", lab.pool, stdin=script, env=lab.node())


def _grants(lab: Lab, timings: Timings, scale: int, label: str) -> None:
    image, file = lab.image(64 * GIB, GCM), lab.directory / "grants.csv"
    rows = (f"node{n},{n * MIB},{(n + 1) * MIB}\n" for n in range(1000 * scale))
    file.write_text("client,start,end\n" + "".join(rows))
    spec = f"{lab.pool}/{image}"
    timings.run(f"grant --file, 1,000 grants{label}", RBD_HORUS, "grant", spec, "--file", file)
    timings.run(f"grants, 1,000 grants{label}", RBD_HORUS, "grants", spec)
    _open(lab, timings, f"open, 1,000 grants{label}", image)


def _size(lab: Lab, timings: Timings, scale: int, label: str) -> None:
    image = lab.image(scale * 1024 * GIB)
    spec, key = f"{lab.pool}/{image}", lab.site.kds_pub
    timings.run(f"format, 1 TiB{label}", RBD_HORUS, "format", spec, "--kds-key", key)
    lab.own("grant", image, "node")
    _open(lab, timings, f"open, 1 TiB{label}", image)


def _trees() -> Work:
    images: dict[int, str] = {}

    def work(lab: Lab, timings: Timings, scale: int, label: str) -> None:
        if scale not in images:
            images[scale] = lab.image(4 * MIB, GCM)
            for _ in range(20 * scale - 1):
                lab.own("rekey", images[scale])
        _open(lab, timings, f"open, 20 trees{label}", images[scale])

    return work


def _passphrase_seconds(lab: Lab) -> float:
    secret = lab.directory / "growth-passphrase"
    secret.touch(0o600)
    secret.write_text("benchmark")
    image = lab.image(4 * MIB)
    lab.own("format", image, "--passphrase-file", secret)
    client = lab.client({**lab.tools.plugin_env, "HORUS_PASSPHRASE_FILE": secret})
    seconds = []
    for _ in range(lab.rounds(5)):
        seconds.append(client.do("open", image))
        client.do("close")
    return median(seconds)


def measure(lab: Lab) -> Section:
    timings, tenfold = Timings(lab), " x 10"
    for work in _grants, _size, _trees():
        for scale in interleaved((1, 10), lab.rounds(3)):
            work(lab, timings, scale, "" if scale == 1 else tenfold)

    section = Section("Ten times the usual size", samples=timings.seconds)
    rows = []
    for name in [name for name in sorted(timings.seconds) if not name.endswith(tenfold)]:
        usual, large = timings.seconds[name], timings.seconds[name + tenfold]
        memory = timings.mib[name], timings.mib[name + tenfold]
        rows.append([name, median(usual), median(large), *memory])
        section.expect(f"Time at ten times the size: {name}", Ratio.of(large, usual), most=10)
    section.add(
        "Each is a whole process. An open gets its keys from the KDS, and reads one block.",
        table(["", "Seconds", "at ten times", "Peak MiB", "at ten times"], rows),
        f"An open with a passphrase at the default cost takes {_passphrase_seconds(lab):.2f} s.",
    )
    return section
