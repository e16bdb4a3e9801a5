"""The sign-flip distribution of one arm's R paired differences.

Flipping the signs of a subset lowers the sum by twice the subset's sum. So the flipped sum is at least the
observed one exactly when the subset's mean is at most zero, and the sorted subset means give the p-value and
the confidence bound at once (Hartigan's typical values).
"""

import math
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from analysis.inference.results import TIE, Array

EXACT_UP_TO = 20
SAMPLED_SUBSETS = 100_000
SEED = 0
SINGLY_UP_TO = 5_120
GROUPS = 1_024
"""More replicates than `SINGLY_UP_TO` are flipped in this many groups. Those flips form a subgroup, so the
test keeps its level, and its cost is then one pass over the replicates."""
_STRIDE = 251  # a prime, because the subsets' order repeats in powers of two
_CHUNK = 10_000  # larger temporaries are mapped afresh on every call, which costs more than the sums


class SignFlips:
    """Every subset of R replicates, or the empty one and 99,999 seeded ones. Get one from `sign_flips`."""

    def __init__(self, replicates: int, exact: bool) -> None:
        self.exact = exact
        self.count = 2**replicates if exact else SAMPLED_SUBSETS
        self._groups = np.arange(replicates) % GROUPS if replicates > SINGLY_UP_TO else None
        self._members = None if exact else _sample_subsets(replicates if self._groups is None else GROUPS)
        self._replicates = replicates
        self._sizes: Array | None = None

    def sums(self, values: Array) -> Array:
        """[R] -> [count]: each subset's sum, the empty subset first."""
        if self._members is None:
            return _all_sums(values)
        if self._groups is not None:
            values = np.bincount(self._groups, values).astype(np.float64)
        total = np.zeros(self.count)
        for block, members in enumerate(self._members):
            table = _all_sums(values[8 * block : 8 * block + 8])
            for start in range(0, self.count, _CHUNK):
                total[start : start + _CHUNK] += table.take(members[start : start + _CHUNK])
        return total

    def p_greater(self, differences: Array) -> float:
        """The share of sign vectors whose sum is at least the observed sum."""
        shifted = differences - TIE  # a subset whose mean ties with zero counts against the claim
        if not self.exact:
            return int(np.count_nonzero(self.sums(shifted) <= 0)) / self.count
        # Meeting in the middle counts 2^R subsets with two lists of 2^(R/2) sums.
        half = len(shifted) // 2
        first, second = np.sort(_all_sums(shifted[:half])), np.sort(_all_sums(shifted[half:]))
        return int(np.searchsorted(second, -first, side="right").sum()) / self.count

    def lower_bound(self, differences: Array, level: float) -> float:
        """A one-sided confidence bound for the centre of the differences; infinite where R is too small."""
        if self._sizes is None:
            self._sizes = self.sums(np.ones(self._replicates))
        means = self.sums(differences)
        with np.errstate(invalid="ignore"):
            means /= self._sizes
        # An empty subset ties with the observed sum under any shift, so it lies beyond the bound.
        means[np.isnan(means)] = -np.inf
        return _order_statistic(means, math.floor(level * self.count + TIE))


@lru_cache(maxsize=8)
def sign_flips(replicates: int, exact: bool | None = None) -> SignFlips:
    """The subsets for R replicates: all of them up to R = 20, unless `exact` says otherwise."""
    return SignFlips(replicates, replicates <= EXACT_UP_TO if exact is None else exact)


def _order_statistic(values: Array, rank: int) -> float:
    """`np.sort(values)[rank]`. Bounds lie far out in a tail, so a sample first cuts away most values."""
    sample = np.sort(values[::_STRIDE])
    tail = values[values <= sample[min(len(sample) - 1, 2 * rank // _STRIDE + 8)]]
    return float(np.partition(tail if rank < len(tail) else values, rank)[rank])


def _all_sums(values: Array) -> Array:
    """[n] -> [2^n]: entry i sums the values at the set bits of i."""
    sums = np.empty(2 ** len(values))
    sums[0] = 0.0
    for bit, value in enumerate(values):
        np.add(sums[: 1 << bit], value, out=sums[1 << bit : 2 << bit])
    return sums


def _sample_subsets(replicates: int) -> NDArray[np.uint8]:
    """[ceil(R / 8), count]: one bit a replicate. NumPy never changes a bit generator's raw stream."""
    blocks = math.ceil(replicates / 8)
    words = np.random.PCG64(SEED).random_raw(blocks * SAMPLED_SUBSETS // 8)
    members = np.asarray(words, dtype="<u8").view(np.uint8).reshape(blocks, SAMPLED_SUBSETS)
    members[-1] &= 0xFF >> (8 * blocks - replicates)
    members[:, 0] = 0
    return members
