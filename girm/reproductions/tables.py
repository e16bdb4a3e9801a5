"""The published tables and their tolerances, which were fixed before any run. They never move."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from analysis.evidence.grid import Grid, Rows
from analysis.inference.results import Array
from girm.reproductions.cells import Cell, mean_with_interval

IRM_TOLERANCE = 3.0  # points, on test accuracy
# Experiment, arm, and the mean and deviation of training and of test accuracy.
IRM_TABLE = (
    ("erm", "erm", (87.4, 0.2), (17.1, 0.7)),
    ("greyscale", "erm", (73.5, 0.2), (73.0, 0.5)),
    ("penalised", "IRM", (70.8, 0.9), (66.9, 2.5)),
    ("penalised", "V-REx", (71.7, 1.5), (67.2, 1.5)),  # from the rerun by Rame et al. (2022)
)

# A cell's tolerance is the larger of these two.
MRI_TOLERANCE = 0.05
MRI_DEVIATIONS = 2
MRI_ARMS = ("oracle", "erm", "IRM-v1 (PM)", "IRM-v1 (ALM)", "MRI-v1 (PM)", "MRI-v1 (ALM)")
# Table 2, in hundredths. For each of those arms: the training mean and deviation, then the test's.
MRI_TABLE = {
    "regression": {
        "risk": ((46, 0, 46, 0), (16, 0, 137, 1), (100, 0, 100, 0),
                 (23, 0, 62, 1), (53, 3, 54, 3), (45, 1, 46, 0)),
    },
    "classification": {
        "risk": ((47, 0, 47, 0), (24, 0, 116, 1), (69, 0, 69, 0),
                 (40, 1, 51, 1), (44, 1, 46, 1), (47, 0, 47, 0)),
        "accuracy": ((86, 0, 86, 0), (95, 0, 50, 0), (52, 2, 52, 4),
                     (79, 1, 77, 1), (86, 1, 85, 1), (86, 1, 86, 1)),
    },
    "cmnist-a": {
        "risk": ((57, 0, 58, 0), (36, 0, 144, 1), (69, 0, 69, 0),
                 (62, 2, 69, 2), (62, 1, 66, 1), (63, 2, 64, 1)),
        "accuracy": ((74, 0, 74, 0), (85, 0, 10, 0), (73, 14, 23, 16),
                     (64, 3, 66, 3), (68, 1, 63, 2), (66, 2, 65, 2)),
    },
    "cmnist-b": {
        "risk": ((22, 0, 24, 1), (13, 0, 73, 1), (69, 0, 69, 0),
                 (17, 1, 47, 2), (46, 1, 40, 1), (25, 1, 29, 1)),
        "accuracy": ((94, 0, 94, 0), (94, 0, 80, 2), (60, 3, 52, 5),
                     (93, 0, 91, 0), (82, 1, 86, 1), (93, 0, 90, 0)),
    },
}  # fmt: skip
PRINTED = "-printed"  # CMNISTb with p_i = 0.9, which cannot give the table


def sides(grid: Grid, metric: str, rows: Rows) -> dict[str, Array]:
    """Average each run's metric over the training environments, and over the unseen ones."""
    values = grid.by_environment(metric, rows)
    seen = len(grid.experiment.training_environments)
    return {"train": values[..., :seen].mean(-1), "test": values[..., seen:].mean(-1)}


@dataclass(frozen=True)
class Published:
    """A paper's mean and deviation over seeds, and how near ours must come."""

    mean: float
    deviation: float
    tolerance: float | None
    digits: int = 3


def mean_cell(grid: Grid, arm: str, quantity: str, values: Array, published: Published) -> Cell:
    seeds = np.ravel(values).tolist()
    ours, interval = mean_with_interval(seeds)
    return Cell(
        experiment=grid.experiment.name,
        arm=arm,
        quantity=quantity,
        published=published.mean,
        tolerance=published.tolerance,
        values=seeds,
        ours=ours,
        interval=interval,
        deviation=published.deviation,
        finished=len(grid.replicates) == grid.experiment.replicates,
        digits=published.digits,
    )


def irm_cells(grids: dict[str, Grid]) -> Iterator[Cell]:
    for name, arm, train, test in IRM_TABLE:
        grid = grids[name]
        # The unseen environment is never trained on, and its training split is the large one.
        found = sides(grid, "accuracy/fit", grid.rows[arm])
        for side, (mean, deviation), tolerance in (("train", train, None), ("test", test, IRM_TOLERANCE)):
            published = Published(mean, deviation, tolerance, digits=1)
            yield mean_cell(grid, arm, f"{side} accuracy", found[side], published)


def mri_cells(grids: dict[str, Grid]) -> Iterator[Cell]:
    """An experiment is a column of the table, or some of a column's arms if it is named COLUMN.NAME."""
    for name, grid in grids.items():
        column = name.partition(".")[0].removesuffix(PRINTED)
        for metric, table in MRI_TABLE.get(column, {}).items():
            for arm, row in zip(MRI_ARMS, table, strict=True):
                if arm in grid.rows:
                    yield from _mri_row(grid, metric, arm, row)


def _mri_row(grid: Grid, metric: str, arm: str, row: tuple[int, ...]) -> Iterator[Cell]:
    found = sides(grid, f"{metric}/test", grid.rows[arm])
    judged = not grid.experiment.name.endswith(PRINTED)
    for side, (mean, deviation) in (("train", row[:2]), ("test", row[2:])):
        tolerance = max(MRI_TOLERANCE, MRI_DEVIATIONS * deviation / 100) if judged else None
        values = found[side] / 100 if metric == "accuracy" else found[side]
        yield mean_cell(
            grid, arm, f"{side} {metric}", values, Published(mean / 100, deviation / 100, tolerance)
        )
