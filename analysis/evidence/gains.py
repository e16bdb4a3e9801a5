"""A paired hypothesis (H1, H1′ or a user's own) in one experiment, with its sensitivity analyses."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from analysis.evidence.choices import Choices
from analysis.evidence.grid import NO_ROW, Rows
from analysis.evidence.outline import Outline, outline
from analysis.evidence.plain import Json
from analysis.evidence.status import NO_BETTER_THAN_CONSTANT, Status, inference
from analysis.inference.paired import PairedResult, p_support, paired_test
from analysis.inference.results import TIE, Array, zero_if_tied
from analysis.inference.verdicts import at_most
from analysis.invariance.controls import caveats, controls, p_over_constant
from study.protocol.schema import ERM, IRM, Hypothesis
from study.selection.rules import STRATEGIES, VARIANTS

# What a result may show without a verdict.
DESCRIPTIVE = ("replicates", "best_mechanism_index", "best_mean", "leave_one_out_mean")
DESCRIPTIVE_BY_ARM = ("mean_difference", "median_difference", "wins_ties_losses")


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
        score, selected = self.choices.score, self.selected.items()
        return np.column_stack([score(a, rows, cap=self.reference, zero=self.zero) for a, rows in selected])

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

    def brief(self) -> Json:
        best = None if self.one_search else self.arms[self.best]
        entry, grid = inference(self.result, self.standing, self.strategy), self.choices.grid
        # Above all without its guard, S3 can win by selecting a model that predicts nothing.
        if entry["verdict"] == "supported":
            p = p_over_constant(self.outcomes - grid.constant(self.arms[0])[:, None])[self.winner]
            entry["labels"] += [] if at_most(p, grid.analysis.alpha / 2) else [NO_BETTER_THAN_CONSTANT]
        return {
            **entry,
            "estimate": self.means[self.best],
            "best_arm": best,
            "baseline": self.baseline,
            "baseline_diverged": self.baseline_diverged,
            "stand_in": bool(
                (self.selected[self.arms[self.best]] == NO_ROW).any()
                or self.choices.all_diverged(self.baseline)
            ),
        }


def examine_gain(choices: Choices, hypothesis: Hypothesis, arms: list[str], standing: Status) -> Json:
    assert hypothesis.baseline is not None
    grid, tested = choices.grid, standing == "tested"
    general = Comparison(choices, standing, arms, hypothesis.baseline, hypothesis.strategy)
    primary = replace(general, primary=True)
    entry, statistics = primary.brief(), primary.full.to_json()
    winner = arms[primary.winner if tested else primary.best]
    report = controls(choices, arms, hypothesis.strategy, tested=tested)
    if grid.experiment.arm(hypothesis.baseline).mechanism:
        report = controls(choices, [hypothesis.baseline], hypothesis.strategy, tested=tested) | report
    # Support rests on the winner and the baseline. Any other verdict is a claim about every arm.
    bearing = [winner, hypothesis.baseline] if entry["verdict"] == "supported" else report
    raised = caveats(report, [arm for arm in report if arm in bearing], winner)
    secondary = [a.name for a in grid.experiment.arms if a.role == "secondary"]
    return entry | {
        "labels": list(dict.fromkeys([*entry["labels"], *raised])),
        "labelled_arms": raised,
        "winner": winner,
        "statistics": statistics if tested else {k: statistics[k] for k in DESCRIPTIVE + DESCRIPTIVE_BY_ARM},
        "matrices": {
            "replicates": grid.replicates,
            "baseline": primary.reference,
            "outcomes": primary.outcomes,
            "differences": primary.differences,
        },
        "strategies": {
            name: (primary if name == hypothesis.strategy else replace(general, strategy=name)).brief()
            for name in STRATEGIES + VARIANTS
        },
        "sensitivity": {name: comparison.brief() for name, comparison in _sensitivities(general)},
        "secondary_arms": {
            name: replace(general, arms=[name]).brief()
            for name in secondary
            if name not in (*arms, hypothesis.baseline)
        },
        "controls": report,
    }


def _sensitivities(general: Comparison) -> Iterator[tuple[str, Comparison]]:
    choices, grid = general.choices, general.choices.grid
    irm = grid.find(method="girm", mechanism=IRM)
    scalar, tuned = grid.find(method="girm", mechanism="irmv1"), grid.find(method="erm-tuned")
    if irm and general.baseline == irm.name and scalar and scalar.name not in general.arms:
        yield "against_irmv1", replace(general, baseline=scalar.name)
    if len(general.arms) > 1:
        yield "equal_budget", replace(general, one_search=True)
    if general.baseline == ERM:
        if general.strategy != "S2":
            yield "against_erm_by_S2", replace(general, baseline_strategy="S2")
        if tuned and tuned.name not in general.arms:
            yield "against_tuned_erm", replace(general, baseline=tuned.name)
        if irm and irm.name in general.arms and len(general.arms) > 1:
            yield "without_A1", replace(general, arms=[arm for arm in general.arms if arm != irm.name])
    # A risk has no worst value for a diverged arm to take.
    if grid.measure == "accuracy" and any(map(choices.all_diverged, (*general.arms, general.baseline))):
        yield "diverged_as_zero", replace(general, zero=True)
