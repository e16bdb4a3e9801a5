"""One published number beside ours, and a list of them as text."""

import math
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from functools import partial
from itertools import groupby
from typing import Any, Literal

import numpy as np
from scipy.special import stdtrit

from analysis.wording import aligned

Verdict = Literal["ok", "MISS", "not judged", "unfinished"]
ROUNDING = 1e-9


@dataclass(frozen=True)
class Cell:
    experiment: str
    arm: str
    quantity: str
    published: float
    tolerance: float | None  # None: shown, and not judged
    values: list[float]  # of each seed or start; NaN for one that diverged
    ours: float
    interval: tuple[float, float]
    deviation: float | None = None  # the published one, over seeds
    finished: bool = True
    digits: int = 3

    @property
    def verdict(self) -> Verdict:
        if not self.finished:
            return "unfinished"
        if self.tolerance is None:
            return "not judged"
        return "ok" if abs(self.ours - self.published) <= self.tolerance + ROUNDING else "MISS"

    def to_json(self) -> dict[str, Any]:
        fields = {name: value for name, value in asdict(self).items() if name not in ("finished", "digits")}
        return fields | {
            "values": [*map(_finite, self.values)],
            "ours": _finite(self.ours),
            "interval": [*map(_finite, self.interval)],
            "verdict": self.verdict,
        }


def _finite(value: float) -> float | None:
    return value if math.isfinite(value) else None


def mean_with_interval(values: list[float]) -> tuple[float, tuple[float, float]]:
    """Student's 95% interval. A diverged seed makes the mean undefined; it is never left out."""
    mean = float(np.mean(values)) if values else math.nan
    if len(values) < 2:
        return mean, (math.nan, math.nan)
    reach = float(stdtrit(len(values) - 1, 0.975) * np.std(values, ddof=1) / math.sqrt(len(values)))
    return mean, (mean - reach, mean + reach)


def _shown(value: float | None, digits: int) -> str:
    return f"{value:z.{digits}f}" if value is not None and math.isfinite(value) else "-"


def _row(cell: Cell) -> list[str]:
    shown = partial(_shown, digits=cell.digits)
    published = shown(cell.published)
    if cell.deviation is not None:
        published += f" ± {shown(cell.deviation)}"
    lower, upper = cell.interval
    return [
        f"{cell.arm}, {cell.quantity}",
        published,
        shown(cell.ours),
        f"{shown(lower)} to {shown(upper)}" if math.isfinite(lower) else "-",
        str(len(cell.values)),
        shown(cell.tolerance),
        cell.verdict,
    ]


def lines(cells: list[Cell], spread: str) -> Iterator[str]:
    """Lay out a table for each experiment. `spread` is the title of the intervals' column."""
    for experiment, own in groupby(cells, lambda cell: cell.experiment):
        yield from aligned(
            [[experiment, "published", "ours", spread, "runs", "tolerance", ""], *map(_row, own)]
        )
        yield ""
