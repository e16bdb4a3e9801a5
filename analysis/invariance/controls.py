"""Controls that tell a failed method from a failed optimisation. They label a verdict, never change it."""

import numpy as np

from analysis.evidence.choices import Choices
from analysis.evidence.grid import NO_ROW, Grid, Rows, values
from analysis.evidence.plain import Json
from analysis.evidence.status import NO_BETTER_THAN_CONSTANT, NOT_REDUCED, PREFERS_SPURIOUS
from analysis.inference.medians import median_interval
from analysis.inference.paired import p_greater
from analysis.inference.results import Array
from analysis.inference.verdicts import at_most, holm
from study.protocol.schema import ERM

TIED_ORACLE = "tied-oracle"  # blind by construction; `oracle` is only trained on a randomised feature


def controls(choices: Choices, arms: list[str], strategy: str, *, tested: bool) -> dict[str, Json]:
    """Each arm's controls, as medians over replicates. A control that does not apply is None."""
    grid, analysis = choices.grid, choices.grid.analysis
    oracles = (arm for arm in grid.experiment.arms if arm.role == "oracle")
    oracle = grid.find(method=TIED_ORACLE) or next(oracles, None)
    margins = np.column_stack([choices.outcomes(arm, strategy) - grid.constant(arm) for arm in arms])
    p_holm = p_over_constant(margins) if tested else [None] * len(arms)
    report = {}
    for arm, margin, p in zip(arms, margins.T, p_holm, strict=True):
        mechanism, rows = grid.experiment.arm(arm).mechanism, choices.chosen(arm, strategy)
        enforced = _penalty_ratio(grid, mechanism, rows) if mechanism else None
        # An oracle has no reason to use the spurious feature, so the training environments can select it.
        able = (
            _penalty_ratio(grid, mechanism, choices.chosen(oracle.name, "S2"))
            if mechanism and oracle
            else None
        )
        norm, erm_norm = (
            values(grid.runs, ["weight_norm"], r)[:, 0] for r in (rows, _erm_beside(grid, rows))
        )
        raised = {
            NO_BETTER_THAN_CONSTANT: p is not None and not at_most(p, analysis.alpha / 2),
            NOT_REDUCED: _exceeds(enforced, analysis.enforced_ratio),
            PREFERS_SPURIOUS: _exceeds(able, analysis.spurious_ratio),
        }
        report[arm] = {
            "over_constant": median_interval(margin, alpha=analysis.alpha).to_json() | {"p_greater_holm": p},
            "penalty_over_erm": enforced,
            "weight_norm": median_interval(norm, alpha=analysis.alpha).to_json(),
            "erm_weight_norm": median_interval(erm_norm, alpha=analysis.alpha).to_json(),
            "oracle": oracle and oracle.name,
            "oracle_penalty_over_erm": able,
            "labels": [label for label, applies in raised.items() if applies],
        }
    return report


def p_over_constant(margins: Array) -> tuple[float, ...]:
    """[R, M] points over the constant predictor -> each arm's p for a gain, corrected for M."""
    return holm(p_greater(margins))


def caveats(report: dict[str, Json], arms: list[str], winner: str | None) -> dict[str, list[str]]:
    """label -> the arms, among those that a verdict rests on, that carry it.

    `no better than constant` concerns the winning arm; without one, it needs every arm to fail.
    """
    carriers = {
        label: [arm for arm in arms if label in report[arm]["labels"]]
        for label in (NO_BETTER_THAN_CONSTANT, NOT_REDUCED, PREFERS_SPURIOUS)
    }
    judged = [winner] if winner else arms
    carriers[NO_BETTER_THAN_CONSTANT] = (
        judged if set(judged) <= set(carriers[NO_BETTER_THAN_CONSTANT]) else []
    )
    return {label: names for label, names in carriers.items() if names}


def _erm_beside(grid: Grid, rows: Rows) -> Rows:
    """[R]: ERM's runs in the same trials, which share their width and initial weights."""
    trials = grid.runs["trial"].to_numpy()[rows]
    return np.where(rows == NO_ROW, NO_ROW, grid.rows[ERM][np.arange(len(rows)), trials])


def _penalty_ratio(grid: Grid, mechanism: str, rows: Rows) -> Json:
    """The held-out penalty of `rows` over ERM's. Undefined unless ERM's can be told from zero."""
    own, erm = grid.penalty(mechanism, rows), grid.penalty(mechanism, _erm_beside(grid, rows))
    floor = median_interval(erm, alpha=grid.analysis.alpha)
    # With too few replicates for an interval, every one of them must be positive.
    lowest = floor.interval[0] if np.isfinite(floor.interval[0]) else np.nanmin(erm, initial=np.inf)
    distinct = bool(floor.count and lowest > 0)
    ratios = np.maximum(own, 0) / np.where((erm > 0) & distinct, erm, np.nan)
    summary = median_interval(ratios, alpha=grid.analysis.alpha).to_json()
    return summary | {"erm_penalty": floor.median, "erm_penalty_above_zero": distinct}


def _exceeds(ratio: Json | None, limit: float) -> bool:
    return ratio is not None and ratio["median"] is not None and ratio["median"] > limit
