"""The paired test: does the best of some arms beat a baseline? Axes: R replicates, M arms."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Annotated, ClassVar, Literal

import numpy as np
from pydantic import Field

from analysis.evidence.case import Case
from analysis.evidence.comparison import Comparison
from analysis.evidence.controls import controls, label_verdict
from analysis.evidence.models import Control, Entry, Model, Result
from analysis.evidence.supplements import every_strategy, supplements
from analysis.inference.paired import PairedResult
from analysis.inference.results import Statistic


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
    """Each arm's differences are from its own toughest baseline. `baseline` holds that of the best arm."""

    replicates: list[int]
    baseline: list[float]  # [R]
    baselines: dict[str, list[float]] = Field(default={})  # each one's, if there are several
    outcomes: list[list[float]]  # [R, M]
    differences: list[list[float]]


class Gain(Entry):
    unread_settings: ClassVar = ("margin_tau",)

    test: Literal["paired"]
    constant: Statistic = np.nan  # the constant predictor's mean outcome
    against: list[str] = Field(default=[])  # each arm's toughest baseline, if there are several
    beat_constant: bool = True
    new_domain: Result | None = None  # of a pool: the same gain, with the held-out domains as the sample
    statistics: Annotated[PairedResult | Differences | None, Field(union_mode="left_to_right")]
    matrices: GainMatrices = GainMatrices(replicates=[], baseline=[], outcomes=[], differences=[])


def paired(case: Case) -> Gain:
    entry = case.entry(Gain, case.analysis.margin_points)
    if not entry.replicates:
        return entry
    primary = Comparison.of(case.pool, case.hypothesis, case.arms, case.alpha)
    primary = replace(primary, standing=entry.standing)
    entry.take(primary.brief())
    if not case.verdict_only:
        _add_details(entry, primary)
        _add_exploration(entry, primary)
        _add_controls(entry, primary)
    return entry


def _add_details(entry: Gain, primary: Comparison) -> None:
    if entry.standing == "tested":
        entry.winner = entry.arms[primary.winner]
        entry.statistics = primary.in_full()
    else:
        entry.winner = entry.arms[primary.best]
        entry.statistics = Differences(**vars(primary.in_full()))
    entry.constant = primary.pool.constant.mean()
    entry.matrices = GainMatrices(
        replicates=primary.pool.replicates,
        baseline=primary.baseline_outcomes[:, primary.toughest[primary.best]].tolist(),
        outcomes=primary.outcomes.tolist(),
        differences=primary.differences.tolist(),
    )
    if len(entry.baselines) > 1:
        entry.against = [entry.baselines[index] for index in primary.toughest]
        columns = primary.baseline_outcomes.T.tolist()
        entry.matrices.baselines = dict(zip(entry.baselines, columns, strict=True))


def _add_exploration(entry: Gain, primary: Comparison) -> None:
    """Adds the comparisons that decide nothing. They are made at the protocol's own level."""
    grid = primary.choices.grid
    general = replace(primary, alpha=grid.analysis.alpha)
    if entry.pooled and not primary.new_domains:
        entry.new_domain = replace(general, new_domains=True).brief()
    by_strategy = {name: replace(general, strategy=name) for name in every_strategy(primary.choices, [])}
    entry.strategies = _briefs(by_strategy | {entry.strategy: primary})
    entry.sensitivity = _briefs(_sensitivities(general))
    compared = (*entry.arms, *primary.trained)
    others = [
        arm.name for arm in grid.experiment.arms if arm.role == "secondary" and arm.name not in compared
    ]
    entry.secondary_arms = _briefs({name: replace(general, arms=[name]) for name in others})


def _briefs(comparisons: Mapping[str, Comparison]) -> dict[str, Result]:
    """Leaves out each comparison whose strategy cannot choose for one of its arms."""
    return {
        name: one.brief()
        for name, one in comparisons.items()
        if one.strategy in every_strategy(one.choices, [*one.arms, *one.trained])
    }


def _sensitivities(general: Comparison) -> dict[str, Comparison]:
    found: dict[str, Comparison] = {}
    for supplement in supplements(general.choices.grid.experiment):
        found |= supplement.comparisons(general)
    if len(general.arms) > 1:
        found["equal_budget"] = replace(general, one_search=True)
    diverged = any(general.pool.diverged(arm).any() for arm in (*general.arms, *general.trained))
    # Only accuracy is known to have zero as its worst value.
    if diverged and general.choices.measure.name == "accuracy":
        found["diverged_as_zero"] = replace(general, diverged_as_zero=True)
    return found


def _add_controls(entry: Gain, primary: Comparison) -> None:
    found: dict[str, Control] = {}
    for name in primary.trained:
        if primary.choices.grid.experiment.arm(name).mechanism:
            found |= controls(primary.pool, entry, [name])
    entry.controls = found | controls(primary.pool, entry, entry.arms)
    # Support rests on the winner and the baselines. Any other verdict is a claim about every arm.
    if entry.verdict == "supported" and entry.winner:
        label_verdict(entry, [entry.winner, *primary.trained])
    else:
        label_verdict(entry, list(entry.controls))
