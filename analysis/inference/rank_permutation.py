"""Do two measures rank the arms alike, with the arms as the sample?

The cross-replicate test holds the arms fixed, so enough replicates make any chance agreement of two
fixed rankings significant. This test asks whether the agreement exceeds that of shuffled arms.
"""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from analysis.inference.concordance import _orders
from analysis.inference.results import Result, Statistic, as_scores, zero_if_tied
from analysis.inference.verdicts import Verdict, at_most


@dataclass(frozen=True)
class RankResult(Result):
    verdict: Verdict
    tau: Statistic
    """Kendall's tau-b of the means. NaN when either side's means are all equal."""
    p_greater: float
    p_two_sided: float


def rank_permutation_test(left: ArrayLike, right: ArrayLike, *, alpha: float = 0.05) -> RankResult:
    """Kendall's τ of the column means of two [R, M] tables, against every order of the columns up to M = 8.

    Beyond that, against the observed order and 99,999 seeded ones.
    """
    means = [as_scores(table, "scores").mean(axis=0) for table in (left, right)]
    x, y = (np.sign(zero_if_tied(mean[:, None] - mean)).astype(np.int8) for mean in means)
    if not (x.any() and y.any()):
        return RankResult("not testable", math.nan, 1.0, 1.0)
    orders, observed = _orders(len(x)), int((x * y).sum()) // 2
    shuffled = np.zeros(orders.shape[1], dtype=np.int32)
    for above, below in zip(*np.nonzero(x > 0), strict=True):
        shuffled += y[orders[above], orders[below]]
    greater, less = float(np.mean(shuffled >= observed)), float(np.mean(shuffled <= observed))
    p = min(1.0, 2 * min(greater, less))
    side: Verdict = "supported" if greater < less else "contradicted"
    tau = 2 * observed / math.sqrt(np.count_nonzero(x) * np.count_nonzero(y))
    return RankResult(side if at_most(p, alpha) else "inconclusive", tau, greater, p)
