"""Predicts an experiment's time, from a few timed steps of each arm and one of each measurement."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from statistics import fmean

import torch

from study.invariance import adaptation
from study.invariance.joint import Joint
from study.invariance.mechanisms.adapter import Adapter
from study.methods.base import Method
from study.metrics.scores import Models, scores
from study.networks.base import stack
from study.plan import Replicate, Run
from study.protocol import resolve
from study.protocol.schema import ERM, Experiment, Protocol
from study.selection import rules
from study.stages.followup import adapted_mechanisms
from study.stages.probes import full_probes, light_probes
from study.stages.sample import paired_sample
from study.timing import MAX_CALLS, seconds_a_call
from study.trainers.stacked import acceleration, execution
from study.trainers.stacked.search import shares_warmup
from study.trainers.stacked.stack import Segment, Stack
from study.workspace import Loaded

TIMED_SHAPES = 4  # any other is scaled from the nearest of these, by its operations
TIMED_SECONDS = 0.15


@dataclass(frozen=True)
class Estimate:
    """Seconds of one worker."""

    training: float
    measuring: float  # evaluation, adaptation and probing
    compiling: float  # which every worker repeats

    def seconds(self, workers: int) -> float:
        return (self.training + self.measuring) / workers + self.compiling


def estimate(protocol: Protocol, experiment: Experiment, data: Path, device: torch.device) -> Estimate:
    """Needs the data. On a GPU it is an upper bound, because it times one arm at a time."""
    resolve.data_set(experiment).prepare(data)
    loaded = Loaded(Replicate(protocol, experiment, 0), data, device)
    found = sorted(execution.workloads(protocol, experiment, data).values(), key=lambda w: w.step_cost)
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

    def __init__(self, loaded: Loaded, workload: execution.Workload, device: torch.device) -> None:
        self.loaded, self.experiment, self.device = loaded, loaded.experiment, device
        self.network, self.strategy = workload.network, execution.strategy_for(workload, device.type)
        example, protocol = workload.example, loaded.replicate.protocol
        replicates = [Replicate(protocol, self.experiment, i) for i in range(self.experiment.replicates)]
        self.all_runs = [run for replicate in replicates for run in replicate.runs]
        self.runs = [run for run in replicates[example.replicate].runs if run.trial == example.trial]
        per_replicate = workload.trials / self.experiment.replicates
        self.size = max(1, round(per_replicate / -(-per_replicate // self.strategy.stack_size)))

    def estimate(self) -> Estimate:
        experiment, erm = self.experiment, self.experiment.arm(ERM)
        compiling, gain = self._compilation()
        training = 0.0
        for run in self.runs:
            shared = shares_warmup(run.arm, erm)
            steps = fmean(r.steps - r.switch * shared for r in self.all_runs if r.arm is run.arm)
            # A stack of runs that start at different switches is on average about half full.
            size = (self.size + 2) // 2 if shared and not self.strategy.graph else self.size
            training += steps * gain * self._step(run, self.loaded.method(run.arm, self.network), size)
        if experiment.adaptation.joint and (mechanisms := adapted_mechanisms(self.loaded.replicate)):
            first = next(run for run in self.runs if run.arm is erm)
            joint = [self._step(first, Joint(self.loaded.setup(self.network, m)), 1) for m in mechanisms]
            training += first.steps * sum(joint) / experiment.trials
        return Estimate(training, self._measuring(), compiling)

    def _stack(self, run: Run, method: Method, size: int) -> Stack:
        return Stack(method, self.loaded.pool, [Segment(run, (3 * MAX_CALLS,))] * size)

    def _step(self, run: Run, method: Method, size: int) -> float:
        trainee = self._stack(run, method, size)
        if not self.strategy.graph:
            return self._time(trainee.step_) / size
        with torch.cuda.stream(torch.cuda.Stream()):
            torch.cuda.synchronize()
            return self._time(acceleration.capture(trainee) or trainee.step_) / size

    def _compilation(self) -> tuple[float, float]:
        """Seconds to compile every arm, and the share of an eager step's time that is then left."""
        if not self.strategy.compile:
            return 0.0, 1.0
        seconds, eager, compiled = [], 0.0, 0.0
        for run in (self.runs[0], self.runs[len(self.runs) // 2], self.runs[-1]):
            trainee = self._stack(run, self.loaded.method(run.arm, self.network), self.size)
            eager += self._time(trainee.step_, 4 * TIMED_SECONDS)
            started = time.perf_counter()
            acceleration.compile_(trainee, (run.arm.model_dump_json(), repr(self.network)))
            seconds.append(time.perf_counter() - started)
            compiled += self._time(trainee.step_, 4 * TIMED_SECONDS)
        return fmean(seconds[1:]) * len(self.runs), compiled / eager  # the first also starts the compiler

    def _measuring(self) -> float:
        loaded, experiment, network, draw = self.loaded, self.experiment, self.network, self.loaded.draw
        model = network.initialise(self.runs[0].key) | network.buffers()
        model = {name: weight.to(self.device) for name, weight in model.items()}
        one, many = (Models(network, stack([model] * size), draw) for size in (1, self.size))

        def evaluate() -> None:
            scores(many, experiment)
            if loaded.sample:
                light_probes(many, loaded.sample)
            for _ in range(experiment.evaluation.curve_points):
                loaded.observer(network, many.weights)

        def adapt(mechanism: str) -> None:
            given, settings = (network, Adapter(mechanism, network), model), experiment.adaptation
            alpha = adaptation.fit_all(*given, draw, settings)
            adaptation.score(*given, alpha, draw, settings, experiment.evaluation.max_samples)

        mechanisms, trials = adapted_mechanisms(loaded.replicate), experiment.trials
        adapting = fmean([self._time(partial(adapt, name), 0) for name in mechanisms[::4]] or [0])
        sample = paired_sample(draw, experiment.probes.samples)
        probing = self._time(partial(full_probes, one, one, sample, experiment.probes.folds)) if sample else 0
        selected = trials * (1 - (1 - 1 / trials) ** len(rules.STRATEGIES))  # distinct, an arm
        adaptations: float = len(mechanisms) * (1 + experiment.adaptation.joint)
        adaptations += selected * sum(bool(arm.mechanism) for arm in experiment.arms)
        followup = adaptations * adapting + selected * len(experiment.arms) * probing
        return len(experiment.arms) * self._time(evaluate) / self.size + followup / trials

    def _time(self, work: Callable[[], object], seconds: float = TIMED_SECONDS) -> float:
        return seconds_a_call(work, self.device, seconds)
