"""What the MRI paper derives for linear models, against the weights that our runs end with."""

import json
import math
from collections.abc import Iterator
from dataclasses import replace
from itertools import chain

import numpy as np

from analysis.evidence.grid import Grid
from analysis.inference.results import Array
from girm.reproductions.cells import Cell
from girm.reproductions.tables import sides
from study.data.resolved import data_set
from study.data.sets.latent import LinearModel

TOLERANCE = 0.02
P, Q = 0.75, 0.9  # p_i, and the training environments' mean p_s
ROOT = math.sqrt(2 * P**2 - 1) / (2 * P)
# Appendix A's (w_i, w_s). ERM's is the minimum of its equation 22.
OPTIMA = {
    "unconstrained": (P * (1 - Q**2) / (1 - (P * Q) ** 2), Q * (1 - P**2) / (1 - (P * Q) ** 2)),
    "invariant": (P, 0.0),
    "zero": (0.0, 0.0),
    "positive": (1 / (2 * P), ROOT),
    "negative": (1 / (2 * P), -ROOT),
    "relaxed": (1 / (2 * P), Q / 2),
}
FROM_EVERY_START = {
    "erm": "unconstrained",
    "MRI-v1": "invariant",
    "MRI-v1 (ALM)": "invariant",
    "IRM-v1 (ALM)": "positive",
    "IRM-relaxed (ALM)": "relaxed",
}
IRM_ROOTS = ("zero", "positive", "negative", "invariant")


def risk(weights: tuple[float, float], spurious: float) -> float:
    """Equation 22, at one p_s."""
    w_i, w_s = weights
    return w_i**2 + w_s**2 + 2 * w_i * w_s * P * spurious - 2 * (w_i * P + w_s * spurious) + 1


def trajectories(grid: Grid, arm: str) -> tuple[list[int], Array]:
    """The logged steps, and the weights [starts, steps, features] of the first replicate."""
    curves = [json.loads(grid.runs["curve"].iloc[row]) for row in grid.rows[arm][0]]
    count = sum(name.startswith("weight/") for name in curves[0])
    weights = np.array([[curve[f"weight/{k}"] for k in range(count)] for curve in curves], dtype=float)
    return [int(step) for step in curves[0]["step"]], weights.transpose(0, 2, 1)


def cells(grids: dict[str, Grid], seed: int) -> Iterator[Cell]:
    """A cell is judged by its worst start."""
    grid = grids["regression"]
    for name, optimum in FROM_EVERY_START.items():
        yield from _at(grid, name, optimum, "every start")
    for root in IRM_ROOTS:
        for cell in _at(grid, "IRM-v1 (small steps)", root, f"{root} root", among=IRM_ROOTS):
            # Some start must reach each root, but for the invariant one: few lie in its basin.
            if cell.values or root != "invariant":
                yield cell
    clipped = [_at(grid, "IRM-v1", root, f"{root} root", among=IRM_ROOTS) for root in IRM_ROOTS]
    for cell in chain(*clipped, _at(grid, "IRM-relaxed", "relaxed", "every start")):
        if cell.quantity.endswith(("w_i", "w_s")):
            yield replace(cell, tolerance=None)
    for name in ("four-environments", "three-environments"):
        for arm in grids[name].experiment.arms:
            applies = name == "four-environments" and arm.method != "erm"
            norms = _spurious_norms(grids[name], arm.name, seed)
            yield _cell(grids[name], arm.name, "‖w_s‖", norms, 0.0, TOLERANCE if applies else None)


def _at(grid: Grid, arm: str, optimum: str, label: str, among: tuple[str, ...] = ()) -> Iterator[Cell]:
    """Compare the weights and risks with an optimum's. `among` keeps the starts that end nearest to it."""
    target = OPTIMA[optimum]
    found = np.empty((0, 4))
    if grid.replicates:
        ends = trajectories(grid, arm)[1][:, -1]
        found = np.column_stack([ends, *sides(grid, "risk/test", grid.rows[arm][0]).values()])
        if among:
            distances = [np.linalg.norm(ends - OPTIMA[name], axis=1) for name in among]
            found = found[np.argmin(distances, 0) == among.index(optimum)]
    expected = {
        "w_i": target[0],
        "w_s": target[1],
        "train risk": risk(target, Q),
        "test risk": risk(target, 0),
    }
    for (quantity, value), values in zip(expected.items(), found.T, strict=True):
        yield _cell(grid, arm, f"{label}, {quantity}", values, value, TOLERANCE)


def _spurious_norms(grid: Grid, arm: str, seed: int) -> Array:
    if not grid.replicates:
        return np.empty(0)
    data = data_set(grid.experiment)
    assert isinstance(data, LinearModel)
    latent = trajectories(grid, arm)[1][:, -1] @ data.rotation((seed, grid.experiment.name, 0))
    return np.linalg.norm(latent[:, data.invariant_features :], axis=1)


def _cell(
    grid: Grid, arm: str, quantity: str, values: Array, expected: float, tolerance: float | None
) -> Cell:
    known = values if len(values) else np.array([math.nan])
    return Cell(
        experiment=grid.experiment.name,
        arm=arm,
        quantity=quantity,
        published=expected,
        tolerance=tolerance,
        values=values.tolist(),
        ours=float(known[np.argmax(abs(known - expected))]),
        interval=(float(known.min()), float(known.max())),
        finished=bool(grid.replicates),
    )
