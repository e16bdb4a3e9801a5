"""What all trials show, selected or not: the effect of each hyperparameter, and penalty against accuracy."""

import json

import numpy as np
import pandas as pd

from analysis.evidence.descriptives import mean
from analysis.evidence.grid import Grid
from analysis.evidence.plain import Json
from analysis.inference.medians import median_interval
from analysis.inference.results import Array
from study.protocol.schema import ERM
from study.protocol.settings import Range

BINS = 5
Cloud = dict[str, tuple[Array, Array]]  # arm -> held-out penalty and outcome of each finite trial


def cloud(grid: Grid) -> Cloud:
    """Too many numbers for results.json; the figures take them from here."""
    points = {}
    for arm in grid.experiment.arms:
        rows = grid.rows[arm.name][grid.finite[grid.rows[arm.name]]]
        points[arm.name] = (np.maximum(grid.penalty(arm.mechanism, rows), 0), grid.outcome(rows))
    return points


def rank_correlation(penalty: Array, outcome: Array) -> float | None:
    """Spearman's coefficient, to describe: trials of one replicate are not independent."""
    left, right = (pd.Series(side).rank().to_numpy() for side in (penalty, outcome))
    return float(np.corrcoef(left, right)[0, 1]) if len(left) > 2 and np.ptp(left) and np.ptp(right) else None


def hyperparameter_effects(grid: Grid) -> dict[str, Json]:
    """name -> each arm's mean outcome over finite trials, at each value or in each fifth of the range.

    A hyperparameter of the network also has the median of each mechanism's penalty on ERM's runs.
    """
    experiment = grid.experiment
    drawn = [json.loads(text) for text in grid.runs["hyperparameters"]]
    effects: dict[str, Json] = {}
    for arm in experiment.arms:
        rows = grid.rows[arm.name].ravel()
        outcomes = grid.outcome(rows)
        for name, space in (experiment.network.search | arm.search).items():
            if len(set(space.outcomes())) < 2:
                continue
            centres, places = _bins(space, [drawn[row][name] for row in rows])
            blank = {"discrete": True, "logarithmic": True, "arms": {}, "erm_penalties": None}
            effect = effects.setdefault(name, blank)
            effect["discrete"] &= space.discrete
            effect["logarithmic"] &= space.kind in ("log_uniform", "powers_of_two")
            effect["arms"][arm.name] = {
                "values": centres,
                "outcome": [mean(outcomes[places == b]) for b in range(len(centres))],
            }
            if arm.name == ERM and name in experiment.network.search:
                penalties = {m: np.maximum(grid.penalty(m, rows), 0) for m in experiment.mechanisms}
                effect["erm_penalties"] = {
                    mechanism: [median_interval(penalty[places == b]).median for b in range(len(centres))]
                    for mechanism, penalty in penalties.items()
                }
    return effects


def _bins(space: Range, drawn: list) -> tuple[list, np.ndarray]:
    """The values that stand for the bins, and each trial's bin."""
    if space.discrete:
        outcomes = list(dict.fromkeys(space.outcomes()))
        return outcomes, np.array([outcomes.index(value) for value in drawn])
    edges = [space.draw(b / BINS) for b in range(1, BINS)]
    return [space.draw((b + 0.5) / BINS) for b in range(BINS)], np.searchsorted(edges, drawn)
