"""The paired test's verdict without each arm's own bounds, for the many exploratory comparisons.

At 20 replicates an arm's bounds take a pass over a million subsets, while its p-value takes a thousand. The
interval needs only the highest bounds, and a p-value shows whether an arm can exceed those found so far.
"""

import math
from dataclasses import dataclass

import numpy as np

from analysis.inference.paired import fragility, p_greater
from analysis.inference.results import Array, zero_if_tied
from analysis.inference.sign_flips import sign_flips
from analysis.inference.verdicts import Verdict, at_most, decide, holm, is_negligible


@dataclass(frozen=True)
class Outline:
    """These fields of `PairedResult`, with the same values."""

    verdict: Verdict
    interval: tuple[float, float]
    p_two_sided: float
    negligible: bool
    fragile: bool | None
    p_greater_holm: tuple[float, ...]


def outline(differences: Array, *, alpha: float, margin: float) -> Outline:
    """`differences` is [R, M], and its ties are exact zeros."""
    replicates, arms = differences.shape
    flips, level = sign_flips(replicates), alpha / 2
    first, *others = differences.T[np.argsort(-differences.mean(axis=0), kind="stable")]
    lower, upper = flips.bounds(first, level / arms, level)
    for column in others:
        raises_lower = math.isfinite(lower) and at_most(flips.p_greater(column - lower), level / arms)
        raises_upper = math.isfinite(upper) and not at_most(flips.p_greater(upper - column), level)
        if raises_lower or raises_upper:
            own = flips.bounds(column, level / arms, level)
            lower, upper = max(lower, own[0]), max(upper, own[1])
    interval = (float(zero_if_tied(lower)), float(zero_if_tied(upper)))
    verdict = decide(interval, margin, testable=bool(differences.any()))
    greater = p_greater(differences)
    return Outline(
        verdict=verdict,
        interval=interval,
        p_two_sided=min(1.0, 2 * arms * min(greater), 2 * max(p_greater(-differences))),
        negligible=is_negligible(verdict, interval, margin),
        fragile=fragility(differences, alpha=alpha).fragile if verdict == "supported" else None,
        p_greater_holm=holm(greater),
    )
