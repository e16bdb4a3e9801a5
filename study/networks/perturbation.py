"""Non-linear perturbations of a network's outputs, o + Σ_i ξ_i·φ_i(o), which no change of weights gives."""

from dataclasses import replace

import torch
from torch import Tensor

from study.networks.base import Network, Pass, Weights

COEFFICIENTS = "output perturbation"  # ξ [S, FUNCTIONS], among the effective weights
FUNCTIONS = 4


def basis(outputs: Tensor) -> Tensor:
    """Stack o, tanh o, tanh² o and tanh³ o on a last axis. Powers of o would let large logits decide."""
    bounded = outputs.tanh()
    return torch.stack([outputs, bounded, bounded**2, bounded**3], -1)


def perturbed(network: Network, weights: Weights, x: Tensor, groups: int | None) -> Pass:
    """What a network's `forward` returns when its weights include `COEFFICIENTS`."""
    plain = network.forward({name: w for name, w in weights.items() if name != COEFFICIENTS}, x, groups)
    change = (basis(plain.logits) * weights[COEFFICIENTS][:, None, None]).sum(-1)
    return replace(plain, logits=plain.logits + change)
