"""From an interval to a verdict."""

from collections.abc import Sequence
from typing import Literal

import numpy as np

from analysis.inference.results import TIE
from analysis.inference.sign_flips import EXACT_UP_TO, SAMPLED_SUBSETS

Verdict = Literal["not testable", "supported", "contradicted", "equivalent", "inconclusive"]
DECIDED = ("supported", "contradicted", "equivalent")

MIN_REPLICATES = 10
"""With fewer replicates a result is descriptive."""

MIN_ARMS = 6
"""With fewer arms a concordance is descriptive."""


def decide(
    interval: tuple[float, float], margin: float, *, testable: bool = True, may_be_equivalent: bool = True
) -> Verdict:
    """The first verdict that matches. A bound that ties with zero or with the margin does not clear it."""
    lower, upper = interval
    if not testable:
        return "not testable"
    if lower > TIE:
        return "supported"
    if upper < -TIE:
        return "contradicted"
    if may_be_equivalent and lower > TIE - margin and upper < margin - TIE:
        return "equivalent"
    return "inconclusive"


def is_negligible(verdict: Verdict, interval: tuple[float, float], margin: float) -> bool:
    """Whether a supported effect is also shown to be smaller than the margin."""
    return verdict == "supported" and interval[1] < margin - TIE


def holm(p_values: Sequence[float | None]) -> tuple[float, ...]:
    """Holm-adjusted p-values, in the order given. None (untestable, or not run) is entered as 1."""
    # statsmodels gives the same values, but runs the garbage collector on each call, and a report makes many.
    raw = np.array([1.0 if p is None else p for p in p_values])
    order = np.argsort(raw, kind="stable")
    adjusted = np.empty_like(raw)
    adjusted[order] = np.maximum.accumulate(raw[order] * np.arange(len(raw), 0, -1))
    return tuple(np.minimum(adjusted, 1.0).tolist())


def at_most(p: float, level: float) -> bool:
    """p <= level, where a product such as 3 * (0.05 / 3) may have rounded upwards."""
    return p <= level * (1 + 1e-12)


def smallest_attainable_p(replicates: int, arms: int = 1, family: int = 1) -> float:
    """The paired test's two-sided p when every replicate is a win, times the size of the family."""
    subsets = 2**replicates if replicates <= EXACT_UP_TO else SAMPLED_SUBSETS
    return min(1.0, 2 * arms * family / subsets)


def fewest_replicates(arms: int = 1, family: int = 1, *, alpha: float = 0.05) -> int | None:
    """The smallest R at which the paired test can reject at all. None if there is none."""
    for replicates in range(1, EXACT_UP_TO + 1):
        if at_most(smallest_attainable_p(replicates, arms, family), alpha):
            return replicates
    return None
