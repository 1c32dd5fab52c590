"""Ratios with their spread, targets, and the tables that show them."""

import random
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from statistics import median
from typing import Self, TypeVar

from matplotlib.figure import Figure

T = TypeVar("T")


@dataclass(frozen=True)
class Ratio:
    """A median, and its 95% confidence interval by the bootstrap."""

    value: float
    low: float
    high: float

    @classmethod
    def of(cls, these: Sequence[float], those: Sequence[float]) -> Self:
        """Pairs the samples of each round, so that slow drift cancels."""
        ratios = [this / that for this, that in zip(these, those, strict=True)]
        draw = random.Random(0)
        medians = sorted(median(draw.choices(ratios, k=len(ratios))) for _ in range(1000))
        return cls(median(ratios), medians[25], medians[-26])

    def __str__(self) -> str:
        digits = 2 if self.value < 10 else 0
        return f"{self.value:.{digits}f} [{self.low:.{digits}f}, {self.high:.{digits}f}]"


@dataclass
class Section:
    title: str
    text: str = ""
    targets: list[list[str]] = field(default_factory=list)
    samples: Mapping[str, object] = field(default_factory=dict)  # saved, for other analyses

    def add(self, *paragraphs: str) -> None:
        self.text = "\n\n".join(filter(None, [self.text, *paragraphs]))

    def add_plot(self, figure: Figure, path: Path) -> None:
        figure.savefig(path, metadata={"Date": None})
        self.add(f"![{self.title}]({path.name})")

    def expect(
        self,
        work: str,
        measured: Ratio | float,
        least: float | None = None,
        most: float | None = None,
    ) -> None:
        """Records a target. The median decides; a bound inside the interval is said."""
        ratio = measured if isinstance(measured, Ratio) else Ratio(measured, measured, measured)
        met = (least is None or ratio.value >= least) and (most is None or ratio.value <= most)
        bounds = {sign: bound for sign, bound in (("≥", least), ("≤", most)) if bound is not None}
        close = any(ratio.low < bound < ratio.high for bound in bounds.values())
        self.targets.append(
            [
                work,
                ", ".join(f"{sign} {bound:g}" for sign, bound in bounds.items()),
                str(measured) if isinstance(measured, Ratio) else f"{measured:.2f}",
                ("met" if met else "**missed**") + (", within noise" if close else ""),
            ]
        )


def table(head: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    def cell(value: object) -> str:
        if isinstance(value, float):
            return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"
        return f"{value:,}" if isinstance(value, int) else str(value)

    lines = [head, ["---"] * len(head), *rows]
    return "\n".join("| " + " | ".join(map(cell, line)) + " |" for line in lines)


def interleaved(variants: Iterable[T], rounds: int) -> Iterator[T]:
    """Each variant once a round, in a new order each time."""
    order = list(variants)
    for _ in range(rounds):
        random.shuffle(order)
        yield from order
