"""Predicts an experiment's time, from a few timed steps of each arm and one of each measurement."""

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
    """Seconds of one worker."""

    training: float
    measuring: float  # evaluation, and the stages that follow selection
    compiling: float  # which every worker repeats

    def seconds(self, workers: int) -> float:
        return (self.training + self.measuring) / workers + self.compiling


def estimate(protocol: Protocol, experiment: Experiment, data: Path, device: torch.device) -> Estimate:
    """Needs the data. On a GPU it is an upper bound, because it times one arm at a time."""
    prepare_data(experiment, data, device)
    loaded = Loaded(Replicate(protocol, experiment, 0), data, device)
    found = sorted(workloads(protocol, experiment, data).values(), key=lambda w: w.step_cost)
    count = min(TIMED_SHAPES, len(found))
    training = measuring = compiling = 0.0
    for i in range(count):
        alike = found[i * len(found) // count : (i + 1) * len(found) // count]
        timed = alike[len(alike) // 2]
        trials = sum(w.trials * w.step_cost for w in alike) / timed.step_cost
        each = _Trial(loaded, timed, device).estimate()
        training, measuring = training + trials * each.training, measuring + trials * each.measuring
        compiling += each.compiling * len(alike)
    return Estimate(training, measuring, compiling)


class _Trial:
    """One trial of one shape, with its share of the replicate's follow-up."""

    def __init__(self, loaded: Loaded, workload: Workload, device: torch.device) -> None:
        self.loaded, self.experiment, self.device = loaded, loaded.experiment, device
        self.network, stacking = workload.network, stacking_for(workload, device.type)
        example = workload.example
        replicate = replace(loaded.replicate, index=example.replicate)
        self.runs = [run for run in replicate.runs if run.trial == example.trial]
        per_replicate = workload.trials / self.experiment.replicates
        self.size = max(1, round(per_replicate / -(-per_replicate // stacking.stack_size)))
        self.stacking = stacking.model_copy(update={"stack_size": self.size})

    def estimate(self) -> Estimate:
        loaded, experiment, network = self.loaded, self.experiment, self.network
        fits = [Fit(loaded.method_of(run), [run]) for run in self.runs]
        again = len(experiment.training_environments)
        fits += [fit for fit in fits if fit.runs[0].arm.leave_one_out for _ in range(again)]
        groups = by_trainer(fits, lambda fit: fit.method.trainer).items()
        seconds = [kind(loaded, self.stacking).seconds(own) for kind, own in groups]
        training, compiling = map(sum, zip(*seconds, strict=True))
        model = network.initialise(self.runs[0].key) | network.buffers()
        model = {name: weight.to(self.device) for name, weight in model.items()}
        many = Models(network, stack([model] * self.size), loaded.draw, experiment.arms[-1])

        def evaluate() -> None:
            for _ in range(experiment.evaluation.checkpoints):
                Measurements(loaded.experiment, loaded.draw)(many)
            for _ in range(experiment.evaluation.curve_points):
                loaded.observer(network, many.weights)

        rehearsal = Rehearsal(network, model, self._time, self._alone)
        followup = sum(
            stage.seconds(rehearsal) for stage in Measurements(loaded.experiment, loaded.draw).stages.values()
        )
        evaluating = len(experiment.arms) * self._time(evaluate) / self.size
        return Estimate(training, evaluating + followup / experiment.trials, compiling)

    def _alone(self, method: Method) -> float:
        """One run of a method that is no arm's."""
        trainer = TRAINERS[method.trainer](
            self.loaded, Stacking(graph=self.stacking.graph, fused=self.stacking.fused)
        )
        return trainer.seconds([Fit(method, self.runs[:1], "timed")])[0]

    def _time(self, work: Callable[[], object]) -> float:
        return seconds_a_call(work, self.device, TIMED_SECONDS)
