"""What a network is.

Axes: S runs in a stack, N rows, G equal groups of n consecutive rows (environments, or their halves).
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, ClassVar

import torch
from torch import Tensor

from study.data.base import DataSet, Signature
from study.protocol.settings import Located
from study.protocol.streams import Key

Weights = dict[str, Tensor]  # by name, as in a state_dict


@dataclass(frozen=True)
class Layer:
    """A linear, convolutional or normalisation layer. Its weights are `<name>.weight` and `<name>.bias`."""

    name: str
    shape: tuple[int, ...]
    """Its weight's shape: (out, in), (out, in, k, k), or (channels,) for a normalisation."""
    norm: str | None = None
    """The name of the normalisation that directly follows it."""
    stride: tuple[int, int] = (1, 1)
    """A convolution's stride, down and across."""
    padding: tuple[int, int] = (0, 0)
    """A convolution's padding, down and across."""
    tokens: bool = False
    """Whether it is a linear layer applied at each of T tokens. Its tap is then [S, N, channels, T]."""

    @property
    def kernel(self) -> tuple[int, ...]:
        return self.shape[2:]


@dataclass(frozen=True)
class Tap:
    """What passed through a layer, each [S, N, channels, ...].

    The `input` of one of `Network.norms` is the normalised value, before its scale and shift.
    """

    input: Tensor
    output: Tensor
    normed: Tensor  # after the layer's normalisation; `output` itself where there is none


@dataclass(frozen=True)
class Pass:
    logits: Tensor  # [S, N, outputs]
    taps: dict[str, Tap]  # by layer
    hidden: list[Tensor]  # activations [S, N, ...] in order of depth; the last is the read-out's input
    buffers: Weights = field(default_factory=dict)  # new values of those that this pass updated


class Network:
    """A function of weights, which it does not hold. `layers` are in order, and the last is the read-out."""

    layers: list[Layer]
    signature: Signature
    # False where a step draws from torch's generator or reads the device. Such a network runs eagerly,
    # one run at a time, and the trainer seeds torch before each step.
    capturable: bool = True
    training_capturable: bool = False  # despite that, one run's training step can be a CUDA graph
    sequential: bool = False  # only its first layer sees the inputs, and sees them as they are
    reads_ids: bool = False  # it takes inputs as whole numbers, such as tokens, which must not be rounded
    revision: int = 0  # added to its architecture's, where a change of the code altered only some networks
    unreached: Sequence[str] = ()  # its weight matrices that are not among `layers`, so carry no mechanism

    @cached_property
    def norms(self) -> list[Layer]:
        """The normalisations with a scale and a shift of their own. A pass need not tap them."""
        return [Layer(layer.norm, layer.shape[:1]) for layer in self.layers if layer.norm]

    def tapping(self, names: Iterable[str]) -> "Network":
        """The same network, whose passes need tap only these layers and norms, and the read-out."""
        return self

    def initialise(self, key: Key) -> Weights:
        """The trained weights of one run, without the axis S."""
        raise NotImplementedError

    def buffers(self) -> Weights:
        """The tensors that are not trained, such as running statistics, without the axis S."""
        return {}

    def cast(self, x: Tensor, dtype: torch.dtype) -> Tensor:
        """Inputs as `forward` takes them, when the weights are of this type."""
        return x.to(dtype)

    def forward(self, weights: Weights, x: Tensor, groups: int | None = None) -> Pass:
        """`weights` [S, ...] includes the buffers; x is [S, N, ...]. Changes none of its arguments.

        With `groups` it is a training pass, in which batch statistics are taken within each group, so that
        one environment's risk depends on no other's rows. Without, it is an evaluation.
        """
        raise NotImplementedError

    @cached_property
    def size(self) -> "Size":
        weights = {name: value[None] for name, value in (self.initialise(("size",)) | self.buffers()).items()}
        with torch.no_grad():
            taps = self.forward(weights, torch.zeros(1, 1, *self.signature.shape)).taps
        outputs = [taps[layer.name].output.numel() for layer in self.layers]
        fan_ins = [torch.Size(layer.shape[1:]).numel() for layer in self.layers]
        return Size(
            weights=sum(value.numel() for value in weights.values()),
            activations=sum(outputs),
            flops=2 * sum(n * fan_in for n, fan_in in zip(outputs, fan_ins, strict=True)),
        )


@dataclass(frozen=True)
class Size:
    weights: int
    activations: int  # of one row
    flops: int  # of one row's forward pass


class Architecture(Located):
    """A subclass's fields are its options in the protocol; trials may draw any of them from a range."""

    revision: ClassVar[int] = 1

    def implied(self, data: DataSet) -> dict[str, Any]:
        """Options that follow from the others and the data. Unless written, they are frozen as these."""
        return {}

    def prepare(self) -> dict[str, Any]:
        """Fetch pretrained weights, once before any training. Returns their provenance, for the lock."""
        return {}

    def build(self, signature: Signature) -> Network:
        """Build the network quickly and fetch nothing: the planner calls this to see the layers."""
        raise NotImplementedError


def stack(models: list[Weights]) -> Weights:
    return {name: torch.stack([model[name] for model in models]) for name in models[0]}


def each_repeated(weights: Weights, times: int) -> Weights:
    """Repeat weights [S, ...] to [S·times, ...], with each run's copies side by side."""
    return {name: w.unsqueeze(1).expand(-1, times, *w.shape[1:]).flatten(0, 1) for name, w in weights.items()}


def per_channel(value: Tensor, like: Tensor) -> Tensor:
    """Reshape values [S, C] so that they broadcast against activations [S, N, C, ...]."""
    return value.reshape(len(value), 1, -1, *[1] * (like.ndim - 3))
