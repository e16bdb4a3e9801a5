"""The records of supervised domain adaptation (SDA) as arrays. Axes: R replicates, M arms, E environments."""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from analysis.evidence.choices import Choices
from analysis.evidence.grid import NO_ROW, Grid, Rows, values
from analysis.evidence.pool import Pool
from analysis.inference.results import Array, zero_if_tied


def adapted(grid: Grid, kind: str, mechanism: str | None) -> Rows:
    """[R]: positions in `stage(kind)` of each replicate's `sda` or `joint` record for a mechanism."""
    frame = grid.stage(kind)
    keys = zip(frame["replicate"].tolist(), frame["mechanism"].tolist(), strict=True)
    place = {key: row for row, key in enumerate(keys)}
    return np.array([place.get((r, mechanism), NO_ROW) for r in grid.replicates], dtype=np.intp)


class Adapted:
    """One experiment's `sda` or `joint` records for some arms' mechanisms, on its outcome's environments."""

    def __init__(self, choices: Choices, kind: str, arms: list[str]) -> None:
        grid = choices.grid
        experiment = grid.experiment
        some = {"unseen": experiment.unseen_environments, "training": experiment.training_environments}
        self.environments = some.get(choices.target.over, experiment.environments)
        self.frame = grid.stage(kind)
        self.rows = np.column_stack([adapted(grid, kind, experiment.arm(arm).mechanism) for arm in arms])

    def metric(self, prefix: str) -> Array:
        """[R, M, E]."""
        return values(self.frame, [f"{prefix}/{name}" for name in self.environments], self.rows)

    @property
    def finite(self) -> NDArray[np.bool_]:
        return np.isfinite(self.metric("accuracy/after").sum(axis=-1))

    @property
    def usable(self) -> NDArray[np.bool_]:
        """[R]: false where the follow-up is pending, or had no finite ERM run to start from."""
        return (self.rows != NO_ROW).all(axis=1) & self.finite.any(axis=1)

    def gain(self, metric: str) -> Array:
        """[R, M]: the mean change over environments. An adaptation that diverged gains nothing."""
        change = (self.metric(f"{metric}/after") - self.metric(f"{metric}/before")).mean(axis=-1)
        return zero_if_tied(np.where(np.isfinite(change), change, 0.0))

    def worst_case(self) -> Array:
        # All mechanisms of a replicate start from one model, so any finite record gives its accuracy.
        before = np.fmax.reduce(self.metric("accuracy/before").min(axis=-1), axis=1, keepdims=True)
        return np.where(self.finite, self.metric("accuracy/after").min(axis=-1), before)


class Sample:
    """How some mechanisms do as adapters and as penalties, in the replicates that have both measures."""

    def __init__(self, pool: Pool, arms: list[str], kind: str = "sda") -> None:
        self.pool = pool
        self.arms = arms
        self.adapted = {member: Adapted(member, kind, arms) for member in pool.members}
        self.kept = np.all(pool.each(lambda member: self.adapted[member].usable), axis=0)

    def each(self, read: Callable[[Adapted], np.ndarray]) -> list[np.ndarray]:
        """What `read` gives for each experiment of the pool, in the replicates that are kept."""
        return [table[self.kept] for table in self.pool.each(lambda member: read(self.adapted[member]))]

    def gain(self, metric: str = "accuracy") -> Array:
        return np.mean(self.each(lambda own: own.gain(metric)), axis=0)

    def outcomes(self, strategy: str, *, floor: bool = False, zero: bool = False) -> Array:
        """`floor` raises them to the constant predictor's, and `zero` scores an arm that diverged as zero."""

        def read(member: Choices) -> Array:
            own = np.column_stack([member.outcomes(arm, strategy, zero=zero) for arm in self.arms])
            return np.maximum(own, member.constant[:, None]) if floor else own

        return self.pool.mean(read)[self.kept]

    def parameter_counts(self) -> Array:
        """[R, M] for each experiment of the pool, one below the other. NaN marks an unrecorded count."""
        return np.vstack(self.each(lambda own: values(own.frame, ["parameters"], own.rows)[..., 0]))

    def cited(self, column: str) -> list[list[list[str]]]:
        """Reads a column of the records as [R, M] values, for each experiment of the pool."""
        return [
            table.tolist() for table in self.each(lambda own: own.frame[column].to_numpy(object)[own.rows])
        ]
