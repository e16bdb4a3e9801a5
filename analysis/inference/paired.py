"""Does the best of M arms beat the baseline? Paired sign-flip tests, corrected for M.

`differences` is [R, M]: arm minus baseline, a row a replicate. With B baselines that must all be beaten it is
[R, M, B], as `gains_over` makes it, and the test is an intersection-union test. An arm's gain is then its
smallest over the baselines, and its p-value its largest, with no correction for B. To be shown worse an arm
need lose to one baseline only, so that side is corrected for B.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import ArrayLike

from analysis.inference.collapses import bad_replicate, p_with
from analysis.inference.one_sided import OneSided, of_folds
from analysis.inference.results import TIE, Array, Interval, Lower, Result, Upper, as_scores, zero_if_tied
from analysis.inference.sign_flips import sign_flips
from analysis.inference.verdicts import Verdict, at_most, decide, holm, is_negligible

COLLAPSE = "an arm collapsed in some replicate, and one more such collapse would cancel the gain"


@dataclass(frozen=True)
class Sides:
    """The evidence for each end of the interval."""

    ahead: OneSided  # arm minus baseline
    behind: OneSided  # baseline minus arm
    # For support only: what a winner must also be ahead in, by the reason to give where none is.
    conditions: Mapping[str, OneSided] = field(default_factory=dict)

    @classmethod
    def of(cls, differences: ArrayLike, folds: int = 0) -> "Sides":
        """Where no rows are known. The replicates are independent, or else of so many `folds`."""
        gains = np.stack(_by_baseline(differences), axis=2)
        overlap = of_folds(gains, folds) if folds else None
        return cls(OneSided(gains, folds=overlap), OneSided(-gains, folds=overlap))


@dataclass(frozen=True)
class Decision(Result):
    """The test of θ, the largest expected gain among the arms."""

    verdict: Verdict
    interval: Interval
    p_two_sided: float
    p_support: float
    p_contradict: float
    negligible: bool
    """Supported, but shown to be smaller than the margin."""
    inconclusive_because: str | None
    """Why an interval above zero is no support."""
    fragile: bool | None
    """Whether a collapse is that reason. None where the guard had nothing to decide."""
    winners: tuple[int, ...]
    """The arms on which support rests."""
    appended_difference: tuple[float, ...] | None
    """The replicate that the guard added, if it saw a collapse."""
    p_greater_appended: tuple[float, ...] | None


@dataclass(frozen=True)
class PairedResult(Decision):
    """Tuples have an entry an arm, and describe it against the baseline over which it gains least."""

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
    """Each arm's lower bound is at level alpha / 2M, so they hold together."""
    upper_bounds: tuple[Upper, ...]
    """Each arm's upper bound is at level alpha / 2."""
    p_max_t: float | None
    """Westfall and Young's one-sided max-T test over seeds, if asked for, and if there is one baseline."""


def gains_over(scores: ArrayLike, baselines: ArrayLike) -> Array:
    """[R, M] scores and [R, B] baselines' scores -> [R, M, B] differences."""
    return as_scores(scores, "scores")[:, :, None] - as_scores(baselines, "baselines")[:, None, :]


def decide_paired(sides: Sides, *, alpha: float = 0.05, margin: float = 2.0) -> Decision:
    """The verdict alone. `alpha` is two-sided."""
    gains = sides.ahead.differences
    arms, baselines = sides.ahead.p.shape
    level = alpha / 2 / arms
    interval = (_lower_end(sides.ahead, level), _upper_end(sides.behind, alpha / 2 / baselines))
    verdict = decide(interval, margin, testable=bool(gains.any() or sides.behind.differences.any()))
    winners = _ahead(sides.ahead, level) if verdict == "supported" else set()
    reason = None
    for unmet, condition in sides.conditions.items():
        if winners:
            winners &= _ahead(condition, level)
            reason = None if winners else unmet
    fragile = appended = p_appended = None
    if winners:
        guarded = _with_a_collapse(sides.ahead, margin)
        if guarded:
            appended, p_appended = guarded
            winners = {arm for arm in winners if at_most(p_appended[arm], level)}
        fragile = not winners
        reason = COLLAPSE if fragile else None
    if reason:
        verdict = "inconclusive"
    support = min(1.0, arms * float(sides.ahead.p.max(axis=1).min()))
    contradict = min(1.0, baselines * float(sides.behind.p.min(axis=1).max()))
    return Decision(
        verdict=verdict,
        interval=interval,
        p_two_sided=min(1.0, 2 * support, 2 * contradict),
        p_support=support,
        p_contradict=contradict,
        negligible=is_negligible(verdict, interval, margin),
        inconclusive_because=reason,
        fragile=fragile,
        winners=tuple(sorted(winners)),
        appended_difference=appended,
        p_greater_appended=p_appended,
    )


def _ahead(side: OneSided, level: float) -> set[int]:
    """The arms that beat every baseline."""
    return {arm for arm, p in enumerate(side.p.max(axis=1)) if at_most(p, level)}


def _lower_end(ahead: OneSided, level: float) -> float:
    """The highest of the arms' lower bounds. A bound takes a pass over up to a million subsets, so it is
    found only for an arm that can exceed those before it."""
    baselines = range(ahead.means.shape[1])
    end = -math.inf
    for arm in np.argsort(-ahead.means.min(axis=1), kind="stable"):
        if math.isinf(end) or all(ahead.clears(arm, b, level, end) for b in baselines):
            end = max(end, min(ahead.lower_bound(arm, b, level) for b in baselines))
    return float(zero_if_tied(end))


def _upper_end(behind: OneSided, level: float) -> float:
    """The highest of the arms' upper bounds, found likewise."""
    baselines = range(behind.means.shape[1])
    end = -math.inf
    for arm in np.argsort(behind.means.max(axis=1), kind="stable"):
        if math.isinf(end) or not any(behind.clears(arm, b, level, -end) for b in baselines):
            end = max(end, -max(behind.lower_bound(arm, b, level) for b in baselines))
        if end == math.inf:
            break
    return float(zero_if_tied(end))


def _with_a_collapse(ahead: OneSided, margin: float) -> tuple[tuple[float, ...], tuple[float, ...]] | None:
    """Each arm's gain in one more replicate with a collapse, and its p with that. None if none was seen."""
    p = ahead.p.copy()
    appended = np.full_like(ahead.p, np.inf)
    for baseline, gains in enumerate(np.moveaxis(ahead.differences, 2, 0)):
        bad = bad_replicate(gains, margin)
        if bad is not None:
            appended[:, baseline] = bad
            p[:, baseline] = [p_with(column, gain) for column, gain in zip(gains.T, bad, strict=True)]
    if np.isinf(appended).all():
        return None
    return tuple(appended.min(axis=1).tolist()), tuple(p.max(axis=1).tolist())


def paired_test(
    differences: ArrayLike,
    *,
    alpha: float = 0.05,
    margin: float = 2.0,
    max_t: bool = True,
    sides: Sides | None = None,
) -> PairedResult:
    """The verdict with all that is reported beside it. Without `sides`, it holds for new seeds alone.

    `max_t=False` leaves out the costliest sensitivity analysis.
    """
    sides = sides or Sides.of(differences)
    decision = decide_paired(sides, alpha=alpha, margin=margin)
    return describe_decision(decision, differences, sides, alpha=alpha, max_t=max_t)


def describe_decision(
    decision: Decision, differences: ArrayLike, sides: Sides, *, alpha: float, max_t: bool = True
) -> PairedResult:
    """Adds each arm's own figures to a decision that was made of these `sides`, at this level."""
    layers = _by_baseline(differences)
    gains = _against_toughest(layers)
    replicates, arms = gains.shape
    baselines = range(len(layers))
    level = alpha / 2
    means = zero_if_tied(_means(layers).min(axis=0))
    greater = tuple(sides.ahead.p.max(axis=1).tolist())
    lower = [min(sides.ahead.lower_bound(m, b, level / arms) for b in baselines) for m in range(arms)]
    upper = [
        -max(sides.behind.lower_bound(m, b, level / len(layers)) for b in baselines) for m in range(arms)
    ]
    best = int(first_best(means))
    return PairedResult(
        **vars(decision),
        replicates=replicates,
        exact=sign_flips(replicates).exact,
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
        p_less=tuple(np.minimum(1.0, len(layers) * sides.behind.p.min(axis=1)).tolist()),
        p_greater_holm=holm(greater),
        lower_bounds=tuple(zero_if_tied(lower).tolist()),
        upper_bounds=tuple(zero_if_tied(upper).tolist()),
        p_max_t=p_max_t(gains) if max_t and len(layers) == 1 else None,
    )


def p_greater(differences: ArrayLike) -> tuple[float, ...]:
    """Each arm's one-sided p-value for a gain over every baseline, over seeds and not corrected for M."""
    return tuple(Sides.of(differences).ahead.p.max(axis=1).tolist())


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
    rows = np.arange(len(layers[0]))
    arms = first_best(others.min(axis=0))
    return np.array(layers)[others[:, rows, arms].argmin(axis=0), rows, arms]


def toughest_baselines(differences: ArrayLike) -> tuple[int, ...]:
    """Finds, for each arm, the index of the baseline over which its mean gain is smallest."""
    return tuple(_means(_by_baseline(differences)).argmin(axis=0).tolist())


def _against_toughest(layers: list[Array]) -> Array:
    """[R, M]: each arm's differences from its toughest baseline."""
    return np.column_stack([layers[b][:, m] for m, b in enumerate(_means(layers).argmin(axis=0))])


def _means(layers: list[Array]) -> Array:
    return np.array([layer.mean(axis=0) for layer in layers])


def first_best(values: Array) -> np.ndarray:
    """The index of the largest along the last axis; ties go to the first declared."""
    return np.argmax(values > values.max(axis=-1, keepdims=True) - TIE, axis=-1)


def _by_baseline(differences: ArrayLike) -> list[Array]:
    """[B] of [R, M]."""
    array = np.asarray(differences, dtype=np.float64)
    layers = np.moveaxis(array, 2, 0) if array.ndim == 3 and array.size else [array]
    return [zero_if_tied(as_scores(layer, "differences")) for layer in layers]
