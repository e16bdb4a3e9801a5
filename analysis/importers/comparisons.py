"""The tests on anyone's `Scores`, for both `girm test` and the Python API."""

import math
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, Generic, TypeVar

import numpy as np

from analysis.importers.names import FOLD, doubtful_direction, may_be_share, says
from analysis.importers.scores import Layout, Scores
from analysis.importers.sizes import size_warnings
from analysis.inference.collapses import collapses
from analysis.inference.concordance import ConcordanceResult, concordance_test
from analysis.inference.correlation import CorrelationResult, correlation_test
from analysis.inference.paired import PairedResult, Sides, gains_over, paired_test, toughest_baselines
from analysis.inference.ranks import RankResult, rank_test
from analysis.inference.results import Array
from study.errors import InputError

MAX_PAIRS = 100_000_000  # the concordance test holds every pair of arms in every replicate
MAX_SAMPLED_ARMS = 100  # with ties, the test across arms counts every pair in 100,000 orders
MARGIN_POINTS = 2.0
MARGIN_FRACTION = 0.02
MARGIN_TAU = 0.1
TABLES = ("the second table", "the first table", "arm")

R = TypeVar("R", bound=PairedResult | RankResult | ConcordanceResult | CorrelationResult)


@dataclass(frozen=True)
class Thresholds:
    alpha: float
    margin: float | None  # None chooses one that suits the scores' unit

    def __post_init__(self) -> None:
        if not 0 < self.alpha < 1:
            raise InputError(f"--alpha must be between 0 and 1, not {self.alpha:g}")
        if self.margin is not None and not 0 < self.margin < math.inf:
            raise InputError(f"--margin must be a positive number, not {self.margin:g}")


@dataclass(frozen=True, kw_only=True)
class Comparison(Generic[R]):
    result: R
    arms: tuple[str, ...]
    tables: list[Scores]
    context: dict[str, Any]
    """The keys that its JSON has beside those of the result."""
    beside: CorrelationResult | None = None
    """A second test, which is reported and does not decide the verdict."""

    @property
    def caveats(self) -> list[str]:
        """The warnings that change what the verdict means."""
        accepted = [f"{table.source}: {caveat}" for table in self.tables for caveat in table.caveats]
        return accepted + size_warnings(self.result, self.context["alpha"])

    @property
    def read(self) -> list[str]:
        """How each table was understood."""
        return [line for table in self.tables for line in table.describe()]

    def to_json(self) -> dict[str, Any]:
        notes = [note for table in self.tables for note in table.notes]
        said = {"read": self.read, "warnings": notes + self.caveats, "caveats": self.caveats}
        return {**self.result.to_json(), "arms": list(self.arms), **self.context, **said}


@dataclass(frozen=True, kw_only=True)
class PairedComparison(Comparison[PairedResult]):
    baselines: tuple[str, ...]
    gains: Array
    """[replicates, arms, baselines]: how much better each arm is than each baseline."""
    in_points: bool
    collapsed_in: str | None
    """The replicate of the deepest collapse, if one withholds the verdict."""

    @property
    def decimals(self) -> int:
        """Two, or as many as show two digits of both the margin and the largest mean gain."""
        sizes = [self.context["margin"], max(map(abs, self.result.mean_difference)), 1]
        return max(2, 1 - math.floor(math.log10(min(size for size in sizes if size))))


def check_meaning(scores: Scores, layout: Layout) -> None:
    """Refuse names that leave it in doubt whether higher is better, or whether the replicates overlap."""
    name = doubtful_direction(scores.measure, scores.arms, [Path(scores.source).stem, *scores.captions])
    are_ranks = np.allclose(scores.values.sum(axis=1), sum(range(len(scores.arms) + 1)))
    if (name or are_ranks) and layout.lower_is_better is None and not layout.against:
        cause = f"of the name '{name}'" if name else "the scores look like ranks"
        raise InputError(
            f"{scores.source}: it is unclear whether higher scores are better, because {cause}. Please "
            "give --lower-is-better or --higher-is-better, or --ignore a column that is no arm"
        )
    if layout.folds is None and any(says(FOLD, label) for label in (*scores.by, scores.frame.index[0])):
        way = "--folds K, where each tests on 1/K of the rows, or " if layout.baselines else ""
        raise InputError(
            f"{scores.source}: replicates such as '{scores.label(0)}' may be folds, which overlap in their "
            f"training rows. Give {way}--folds 0 to take them as independent"
        )


def _usual_margin(scores: Scores, layout: Layout) -> float:
    """Return the margin for percentages or for fractions, or 0 for scores in a unit of their own."""
    low, high = scores.values.min(), scores.values.max()
    is_share = not layout.lower_is_better and may_be_share(scores.measure)
    if scores.percent or (is_share and low >= 0 and 10 <= high <= 100):
        return MARGIN_POINTS
    return MARGIN_FRACTION if is_share and low >= -1 and high <= 1 else 0.0


def paired(scores: Scores, layout: Layout, thresholds: Thresholds) -> PairedComparison:
    """Test whether any arm beats every baseline. The baselines are the first columns of `scores`."""
    check_meaning(scores, layout)
    count = len(layout.baselines)
    baselines, arms = scores.arms[:count], scores.arms[count:]
    values = -scores.values if layout.lower_is_better else scores.values
    gains = gains_over(values[:, count:], values[:, :count])
    usual = _usual_margin(scores, layout)
    margin = thresholds.margin or usual
    folds = layout.folds or 0
    sides = Sides.of(gains, folds)
    result = paired_test(gains, alpha=thresholds.alpha, margin=margin, sides=sides, max_t=not folds)
    collapsed_arm = collapsed_in = None
    if result.fragile:
        falls = np.max([collapses(gains[:, :, baseline], margin) for baseline in range(count)], axis=0)
        row, arm = divmod(int(falls.argmax()), len(arms))
        collapsed_arm = arms[arm]
        collapsed_in = scores.label(row)
    context = {
        "test": "paired",
        "scope": "seeds",
        "baseline": list(baselines) if count > 1 else baselines[0],
        "toughest_baseline": [baselines[index] for index in toughest_baselines(gains)],
        "fragile_because_of": collapsed_arm,
        "lower_is_better": bool(layout.lower_is_better),
        "folds": folds,
        "alpha": thresholds.alpha,
        "margin": margin or None,
    }
    return PairedComparison(
        result=result,
        arms=arms,
        tables=[scores],
        context=context,
        baselines=baselines,
        gains=gains,
        in_points=usual == MARGIN_POINTS,
        collapsed_in=collapsed_in,
    )


def concordance(scores: Scores, against: Scores, thresholds: Thresholds) -> Comparison[ConcordanceResult]:
    """Test whether two tables order these arms alike."""
    replicates, arms = scores.values.shape
    if replicates * math.comb(arms, 2) > MAX_PAIRS:
        raise InputError(f"{replicates:,} replicates of {arms} arms are too many for the concordance test")
    alpha = thresholds.alpha
    margin = thresholds.margin or MARGIN_TAU
    result = concordance_test(against.values, scores.values, alpha=alpha, margin=margin, names=TABLES)
    across = correlation(scores, against, thresholds).result if arms <= MAX_SAMPLED_ARMS else None
    context = {
        "test": "concordance",
        "alpha": alpha,
        "margin": margin,
        "across_arms": across and across.to_json(),
    }
    return Comparison(
        result=result, arms=scores.arms, tables=[scores, against], context=context, beside=across
    )


def correlation(
    scores: Scores, against: Scores, thresholds: Thresholds, counts: Array | None = None
) -> Comparison[CorrelationResult]:
    """Test whether two tables would order new arms alike. `counts` has each arm's number of parameters."""
    if len(scores.arms) > MAX_SAMPLED_ARMS:
        raise InputError(f"--across-arms takes at most {MAX_SAMPLED_ARMS} arms, not {len(scores.arms):,}")
    alpha = thresholds.alpha
    margin = thresholds.margin or MARGIN_TAU
    test = partial(correlation_test, against.values, scores.values, alpha=alpha, margin=margin, names=TABLES)
    fixed = None if counts is None else test(parameter_counts=counts)
    context = {
        "test": "correlation",
        "alpha": alpha,
        "margin": margin,
        "fixed_count": fixed and fixed.to_json(),
    }
    return Comparison(
        result=test(), arms=scores.arms, tables=[scores, against], context=context, beside=fixed
    )


def ranks(scores: Scores, layout: Layout, thresholds: Thresholds) -> Comparison[RankResult]:
    """Test whether the arms' ranks differ, and which pairs do."""
    if len(scores.arms) < 3:
        raise InputError(f"{scores.source}: --rank needs three arms or more; compare two by --baseline")
    check_meaning(scores, layout)
    lower_is_better = bool(layout.lower_is_better)
    result = rank_test(-scores.values if lower_is_better else scores.values, alpha=thresholds.alpha)
    context = {"test": "rank", "lower_is_better": lower_is_better, "alpha": thresholds.alpha}
    return Comparison(result=result, arms=scores.arms, tables=[scores], context=context)
