"""DANN (Ganin et al. 2016) and CDANN (Li et al. 2018): features from which no environment can be told."""

import math
from itertools import pairwise
from typing import Annotated, Any, ClassVar

import torch
from pydantic import Field
from torch import Tensor

from study.methods.base import Method
from study.methods.moments import shares
from study.methods.step import Step
from study.networks import loss
from study.networks.base import Weights
from study.protocol.settings import Settings
from study.protocol.streams import Key, stream


class Dann(Method):
    """The penalty is the discriminator's loss. The discriminator descends it, and in the same step the
    network ascends it, through a gradient reversal."""

    search: ClassVar[dict[str, Any]] = {
        "penalty_weight": {"log_uniform": [1e-2, 1e2]},
        "gradient_penalty": {"log_uniform": [1e-2, 1e1]},
    }
    needs_hidden_layer = True
    min_environments = 2

    class Options(Settings):
        width: Annotated[int, Field(ge=1, le=16384)] = 256
        """The width of the discriminator's hidden layers."""
        depth: Annotated[int, Field(ge=1, le=64)] = 3
        """The discriminator's linear layers."""

    def parameters(self, key: Key) -> Weights:
        """The discriminator's weights, drawn as torch.nn.Linear draws them."""
        features = self.setup.network.layers[-1].shape[1]
        sizes = [features, *[self.options.width] * (self.options.depth - 1), self.setup.environments]
        own = {}
        for i, (fan_in, out) in enumerate(pairwise(sizes)):
            rng = stream(*key, "discriminator", i)
            bound = 1 / math.sqrt(fan_in)
            for kind, shape in (("weight", (out, fan_in)), ("bias", (out,))):
                own[f"{kind}{i}"] = torch.from_numpy(rng.uniform(-bound, bound, shape)).float()
        return own

    def evidence(self, step: Step, features: Tensor, weights: Tensor) -> tuple[Tensor, Tensor]:
        """The discriminator's input [S, N, d], and the rows' weights in its loss, [N] or [S, N]."""
        return features, weights

    def penalty(self, step: Step) -> Tensor:
        runs, environments, n = step.labels.shape
        features = step.features.flatten(1, 2)
        plain = shares(step).flatten() / environments
        inputs, weights = self.evidence(step, 2 * features.detach() - features, plain)  # the reversal
        x = inputs
        for i in range(self.options.depth):
            x = torch.baddbmm(
                step.own[f"bias{i}"].unsqueeze(1), x.relu() if i else x, step.own[f"weight{i}"].mT
            )
        origins = torch.arange(environments * n, device=x.device) // n
        losses = loss.losses(x, origins.expand(runs, -1))
        (slopes,) = torch.autograd.grad(losses.sum(), inputs, create_graph=True)
        steepness = (slopes.square().sum(2) * plain).sum(1)
        return (losses * weights).sum(1) + step.hyperparameters["gradient_penalty"] * steepness


class Cdann(Dann):
    """The discriminator is told the class, and every class has the same weight in its loss."""

    needs_classes = True

    def parameters(self, key: Key) -> Weights:
        network = self.setup.network
        drawn = stream(*key, "class embedding").normal(
            size=(network.signature.classes, network.layers[-1].shape[1])
        )
        return super().parameters(key) | {"embedding": torch.from_numpy(drawn).float()}

    def evidence(self, step: Step, features: Tensor, weights: Tensor) -> tuple[Tensor, Tensor]:
        labels = step.labels.flatten(1)
        classes = step.network.signature.classes
        # Products with one-hot rows: a look-up's gradient adds in no fixed order on a GPU.
        one_hot = (labels.unsqueeze(2) == torch.arange(classes, device=labels.device)).to(features.dtype)
        totals = (one_hot * weights.unsqueeze(1)).sum(1).gather(1, labels)
        return features + one_hot @ step.own["embedding"], weights / (classes * totals)
