"""The MRI paper's networks, as its code defines them. Their read-outs have no bias by default."""

import math
from dataclasses import dataclass
from typing import Annotated, Literal

import torch
from pydantic import Field
from torch import Tensor
from torch.nn import functional

from study.data.base import Signature
from study.errors import InputError
from study.networks.base import Architecture, Layer, Network, Pass, Tap, Weights
from study.networks.convolution import convolve
from study.networks.perturbation import COEFFICIENTS, perturbed
from study.protocol.streams import Key, stream

Activation = Literal["relu", "tanh"]
Pooling = Literal["none", "half", "all"]  # averages over 2×2 positions, or over the whole map


@dataclass
class PoolingChain(Network):
    """A network whose hidden layers are each followed by an activation and perhaps by average pooling."""

    layers: list[Layer]
    signature: Signature
    stages: list[tuple[Activation, Pooling]]  # after each hidden layer
    bound: float | None = None  # of the first weights; None: torch's default, 1/√fan-in
    bias: bool = False  # of the read-out
    real_start: bool = False
    sequential = True

    def initialise(self, key: Key) -> Weights:
        weights = {}
        for layer in self.layers:
            rng = stream(*key, "weights", layer.name)
            bound = self.bound or math.prod(layer.shape[1:]) ** -0.5
            for kind, shape in (("weight", layer.shape), ("bias", layer.shape[:1])):
                weights[f"{layer.name}.{kind}"] = torch.from_numpy(rng.uniform(-bound, bound, shape)).float()
        if self.real_start and self.signature.targets == 2:
            weights["readout.weight"][1] = 0
        return {name: weight for name, weight in weights.items() if name not in self.buffers()}

    def buffers(self) -> Weights:
        """A bias that stays zero, so that a mechanism on the read-out has something to adapt."""
        return {} if self.bias else {"readout.bias": torch.zeros(self.signature.outputs)}

    def forward(self, weights: Weights, x: Tensor, groups: int | None = None) -> Pass:
        if COEFFICIENTS in weights:
            return perturbed(self, weights, x, groups)
        taps = {}
        hidden = []
        for i, layer in enumerate(self.layers):
            weight, bias = weights[f"{layer.name}.weight"], weights[f"{layer.name}.bias"].to(x.dtype)
            if layer.kernel:
                output = convolve(x, weight, bias, (layer.stride, layer.padding))
            else:
                x = x.flatten(2)
                output = torch.baddbmm(bias.unsqueeze(1), x, weight.mT)
            taps[layer.name] = Tap(x, output, output)
            if i < len(self.stages):
                activation, pooling = self.stages[i]
                x = _averaged(output.relu() if activation == "relu" else output.tanh(), pooling)
                hidden.append(x)
        return Pass(output, taps, hidden)


def _averaged(x: Tensor, pooling: Pooling) -> Tensor:
    if pooling == "half":
        return functional.avg_pool2d(x.flatten(0, 1), 2).unflatten(0, x.shape[:2])
    return x.mean((3, 4)) if pooling == "all" else x


def _channels(signature: Signature, name: str, side: int) -> int:
    shape = signature.shape
    if len(shape) != 3 or min(shape[1:]) < side:
        raise InputError(
            f"{name} expects images of at least {side}×{side}, but the data's rows have the shape {shape}"
        )
    return shape[0]


class Linear(Architecture):
    """A linear model, o = w·x."""

    start: Annotated[float, Field(gt=0)] = 1.0
    """The first weights are uniform within ± this."""
    bias: bool = False
    """Add a trained bias."""

    def build(self, signature: Signature) -> Network:
        readout = Layer("readout", (signature.outputs, math.prod(signature.shape)))
        return PoolingChain([readout], signature, [], self.start, self.bias)


class OneConvolution(Architecture):
    """The network for Shape-Texture applies 5×5 filters and ReLU, and takes each map's mean."""

    channels: Annotated[int, Field(ge=1, le=16384)] = 12
    """The number of filters."""
    real_start: bool = False
    """With complex targets the read-out's imaginary part starts at zero, as in the MRI paper's code."""

    def build(self, signature: Signature) -> Network:
        layers = [
            Layer("conv1", (self.channels, _channels(signature, "one_convolution", 5), 5, 5)),
            Layer("readout", (signature.outputs, self.channels)),
        ]
        return PoolingChain(layers, signature, [("relu", "all")], real_start=self.real_start)


class LeNet(Architecture):
    """At 28×28 the third convolution leaves one position. Larger images' positions are averaged."""

    def build(self, signature: Signature) -> Network:
        layers = [
            Layer("conv1", (6, _channels(signature, "lenet", 28), 5, 5)),
            Layer("conv2", (16, 6, 5, 5)),
            Layer("conv3", (120, 16, 4, 4)),
            Layer("dense1", (120, 120)),
            Layer("readout", (signature.outputs, 120)),
        ]
        return PoolingChain(
            layers, signature, [("tanh", "half"), ("tanh", "half"), ("tanh", "all"), ("relu", "none")]
        )
