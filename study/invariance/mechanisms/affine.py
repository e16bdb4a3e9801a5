"""Scales and shifts by channel: A2, either half of it, and the normalisations' own parameters."""

import math
from collections.abc import Hashable
from typing import ClassVar

from torch import Tensor
from torch.nn import functional

from study.errors import InputError
from study.invariance.mechanisms.base import Mechanism, Site, by_channel
from study.networks.base import Layer, Weights


class Affine(Mechanism):
    """A scale and a shift for each channel of each hidden layer, after its normalisation if it has one.
    `A2(0.25)` takes the first quarter of the channels."""

    # Before a BatchNorm, a scale and a shift would be cancelled and the penalty silently zero.
    after_norm = True
    kinds: ClassVar[tuple[str, ...]] = ("scale", "shift")

    def __init__(self, share: float = 1) -> None:
        if not 0 < share <= 1:
            raise InputError("expected a share of the channels, above 0 and at most 1")
        self.share = share

    def channels(self, layer: Layer) -> int:
        return max(1, math.floor(self.share * layer.shape[0] + 0.5))

    def shapes(self, layer: Layer) -> dict[str, tuple[int, ...]]:
        return dict.fromkeys(self.kinds, (self.channels(layer),))

    def adapt(self, layer: Layer, weights: Weights, alpha: Weights) -> Weights:
        weight = f"{layer.norm or layer.name}.weight"
        bias = f"{layer.norm or layer.name}.bias"
        changed = {bias: weights[bias]}
        alpha = self._padded(alpha, layer.shape[0])
        if "scale" in alpha:
            scale = 1 + alpha["scale"]
            changed[weight] = weights[weight] * scale.view(*scale.shape, *[1] * (weights[weight].ndim - 2))
            changed[bias] = changed[bias] * scale
        if "shift" in alpha:
            changed[bias] = changed[bias] + alpha["shift"]
        return changed

    def gradient(self, site: Site) -> list[Tensor]:
        whole = [by_channel(site.delta * site.output if k == "scale" else site.delta) for k in self.kinds]
        return whole if self.share == 1 else [each[:, : self.channels(site.layer)] for each in whole]

    def apply(self, x: Tensor, output: Tensor, alpha: Weights) -> Tensor:
        alpha = self._padded(alpha, output.shape[2])
        if "scale" not in alpha:
            return output + alpha["shift"].unsqueeze(1)
        scale = (1 + alpha["scale"]).unsqueeze(1)
        return alpha["shift"].unsqueeze(1).addcmul(output, scale) if "shift" in alpha else output * scale

    def identity(self, layer: Layer) -> Hashable:
        return (super().identity(layer), self.channels(layer))

    def _padded(self, alpha: Weights, channels: int) -> Weights:
        if self.share == 1:
            return alpha
        return {kind: functional.pad(value, (0, channels - value.shape[1])) for kind, value in alpha.items()}


class Scales(Affine):
    """A2's scales alone. `A2-scale(0.25)` takes the first quarter of the channels."""

    kinds = ("scale",)


class Shifts(Affine):
    """A2's shifts alone: biases, as in BitFit. `A2-shift(0.25)` takes the first quarter of the channels."""

    kinds = ("shift",)


class Norm(Mechanism):
    """The scale and the shift of each BatchNorm, LayerNorm and GroupNorm. `@` counts normalisations."""

    on_norms = True

    def shapes(self, layer: Layer) -> dict[str, tuple[int, ...]]:
        return {"weight": layer.shape, "bias": layer.shape}

    def adapt(self, layer: Layer, weights: Weights, alpha: Weights) -> Weights:
        return {f"{layer.name}.{kind}": weights[f"{layer.name}.{kind}"] + alpha[kind] for kind in alpha}

    def gradient(self, site: Site) -> list[Tensor]:
        return [by_channel(site.delta * site.input), by_channel(site.delta)]
