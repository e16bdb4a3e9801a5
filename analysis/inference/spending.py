"""The level of each look at a study, by Lan and DeMets's spending function of O'Brien and Fleming's shape."""

import math
from functools import cache

import numpy as np
from scipy.special import ndtr, ndtri

from analysis.inference.results import Array

POINTS = 801  # of the grid on which a sum's density is carried from look to look
REACH = 8.0  # of that grid, in standard deviations


@cache
def levels(looks: tuple[int, ...], alpha: float) -> tuple[float, ...]:
    """The two-sided level of the interval at each number of replicates, so that `alpha` is spent in all.

    Each side spends 2 − 2Φ(z/√t) by the share t of the replicates, where 2 − 2Φ(z) = alpha/2. A look's level
    is that at which a normal sum first crosses there with the chance that is spent since the last look.
    """
    if len(looks) == 1:
        return (alpha,)
    found = []
    spent = 0.0
    before = 0.0  # the share of the replicates at the last look
    # These are the distribution of the sum, in studies that have not stopped.
    sums = np.zeros(1)
    masses = np.ones(1)
    for count in looks:
        share = count / looks[-1]
        total = 2 * ndtr(ndtri(alpha / 4) / math.sqrt(share))
        step = math.sqrt(share - before)
        reach = REACH * math.sqrt(share)
        bound = _bound(sums, masses, step, total - spent, reach)
        found.append(float(f"{2 * ndtr(-bound / math.sqrt(share)):.6g}"))
        edges = np.linspace(-reach, bound, POINTS)
        masses = np.diff(masses @ ndtr((edges - sums[:, None]) / step))
        sums = (edges[1:] + edges[:-1]) / 2
        spent = total
        before = share
    return tuple(found)


def _bound(sums: Array, masses: Array, step: float, chance: float, most: float) -> float:
    """The bound that a further normal step crosses with this chance."""
    from scipy.optimize import brentq  # slow to import

    def excess(bound: float) -> float:
        return float(masses @ ndtr((sums - bound) / step)) - chance

    return most if excess(most) >= 0 else brentq(excess, -most, most, xtol=1e-13)
