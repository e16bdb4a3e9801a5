"""Do two measures rank the arms alike, where the arms are a random sample of a family?

`predictor` and `outcome` are [R, M]: a row a replicate, a column an arm, higher is better. The estimand is
Kendall's τ of the two measures' true means over the family. A verdict needs two tests to agree:

- τ of the arms' means, against its distribution when the arms are permuted.
- τ of the predictor's means in half of the replicates and the outcome's in the other half, with a standard
  error over both arms and replicates. It holds where permuting does not: when the measures share noise, when
  some arms are noisier in both, and when a replicate moves like arms together.
"""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import stdtr, stdtrit

from analysis.inference.concordance import orders_reliably
from analysis.inference.rank_permutation import permuted_tau, signs
from analysis.inference.results import Array, Interval, Result, Statistic, Upper, as_paired_scores
from analysis.inference.verdicts import Verdict, at_most, decide, is_negligible

FEWEST = 4  # replicates, and arms beyond those that a fitted curve uses up
BLOCKS = 32  # more replicates than this are averaged in so many blocks
# These limit the degree of the curve that holds the parameter count fixed
ARMS_PER_DEGREE = 5
HIGHEST_DEGREE = 8


@dataclass(frozen=True)
class CorrelationResult(Result):
    verdict: Verdict
    tau: Statistic
    """Kendall's tau-a between different halves of the replicates. Noise pulls it towards zero."""
    interval: Interval
    """It is for τ of the true means, so an end is moved away from zero by as much as noise can hide."""
    p_two_sided: float
    """The p-value of the weaker of the two tests."""
    negligible: bool
    not_testable_because: str | None
    replicates: int
    mechanisms: int
    """The number of arms."""
    tau_of_means: Statistic
    """Tau-b over all replicates, which includes shared noise. NaN when either side's means are all equal."""
    p_permutation: float
    p_jackknife: float
    se: Upper
    """The standard error of `tau`, over arms and replicates."""
    predictor_reliability: Statistic
    """τ of the predictor with itself, between the same halves."""
    outcome_reliability: Statistic


@dataclass(frozen=True)
class _Halves:
    tau: float
    se: float
    p_greater: float
    interval: tuple[float, float]


def correlation_test(
    predictor: ArrayLike,
    outcome: ArrayLike,
    *,
    parameter_counts: ArrayLike | None = None,
    alpha: float = 0.05,
    margin: float = 0.1,
    names: tuple[str, str, str] = ("the predictor", "the outcome", "arm"),
) -> CorrelationResult:
    """`alpha` is two-sided and `margin` is in τ. With `parameter_counts` [M], τ is partial: that of what is
    left of each measure by a polynomial in the log count.

    `names` are what `not_testable_because` calls the predictor, the outcome and a column.
    """
    left, right = as_paired_scores(predictor, outcome)
    replicates, arms = left.shape
    fitted = 0
    if parameter_counts is not None:
        curves = _curves(parameter_counts, arms)
        left, right = (side - side @ curves @ curves.T for side in (left, right))
        fitted = curves.shape[1] - 1
    of_means, greater, less = permuted_tau(left.mean(axis=0), right.mean(axis=0))
    obstacle = None
    halves = _Halves(tau=math.nan, se=math.inf, p_greater=0.5, interval=(-1.0, 1.0))
    interval = halves.interval
    reliability = [math.nan, math.nan]
    if min(replicates, arms - fitted) < FEWEST:
        obstacle = f"it needs at least {FEWEST} replicates and {FEWEST + fitted} {names[2]}s"
    else:
        blocks = [_blocks(side) for side in (left, right)]
        reliability = [float(_agreement(side, side).mean()) for side in blocks]
        halves = _between_halves(blocks[0], blocks[1], fitted, alpha)
        lower, upper = halves.interval
        # The interval excludes zero only where the permutations do.
        lower = lower if at_most(greater, alpha / 2) else min(lower, 0.0)
        upper = upper if at_most(less, alpha / 2) else max(upper, 0.0)
        interval = (
            min(lower, _without_noise(lower, reliability)),
            max(upper, _without_noise(upper, reliability)),
        )
        for name, side in zip(names, (left, right), strict=False):
            if not (obstacle or orders_reliably(side, alpha)):
                obstacle = f"{name} does not order the {names[2]}s alike from one replicate to the next"
                if parameter_counts is not None:
                    obstacle += ", once their parameter counts are held fixed"
    verdict = decide(interval, margin, testable=obstacle is None)
    p = halves.p_greater
    return CorrelationResult(
        verdict=verdict,
        tau=halves.tau,
        interval=interval,
        p_two_sided=min(1.0, 2 * max(greater, p), 2 * max(less, 1 - p)),
        negligible=is_negligible(verdict, interval, margin),
        not_testable_because=obstacle,
        replicates=replicates,
        mechanisms=arms,
        tau_of_means=of_means,
        p_permutation=min(1.0, 2 * greater, 2 * less),
        p_jackknife=2 * min(p, 1 - p),
        se=halves.se,
        predictor_reliability=reliability[0],
        outcome_reliability=reliability[1],
    )


def _between_halves(left: Array, right: Array, fitted: int, alpha: float) -> _Halves:
    tau, se, freedom = _jackknife(left, right, fitted)
    # As in Wilson's interval, the variance at a true τ is taken to be proportional to 1 − τ².
    se_at_zero = se / math.sqrt(max(1 - tau**2, 2 / math.comb(left.shape[1], 2)))
    c = float(stdtrit(freedom, 1 - alpha / 2) * se_at_zero) ** 2
    reach = math.sqrt(c * (1 + c - tau**2))
    interval = ((tau - reach) / (1 + c), (tau + reach) / (1 + c))
    return _Halves(tau, se, float(stdtr(freedom, -tau / se_at_zero)), interval)


def _blocks(scores: Array) -> Array:
    if len(scores) <= BLOCKS:
        return scores
    return np.array([block.mean(axis=0) for block in np.array_split(scores, BLOCKS)])


def _agreement(left: Array, right: Array, without: int | None = None) -> Array:
    """[M]: each arm's mean concordance with the others, which average to τ.

    The replicates stand in a circle. `left` is averaged over each half circle, and `right` over the rest.
    """
    count, arms = left.shape
    half = (np.arange(count) - np.arange(count)[:, None]) % count < count // 2
    kept = np.arange(count) != without
    first, second = (
        signs(rows @ side / rows.sum(axis=1, keepdims=True))
        for rows, side in ((half & kept, left), (~half & kept, right))
    )
    return (first * second).sum(axis=0, dtype=np.int16).sum(axis=1) / (count * (arms - 1))


def _jackknife(left: Array, right: Array, fitted: int) -> tuple[float, float, float]:
    """τ, its standard error from leaving out each arm and each replicate, and its degrees of freedom.

    Both jackknives count the noise of single cells, so it is taken out of the replicates' once.
    """
    count, arms = left.shape

    def over_arms(shares: Array) -> Array:
        return 4 * (arms - 1) * shares.var(axis=-1) / (arms - 2) ** 2

    whole = _agreement(left, right)
    each = np.array([_agreement(left, right, r) for r in range(count)])
    cells = over_arms(each - each.mean(axis=0)).mean()
    of_replicates = (count - 1) * max(0.0, each.mean(axis=1).var() - cells)
    # Identical rankings give an error of zero; the floor is the effect of one swapped pair.
    of_arms = max(over_arms(whole), (2 / math.comb(arms, 2)) ** 2) * (arms - 1) / (arms - 1 - fitted)
    variance = of_arms + of_replicates
    freedom = variance**2 / (of_arms**2 / (arms - 1 - fitted) + of_replicates**2 / (count - 1))  # Welch's
    return float(whole.mean()), math.sqrt(variance), float(freedom)


def _without_noise(tau: float, reliability: list[float]) -> float:
    """Spearman's correction for attenuation, on sin(πτ/2): the correlation of normal data with this τ."""
    observed, *own = (math.sin(math.pi / 2 * value) for value in (tau, *reliability))
    ceiling = math.sqrt(own[0] * own[1]) if min(own) > 0 else 0.0
    return math.asin(observed / ceiling) * 2 / math.pi if abs(observed) < ceiling else float(np.sign(tau))


def _curves(parameter_counts: ArrayLike, arms: int) -> Array:
    """[M, degree + 1]: an orthonormal basis of the polynomials in the log count."""
    counts = np.asarray(parameter_counts, dtype=np.float64)
    if counts.shape != (arms,) or not (np.isfinite(counts) & (counts > 0)).all():
        raise ValueError(f"expected {arms} positive parameter counts")
    size = np.log(counts)
    degree = min(max(1, arms // ARMS_PER_DEGREE), HIGHEST_DEGREE, len(np.unique(size.round(9))) - 1)
    scaled = 2 * (size - size.min()) / (np.ptp(size) or 1.0) - 1
    return np.linalg.qr(np.polynomial.legendre.legvander(scaled, degree))[0]
