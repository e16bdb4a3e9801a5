"""Controls and sensitivity analyses that tell a failed penalty from a failed optimisation."""

from dataclasses import replace

import numpy as np

from analysis.evidence.choices import Choices
from analysis.evidence.comparison import Comparison
from analysis.evidence.grid import NO_ROW, Grid, Rows, values
from analysis.evidence.models import Control, Model
from analysis.inference.medians import MedianResult, median_interval
from analysis.inference.results import Array, Interval, Statistic
from study.invariance.selection import IRM
from study.protocol.schema import ERM

NOT_REDUCED = "penalty not reduced"
PREFERS_SPURIOUS = "prefers the spurious solution"
LABELS = {
    NOT_REDUCED: NOT_REDUCED,
    PREFERS_SPURIOUS: "penalty lower for ERM than for the oracle",  # the stored label says more than is known
}
TIED_ORACLE = "tied-oracle"  # blind by construction; `oracle` is only trained on a randomised feature


class Ratio(Model):
    """A held-out penalty over ERM's in the same trial. Undefined unless ERM's can be told from zero."""

    median: Statistic
    interval: Interval
    count: int
    erm_penalty: Statistic
    erm_penalty_above_zero: bool


class PenaltyControl(Model):
    """A control that does not apply is null."""

    penalty_over_erm: Ratio | None
    weight_norm: MedianResult
    erm_weight_norm: MedianResult
    oracle: str | None
    oracle_penalty_over_erm: Ratio | None


def penalty(grid: Grid, mechanism: str | None, rows: Rows) -> Array:
    """The held-out penalty, summed over training environments. An estimate, so it may be negative."""
    return grid.by_environment(f"penalty/validation/{mechanism or IRM}", rows, training=True).sum(axis=-1)


def add_controls(choices: Choices, arm: str, strategy: str, control: Control) -> None:
    grid = choices.grid
    analysis = grid.analysis
    rows = choices.chosen(arm, strategy)
    oracles = (each for each in grid.experiment.arms if each.role == "oracle")
    oracle = grid.find(method=TIED_ORACLE) or next(oracles, None)
    mechanism = grid.experiment.arm(arm).mechanism if grid.experiment.erm else None
    own = _ratio(grid, mechanism, rows) if mechanism else None
    # An oracle has no reason to use the spurious feature, so the training environments can select it.
    oracles_own = _ratio(grid, mechanism, choices.chosen(oracle.name, "S2")) if mechanism and oracle else None
    norm, erm_norm = (
        median_interval(values(grid.runs, ["weight_norm"], each), alpha=analysis.alpha)
        for each in (rows, _erm_beside(grid, rows))
    )
    control.add(
        PenaltyControl(
            penalty_over_erm=own,
            weight_norm=norm,
            erm_weight_norm=erm_norm,
            oracle=oracle.name if oracle else None,
            oracle_penalty_over_erm=oracles_own,
        )
    )
    if own and own.median > analysis.enforced_ratio:
        control.labels.append(NOT_REDUCED)
    if oracles_own and oracles_own.median > analysis.spurious_ratio:
        control.labels.append(PREFERS_SPURIOUS)


def _erm_beside(grid: Grid, rows: Rows) -> Rows:
    """[R]: ERM's runs in the same trials and checkpoints, which share their width and initial weights."""
    if not grid.experiment.erm:
        return np.full_like(rows, NO_ROW)
    trials = grid.runs["trial"].to_numpy()[rows]
    final = grid.rows[ERM][np.arange(len(rows)), trials]
    checkpoints = rows // grid.count
    return np.where(rows == NO_ROW, NO_ROW, final + checkpoints * grid.count)


def _ratio(grid: Grid, mechanism: str, rows: Rows) -> Ratio:
    own = penalty(grid, mechanism, rows)
    erm = penalty(grid, mechanism, _erm_beside(grid, rows))
    floor = median_interval(erm, alpha=grid.analysis.alpha)
    # With too few replicates for an interval, every one of them must be positive.
    lowest = floor.interval[0] if np.isfinite(floor.interval[0]) else np.nanmin(erm, initial=np.inf)
    distinct = bool(floor.count and lowest > 0)
    ratios = np.maximum(own, 0) / np.where((erm > 0) & distinct, erm, np.nan)
    summary = median_interval(ratios, alpha=grid.analysis.alpha)
    return Ratio(**vars(summary), erm_penalty=floor.median, erm_penalty_above_zero=distinct)


def comparisons(general: Comparison) -> dict[str, Comparison]:
    grid = general.choices.grid
    irm = grid.find(method="girm", mechanism=IRM)
    scalar = grid.find(method="girm", mechanism="irmv1")
    tuned = grid.find(method="erm-tuned")
    found = {}
    if irm and general.baseline == irm.name and scalar and scalar.name not in general.arms:
        found["against_irmv1"] = replace(general, baseline=scalar.name)
    if general.baseline == ERM:
        if general.strategy != "S2":
            found["against_erm_by_S2"] = replace(general, baseline_strategy="S2")
        if tuned and tuned.name not in general.arms:
            found["against_tuned_erm"] = replace(general, baseline=tuned.name)
        if irm and irm.name in general.arms and len(general.arms) > 1:
            found["without_A1"] = replace(general, arms=[arm for arm in general.arms if arm != irm.name])
    return found
