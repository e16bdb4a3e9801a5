"""From test scores to the evidence on a gain, for new rows and domains as well as new seeds.

Axes: D held-out domains, R replicates, N arms, U units (environments or groups), K blocks of rows.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from analysis.inference.one_sided import OneSided, of_mean, of_shared_rows
from analysis.inference.results import Array, zero_if_tied


@dataclass(frozen=True)
class Score:
    value: Array  # [...]
    changes: Array  # [..., K]: without each block of rows. K is 0 where the rows are taken as fixed


@dataclass(frozen=True)
class Bracket:
    """An outcome's two estimates: one that cannot be too high on average, and one that cannot be too low."""

    low: Score
    high: Score

    @classmethod
    def exact(cls, value: Array) -> "Bracket":
        """On rows that are taken as fixed, both estimates are the value itself."""
        score = Score(value, np.empty((*value.shape, 0)))
        return cls(score, score)

    @classmethod
    def of_mean(cls, test: Score) -> "Bracket":
        """[R, U] -> [R]."""
        score = Score(test.value.mean(axis=1), test.changes.mean(axis=1))
        return cls(score, score)

    @classmethod
    def of_worst(cls, test: Score, validation: Array) -> "Bracket":
        """[R, U] -> [R]. The least of noisy scores is too low, and the more so the closer the units are. The
        test score of a unit that other rows chose is on average no lower than the true worst."""

        def at(units: np.ndarray) -> Score:
            replicates = np.arange(len(units))
            return Score(test.value[replicates, units], test.changes[replicates, units])

        known = np.where(np.isnan(validation), np.inf, validation)  # a group may have no validation rows
        return cls(at(test.value.argmin(axis=1)), at(known.argmin(axis=1)))

    @classmethod
    def stack(cls, brackets: Sequence["Bracket"], axis: int) -> "Bracket":
        def stacked(scores: list[Score]) -> Score:
            return Score(
                np.stack([s.value for s in scores], axis), np.stack([s.changes for s in scores], axis)
            )

        return cls(stacked([one.low for one in brackets]), stacked([one.high for one in brackets]))


def ahead(arms: Bracket, baselines: Bracket, *, new_domains: bool = False) -> OneSided:
    """The evidence that arms [D, R, M] beat baselines [D, R, B], on average over the domains."""
    return _difference(arms.low, baselines.high, 1, new_domains)


def behind(arms: Bracket, baselines: Bracket, *, new_domains: bool = False) -> OneSided:
    """The evidence that the arms lose to the baselines."""
    return _difference(arms.high, baselines.low, -1, new_domains)


def _difference(arms: Score, baselines: Score, sign: int, new_domains: bool) -> OneSided:
    def between(first: Array, second: Array) -> Array:
        return sign * (first.mean(axis=0)[:, :, None] - second.mean(axis=0)[:, None])

    by_domain = arms.value.mean(axis=1)[:, :, None] - baselines.value.mean(axis=1)[:, None]
    return OneSided(
        zero_if_tied(between(arms.value, baselines.value)),
        rows=of_shared_rows(between(arms.changes, baselines.changes)) if arms.changes.size else None,
        domains=of_mean(by_domain) if new_domains else None,
    )
