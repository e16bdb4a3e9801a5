"""Runs the authors' code from checkouts of IBM/MRI (f5919e2) and InvarianceUnitTests (80bcd8b).

    python -m tests.reproductions.peers steps MRI InvarianceUnitTests    # writes steps.json anew
    python -m tests.reproductions.peers train MRI MNIST cmnist-a "MRI-v1 (PM)"

`train` is one seed of a Colored MNIST cell with the paper's settings, on their data, split, network, update
and scores. Only the training batches' augmentation is ours, because theirs takes longer than the step.
"""

import argparse
import json
import sys
import time
from functools import partial
from importlib import import_module
from pathlib import Path

import torch
from torch.utils.data import TensorDataset
from torchvision.datasets import MNIST

from study.data.augment import TILT_DRAWS, tilted
from study.execution.worker import tune_process
from tests.reproductions.steps import BATCH, CASES, RECORD, STEPS, fingerprint, prepared

ALGORITHMS = {
    "erm": "ERM",
    "IRM-v1 (PM)": "IRM",
    "IRM-v1 (ALM)": "IRM_ADMM",
    "MRI-v1 (PM)": "MRI",
    "MRI-v1 (ALM)": "MRI_ADMM",
}
# The paper's Appendix C.2 in the names of its code, written apart from our recipes.
SHAPES = {"featurizer_type": "ST_ConvNet", "lr": 0.01, "momentum": 0.9, "ADMM_mu": 10}
DIGITS = {"featurizer_type": "LeNet", "lr": 0.001, "momentum": 0.975, "weight_decay": 0.001}
SETTINGS = {
    "regression": SHAPES | {"weight_decay": 0.005, "loss_type": "regression_complex"},
    "classification": SHAPES | {"weight_decay": 0.003},
    "cmnist-a": DIGITS | {"ADMM_mu": 1, "causal_param": 0.75, "env_param_list": [0.9, 0.1, 0.2]},
    "cmnist-b": DIGITS | {"ADMM_mu": 10, "causal_param": 0.95, "env_param_list": [0.9, 0, 0.2]},
}
CHOSEN = {  # the linear unit tests' settings, likewise
    ("example1s", "erm"): {"lr": 0.005151, "wd": 0.001592},
    ("example1s", "IRMv1"): {"lr": 0.0001613, "wd": 1.599e-05, "irm_lambda": 0.6667},
    ("example1s", "IGA"): {"lr": 0.0001171, "wd": 7.19e-06, "penalty": 1.287e4},
    ("example3", "IRMv1"): {"lr": 0.0006954, "wd": 0.008025, "irm_lambda": 0.9547},
    ("example3", "IGA"): {"lr": 0.005151, "wd": 0.001592, "penalty": 2373},
}


def algorithm(experiment, arm, shape, environments=2):
    name = ALGORITHMS[arm]
    settings = import_module("domainbed.hparams_registry").default_hparams(name, "")
    settings |= {"optim": "Adam", "loss_type": "binary_classification", "total_batch": None}
    settings |= {"irm_lambda": 1e4, "ADMM_accum_rate": 10, "grad_clip": 2 if "PM" in arm else float("inf")}
    kind = import_module("custom_algorithms").get_algorithm_class(name)
    return kind(shape, 1, environments, settings | SETTINGS[experiment])


def mri_steps(case):
    _, draw, first = prepared(*case)
    theirs = algorithm(*case[1:], draw.training[0].fit.x.shape[1:])
    if case[1] == "regression":  # their cast is to single precision
        theirs.network.classifier[0].forward = lambda x: x.to(torch.complex128)
    weights = list(theirs.network.parameters())
    for weight, ours in zip(weights, first.values(), strict=True):
        assert not (weight.is_complex() and weight.imag.any())
        weight.data = torch.complex(*ours.double().chunk(2)) if weight.is_complex() else ours.double()
    loader = import_module("domainbed.lib.fast_data_loader").InfiniteDataLoader
    loaders = [
        loader(TensorDataset(e.fit.x.double(), e.fit.y[:, None]), None, BATCH, 0, shuffle=False)
        for e in draw.training
    ]
    found = []
    for _, batch in zip(range(STEPS), zip(*loaders, strict=True), strict=False):
        logged = theirs.update(batch)
        final = [torch.cat([w.real, w.imag]) if w.is_complex() else w for w in weights]
        step = {"loss": logged["loss"], "weights": fingerprint(final)}
        if "penalty" in logged:
            step |= {"risk": logged["nll"], "constraint": logged["penalty"]}
        if "Lagrange" in logged:
            step["multiplier"] = logged["Lagrange"] / theirs.hparams["ADMM_mu"]
        found.append(step)
    return found


def unit_test_steps(case):
    _, draw, first = prepared(*case)
    task = "regression" if case[1].startswith("example1") else "classification"
    kind = import_module("models").MODELS[case[2].replace("erm", "ERM")]
    theirs = kind(10, 1, task, json.dumps(CHOSEN[case[1:]]))
    weights = [w for name, w in theirs.named_parameters() if "dummy" not in name]
    for weight, ours in zip(weights, first.values(), strict=True):
        weight.data = ours.double()
    rows = {"train": {"envs": [(e.fit.x.double(), e.fit.y[:, None].double()) for e in draw.training]}}
    return [theirs.fit(rows, 1) or {"weights": fingerprint(weights)} for _ in range(STEPS)]


def steps(given):
    sys.path += [str(given.unit_tests / "scripts")]
    torch.set_default_dtype(torch.float64)
    found = {"/".join(c): (mri_steps if c[0].startswith("mri") else unit_test_steps)(c) for c in CASES}
    rounded = json.loads(json.dumps(found), parse_float=lambda text: float(f"{float(text):.11g}"))
    lines = (f"{json.dumps(case)}: {json.dumps(each)}" for case, each in rounded.items())
    RECORD.write_text("{\n" + ",\n".join(lines) + "\n}\n")


def train(given):
    sets = import_module("custom_datasets")
    misc = import_module("domainbed.lib.misc")
    sets.MNIST = lambda root, train, download: MNIST(root, train)  # nothing is fetched
    tune_process(1)
    torch.manual_seed(given.seed)
    theirs = algorithm(given.experiment, given.arm, (2, 28, 28))
    splits = []
    tables = []
    for i, rows in enumerate(sets.CustomColoredMNIST(given.mnist, [0], theirs.hparams)):
        out, fit = misc.split_dataset(rows, len(rows) // 5, misc.seed_hash(0, i))
        splits.append(out)
        tables.append([tensor[fit.keys] for tensor in rows.tensors])
    theirs.to(memory_format=torch.channels_last)
    started = time.process_time()
    size = 256
    for step in range(given.steps):
        turns = [(x, y, step % (len(y) // size) * size) for x, y in tables[1:]]
        theirs.update(
            [(tilted(x[i : i + size], torch.rand(size, TILT_DRAWS)), y[i : i + size]) for x, y, i in turns]
        )
    load = partial(torch.utils.data.DataLoader, batch_size=3000)
    test, *seen = (
        misc.accuracy(theirs, load(out), None, "cpu", "binary_classification")[:2] for out in splits
    )
    scores = {
        f"{side} {metric}": round(sum(each[i] for each in found) / len(found), 4)
        for i, metric in ((1, "risk"), (0, "accuracy"))
        for side, found in (("train", seen), ("test", [test]))
    }
    about = {name: getattr(given, name) for name in ("experiment", "arm", "seed", "steps")}
    print(json.dumps(about | scores | {"seconds": round(time.process_time() - started)}))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    commands = parser.add_subparsers(required=True)
    recording, training = (commands.add_parser(command.__name__) for command in (steps, train))
    for command, function in ((recording, steps), (training, train)):
        command.add_argument("mri", type=Path, help="a checkout of IBM/MRI")
        command.set_defaults(function=function)
    recording.add_argument("unit_tests", type=Path, help="one of facebookresearch/InvarianceUnitTests")
    training.add_argument("mnist", type=Path, help="a folder that holds MNIST/raw, unpacked")
    training.add_argument("experiment", choices=["cmnist-a", "cmnist-b"])
    training.add_argument("arm", choices=ALGORITHMS)
    training.add_argument("--seed", type=int, default=1)
    training.add_argument("--steps", type=int, default=10_000)
    arguments = parser.parse_args()
    sys.path.append(str(arguments.mri))
    sys.dont_write_bytecode = True
    arguments.function(arguments)
