"""A paired hypothesis in one experiment, with its sensitivity analyses. Axes: R replicates, M arms."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Annotated, Literal

import numpy as np
from pydantic import Field

from analysis.evidence.choices import Choices
from analysis.evidence.controls import controls, label_verdict, p_over_constant, result_of
from analysis.evidence.grid import NO_ROW, Rows
from analysis.evidence.models import FRAGILE, NO_BETTER_THAN_CONSTANT, Entry, Model, Result, Status
from analysis.evidence.outline import Outline, outline
from analysis.hooks import extensions
from analysis.inference.paired import PairedResult, p_support, paired_test
from analysis.inference.results import TIE, Array, zero_if_tied
from analysis.inference.verdicts import at_most


class Differences(Model):
    """The fields of the test that may be shown without a verdict."""

    replicates: int
    best_mechanism_index: int
    best_mean: float
    leave_one_out_mean: float
    mean_difference: tuple[float, ...]
    median_difference: tuple[float, ...]
    wins_ties_losses: tuple[tuple[int, int, int], ...]


class GainMatrices(Model):
    replicates: list[int]
    baseline: list[float]  # [R]
    outcomes: list[list[float]]  # [R, M]
    differences: list[list[float]]


class Gain(Entry):
    test: Literal["paired"]
    baseline: str
    statistics: Annotated[PairedResult | Differences | None, Field(union_mode="left_to_right")]
    matrices: GainMatrices = GainMatrices(replicates=[], baseline=[], outcomes=[], differences=[])


@dataclass(frozen=True)
class Comparison:
    """The best of some arms against a baseline. Each sensitivity analysis changes one field."""

    choices: Choices
    standing: Status
    arms: list[str]
    baseline: str
    strategy: str
    baseline_strategy: str | None = None  # None: the same as the arms'
    one_search: bool = False  # the arms share T trials
    zero: bool = False  # an arm whose trials all diverged scores zero
    primary: bool = False

    @cached_property
    def reference(self) -> Array:
        """[R]: the baseline's outcomes."""
        return self.choices.outcomes(self.baseline, self.baseline_strategy or self.strategy, zero=self.zero)

    @cached_property
    def selected(self) -> dict[str, Rows]:
        if self.one_search:
            return {self.arms[0]: self.choices.across_arms(self.arms, self.strategy)}
        return {arm: self.choices.chosen(arm, self.strategy) for arm in self.arms}

    @cached_property
    def outcomes(self) -> Array:
        """[R, M]. Diverging in every trial never counts as a win."""
        scores = (
            self.choices.score(rows, cap=self.reference, zero=self.zero) for rows in self.selected.values()
        )
        return np.column_stack(list(scores))

    @property
    def baseline_diverged(self) -> bool:
        """Whether the verdict rests on replicates in which the baseline never trained.

        Support does unless it holds with no gain counted in them, and any verdict does if they are all.
        """
        lost = self.choices.chosen(self.baseline, self.strategy) == NO_ROW
        if lost.all() or not lost.any() or self.result.verdict != "supported":
            return bool(lost.all())
        earned = np.where(lost[:, None], np.minimum(self.differences, 0), self.differences)
        return not at_most(p_support(earned), self.choices.grid.analysis.alpha / 2)

    @cached_property
    def differences(self) -> Array:
        return zero_if_tied(self.outcomes - self.reference[:, None])

    @cached_property
    def means(self) -> Array:
        return zero_if_tied(self.differences.mean(axis=0))

    @property
    def best(self) -> int:
        """The arm with the best mean; of equals, the first declared."""
        return int(np.argmax(self.means > self.means.max() - TIE))

    @cached_property
    def full(self) -> PairedResult:
        analysis = self.choices.grid.analysis
        return paired_test(self.differences, alpha=analysis.alpha, margin=analysis.margin_points)

    @cached_property
    def result(self) -> PairedResult | Outline:
        analysis = self.choices.grid.analysis
        if self.primary:
            return self.full
        return outline(self.differences, alpha=analysis.alpha, margin=analysis.margin_points)

    @cached_property
    def winner(self) -> int:
        """The best mean among the arms whose gain is significant; without any, the best mean."""
        level = self.choices.grid.analysis.alpha / 2
        significant = [m for m, p in enumerate(self.result.p_greater_holm) if at_most(p, level)]
        if self.best in significant or not significant:
            return self.best
        return max(significant, key=lambda m: self.means[m])

    def brief(self) -> Result:
        choices, best = self.choices, self.arms[self.best]
        found = result_of(choices, self.strategy, self.standing, self.result, self.means[self.best])
        found.best_arm, found.baseline = None if self.one_search else best, self.baseline
        found.baseline_diverged = self.baseline_diverged
        found.stand_in = bool(
            (self.selected[best] == NO_ROW).any() or choices.grid.all_diverged(self.baseline)
        )
        # A strategy can win by selecting a model that predicts nothing.
        if found.verdict == "supported":
            useful = at_most(
                p_over_constant(choices, self.outcomes)[self.winner], choices.grid.analysis.alpha / 2
            )
            found.labels = [FRAGILE] * bool(self.result.fragile) + found.labels
            found.labels += [] if useful else [NO_BETTER_THAN_CONSTANT]
        return found


def examine_gain(choices: Choices, entry: Gain) -> None:
    experiment, arms, baseline = choices.grid.experiment, entry.arms, entry.baseline
    general = Comparison(choices, entry.standing, arms, baseline, entry.strategy)
    primary, tested = replace(general, primary=True), entry.standing == "tested"
    entry.take(primary.brief())
    entry.winner = arms[primary.winner if tested else primary.best]
    entry.statistics = primary.full if tested else Differences(**vars(primary.full))
    entry.matrices = GainMatrices(
        replicates=choices.grid.replicates,
        baseline=primary.reference.tolist(),
        outcomes=primary.outcomes.tolist(),
        differences=primary.differences.tolist(),
    )
    entry.strategies = {
        name: (primary if name == entry.strategy else replace(general, strategy=name)).brief()
        for name in choices.strategies([*arms, baseline], variants=True)
    }
    secondary = [a.name for a in experiment.arms if a.role == "secondary" and a.name not in (*arms, baseline)]
    entry.sensitivity = _briefs(_sensitivities(general))
    entry.secondary_arms = _briefs((name, replace(general, arms=[name])) for name in secondary)
    penalised = controls(choices, entry, [baseline]) if experiment.arm(baseline).mechanism else {}
    entry.controls = penalised | controls(choices, entry, arms)
    # Support rests on the winner and the baseline. Any other verdict is a claim about every arm.
    label_verdict(entry, [entry.winner, baseline] if entry.verdict == "supported" else list(entry.controls))


def _briefs(comparisons: Iterator[tuple[str, Comparison]]) -> dict[str, Result]:
    """Without those whose strategy cannot choose for an arm."""
    return {
        name: one.brief()
        for name, one in comparisons
        if one.strategy in one.choices.strategies([*one.arms, one.baseline], variants=True)
    }


def _sensitivities(general: Comparison) -> Iterator[tuple[str, Comparison]]:
    for extension in extensions():
        yield from extension.comparisons(general)
    if len(general.arms) > 1:
        yield "equal_budget", replace(general, one_search=True)
    # Only accuracy is known to have zero as its worst value.
    lost = any(map(general.choices.grid.all_diverged, (*general.arms, general.baseline)))
    if lost and general.choices.measure.name == "accuracy":
        yield "diverged_as_zero", replace(general, zero=True)
