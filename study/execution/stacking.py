"""Chooses the device, and how each shape runs on it. The choice is a function of the protocol and the
device's kind, never of a timing, so that two stores of one protocol agree. docs/performance.md has the
measurements behind the thresholds."""

from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import torch

from study.data.backbones.features import extracting_on
from study.data.resolved import data_set
from study.execution import inputs
from study.execution.units import shape
from study.networks.base import Network
from study.networks.resolved import architecture_of
from study.protocol.plan import Replicate, Run
from study.protocol.schema import FULL, Experiment, Protocol
from study.store.lock import Execution, Stacking

# A stack's activations and weights: on a CPU, where it is half full on average, they should stay in cache.
STACK_ELEMENTS = {"cpu": 1_200_000, "cuda": 2**27}
MAX_STACK = {"cpu": 16, "cuda": 256}
STEP_OVERHEAD_FLOPS = 4e6  # what a step costs besides arithmetic, in forward-pass operations
CONVOLUTION_OVERHEAD_FLOPS = 6e7  # and each convolution's calls, which dominate a small network's step
COST_PER_SECOND = {"cpu": 1.2e10, "cuda": 2e12}  # eager; the GPU's is an estimate
COMPILE_SECONDS = 60  # of one arm's eager training at one shape; less does not repay compiling it
COMPILE_BELOW = 15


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
        """Roughly proportional to the time of one run's step."""
        convolutions = sum(bool(layer.kernel) for layer in self.network.layers)
        overhead = STEP_OVERHEAD_FLOPS + convolutions * CONVOLUTION_OVERHEAD_FLOPS
        return overhead + self.rows * self.network.size.flops


def workloads(protocol: Protocol, experiment: Experiment, data: Path) -> dict[str, Workload]:
    """By shape. Reads the data."""
    replicates = [Replicate(protocol, experiment, index) for index in range(experiment.replicates)]
    source = data_set(experiment)
    with extracting_on(None):  # only sizes are wanted
        fits = [environment.fit for environment in source.draw(data, replicates[0].key).training]
    signature, streams = source.signature(data), not all(isinstance(part.x, torch.Tensor) for part in fits)
    trials = [run for replicate in replicates for run in replicate.runs[:: len(experiment.arms)]]
    counts = Counter(shape(experiment, run) for run in trials)
    used = {name for arm in experiment.arms for name in inputs.components(protocol, experiment, arm)}
    plugged, found = any(name.startswith(("method ", "mechanism ", "network ")) for name in used), {}
    for label, run in {shape(experiment, run): run for run in trials}.items():
        size = run.hyperparameters["batch_size"]
        rows = len(fits) * (max(map(len, fits)) if size == FULL else int(size))
        network = architecture_of(experiment, run.hyperparameters).build(signature)
        found[label] = Workload(run, network, rows, counts[label], streams, plugged)
    return found


def stacking_for(workload: Workload, device: str) -> Stacking:
    network, fused = workload.network, device == "cpu"
    if not network.capturable or workload.streams:
        safe = network.capturable or (network.training_capturable and not workload.plugged)
        unfed = workload.streams and workload.example.hyperparameters["batch_size"] == FULL
        return Stacking(graph=device == "cuda" and safe and not unfed, fused=fused)
    if any(layer.kernel for layer in network.layers):
        # Stacking convolutions only adds copies, and compiling them gains nothing. On a GPU the arms overlap.
        return Stacking(graph=device == "cuda", fused=fused)
    elements = workload.rows * network.size.activations + network.size.weights
    size = max(1, min(MAX_STACK[device], STACK_ELEMENTS[device] // elements))
    # An arm trains about half of its steps itself; the rest it shares with ERM.
    seconds = workload.trials * workload.example.steps / 2 * workload.step_cost / COST_PER_SECOND[device]
    if device == "cuda":
        return Stacking(stack_size=size, compile=seconds > COMPILE_SECONDS, graph=True)
    # A compiled stack cannot shrink as its runs end. One compiled run beats all but the largest eager stacks.
    if workload.plugged and seconds > COMPILE_SECONDS and size <= COMPILE_BELOW:
        return Stacking(compile=True, fused=True)
    return Stacking(stack_size=size, fused=True)


def choose_stacking(
    protocol: Protocol, data: Path, device: torch.device, frozen: Execution | None = None
) -> Execution:
    """After an amendment, `frozen` keeps the strategies of the shapes that it already knew."""
    kind: Literal["cpu", "cuda"] = "cuda" if device.type == "cuda" else "cpu"
    known = frozen.tactics if frozen and frozen.device == kind else {}
    tactics = {
        e.name: {
            label: known.get(e.name, {}).get(label) or stacking_for(workload, kind)
            for label, workload in workloads(protocol, e, data).items()
        }
        for e in protocol.experiments
    }
    return Execution(device=kind, threads=1, tactics=tactics)
