"""A data set's groups as the environments to train on, so that each batch holds equally many of each."""

from dataclasses import replace

import torch
from torch import Tensor

from study.data.base import Draw, Environment, Part
from study.data.joined import Joined


def regrouped(draw: Draw) -> Draw:
    """Makes each group that has training rows an environment, whose three splits are all those rows."""
    parts = [environment.fit for environment in draw.training]
    groups = [part.group for part in parts if part.group is not None]
    training = []
    for number in torch.cat(groups).unique().tolist():
        chosen = [(part, (own == number).nonzero()[:, 0]) for part, own in zip(parts, groups, strict=True)]
        pieces = [(part.x, rows) for part, rows in chosen if len(rows)]
        inputs: Tensor | Joined
        if all(isinstance(x, Tensor) for x, _ in pieces):
            inputs = torch.cat([x[rows] for x, rows in pieces])
        else:
            inputs = Joined(parts, (torch.cat(groups) == number).nonzero()[:, 0].cpu())
        labels = torch.cat([part.y[rows] for part, rows in chosen])
        sources = torch.cat([part.source[rows.cpu()] for part, rows in chosen])
        members = Part(inputs, labels, sources)
        training.append(Environment(f"group {number}", members, members, members))
    return replace(draw, training=training)
