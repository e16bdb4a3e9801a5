"""A paired hypothesis with its sensitivity analyses. Axes: R replicates, M arms, B baselines."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Annotated, Literal

import numpy as np
from pydantic import Field

from analysis.evidence.choices import Choices
from analysis.evidence.controls import controls, label_verdict, p_over_constant, result_of
from analysis.evidence.grid import NO_ROW, Rows
from analysis.evidence.models import NO_BETTER_THAN_CONSTANT, Entry, Model, Result, Status
from analysis.evidence.pool import Pool
from analysis.hooks import extensions
from analysis.inference.one_sided import OneSided
from analysis.inference.outcomes import Bracket, ahead, behind
from analysis.inference.paired import (
    Decision,
    PairedResult,
    Sides,
    decide_paired,
    gains_over,
    paired_test,
    toughest_baselines,
)
from analysis.inference.results import TIE, Array, Statistic, zero_if_tied
from analysis.inference.verdicts import at_most
from study.protocol.schema import Hypothesis

BELOW_CONSTANT = "no arm that wins is shown to beat a constant prediction"
BASELINE_DIVERGED = "the result rests on replicates in which every trial of a baseline diverged"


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
    beat_constant: bool = True
    new_domain: Result | None = None  # of a pool: the same gain, with the held-out domains as the sample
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
    alpha: float
    new_rows: bool
    new_domains: bool
    beat_constant: bool
    baseline_strategy: str | None = None  # None: the same as the arms'
    one_search: bool = False  # the arms share T trials
    zero: bool = False  # an arm whose trials all diverged scores zero

    @classmethod
    def of(cls, pool: Pool, asked: Hypothesis | Gain, arms: list[str], alpha: float) -> "Comparison":
        assert asked.baseline
        return cls(
            pool,
            "tested",
            arms,
            asked.baseline,
            asked.strategy,
            alpha,
            new_rows=asked.scope != "seeds",
            new_domains=asked.scope == "domains",
            beat_constant=asked.beat_constant,
        )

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

    def _baseline_runs(self, one: Choices) -> Rows:
        """[R, B]. `NO_ROW` stands for the constant predictor."""
        strategy, constant = self.baseline_strategy or self.strategy, np.full(len(one.constant), NO_ROW)
        return np.column_stack(
            [one.chosen(b, strategy) if b in self.trained else constant for b in self.baselines]
        )

    def _reference(self, one: Choices) -> Array:
        runs = zip(self.baselines, self._baseline_runs(one).T, strict=True)
        return np.column_stack([one.score(rows, zero=self.zero and b in self.trained) for b, rows in runs])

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

    def _outcomes(self, one: Choices) -> Array:
        """Diverging in every trial never counts as a win."""
        cap = self._reference(one).min(axis=1)
        return np.column_stack([one.score(rows, cap=cap, zero=self.zero) for rows in self._selected[one].T])

    @cached_property
    def outcomes(self) -> Array:
        """[R, M]."""
        return self.pool.mean(self._outcomes)

    @cached_property
    def _lost(self) -> np.ndarray:
        """[R, B]: where a baseline never trained."""
        never = np.zeros(len(self.pool.replicates), dtype=bool)
        return np.column_stack([self.pool.lost(b) if b in self.trained else never for b in self.baselines])

    def _brackets(self, runs: Callable[[Choices], Rows], outcomes: Callable[[Choices], Array]) -> Bracket:
        """[D, R, N], from each member's [R, N] runs and their outcomes."""

        def read(one: Choices) -> Bracket:
            if not self.new_rows:
                return Bracket.exact(outcomes(one))
            return Bracket.stack([*map(one.bracket, runs(one).T, outcomes(one).T)], axis=1)

        return self.pool.brackets(read)

    @cached_property
    def sides(self) -> Sides:
        arms = self._brackets(self._selected.__getitem__, self._outcomes)
        baselines = self._brackets(self._baseline_runs, self._reference)
        leading, conditions = ahead(arms, baselines, new_domains=self.new_domains), dict[str, OneSided]()
        if self._lost.any():
            earned = np.where(self._lost[:, None], np.minimum(leading.differences, 0), leading.differences)
            conditions[BASELINE_DIVERGED] = replace(leading, differences=earned)
        if self.beat_constant and self.trained == self.baselines:
            constant = self._brackets(
                lambda one: np.full((len(one.constant), 1), NO_ROW), lambda one: one.constant[:, None]
            )
            conditions[BELOW_CONSTANT] = ahead(arms, constant, new_domains=self.new_domains)
        return Sides(leading, behind(arms, baselines, new_domains=self.new_domains), conditions)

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
    def decision(self) -> Decision:
        found = decide_paired(self.sides, alpha=self.alpha, margin=self.choices.grid.analysis.margin_points)
        if self._lost.all(axis=0).any() and found.verdict != "not testable":
            reason = BASELINE_DIVERGED
            return replace(
                found, verdict="inconclusive", inconclusive_because=reason, negligible=False, winners=()
            )
        return found

    def in_full(self) -> PairedResult:
        margin = self.choices.grid.analysis.margin_points
        found = paired_test(self.gains, alpha=self.alpha, margin=margin, sides=self.sides)
        return replace(found, **vars(self.decision))

    @cached_property
    def winner(self) -> int:
        """The best mean among the arms on which support rests; without any, the best mean."""
        winners = self.decision.winners
        if self.best in winners or not winners:
            return self.best
        return max(winners, key=lambda m: self.means[m])

    def brief(self) -> Result:
        choices, best = self.choices, self.arms[self.best]
        decision = self.decision if self.standing == "tested" else None
        found = result_of(choices, self.strategy, self.standing, decision, self.means[self.best], self.alpha)
        found.best_arm, found.baseline = None if self.one_search else best, self.baseline
        found.inconclusive_because = decision.inconclusive_because if decision else None
        never_trained = bool(self._lost.all(axis=0).any())
        found.baseline_diverged = never_trained or found.inconclusive_because == BASELINE_DIVERGED
        replaced = self.pool.mean(lambda one: self._selected[one][:, self.best] == NO_ROW)
        found.stand_in = bool(replaced.any() or self._lost.any())
        if self.baselines[1:]:
            found.toughest = self.baselines[self.toughest[self.best]]
        if found.verdict == "supported" and not self.beat_constant:
            p = p_over_constant(self.pool, self.outcomes)[self.winner]
            if not at_most(p, choices.grid.analysis.alpha / 2):
                found.labels.append(NO_BETTER_THAN_CONSTANT)
        return found


def examine_gain(pool: Pool, entry: Gain) -> None:
    experiment, arms, tested = pool.first.grid.experiment, entry.arms, entry.standing == "tested"
    assert entry.alpha
    primary = replace(Comparison.of(pool, entry, arms, entry.alpha), standing=entry.standing)
    general, baselines = replace(primary, alpha=pool.first.grid.analysis.alpha), primary.trained
    entry.take(primary.brief())
    if entry.pooled and not primary.new_domains:
        entry.new_domain = replace(general, new_domains=True).brief()
    entry.winner, entry.constant = (
        arms[primary.winner if tested else primary.best],
        pool.mean(lambda one: one.constant).mean(),
    )
    entry.statistics = primary.in_full() if tested else Differences(**vars(primary.in_full()))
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
