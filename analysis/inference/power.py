"""What a study of some size can find: studies resampled from a pilot, put through the tests themselves."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.special import chdtri, ndtr
from statsmodels.stats.proportion import proportion_confint

from analysis.inference.correlation import correlation_test
from analysis.inference.paired import bad_replicate
from analysis.inference.results import TIE, Array, Result, as_scores
from analysis.inference.sign_flips import EXACT_UP_TO, SAMPLED_SUBSETS, sign_flips
from analysis.inference.verdicts import at_most, fewest_replicates
from study.errors import InputError

REPLICATES = (10, 12, 14, 16, 18, 20, 25, 30, 35, 40, 50, 60, 80, 100)
TARGET = 0.8
FEWEST_PILOTED = 3


@dataclass(frozen=True)
class Power(Result):
    replicates: int
    power: float
    interval: tuple[float, float]
    """Wilson's 95% interval for the simulation's error. It ignores the error of the pilot itself."""
    power_not_fragile: float


@dataclass(frozen=True)
class PowerResult(Result):
    effect: float
    family: int
    target: float
    replicates_needed: int | None
    """The first size on the curve with the target power. None if there is none."""
    replicates_needed_not_fragile: int | None
    fewest_replicates: int | None
    """Below this, no effect can be confirmed."""
    curve: tuple[Power, ...]


def power_curve(
    pilot_differences: ArrayLike,
    effect: float,
    *,
    family: int = 1,
    alpha: float = 0.05,
    arms: int | None = None,
    target: float = TARGET,
    replicates: Sequence[int] = REPLICATES,
    studies: int = 400,
    seed: int = 0,
) -> PowerResult:
    """The chance of confirming that one arm gains `effect` points, by number of replicates.

    `pilot_differences` and `arms` are as in `PairedStudies`. The level is Holm's strictest, alpha / family.
    The curve stops once the target is reached without fragility.
    """
    if not 0 < effect < math.inf:
        raise InputError(f"the effect must be a positive number of points, not {effect:g}")
    if not 0 < target < 1 or family < 1 or studies < 1:
        raise InputError("the target power must be between 0 and 1, and the family and studies at least 1")
    curve = []
    for size in sorted(replicates):
        drawn = PairedStudies(pilot_differences, size, arms, family, alpha, studies, seed)
        found = drawn.confirming(range(studies), effect)
        confirmed, robust = len(found), len(drawn.withstanding(found, effect))
        lower, upper = proportion_confint(confirmed, studies, method="wilson")
        curve.append(Power(size, confirmed / studies, (float(lower), float(upper)), robust / studies))
        if curve[-1].power_not_fragile >= target:
            break
    return PowerResult(
        effect=effect,
        family=family,
        target=target,
        replicates_needed=next((point.replicates for point in curve if point.power >= target), None),
        replicates_needed_not_fragile=next(
            (p.replicates for p in curve if p.power_not_fragile >= target), None
        ),
        fewest_replicates=fewest_replicates(drawn.arms, family, alpha=alpha),
        curve=tuple(curve),
    )


class PairedStudies:
    """Studies of whole replicates resampled from a pilot's [R, M] or [R, M, B] differences.

    The pilot gives the spread, and how far each baseline lies below the toughest. Its arms take turns to beat
    the toughest by the effect, and only finding that arm counts. The study may have another number of `arms`.
    """

    def __init__(
        self,
        pilot: ArrayLike,
        replicates: int,
        arms: int | None = None,
        family: int = 1,
        alpha: float = 0.05,
        studies: int = 400,
        seed: int = 0,
    ) -> None:
        gains = np.atleast_3d(as_scores(pilot, "pilot") if np.ndim(pilot) < 3 else np.asarray(pilot, float))
        self._gains = _residuals(gains) + gains.mean(axis=0) - gains.mean(axis=0).min(axis=1, keepdims=True)
        self._rows = np.random.default_rng([seed, replicates]).integers(
            len(gains), size=(studies, replicates)
        )
        self.arms = arms or gains.shape[1]
        self._level, self._family = alpha / 2 / self.arms, family

    def confirming(self, studies: Sequence[int], effect: float) -> list[int]:
        at = np.array(studies, dtype=np.intp)
        own = self._gains[self._rows[at], at[:, None] % self._gains.shape[1]] + effect
        return at[self._passes(own, self._level / self._family)].tolist()

    def withstanding(self, studies: Sequence[int], effect: float) -> list[int]:
        """Those in which the arm with the effect passes the fragility check."""
        own = np.empty((len(studies), self._rows.shape[1] + 1, self._gains.shape[2]))
        for place, study in enumerate(studies):
            gains, arm = self._gains[self._rows[study]], study % self._gains.shape[1]
            gains[:, arm] += effect
            own[place] = [*gains[:, arm], [bad_replicate(layer)[arm] for layer in np.moveaxis(gains, 2, 0)]]
        return np.array(studies, dtype=np.intp)[self._passes(own, self._level)].tolist()

    def smallest_effect(self, *, not_fragile: bool = False) -> float | None:
        def finding(studies: Sequence[int], effect: float) -> list[int]:
            found = self.confirming(studies, effect)
            return self.withstanding(found, effect) if not_fragile else found

        return _smallest(finding, len(self._rows), 2 * float(np.ptp(self._gains, axis=0).max()) + 1e-6, 12)

    def _passes(self, gains: Array, level: float) -> NDArray[np.bool_]:
        """[studies, R, B] -> whether each study beats every baseline."""
        if self._rows.shape[1] > EXACT_UP_TO:
            p = np.maximum(saddlepoint_p(gains.swapaxes(1, 2)), 1 / SAMPLED_SUBSETS)
            return np.asarray((p <= level).all(axis=1))
        flips = sign_flips(gains.shape[1], True)
        return np.array([all(at_most(flips.p_greater(d), level) for d in one.T) for one in gains], dtype=bool)


def saddlepoint_p(differences: Array) -> Array:
    """[..., R] -> the sign-flip test's one-sided p, by Barndorff-Nielsen's approximation. At most 1/2.

    Sampling 100,000 subsets in each of thousands of simulated studies would take minutes.
    """
    d = differences / np.maximum(np.linalg.norm(differences, axis=-1, keepdims=True), TIE)
    s = total = np.maximum(d.sum(axis=-1), 0.01)
    for _ in range(6):  # Newton's steps towards K'(s) = total, where K(s) = Σ log cosh(s·d)
        slopes = np.tanh(s[..., None] * d)
        s = s + (total - (d * slopes).sum(axis=-1)) / ((d**2 * (1 - slopes**2)).sum(axis=-1) + TIE)
    tilted = s[..., None] * d
    w = np.sqrt(2 * (s * total - (np.logaddexp(tilted, -tilted) - math.log(2)).sum(axis=-1)))
    u = s * np.sqrt((d**2 * (1 - np.tanh(tilted) ** 2)).sum(axis=-1) + TIE)
    # Where no difference is negative there is no saddlepoint, and Chernoff's bound takes over.
    return np.where(d.any(axis=-1), np.minimum(ndtr(-w - np.log(u / w) / w), np.exp(-(w**2) / 2)), 0.5)


def smallest_tau(
    predictor: Array,
    outcome: Array,
    replicates: int,
    arms: int,
    family: int = 1,
    alpha: float = 0.05,
    studies: int = 150,
) -> float | None:
    """The smallest τ of true means that the correlation test confirms, given a pilot's two [R, M] tables.

    True means are spread as the pilot's, less their noise, and joined by a normal copula. Each simulated arm
    resamples a pilot arm's noise, in pairs, so noise that the two measures share stays shared.
    """
    tables = np.stack([predictor, outcome], axis=-1)
    tables = tables - tables.mean(axis=1, keepdims=True)  # a replicate's level changes no ranking
    noise, means = _residuals(tables), tables.mean(axis=0)
    true_variance = means.var(axis=0) - noise.var(axis=0).mean(axis=0) / len(noise)
    if (true_variance < TIE).any():
        return None
    true = means * np.sqrt(true_variance / means.var(axis=0))

    def finds(study: int, tau: float) -> bool:
        rng, angle = np.random.default_rng([study, arms]), math.pi * tau / 2
        first, own = rng.standard_normal((2, arms))
        shares = ndtr([first, math.sin(angle) * first + math.cos(angle) * own])
        drawn = noise[rng.integers(len(noise), size=(replicates, arms)), rng.integers(len(true), size=arms)]
        left, right = (np.quantile(true[:, k], shares[k]) + drawn[..., k] for k in (0, 1))
        found = correlation_test(left, right, alpha=alpha)
        return found.verdict == "supported" and at_most(found.p_two_sided, alpha / family)

    return _smallest(lambda some, tau: [study for study in some if finds(study, tau)], studies, 1.0, 7)


def spread_up_to(replicates: int) -> float:
    """The factor by which a normal SD may exceed a pilot's: its upper 80% confidence bound."""
    return math.sqrt((replicates - 1) / chdtri(replicates - 1, 0.8))


def _residuals(pilot: Array) -> Array:
    """Resampling has the population variance, so they are scaled up to the sample variance."""
    if (count := len(pilot)) < FEWEST_PILOTED:
        raise InputError(
            f"a power analysis needs at least {FEWEST_PILOTED} complete pilot replicates, not {count}"
        )
    return (pilot - pilot.mean(axis=0)) * math.sqrt(count / (count - 1))


def _smallest(
    finding: Callable[[Sequence[int], float], list[int]], studies: int, most: float, halvings: int
) -> float | None:
    """The smallest effect up to `most` that `TARGET` of the studies find, by bisection.

    A study that finds an effect is taken to find every larger one, so most are soon settled.
    """
    unsettled = finding(range(studies), most)
    low, high, lacking = 0.0, most, math.ceil(TARGET * studies)
    if len(unsettled) < lacking:
        return None
    for _ in range(halvings):
        middle = (low + high) / 2
        found = set(finding(unsettled, middle))
        if len(found) >= lacking:
            high, unsettled = middle, sorted(found)
        else:
            low, lacking = middle, lacking - len(found)
            unsettled = [study for study in unsettled if study not in found]
    return high
