"""What follows a replicate's search: select, run each stage, and keep the selected weights."""

import math
import time
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import torch

from study.fallbacks import noting
from study.metrics.scores import Models
from study.networks.base import Weights, stack
from study.plan import ID_LENGTH, Replicate, Run
from study.registry import STRATEGIES
from study.search import run_unit
from study.selection import rules
from study.stages.base import Measurements, Numbers, stages_of
from study.store.lock import Execution
from study.store.shards import Record
from study.streams import digest
from study.trainers.checkpoint import Checkpoint
from study.units import shape, units
from study.workspace import Workspace

Finite = Mapping[str, Mapping[str, float]]  # run id -> metrics, for the runs that did not diverge
Stacks = Mapping[str, tuple[int, ...]]  # run id -> the trials of the stack that it was trained in


def run_followup(
    workspace: Workspace,
    replicate: Replicate,
    execution: Execution,
    finite: Finite,
    checkpoint: Checkpoint,
    stacks: Stacks | None = None,
) -> list[Record]:
    def attempt(frugal: bool) -> list[Record]:
        followup = Followup(workspace, replicate, execution, finite, checkpoint, frugal)
        stages = Measurements(replicate.experiment, followup.loaded.draw).stages
        needed = [run for stage in stages.values() for run in stage.needs(followup)]
        followup.retrain_missing([*followup.chosen, *needed], stacks or {})
        records = [record for kind, stage in stages.items() for record in stage.records(kind, followup)]
        for run in followup.chosen:
            workspace.write_weights(workspace.kept(run), followup.weights(run))
        return records

    with noting(workspace.device, checkpoint.note):
        records, notes = checkpoint.within_memory("the follow-up", attempt)
    notes += sorted(checkpoint.notes | workspace.load(replicate).fallbacks)
    details: dict[str, Any] = {"fallbacks": notes} if notes else {}
    # If a plugin's strategy is edited later, these are still the registered study's choices.
    for each in replicate.experiment.selections:
        if not STRATEGIES.is_built_in(each.strategy):
            chosen = [model for model, labels in selected(replicate, finite).items() if each.label in labels]
            details.setdefault("selected", {})[each.label] = chosen
    return [replace(followup_record(replicate), details=details), *records]


def selected(replicate: Replicate, finite: Finite) -> dict[str, list[str]]:
    """`Run.model_id` -> the strategies that chose it."""
    experiment, analysis = replicate.experiment, replicate.protocol.analysis
    chosen: dict[str, list[str]] = {}
    for arm in experiment.arms:
        runs = {run.trial: run for run in replicate.runs if run.arm is arm and run.id in finite}
        metrics = {trial: finite[run.id] for trial, run in runs.items()}
        for label, (trial, checkpoint) in rules.choices(experiment, analysis, arm, metrics).items():
            chosen.setdefault(runs[trial].at(checkpoint).model_id, []).append(label)
    return chosen


def steps_to_train(replicate: Replicate) -> float:
    return sum(stage.steps(replicate) for stage in stages_of(replicate.experiment).values())


def followup_record(replicate: Replicate) -> Record:
    """The record that marks a follow-up as finished, or as failed."""
    return Record(
        replicate.followup_id, "followup", replicate.followup_id, replicate.experiment.name, replicate.index
    )


def clear_weights(workspace: Workspace, replicate: Replicate) -> None:
    """Once the follow-up is stored, only the selected weights are still wanted."""
    for run in _models(replicate):
        workspace.waiting(run).unlink(missing_ok=True)


def _models(replicate: Replicate) -> list[Run]:
    """Each run at each of its checkpoints."""
    return [run.at(k) for run in replicate.runs for k in (*replicate.experiment.evaluation.earlier, None)]


class Followup:
    """A replicate after selection, as a stage sees it."""

    def __init__(
        self,
        workspace: Workspace,
        replicate: Replicate,
        execution: Execution,
        finite: Finite,
        checkpoint: Checkpoint,
        frugal: bool = False,
    ) -> None:
        self.frugal = frugal  # memory has run out, so spend time to save it
        self.workspace, self.replicate = workspace, replicate
        self.finite, self.checkpoint = finite, checkpoint
        self.loaded, self.experiment = workspace.load(replicate), replicate.experiment
        self.units = {trial: unit for unit in units(replicate, execution) for trial in unit.trials}
        self.strategies = selected(replicate, finite)
        self.chosen = [model for model in _models(replicate) if model.model_id in self.strategies]

    def retrain_missing(self, runs: list[Run], stacks: Stacks) -> None:
        """Weights are only a cache. After an amendment, a merge or a clean-up they may be gone.

        An amendment can restack the trials. Only a run's first stack is sure to give its recorded metrics.
        """
        shapes = {run.trial: shape(self.experiment, run) for run in self.replicate.runs}
        lost: dict[tuple[int, ...], set[str]] = {}
        for run in (run for run in runs if self.workspace.read_weights(run) is None):
            first = stacks.get(run.id, ())
            intact = {shapes.get(trial) for trial in first} == {shapes[run.trial]}
            lost.setdefault(first if intact else self.units[run.trial].trials, set()).add(run.id)
        for trials, wanted in lost.items():
            self.checkpoint.forget(f"{trials} measured")
            run_unit(self.workspace, replace(self.units[trials[0]], trials=trials), wanted, self.checkpoint)
            self.checkpoint.forget(f"{trials} ")

    def weights(self, run: Run) -> Weights:
        weights = self.workspace.read_weights(run)
        if weights is None:
            raise FileNotFoundError(f"the weights of run {run.id} were removed while they were in use")
        return weights

    def model(self, run: Run) -> Models:
        return Models(self.loaded.network(run), stack([self.weights(run)]), self.loaded.draw)

    def blank(self, kind: str, subject: str, mechanism: str) -> Record:
        """A record before anything is measured. `subject` is a `Run.model_id`."""
        marker = followup_record(self.replicate)
        record_id = digest([marker.unit, kind, mechanism, subject])[:ID_LENGTH]
        return replace(marker, id=record_id, kind=kind, mechanism=mechanism, subject=subject)

    def record(self, kind: str, run: Run, mechanism: str, measure: Callable[[], Numbers]) -> Record:
        """Measures once, even if the follow-up is stopped and resumed."""

        def as_tensors() -> Weights:
            return {name: torch.tensor(float(v), dtype=torch.float64) for name, v in measure().items()}

        started = time.perf_counter()
        found = self.checkpoint.once(f"{kind} {mechanism} {run.model_id}", as_tensors)
        metrics = {name: float(found[name]) for name in sorted(found)}
        finite = all(map(math.isfinite, metrics.values()))
        return replace(
            self.blank(kind, run.model_id, mechanism),
            subject=run.id,
            trial=run.trial,
            arm=run.arm.name,
            seconds=time.perf_counter() - started,
            status="done" if finite else "diverged",
            metrics=metrics if finite else {},
            details={"checkpoint": run.checkpoint} if run.checkpoint else {},
        )
