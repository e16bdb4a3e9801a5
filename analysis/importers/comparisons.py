"""The tests on anyone's `Scores`, as `girm test` and the Python API both report them."""

from dataclasses import dataclass
from functools import partial
from typing import Any, Generic, TypeVar

import numpy as np

from analysis.importers.doubts import direction
from analysis.importers.scores import Scores, name_key
from analysis.inference import summaries
from analysis.inference.collapses import collapses
from analysis.inference.concordance import ConcordanceResult, concordance_test
from analysis.inference.correlation import CorrelationResult, correlation_test
from analysis.inference.paired import PairedResult, gains_over, paired_test, toughest_baselines
from analysis.inference.ranks import RankResult, rank_test
from analysis.inference.results import Array, Result
from analysis.inference.verdicts import MIN_REPLICATES, fewest_replicates
from study.errors import InputError

MAX_PAIRS = 100_000_000  # the concordance test holds every pair of arms in every replicate
MAX_SAMPLED_ARMS = 100  # with ties, the test across arms counts every pair in 100,000 orders
TABLES = ("the second table", "the first table", "arm")

R = TypeVar("R", bound=Result)


@dataclass(frozen=True)
class Comparison(Generic[R]):
    result: R
    arms: tuple[str, ...]
    context: dict[str, Any]
    """The JSON keys beside the result's own."""
    lines: list[str]
    """The first is the verdict."""
    tables: list[Scores]
    own_caveats: list[str]

    @property
    def caveats(self) -> list[str]:
        """The warnings that change what the verdict means."""
        read = [f"{table.source}: {caveat}" for table in self.tables for caveat in table.caveats]
        return [*read, *self.own_caveats]

    @property
    def warnings(self) -> list[str]:
        return [warning for table in self.tables for warning in table.warnings] + self.own_caveats

    def text(self) -> str:
        return "\n".join([self.lines[0], *(f"  caveat: {text}" for text in self.caveats), *self.lines[1:]])

    def to_json(self) -> dict[str, Any]:
        warned = {"warnings": self.warnings, "caveats": self.caveats}
        return {**self.result.to_json(), "arms": list(self.arms), **self.context, **warned}


def gains(scores: Scores, baselines: int, lower_is_better: bool) -> Array:
    """[R, M, B]: how much better each arm is than each of the first `baselines` columns."""
    values = -scores.values if lower_is_better else scores.values
    return gains_over(values[:, baselines:], values[:, :baselines])


def paired(
    scores: Scores, baselines: int, lower_is_better: bool, alpha: float, margin: float | None
) -> Comparison[PairedResult]:
    differences = gains(scores, baselines, lower_is_better)
    names, arms = scores.arms[:baselines], scores.arms[baselines:]
    used = margin or (0.02 if scores.fractions else 2.0)
    result = paired_test(differences, alpha=alpha, margin=used)
    toughest = [names[index] for index in toughest_baselines(differences)]
    in_points = scores.percent or (scores.values.min() >= 0 and 10 <= scores.values.max() <= 100)
    unit = " points" if in_points else ""
    lines = summaries.describe_paired(result, names, toughest, arms, alpha, used, unit)
    caveats = [] if lower_is_better else direction(scores)
    if lower_is_better:
        lines.insert(3, "Lower is better, so a gain is a fall in the score.")
    if margin is None and scores.fractions:
        lines.insert(3, f"Every score is within ±1, so they are read as fractions: the margin is {used:g}.")
    elif margin is None and not in_points and (result.negligible or result.verdict == "equivalent"):
        caveats.append(f"the margin of {used:g} is meant for percentage points; give your own by --margin")
    culprit = None
    if result.fragile:
        falls = np.max([collapses(layer, used) for layer in np.moveaxis(differences, 2, 0)], axis=0)
        row, arm = divmod(int(falls.argmax()), len(arms))
        culprit = arms[arm]
        lines.insert(1, f"The deepest collapse is that of {culprit}, in {scores.label(row)}.")
    context = {
        "test": "paired",
        "scope": "seeds",
        "baseline": names[0] if baselines == 1 else list(names),
        "toughest_baseline": toughest,
        "fragile_because_of": culprit,
        "lower_is_better": lower_is_better,
        "alpha": alpha,
        "margin": used,
    }
    return Comparison(
        result, arms, context, lines, [scores], caveats + summaries.size_warnings(result, alpha)
    )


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
        lines.append(
            summaries.mention_correlation("With the arms as a sample (--across-arms)", across, alpha)
        )
    caveats = summaries.size_warnings(result, alpha)
    return Comparison(result, scores.arms, context, lines, [scores, against], caveats)


def correlation(
    scores: Scores, against: Scores, alpha: float, margin: float | None, counts: Scores | None = None
) -> Comparison[CorrelationResult]:
    """`counts` has each arm's number of parameters, in one row or in several."""
    if len(scores.arms) > MAX_SAMPLED_ARMS:
        raise InputError(f"--across-arms takes at most {MAX_SAMPLED_ARMS} arms, not {len(scores.arms):,}")
    used = margin or 0.1
    test = partial(correlation_test, against.values, scores.values, alpha=alpha, margin=used, names=TABLES)
    result, fixed = test(), counts and test(parameter_counts=_sizes(counts, scores.arms))
    lines = summaries.describe_correlation(result, alpha, used)
    if fixed:
        lines.append(summaries.mention_correlation("With the parameter count held fixed", fixed, alpha))
    context = {
        "test": "correlation",
        "alpha": alpha,
        "margin": used,
        "fixed_count": fixed and fixed.to_json(),
    }
    caveats = summaries.size_warnings(result, alpha)
    return Comparison(result, scores.arms, context, lines, [scores, against], caveats)


def _sizes(counts: Scores, arms: tuple[str, ...]) -> Array:
    """[M]: each arm's geometric mean."""
    columns = dict(zip(map(name_key, counts.arms), counts.values.T, strict=True))
    for arm in arms:
        own = columns.get(name_key(arm), np.zeros(1))
        if not (np.isfinite(own) & (own > 0)).all():
            raise InputError(f"{counts.source}: expected a positive number of parameters for '{arm}'")
    return np.exp([np.log(columns[name_key(arm)]).mean() for arm in arms])


def ranks(scores: Scores, lower_is_better: bool, alpha: float) -> Comparison[RankResult]:
    if len(scores.arms) < 3:
        raise InputError(f"{scores.source}: --rank needs three arms or more; compare two by --baseline")
    result = rank_test(-scores.values if lower_is_better else scores.values, alpha=alpha)
    caveats = [] if lower_is_better else direction(scores)
    if result.replicates < MIN_REPLICATES:
        caveats.append(
            f"with fewer than {MIN_REPLICATES} replicates Friedman's p-value is only a rough guide"
        )
    needed = fewest_replicates(len(result.pairs), alpha=alpha)
    if needed and result.replicates < needed:
        caveats.append(
            f"no pair can be told apart: with {len(scores.arms)} arms that takes {needed} replicates"
        )
    context = {"test": "rank", "lower_is_better": lower_is_better, "alpha": alpha}
    lines = summaries.describe_ranks(result, scores.arms, alpha)
    return Comparison(result, scores.arms, context, lines, [scores], caveats)
