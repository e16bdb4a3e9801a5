"""Adam and SGD on [S, P] matrices, with each run's own rates. Both follow torch.optim."""

from typing import Any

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


def fused_adam_(
    flat: Tensor, gradient: Tensor, state: list[Tensor], rates: list[list[float]], training: Training
) -> None:
    """One pass over each run, in place of eight. `rates` has each run's step size, ε and weight decay."""
    kernel = torch._fused_adamw_ if training.optimizer == "adamw" else torch._fused_adam_
    age = [torch.full((), torch.inf)]  # the rates hold the bias corrections
    settings: dict[str, Any] = dict(zip(("beta1", "beta2"), training.betas, strict=True))
    for *own, (step_size, epsilon, decay) in zip(flat, gradient, *state, rates, strict=True):
        if training.optimizer == "adamw":  # its kernel multiplies the two
            decay = step_size and decay / step_size
        weights, slope, mean, square = ([tensor] for tensor in own)
        settings |= {"lr": step_size, "eps": epsilon, "weight_decay": decay}
        kernel(weights, slope, mean, square, [], age, amsgrad=False, maximize=False, **settings)
