"""The guard against an arm that usually gains a little, and now and then collapses.

The sign-flip test is no calibrated test of such an arm's mean. So where a collapse was seen, in any arm, a
gain must survive one more replicate in which it happens. `gains` is [R, M], over one baseline.
"""

import numpy as np

from analysis.inference.results import TIE, Array
from analysis.inference.sign_flips import sign_flips

DEVIATIONS = 5
SD_PER_MAD = 1.4826  # of a normal distribution


def collapses(gains: Array, margin: float) -> Array:
    """[R, M]: each fall below an arm's median that exceeds the margin and 5 robust deviations; else 0."""
    falls = np.median(gains, axis=0) - gains
    least = np.maximum(margin, DEVIATIONS * SD_PER_MAD * np.median(np.abs(falls), axis=0))
    return np.where(falls > least + TIE, falls, 0.0)


def bad_replicate(gains: Array, margin: float) -> Array | None:
    """[M]: each median less the deepest collapse, but no lower than anything seen. None if none was."""
    deepest = collapses(gains, margin).max()
    return np.maximum(np.median(gains, axis=0) - deepest, gains.min()) if deepest else None


def p_with(column: Array, appended: float) -> float:
    """The sign-flip p of [R] gains and one more, counted exactly whenever the test without it is."""
    return sign_flips(len(column) + 1, sign_flips(len(column)).exact).p_greater(np.append(column, appended))
