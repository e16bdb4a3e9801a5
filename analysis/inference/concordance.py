"""Do two outcomes order the arms alike? Kendall's τ across replicates, with a jackknife interval.

`predictor` and `outcome` are [R, M]: a row a replicate, a column an arm, higher is better. Only different
replicates are compared, so noise that one replicate's two outcomes share cannot look like concordance.
"""

import math
from dataclasses import dataclass
from functools import lru_cache
from itertools import permutations

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.special import stdtr, stdtrit

from analysis.inference.results import (
    TIE,
    Array,
    Interval,
    Result,
    Statistic,
    Upper,
    as_paired_scores,
    as_scores,
    zero_if_tied,
)
from analysis.inference.verdicts import Verdict, decide, is_negligible

EXACT_ORDERS_UP_TO = 8
SAMPLED_ORDERS = 100_000
SELF_CONCORDANCE_FOR_EQUIVALENCE = 0.5


@dataclass(frozen=True)
class ConcordanceResult(Result):
    """The test of the cross-replicate Kendall τ, with its sensitivity analyses."""

    verdict: Verdict
    tau: Statistic
    """NaN with one replicate."""
    interval: Interval
    p_two_sided: float
    negligible: bool
    not_testable_because: str | None
    replicates: int
    mechanisms: int
    """The number of arms."""
    se: Upper
    """The jackknife standard error, floored. Infinite with fewer than three replicates."""
    jackknife_se_raw: Upper
    sda_self_concordance: Statistic
    """τ of the predictor with itself in other replicates: how far it tells the arms apart at all."""
    sda_self_concordance_lower: float
    same_replicate_tau: float
    """Signal plus shared noise. Descriptive."""
    spearman_of_means: float | None
    """None when either side's means are all equal, or when not asked for."""
    spearman_p_greater: float | None


@dataclass(frozen=True)
class _Estimate:
    tau: float
    raw_se: float
    se: float
    interval: tuple[float, float]
    p_two_sided: float


def concordance_test(
    predictor: ArrayLike,
    outcome: ArrayLike,
    *,
    alpha: float = 0.05,
    margin: float = 0.1,
    spearman: bool = True,
    names: tuple[str, str, str] = ("the predictor", "the outcome", "arm"),
) -> ConcordanceResult:
    """The primary test. `alpha` is two-sided, `margin` is in τ, and `spearman=False` skips that analysis.

    `names` are what `not_testable_because` calls the predictor, the outcome and a column.
    """
    left, right = as_paired_scores(predictor, outcome)
    replicates, arms = left.shape
    left_order, right_order = _pair_signs(left), _pair_signs(right)
    cross = _cross_replicate_tau(left_order, right_order, alpha)
    own = _cross_replicate_tau(left_order, left_order, alpha)
    obstacle = None
    if replicates < 3:
        obstacle = "the jackknife needs at least three replicates"
    elif own.interval[0] <= TIE:
        obstacle = f"{names[0]} does not order the {names[2]}s alike from one replicate to the next"
    elif not right_order.any():
        obstacle = f"{names[1]} scores every {names[2]} the same in every replicate"
    verdict = decide(
        cross.interval,
        margin,
        testable=obstacle is None,
        may_be_equivalent=own.tau > SELF_CONCORDANCE_FOR_EQUIVALENCE - TIE,
    )
    rho, rho_p = _spearman(left.mean(axis=0), right.mean(axis=0)) if spearman else (None, None)
    return ConcordanceResult(
        verdict=verdict,
        tau=cross.tau,
        interval=cross.interval,
        p_two_sided=cross.p_two_sided,
        negligible=is_negligible(verdict, cross.interval, margin),
        not_testable_because=obstacle,
        replicates=replicates,
        mechanisms=arms,
        se=cross.se,
        jackknife_se_raw=cross.raw_se,
        sda_self_concordance=own.tau,
        sda_self_concordance_lower=own.interval[0],
        same_replicate_tau=float((left_order * right_order).mean()),
        spearman_of_means=rho,
        spearman_p_greater=rho_p,
    )


def orders_reliably(scores: Array, alpha: float) -> bool:
    """Whether different replicates of [R, M] scores are shown to order the arms alike."""
    order = _pair_signs(scores)
    return _cross_replicate_tau(order, order, alpha).interval[0] > TIE


def adjust_for_parameter_count(scores: ArrayLike, parameter_counts: ArrayLike) -> Array:
    """[R, M] residuals of each replicate's scores after regressing them on log parameter count.

    `parameter_counts` is [M], or [R, M] where the replicates' widths differ. Pass both outcomes through this
    and then to `concordance_test`. It is exploratory: count may be the cause, and curvature defeats it.
    """
    outcome = as_scores(scores, "scores")
    counts = np.broadcast_to(np.asarray(parameter_counts, dtype=np.float64), outcome.shape)
    if not (counts > 0).all():
        raise ValueError("parameter counts must be positive")
    size = zero_if_tied(np.log(counts) - np.log(counts).mean(axis=1, keepdims=True))
    centred = outcome - outcome.mean(axis=1, keepdims=True)
    spread = (size**2).sum(axis=1, keepdims=True)
    slope = (size * centred).sum(axis=1, keepdims=True) / np.where(spread > 0, spread, 1.0)
    return centred - slope * size


def _pair_signs(scores: Array) -> Array:
    """[R, M] -> [R, M(M-1)/2]: which of each pair of arms scored higher, 0 for a tie."""
    first, second = np.triu_indices(scores.shape[1], k=1)
    return np.sign(zero_if_tied(scores[:, first] - scores[:, second]))


def _cross_replicate_tau(left: Array, right: Array, alpha: float) -> _Estimate:
    """Mean tau-a of row r of `left` with row s of `right` over r != s, with its jackknife."""
    replicates, pairs = left.shape
    # All whole numbers until the division, so the result does not depend on the order of summation.
    same = (left * right).sum(axis=1)
    total = left.sum(axis=0) @ right.sum(axis=0) - same.sum()
    tau = float(total / (pairs * replicates * (replicates - 1))) if replicates > 1 else math.nan
    if replicates < 3:
        return _Estimate(tau, math.inf, math.inf, (-1.0, 1.0), 1.0)
    involving = left @ right.sum(axis=0) + right @ left.sum(axis=0) - 2 * same
    raw_se = math.sqrt((replicates - 1) * involving.var()) / (pairs * (replicates - 1) * (replicates - 2))
    # Identical rankings give a jackknife error of zero; the floor is the effect of one swapped pair.
    se = max(raw_se, 2 / (replicates * pairs))
    reach = float(stdtrit(replicates - 1, 1 - alpha / 2)) * se
    p = 2 * float(stdtr(replicates - 1, -abs(tau) / se))
    return _Estimate(tau, raw_se, se, (max(-1.0, tau - reach), min(1.0, tau + reach)), p)


def _spearman(left: Array, right: Array) -> tuple[float | None, float | None]:
    """Spearman's rho of two [M] vectors, and the share of relabellings that reach it."""
    # Twice the centred mid-ranks.
    x, y = (np.sign(zero_if_tied(means[:, None] - means)).sum(axis=1) for means in (left, right))
    scale = math.sqrt((x @ x) * (y @ y))
    if scale == 0:
        return None, None
    relabelled = sum(weight * y.take(labels) for weight, labels in zip(x, arm_orders(len(y)), strict=True))
    return float(x @ y) / scale, float(np.mean(relabelled >= x @ y))


@lru_cache(maxsize=4)
def arm_orders(arms: int) -> NDArray[np.int16]:
    """[M, orders]: every order of the arms, or the observed one and 99,999 seeded ones."""
    if arms <= EXACT_ORDERS_UP_TO:
        return np.array(list(permutations(range(arms))), dtype=np.int16).T.copy()
    orders = np.tile(np.arange(arms, dtype=np.int16), (SAMPLED_ORDERS, 1))
    orders[1:] = np.random.default_rng(0).permuted(orders[1:], axis=1)
    return orders.T.copy()
