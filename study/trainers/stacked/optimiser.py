"""Adam and SGD on [S, P] matrices, with each run's own rates. Both follow torch.optim."""

import torch
from torch import Tensor

from study.protocol.schema import Training


def moments(flat: Tensor, training: Training) -> list[Tensor]:
    count = 2 if training.optimizer != "sgd" else int(training.momentum > 0)
    return [torch.zeros_like(flat) for _ in range(count)]


def clip_(gradient: Tensor, limit: float) -> None:
    gradient.mul_((limit / (torch.linalg.vector_norm(gradient, dim=1, keepdim=True) + 1e-6)).clamp_(max=1))


def update_(
    flat: Tensor,
    gradient: Tensor,
    state: list[Tensor],
    step_size: Tensor,
    epsilon: Tensor,
    training: Training,
) -> None:
    """`step_size` and `epsilon` are [S, 1]. Uses `gradient` as scratch space."""
    if training.optimizer != "sgd":
        mean, square = state
        mean.lerp_(gradient, 1 - training.betas[0])
        square.lerp_(gradient.mul_(gradient), 1 - training.betas[1])
        denominator = torch.sqrt(square, out=gradient).add_(epsilon)
        direction = torch.div(mean, denominator, out=gradient)
    else:
        direction = state[0].mul_(training.momentum).add_(gradient) if state else gradient
    flat.addcmul_(direction, step_size, value=-1)
