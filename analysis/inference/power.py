"""What a study of some size can find: studies resampled from a pilot, put through the tests themselves."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.special import chdtri, ndtr
from statsmodels.stats.proportion import proportion_confint

from analysis.inference.collapses import bad_replicate
from analysis.inference.correlation import correlation_test
from analysis.inference.one_sided import Variance, of_mean
from analysis.inference.results import TIE, Array, Result, as_scores
from analysis.inference.sign_flips import EXACT_UP_TO, SAMPLED_SUBSETS, sign_flips
from analysis.inference.verdicts import at_most, fewest_replicates
from study.errors import InputError

REPLICATES = (10, 12, 14, 16, 18, 20, 25, 30, 35, 40, 50, 60, 80, 100)
TARGET = 0.8
FEWEST_PILOTED = 3
STUDIES = 400  # that are simulated for a paired test
TAU_STUDIES = 150  # and for a correlation test, which takes longer


@dataclass(frozen=True)
class Design:
    """What the planned test must correct for."""

    arms: int
    family: int = 1  # the number of tests that share alpha
    alpha: float = 0.05


@dataclass(frozen=True)
class Power(Result):
    replicates: int
    power: float
    interval: tuple[float, float]
    """Wilson's 95% interval for the simulation's error. It ignores the error of the pilot itself."""


@dataclass(frozen=True)
class PowerResult(Result):
    effect: float
    family: int
    target: float
    replicates_needed: int | None
    """The first size on the curve with the target power. None if there is none."""
    fewest_replicates: int | None
    """Below this, no effect can be confirmed."""
    curve: tuple[Power, ...]


@dataclass(frozen=True)
class Pilot:
    """A paired test's gains, and the chance that they share."""

    gains: Array  # [R, M, B], as the interval's lower end reads them, less each arm's mean gain
    rows: Variance | None = None  # [M, B]: what no number of replicates averages away
    domains: Variance | None = None
    margin: float = 2.0

    @classmethod
    def of(cls, differences: ArrayLike) -> "Pilot":
        """Makes a pilot from [R, M] or [R, M, B] differences, in which seeds are the only chance."""
        gains = np.atleast_3d(as_scores(differences, "pilot") if np.ndim(differences) < 3 else differences)
        return cls(gains - gains.mean(axis=0).min(axis=1, keepdims=True))


def power_curve(
    pilot: Pilot,
    effect: float,
    design: Design,
    replicates: Sequence[int] = REPLICATES,
    studies: int = STUDIES,
) -> PowerResult:
    """The chance of confirming that one arm gains `effect` points, by number of replicates.

    The curve stops once it reaches the `TARGET`.
    """
    if not 0 < effect < math.inf:
        raise InputError(f"the effect must be a positive number of points, not {effect:g}")
    curve = []
    for size in sorted(replicates):
        drawn = PairedStudies(pilot, size, design, studies)
        confirmed = len(drawn.confirming(range(studies), effect))
        lower, upper = proportion_confint(confirmed, studies, method="wilson")
        curve.append(Power(size, confirmed / studies, (float(lower), float(upper))))
        if curve[-1].power >= TARGET:
            break
    return PowerResult(
        effect=effect,
        family=design.family,
        target=TARGET,
        replicates_needed=next((point.replicates for point in curve if point.power >= TARGET), None),
        fewest_replicates=fewest_replicates(design.arms, design.family, alpha=design.alpha),
        curve=tuple(curve),
    )


class PairedStudies:
    """Studies of whole replicates resampled from a pilot, each with luck of its own in its rows and domains.

    The pilot gives the spread, and how far each baseline lies below the toughest. Its arms take turns to beat
    the toughest by the effect, and only finding that arm counts. The study may have another number of arms.
    """

    def __init__(self, pilot: Pilot, replicates: int, design: Design, studies: int = STUDIES) -> None:
        rng = np.random.default_rng([0, replicates])
        pilot_replicates, pilot_arms, _ = pilot.gains.shape
        self._pilot = pilot
        self._gains = _residuals(pilot.gains) + pilot.gains.mean(axis=0)
        self._rows = rng.integers(pilot_replicates, size=(studies, replicates))
        self._arm = np.arange(studies) % pilot_arms
        self._level = design.alpha / 2 / design.arms / design.family
        # The domains' variance holds that of their rows.
        shared = pilot.domains or pilot.rows
        spread = np.sqrt(np.nan_to_num(shared.value[self._arm], posinf=0)) if shared else np.zeros(1)
        self._luck = spread * rng.standard_normal((studies, 1))
        self._rows_variance = self._estimated(pilot.rows, rng) if pilot.rows else None
        self._domains_variance = self._estimated(pilot.domains, rng) if pilot.domains else None

    def _estimated(self, true: Variance, rng: np.random.Generator) -> Variance:
        """[studies, B]: a variance as each study would estimate it."""
        freedom = true.freedom[self._arm]
        return Variance(true.value[self._arm] * rng.chisquare(freedom) / freedom, freedom)

    def confirming(self, studies: Sequence[int], effect: float) -> list[int]:
        """Returns those of the given studies that confirm an effect of this size."""
        at = np.array(studies, dtype=np.intp)
        own = self._gains[self._rows[at], self._arm[at, None]] + self._luck[at, None] + effect
        found = self._passes(own)
        rows = self._rows_variance
        domains = self._domains_variance
        if rows:
            variance = of_mean(own.swapaxes(0, 1)) + Variance(rows.value[at], rows.freedom[at])
            found &= (variance.p_greater(own.mean(axis=1)) <= self._level).all(axis=1)
        if domains:
            variance = Variance(domains.value[at], domains.freedom[at])
            found &= (variance.p_greater(own.mean(axis=1)) <= self._level).all(axis=1)
        return [
            study
            for study, gains in zip(at[found].tolist(), own[found], strict=True)
            if self._guarded(study, gains)
        ]

    def _guarded(self, study: int, own: Array) -> bool:
        """Whether the arm with the effect, whose gains are [R, B], passes the guard against collapses."""
        gains = self._gains[self._rows[study]]
        arm = self._arm[study]
        gains[:, arm] = own
        for layer in np.moveaxis(gains, 2, 0):
            bad = bad_replicate(layer, self._pilot.margin)
            if bad is not None and not self._passes(np.append(layer[:, arm], bad[arm])[None, :, None])[0]:
                return False
        return True

    def smallest_effect(self) -> float | None:
        most = 2 * float(np.ptp(self._gains, axis=0).max() + np.abs(self._gains).max())
        return _smallest(self.confirming, len(self._rows), most + 30 * float(np.std(self._luck)) + 1e-6, 14)

    def _passes(self, gains: Array) -> NDArray[np.bool_]:
        """[studies, R, B] -> whether each study's sign flips beat every baseline."""
        if self._rows.shape[1] > EXACT_UP_TO:
            p = np.maximum(saddlepoint_p(gains.swapaxes(1, 2)), 1 / SAMPLED_SUBSETS)
            return np.asarray((p <= self._level).all(axis=1))
        flips = sign_flips(gains.shape[1], True)
        return np.array(
            [all(at_most(flips.p_greater(d), self._level) for d in one.T) for one in gains], dtype=bool
        )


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


def smallest_tau(predictor: Array, outcome: Array, replicates: int, design: Design) -> float | None:
    """The smallest τ of true means that the correlation test confirms, given a pilot's two [R, M] tables.

    True means are spread as the pilot's, less their noise, and joined by a normal copula. Each simulated arm
    resamples a pilot arm's noise, in pairs, so noise that the two measures share stays shared.
    """
    arms = design.arms
    tables = np.stack([predictor, outcome], axis=-1)
    tables = tables - tables.mean(axis=1, keepdims=True)  # a replicate's level changes no ranking
    noise = _residuals(tables)
    means = tables.mean(axis=0)
    true_variance = means.var(axis=0) - noise.var(axis=0).mean(axis=0) / len(noise)
    if (true_variance < TIE).any():
        return None
    true = means * np.sqrt(true_variance / means.var(axis=0))

    def finds(study: int, tau: float) -> bool:
        rng = np.random.default_rng([study, arms])
        angle = math.pi * tau / 2
        first, own = rng.standard_normal((2, arms))
        shares = ndtr([first, math.sin(angle) * first + math.cos(angle) * own])
        drawn = noise[rng.integers(len(noise), size=(replicates, arms)), rng.integers(len(true), size=arms)]
        left, right = (np.quantile(true[:, k], shares[k]) + drawn[..., k] for k in (0, 1))
        return correlation_test(left, right, alpha=design.alpha / design.family).verdict == "supported"

    return _smallest(lambda some, tau: [study for study in some if finds(study, tau)], TAU_STUDIES, 1.0, 7)


def spread_up_to(replicates: int) -> float:
    """The factor by which a normal SD may exceed a pilot's: its upper 80% confidence bound."""
    return math.sqrt((replicates - 1) / chdtri(replicates - 1, 0.8))


def _residuals(pilot: Array) -> Array:
    """Resampling gives the population variance, so the residuals are scaled up to the sample variance."""
    count = len(pilot)
    if count < FEWEST_PILOTED:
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
    low, high = 0.0, most
    lacking = math.ceil(TARGET * studies)
    if len(unsettled) < lacking:
        return None
    for _ in range(halvings):
        middle = (low + high) / 2
        found = set(finding(unsettled, middle))
        if len(found) >= lacking:
            high = middle
            unsettled = sorted(found)
        else:
            low = middle
            lacking -= len(found)
            unsettled = [study for study in unsettled if study not in found]
    return high
