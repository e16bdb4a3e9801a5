"""Test scores without each block of rows. From them a verdict learns how much it owes to these rows."""

from collections.abc import Iterator
from contextlib import suppress

import numpy as np
import torch
from torch import Tensor

from study.data.base import Draw
from study.metrics import METRICS, units
from study.networks import loss
from study.protocol.schema import Evaluation


def block_of(clusters: np.ndarray, count: int) -> np.ndarray:
    """A block for each row, which depends on its cluster's number alone. The hash is SplitMix64's."""
    bits = clusters.astype(np.int64).view(np.uint64)
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        bits = (bits ^ (bits >> np.uint64(shift))) * np.uint64(factor)
    return ((bits ^ (bits >> np.uint64(31))) % np.uint64(count)).astype(np.int64)


def changes_by_block(draw: Draw, settings: Evaluation, outputs: Tensor) -> Iterator[tuple[str, str, Tensor]]:
    """Each metric and unit, with [S, blocks] changes of its score. `outputs` are on the test rows."""
    labels = units.labels(draw, settings, "test")
    clusters = np.concatenate([e.test.cluster[: settings.max_samples] for e in draw.environments])
    block = torch.from_numpy(block_of(clusters, settings.blocks))
    for unit, rows, names in units.units(draw, settings, "test"):
        for name in dict.fromkeys(["accuracy", *settings.metrics]):
            if name == "accuracy" and loss.are_targets(labels):
                continue
            if name in ("accuracy", "risk", *names):
                yield name, unit, changes(name, labels[rows], outputs[:, rows], block[rows], settings.blocks)


def changes(name: str, labels: Tensor, outputs: Tensor, block: Tensor, count: int) -> Tensor:
    """How the score changes without each block, [S, blocks]. It is NaN where the other rows give no score."""
    if name not in ("accuracy", "risk"):
        by_run = [
            _rescored(name, own, labels.numpy(), block.numpy(), count) for own in outputs.double().numpy()
        ]
        return torch.from_numpy(np.array(by_run))
    stacked = labels.expand(len(outputs), -1)
    by_row = 100 * loss.hits(outputs, stacked) if name == "accuracy" else loss.losses(outputs, stacked)
    return changes_of_mean(by_row.double(), block, count)


def changes_of_mean(by_row: Tensor, block: Tensor, count: int) -> Tensor:
    """How the mean of [S, rows] changes without each block, [S, blocks]."""
    deviations = by_row - by_row.mean(1, keepdim=True)
    sums = deviations.new_zeros(len(by_row), count).index_add_(1, block, deviations)
    left = len(block) - block.bincount(minlength=count)
    return torch.where(left > 0, -sums / left, torch.nan)


def _rescored(
    name: str, outputs: np.ndarray, labels: np.ndarray, block: np.ndarray, count: int
) -> np.ndarray:
    def score(rows: np.ndarray) -> float:
        if rows.any():
            with suppress(Exception):  # it may be the user's code, and a fault on all rows is named elsewhere
                return float(METRICS[name]().score(labels[rows], outputs[rows]))
        return np.nan

    changes = np.zeros(count)
    whole = score(block >= 0)
    for number in np.unique(block):
        changes[number] = score(block != number) - whole
    return changes
