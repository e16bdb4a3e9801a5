"""H1 and H1': does the best of M mechanisms beat the baseline? Paired sign-flip tests, corrected for M.

Every function takes `differences` [R, M]: mechanism minus baseline, in points, a row a replicate.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from analysis.inference.results import TIE, Array, Result, as_scores, zero_if_tied
from analysis.inference.sign_flips import sign_flips
from analysis.inference.verdicts import Verdict, at_most, decide, holm, is_negligible


@dataclass(frozen=True)
class PairedResult(Result):
    """The test of θ, the largest expected gain among the mechanisms. Tuples have an entry a mechanism."""

    verdict: Verdict
    interval: tuple[float, float]
    p_two_sided: float
    p_support: float
    p_contradict: float
    negligible: bool
    """Supported, but shown to be smaller than the margin."""
    fragile: bool | None
    """Usually better, but the mean gain is not established. None unless supported."""
    replicates: int
    exact: bool
    """Whether every sign vector was counted, rather than a seeded sample."""
    unseen_event_rate: float
    """Events rarer than this may have occurred in no replicate."""
    best_mechanism_index: int
    best_mean: float
    """Optimistic, because it was chosen on the same replicates."""
    leave_one_out_mean: float
    """The mean gain when each replicate uses the mechanism that is best in the others."""
    mean_difference: tuple[float, ...]
    median_difference: tuple[float, ...]
    wins_ties_losses: tuple[tuple[int, int, int], ...]
    p_greater: tuple[float, ...]
    p_less: tuple[float, ...]
    p_greater_holm: tuple[float, ...]
    lower_bounds: tuple[float, ...]
    """At level alpha / 2M each, so they hold together."""
    upper_bounds: tuple[float, ...]
    """At level alpha / 2 each."""
    appended_difference: tuple[float, ...] | None
    p_greater_appended: tuple[float, ...] | None
    p_max_t: float | None
    """Westfall and Young's one-sided max-T test, a sensitivity analysis. None when not asked for."""


@dataclass(frozen=True)
class Fragility(Result):
    """Whether support survives one more replicate as bad as the worst that was seen."""

    fragile: bool
    appended_difference: tuple[float, ...]
    p_greater_appended: tuple[float, ...]


def paired_test(
    differences: ArrayLike, *, alpha: float = 0.05, margin: float = 2.0, max_t: bool = True
) -> PairedResult:
    """The primary test with all that is reported beside it. `alpha` is two-sided; `margin` is in points.

    `max_t=False` leaves out the costliest sensitivity analysis. For p alone, `p_support` is far cheaper.
    """
    gains = _as_differences(differences)
    replicates, mechanisms = gains.shape
    flips, level = sign_flips(replicates), alpha / 2
    greater, less = p_greater(gains), p_greater(-gains)
    lower, upper = zero_if_tied([flips.bounds(column, level / mechanisms, level) for column in gains.T]).T
    interval = (float(lower.max()), float(upper.max()))
    verdict = decide(interval, margin, testable=bool(gains.any()))
    check = fragility(gains, alpha=alpha) if verdict == "supported" else None
    means = zero_if_tied(gains.mean(axis=0))
    best = int(_first_best(means))
    support = min(1.0, mechanisms * min(greater))
    return PairedResult(
        verdict=verdict,
        interval=interval,
        p_two_sided=min(1.0, 2 * min(support, max(less))),
        p_support=support,
        p_contradict=max(less),
        negligible=is_negligible(verdict, interval, margin),
        fragile=check.fragile if check else None,
        replicates=replicates,
        exact=flips.exact,
        unseen_event_rate=1 - level ** (1 / replicates),
        best_mechanism_index=best,
        best_mean=float(means[best]),
        leave_one_out_mean=float(leave_one_out(gains).mean()),
        mean_difference=tuple(means.tolist()),
        median_difference=tuple(np.median(gains, axis=0).tolist()),
        wins_ties_losses=tuple((int(sum(d > 0)), int(sum(d == 0)), int(sum(d < 0))) for d in gains.T),
        p_greater=greater,
        p_less=less,
        p_greater_holm=holm(greater),
        lower_bounds=tuple(lower.tolist()),
        upper_bounds=tuple(upper.tolist()),
        appended_difference=check.appended_difference if check else None,
        p_greater_appended=check.p_greater_appended if check else None,
        p_max_t=p_max_t(gains) if max_t else None,
    )


def p_greater(differences: ArrayLike) -> tuple[float, ...]:
    """Each mechanism's one-sided p-value for a gain, not corrected for M."""
    gains = _as_differences(differences)
    flips = sign_flips(len(gains))
    return tuple(flips.p_greater(column) for column in gains.T)


def p_support(differences: ArrayLike) -> float:
    """The one-sided p-value for θ > 0. The verdict is `supported` exactly when it is at most alpha / 2."""
    greater = p_greater(differences)
    return min(1.0, len(greater) * min(greater))


def fragility(differences: ArrayLike, *, alpha: float = 0.05) -> Fragility:
    """Append one bad replicate and test again.

    The sign-flip test is not a calibrated test of means when an arm collapses now and then. A collapse seen
    in any mechanism is taken to be possible in all of them.
    """
    gains = _as_differences(differences)
    appended = bad_replicate(gains)
    after = p_greater_appended(gains, appended)
    level = alpha / 2 / gains.shape[1]
    robust = any(at_most(max(pair), level) for pair in zip(p_greater(gains), after, strict=True))
    return Fragility(not robust, tuple(appended.tolist()), after)


def bad_replicate(gains: Array) -> Array:
    """[M]: each median less the largest fall from median to minimum, but no lower than anything seen."""
    medians = np.median(gains, axis=0)
    return np.maximum(medians - (medians - gains.min(axis=0)).max(), gains.min())


def p_greater_appended(gains: Array, appended: Array) -> tuple[float, ...]:
    """`p_greater` with one more row [M], counted exactly whenever the test without it is."""
    flips = sign_flips(len(gains) + 1, sign_flips(len(gains)).exact)
    return tuple(flips.p_greater(column) for column in np.vstack([gains, appended]).T)


def p_max_t(differences: ArrayLike) -> float:
    """Westfall and Young's one-sided p-value: flip whole replicates, with the statistic max Σd / √Σd²."""
    gains = _as_differences(differences)
    flips = sign_flips(len(gains))
    norms = np.linalg.norm(gains, axis=0)
    scaled = gains / np.where(norms > 0, norms, 1.0)
    observed = scaled.sum(axis=0).max()
    reached = np.zeros(flips.count, dtype=bool)
    for column in scaled.T:
        reached |= flips.sums(column) <= (column.sum() - observed + TIE) / 2
    return int(np.count_nonzero(reached)) / flips.count


def leave_one_out(differences: ArrayLike) -> Array:
    """[R]: each replicate's gain under the mechanism best in the others. To describe, never to test."""
    gains = _as_differences(differences)
    return gains[np.arange(len(gains)), _first_best(gains.sum(axis=0) - gains)]


def _first_best(values: Array) -> np.ndarray:
    """The index of the largest along the last axis; ties go to the first declared."""
    return np.argmax(values > values.max(axis=-1, keepdims=True) - TIE, axis=-1)


def _as_differences(differences: ArrayLike) -> Array:
    return zero_if_tied(as_scores(differences, "differences"))
