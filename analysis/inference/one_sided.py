"""Is a mean difference above zero? Over seeds, and over whatever else is sampled: test rows, or domains.

Axes: R replicates, M arms, B baselines, K blocks of rows, D domains.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import stdtr, stdtrit

from analysis.inference.results import TIE, Array
from analysis.inference.sign_flips import sign_flips
from analysis.inference.verdicts import at_most


@dataclass(frozen=True)
class Variance:
    """An estimate of a mean's variance, with its degrees of freedom. Sums get Welch's."""

    value: Array
    freedom: Array

    def __add__(self, other: "Variance") -> "Variance":
        total = self.value + other.value
        with np.errstate(invalid="ignore"):
            freedom = total**2 / (self.value**2 / self.freedom + other.value**2 / other.freedom)
        return Variance(total, np.where(np.isfinite(freedom), freedom, 1.0))

    def p_greater(self, mean: Array) -> Array:
        return stdtr(self.freedom, -mean / np.maximum(np.sqrt(self.value), TIE))

    def lower_bound(self, mean: Array, level: float) -> Array:
        return mean + stdtrit(self.freedom, level) * np.sqrt(self.value)


def of_mean(sample: Array) -> Variance:
    """The variance of a mean over the first axis, whose entries are independent. With one, it is infinite."""
    count = len(sample)
    shape = sample.shape[1:]
    value = sample.var(axis=0, ddof=1) / count if count > 1 else np.full(shape, np.inf)
    return Variance(value, np.full(shape, max(1.0, count - 1)))


def of_shared_rows(changes: Array) -> Variance:
    """What no number of replicates averages away: the jackknife covariance of two replicates' differences.

    `changes` [R, ..., K] says how each difference changes without each block of rows, and is NaN where no
    score is left. If that happens in every replicate, nothing can be said of other rows.
    """
    count = len(changes)
    blocks = changes.shape[-1]
    known = np.nan_to_num(changes)
    centred = known - known.mean(axis=-1, keepdims=True)
    products = centred.sum(axis=0) ** 2 - (centred**2).sum(axis=0)
    value = np.maximum(0.0, (blocks - 1) / blocks * products.sum(axis=-1) / max(1, count * (count - 1)))
    # A few subjects fill only a few blocks.
    filled = np.count_nonzero((np.abs(known) > TIE).any(axis=0), axis=-1)
    unknown = np.isnan(changes).any(axis=-1).all(axis=0)
    return Variance(np.where(unknown, np.inf, value), np.maximum(1.0, filled - 1))


def of_folds(sample: Array, folds: int) -> Variance:
    """Nadeau and Bengio's variance, for replicates that each test on one fold and train on the others."""
    independent = of_mean(sample)
    return Variance(independent.value * (1 + len(sample) / (folds - 1)), independent.freedom)


@dataclass(frozen=True)
class OneSided:
    """The sign-flip test of [R, M, B] differences, and a t-test each for new rows, for a new domain and for
    overlapping folds, where their variances [M, B] are given. All must reject."""

    differences: Array
    rows: Variance | None = None
    domains: Variance | None = None
    folds: Variance | None = None

    @cached_property
    def variances(self) -> list[Variance]:
        """The variances of the t-tests. The domains' means vary with their seeds and rows too."""
        with_seeds = self.rows and of_mean(self.differences) + self.rows
        return [variance for variance in (with_seeds, self.domains, self.folds) if variance]

    @cached_property
    def means(self) -> Array:
        return self.differences.mean(axis=0)

    @cached_property
    def p(self) -> Array:
        """[M, B]."""
        flips = sign_flips(len(self.differences))
        flipped = [[flips.p_greater(column) for column in arm] for arm in np.moveaxis(self.differences, 0, 2)]
        return np.max(
            [np.array(flipped), *(variance.p_greater(self.means) for variance in self.variances)], axis=0
        )

    def lower_bound(self, arm: int, baseline: int, level: float) -> float:
        flipped = sign_flips(len(self.differences)).lower_bound(self.differences[:, arm, baseline], level)
        return min(flipped, self._t_bound(arm, baseline, level))

    def clears(self, arm: int, baseline: int, level: float, value: float) -> bool:
        """Whether the lower bound is above a finite value. This costs far less than the bound."""
        p = sign_flips(len(self.differences)).p_greater(self.differences[:, arm, baseline] - value)
        return at_most(p, level) and self._t_bound(arm, baseline, level) > value

    def _t_bound(self, arm: int, baseline: int, level: float) -> float:
        bounds = (
            float(variance.lower_bound(self.means, level)[arm, baseline]) for variance in self.variances
        )
        return min(bounds, default=np.inf)
