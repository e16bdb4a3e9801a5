"""Mixup between environments (Yan et al. 2020), and the random draws that it needs."""

from typing import Any, ClassVar

import torch
from torch import Tensor

from study.methods.base import Method
from study.methods.step import Step
from study.networks import loss
from study.networks.base import Network

CANDIDATES = 8  # each is accepted with a probability above 0.95, so all fail less than once in 1e10 draws


def partners(step: Step) -> Tensor:
    """[S, E]: each environment's successor on a cycle through all of them, drawn anew at each step."""
    order = step.uniform("cycle", step.labels.shape[1]).argsort(dim=1, stable=True)
    return order.roll(-1, 1).gather(1, order.argsort(1))


def of_partner(value: Tensor, partner: Tensor) -> Tensor:
    """[S, E, ...], with each environment's entry replaced by its partner's."""
    return value[torch.arange(len(value), device=value.device).unsqueeze(1), partner]


def symmetric_beta(step: Step, alpha: Tensor, count: int) -> Tensor:
    """[S, count] from Beta(α, α), for α [S].

    It is G₁ / (G₁ + G₂) for two Gamma(α) variables, each Gamma(α + 1)·U^(1/α). Those come from Marsaglia and
    Tsang's rejection method, with a fixed number of candidates so that nothing is read from the device.
    """
    d = alpha.view(-1, 1, 1, 1) + 2 / 3
    normal = 2**0.5 * torch.erfinv(2 * step.uniform("beta normal", count, 2, CANDIDATES) - 1)
    cube = (1 + normal / (9 * d).sqrt()).clamp_min(1e-6) ** 3
    bound = normal.square() / 2 + d * (1 - cube + cube.log())
    accepted = step.uniform("beta acceptance", count, 2, CANDIDATES).log() < bound
    chosen = cube.gather(3, accepted.to(cube.dtype).argmax(3, keepdim=True)).squeeze(3)
    # In logarithms, because at α = 0.1 the variables themselves underflow.
    logs = chosen.log() + step.uniform("beta boost", count, 2).log() / alpha.view(-1, 1, 1)
    return (logs[..., 0] - logs[..., 1]).sigmoid()


class Mixup(Method):
    """Each environment's rows are blended with its partner's, inputs and losses by the same ratio."""

    search: ClassVar[dict[str, Any]] = {"mixup_alpha": {"log_uniform": [0.1, 10]}}
    min_environments = 2

    @classmethod
    def refusal(cls, network: Network) -> str | None:
        return "blends inputs, and this network reads them as ids" if network.reads_ids else None

    def risk(self, step: Step) -> Tensor:
        partner = partners(step)
        x = step.x.unflatten(1, step.labels.shape[1:])
        ratio = symmetric_beta(step, step.hyperparameters["mixup_alpha"], partner.shape[1])
        mixed = torch.lerp(
            of_partner(x, partner), x, ratio.view(*ratio.shape, *[1] * (x.ndim - 2)).to(x.dtype)
        )
        logits = step.by_environment(step.forward(mixed.flatten(1, 2)).logits)
        own = step.mean(loss.losses(logits, step.labels))
        other = step.mean(loss.losses(logits, of_partner(step.labels, partner)))
        return torch.lerp(other, own, ratio).mean(1)
