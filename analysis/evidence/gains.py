"""A paired hypothesis with its sensitivity analyses. Axes: R replicates, M arms, B baselines."""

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
from analysis.evidence.pool import Pool
from analysis.hooks import extensions
from analysis.inference.paired import PairedResult, gains_over, p_support, paired_test, toughest_baselines
from analysis.inference.results import TIE, Array, Statistic, zero_if_tied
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
    """Of several baselines, `baseline` is the best arm's toughest. An arm's differences are from its own."""

    replicates: list[int]
    baseline: list[float]  # [R]
    baselines: dict[str, list[float]] = Field(default={})  # each one's, if there are several
    outcomes: list[list[float]]  # [R, M]
    differences: list[list[float]]


class Gain(Entry):
    test: Literal["paired"]
    constant: Statistic = np.nan  # the constant predictor's mean outcome
    against: list[str] = Field(default=[])  # each arm's toughest baseline, if there are several
    statistics: Annotated[PairedResult | Differences | None, Field(union_mode="left_to_right")]
    matrices: GainMatrices = GainMatrices(replicates=[], baseline=[], outcomes=[], differences=[])


@dataclass(frozen=True)
class Comparison:
    """The best of some arms against a baseline. Each sensitivity analysis changes one field."""

    pool: Pool
    standing: Status
    arms: list[str]
    baseline: str | list[str]
    strategy: str
    baseline_strategy: str | None = None  # None: the same as the arms'
    one_search: bool = False  # the arms share T trials
    zero: bool = False  # an arm whose trials all diverged scores zero
    primary: bool = False

    @property
    def choices(self) -> Choices:
        return self.pool.first

    @property
    def baselines(self) -> list[str]:
        return [self.baseline] if isinstance(self.baseline, str) else self.baseline

    @property
    def trained(self) -> list[str]:
        """The baselines that are arms."""
        return [name for name in self.baselines if not self.choices.grid.experiment.is_constant(name)]

    def _reference(self, one: Choices) -> Array:
        strategy = self.baseline_strategy or self.strategy
        own = {name: one.outcomes(name, strategy, zero=self.zero) for name in self.trained}
        return np.column_stack([own.get(name, one.constant) for name in self.baselines])

    @cached_property
    def reference(self) -> Array:
        """[R, B]: the baselines' outcomes."""
        return self.pool.mean(self._reference)

    @cached_property
    def _selected(self) -> dict[Choices, Rows]:
        """Each experiment's [R, M] runs."""
        if self.one_search:
            return {one: one.across_arms(self.arms, self.strategy)[:, None] for one in self.pool.members}
        return {
            one: np.column_stack([one.chosen(a, self.strategy) for a in self.arms])
            for one in self.pool.members
        }

    @cached_property
    def outcomes(self) -> Array:
        """[R, M]. Diverging in every trial never counts as a win."""

        def scores(one: Choices) -> Array:
            cap = self._reference(one).min(axis=1)
            return np.column_stack(
                [one.score(rows, cap=cap, zero=self.zero) for rows in self._selected[one].T]
            )

        return self.pool.mean(scores)

    @cached_property
    def _lost(self) -> np.ndarray:
        """[R, B]: where a baseline never trained."""
        never = np.zeros(len(self.pool.replicates), dtype=bool)
        return np.column_stack([self.pool.lost(b) if b in self.trained else never for b in self.baselines])

    @property
    def baseline_diverged(self) -> bool:
        """Whether the verdict rests on replicates in which a baseline never trained.

        Support does unless it holds with no gain counted in them, and any verdict does if they are all.
        """
        if (always := bool(self._lost.all(axis=0).any())) or not self._lost.any():
            return always
        earned = np.where(self._lost[:, None], np.minimum(self.gains, 0), self.gains)
        level = self.choices.grid.analysis.alpha / 2
        return self.result.verdict == "supported" and not at_most(p_support(earned), level)

    @cached_property
    def gains(self) -> Array:
        """[R, M, B]."""
        return zero_if_tied(gains_over(self.outcomes, self.reference))

    @cached_property
    def toughest(self) -> tuple[int, ...]:
        return toughest_baselines(self.gains)

    @cached_property
    def differences(self) -> Array:
        """[R, M]: each arm's gains over its toughest baseline."""
        return np.column_stack([self.gains[:, m, b] for m, b in enumerate(self.toughest)])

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
        return paired_test(self.gains, alpha=analysis.alpha, margin=analysis.margin_points)

    @cached_property
    def result(self) -> PairedResult | Outline:
        analysis = self.choices.grid.analysis
        if self.primary or self.baselines[1:]:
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
        replaced = self.pool.mean(lambda one: self._selected[one][:, self.best] == NO_ROW)
        found.stand_in = bool(replaced.any() or self._lost.any())
        if self.baselines[1:]:
            found.toughest = self.baselines[self.toughest[self.best]]
        # A strategy can win by selecting a model that predicts nothing.
        if found.verdict == "supported":
            useful = at_most(
                p_over_constant(self.pool, self.outcomes)[self.winner], choices.grid.analysis.alpha / 2
            )
            found.labels = [FRAGILE] * bool(self.result.fragile) + found.labels
            found.labels += [] if useful else [NO_BETTER_THAN_CONSTANT]
        return found


def examine_gain(pool: Pool, entry: Gain) -> None:
    assert entry.baseline
    experiment, arms, tested = pool.first.grid.experiment, entry.arms, entry.standing == "tested"
    general = Comparison(pool, entry.standing, arms, entry.baseline, entry.strategy)
    primary, baselines = replace(general, primary=True), general.trained
    entry.take(primary.brief())
    entry.winner, entry.constant = (
        arms[primary.winner if tested else primary.best],
        pool.mean(lambda one: one.constant).mean(),
    )
    entry.statistics = primary.full if tested else Differences(**vars(primary.full))
    entry.matrices = GainMatrices(
        replicates=pool.replicates,
        baseline=primary.reference[:, primary.toughest[primary.best]].tolist(),
        outcomes=primary.outcomes.tolist(),
        differences=primary.differences.tolist(),
    )
    if entry.baselines[1:]:
        entry.against = [entry.baselines[b] for b in primary.toughest]
        entry.matrices.baselines = dict(zip(entry.baselines, primary.reference.T.tolist(), strict=True))
    entry.strategies = _briefs(
        (name, primary if name == entry.strategy else replace(general, strategy=name))
        for name in pool.first.strategies([], variants=True)
    )
    secondary = [
        a.name for a in experiment.arms if a.role == "secondary" and a.name not in (*arms, *baselines)
    ]
    entry.sensitivity = _briefs(_sensitivities(general))
    entry.secondary_arms = _briefs((name, replace(general, arms=[name])) for name in secondary)
    for name in (name for name in baselines if experiment.arm(name).mechanism):
        entry.controls = entry.controls | controls(pool, entry, [name])
    entry.controls = entry.controls | controls(pool, entry, arms)
    # Support rests on the winner and the baselines. Any other verdict is a claim about every arm.
    label_verdict(entry, [entry.winner, *baselines] if entry.verdict == "supported" else list(entry.controls))


def _briefs(comparisons: Iterator[tuple[str, Comparison]]) -> dict[str, Result]:
    """Without those whose strategy cannot choose for an arm."""
    return {
        name: one.brief()
        for name, one in comparisons
        if one.strategy in one.choices.strategies([*one.arms, *one.trained], variants=True)
    }


def _sensitivities(general: Comparison) -> Iterator[tuple[str, Comparison]]:
    for extension in extensions():
        yield from extension.comparisons(general)
    if len(general.arms) > 1:
        yield "equal_budget", replace(general, one_search=True)
    # Only accuracy is known to have zero as its worst value.
    lost = any(general.pool.lost(arm).any() for arm in (*general.arms, *general.trained))
    if lost and general.choices.measure.name == "accuracy":
        yield "diverged_as_zero", replace(general, zero=True)
