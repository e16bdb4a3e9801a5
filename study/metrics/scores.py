"""Metrics of a whole stack of models at once. Results are [S], named as in docs/records.md."""

import math
from collections.abc import Iterator
from functools import cache

import numpy as np
import torch
from torch import Tensor

from study import plugins
from study.data.base import Draw, Part
from study.data.labels import classes_of
from study.errors import InputError
from study.metrics import METRICS, units
from study.metrics.base import Metric
from study.metrics.blocks import changes_by_block
from study.networks import loss
from study.networks.base import Network, Weights
from study.protocol.schema import Arm, Evaluation, Experiment, Measure

# Activations held at a time: about a core's cache on a CPU, enough to keep a GPU busy.
CHUNK_ELEMENTS = {"cpu": 2**20, "cuda": 2**27}
BY_BLOCK = "blocks/"  # before a test score's name: its [S, blocks] changes without each block of rows


class Accuracy(Metric):
    """The share of rows that are predicted rightly."""

    higher_is_better = needs_classes = True

    def score(self, labels: np.ndarray, outputs: np.ndarray) -> float:
        return float(loss.hits(torch.from_numpy(outputs), torch.from_numpy(labels)).double().mean())


class Risk(Metric):
    """The mean cross-entropy, or a regression's mean square error."""

    higher_is_better = False

    def score(self, labels: np.ndarray, outputs: np.ndarray) -> float:
        return float(loss.losses(torch.from_numpy(outputs), torch.from_numpy(labels)).double().mean())


def of_outputs(name: str, labels: Tensor, outputs: Tensor, where: str = "") -> float:
    """A registered metric of labels [n] and outputs [n, outputs], as it is recorded. NaN if they diverged."""
    if not outputs.isfinite().all():
        return math.nan
    try:
        # The metric gets copies, because it may write to them.
        value = float(
            METRICS[name]().score(labels.cpu().numpy().copy(), outputs.double().cpu().numpy().copy())
        )
        if not math.isfinite(value):  # which must not pass for a run that diverged
            raise InputError(f"it is {value}, though the outputs are finite")
    except Exception as error:  # it may be the user's code
        raise InputError(f"the metric '{name}' failed{where}: {plugins.explain(error)}") from error
    return 100 * value if name == "accuracy" else value


def of_stack(name: str, labels: Tensor, outputs: Tensor, split: str, unit: str) -> Tensor:
    """A registered metric [S] of labels [n] and a stack's outputs [S, n, outputs]."""
    where = f" on the {units.SPLITS[split]} split of '{unit}'"
    return torch.tensor([of_outputs(name, labels, own, where) for own in outputs], dtype=torch.float64)


class Models:
    """A stack of finished models, with the data to measure them on."""

    def __init__(self, network: Network, weights: Weights, draw: Draw, arm: Arm | None = None) -> None:
        self.network = network
        self.weights = weights
        self.draw = draw
        self.arm = arm
        self.count = len(next(iter(weights.values())))
        if network.layers:
            first = weights[f"{network.layers[0].name}.weight"]
            self.device = first.device
            self.dtype = first.dtype
        else:  # another trainer's predictor, whose weights only it can read
            self.device = draw.training[0].fit.y.device
            self.dtype = torch.float32

    def chunks(self, part: Part, rows: Tensor) -> Iterator[tuple[Tensor, Tensor]]:
        """Inputs [S, G·n, ...] and labels [S, G·n], for a few columns of rows [G, m] at a time."""
        per_row = self.count * (
            self.network.size.activations + torch.Size(self.network.signature.shape).numel()
        )
        # Each chunk reads all the weights again, so it should hold at least as many activations.
        fewest = max(16, min(256, self.network.size.weights // max(1, self.network.size.activations)))
        size = max(fewest, CHUNK_ELEMENTS.get(self.device.type, 2**27) // per_row) // len(rows)
        for columns in rows.to(self.device).split(size, 1):
            x = self.network.cast(self.draw.inputs(part, columns.flatten()), self.dtype)
            labels = part.y[columns.flatten()]
            yield x.expand(self.count, *x.shape), labels.expand(self.count, -1)

    def outputs(self, part: Part, limit: int) -> Tensor:
        """[S, n, outputs], on the first `limit` rows."""
        rows = torch.arange(min(len(part), limit), device=self.device)[None]
        with torch.no_grad():
            return torch.cat(
                [self.network.forward(self.weights, x).logits for x, _ in self.chunks(part, rows)], 1
            )

    def score(self, part: Part, limit: int) -> tuple[Tensor, Tensor]:
        """Accuracy in points, and risk, on the first `limit` rows. Their outputs never leave the device."""
        rows = min(len(part), limit)
        return averages(self.totals(part, torch.arange(rows)), rows)

    def totals(self, part: Part, rows: Tensor) -> Tensor:
        """The `sums` of the hits and the losses over some rows."""
        totals = torch.zeros(2, self.count, dtype=torch.float64, device=self.device)
        with torch.no_grad():
            for x, labels in self.chunks(part, rows[None]) if len(rows) else ():
                totals += sums(self.network.forward(self.weights, x).logits, labels)
        return totals


def sums(logits: Tensor, labels: Tensor) -> Tensor:
    """Each model's sum of hits and sum of losses, as [2, S]."""
    return torch.stack(
        [v.sum(1, dtype=torch.float64) for v in (loss.hits(logits, labels), loss.losses(logits, labels))]
    )


def averages(totals: Tensor, rows: int) -> tuple[Tensor, Tensor]:
    return 100 * totals[0] / rows, totals[1] / rows


def scores(models: Models, experiment: Experiment, known: dict[str, Tensor]) -> dict[str, Tensor]:
    """Every metric on every split. Accuracies and risks that are `known` are not measured again."""
    settings = experiment.evaluation
    draw = models.draw
    limit = settings.max_samples
    metrics = dict(known)

    @cache
    def outputs_on(split: str) -> dict[str, Tensor]:
        return {
            e.name: models.outputs(getattr(e, split), limit) for e in draw.environments if split in e.parts()
        }

    for environment in draw.environments:
        for split, part in environment.parts().items():
            accuracy = f"accuracy/{split}/{environment.name}"
            risk = f"risk/{split}/{environment.name}"
            if split == "test" and settings.blocks:
                labels = part.y[:limit].expand(models.count, -1)
                totals = sums(outputs_on(split)[environment.name], labels)
                metrics[accuracy], metrics[risk] = averages(totals, labels.shape[1])
            elif accuracy not in metrics:
                metrics[accuracy], metrics[risk] = models.score(part, limit)
    if settings.blocks:
        outputs = torch.cat([*outputs_on("test").values()], 1).cpu()
        for name, unit, changes in changes_by_block(draw, settings, outputs):
            metrics[f"{BY_BLOCK}{name}/test/{unit}"] = changes
    for split in units.SPLITS if settings.metrics or settings.groups or settings.pooled else ():
        outputs = torch.cat([*outputs_on(split).values()], 1).cpu()
        labels = units.labels(draw, settings, split)
        for unit, rows, names in units.units(draw, settings, split):
            for name in names:
                values = of_stack(name, labels[rows], outputs[:, rows], split, unit)
                metrics[f"{name}/{split}/{unit}"] = values.to(models.device)
    tests = [metrics[f"accuracy/test/{environment.name}"] for environment in draw.environments]
    metrics["worst_case_error"] = 100 - torch.stack(tests).amin(0)
    if models.network.layers:
        trained = sorted(set(models.weights) - set(models.network.buffers()))
        squares = [models.weights[n].reshape(models.count, -1).double().square().sum(1) for n in trained]
        metrics["weight_norm"] = torch.stack(squares).sum(0).sqrt()
    return metrics | {f"sweep/{name}": models.score(part, limit)[0] for name, part in draw.sweep.items()}


def _constant(draw: Draw) -> tuple[Tensor, Tensor]:
    """The constant predictor's class, and its output [outputs]."""
    seen = torch.cat([environment.fit.y for environment in draw.training]).cpu()
    counts = classes_of(seen).bincount(minlength=draw.classes)
    if loss.are_targets(seen):
        output = (torch.view_as_real(seen) if seen.is_complex() else seen[:, None]).double().mean(0)
    else:  # each class's share of the training splits, with one row added to each
        output = (counts + 1).double().log()
        output = output.diff() if draw.classes == 2 else output
    return counts.argmax(), output


def reference_changes(draw: Draw, settings: Evaluation) -> dict[str, Tensor]:
    """[blocks]: how each of the constant predictor's test scores changes without each block of rows."""
    if not settings.blocks:
        return {}
    outputs = _constant(draw)[1].expand(1, len(units.labels(draw, settings, "test")), -1)
    return {
        f"{Measure(name=name).constant('test')}/{unit}": changes[0]
        for name, unit, changes in changes_by_block(draw, settings, outputs)
    }


def reference_scores(draw: Draw, settings: Evaluation) -> dict[str, float]:
    """What needs no model: each split's size, and the constant predictor's metrics."""
    commonest, output = _constant(draw)
    metrics = {}
    for split in units.SPLITS:
        labels = units.labels(draw, settings, split)
        for unit, rows, names in units.units(draw, settings, split):
            hits = int((classes_of(labels[rows]) == commonest).sum())
            metrics[f"size/{split}/{unit}"] = float(len(rows))
            metrics[f"constant/{split}/{unit}"] = 100 * hits / len(rows)
            for name in settings.metrics:
                if name != "risk" and name not in names:
                    continue
                value = of_stack(name, labels[rows], output.expand(1, len(rows), -1), split, unit)
                metrics[f"constant/{split}/{name}/{unit}"] = float(value)
    return metrics


class Observer:
    """A point of the training curve, on a small fixed sample."""

    FIELDS = ("risk", "accuracy", "unseen_accuracy")

    def __init__(self, draw: Draw, samples: int, readout_weights: int = 0) -> None:
        self.readout_weights = readout_weights
        parts = [e.fit for e in draw.training] + [e.validation for e in draw.unseen]
        rows = [torch.arange(min(samples, len(part)), device=part.y.device) for part in parts]
        x = torch.cat([draw.inputs(part, index) for part, index in zip(parts, rows, strict=True)])
        y = torch.cat([part.y[index] for part, index in zip(parts, rows, strict=True)])
        self.draw = Draw(draw.training, [], draw.classes)
        self.seen = sum(map(len, rows[: len(draw.training)]))  # the sample starts with so many training rows
        self.sample = Part(x, y, torch.arange(len(y)))

    def __call__(self, network: Network, weights: Weights) -> Tensor:
        """A row for each model, with the FIELDS and then the read-out's first weights."""
        models = Models(network, weights, self.draw)
        logits = models.outputs(self.sample, len(self.sample))
        labels = self.sample.y.expand(models.count, -1)
        losses = loss.losses(logits, labels)
        hits = 100 * loss.hits(logits, labels).to(logits.dtype)
        means = [v.mean(1) for v in (losses[:, : self.seen], hits[:, : self.seen], hits[:, self.seen :])]
        readout = [
            weights[f"{last.name}.weight"][:, 0, : self.readout_weights] for last in network.layers[-1:]
        ]
        return torch.cat([torch.stack(means, 1), *readout], 1)
