"""The tests on anyone's `Scores`, as `girm test` and the Python API both report them."""

from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, Generic, TypeVar

import numpy as np

from analysis.importers.names import FOLD, doubtful_direction, may_be_share, says
from analysis.importers.scores import Layout, Scores
from analysis.inference import summaries
from analysis.inference.collapses import collapses
from analysis.inference.concordance import ConcordanceResult, concordance_test
from analysis.inference.correlation import CorrelationResult, correlation_test
from analysis.inference.paired import PairedResult, Sides, gains_over, paired_test, toughest_baselines
from analysis.inference.ranks import RankResult, rank_test
from analysis.inference.results import Array
from study.errors import InputError

MAX_PAIRS = 100_000_000  # the concordance test holds every pair of arms in every replicate
MAX_SAMPLED_ARMS = 100  # with ties, the test across arms counts every pair in 100,000 orders
TABLES = ("the second table", "the first table", "arm")

R = TypeVar("R", bound=PairedResult | RankResult | ConcordanceResult | CorrelationResult)


@dataclass(frozen=True)
class Comparison(Generic[R]):
    result: R
    arms: tuple[str, ...]
    context: dict[str, Any]  # the JSON keys beside the result's own
    lines: list[str]  # the first is the verdict
    tables: list[Scores]

    @property
    def caveats(self) -> list[str]:
        """The warnings that change what the verdict means."""
        read = [f"{table.source}: {caveat}" for table in self.tables for caveat in table.caveats]
        return [*read, *summaries.size_warnings(self.result, self.context["alpha"])]

    def text(self) -> str:
        caveats = (f"  caveat: {text}" for text in self.caveats)
        read = (f"  {line}" for table in self.tables for line in table.describe())
        return "\n".join([self.lines[0], *caveats, *self.lines[1:], "", "Read:", *read])

    def to_json(self) -> dict[str, Any]:
        notes = [note for table in self.tables for note in table.notes]
        read = [line for table in self.tables for line in table.describe()]
        said = {"read": read, "warnings": notes + self.caveats, "caveats": self.caveats}
        return {**self.result.to_json(), "arms": list(self.arms), **self.context, **said}


def gains(scores: Scores, layout: Layout) -> Array:
    """[R, M, B]: how much better each arm is than each baseline."""
    values = -scores.values if layout.lower_is_better else scores.values
    return gains_over(values[:, len(layout.baselines) :], values[:, : len(layout.baselines)])


def check_meaning(scores: Scores, layout: Layout) -> None:
    """Asks which way the scores count, and whether the replicates overlap, where names leave a doubt."""
    name = doubtful_direction(scores.measure, scores.arms, [Path(scores.source).stem, *scores.captions])
    are_ranks = np.allclose(scores.values.sum(axis=1), sum(range(len(scores.arms) + 1)))
    if (name or are_ranks) and layout.lower_is_better is None and not layout.against:
        way = "give --lower-is-better or --higher-is-better, or --ignore a column that is no arm"
        raise InputError(f"{scores.source}: because of '{name or 'ranks'}', {way}")
    if layout.folds is None and any(says(FOLD, n) for n in (*scores.by, scores.frame.index[0])):
        way = "--folds K, where each tests on 1/K of the rows, or " if layout.baselines else ""
        raise InputError(
            f"{scores.source}: replicates such as '{scores.label(0)}' may be folds, which overlap in their "
            f"training rows. Give {way}--folds 0 to take them as independent"
        )


def _usual_margin(scores: Scores, layout: Layout) -> float:
    """2 for percentage points, 0.02 for fractions, and 0 for scores in a unit of their own."""
    low, high = scores.values.min(), scores.values.max()
    is_share = not layout.lower_is_better and may_be_share(scores.measure)
    if scores.percent or (is_share and low >= 0 and 10 <= high <= 100):
        return 2.0
    return 0.02 if is_share and low >= -1 and high <= 1 else 0.0


def paired(scores: Scores, layout: Layout, alpha: float, margin: float | None) -> Comparison[PairedResult]:
    check_meaning(scores, layout)
    differences, usual = gains(scores, layout), _usual_margin(scores, layout)
    baselines, arms = scores.arms[: len(layout.baselines)], scores.arms[len(layout.baselines) :]
    used, sides = margin or usual, Sides.of(differences, layout.folds or 0)
    result = paired_test(differences, alpha=alpha, margin=used, sides=sides, max_t=not layout.folds)
    toughest = [baselines[index] for index in toughest_baselines(differences)]
    reading = summaries.Reading(used, usual == 2, bool(layout.lower_is_better), layout.folds or 0)
    lines = summaries.describe_paired(result, baselines, toughest, arms, alpha, reading)
    culprit = None
    if result.fragile:
        falls = np.max([collapses(layer, used) for layer in np.moveaxis(differences, 2, 0)], axis=0)
        row, arm = divmod(int(falls.argmax()), len(arms))
        culprit = arms[arm]
        lines.insert(1, f"The deepest collapse is that of {culprit}, in {scores.label(row)}.")
    context = {
        "test": "paired",
        "scope": "seeds",
        "baseline": list(baselines) if baselines[1:] else baselines[0],
        "toughest_baseline": toughest,
        "fragile_because_of": culprit,
        "lower_is_better": bool(layout.lower_is_better),
        "folds": layout.folds or 0,
        "alpha": alpha,
        "margin": used or None,
    }
    return Comparison(result, arms, context, lines, [scores])


def concordance(
    scores: Scores, against: Scores, alpha: float, margin: float | None
) -> Comparison[ConcordanceResult]:
    replicates, arms = scores.values.shape
    if replicates * arms * (arms - 1) // 2 > MAX_PAIRS:
        raise InputError(f"{replicates:,} replicates of {arms} arms are too many for the concordance test")
    used = margin or 0.1
    result = concordance_test(against.values, scores.values, alpha=alpha, margin=used, names=TABLES)
    lines = summaries.describe_concordance(result, scores.arms, alpha, used)
    context: dict[str, Any] = {"test": "concordance", "alpha": alpha, "margin": used, "across_arms": None}
    if arms <= MAX_SAMPLED_ARMS:
        across = correlation(scores, against, alpha, margin).result
        context["across_arms"] = across.to_json()
        lines.append(summaries.mention_correlation("As a sample of arms (--across-arms)", across, alpha))
    return Comparison(result, scores.arms, context, lines, [scores, against])


def correlation(
    scores: Scores, against: Scores, alpha: float, margin: float | None, counts: Array | None = None
) -> Comparison[CorrelationResult]:
    """`counts` has each arm's number of parameters."""
    if len(scores.arms) > MAX_SAMPLED_ARMS:
        raise InputError(f"--across-arms takes at most {MAX_SAMPLED_ARMS} arms, not {len(scores.arms):,}")
    used = margin or 0.1
    test = partial(correlation_test, against.values, scores.values, alpha=alpha, margin=used, names=TABLES)
    result, fixed = test(), None if counts is None else test(parameter_counts=counts)
    lines = summaries.describe_correlation(result, alpha, used)
    if fixed:
        lines.append(summaries.mention_correlation("With the parameter count held fixed", fixed, alpha))
    context = {"test": "correlation", "alpha": alpha, "margin": used}
    context["fixed_count"] = fixed and fixed.to_json()
    return Comparison(result, scores.arms, context, lines, [scores, against])


def ranks(scores: Scores, layout: Layout, alpha: float) -> Comparison[RankResult]:
    if len(scores.arms) < 3:
        raise InputError(f"{scores.source}: --rank needs three arms or more; compare two by --baseline")
    check_meaning(scores, layout)
    lower_is_better = bool(layout.lower_is_better)
    result = rank_test(-scores.values if lower_is_better else scores.values, alpha=alpha)
    context = {"test": "rank", "lower_is_better": lower_is_better, "alpha": alpha}
    lines = summaries.describe_ranks(result, scores.arms, alpha, lower_is_better)
    return Comparison(result, scores.arms, context, lines, [scores])
