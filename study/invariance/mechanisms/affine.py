"""A2: a scale and a shift for each channel of each hidden layer; and either of the two alone."""

from typing import ClassVar

from torch import Tensor

from study.networks.base import Layer, Weights
from study.networks.mechanism import Mechanism, Site, by_channel


class Affine(Mechanism):
    # Before a BatchNorm, a scale and a shift would be cancelled and the penalty silently zero.
    after_norm = True
    kinds: ClassVar[tuple[str, ...]] = ("scale", "shift")

    def shapes(self, layer: Layer) -> dict[str, tuple[int, ...]]:
        return dict.fromkeys(self.kinds, layer.shape[:1])

    def adapt(self, layer: Layer, weights: Weights, alpha: Weights) -> Weights:
        weight, bias = (f"{layer.norm or layer.name}.{kind}" for kind in ("weight", "bias"))
        changed = {bias: weights[bias]}
        if "scale" in alpha:
            scale = 1 + alpha["scale"]
            changed[weight] = weights[weight] * scale.view(*scale.shape, *[1] * (weights[weight].ndim - 2))
            changed[bias] = changed[bias] * scale
        if "shift" in alpha:
            changed[bias] = changed[bias] + alpha["shift"]
        return changed

    def gradient(self, site: Site) -> list[Tensor]:
        return [
            by_channel(site.delta * site.output if kind == "scale" else site.delta) for kind in self.kinds
        ]

    def apply(self, x: Tensor, output: Tensor, alpha: Weights) -> Tensor:
        if "scale" not in alpha:
            return output + alpha["shift"].unsqueeze(1)
        scale = (1 + alpha["scale"]).unsqueeze(1)
        return alpha["shift"].unsqueeze(1).addcmul(output, scale) if "shift" in alpha else output * scale


class Scales(Affine):
    kinds = ("scale",)


class Shifts(Affine):
    """Biases alone, as in BitFit."""

    kinds = ("shift",)
