"""Means of the penalties and of adaptation. Axes: R replicates, E environments."""

import numpy as np
import pandas as pd
from pydantic import Field

from analysis.evidence.choices import Choices
from analysis.evidence.descriptives import bins, mean
from analysis.evidence.grid import NO_ROW, Grid, Rows, values
from analysis.evidence.models import ExperimentSummary, Model
from analysis.inference.medians import median_interval
from analysis.inference.results import Array, Statistic
from analysis.invariance.adaptation import adapted
from analysis.invariance.controls import penalty
from analysis.invariance.expectations import observe
from study.invariance.selection import recorded_mechanisms
from study.protocol.schema import ERM

Cloud = dict[str, tuple[Array, Array]]  # arm -> held-out penalty and outcome of each finite trial


class Adaptation(Model):
    """[E] means."""

    accuracy_before: list[Statistic]
    accuracy_after: list[Statistic]
    risk_before: list[Statistic]
    risk_after: list[Statistic]
    converged: list[Statistic] = Field(default=[])  # the share that stopped by `patience`


class Calibration(Model):
    """Medians at the switch, over all finite trials, and the κ of each replicate's selected run."""

    weight_per_kappa: Statistic
    sampling_share: Statistic
    selected: list[Statistic]


class ArmPenalties(Model):
    penalty_accuracy_spearman: Statistic = np.nan
    penalties: dict[str, Statistic] = Field(default={})  # each mechanism's median on the selected runs
    readapted: Adaptation | None = None
    sda: Adaptation | None = None
    joint: Adaptation | None = None
    calibration: Calibration | None = None


class ErmPenalties(Model):
    """This holds each mechanism's median penalty on ERM's runs, at each value of a network's option."""

    erm_penalties: dict[str, list[Statistic]] | None = None


def describe(choices: Choices, summary: ExperimentSummary) -> Cloud:
    grid = choices.grid
    cloud = Cloud()
    for arm in summary.arms:
        trials = grid.rows[arm.name]
        finite = trials[grid.finite[trials]]
        penalties = np.maximum(penalty(grid, arm.mechanism, finite), 0)
        outcomes = choices.outcome(finite)
        cloud[arm.name] = penalties, outcomes
        part = ArmPenalties(penalty_accuracy_spearman=_rank_correlation(penalties, outcomes))
        if grid.replicates:
            rows = choices.chosen(arm.name, summary.described_strategy)
            part.penalties = _median_penalties(grid, rows)
            part.readapted = _adaptation(grid, "readaptation", grid.about("readaptation", rows))
            part.sda = _adaptation(grid, "sda", adapted(grid, "sda", arm.mechanism))
            part.joint = _adaptation(grid, "joint", adapted(grid, "joint", arm.mechanism))
            calibration = _calibration(grid, finite, rows)
            if calibration:
                part.calibration = calibration
        arm.add(part)
    for name, effect in summary.hyperparameters.items():
        concerns_erm = ERM in effect.arms and name in grid.experiment.network.search
        effect.add(ErmPenalties(erm_penalties=_erm_penalties(grid, name) if concerns_erm else None))
    summary.add(observe(choices, summary))
    return cloud


def _median_penalties(grid: Grid, rows: Rows) -> dict[str, float]:
    mechanisms = recorded_mechanisms(grid.experiment)
    return {name: median_interval(np.maximum(penalty(grid, name, rows), 0)).median for name in mechanisms}


def _erm_penalties(grid: Grid, hyperparameter: str) -> dict[str, list[float]]:
    rows = grid.rows[ERM].ravel()
    space = grid.experiment.network.search[hyperparameter]
    centres, places = bins(space, [grid.drawn[row][hyperparameter] for row in rows])
    binned = [_median_penalties(grid, rows[places == place]) for place in range(len(centres))]
    return {mechanism: [each[mechanism] for each in binned] for mechanism in binned[0]}


def _adaptation(grid: Grid, kind: str, rows: Rows) -> Adaptation | None:
    def means(field: str) -> list[float]:
        names = [f"{field.replace('_', '/')}/{name}" for name in grid.experiment.environments]
        return mean(values(grid.stage(kind), names, rows)).tolist()

    if (rows == NO_ROW).all():
        return None
    found = {field: means(field) for field in Adaptation.model_fields}
    if not np.isfinite(found["converged"]).any():
        del found["converged"]
    return Adaptation(**found)


def _calibration(grid: Grid, finite: Rows, selected: Rows) -> Calibration | None:
    names = [f"switch/{name}" for name in ("risk_gradient", "penalty_gradient", "sampling_share")]
    risk, own, share = values(grid.runs, names, finite).T
    if not np.isfinite(own).any():
        return None
    return Calibration(
        weight_per_kappa=median_interval(risk / np.where(own > 0, own, np.nan)).median,
        sampling_share=median_interval(share).median,
        selected=[np.nan if row == NO_ROW else float(grid.drawn[row]["penalty_weight"]) for row in selected],
    )


def _rank_correlation(penalties: Array, outcomes: Array) -> float:
    """Spearman's coefficient, to describe: trials of one replicate are not independent."""
    left, right = (pd.Series(side).rank().to_numpy() for side in (penalties, outcomes))
    if len(left) < 3 or not np.ptp(left) or not np.ptp(right):
        return np.nan
    return float(np.corrcoef(left, right)[0, 1])
