"""A data set's groups as the environments to train on, so that each batch holds equally many of each."""

from dataclasses import dataclass, replace

import torch
from torch import Tensor

from study.data.base import Draw, Environment, Part, Rows


def regrouped(draw: Draw) -> Draw:
    """Only for training: all three splits of a group are its training rows. A group with none is left out."""
    parts = [environment.fit for environment in draw.training]
    groups = [part.group for part in parts if part.group is not None]
    training = []
    for number in torch.cat(groups).unique().tolist():
        chosen = [(part, (own == number).nonzero()[:, 0]) for part, own in zip(parts, groups, strict=True)]
        pieces = [(part.x, rows) for part, rows in chosen if len(rows)]
        resident = all(isinstance(x, Tensor) for x, _ in pieces)
        members = Part(
            torch.cat([x[rows] for x, rows in pieces])
            if resident
            else _Joined([(x, rows.cpu()) for x, rows in pieces]),
            torch.cat([part.y[rows] for part, rows in chosen]),
            torch.cat([part.source[rows.cpu()] for part, rows in chosen]),
        )
        training.append(Environment(f"group {number}", members, members, members))
    return replace(draw, training=training)


@dataclass(frozen=True)
class _Joined:
    """Some rows of each of several sources on the disk."""

    pieces: list[tuple[Rows, Tensor]]

    @property
    def thread_safe(self) -> bool:
        return all(getattr(x, "thread_safe", False) for x, _ in self.pieces)

    def __len__(self) -> int:
        return sum(len(rows) for _, rows in self.pieces)

    def __getitem__(self, index: Tensor) -> Tensor:
        index, first, places, read = index.cpu(), 0, [], []
        for x, rows in self.pieces:
            places.append(((index >= first) & (index < first + len(rows))).nonzero()[:, 0])
            read.append(x[rows[index[places[-1]] - first]])
            first += len(rows)
        return torch.cat(read)[torch.cat(places).argsort()]
