"""Empirical risk minimisation, and the oracles that are told the spurious feature."""

from typing import Any, ClassVar

import torch
from torch import Tensor

from study.methods.base import Method
from study.methods.step import Step
from study.networks.base import Network, Weights
from study.protocol.streams import Key


class Erm(Method):
    """Every training environment has the same weight."""


class ResetErm(Method):
    """A control: ERM, with the fresh optimiser that a penalised arm gets at its switch."""

    search: ClassVar[dict[str, Any]] = {"warmup_fraction": None}
    starts_as_erm = True


class TunedErm(Method):
    """The environments' weights are hyperparameters, scaled to add up to 1."""

    search: ClassVar[dict[str, Any]] = {"environment_weight": None}
    per_environment = ("environment_weight",)

    def risk(self, step: Step) -> Tensor:
        weights = step.hyperparameters["environment_weight"]
        return (weights * step.risks).sum(1) / weights.sum(1)


class PooledErm(Method):
    """Every training row has the same weight. The batches are those of the other arms."""

    def state(self) -> Weights:
        sizes = torch.tensor(self.setup.sizes or [1] * self.setup.environments, dtype=torch.float64)
        return {"shares": sizes / sizes.sum()}

    def risk(self, step: Step) -> Tensor:
        return (step.state["shares"] * step.risks).sum(1)


class Oracle(Method):
    """ERM on data whose spurious feature is random. It still sees that feature, and keeps some dependence
    on it."""

    needs_oracle = True


class TiedOracle(Method):
    """ERM with a first layer that sees only the data set's `blind_sums`, so the output cannot depend on the
    spurious feature. The weights of a sum's channels start equal and get equal gradients; those of other
    channels stay zero. The result is an ordinary model, and is measured on the ordinary data."""

    is_oracle = True

    @classmethod
    def refusal(cls, network: Network) -> str | None:
        if not network.signature.blind_sums:
            return "needs channels whose sums hide the spurious feature, and this data set names none"
        if not network.sequential:
            return "needs a network whose first layer alone sees the inputs, such as mlp or convnet"
        return None

    def initialise(self, key: Key) -> Weights:
        return self._tied(super().initialise(key))

    def risk(self, step: Step) -> Tensor:
        step.weights = self._tied(step.weights)
        return super().risk(step)

    def _tied(self, weights: Weights) -> Weights:
        """The weights, with or without the axis S, after tying the first layer's channels."""
        first = self.setup.network.layers[0]
        signature = self.setup.network.signature
        weight = weights[f"{first.name}.weight"]
        channels = weight.flatten(1 - len(first.shape)).unflatten(-1, (signature.shape[0], -1)).unbind(-2)
        tied = [torch.zeros_like(channels[0])] * len(channels)
        for group in signature.blind_sums:
            mean = torch.stack([channels[channel] for channel in group]).mean(0)
            for channel in group:
                tied[channel] = mean
        return weights | {f"{first.name}.weight": torch.stack(tied, -2).view(weight.shape)}
