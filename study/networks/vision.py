"""Torchvision's AlexNet, ResNet-18, ResNet-50 and DenseNet-121, from scratch or pretrained."""

from functools import lru_cache, partial
from typing import Any, ClassVar

import torch
from torch import Tensor, nn
from torch.nn import functional
from torchvision.models import get_model

from study.data import augment
from study.data.base import DataSet, Signature
from study.data.io.weights import Source
from study.data.sets.photos import ImageDomains
from study.errors import InputError
from study.networks.base import Architecture, Network, Weights
from study.networks.layers import Structure, find_layers
from study.networks.module import BatchNormMode, ModuleNetwork
from study.networks.pretrained import find_source


class Vision(Architecture):
    model: ClassVar[str]  # torchvision's name
    head: ClassVar[str]
    smallest: ClassVar[int] = 1  # side of an image

    pretrained: bool | str = False  # true means `torchvision`
    # The planner fills in these two, so that a frozen protocol states them.
    batch_norm: BatchNormMode = "batch"
    normalise: bool = False  # inputs in [0, 1], by ImageNet's mean and deviation

    def implied(self, data: DataSet) -> dict[str, Any]:
        return {
            "batch_norm": "frozen" if self.pretrained else "batch",
            "normalise": bool(self.pretrained) and not isinstance(data, ImageDomains),  # they come normalised
        }

    def prepare(self) -> dict[str, Any]:
        source = self._source()
        if source is None:
            return {}
        self._body(source)
        return source.provenance()

    def build(self, signature: Signature) -> Network:
        shape = signature.shape
        if len(shape) != 3 or shape[0] > 3:
            raise InputError(
                f"{self.model} expects images of 1 to 3 channels, but the data's rows have the shape {shape}"
            )
        if min(shape[1:]) < self.smallest:
            raise InputError(
                f"{self.model} expects images of at least {self.smallest}×{self.smallest}, not "
                f"{shape[1]}×{shape[2]}; raise the data's `size`, or use resnet18 or convnet"
            )
        structure = _structure(self.model, shape[1:], signature.outputs)
        make = partial(self._module, signature, self._source())
        return ModuleNetwork(repr(self), signature, self.batch_norm, structure, make, self._inputs)

    def _source(self) -> Source | None:
        if self.pretrained is False:
            return None
        return find_source(self.model, "torchvision" if self.pretrained is True else self.pretrained)

    def _inputs(self, x: Tensor) -> Tensor:
        """Grey is repeated; Colored MNIST's two channels are red and green."""
        if x.shape[1] < 3:
            x = x.expand(-1, 3, -1, -1) if x.shape[1] == 1 else functional.pad(x, (0, 0, 0, 0, 0, 1))
        return augment.normalised(x) if self.normalise else x

    def _module(self, signature: Signature, source: Source | None) -> nn.Module:
        module = get_model(self.model, num_classes=signature.outputs)
        if source:
            module.load_state_dict(self._body(source) | self._head(source, signature), strict=False)
        return module

    def _body(self, source: Source) -> Weights:
        found, body = source.weights(), {}
        for name, like in _skeleton(self.model).state_dict().items():
            if name.startswith(f"{self.head}.") or name.endswith(".num_batches_tracked"):
                continue
            if name not in found or found[name].shape != like.shape:
                has = f"its shape is {tuple(found[name].shape)}" if name in found else "it is missing"
                raise InputError(
                    f"pretrained: {source.label} is not a {self.model}: expected {name} of the shape "
                    f"{tuple(like.shape)}, but {has}"
                )
            body[name] = found[name]
        # A deeper ResNet has all of ResNet-18's names and shapes, and more.
        extra = [n for n in found if n.endswith(".running_mean") and n not in body and _within(n, body)]
        if extra:
            raise InputError(f"pretrained: {source.label} is not a {self.model}: it also has {extra[0]}")
        return body

    def _head(self, source: Source, signature: Signature) -> Weights:
        """The rows of a 1,000-way head, if the classes are ImageNet's. Otherwise the head is drawn anew."""
        found, names = source.weights(), [f"{self.head}.weight", f"{self.head}.bias"]
        rows = signature.imagenet_classes or ()
        if len(rows) != signature.outputs or any(len(found.get(name, ())) != 1000 for name in names):
            return {}
        return {name: found[name][list(rows)] for name in names}


def _within(name: str, body: Weights) -> bool:
    """Whether a weight lies in one of the body's top-level parts."""
    return any(known.split(".")[0] == name.split(".")[0] for known in body)


@lru_cache
def _skeleton(model: str) -> nn.Module:
    with torch.device("meta"):
        return get_model(model)


@lru_cache
def _structure(model: str, size: tuple[int, ...], outputs: int) -> Structure:
    with torch.device("meta"):
        module = get_model(model, num_classes=outputs)
    return find_layers(module, (3, *size), outputs)


class AlexNet(Vision):
    model, head, smallest = "alexnet", "classifier.6", 63


class ResNet18(Vision):
    model, head = "resnet18", "fc"


class ResNet50(Vision):
    model, head = "resnet50", "fc"


class DenseNet121(Vision):
    model, head, smallest = "densenet121", "classifier", 29
