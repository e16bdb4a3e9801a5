"""How many replicates an effect needs: studies resampled from a pilot, put through the paired test itself."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike
from statsmodels.stats.proportion import proportion_confint

from analysis.inference.paired import bad_replicate, p_greater, p_greater_appended
from analysis.inference.results import Array, Result, as_scores
from analysis.inference.verdicts import at_most, fewest_replicates
from study.errors import InputError

REPLICATES = (10, 12, 14, 16, 18, 20, 25, 30, 35, 40, 50, 60, 80, 100)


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
    target: float = 0.8,
    replicates: Sequence[int] = REPLICATES,
    studies: int = 400,
    seed: int = 0,
) -> PowerResult:
    """The chance of confirming that one arm gains `effect` points, by number of replicates.

    `pilot_differences` is [R, M], from seeds that the study will not use. Only their spread matters: each
    arm is centred on its mean, and whole replicates are resampled. The arms take turns to have
    the effect, and a study counts only if that arm is the one found. The level is Holm's strictest,
    alpha / family. The curve stops once the target is reached without fragility.
    """
    pilot = as_scores(pilot_differences, "pilot_differences")
    count, arms = pilot.shape
    if count < 3:
        raise InputError(f"a power analysis needs at least 3 complete pilot replicates, not {count}")
    if not 0 < effect < math.inf:
        raise InputError(f"the effect must be a positive number of points, not {effect:g}")
    if not 0 < target < 1 or family < 1 or studies < 1:
        raise InputError("the target power must be between 0 and 1, and the family and studies at least 1")
    # Resampling has the population variance; this restores the sample variance.
    noise = (pilot - pilot.mean(axis=0)) * math.sqrt(count / (count - 1))
    curve = []
    for size in sorted(replicates):
        rows = np.random.default_rng([seed, size]).integers(count, size=(studies, size))
        outcomes = [_study(noise[drawn], i % arms, effect, alpha, family) for i, drawn in enumerate(rows)]
        confirmed, robust = np.sum(outcomes, axis=0).tolist()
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
        fewest_replicates=fewest_replicates(arms, family, alpha=alpha),
        curve=tuple(curve),
    )


def _study(gains: Array, arm: int, effect: float, alpha: float, family: int) -> tuple[bool, bool]:
    """Whether the arm with the effect is confirmed, and whether it also passes the fragility check."""
    level = alpha / 2 / gains.shape[1]
    gains[:, arm] += effect
    own = gains[:, [arm]]
    if not at_most(p_greater(own)[0], level / family):
        return False, False
    return True, at_most(p_greater_appended(own, bad_replicate(gains)[[arm]])[0], level)
