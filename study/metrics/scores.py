"""Accuracy, risk and every mechanism's penalty, for a stack of models at once. Results are [S]."""

from collections.abc import Iterator, Sequence

import torch
from torch import Tensor

from study import loss
from study.data.base import Draw, Part
from study.invariance.mechanisms.adapter import Adapter, Placement, Rows
from study.networks.base import Network, Weights
from study.protocol.schema import Experiment

# Activations held at a time: about a core's cache on a CPU, enough to keep a GPU busy.
CHUNK_ELEMENTS = {"cpu": 2**20, "cuda": 2**27}


class Models:
    """A stack of finished models, with the data to measure them on."""

    def __init__(self, network: Network, weights: Weights, draw: Draw) -> None:
        self.network, self.weights, self.draw = network, weights, draw
        first = weights[f"{network.layers[0].name}.weight"]
        self.count, self.device, self.dtype = len(first), first.device, first.dtype

    def chunks(self, part: Part, rows: Tensor) -> Iterator[tuple[Tensor, Tensor]]:
        """Inputs [S, G·n, ...] and labels [S, G·n], for a few columns of rows [G, m] at a time."""
        per_row = self.count * (
            self.network.size.activations + torch.Size(self.network.signature.shape).numel()
        )
        # Each chunk reads all the weights again, so it should hold at least as many activations.
        fewest = max(16, min(256, self.network.size.weights // self.network.size.activations))
        size = max(fewest, CHUNK_ELEMENTS.get(self.device.type, 2**27) // per_row) // len(rows)
        for columns in rows.to(self.device).split(size, 1):
            x, labels = self.draw.inputs(part, columns.flatten()).to(self.dtype), part.y[columns.flatten()]
            yield x.expand(self.count, *x.shape), labels.expand(self.count, -1)

    def score(self, part: Part, limit: int) -> tuple[Tensor, Tensor]:
        """Accuracy in points, and risk, on the first `limit` rows."""
        rows = min(len(part), limit)
        return self._finish(self._totals(part, torch.arange(rows)), rows)

    def score_with_penalties(
        self, part: Part, limit: int, penalty_limit: int, placements: Sequence[Placement]
    ) -> tuple[Tensor, Tensor, dict[Placement, Tensor]]:
        """Also the inner product of the gradients on the even and on the odd rows. One pass serves all."""
        rows = min(len(part), limit)
        halved = min(rows, penalty_limit) // 2 * 2
        totals = self._totals(part, torch.arange(halved, rows))
        sums: dict[Placement, list[Tensor]] = {}
        for x, labels in self.chunks(part, torch.arange(halved).view(-1, 2).T) if halved else ():
            # Gradients are taken in activations; a bias that asks for one has them recorded.
            weights = {n: w.detach().requires_grad_(n.endswith(".bias")) for n, w in self.weights.items()}
            with torch.enable_grad():
                output = self.network.forward(weights, x)
                found = Rows(self.network, weights, x, labels, 2 / halved, 2, output, False).gradients(
                    placements
                )
            totals = totals + _sums(output.logits.detach(), labels)
            for placement, gradients in found.items():
                if placement in sums:
                    torch._foreach_add_(sums[placement], gradients)
                else:
                    sums[placement] = gradients
        nothing = torch.zeros(self.count, dtype=torch.float64, device=self.device)
        products = {
            p: sum(
                ((g[:, 0] * g[:, 1]).flatten(1).sum(1, dtype=torch.float64) for g in sums.get(p, [])), nothing
            )
            for p in placements
        }
        return *self._finish(totals, rows), products

    def _totals(self, part: Part, rows: Tensor) -> Tensor:
        totals = torch.zeros(2, self.count, dtype=torch.float64, device=self.device)
        with torch.no_grad():
            for x, labels in self.chunks(part, rows[None]) if len(rows) else ():
                totals += _sums(self.network.forward(self.weights, x).logits, labels)
        return totals

    @staticmethod
    def _finish(totals: Tensor, rows: int) -> tuple[Tensor, Tensor]:
        return 100 * totals[0] / rows, totals[1] / rows


def _sums(logits: Tensor, labels: Tensor) -> Tensor:
    return torch.stack(
        [v.sum(1, dtype=torch.float64) for v in (loss.hits(logits, labels), loss.losses(logits, labels))]
    )


def scores(models: Models, experiment: Experiment) -> dict[str, Tensor]:
    """Every run's accuracies, risks and penalties, named as in docs/records.md."""
    settings, draw = experiment.evaluation, models.draw
    placed = {name: Adapter(name, models.network).placements for name in experiment.mechanisms}
    placements = list(dict.fromkeys(p for each in placed.values() for p in each))
    metrics = {}
    for environment in draw.environments:
        for kind, part in environment.parts().items():
            if kind == "test":
                accuracy, risk = models.score(part, settings.max_samples)
            else:
                limits = settings.max_samples, settings.penalty_samples
                accuracy, risk, products = models.score_with_penalties(part, *limits, placements)
                for name, each in placed.items():
                    metrics[f"penalty/{kind}/{name}/{environment.name}"] = torch.stack(
                        [products[p] for p in each]
                    ).sum(0)
            metrics |= {
                f"accuracy/{kind}/{environment.name}": accuracy,
                f"risk/{kind}/{environment.name}": risk,
            }
    tests = [metrics[f"accuracy/test/{environment.name}"] for environment in draw.environments]
    metrics["worst_case_error"] = 100 - torch.stack(tests).amin(0)
    trained = sorted(set(models.weights) - set(models.network.buffers()))
    squares = [models.weights[name].reshape(models.count, -1).double().square().sum(1) for name in trained]
    metrics["weight_norm"] = torch.stack(squares).sum(0).sqrt()
    return metrics | {
        f"sweep/{name}": models.score(part, settings.max_samples)[0] for name, part in draw.sweep.items()
    }


def reference_scores(draw: Draw, limit: int) -> dict[str, float]:
    """What needs no model: each part's size, and the constant predictor's accuracy."""
    seen = torch.cat([environment.fit.y for environment in draw.training])
    common = loss.classes_of(seen).bincount().argmax()
    metrics = {}
    for environment in draw.environments:
        for kind, part in environment.parts().items():
            labels = loss.classes_of(part.y[:limit])
            hits = int((labels == common).sum())
            metrics[f"size/{kind}/{environment.name}"] = float(len(labels))
            metrics[f"constant/{kind}/{environment.name}"] = 100 * hits / len(labels)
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
        self.draw, self.seen = Draw([], [], draw.classes), sum(map(len, rows[: len(draw.training)]))
        self.sample = Part(x, y, torch.arange(len(y)))

    def __call__(self, network: Network, weights: Weights) -> Tensor:
        """[S, FIELDS], then the read-out's first weights."""
        models, labels = Models(network, weights, self.draw), self.sample.y
        with torch.no_grad():
            chunks = models.chunks(self.sample, torch.arange(len(labels), device=labels.device)[None])
            logits = torch.cat([network.forward(weights, x).logits for x, _ in chunks], 1)
        labels = labels.expand(models.count, -1)
        losses, hits = loss.losses(logits, labels), 100 * loss.hits(logits, labels).to(logits.dtype)
        means = [v.mean(1) for v in (losses[:, : self.seen], hits[:, : self.seen], hits[:, self.seen :])]
        readout = weights[f"{network.layers[-1].name}.weight"][:, 0, : self.readout_weights]
        return torch.cat([torch.stack(means, 1), readout], 1)
