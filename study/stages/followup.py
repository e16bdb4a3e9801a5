"""A replicate after its search: the models that were selected, and the records that stages make of them."""

import math
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import SupportsFloat

import torch

from study.metrics.scores import Models
from study.networks.base import Weights, stack
from study.protocol.plan import ID_LENGTH, Replicate, Run
from study.protocol.streams import digest
from study.selection import rules
from study.store.lock import Stacking
from study.store.shards import Record
from study.trainers.loaded import Loaded
from study.trainers.resume import ResumeState

Numbers = Mapping[str, SupportsFloat]
Finite = Mapping[str, Mapping[str, float]]  # run id -> metrics, for the runs that did not diverge


def selected(replicate: Replicate, finite: Finite) -> dict[str, list[str]]:
    """The strategies that chose each selected model, by `Run.model_id`."""
    experiment = replicate.experiment
    analysis = replicate.protocol.analysis
    chosen: dict[str, list[str]] = {}
    for arm in experiment.arms:
        runs = {run.trial: run for run in replicate.runs if run.arm is arm and run.id in finite}
        metrics = {trial: finite[run.id] for trial, run in runs.items()}
        for label, (trial, checkpoint) in rules.choices(experiment, analysis, arm, metrics).items():
            chosen.setdefault(runs[trial].at(checkpoint).model_id, []).append(label)
    return chosen


def followup_record(replicate: Replicate) -> Record:
    """The record that marks a follow-up as finished, or as failed."""
    return Record(
        replicate.followup_id, "followup", replicate.followup_id, replicate.experiment.name, replicate.index
    )


def models_of(replicate: Replicate) -> list[Run]:
    """Each run at each of its checkpoints."""
    return [run.at(k) for run in replicate.runs for k in (*replicate.experiment.evaluation.earlier, None)]


@dataclass
class Followup:
    """A replicate after selection, as a stage sees it."""

    loaded: Loaded
    finite: Finite
    read_weights: Callable[[Run], Weights | None]
    stacking: Mapping[int, Stacking]  # how each trial was executed
    resume: ResumeState
    low_memory: bool = False  # memory has run out, so spend time to save it

    def __post_init__(self) -> None:
        self.replicate = self.loaded.replicate
        self.experiment = self.loaded.experiment
        self.strategies = selected(self.replicate, self.finite)
        self.chosen = [model for model in models_of(self.replicate) if model.model_id in self.strategies]

    def weights(self, run: Run) -> Weights:
        weights = self.read_weights(run)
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
        found = self.resume.once(f"{kind} {mechanism} {run.model_id}", as_tensors)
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
