"""A2: a scale and a shift for each channel of each hidden layer."""

from torch import Tensor

from study.networks.base import Layer, Weights
from study.networks.mechanism import Mechanism, Site, by_channel


class Affine(Mechanism):
    # Before a BatchNorm, a scale and a shift would be cancelled and the penalty silently zero.
    after_norm = True

    def shapes(self, layer: Layer) -> dict[str, tuple[int, ...]]:
        return {"scale": layer.shape[:1], "shift": layer.shape[:1]}

    def adapt(self, layer: Layer, weights: Weights, alpha: Weights) -> Weights:
        weight, bias = (f"{layer.norm or layer.name}.{kind}" for kind in ("weight", "bias"))
        scale = 1 + alpha["scale"]
        return {
            weight: weights[weight] * scale.view(*scale.shape, *[1] * (weights[weight].ndim - 2)),
            bias: weights[bias] * scale + alpha["shift"],
        }

    def gradient(self, site: Site) -> list[Tensor]:
        return [by_channel(site.delta * site.output), by_channel(site.delta)]

    def apply(self, x: Tensor, output: Tensor, alpha: Weights) -> Tensor:
        return alpha["shift"].unsqueeze(1).addcmul(output, (1 + alpha["scale"]).unsqueeze(1))
