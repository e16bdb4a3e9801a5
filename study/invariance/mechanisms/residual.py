"""A3: residual adapters, read as a tensor that is broadcast and added to each hidden weight."""

from collections.abc import Hashable
from typing import ClassVar

from torch import Tensor
from torch.nn import functional

from study.invariance.mechanisms.base import Mechanism, Site
from study.networks import convolution
from study.networks.base import Layer, Weights


class Broadcast(Mechanism):
    """α varies along some of the weight's axes, and is constant along the others."""

    outputs: ClassVar[bool] = False
    inputs: ClassVar[bool] = False
    kernel: ClassVar[bool] = False

    def shapes(self, layer: Layer) -> dict[str, tuple[int, ...]]:
        varies = [self.outputs, self.inputs, *[self.kernel] * len(layer.kernel)]
        return {"weight": tuple(size if kept else 1 for size, kept in zip(layer.shape, varies, strict=True))}

    def adapt(self, layer: Layer, weights: Weights, alpha: Weights) -> Weights:
        return {f"{layer.name}.weight": weights[f"{layer.name}.weight"] + alpha["weight"]}

    def gradient(self, site: Site) -> list[Tensor]:
        # Summing over channels first avoids the full weight gradient.
        x = site.input if self.inputs else site.input.sum(2, keepdim=True)
        delta = site.delta if self.outputs else site.delta.sum(2, keepdim=True)
        gradient = site.correlate(x, delta)
        return [gradient.sum((3, 4), keepdim=True) if site.layer.kernel and not self.kernel else gradient]

    def apply(self, x: Tensor, output: Tensor, alpha: Weights) -> Tensor:
        if not self.inputs:
            return output.addcmul(x.sum(2, keepdim=True), alpha["weight"].mT)
        if self.outputs:
            return output.baddbmm(x, alpha["weight"].mT)
        return output + alpha["weight"].bmm(x.mT).mT

    def identity(self, layer: Layer) -> Hashable:
        return (Broadcast, self.shapes(layer)["weight"])


class AcrossInputs(Broadcast):
    """A number for each input channel, added to each hidden weight."""

    inputs = True


class AcrossOutputs(Broadcast):
    """A number for each output channel, added to each hidden weight."""

    outputs = True


class AcrossKernel(Broadcast):
    """A number for each position in the kernel, added to each hidden weight. A dense layer has one."""

    kernel = True


class Full(Broadcast):
    """A number for each entry of each hidden weight."""

    outputs = inputs = kernel = True


class Parallel(Broadcast):
    """Rebuffi's parallel adapter: a 1×1 convolution, which is a matrix added at the kernel's centre."""

    outputs = inputs = True

    def adapt(self, layer: Layer, weights: Weights, alpha: Weights) -> Weights:
        margins = [margin for size in reversed(layer.kernel) for margin in (size // 2, (size - 1) // 2)]
        return super().adapt(layer, weights, {"weight": functional.pad(alpha["weight"], margins)})

    def gradient(self, site: Site) -> list[Tensor]:
        layer = site.layer
        if not layer.kernel:
            return [site.correlate(site.input, site.delta)]
        if layer.kernel == tuple(2 * pad + 1 for pad in layer.padding):
            return [convolution.weight_gradient(site.input, site.delta, (1, 1), (layer.stride, (0, 0)))]
        row, column = (size // 2 for size in layer.kernel)
        return [site.correlate(site.input, site.delta)[..., row : row + 1, column : column + 1]]

    def identity(self, layer: Layer) -> Hashable:
        return super().identity(layer) if all(size == 1 for size in layer.kernel) else (Parallel,)
