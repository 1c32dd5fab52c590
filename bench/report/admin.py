"""The owner's long jobs, each timed as a whole command."""

import time
from collections import defaultdict
from statistics import median

from rig import GCM, GIB, MIB, run
from rig.process import Env
from rig.tools import RBD_HORUS

from .lab import CIPHERS, PROGRAMS, Lab
from .section import Ratio, Section, interleaved, table


class Timings:
    """Seconds and peak resident MiB, by variant."""

    def __init__(self, lab: Lab):
        self._env = lab.site.owner.env
        self._peak = lab.directory / "peak"
        self.seconds: dict[str, list[float]] = defaultdict(list)
        self.mib: dict[str, float] = defaultdict(float)

    def run(self, name: str, *command: object, stdin: str = "", env: Env | None = None) -> None:
        """As the owner, unless `env` is given."""
        env = env or self._env
        # A direct child's peak would start at the size of this process.
        start = time.perf_counter()
        run("time", "-f%M", "-o", self._peak, *command, env=env, stdin=stdin, timeout=3600)
        self.seconds[name].append(time.perf_counter() - start)
        self.mib[name] = max(self.mib[name], int(self._peak.read_text()) / 1024)

    def section(self, title: str, method: str) -> Section:
        section = Section(title, samples=self.seconds)
        rows = [(name, median(each), self.mib[name]) for name, each in sorted(self.seconds.items())]
        section.add(method, table(["", "Seconds", "Peak MiB"], rows))
        return section

    def speed(self, name: str, baseline: str) -> Ratio:
        return Ratio.of(self.seconds[baseline], self.seconds[name])


def revoke(lab: Lab) -> Section:
    size = lab.amount(64 * MIB)
    images = {"1 GiB": lab.image(max(GIB, size), GCM), "10 TiB": lab.image(10 * 1024 * GIB, GCM)}
    for image in images.values():
        lab.fill(image, size, lab.node())
    timings = Timings(lab)
    for name in interleaved(images, lab.rounds(7)):
        lab.own("grant", images[name], "leaver", "--range", f"0..{size}B")
        timings.run(name, RBD_HORUS, "revoke", f"{lab.pool}/{images[name]}", "leaver")
    section = timings.section("Revoking", f"`revoke` of a full range of {size // MIB} MiB.")
    ratio = timings.speed("1 GiB", "10 TiB")
    section.expect("Time to revoke 64 MiB, 10 TiB image against 1 GiB", ratio, most=1.25)
    return section


def sweep(lab: Lab) -> Section:
    size = lab.amount(512 * MIB)
    plain, image = lab.image(size), lab.image(size, GCM)
    lab.fill(plain, size, lab.tools.env)
    lab.fill(image, size, lab.node())
    rewrite = f"open {plain}\nrewrite 0 {4 * MIB} {size // (4 * MIB)} {4 * MIB} 8\nclose\n"
    timings = Timings(lab)
    for name in interleaved(("plain rewrite", "rekey"), lab.rounds(5)):
        if name == "rekey":
            timings.run(name, RBD_HORUS, "rekey", f"{lab.pool}/{image}")
        else:
            timings.run(name, PROGRAMS / "horus-bench-client", lab.pool, stdin=rewrite)
    section = timings.section(
        "Sweeping",
        f"`rekey` of a full image of {size // MIB} MiB, against reading and rewriting a plain one, "
        "eight objects at a time.",
    )
    section.expect(
        "Sweep rate, against a plain rewrite", timings.speed("rekey", "plain rewrite"), 0.8
    )
    section.expect("MiB of memory for a sweep", timings.mib["rekey"], most=128)
    return section


def convert(lab: Lab) -> Section:
    size = lab.amount(512 * MIB)
    source = lab.image(size)
    lab.fill(source, size, lab.tools.env)
    commands: dict[str, list[object]] = {"rbd cp": ["rbd", "cp"]}
    commands |= {name: [RBD_HORUS, "convert", "--cipher", c] for name, c in CIPHERS.items()}
    timings = Timings(lab)
    for name in interleaved(commands, lab.rounds(9)):
        copy = lab.new_name()
        timings.run(name, *commands[name], f"{lab.pool}/{source}", f"{lab.pool}/{copy}")
        lab.remove(copy)
    section = timings.section("Converting", f"`convert` of a full image of {size // MIB} MiB.")
    for name in CIPHERS:
        section.expect(f"Convert to {name}, against rbd cp", timings.speed(name, "rbd cp"), 0.8)
    section.expect("MiB of memory to convert", max(timings.mib[name] for name in CIPHERS), most=256)
    return section
