"""One experiment's records as arrays over its complete replicates.

Axes: R complete replicates, T trials, E environments.
"""

import json
from collections import Counter
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from analysis.inference.results import Array
from study.protocol.schema import IRM, Analysis, Arm, Experiment, Outcome
from study.selection.rules import RISK_POINTS
from study.store.contents import STATES, Contents
from study.store.shards import Kind

FOLLOWUP_KINDS: tuple[Kind, ...] = ("sda", "joint", "readaptation", "probe")
Rows = NDArray[np.intp]
NO_ROW = -1


def values(frame: pd.DataFrame, names: list[str], rows: Rows) -> Array:
    """[*rows.shape, len(names)]: metrics of the given rows. NaN for `NO_ROW` and for an absent metric."""
    table = np.full((len(frame) + 1, len(names)), np.nan)
    for place, name in enumerate(names):
        if name in frame:
            table[:-1, place] = frame[name].to_numpy()
    return table[rows]


@dataclass(frozen=True)
class Grid:
    """A replicate is complete when every run is in and nothing in it failed. Others count for no arm."""

    experiment: Experiment
    analysis: Analysis
    replicates: list[int]
    dropped: list[dict[str, object]]  # replicates with a failure, and its message
    states: dict[str, dict[str, int]]  # arm -> state -> planned runs, in all replicates
    seconds: float
    runs: pd.DataFrame
    followups: dict[Kind, pd.DataFrame]
    measure: Outcome = "accuracy"  # what outcomes and selection read

    @cached_property
    def rows(self) -> dict[str, Rows]:
        """arm -> [R, T] positions in `runs`."""
        shape = (len(self.replicates), self.experiment.trials)
        arms = self.runs["arm"].to_numpy()
        return {arm.name: np.flatnonzero(arms == arm.name).reshape(shape) for arm in self.experiment.arms}

    @cached_property
    def finite(self) -> NDArray[np.bool_]:
        """[runs]: whether each run did not diverge."""
        return (self.runs["status"] == "done").to_numpy()

    @cached_property
    def _tables(self) -> dict[tuple[str, bool], Array]:
        return {}

    def fallbacks(self) -> dict[str, int]:
        """How many records were made in each way that departs from the frozen execution settings."""
        texts = (
            text for frame in (self.runs, *self.followups.values()) for text in frame["details"].tolist()
        )
        notes = Counter(note for text in texts for note in json.loads(text).get("fallbacks", []))
        return dict(sorted(notes.items()))

    def by_environment(self, prefix: str, rows: Rows, *, training: bool = False) -> Array:
        """[*rows.shape, E]: the metric PREFIX/ENV of the given runs."""
        if (prefix, training) not in self._tables:
            names = self.experiment.training_environments if training else self.experiment.environments
            every = np.append(np.arange(len(self.runs)), NO_ROW)
            self._tables[prefix, training] = values(self.runs, [f"{prefix}/{name}" for name in names], every)
        return self._tables[prefix, training][rows]

    def outcome(self, rows: Rows) -> Array:
        """The lowest test accuracy over environments, or the highest risk, in points."""
        if self.measure == "risk":
            return RISK_POINTS * self.by_environment("risk/test", rows).max(axis=-1)
        return self.by_environment("accuracy/test", rows).min(axis=-1)

    def constant(self, arm: str) -> Array:
        """[R]: the constant predictor's outcome. Diverged runs record it too."""
        if self.measure == "risk":
            assert self.experiment.zero_risk
            return np.full(len(self.replicates), RISK_POINTS * self.experiment.zero_risk)
        return self.by_environment("constant/test", self.rows[arm][:, 0]).min(axis=-1)

    def penalty(self, mechanism: str | None, rows: Rows) -> Array:
        """The held-out penalty, summed over training environments. An estimate, so it may be negative."""
        return self.by_environment(f"penalty/validation/{mechanism or IRM}", rows, training=True).sum(axis=-1)

    def collapsed(self, rows: Rows) -> NDArray[np.bool_]:
        """Whether a finite run is within the guard of the constant predictor on the training environments."""
        accuracy, constant = (
            self.by_environment(f"{metric}/validation", rows, training=True).mean(axis=-1)
            for metric in ("accuracy", "constant")
        )
        return accuracy <= constant + self.analysis.guard_points

    def find(self, *, method: str, mechanism: str | None = None) -> Arm | None:
        """The first arm with this method and mechanism, whatever its name."""
        return next((a for a in self.experiment.arms if (a.method, a.mechanism) == (method, mechanism)), None)

    def adapted(self, kind: Kind, mechanism: str | None) -> Rows:
        """[R]: positions in `followups[kind]` of each replicate's `sda` or `joint` record for a mechanism."""
        frame = self.followups[kind]
        keys = zip(frame["replicate"].tolist(), frame["mechanism"].tolist(), strict=True)
        place = {key: row for row, key in enumerate(keys)}
        return np.array([place.get((r, mechanism), NO_ROW) for r in self.replicates], dtype=np.intp)

    def about(self, kind: Kind, rows: Rows) -> Rows:
        """[R]: positions in `followups[kind]` of the `readaptation` or `probe` records of the given runs."""
        place = {subject: row for row, subject in enumerate(self.followups[kind]["subject"].tolist())}
        ids = [*self.runs["id"].tolist(), None]
        return np.array([place.get(ids[row], NO_ROW) for row in rows], dtype=np.intp)


def load(contents: Contents, experiment: Experiment) -> Grid:
    frames = {kind: contents.frame(kind, experiment.name) for kind in ("run", "followup", *FOLLOWUP_KINDS)}
    failures: dict[int, dict[str, object]] = {}
    for frame in frames.values():
        failed = frame.loc[frame["status"] == "failed", ["replicate", "kind", "id", "arm", "message"]]
        for failure in failed.to_dict("records"):
            failures.setdefault(failure["replicate"], failure)
    states: dict[str, Counter[str]] = {arm.name: Counter() for arm in experiment.arms}
    complete = []
    for replicate in contents.replicates:
        if replicate.experiment.name != experiment.name:
            continue
        for run in replicate.runs:
            states[run.arm.name][contents.status.get(run.id, "pending")] += 1
        if replicate.index not in failures and all(run.id in contents.status for run in replicate.runs):
            complete.append(replicate.index)
    kept = {kind: f[f["replicate"].isin(complete)].reset_index(drop=True) for kind, f in frames.items()}
    return Grid(
        experiment=experiment,
        analysis=contents.protocol.analysis,
        replicates=complete,
        dropped=[failures[index] for index in sorted(failures)],
        states={arm: {state: counts[state] for state in STATES} for arm, counts in states.items()},
        seconds=float(sum(frame["seconds"].sum() for frame in frames.values())),
        runs=kept["run"],
        followups={kind: kept[kind] for kind in FOLLOWUP_KINDS},
    )
