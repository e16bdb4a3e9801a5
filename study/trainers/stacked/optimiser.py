"""Adam and SGD on [S, P] matrices, with each run's own rates. Both follow torch.optim."""

import torch
from torch import Tensor

from study.protocol.schema import Training
from study.trainers.tracing.fused_adam import fused_adam_kernel


def moments(flat: Tensor, training: Training) -> list[Tensor]:
    """The optimiser's first state: Adam's two moments, or SGD's momentum if it has any."""
    if training.optimizer != "sgd":
        return [torch.zeros_like(flat), torch.zeros_like(flat)]
    return [torch.zeros_like(flat)] if training.momentum > 0 else []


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
    """Take one step, which overwrites `gradient`. `step_size` and `epsilon` are [S, 1]."""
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
    """Take Adam's step in one pass over each run. `rates` has each run's step size, ε and weight decay."""
    decoupled = training.optimizer == "adamw"
    kernel = fused_adam_kernel(decoupled_weight_decay=decoupled)
    age = [torch.full((), torch.inf)]  # so it corrects no bias, which the rates already do
    beta1, beta2 = training.betas
    means, squares = state
    for weights, slope, mean, square, (step_size, epsilon, decay) in zip(
        flat, gradient, means, squares, rates, strict=True
    ):
        if decoupled:  # the kernel multiplies the decay by the step size
            decay = decay / step_size if step_size else 0.0
        kernel(
            [weights],
            [slope],
            [mean],
            [square],
            [],
            age,
            lr=step_size,
            beta1=beta1,
            beta2=beta2,
            weight_decay=decay,
            eps=epsilon,
            amsgrad=False,
            maximize=False,
        )
