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
    penalty_accuracy_spearman: Statistic
    penalties: dict[str, Statistic] = Field(default={})  # each mechanism's median on the selected runs
    readapted: Adaptation | None = None
    sda: Adaptation | None = None
    joint: Adaptation | None = None
    calibration: Calibration | None = None


class ErmPenalties(Model):
    """Of a hyperparameter of the network: each mechanism's median on ERM's runs, at each of its values."""

    erm_penalties: dict[str, list[Statistic]] | None


def adapted(grid: Grid, kind: str, mechanism: str | None) -> Rows:
    """[R]: positions in `followups[kind]` of each replicate's `sda` or `joint` record for a mechanism."""
    frame = grid.followups[kind]
    keys = zip(frame["replicate"].tolist(), frame["mechanism"].tolist(), strict=True)
    place = {key: row for row, key in enumerate(keys)}
    return np.array([place.get((r, mechanism), NO_ROW) for r in grid.replicates], dtype=np.intp)


def describe(choices: Choices, summary: ExperimentSummary) -> Cloud:
    grid, cloud = choices.grid, Cloud()

    def medians(rows: Rows) -> dict[str, float]:
        mechanisms = recorded_mechanisms(grid.experiment)
        return {name: median_interval(np.maximum(penalty(grid, name, rows), 0)).median for name in mechanisms}

    for arm in summary.arms:
        finite = grid.rows[arm.name][grid.finite[grid.rows[arm.name]]]
        cloud[arm.name] = np.maximum(penalty(grid, arm.mechanism, finite), 0), choices.outcome(finite)
        part = ArmPenalties(penalty_accuracy_spearman=_rank_correlation(*cloud[arm.name]))
        if grid.replicates:
            rows = choices.chosen(arm.name, summary.described_strategy)
            part.penalties = medians(rows)
            part.readapted = _adaptation(grid, "readaptation", grid.about("readaptation", rows))
            part.sda, part.joint = (
                _adaptation(grid, k, adapted(grid, k, arm.mechanism)) for k in ("sda", "joint")
            )
            if calibration := _calibration(grid, finite, rows):
                part.calibration = calibration
        arm.add(part)
    for name, effect in summary.hyperparameters.items():
        lines = None
        if ERM in effect.arms and (space := grid.experiment.network.search.get(name)):
            rows = grid.rows[ERM].ravel()
            centres, places = bins(space, [grid.drawn[row][name] for row in rows])
            binned = [medians(rows[places == b]) for b in range(len(centres))]
            lines = {mechanism: [each[mechanism] for each in binned] for mechanism in binned[0]}
        effect.add(ErmPenalties(erm_penalties=lines))
    summary.add(observe(choices, summary))
    return cloud


def _adaptation(grid: Grid, kind: str, rows: Rows) -> Adaptation | None:
    def means(field: str) -> list[float]:
        names = [f"{field.replace('_', '/')}/{name}" for name in grid.experiment.environments]
        return mean(values(grid.followups[kind], names, rows)).tolist()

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
    return (
        float(np.corrcoef(left, right)[0, 1]) if len(left) > 2 and np.ptp(left) and np.ptp(right) else np.nan
    )
