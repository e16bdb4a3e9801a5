"""Chooses how the runs of each shape are stacked.

The choice is a function of the protocol and the device's kind, never of a timing, so that two stores of one
protocol agree. docs/performance.md has the measurements behind the thresholds.
"""

from dataclasses import dataclass
from pathlib import Path

import torch

from study.data.backbones.extraction import extracting_on
from study.data.resolved import data_set
from study.execution.sources import components
from study.execution.units import shape
from study.networks.base import Network
from study.networks.resolved import architecture_of
from study.protocol.plan import Replicate, Run
from study.protocol.schema import FULL, Experiment, Protocol
from study.store.lock import Lock, Stacking

# A stack's activations and weights: on a CPU, where it is half full on average, they should stay in cache.
STACK_ELEMENTS = {"cpu": 1_200_000, "cuda": 2**27}
MAX_STACK = {"cpu": 16, "cuda": 256}
STEP_OVERHEAD_FLOPS = 4e6  # what a step costs besides arithmetic, in forward-pass operations
CONVOLUTION_OVERHEAD_FLOPS = 6e7  # and each convolution's calls, which dominate a small network's step
COST_PER_SECOND = {"cpu": 1.2e10, "cuda": 2e12}  # eager; the GPU's is an estimate
COMPILE_SECONDS = 60  # of one arm's eager training at one shape; less does not repay compiling it
COMPILE_BELOW = 15
# Bytes that a step holds for each activation and weight: float32, with its gradients of two orders.
BYTES_AN_ELEMENT = 4 * 8


@dataclass(frozen=True)
class Workload:
    """The runs of one experiment that share a shape."""

    example: Run
    network: Network
    rows: int  # of a step's batch, over all environments
    trials: int  # over all replicates
    streams: bool  # its batches are read from disk
    plugged: bool = False  # some arm's step runs a plugin's code

    @property
    def step_cost(self) -> float:
        """A number that is roughly proportional to the time of one run's step."""
        convolutions = len([layer for layer in self.network.layers if layer.kernel])
        overhead = STEP_OVERHEAD_FLOPS + convolutions * CONVOLUTION_OVERHEAD_FLOPS
        return overhead + self.rows * self.network.size.flops

    @property
    def elements(self) -> int:
        """The activations and weights of one run's step."""
        return self.rows * self.network.size.activations + self.network.size.weights


@dataclass(frozen=True)
class Costs:
    """What the steps of one experiment's runs cost."""

    by_shape: dict[str, float]  # `Workload.step_cost`
    mean: float  # over its trials
    step_bytes: float  # the memory of its largest stack


def workloads(protocol: Protocol, experiment: Experiment, data: Path) -> dict[str, Workload]:
    """Reads the data, and gives a workload for each shape."""
    replicates = [Replicate(protocol, experiment, index) for index in range(experiment.replicates)]
    source = data_set(experiment)
    with extracting_on(None):  # only sizes are wanted
        fits = [environment.fit for environment in source.draw(data, replicates[0].key).training]
    signature = source.signature(data)
    streams = not all(isinstance(part.x, torch.Tensor) for part in fits)
    in_a_step = ("method ", "mechanism ", "network ")
    plugged = any(name.startswith(in_a_step) for name in components(experiment, experiment.arms))

    by_shape: dict[str, list[Run]] = {}  # with one run for each trial
    for replicate in replicates:
        for run in replicate.runs[:: len(experiment.arms)]:
            by_shape.setdefault(shape(experiment, run), []).append(run)
    found = {}
    for label, trials in by_shape.items():
        example = trials[-1]
        size = example.hyperparameters["batch_size"]
        rows = len(fits) * (max(map(len, fits)) if size == FULL else int(size))
        network = architecture_of(experiment, example.hyperparameters).build(signature)
        found[label] = Workload(example, network, rows, len(trials), streams, plugged)
    return found


def stacking_for(workload: Workload, device: str) -> Stacking:
    network = workload.network
    fused = device == "cpu"
    if not network.capturable or workload.streams:
        capturable = network.capturable or (network.training_capturable and not workload.plugged)
        streams_all_rows = workload.streams and workload.example.hyperparameters["batch_size"] == FULL
        return Stacking(graph=device == "cuda" and capturable and not streams_all_rows, fused=fused)
    if any(layer.kernel for layer in network.layers):
        # Stacking convolutions only adds copies, and compiling them gains nothing. On a GPU the arms overlap.
        return Stacking(graph=device == "cuda", fused=fused)
    size = max(1, min(MAX_STACK[device], STACK_ELEMENTS[device] // workload.elements))
    # An arm trains about half of its steps itself; the rest it shares with ERM.
    seconds = workload.trials * workload.example.steps / 2 * workload.step_cost / COST_PER_SECOND[device]
    if device == "cuda":
        return Stacking(stack_size=size, compile=seconds > COMPILE_SECONDS, graph=True)
    # A compiled stack cannot shrink as its runs end. One compiled run beats all but the largest eager stacks.
    if workload.plugged and seconds > COMPILE_SECONDS and size <= COMPILE_BELOW:
        return Stacking(compile=True, fused=True)
    return Stacking(stack_size=size, fused=True)


def stack_experiment(
    protocol: Protocol, experiment: Experiment, data: Path, device: str
) -> dict[str, Stacking]:
    """The stacking of each of the experiment's shapes, on this kind of device."""
    found = workloads(protocol, experiment, data)
    return {label: stacking_for(workload, device) for label, workload in found.items()}


def costs_of(lock: Lock, experiment: Experiment, data: Path) -> Costs:
    found = workloads(lock.protocol, experiment, data)
    stackings = lock.execution.tactics[experiment.name]
    total = sum(workload.step_cost * workload.trials for workload in found.values())
    largest = max(
        min(experiment.trials, stackings[label].stack_size) * workload.elements
        for label, workload in found.items()
    )
    return Costs(
        by_shape={label: workload.step_cost for label, workload in found.items()},
        mean=total / sum(workload.trials for workload in found.values()),
        step_bytes=largest * BYTES_AN_ELEMENT,
    )
