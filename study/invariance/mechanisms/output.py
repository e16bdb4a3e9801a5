"""What other people's IRMv1 varies in the outputs, besides their scale. Each is meant as `irmv1+NAME`."""

import torch
from torch import Tensor

from study.invariance.mechanisms.base import Mechanism, Site, by_channel
from study.networks.base import Layer, Weights


class Offset(Mechanism):
    """A number added to each output. `irmv1+offset` is the IRMv1 of Aubin et al.'s linear unit tests."""

    on_readout = True

    def shapes(self, layer: Layer) -> dict[str, tuple[int, ...]]:
        return {"offset": layer.shape[:1]}

    def adapt(self, layer: Layer, weights: Weights, alpha: Weights) -> Weights:
        return {f"{layer.name}.bias": weights[f"{layer.name}.bias"] + alpha["offset"]}

    def gradient(self, site: Site) -> list[Tensor]:
        return [by_channel(site.delta)]


class Phase(Mechanism):
    """Multiplies a complex output by 1 + iα. `irmv1+phase` is the MRI paper's IRM-v1 in a complex regression.
    Further outputs turn in pairs, and one without a partner stays as it is."""

    on_readout = True

    def shapes(self, layer: Layer) -> dict[str, tuple[int, ...]]:
        return {"phase": (1,)}

    def adapt(self, layer: Layer, weights: Weights, alpha: Weights) -> Weights:
        weight, bias = f"{layer.name}.weight", f"{layer.name}.bias"
        phase = alpha["phase"]
        return {
            weight: weights[weight] + phase.unsqueeze(-1) * _times_i(weights[weight].mT).mT,
            bias: weights[bias] + phase * _times_i(weights[bias]),
        }

    def gradient(self, site: Site) -> list[Tensor]:
        return [(site.delta * _times_i(site.output)).sum((1, 2)).unsqueeze(-1)]


def _times_i(outputs: Tensor) -> Tensor:
    """[..., outputs], read as real and imaginary parts in turn."""
    paired = outputs.shape[-1] // 2 * 2
    turned = torch.stack([-outputs[..., 1:paired:2], outputs[..., 0:paired:2]], -1).flatten(-2)
    return torch.cat([turned, torch.zeros_like(outputs[..., paired:])], -1)
