"""Methods on moments of features or logits: CORAL, MMD, the information bottleneck, spectral decoupling."""

from typing import Any, ClassVar

import torch
from torch import Tensor

from study.methods.base import Method, distance
from study.methods.rex import ANNEALED
from study.methods.step import Step

MMD_GAMMAS = (1e-3, 1e-2, 1e-1, 1, 1e1, 1e2, 1e3)


def shares(step: Step) -> Tensor:
    """[E, n]: each row's weight in its environment."""
    if step.row_weights is not None:
        return step.row_weights
    return step.penalised.new_full(step.labels.shape[1:], 1 / step.labels.shape[2])


def _deviations(step: Step) -> tuple[Tensor, Tensor, Tensor]:
    """The features' means [S, E, d] and deviations [S, E, n, d], and weights [E, n, 1] that make a sum of
    the deviations' products an unbiased covariance."""
    mean = step.mean(step.features)
    weights = shares(step).unsqueeze(2)
    return mean, step.features - mean.unsqueeze(2), weights / (1 - weights.square().sum(1, keepdim=True))


class Coral(Method):
    """Sun and Saenko 2016: the mean squared gap of feature means, plus that of covariances, over pairs."""

    search: ClassVar[dict[str, Any]] = {"penalty_weight": {"log_uniform": [0.1, 10]}}
    needs_hidden_layer = True
    min_environments = 2

    def penalty(self, step: Step) -> Tensor:
        mean, deviations, weights = _deviations(step)
        _, environments, width = mean.shape
        covariance = (deviations * weights).mT @ deviations
        spread = distance([mean.unsqueeze(2)], centred=True) / width
        spread = spread + distance([covariance.unsqueeze(2)], centred=True) / width**2
        # The mean squared gap over pairs is twice the unbiased variance.
        return spread * (2 * environments / (environments - 1))


class Mmd(Coral):
    """Li et al. 2018: the biased MMD² of the features under a sum of Gaussian kernels, over pairs."""

    def penalty(self, step: Step) -> Tensor:
        weights = shares(step)
        features = step.features.flatten(1, 2)
        environments, n = weights.shape
        inner = features @ features.mT
        # Norms from the same product make each row's distance to itself exactly zero.
        norms = inner.diagonal(dim1=1, dim2=2)
        squared = (norms.unsqueeze(1) + norms.unsqueeze(2) - 2 * inner).clamp_min(0)
        kernel = torch.exp(-MMD_GAMMAS[0] * squared)
        for gamma in MMD_GAMMAS[1:]:
            kernel = kernel + torch.exp(-gamma * squared)
        means = (kernel.view(-1, environments, n, environments, n) * weights).sum(4)
        means = step.mean(means)  # [S, E, E]
        total = environments * means.diagonal(dim1=1, dim2=2).sum(1) - means.sum((1, 2))
        return total * (2 / (environments * (environments - 1)))


class IbErm(Method):
    """Ahuja et al. 2021: the features' variance within an environment, averaged over both."""

    search = ANNEALED
    needs_hidden_layer = True
    starts_as_erm = True

    def penalty(self, step: Step) -> Tensor:
        _, deviations, weights = _deviations(step)
        return (deviations.square() * weights).sum(2).mean((1, 2))


class SpectralDecoupling(Method):
    """Pezeshki et al. 2021: the mean squared logit."""

    search: ClassVar[dict[str, Any]] = {"penalty_weight": {"log_uniform": [1e-5, 1e-1]}}

    def penalty(self, step: Step) -> Tensor:
        return step.mean(step.logits.square()).mean((1, 2))
