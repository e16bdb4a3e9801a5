"""Aubin et al.'s table 1 and its tolerances, which were fixed before any run; and our own searches."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import groupby

import numpy as np

from analysis.evidence.grid import Grid
from analysis.evidence.models import is_regression
from analysis.inference.results import Array
from analysis.wording import aligned
from girm.reproductions.cells import Cell
from girm.reproductions.tables import Published, mean_cell

# One published deviation, which is about three standard errors of a mean of 10 seeds less one of 50. But no
# less than the last digit of the printed table.
DEVIATIONS = 1
LEAST_TOLERANCE = 0.01
ARMS = ("erm", "IRMv1", "IGA", "oracle")
# For each of those arms and each environment: the test error's mean and deviation over 50 seeds.
TABLE = {
    "example1": (
        ((1.6220, 0.6002), (14.2489, 1.5207), (24.2177, 2.3392)),
        ((0.2007, 0.0394), (11.9821, 0.7536), (21.2681, 1.3366)),
        ((4.4658, 1.1645), (18.4592, 2.1408), (29.4848, 3.1901)),
        ((0.0516, 0.0010), (11.2735, 0.1709), (19.9321, 0.3140)),
    ),
    "example1s": (
        ((1.6136, 0.5895), (14.2324, 1.4901), (24.1367, 2.3888)),
        ((0.1937, 0.0444), (11.9187, 0.6897), (21.0847, 1.3089)),
        ((4.5478, 1.7946), (18.6833, 3.3723), (29.8060, 4.7811)),
        ((0.0516, 0.0011), (11.2434, 0.1881), (20.0573, 0.3734)),
    ),
    "example2": (
        ((0.4002, 0.0068), (0.4672, 0.0066), (0.3950, 0.0080)),
        ((0.4279, 0.0047), (0.4993, 0.0041), (0.4222, 0.0060)),
        ((0.4280, 0.0047), (0.4993, 0.0041), (0.4223, 0.0060)),
        ((0.0000, 0.0000), (0.0000, 0.0000), (0.0000, 0.0000)),
    ),
    "example2s": (
        ((0.4271, 0.0054), (0.5000, 0.0049), (0.4212, 0.0060)),
        ((0.4271, 0.0054), (0.5000, 0.0049), (0.4212, 0.0060)),
        ((0.4271, 0.0054), (0.5000, 0.0049), (0.4212, 0.0060)),
        ((0.0000, 0.0000), (0.0000, 0.0000), (0.0000, 0.0000)),
    ),
    "example3": (
        ((0.4796, 0.0745), (0.4848, 0.0598), (0.4760, 0.0843)),
        ((0.4841, 0.0681), (0.4866, 0.0623), (0.4833, 0.0699)),
        ((0.4684, 0.0958), (0.4748, 0.0804), (0.4655, 0.1072)),
        ((0.0125, 0.0012), (0.0126, 0.0011), (0.0127, 0.0011)),
    ),
    "example3s": (
        ((0.4861, 0.0687), (0.4884, 0.0479), (0.4816, 0.0739)),
        ((0.4862, 0.0678), (0.4853, 0.0635), (0.4838, 0.0690)),
        ((0.4859, 0.0689), (0.4894, 0.0471), (0.4809, 0.0742)),
        ((0.0128, 0.0011), (0.0126, 0.0009), (0.0130, 0.0011)),
    ),
}
SEARCH = "-search"
# A seed's trial is that of the lowest validation error: as the authors choose, or on the shuffled rows.
SELECTIONS = {"training-domain": 0, "test-domain (oracle)": 1}


def errors(grid: Grid, arm: str, split: str) -> Array:
    """Return the errors [seeds, trials, 2, environments], on the rows as they are and on shuffled ones."""
    if is_regression(grid.experiment.data):
        found = grid.by_environment(f"risk/{split}", grid.rows[arm])
    else:
        found = 1 - grid.by_environment(f"accuracy/{split}", grid.rows[arm]) / 100
    return np.stack(np.split(found, 2, -1), -2)


def cells(grids: dict[str, Grid]) -> Iterator[Cell]:
    for name, table in TABLE.items():
        for arm, row in zip(ARMS, table, strict=True):
            found = errors(grids[name], arm, "test")[:, 0, 1]
            for i, (mean, deviation) in enumerate(row):
                tolerance = max(LEAST_TOLERANCE, DEVIATIONS * deviation)
                yield mean_cell(
                    grids[name], arm, f"E{i} error", found[:, i], Published(mean, deviation, tolerance)
                )


@dataclass(frozen=True)
class Explored:
    experiment: str
    arm: str
    selection: str
    values: list[float | None]
    """Each seed's test error, averaged over the environments. It is None if all its trials diverged."""


def explored(grids: dict[str, Grid]) -> Iterator[Explored]:
    for name in TABLE:
        grid = grids[name + SEARCH]
        for selection, side in SELECTIONS.items():
            for arm in grid.rows:
                validation, test = (errors(grid, arm, split).mean(-1) for split in ("validation", "test"))
                chosen = np.nan_to_num(validation[..., side], nan=np.inf).argmin(1)
                values = test[np.arange(len(chosen)), chosen, 1].tolist()
                yield Explored(name, arm, selection, [v if np.isfinite(v) else None for v in values])


def explored_lines(found: list[Explored]) -> Iterator[str]:
    def shown(one: Explored) -> str:
        values = np.array(one.values, float)
        return f"{values.mean():.3f} ± {values.std():.3f}" if len(values) else "-"

    yield "Exploratory: the test error over the environments, as its mean ± deviation over seeds."
    for selection in SELECTIONS:
        own = [one for one in found if one.selection == selection]
        rows = [[name, *map(shown, row)] for name, row in groupby(own, lambda one: one.experiment)]
        yield from ("", *aligned([[f"{selection} selection", *dict.fromkeys(one.arm for one in own)], *rows]))
    yield ""
