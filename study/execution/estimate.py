"""Predicts an experiment's time, from a few timed steps of each arm and one of each measurement."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

import torch

from study.data.resolved import prepare_data
from study.devices.timing import seconds_a_call
from study.execution.stacking import Workload, stacking_for, workloads
from study.methods.base import Method
from study.metrics.scores import Models
from study.networks.base import stack
from study.protocol.plan import Replicate
from study.protocol.schema import Experiment, Protocol
from study.stages.base import Rehearsal
from study.stages.measurements import Measurements
from study.store.lock import Stacking
from study.trainers import TRAINERS
from study.trainers.base import Fit, by_trainer
from study.trainers.loaded import Loaded

TIMED_SHAPES = 4  # any other is scaled from the nearest of these, by its operations
TIMED_SECONDS = 0.15


@dataclass(frozen=True)
class Estimate:
    """The seconds that one worker would take."""

    training: float
    measuring: float  # evaluation, and the stages that follow selection
    compiling: float  # which every worker repeats

    def seconds(self, workers: int) -> float:
        return (self.training + self.measuring) / workers + self.compiling


def estimate(protocol: Protocol, experiment: Experiment, data: Path, device: torch.device) -> Estimate:
    """It needs the data. On a GPU it is an upper bound, because it times one arm at a time."""
    prepare_data(experiment, data, device)
    loaded = Loaded(Replicate(protocol, experiment, 0), data, device)
    by_cost = sorted(workloads(protocol, experiment, data).values(), key=lambda each: each.step_cost)
    count = min(TIMED_SHAPES, len(by_cost))
    training = measuring = compiling = 0.0
    for i in range(count):
        alike = by_cost[i * len(by_cost) // count : (i + 1) * len(by_cost) // count]
        timed = alike[len(alike) // 2]
        trials = sum(each.trials * each.step_cost for each in alike) / timed.step_cost
        one = _Trial(loaded, timed).estimate()
        training += trials * one.training
        measuring += trials * one.measuring
        compiling += len(alike) * one.compiling
    return Estimate(training, measuring, compiling)


class _Trial:
    """One trial of one shape, with its share of the replicate's follow-up."""

    def __init__(self, loaded: Loaded, workload: Workload) -> None:
        self.loaded = loaded
        self.experiment = loaded.experiment
        self.device = loaded.device
        self.network = workload.network
        replicate = replace(loaded.replicate, index=workload.example.replicate)
        self.runs = [run for run in replicate.runs if run.trial == workload.example.trial]

        stacking = stacking_for(workload, self.device.type)
        trials = workload.trials / self.experiment.replicates
        usual_size = max(1, round(trials / math.ceil(trials / stacking.stack_size)))
        self.stacking = stacking.model_copy(update={"stack_size": usual_size})

    def estimate(self) -> Estimate:
        fits = [Fit(self.loaded.method_of(run), [run]) for run in self.runs]
        repeated = [fit for fit in fits if fit.runs[0].arm.leave_one_out]
        for _ in self.experiment.training_environments:
            fits += repeated
        training = compiling = 0.0
        for trainer, own in by_trainer(fits, lambda fit: fit.method.trainer).items():
            to_train, to_compile = trainer(self.loaded, self.stacking).seconds(own)
            training += to_train
            compiling += to_compile
        return Estimate(training, self._measuring(), compiling)

    def _measuring(self) -> float:
        experiment = self.experiment
        size = self.stacking.stack_size
        initial = self.network.initialise(self.runs[0].key) | self.network.buffers()
        model = {name: weight.to(self.device) for name, weight in initial.items()}
        models = Models(self.network, stack([model] * size), self.loaded.draw, experiment.arms[-1])

        def evaluate() -> None:
            for _ in range(experiment.evaluation.checkpoints):
                Measurements(experiment, self.loaded.draw)(models)
            for _ in range(experiment.evaluation.curve_points):
                self.loaded.observer(self.network, models.weights)

        rehearsal = Rehearsal(self.network, model, self._time, self._alone)
        stages = Measurements(experiment, self.loaded.draw).stages.values()
        followup = sum(stage.seconds(rehearsal) for stage in stages)
        return len(experiment.arms) * self._time(evaluate) / size + followup / experiment.trials

    def _alone(self, method: Method) -> float:
        """The seconds of one run of a method that is no arm's."""
        trainer = TRAINERS[method.trainer](
            self.loaded, Stacking(graph=self.stacking.graph, fused=self.stacking.fused)
        )
        return trainer.seconds([Fit(method, self.runs[:1], "timed")])[0]

    def _time(self, work: Callable[[], object]) -> float:
        return seconds_a_call(work, self.device, TIMED_SECONDS)
