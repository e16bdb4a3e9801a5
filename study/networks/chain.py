"""The paper's own networks: the MLP, and convolutions followed by dense layers."""

import math
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import Annotated, Any, Literal, Self

import torch
from pydantic import Field, model_validator
from torch import Tensor
from torch.nn import functional

from study.data.base import Signature
from study.errors import InputError
from study.networks.base import Architecture, Layer, Network, Pass, Size, Tap, Weights, per_channel
from study.networks.convolution import convolve
from study.networks.perturbation import COEFFICIENTS, perturbed
from study.protocol.streams import Key, stream

EPSILON = 1e-5  # these two are torch's defaults
MOMENTUM = 0.1
NORM_GROUPS = 8
Width = Annotated[int, Field(ge=1, le=16384)]


class _Relu(torch.autograd.Function):
    """torch's ReLU has a second derivative of zeros, which a penalty's backward pass would fill and add."""

    @staticmethod
    def forward(ctx: Any, x: Tensor) -> Tensor:
        output = x.relu()
        ctx.save_for_backward(output)
        return output

    @staticmethod
    def backward(ctx: Any, delta: Tensor) -> Tensor:
        return torch.ops.aten.threshold_backward.default(delta, ctx.saved_tensors[0].detach(), 0)


@dataclass
class Chain(Network):
    """A network whose hidden layers are each followed by a normalisation, if any, and an activation."""

    layers: list[Layer]
    signature: Signature
    activation: str
    norm: str = "none"
    sequential = True

    def initialise(self, key: Key) -> Weights:
        """Xavier-uniform dense weights and zero biases, as in IRM's code; He-uniform convolutions."""
        weights = {}
        for layer in self.layers:
            out = layer.shape[0]
            fan_in = math.prod(layer.shape[1:])
            bound = math.sqrt(6 / (fan_in if layer.kernel else fan_in + out))
            drawn = stream(*key, "weights", layer.name).uniform(-bound, bound, layer.shape)
            weights[f"{layer.name}.weight"] = torch.from_numpy(drawn).float()
            weights[f"{layer.name}.bias"] = torch.zeros(out)
            if layer.norm:
                weights |= {f"{layer.norm}.weight": torch.ones(out), f"{layer.norm}.bias": torch.zeros(out)}
        return weights

    def buffers(self) -> Weights:
        buffers = {}
        for layer in self.layers:
            if layer.norm and self.norm == "batch":
                buffers[f"{layer.norm}.running_mean"] = torch.zeros(layer.shape[0])
                buffers[f"{layer.norm}.running_var"] = torch.ones(layer.shape[0])
        return buffers

    @cached_property
    def size(self) -> Size:
        """Count from the shapes alone: a search can hold hundreds of very large networks."""
        weights = activations = flops = 0
        sides = self.signature.shape[1:]
        for layer in self.layers:
            sides = tuple(math.ceil(side / layer.stride[0]) for side in sides) if layer.kernel else ()
            out = layer.shape[0]
            # A bias; with a normalisation, a scale and a shift; with BatchNorm, two running statistics.
            vectors = {"batch": 5, "group": 3}[self.norm] if layer.norm else 1
            weights += math.prod(layer.shape) + out * vectors
            activations += out * math.prod(sides)
            flops += 2 * math.prod(layer.shape) * math.prod(sides)
        return Size(weights, activations, flops)

    def activate(self, x: Tensor) -> Tensor:
        return x.relu() if self.activation == "relu" else functional.elu(x)

    def forward(self, weights: Weights, x: Tensor, groups: int | None = None) -> Pass:
        if COEFFICIENTS in weights:
            return perturbed(self, weights, x, groups)
        taps = {}
        hidden = []
        buffers: Weights = {}
        activate = _Relu.apply if groups and self.activation == "relu" else self.activate
        for layer in self.layers:
            weight, bias = weights[f"{layer.name}.weight"], weights[f"{layer.name}.bias"]
            if layer.kernel:
                output = convolve(x, weight, bias, (layer.stride, layer.padding))
            else:
                x = x.flatten(2)
                output = torch.baddbmm(bias.unsqueeze(1), x, weight.mT)
            if layer.norm:
                taps[layer.norm] = self._normalise(layer.norm, weights, output, groups, buffers)
            normed = taps[layer.norm].output if layer.norm else output
            taps[layer.name] = Tap(x, output, normed)
            if layer is not self.layers[-1]:
                x = activate(normed)
                hidden.append(x)
        return Pass(output, taps, hidden, buffers)

    def _normalise(self, name: str, weights: Weights, x: Tensor, groups: int | None, buffers: Weights) -> Tap:
        """Normalise x [S, N, C, H, W]. A training pass adds its running statistics to `buffers`."""
        running = [f"{name}.running_mean", f"{name}.running_var"]
        if self.norm == "group":
            standard = functional.group_norm(x.flatten(0, 1), NORM_GROUPS, eps=EPSILON).view_as(x)
        elif groups is None:
            mean, variance = (per_channel(weights[key], x).to(x.dtype) for key in running)
            standard = (x - mean) * torch.rsqrt(variance + EPSILON)
        else:
            grouped = x.unflatten(1, (groups, -1))
            mean = grouped.mean((2, 4, 5), keepdim=True)
            centred = grouped - mean
            variance = (centred * centred).mean((2, 4, 5), keepdim=True)
            standard = (centred * torch.rsqrt(variance + EPSILON)).flatten(1, 2)
            count = grouped.numel() // mean.numel()
            for key, value in zip(running, (mean, variance * (count / (count - 1))), strict=True):
                old = weights[key]
                buffers[key] = old.lerp(value.detach().mean(1).flatten(1).to(old.dtype), MOMENTUM)
        scale, shift = (per_channel(weights[f"{name}.{kind}"], x) for kind in ("weight", "bias"))
        normed = torch.addcmul(shift, standard, scale)
        return Tap(standard, normed, normed)


def _dense(inputs: int, width: int, depth: int, outputs: int) -> list[Layer]:
    sizes = [inputs, *[width] * depth]
    hidden = [Layer(f"dense{i}", (out, fan_in)) for i, (fan_in, out) in enumerate(pairwise(sizes), 1)]
    return [*hidden, Layer("readout", (outputs, sizes[-1]))]


class Mlp(Architecture):
    """A multilayer perceptron on the flattened input."""

    width: Width = 128
    """The units of each hidden layer."""
    depth: Annotated[int, Field(ge=0, le=64)] = 2
    """The number of hidden layers. 0 is a linear model."""
    activation: Literal["relu", "elu"] = "relu"
    """The activation after each hidden layer."""

    def build(self, signature: Signature) -> Network:
        layers = _dense(math.prod(signature.shape), self.width, self.depth, signature.outputs)
        return Chain(layers, signature, self.activation)


class ConvNet(Architecture):
    """Every second convolution has stride 2. The last one's output is flattened into the dense layers."""

    depth: Literal[4, 6, 8] = 4
    """The number of convolutions."""
    channels: Width = 32
    """The channels of each convolution. A multiple of 8 with `norm: group`."""
    kernel: Literal[3, 5] = 3
    """The convolutions' side."""
    norm: Literal["none", "batch", "group"] = "none"
    """The normalisation after each convolution."""
    width: Width = 128
    """The units of each dense layer."""
    dense_depth: Annotated[int, Field(ge=0, le=64)] = 1
    """The number of hidden dense layers after the convolutions."""
    activation: Literal["relu", "elu"] = "relu"
    """The activation after each hidden layer."""

    @model_validator(mode="after")
    def _whole_groups(self) -> Self:
        if self.norm == "group" and self.channels % NORM_GROUPS:
            raise ValueError(f"expected channels to be a multiple of {NORM_GROUPS} under group normalisation")
        return self

    def build(self, signature: Signature) -> Network:
        if len(signature.shape) != 3:
            raise InputError(f"convnet expects images, but the data's rows have the shape {signature.shape}")
        channels, height, width = signature.shape
        layers = []
        pad = self.kernel // 2
        for i in range(1, self.depth + 1):
            stride = 2 if i % 2 == 0 else 1
            shape = (self.channels, channels, self.kernel, self.kernel)
            norm = None if self.norm == "none" else f"norm{i}"
            layers.append(Layer(f"conv{i}", shape, norm, (stride, stride), (pad, pad)))
            channels = self.channels
            height, width = math.ceil(height / stride), math.ceil(width / stride)
        layers += _dense(channels * height * width, self.width, self.dense_depth, signature.outputs)
        return Chain(layers, signature, self.activation, self.norm)
