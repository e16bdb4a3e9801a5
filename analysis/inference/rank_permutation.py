"""Do two measures rank the arms alike, with the arms as the sample?

The cross-replicate test holds the arms fixed, so enough replicates make any chance agreement of two
fixed rankings significant. This test asks whether the agreement exceeds that of shuffled arms.
"""

import math
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from numpy.typing import ArrayLike, NDArray

from analysis.inference.concordance import arm_orders
from analysis.inference.results import TIE, Array, Result, Statistic, as_scores
from analysis.inference.verdicts import Verdict, at_most


@dataclass(frozen=True)
class RankResult(Result):
    verdict: Verdict
    tau: Statistic
    """Kendall's tau-b of the means. NaN when either side's means are all equal."""
    p_greater: float
    p_two_sided: float


def rank_permutation_test(left: ArrayLike, right: ArrayLike, *, alpha: float = 0.05) -> RankResult:
    """Kendall's τ of the column means of two [R, M] tables, against the orders of the columns."""
    tau, greater, less = permuted_tau(*(as_scores(table, "scores").mean(axis=0) for table in (left, right)))
    p = min(1.0, 2 * min(greater, less))
    verdict: Verdict = "inconclusive"
    if math.isnan(tau):
        verdict = "not testable"
    elif at_most(p, alpha):
        verdict = "supported" if greater < less else "contradicted"
    return RankResult(verdict, tau, greater, p)


def permuted_tau(left: Array, right: Array) -> tuple[float, float, float]:
    """Tau-b of two [M] vectors, and the shares of all orders that give at least and at most as much.

    With ties and M > 8, they are shares of the observed order and 99,999 seeded ones.
    """
    x, y = signs(left), signs(right)
    if not (x.any() and y.any()):
        return math.nan, 1.0, 1.0
    observed = int((x * y).sum()) // 2
    pairs = math.comb(len(x), 2)
    tau = 2 * observed / math.sqrt(np.count_nonzero(x) * np.count_nonzero(y))
    if np.count_nonzero(x * y) == 2 * pairs:
        shares = _swapped_pairs(len(x))
        swapped = (pairs - observed) // 2
        return tau, min(1.0, shares[: swapped + 1].sum().item()), min(1.0, shares[swapped:].sum().item())
    return tau, *_by_sampling(x.tobytes(), y.tobytes(), len(x))


@lru_cache(maxsize=16)  # a look, the test itself and several strategies often have the same rankings
def _by_sampling(left: bytes, right: bytes, arms: int) -> tuple[float, float]:
    """Those two shares, from the bytes of the two sides' `signs`."""
    x, y = (np.frombuffer(side, np.int8).reshape(arms, arms) for side in (left, right))
    observed = int((x * y).sum()) // 2
    orders = arm_orders(arms)
    shuffled = np.zeros(orders.shape[1], dtype=np.int32)
    for above, row in enumerate(x):
        start = orders[above].astype(np.intp) * len(y)
        for below in np.flatnonzero(row > 0):
            shuffled += y.take(start + orders[below])
    return float(np.mean(shuffled >= observed)), float(np.mean(shuffled <= observed))


def signs(means: Array) -> NDArray[np.int8]:
    """[..., M] -> [..., M, M]: which of each two arms is higher, 0 for a tie."""
    higher = (means[..., :, None] - means[..., None, :] >= TIE).view(np.int8)
    return higher - higher.swapaxes(-1, -2)


@lru_cache(maxsize=4)
def _swapped_pairs(arms: int) -> Array:
    """The share of all orders that swap 0, 1, ... pairs. The k-th arm passes 0 to k − 1 earlier ones."""
    shares = np.ones(1)
    for k in range(2, arms + 1):
        shares = np.convolve(shares, np.full(k, 1 / k))
    return shares
