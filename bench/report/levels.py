"""The paper's curves of key and read rates against the request level."""

from collections import defaultdict
from statistics import median

from matplotlib.figure import Figure

from rig import KIB, MIB, XTS, run

from .lab import PROGRAMS, Lab
from .section import Section, table

SPANS = ["4K", "16K", "64K", "256K", "1M", "4M", "16M", "64M"]
HABITS = {1: "naive", 64: "prefetching"}
MEASURES = {"keys": "Thousand leaf keys a second", "read": "MiB read a second"}


def _plot(curves: dict[str, list[float]]) -> Figure:
    figure = Figure(figsize=(9, 3.5), layout="constrained")
    for axes, (kind, label) in zip(figure.subplots(1, 2), MEASURES.items(), strict=True):
        for habit in HABITS.values():
            axes.plot(SPANS, curves[f"{kind}, {habit}"], marker="o", label=habit)
        axes.set(xlabel="Span of each key requested", ylabel=label, yscale="log")
        axes.legend(frameon=False)
    return figure


def measure(lab: Lab) -> Section:
    size = max(64 * MIB, lab.amount(256 * MIB))
    image = lab.image(size)
    lab.format(image, "--cipher", XTS, "--tree", ",".join(reversed(SPANS)))
    lab.own("grant", image, "node")
    lab.fill(image, size, lab.node())
    env = {**lab.node(), "LD_PRELOAD": None}
    samples: dict[str, dict[int, list[float]]] = defaultdict(lambda: defaultdict(list))
    for _ in range(lab.rounds(3)):
        lines = run(PROGRAMS / "horus-bench-levels", lab.pool, image, 0.08, env=env).out
        for span, ahead, kind, blocks in map(str.split, lines.splitlines()):
            unit = 1 / 1000 if kind == "keys" else 4 * KIB / MIB
            samples[f"{kind}, {HABITS[int(ahead)]}"][int(span)].append(float(blocks) * unit)
    curves = {
        name: [median(by[span]) for span in sorted(by)] for name, by in sorted(samples.items())
    }

    section = Section("Key and read rates by request level", samples=samples)
    section.add(
        "One client asks the KDS for the nodes of one level: one when it needs it, or 64 at once. "
        "Keys are thousands of leaves a second; reads are MiB a second, 1 MiB at a time.",
        table(["Span", *curves], zip(SPANS, *curves.values(), strict=True)),
    )
    section.add_plot(_plot(curves), lab.out / "levels.svg")
    return section
