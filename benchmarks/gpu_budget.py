"""Predicts a profile's time on an H100 without one: `python -m benchmarks.gpu_budget [PROFILE]`.

It runs one step of each arm's stack and one of each measurement on the CPU, and counts their operators,
arithmetic and bytes. The prices below are assumptions, chosen on the slow side. No two streams overlap.
"""

import argparse
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils.flop_counter import flop_registry

from girm.folders import data_folder, packaged_protocol
from study.data.resolved import data_set
from study.execution.stacking import Workload, stacking_for, workloads
from study.methods.step import Step
from study.metrics.scores import Models
from study.networks.base import stack
from study.networks.nested import tensors_in
from study.protocol import plan
from study.protocol.resolution.resolve import load_protocol
from study.protocol.schema import Experiment, Protocol
from study.stages.base import Rehearsal
from study.stages.measurements import Measurements
from study.trainers.loaded import Loaded
from study.trainers.stacked.calibration import calibrated
from study.trainers.stacked.stack import Segment, Stack
from study.trainers.stacked.warmup import Warmup

FLOPS = 25e12  # of float32 without TF32; the card's peak is 67e12
BYTES = 2e12  # a second; its peak is 3.35e12
KERNEL = 3e-6  # the least that a kernel takes
LAUNCH = 25e-6  # the host's seconds for an operator outside a graph
CAPTURE = 0.05  # to make a graph, besides running the step three times


@dataclass(frozen=True)
class Cost:
    kernels: float = 0
    flops: float = 0
    device: float = 0  # seconds
    host: float = 0  # seconds, which workers divide

    def __add__(self, other: "Cost") -> "Cost":
        return Cost(**{name: value + vars(other)[name] for name, value in vars(self).items()})

    def __mul__(self, times: float) -> "Cost":
        return Cost(**{name: value * times for name, value in vars(self).items()})

    def seconds(self, workers: int) -> float:
        return self.device + self.host / workers


class _Counter(TorchDispatchMode):
    cost = Cost()

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        tensors = tensors_in((args, result))
        if func.is_view or not tensors:
            self.cost += Cost(host=LAUNCH / 4)
            return result
        formula = flop_registry.get(func.overloadpacket)
        flops = formula(*args, **(kwargs or {}), out_val=result) if formula else 0
        sizes = [min(each.nbytes, each.untyped_storage().nbytes()) for each in tensors]
        gathers = any(word in func.__name__ for word in ("index", "gather", "embedding"))
        moved = 2 * sizes[-1] if gathers else sum(sizes)
        self.cost += Cost(1, flops, max(KERNEL, flops / FLOPS, moved / BYTES), LAUNCH)
        return result


def counted(work: Callable[[], object]) -> Cost:
    """The cost of one call outside a graph."""
    with _Counter() as counter:
        work()
    return counter.cost


def unit(loaded: Loaded, workload: Workload, size: int) -> Cost:
    """One stack of `size` trials of every arm, trained and measured."""
    experiment = loaded.experiment
    network = workload.network
    replicate = replace(loaded.replicate, index=workload.example.replicate)
    warmup = Warmup(replicate)
    total = Cost()
    model = network.initialise(workload.example.key) | network.buffers()
    for run in (run for run in replicate.runs if run.trial == workload.example.trial):
        method = loaded.method_of(run)
        rows = loaded.rows_of(method)
        segments = [Segment(run, (run.steps,))] * size
        step = counted(Stack(method, rows, segments).step_)
        # A captured stack keeps its size until its longest run ends.
        starts = sorted(warmup.start(each) for each in replicate.runs if each.arm is run.arm)
        steps = run.steps - starts[len(starts) // (size + 1)]
        total += replace(step, host=LAUNCH) * steps + step * 3 + Cost(host=CAPTURE)
        if run.arm.training.calibration_batches:
            total += counted(partial(calibrated, method, rows, segments, Step))
    models = Models(network, stack([model] * size), loaded.draw, experiment.arms[-1])
    measuring = (
        counted(partial(Measurements(loaded.experiment, loaded.draw), models))
        * experiment.evaluation.checkpoints
    )
    measuring += (
        counted(partial(loaded.observer, network, models.weights)) * experiment.evaluation.curve_points
    )
    return total + measuring * len(experiment.arms)


def followup(loaded: Loaded, workload: Workload) -> Cost:
    """The cost of a replicate's follow-up. Each call that a stage would time is counted once."""
    network = workload.network
    model = network.initialise(workload.example.key) | network.buffers()

    def eager(work: Callable[[], object]) -> float:
        return counted(work).seconds(1)

    def trains(method: object) -> float:
        raise NotImplementedError("a stage that trains is not counted")

    rehearsal = Rehearsal(network, model, eager, trains)
    return Cost(
        host=sum(
            stage.seconds(rehearsal) for stage in Measurements(loaded.experiment, loaded.draw).stages.values()
        )
    )


def whole(protocol: Protocol, experiment: Experiment, data: Path) -> Cost:
    """The cost of an experiment with all its replicates, as if no look stopped it."""
    data_set(experiment).prepare(data)
    loaded = Loaded(plan.Replicate(protocol, experiment, 0), data, torch.device("cpu"))
    total = Cost()
    for workload in workloads(protocol, experiment, data).values():
        stacking = stacking_for(workload, "cuda")
        if stacking.compile or not stacking.graph:
            raise NotImplementedError("only captured steps that are not compiled are counted")
        trials = workload.trials / experiment.replicates
        size = max(1, min(stacking.stack_size, round(trials)))
        total += unit(loaded, workload, size) * (workload.trials / size)
        total += followup(loaded, workload) * (workload.trials / experiment.trials)
    return total


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("profile", nargs="?", default="gpu")
    parser.add_argument("--protocol", type=Path, default=packaged_protocol(), help="default: the paper's")
    parser.add_argument("--workers", type=int, default=4)
    parser.add_argument("--data", type=Path, help="default: $GIRM_DATA, else your cache")
    given = parser.parse_args()
    data = data_folder(given.data)
    protocol = load_protocol(given.protocol, given.profile, data)
    costs = {experiment.name: whole(protocol, experiment, data) for experiment in protocol.experiments}
    costs["all"] = sum(costs.values(), Cost())
    print(f"{'':18}{'kernels':>12}{'TFLOP':>8}{'device, s':>11}{'host, s':>9}{'minutes':>9}")
    for name, cost in costs.items():
        print(
            f"{name:18}{cost.kernels:12,.0f}{cost.flops / 1e12:8,.0f}{cost.device:11.0f}{cost.host:9.0f}"
            f"{cost.seconds(given.workers) / 60:9.1f}"
        )


if __name__ == "__main__":
    main()
