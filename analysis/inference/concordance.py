"""H1'': do mechanisms that adapt better (SDA) also generalise better as a penalty (G-IRM)?

`sda` and `girm` are [R, M]: a row a replicate, a column a mechanism, higher is better. Only different
replicates are compared, so noise that one replicate's two outcomes share cannot look like a link.
"""

import math
from dataclasses import dataclass
from functools import lru_cache
from itertools import permutations

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.special import stdtr, stdtrit

from analysis.inference.results import TIE, Array, Result, as_scores, zero_if_tied
from analysis.inference.verdicts import Verdict, decide, is_negligible

EXACT_ORDERS_UP_TO = 8
SAMPLED_ORDERS = 100_000
SELF_CONCORDANCE_FOR_EQUIVALENCE = 0.5


@dataclass(frozen=True)
class ConcordanceResult(Result):
    """The test of the cross-replicate Kendall τ, with its sensitivity analyses."""

    verdict: Verdict
    tau: float
    """NaN with one replicate."""
    interval: tuple[float, float]
    p_two_sided: float
    negligible: bool
    not_testable_because: str | None
    replicates: int
    mechanisms: int
    se: float
    """The jackknife standard error, floored. Infinite with fewer than three replicates."""
    jackknife_se_raw: float
    sda_self_concordance: float
    """τ of SDA with itself in other replicates: how far SDA tells the mechanisms apart at all."""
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
    sda: ArrayLike, girm: ArrayLike, *, alpha: float = 0.05, margin: float = 0.1, spearman: bool = True
) -> ConcordanceResult:
    """The primary test. `alpha` is two-sided, `margin` is in τ, and `spearman=False` skips that analysis."""
    adapted, penalised = as_scores(sda, "sda"), as_scores(girm, "girm")
    if adapted.shape != penalised.shape or adapted.shape[1] < 2:
        raise ValueError(
            f"sda {list(adapted.shape)} and girm {list(penalised.shape)} must have the same shape, "
            "with at least two mechanisms"
        )
    replicates, mechanisms = adapted.shape
    sda_order, girm_order = _pair_signs(adapted), _pair_signs(penalised)
    cross = _cross_replicate_tau(sda_order, girm_order, alpha)
    own = _cross_replicate_tau(sda_order, sda_order, alpha)
    obstacle = None
    if replicates < 3:
        obstacle = "the jackknife needs at least three replicates"
    elif own.interval[0] <= TIE:
        obstacle = "SDA does not order the mechanisms alike from one replicate to the next"
    elif not girm_order.any():
        obstacle = "G-IRM scores every mechanism the same in every replicate"
    verdict = decide(
        cross.interval,
        margin,
        testable=obstacle is None,
        may_be_equivalent=own.tau > SELF_CONCORDANCE_FOR_EQUIVALENCE - TIE,
    )
    rho, rho_p = _spearman(adapted.mean(axis=0), penalised.mean(axis=0)) if spearman else (None, None)
    return ConcordanceResult(
        verdict=verdict,
        tau=cross.tau,
        interval=cross.interval,
        p_two_sided=cross.p_two_sided,
        negligible=is_negligible(verdict, cross.interval, margin),
        not_testable_because=obstacle,
        replicates=replicates,
        mechanisms=mechanisms,
        se=cross.se,
        jackknife_se_raw=cross.raw_se,
        sda_self_concordance=own.tau,
        sda_self_concordance_lower=own.interval[0],
        same_replicate_tau=float((sda_order * girm_order).mean()),
        spearman_of_means=rho,
        spearman_p_greater=rho_p,
    )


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
    """[R, M] -> [R, M(M-1)/2]: which of each pair of mechanisms scored higher, 0 for a tie."""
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
    relabelled = sum(weight * y.take(labels) for weight, labels in zip(x, _orders(len(y)), strict=True))
    return float(x @ y) / scale, float(np.mean(relabelled >= x @ y))


@lru_cache(maxsize=4)
def _orders(mechanisms: int) -> NDArray[np.int16]:
    """[M, orders]: every order of the mechanisms, or the observed one and 99,999 seeded ones."""
    if mechanisms <= EXACT_ORDERS_UP_TO:
        return np.array(list(permutations(range(mechanisms))), dtype=np.int16).T.copy()
    orders = np.tile(np.arange(mechanisms, dtype=np.int16), (SAMPLED_ORDERS, 1))
    orders[1:] = np.random.default_rng(0).permuted(orders[1:], axis=1)
    return orders.T.copy()
