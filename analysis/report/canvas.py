"""One panel's frame, grid and labels, drawn straight onto a matplotlib figure.

A report has hundreds of panels. matplotlib's `Axes` would double the time and the bytes of each, for a layout
that is fixed here anyway. A logarithmic axis holds logarithms.
"""

import math
import re
import textwrap
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import matplotlib
import numpy as np
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Rectangle
from matplotlib.ticker import MaxNLocator
from matplotlib.transforms import Bbox, BboxTransform

from analysis.report.charts import Chart

WIDTH = 3.7  # inches: a phone shows one panel at about its natural size
LETTER = 0.066  # inches, generously, for a character of a label
LABEL_LENGTH = 28


def shortened(label: str, length: int = LABEL_LENGTH) -> str:
    """Cut in the middle, because long names tend to differ at their ends."""
    half = (length - 1) // 2
    return label if len(label) <= length else f"{label[:half]}…{label[-half:]}"


@dataclass(frozen=True)
class Scale:
    """An axis: its ends, and the label at each tick."""

    low: float
    high: float
    ticks: dict[float, str]

    @classmethod
    def around(cls, parts: Sequence[np.ndarray], log: bool = False) -> Self:
        values = np.concatenate([np.empty(0), *parts])
        values = values[np.isfinite(values)]
        low, high = (float(values.min()), float(values.max())) if len(values) else (0.0, 1.0)
        pad = 0.06 * (high - low) if high - low > 1e-6 else 0.5
        low, high = low - pad, high + pad
        decades = log and high - low > 2
        ticks = np.asarray(MaxNLocator(6, integer=decades, steps=[1, 2, 5, 10]).tick_values(low, high))
        if log and not decades:
            rounded = np.log10(np.outer(10.0 ** np.arange(math.floor(low), high + 1), [1, 2, 5])).ravel()
            ticks = rounded if np.count_nonzero((rounded >= low) & (rounded <= high)) > 1 else ticks
        return cls(low, high, {tick: _label(tick, log) for tick in ticks.tolist() if low <= tick <= high})


def _label(tick: float, log: bool) -> str:
    text = f"{round(tick, 9) + 0.0:g}"
    if log:
        text = f"{10**tick:.3g}" if -2.01 < tick < 2.99 else f"{10**tick:.2e}".replace(".00", "")
    return re.sub(r"e\+?(-?)0*(?=\d)", r"e\1", text).replace("-", "−")


class Canvas:
    """`left`, `height` and `below` are inches: the margin, the plotting area, and room for a legend."""

    def __init__(
        self, chart: Chart, x: Scale, y: Scale, left: float, height: float, below: float = 0.0
    ) -> None:
        title = textwrap.wrap(chart.title, 52, max_lines=3)
        longest = LETTER * max(map(len, x.ticks.values()), default=0)
        turned = longest * len(x.ticks) > WIDTH - left and longest > 0.35
        self.x, self.y, self.bottom = x, y, below + (0.32 + longest if turned else 0.42)
        total = self.bottom + height + 0.13 + 0.14 * len(title)
        self.figure = Figure(figsize=(WIDTH, total))
        area = Bbox([[left, self.bottom], [WIDTH - 0.17, self.bottom + height]])
        self._to_inches = BboxTransform(Bbox([[x.low, y.low], [x.high, y.high]]), area)
        self._data = self._to_inches + self.figure.dpi_scale_trans

        self.text(0.04, total - 0.04, "\n".join(title), va="top", weight="bold")
        x_label = shortened(chart.x_label, 56)
        self.text(
            min((left + WIDTH - 0.17) / 2, WIDTH - LETTER / 2 * len(x_label)),
            below + 0.08,
            x_label,
            ha="center",
        )
        for tick, label in x.ticks.items():
            place = self._to_inches.transform((tick, y.low))[0]
            self.text(place, self.bottom - 0.07, label, ha="center", va="top", rotation=90 * turned)
        for tick, label in y.ticks.items():
            self.text(left - 0.06, self._to_inches.transform((x.low, tick))[1] - 0.04, label, ha="right")
        grid = [point for t in x.ticks for point in ((t, y.low), (t, y.high), (np.nan, np.nan))]
        grid += [point for t in y.ticks for point in ((x.low, t), (x.high, t), (np.nan, np.nan))]
        theme = matplotlib.rcParams
        self.line([p[0] for p in grid], [p[1] for p in grid], theme["grid.color"], linewidth=0.6, zorder=1)
        self.line(
            [x.low, x.low, x.high], [y.high, y.low, y.low], theme["axes.edgecolor"], linewidth=0.8, zorder=1
        )

    def text(self, x: float, y: float, text: str, **look: Any) -> None:
        """At a place in inches from the lower left corner."""
        self.figure.text(x, y, text, transform=self.figure.dpi_scale_trans, **look)

    def line(self, x: Any, y: Any, colour: str, **look: Any) -> Line2D:
        line = Line2D(
            x, y, color=colour, transform=self._data, **{"markeredgewidth": 0, "linewidth": 1.2, **look}
        )
        self.figure.add_artist(line)
        return line

    def band(self, low: float, high: float) -> None:
        size = (high - low, self.y.high - self.y.low)
        shade = Rectangle(
            (low, self.y.low), *size, color="#eeeeee", linewidth=0, zorder=0, transform=self._data
        )
        self.figure.add_artist(shade)
