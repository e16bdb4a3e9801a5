"""Does the best of M arms beat the baseline? Paired sign-flip tests, corrected for M.

`differences` is [R, M]: arm minus baseline, a row a replicate. With B baselines that must all be beaten it is
[R, M, B], as `gains_over` makes it, and the test is an intersection-union test. An arm's gain is then its
smallest over the baselines, and its p-value its largest, with no correction for B. To be shown worse an arm
need lose to one baseline only, so that side is corrected for B.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from analysis.inference.results import TIE, Array, Interval, Lower, Result, Upper, as_scores, zero_if_tied
from analysis.inference.sign_flips import sign_flips
from analysis.inference.verdicts import Verdict, at_most, decide, holm, is_negligible


@dataclass(frozen=True)
class PairedResult(Result):
    """The test of θ, the largest expected gain among the arms.

    Tuples have an entry an arm, and describe it against the baseline over which it gains least.
    """

    verdict: Verdict
    interval: Interval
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
    """The mean gain when each replicate uses the arm that is best in the others."""
    mean_difference: tuple[float, ...]
    median_difference: tuple[float, ...]
    wins_ties_losses: tuple[tuple[int, int, int], ...]
    p_greater: tuple[float, ...]
    p_less: tuple[float, ...]
    p_greater_holm: tuple[float, ...]
    lower_bounds: tuple[Lower, ...]
    """At level alpha / 2M each, so they hold together."""
    upper_bounds: tuple[Upper, ...]
    """At level alpha / 2 each."""
    appended_difference: tuple[float, ...] | None
    p_greater_appended: tuple[float, ...] | None
    p_max_t: float | None
    """Westfall and Young's one-sided max-T test, if asked for, and if there is one baseline."""


@dataclass(frozen=True)
class Fragility(Result):
    """Whether support survives one more replicate as bad as the worst that was seen."""

    fragile: bool
    appended_difference: tuple[float, ...]
    p_greater_appended: tuple[float, ...]


def gains_over(scores: ArrayLike, baselines: ArrayLike) -> Array:
    """[R, M] scores and [R, B] baselines' scores -> [R, M, B] differences."""
    return as_scores(scores, "scores")[:, :, None] - as_scores(baselines, "baselines")[:, None, :]


def paired_test(
    differences: ArrayLike, *, alpha: float = 0.05, margin: float = 2.0, max_t: bool = True
) -> PairedResult:
    """The primary test with all that is reported beside it. `alpha` is two-sided.

    `max_t=False` leaves out the costliest sensitivity analysis. For p alone, `p_support` is far cheaper.
    """
    layers = _by_baseline(differences)
    gains = _against_toughest(layers, layers)
    replicates, arms = gains.shape
    flips, level = sign_flips(replicates), alpha / 2
    greater = p_greater(differences)
    less = np.minimum(1.0, len(layers) * np.min([p_greater(-layer) for layer in layers], axis=0)).tolist()
    bounds = [[flips.bounds(d, level / arms, level / len(layers)) for d in layer.T] for layer in layers]
    lower, upper = zero_if_tied(np.min(bounds, axis=0)).T
    interval = (float(lower.max()), float(upper.max()))
    verdict = decide(interval, margin, testable=any(layer.any() for layer in layers))
    check = _fragility(layers, greater, alpha) if verdict == "supported" else None
    means = zero_if_tied(_means(layers).min(axis=0))
    best = int(_first_best(means))
    support = min(1.0, arms * min(greater))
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
        leave_one_out_mean=float(leave_one_out(differences).mean()),
        mean_difference=tuple(means.tolist()),
        median_difference=tuple(np.median(gains, axis=0).tolist()),
        wins_ties_losses=tuple(
            (int(np.sum(d > 0)), int(np.sum(d == 0)), int(np.sum(d < 0))) for d in gains.T
        ),
        p_greater=greater,
        p_less=tuple(less),
        p_greater_holm=holm(greater),
        lower_bounds=tuple(lower.tolist()),
        upper_bounds=tuple(upper.tolist()),
        appended_difference=check.appended_difference if check else None,
        p_greater_appended=check.p_greater_appended if check else None,
        p_max_t=p_max_t(gains) if max_t and len(layers) == 1 else None,
    )


def p_greater(differences: ArrayLike) -> tuple[float, ...]:
    """Each arm's one-sided p-value for a gain over every baseline, not corrected for M."""
    layers = _by_baseline(differences)
    flips = sign_flips(len(layers[0]))
    return tuple(np.max([[flips.p_greater(d) for d in layer.T] for layer in layers], axis=0).tolist())


def p_support(differences: ArrayLike) -> float:
    """The one-sided p-value for θ > 0. The verdict is `supported` exactly when it is at most alpha / 2."""
    greater = p_greater(differences)
    return min(1.0, len(greater) * min(greater))


def fragility(differences: ArrayLike, *, alpha: float = 0.05) -> Fragility:
    """Append one bad replicate and test again.

    The sign-flip test is not a calibrated test of means when an arm collapses now and then. A collapse seen
    in any arm is taken to be possible in all of them.
    """
    return _fragility(_by_baseline(differences), p_greater(differences), alpha)


def _fragility(layers: list[Array], before: tuple[float, ...], alpha: float) -> Fragility:
    rows = [bad_replicate(layer) for layer in layers]
    after = np.max([p_greater_appended(*pair) for pair in zip(layers, rows, strict=True)], axis=0).tolist()
    robust = any(at_most(max(pair), alpha / 2 / len(before)) for pair in zip(before, after, strict=True))
    return Fragility(not robust, tuple(_against_toughest(rows, layers).tolist()), tuple(after))


def furthest_fall(differences: ArrayLike) -> tuple[int, int]:
    """The replicate and the arm of the largest fall below a median, which the fragility check assumes."""
    falls = np.max([np.median(layer, axis=0) - layer for layer in _by_baseline(differences)], axis=0)
    return divmod(int(falls.argmax()), falls.shape[1])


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
    (gains,) = _by_baseline(differences)
    flips = sign_flips(len(gains))
    norms = np.linalg.norm(gains, axis=0)
    scaled = gains / np.where(norms > 0, norms, 1.0)
    observed = scaled.sum(axis=0).max()
    reached = np.zeros(flips.count, dtype=bool)
    for column in scaled.T:
        reached |= flips.sums(column) <= (column.sum() - observed + TIE) / 2
    return int(np.count_nonzero(reached)) / flips.count


def leave_one_out(differences: ArrayLike) -> Array:
    """[R]: each replicate's gain under the arm best in the others. To describe, never to test."""
    layers = _by_baseline(differences)
    others = np.array([layer.sum(axis=0) - layer for layer in layers])
    rows, arms = np.arange(len(layers[0])), _first_best(others.min(axis=0))
    return np.array(layers)[others[:, rows, arms].argmin(axis=0), rows, arms]


def toughest_baselines(differences: ArrayLike) -> tuple[int, ...]:
    """For each arm, the index of the baseline over which its mean gain is smallest."""
    return tuple(_means(_by_baseline(differences)).argmin(axis=0).tolist())


def _against_toughest(values: list[Array], layers: list[Array]) -> Array:
    """[B] of [..., M] -> [..., M]: each arm's entries for its toughest baseline."""
    return np.stack([values[b][..., m] for m, b in enumerate(_means(layers).argmin(axis=0))], axis=-1)


def _means(layers: list[Array]) -> Array:
    return np.array([layer.mean(axis=0) for layer in layers])


def _first_best(values: Array) -> np.ndarray:
    """The index of the largest along the last axis; ties go to the first declared."""
    return np.argmax(values > values.max(axis=-1, keepdims=True) - TIE, axis=-1)


def _by_baseline(differences: ArrayLike) -> list[Array]:
    """[B] of [R, M]."""
    array = np.asarray(differences, dtype=np.float64)
    layers = np.moveaxis(array, 2, 0) if array.ndim == 3 and array.size else [array]
    return [zero_if_tied(as_scores(layer, "differences")) for layer in layers]
