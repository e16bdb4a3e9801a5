"""The rows on which representations are compared, and a model's features on them."""

import math
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from study.data.base import Draw
from study.data.labels import classes_of
from study.metrics.scores import Models

GRID = 4  # feature maps are averaged down to at most GRID × GRID positions
ROWS_PER_CLASS = 6  # with many classes, fewer classes are probed rather than fewer rows of each


@dataclass(frozen=True)
class Sample:
    """Validation rows [E, n]. Column j has one label in all environments, and one source image if the
    data set allows. Columns are grouped by class, equally many of each."""

    rows: Tensor
    labels: np.ndarray  # [n]

    def folds(self, count: int) -> np.ndarray:
        """[n]: each column's fold. A column stays whole, so no source image is on both sides."""
        return np.arange(len(self.labels)) % count


def paired_sample(draw: Draw, size: int) -> Sample | None:
    """The rows to probe. It takes two environments, and two classes with three validation rows in each."""
    if len(draw.environments) < 2:
        return None
    labels = [classes_of(environment.validation.y).cpu().numpy() for environment in draw.environments]
    sources = [environment.validation.source.numpy() for environment in draw.environments]
    shared = sources[0][np.all([np.isin(sources[0], other) for other in sources], 0)]
    rows = [np.arange(len(y)) for y in labels]
    if len(shared) >= size:
        by_source = []
        for source in sources:
            order = source.argsort()
            by_source.append(order[np.searchsorted(source[order], shared)])
        agree = np.all(
            [y[index] == labels[0][by_source[0]] for y, index in zip(labels, by_source, strict=True)], 0
        )
        rows = [index[agree] for index in by_source]
    counts = np.min(
        [np.bincount(y[index], minlength=draw.classes) for y, index in zip(labels, rows, strict=True)], 0
    )
    each = min(max(size // draw.classes, ROWS_PER_CLASS), np.sort(counts)[-2])
    if each < 3:
        return None
    classes = np.flatnonzero(counts >= each)[: max(2, size // each)]
    chosen = [
        np.concatenate([index[y[index] == c][:each] for c in classes])
        for y, index in zip(labels, rows, strict=True)
    ]
    return Sample(torch.from_numpy(np.stack(chosen)), np.repeat(np.arange(len(classes)), each))


def depths(hidden_layers: int) -> dict[str, int]:
    """Which hidden activations are probed."""
    named = {"first": 0, "middle": (hidden_layers - 1) // 2, "last": hidden_layers - 1}
    kept = ["last", "first", "middle"][:hidden_layers]
    return {name: position for name, position in named.items() if name in kept}


def features(models: Models, sample: Sample) -> dict[str, Tensor]:
    """Gives each depth's features [S, E, n, d] in float64, centred and scaled to a mean variance of 1."""
    found: dict[str, list[Tensor]] = {}
    with torch.no_grad():
        for environment, rows in zip(models.draw.environments, sample.rows, strict=True):
            for x, _ in models.chunks(environment.validation, rows[None]):
                hidden = models.network.forward(models.weights, x).hidden
                for name, position in depths(len(hidden)).items():
                    found.setdefault(name, []).append(_flattened(hidden[position]))
    return {
        name: _standard(torch.cat(pieces, 1)).unflatten(1, sample.rows.shape)
        for name, pieces in found.items()
    }


def _flattened(activation: Tensor) -> Tensor:
    if activation.ndim == 5:
        grid = min(GRID, activation.shape[3]), min(GRID, activation.shape[4])
        activation = functional.adaptive_avg_pool2d(activation.flatten(0, 1), grid).unflatten(
            0, activation.shape[:2]
        )
    return activation.flatten(2)


def _standard(x: Tensor) -> Tensor:
    """[S, N, d]. A diverged model's features become zeros, so that they break no solver."""
    x = torch.where(x.isfinite().flatten(1).all(1).view(-1, 1, 1), x, 0).double()
    x = x - x.mean(1, keepdim=True)
    norm = torch.linalg.vector_norm(x, dim=(1, 2), keepdim=True)
    x = x * (math.sqrt(x[0].numel()) / norm.clamp_min(1e-30))
    # With more features than rows, the rows' coordinates in their own span keep every inner product.
    return torch.linalg.qr(x.mT, mode="r").R.mT if x.shape[2] > x.shape[1] else x
