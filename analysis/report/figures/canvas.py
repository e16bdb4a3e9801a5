"""A picture as a list of marks, in pixels from its upper left corner.

A report has hundreds of panels with one fixed layout, each twice on its page: to see, and to download.
matplotlib's SVG of them takes several times the bytes and the time.
"""

import math
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Literal, Self

import numpy as np

FONT_SIZE, LINE = 11, 14
LETTER = 6.2  # generously, for a character of a label
LABEL_LENGTH = 28
INK, SOFT, GRID, SHADE = "#222", "#666", "#e3e3e3", "#eee"
Point = tuple[float, float]


@dataclass(frozen=True)
class Label:
    x: float
    y: float  # of its baseline
    text: str
    anchor: Literal["start", "middle", "end"] = "start"
    bold: bool = False
    turned: bool = False  # it reads upwards
    colour: str = INK


@dataclass(frozen=True)
class Lines:
    lines: Sequence[Sequence[Point]]
    colour: str
    width: float = 1.5
    dashed: bool = False


@dataclass(frozen=True)
class Markers:
    points: Sequence[Point]
    colour: str
    marker: str = "."  # matplotlib's name; a dot is small and translucent
    radius: float = 1.75
    hollow: bool = False


@dataclass
class Canvas:
    width: float
    height: float = 0
    marks: list[Label | Lines | Markers] = field(default_factory=list)

    def add(self, *marks: Label | Lines | Markers) -> None:
        self.marks += marks


def shortened(label: str, length: int = LABEL_LENGTH) -> str:
    """Cut in the middle, because long names tend to differ at their ends."""
    half = (length - 1) // 2
    return label if len(label) <= length else f"{label[:half]}…{label[-half:]}"


@dataclass(frozen=True)
class Scale:
    """An axis: its ends, and the label at each tick. A logarithmic one holds logarithms."""

    low: float
    high: float
    ticks: dict[float, str]

    @classmethod
    def around(cls, values: Iterable[float | None], log: bool = False) -> Self:
        finite = [value for value in values if value is not None and math.isfinite(value)]
        low, high = (min(finite), max(finite)) if finite else (0.0, 1.0)
        pad = 0.06 * (high - low) if high - low > 1e-6 else 0.5
        low, high = low - pad, high + pad
        least = (high - low) / 6
        step = min(s for k in (1, 2, 5, 10) if (s := k * 10.0 ** math.floor(math.log10(least))) >= least)
        step = max(step, 1) if log and high - low > 2 else step
        ticks = step * np.arange(math.floor(low / step), high / step + 1)
        if log and high - low <= 2:
            rounded = np.log10(np.outer(10.0 ** np.arange(math.floor(low), high + 1), [1, 2, 5])).ravel()
            ticks = rounded if np.count_nonzero((rounded >= low) & (rounded <= high)) > 1 else ticks
        return cls(low, high, {tick: _label(tick, log) for tick in ticks.tolist() if low <= tick <= high})

    def share(self, value: float) -> float:
        """From 0 at its low end to 1 at its high end. An unbounded interval stops there."""
        return min(1.0, max(0.0, (value - self.low) / (self.high - self.low)))


def _label(tick: float, log: bool) -> str:
    text = f"{round(tick, 9) + 0.0:g}"
    if log:
        text = f"{10**tick:.3g}" if -2.01 < tick < 2.99 else f"{10**tick:.2e}".replace(".00", "")
    return re.sub(r"e\+?(-?)0*(?=\d)", r"e\1", text).replace("-", "−")
