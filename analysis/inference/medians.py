"""A median over replicates with an interval that assumes no distribution."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import bdtr

from analysis.inference.results import Interval, Result, Statistic


@dataclass(frozen=True)
class MedianResult(Result):
    median: Statistic
    """NaN without values."""
    interval: Interval
    """Infinite when there are too few values: under six at alpha = 0.05."""
    count: int
    """How many values were defined."""


def median_interval(values: ArrayLike, *, alpha: float = 0.05) -> MedianResult:
    """The median of [R] values, between the two order statistics that the sign test gives.

    Coverage is at least 1 - alpha. NaN or None marks an undefined value, which is left out; infinities count.
    """
    array = np.asarray(values, dtype=np.float64).ravel()
    ordered = np.sort(array[~np.isnan(array)]).tolist()
    count = len(ordered)
    median = (ordered[(count - 1) // 2] + ordered[count // 2]) / 2 if count else math.nan
    rank = int(np.count_nonzero(bdtr(np.arange(count), count, 0.5) <= alpha / 2))
    interval = (ordered[rank - 1], ordered[-rank]) if rank else (-math.inf, math.inf)
    return MedianResult(median, interval, count)
