"""The best of some arms against their baselines. Axes: R replicates, M arms, B baselines, D domains."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from analysis.evidence.case import add_test, untested
from analysis.evidence.choices import Choices
from analysis.evidence.constant import against_constant
from analysis.evidence.grid import NO_ROW, Rows
from analysis.evidence.models import Result, Status
from analysis.evidence.pool import Pool
from analysis.inference.one_sided import OneSided
from analysis.inference.outcomes import Bracket, ahead, behind
from analysis.inference.paired import (
    Decision,
    PairedResult,
    Sides,
    decide_paired,
    describe_decision,
    first_best,
    gains_over,
    toughest_baselines,
)
from analysis.inference.results import Array, zero_if_tied
from study.protocol.schema import Hypothesis

BELOW_CONSTANT = "no arm that wins is shown to beat a constant prediction"
BASELINE_DIVERGED = "the result rests on replicates in which every trial of a baseline diverged"


@dataclass(frozen=True, kw_only=True)
class Comparison:
    """A paired test with all its settings. Each sensitivity analysis changes one of them."""

    pool: Pool
    arms: list[str]
    baseline: str | list[str]
    strategy: str
    alpha: float
    new_rows: bool
    new_domains: bool
    beat_constant: bool
    standing: Status = "tested"
    baseline_strategy: str | None = None  # None: the same as the arms'
    one_search: bool = False  # the arms share the trials of one search
    diverged_as_zero: bool = False  # an arm whose trials all diverged scores zero

    @classmethod
    def of(cls, pool: Pool, hypothesis: Hypothesis, arms: list[str], alpha: float) -> "Comparison":
        assert hypothesis.baseline
        return cls(
            pool=pool,
            arms=arms,
            baseline=hypothesis.baseline,
            strategy=hypothesis.strategy,
            alpha=alpha,
            new_rows=hypothesis.scope != "seeds",
            new_domains=hypothesis.scope == "domains",
            beat_constant=hypothesis.beat_constant,
        )

    @property
    def choices(self) -> Choices:
        return self.pool.first

    @property
    def baselines(self) -> list[str]:
        return [self.baseline] if isinstance(self.baseline, str) else self.baseline

    @property
    def trained(self) -> list[str]:
        """The baselines that are arms, which the constant predictor is not."""
        return [name for name in self.baselines if not self.choices.grid.experiment.is_constant(name)]

    def _baseline_runs(self, member: Choices) -> Rows:
        """[R, B]. `NO_ROW` stands for the constant predictor."""
        strategy = self.baseline_strategy or self.strategy
        return np.column_stack([member.chosen_or_constant(name, strategy) for name in self.baselines])

    def _baseline_outcomes(self, member: Choices) -> Array:
        columns = [
            member.score(rows, zero=self.diverged_as_zero and name in self.trained)
            for name, rows in zip(self.baselines, self._baseline_runs(member).T, strict=True)
        ]
        return np.column_stack(columns)

    @cached_property
    def baseline_outcomes(self) -> Array:
        """[R, B]."""
        return self.pool.mean(self._baseline_outcomes)

    @cached_property
    def _selected(self) -> dict[Choices, Rows]:
        """Each experiment's [R, M] selected runs."""
        found = {}
        for member in self.pool.members:
            if self.one_search:
                found[member] = member.across_arms(self.arms, self.strategy)[:, None]
            else:
                found[member] = np.column_stack([member.chosen(arm, self.strategy) for arm in self.arms])
        return found

    def _outcomes(self, member: Choices) -> Array:
        cap = self._baseline_outcomes(member).min(axis=1)  # diverging in every trial never counts as a win
        runs = self._selected[member].T
        return np.column_stack([member.score(rows, cap=cap, zero=self.diverged_as_zero) for rows in runs])

    @cached_property
    def outcomes(self) -> Array:
        """[R, M]."""
        return self.pool.mean(self._outcomes)

    @cached_property
    def _baseline_diverged(self) -> np.ndarray:
        """[R, B]: whether every trial of a baseline diverged."""
        never = np.zeros(len(self.pool.replicates), dtype=bool)
        columns = [self.pool.diverged(name) if name in self.trained else never for name in self.baselines]
        return np.column_stack(columns)

    @property
    def _baseline_never_trained(self) -> bool:
        return bool(self._baseline_diverged.all(axis=0).any())

    def _brackets(self, runs: Callable[[Choices], Rows], outcomes: Callable[[Choices], Array]) -> Bracket:
        """[D, R, N], from each member's [R, N] runs and their outcomes."""

        def read(member: Choices) -> Bracket:
            if not self.new_rows:
                return Bracket.exact(outcomes(member))
            return Bracket.stack(list(map(member.bracket, runs(member).T, outcomes(member).T)), axis=1)

        return self.pool.brackets(read)

    @cached_property
    def sides(self) -> Sides:
        arms = self._brackets(lambda member: self._selected[member], self._outcomes)
        baselines = self._brackets(self._baseline_runs, self._baseline_outcomes)
        leading = ahead(arms, baselines, new_domains=self.new_domains)
        conditions: dict[str, OneSided] = {}
        if self._baseline_diverged.any():
            gains = leading.differences
            earned = np.where(self._baseline_diverged[:, None], np.minimum(gains, 0), gains)
            conditions[BASELINE_DIVERGED] = replace(leading, differences=earned)
        if self.beat_constant and self.trained == self.baselines:
            constant = self._brackets(
                lambda member: np.full((len(member.constant), 1), NO_ROW),
                lambda member: member.constant[:, None],
            )
            conditions[BELOW_CONSTANT] = ahead(arms, constant, new_domains=self.new_domains)
        return Sides(leading, behind(arms, baselines, new_domains=self.new_domains), conditions)

    @cached_property
    def gains(self) -> Array:
        """[R, M, B]."""
        return zero_if_tied(gains_over(self.outcomes, self.baseline_outcomes))

    @cached_property
    def toughest(self) -> tuple[int, ...]:
        return toughest_baselines(self.gains)

    @cached_property
    def differences(self) -> Array:
        """[R, M]: each arm's gains over its toughest baseline."""
        return np.column_stack([self.gains[:, arm, baseline] for arm, baseline in enumerate(self.toughest)])

    @cached_property
    def means(self) -> Array:
        return zero_if_tied(self.differences.mean(axis=0))

    @property
    def best(self) -> int:
        """The arm with the best mean; of equals, the first declared."""
        return int(first_best(self.means))

    @cached_property
    def decision(self) -> Decision:
        found = decide_paired(self.sides, alpha=self.alpha, margin=self.choices.grid.analysis.margin_points)
        if self._baseline_never_trained and found.verdict != "not testable":
            reason = BASELINE_DIVERGED
            return replace(
                found, verdict="inconclusive", inconclusive_because=reason, negligible=False, winners=()
            )
        return found

    @cached_property
    def winner(self) -> int:
        """The best mean among the arms on which support rests; without any, the best mean."""
        winners = self.decision.winners
        if self.best in winners or not winners:
            return self.best
        return max(winners, key=lambda arm: self.means[arm])

    def in_full(self) -> PairedResult:
        return describe_decision(self.decision, self.gains, self.sides, alpha=self.alpha)

    def brief(self) -> Result:
        found = untested(self.choices, self.strategy, self.standing, self.means[self.best])
        found.best_arm = None if self.one_search else self.arms[self.best]
        found.baseline = self.baseline
        found.inconclusive_because = None
        if self.standing == "tested":
            add_test(found, self.decision, self.alpha)
            found.inconclusive_because = self.decision.inconclusive_because
        rests_on_divergence = found.inconclusive_because == BASELINE_DIVERGED
        found.baseline_diverged = self._baseline_never_trained or rests_on_divergence
        best_diverged = self.pool.mean(lambda member: self._selected[member][:, self.best] == NO_ROW)
        found.stand_in = bool(best_diverged.any() or self._baseline_diverged.any())
        if len(self.baselines) > 1:
            found.toughest = self.baselines[self.toughest[self.best]]
        if found.verdict == "supported" and not (self.beat_constant or self.choices.grid.experiment.script):
            found.labels += against_constant(self.pool, self.outcomes, tested=True)[self.winner].labels
        return found
