"""The arms of the published recipes on a few random rows, for our trainer and for the authors' code."""

from dataclasses import replace
from functools import cache
from pathlib import Path

import numpy as np
import torch

from girm.reproductions import RECIPES
from study.data.base import Draw, Environment, Part
from study.data.resolved import data_set
from study.methods.resolved import method_of
from study.networks.resolved import architecture_of
from study.protocol.plan import Replicate
from study.protocol.resolution import resolve
from study.trainers.batches import TrainingRows
from study.trainers.stacked.stack import Segment, Stack

RECORD = Path(__file__).with_name("steps.json")
STEPS, BATCH, ROWS = 5, 4, 14  # three whole batches, so the rotation comes round and leaves rows out
CONSTRAINED = ("IRM-v1 (PM)", "IRM-v1 (ALM)", "MRI-v1 (PM)", "MRI-v1 (ALM)")
CASES = [
    *(
        ("mri-shape-texture", e, arm)
        for e in ("regression", "classification")
        for arm in ("erm", *CONSTRAINED)
    ),
    *(("mri-cmnist", e, arm) for e in ("cmnist-a", "cmnist-b") for arm in CONSTRAINED),
    *(("linear-unit-tests", "example1s", arm) for arm in ("erm", "IRMv1", "IGA")),
    *(("linear-unit-tests", "example3", arm) for arm in ("IRMv1", "IGA")),
]


@cache
def published(recipe):
    return resolve.load_protocol(RECIPES[recipe].protocol, "published", Path())


def prepared(recipe, experiment, arm):
    """A stack of that arm's first run in float64, its data, and its first weights."""
    protocol = published(recipe)
    experiment = protocol.experiment(experiment)
    signature = data_set(experiment).signature(Path())
    rng = np.random.default_rng(0)
    environments = []
    for name in experiment.training_environments:
        x, first, second = rng.random((ROWS, *signature.shape), np.float32), *rng.normal(size=(2, ROWS))
        y = ((first > 0).astype(np.int64), first, first + 1j * second)[signature.targets]
        part = Part(torch.from_numpy(x), torch.from_numpy(y), torch.arange(ROWS))
        environments.append(Environment(name, part, part, part))
    run = next(run for run in Replicate(protocol, experiment, 0).runs if run.arm.name == arm)
    training = run.arm.training.model_copy(update={"precision": "float64"})
    smaller = {"steps": STEPS} | (
        {} if run.hyperparameters["batch_size"] == "full" else {"batch_size": BATCH}
    )
    run = replace(
        run,
        arm=run.arm.model_copy(update={"training": training}),
        hyperparameters=run.hyperparameters | smaller,
    )
    network = architecture_of(experiment, {}).build(signature)
    draw = Draw(environments, [], 2)
    method = method_of(run.arm, network, [ROWS] * len(environments))
    return Stack(method, TrainingRows(draw), [Segment(run, (STEPS,))]), draw, method.initialise(run.key)


def fingerprint(weights):
    """Two sums over all the weights, in which each has its own factor."""
    flat = torch.cat([weight.detach().flatten() for weight in weights])
    places = torch.arange(1, len(flat) + 1, dtype=torch.float64)
    return [float(flat @ places.sin()), float(flat @ places.cos())]
