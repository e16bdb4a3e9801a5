"""One experiment's records as arrays over its complete replicates.

Axes: R complete replicates, T trials, E environments.
"""

import json
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.special import entr

from analysis.evidence.models import Failure, is_regression
from analysis.inference.results import Array
from study.protocol.schema import Analysis, Arm, Experiment, prefix
from study.protocol.settings import Value
from study.selection import STRATEGIES
from study.store.blocks import unpack
from study.store.contents import STATES, Contents
from study.store.shards import SCHEMA

Rows = NDArray[np.intp]
NO_ROW = -1
IMBALANCED = 80  # the constant predictor's accuracy, from which accuracy cannot show a collapse


def stages(experiment: Experiment) -> tuple[str, ...]:
    """The kinds of record that may follow selection."""
    return tuple(dict.fromkeys([*experiment.evaluation.default_stages, *experiment.stages]))


def metric_names(frame: pd.DataFrame) -> list[str]:
    """The metrics among the columns of `Contents.frame`."""
    others = {*SCHEMA.names, "shard"}
    return [name for name in frame.columns.tolist() if name not in others]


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
    dropped: list[Failure]  # the first of each replicate that has one
    states: dict[str, dict[str, int]]  # arm -> state -> planned runs, in all replicates
    seconds: float
    runs: pd.DataFrame  # every run's final metrics, and then the same rows again for each earlier checkpoint
    followups: dict[str, pd.DataFrame]  # by stage
    recorded: dict[str, set[str]]  # by selection, the models that it chose, if its code has changed since

    @cached_property
    def count(self) -> int:
        """The number of runs. Checkpoint k of a run lies k times so many rows below the run's own."""
        return len(self.runs) // self.experiment.evaluation.checkpoints

    def first(self, count: int) -> "Grid":
        """Returns the grid of the first `count` replicates."""
        if all(index < count for index in self.replicates):
            return self

        def kept(frame: pd.DataFrame) -> pd.DataFrame:
            return frame[frame["replicate"] < count].reset_index(drop=True)

        return replace(
            self,
            replicates=[index for index in self.replicates if index < count],
            runs=kept(self.runs),
            followups={kind: kept(frame) for kind, frame in self.followups.items()},
        )

    def changes(self, row: int, names: list[str]) -> Array:
        """[names, blocks]: how a run's test scores change without each block of rows. NaN if not recorded."""
        packed = dict(self.runs["blocks"].iat[row])
        unknown = np.full(self.experiment.evaluation.blocks, np.nan)
        return np.array([unpack(packed[name]) if name in packed else unknown for name in names])

    @property
    def knows_rows(self) -> bool:
        """Whether every finite run recorded its test rows' blocks. A script need not."""
        return not self.experiment.script or all(len(blocks) for blocks in self.runs["blocks"][self.finite])

    def checkpoint(self, row: int) -> int | None:
        """None stands for the final checkpoint, and for `NO_ROW`."""
        return int(row) // self.count if row >= self.count else None

    def step(self, row: int) -> int | None:
        if row == NO_ROW or self.experiment.script:
            return None
        return self.experiment.evaluation.step(int(self.drawn[row]["steps"]), self.checkpoint(row))

    def penalty_off(self, row: int) -> bool:
        """Whether λ was zero at every step of a run, up to this checkpoint."""
        drawn = self.drawn[row]
        weight = float(drawn.get("penalty_weight", 0))
        training = self.experiment.arm(str(self.runs["arm"].iat[row])).training
        steps = int(drawn["steps"])
        switch = min(round(float(drawn.get("warmup_fraction", 0)) * steps), steps - 1)
        if training.warmup == "linear" or not switch:
            return weight == 0
        before_switch = self.experiment.evaluation.step(steps, self.checkpoint(row)) <= switch
        return training.initial_penalty_weight == 0 and (weight == 0 or before_switch)

    def stage(self, kind: str) -> pd.DataFrame:
        """The records of a stage. It has none if the experiment lacks the stage."""
        return self.followups[kind] if kind in self.followups else self.runs.iloc[:0]

    @cached_property
    def rows(self) -> dict[str, Rows]:
        """arm -> [R, T] positions in `runs`, of the final checkpoints."""
        shape = (len(self.replicates), self.experiment.trials)
        arms = self.runs["arm"].to_numpy()[: self.count]
        return {arm.name: np.flatnonzero(arms == arm.name).reshape(shape) for arm in self.experiment.arms}

    @cached_property
    def finite(self) -> NDArray[np.bool_]:
        """[runs]: whether each run did not diverge."""
        return (self.runs["status"] == "done").to_numpy()

    @cached_property
    def drawn(self) -> list[dict[str, Value]]:
        """[runs]: their hyperparameters."""
        return [json.loads(text) for text in self.runs["hyperparameters"]]

    @cached_property
    def _tables(self) -> dict[tuple[str, bool], Array]:
        return {}

    def executions(self) -> tuple[dict[str, int], dict[str, int]]:
        """How many records were made with each fallback, and how many on each model of GPU."""
        fallbacks = Counter[str]()
        gpus = Counter[str]()
        for frame in (self.runs[: self.count], *self.followups.values()):
            for details in map(json.loads, frame["details"].tolist()):
                fallbacks.update(details.get("fallbacks", []))
                if "gpu" in details:
                    gpus[details["gpu"]] += 1
        return dict(sorted(fallbacks.items())), dict(sorted(gpus.items()))

    def by_environment(self, prefix: str, rows: Rows, *, training: bool = False) -> Array:
        """[*rows.shape, E]: the metric PREFIX/ENV of the given runs."""
        if (prefix, training) not in self._tables:
            names = self.experiment.training_environments if training else self.experiment.environments
            every = np.append(np.arange(len(self.runs)), NO_ROW)
            self._tables[prefix, training] = values(self.runs, [f"{prefix}/{name}" for name in names], every)
        return self._tables[prefix, training][rows]

    def all_diverged(self, arm: str) -> list[int]:
        """The replicates in which an arm has no finite trial."""
        finite = self.finite[self.rows[arm]]
        return [r for r, trials in zip(self.replicates, finite, strict=True) if not trials.any()]

    def collapsed(self, rows: Rows) -> NDArray[np.bool_]:
        """Whether a finite run is within the guard of the constant predictor on the training environments."""
        accuracy, constant, risk = (
            self.by_environment(f"{metric}/validation", rows, training=True)
            for metric in ("accuracy", "constant", "risk")
        )
        guard = self.analysis.guard_points
        risk = risk.mean(axis=-1)
        if is_regression(self.experiment.data):  # the targets have variance 1
            return risk >= 1 - guard / 100
        # No constant prediction has a risk below the entropy of the commonest class's share.
        entropy = (entr(constant / 100) + entr(1 - constant / 100)).mean(axis=-1)
        informed = (constant.mean(axis=-1) > IMBALANCED) & (risk < (1 - guard / 100) * entropy)
        return (accuracy.mean(axis=-1) <= constant.mean(axis=-1) + guard) & ~informed

    def find(self, *, method: str, mechanism: str | None = None) -> Arm | None:
        """The first arm with this method and mechanism, whatever its name."""
        return next((a for a in self.experiment.arms if (a.method, a.mechanism) == (method, mechanism)), None)

    def about(self, kind: str, rows: Rows) -> Rows:
        """[R]: positions in `stage(kind)` of the records about the given runs."""
        frame = self.stage(kind)
        ids = [*self.runs["id"].tolist(), None]
        checkpoints = (json.loads(text).get("checkpoint") for text in frame["details"].tolist())
        place = {key: row for row, key in enumerate(zip(frame["subject"].tolist(), checkpoints, strict=True))}
        return np.array([place.get((ids[row], self.checkpoint(row)), NO_ROW) for row in rows], dtype=np.intp)


def at_checkpoint(names: Iterable[str], checkpoint: int | None) -> dict[str, str]:
    """The name under which a checkpoint's metric is recorded -> the name of the final one's."""
    start = prefix(checkpoint)
    return {name: name.removeprefix(start) for name in names if start and name.startswith(start)}


def _by_checkpoint(runs: pd.DataFrame, experiment: Experiment) -> pd.DataFrame:
    earlier = [at_checkpoint(runs.columns, k) for k in experiment.evaluation.earlier]
    final = runs.drop(columns=[name for names in earlier for name in names])
    frames = [
        final.drop(columns=list(names.values()), errors="ignore").join(
            runs[list(names)].rename(columns=names)
        )
        for names in earlier
    ]
    return pd.concat([final, *frames], ignore_index=True) if frames else runs


def load(contents: Contents, experiment: Experiment) -> Grid:
    kinds = ("run", "followup", *stages(experiment))
    frames = {kind: contents.frame(kind, experiment.name) for kind in kinds}
    failures = _first_failures(frames.values())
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
        analysis=contents.protocol.analysis_of(experiment),
        replicates=complete,
        dropped=[failures[index] for index in sorted(failures)],
        states={arm: {state: counts[state] for state in STATES} for arm, counts in states.items()},
        seconds=float(sum(frame["seconds"].sum() for frame in frames.values())),
        runs=_by_checkpoint(kept["run"], experiment),
        followups={kind: kept[kind] for kind in stages(experiment)},
        recorded=_recorded_choices(contents, experiment, kept["followup"]),
    )


def _first_failures(frames: Iterable[pd.DataFrame]) -> dict[int, Failure]:
    """The first failure of each replicate that has one."""
    found: dict[int, Failure] = {}
    for frame in frames:
        failed = frame.loc[frame["status"] == "failed", ["replicate", "kind", "id", "arm", "message"]]
        for failure in failed.to_dict("records"):
            found.setdefault(failure["replicate"], Failure.model_validate(failure))
    return found


def _recorded_choices(
    contents: Contents, experiment: Experiment, followups: pd.DataFrame
) -> dict[str, set[str]]:
    """Finds the models that each selection chose at the time, if its strategy has been edited since."""
    found: dict[str, set[str]] = {}
    for selection in experiment.selections:
        if contents.was_edited(f"{STRATEGIES.kind} {selection.strategy}"):
            for details in map(json.loads, followups["details"]):
                if selection.label in details.get("selected", ()):
                    found.setdefault(selection.label, set()).update(details["selected"][selection.label])
    return found
