"""Counts a profile's training operations without its data: `python -m benchmarks.cost [PROFILE]`.

One step of each arm is counted on tensors that hold no values, as a multiple of the forward pass. That is
done on one MLP and one convolutional network, and then applied to every run's own shape, batch and steps.
"""

import argparse
import json
from collections import Counter, defaultdict
from dataclasses import replace
from pathlib import Path

import torch
from torch.utils.flop_counter import FlopCounterMode

from girm.folders import data_folder, packaged_protocol
from study.data.base import Draw, Environment, Part, Signature
from study.data.resolved import data_set
from study.execution.units import shape
from study.methods.resolved import method_of
from study.networks.base import Network, Weights
from study.networks.resolved import architecture_of
from study.protocol import plan
from study.protocol.plan import Run
from study.protocol.resolution import resolve
from study.protocol.schema import FULL, Experiment
from study.trainers.batches import TrainingRows
from study.trainers.stacked.stack import Segment, Stack
from study.trainers.stacked.warmup import Warmup

ROWS = 4  # of each environment in the counted step
FULL_BATCH = 28_000  # Colored MNIST's training splits: the only full batch in the protocol


def build(experiment: Experiment, run: Run, signature: Signature) -> Network:
    """Pretrained weights would cost the same, so none are fetched."""
    architecture = architecture_of(experiment, run.hyperparameters, run.arm)
    scratch = {"pretrained": False} if hasattr(architecture, "pretrained") else {}
    return architecture.model_copy(update=scratch).build(signature)


def forward_passes(experiment: Experiment, run: Run, network: Network, weights: Weights) -> float:
    """What one step of this run's arm costs, in forward passes."""
    signature = network.signature
    names = experiment.training_environments
    part = Part(torch.zeros(ROWS, *signature.shape), torch.zeros(ROWS, dtype=torch.int64), torch.arange(ROWS))
    draw = Draw([Environment(name, part, part, part) for name in names], [], signature.classes)
    segment = Segment(
        replace(run, hyperparameters=run.hyperparameters | {"batch_size": ROWS}), (1,), weights=weights
    )
    stack = Stack(
        method_of(run.arm, network, [ROWS] * len(names)),
        TrainingRows(draw.to(torch.device("meta"))),
        [segment],
    )
    with FlopCounterMode(display=False) as counter:
        stack.step_()
    return counter.get_total_flops() / (ROWS * len(names) * network.size.flops)


def count(profile: str, data: Path) -> dict[str, Counter[str]]:
    """Counts each network's runs, trained steps and operations. Equation 3 counts as ERM."""
    totals: dict[str, Counter[str]] = defaultdict(Counter)
    examples: dict[str, tuple[Experiment, Network, Weights]] = {}
    passes: dict[tuple[str, str], float] = {}
    flops: dict[tuple[str, Signature, str], int] = {}
    for replicate in plan.replicates(resolve.load_protocol(packaged_protocol(), profile, data)):
        experiment = replicate.experiment
        name = experiment.network.name
        signature = data_set(experiment).signature(data)
        warmup = Warmup(replicate)
        family = "dense" if name == "mlp" else "convolutional"
        mechanisms = {arm.mechanism for arm in experiment.arms if arm.mechanism}
        joint = len(mechanisms) if experiment.adaptation.joint else 0
        for run in replicate.runs:
            key = (name, signature, shape(experiment, run).partition(" ")[2])
            size = run.hyperparameters["batch_size"]
            if key not in flops:
                flops[key] = build(experiment, run, signature).size.flops
            if family not in examples:
                network = build(experiment, run, signature)
                weights = network.initialise(run.key) | network.buffers()
                examples[family] = experiment, network, {k: w.to("meta") for k, w in weights.items()}
            if (family, run.arm.name) not in passes:
                example, network, weights = examples[family]
                passes[family, run.arm.name] = forward_passes(example, run, network, weights)
            rows = FULL_BATCH if size == FULL else int(size) * len(experiment.training_environments)
            steps = run.steps - warmup.start(run)
            if run.arm is warmup.arm:
                steps += round(run.steps * joint / experiment.trials)
            totals[name].update(
                runs=1, steps=steps, flops=round(steps * rows * flops[key] * passes[family, run.arm.name])
            )
    return totals


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("profile", nargs="?", default="full")
    print(json.dumps(count(parser.parse_args().profile, data_folder(None)), indent=1))
