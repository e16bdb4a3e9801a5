"""Many arms on many data sets: mean ranks, Friedman's test, and Wilcoxon's test of each pair after Holm."""

import math
from dataclasses import dataclass
from itertools import combinations
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike

from analysis.inference.results import Array, Result, as_scores
from analysis.inference.sign_flips import EXACT_UP_TO, sign_flips
from analysis.inference.verdicts import at_most, holm

DECIMALS = 9  # as `TIE`: 68.1 - 68.2 and 67.9 - 67.8 share a rank


@dataclass(frozen=True)
class Pair(Result):
    first: int
    """The arm with the better mean rank."""
    second: int
    wins_ties_losses: tuple[int, int, int]
    p: float
    p_holm: float
    differ: bool
    """Whether both Friedman's test and this pair's reject."""


@dataclass(frozen=True)
class RankResult(Result):
    verdict: Literal["supported", "inconclusive", "not testable"]
    replicates: int
    mean_ranks: tuple[float, ...]
    """An entry an arm. 1 is the highest score."""
    order: tuple[int, ...]
    """The arms, best first."""
    friedman: float
    p_friedman: float
    critical_difference: float
    """Nemenyi's. It decides nothing here, because two arms' mean ranks depend on the other arms."""
    pairs: tuple[Pair, ...]
    groups: tuple[tuple[int, ...], ...]
    """The longest stretches of `order` in which no pair differs: the bars of the diagram."""


def rank_test(scores: ArrayLike, *, alpha: float = 0.05) -> RankResult:
    """`scores` is [R, M], with higher being better and at least three arms."""
    from scipy import stats  # a second to import, which the other tests need not pay

    values = as_scores(scores, "scores").round(DECIMALS)
    replicates, arms = values.shape
    ranks = stats.rankdata(-values, axis=1).mean(axis=0)
    order = np.argsort(ranks, kind="stable").tolist()
    testable = bool(np.ptp(values, axis=1).any())
    friedman, p_friedman = map(float, stats.friedmanchisquare(*values.T)) if testable else (0.0, 1.0)
    rejected = at_most(p_friedman, alpha)

    indices = list(combinations(order, 2))
    counts, raw = zip(*(_wilcoxon(values[:, i] - values[:, j]) for i, j in indices), strict=True)
    pairs = tuple(
        Pair(i, j, count, p, adjusted, rejected and at_most(adjusted, alpha))
        for (i, j), count, p, adjusted in zip(indices, counts, raw, holm(raw), strict=True)
    )
    reach = float(stats.studentized_range.isf(alpha, arms, np.inf))
    undecided: Literal["inconclusive", "not testable"] = "inconclusive" if testable else "not testable"
    return RankResult(
        verdict="supported" if rejected else undecided,
        replicates=replicates,
        mean_ranks=tuple(ranks.tolist()),
        order=tuple(order),
        friedman=friedman,
        p_friedman=p_friedman,
        critical_difference=reach * math.sqrt(arms * (arms + 1) / (12 * replicates)),
        pairs=pairs,
        groups=_groups(order, {(pair.first, pair.second) for pair in pairs if pair.differ}),
    )


def _wilcoxon(differences: Array) -> tuple[tuple[int, int, int], float]:
    """Wins, ties and losses, and the two-sided p-value of the signed ranks of the untied replicates."""
    from scipy import stats

    rounded = differences.round(DECIMALS)
    untied = rounded[rounded != 0]
    counts = (int(np.sum(untied > 0)), len(rounded) - len(untied), int(np.sum(untied < 0)))
    if len(untied) > EXACT_UP_TO:
        return counts, float(stats.wilcoxon(untied).pvalue)
    # With equal differences SciPy is exact only up to 13 replicates, and slow there.
    signed = np.sign(untied) * stats.rankdata(np.abs(untied))
    flips = sign_flips(len(untied))
    return counts, min(1.0, 2 * min(flips.p_greater(signed), flips.p_greater(-signed)))


def _groups(order: list[int], differing: set[tuple[int, int]]) -> tuple[tuple[int, ...], ...]:
    groups = []
    end = 0
    for start in range(len(order)):
        reached = end
        end = max(end, start + 1)
        while end < len(order) and not any((arm, order[end]) in differing for arm in order[start:end]):
            end += 1
        if end > max(reached, start + 1):
            groups.append(tuple(order[start:end]))
    return tuple(groups)
