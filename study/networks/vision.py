"""Torchvision's AlexNet, ResNet-18, ResNet-50 and DenseNet-121, from scratch or pretrained."""

from functools import lru_cache
from typing import Any, ClassVar

import torch
from torch import Tensor, nn
from torchvision.models import get_model

from study.data import augment
from study.data.base import DataSet, Signature
from study.data.io.weights import Source
from study.data.sets.photos import ImageDomains
from study.errors import InputError
from study.networks.base import Weights
from study.networks.images import ImageNetwork
from study.networks.pretrained import find_source


class Vision(ImageNetwork):
    model: ClassVar[str]  # torchvision's name
    head: ClassVar[str]
    ends: ClassVar[tuple[str, ...]] = ("layer1", "layer2", "layer3", "layer4")  # of its stages
    smallest: ClassVar[int] = 1  # side of an image

    def implied(self, data: DataSet) -> dict[str, Any]:
        return {
            "batch_norm": "frozen" if self.pretrained else "batch",
            "normalise": bool(self.pretrained) and not isinstance(data, ImageDomains),  # they come normalised
        }

    def prepare(self) -> dict[str, Any]:
        source = self.source()
        if source is None:
            return {}
        self._body(source)
        return source.provenance()

    def label(self) -> str:
        return self.model

    def source(self) -> Source | None:
        if self.pretrained is False:
            return None
        written = "torchvision" if self.pretrained is True else self.pretrained
        return find_source(self.model, written, self.protocol_folder)

    def sides(self, signature: Signature) -> tuple[int, ...]:
        sides = signature.shape[1:]
        if min(sides) < self.smallest:
            raise InputError(
                f"{self.model} expects images of at least {self.smallest}×{self.smallest}, not "
                f"{sides[0]}×{sides[1]}; raise the data's `size`, or use resnet18 or convnet"
            )
        return sides

    def stages(self, module: nn.Module) -> list[str]:
        return list(self.ends)

    def transform(self, x: Tensor) -> Tensor:
        x = super().transform(x)
        return augment.normalised(x) if self.normalise else x

    def module(self, signature: Signature, source: Source | None) -> nn.Module:
        module = get_model(self.model, num_classes=signature.outputs)
        if source:
            module.load_state_dict(self._body(source) | self._head(source, signature), strict=False)
        return module

    def _body(self, source: Source) -> Weights:
        found = source.weights()
        body = {}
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
        found = source.weights()
        names = [f"{self.head}.weight", f"{self.head}.bias"]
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


class AlexNet(Vision):
    """Torchvision's AlexNet, for images from 63×63. It has dropout, no BatchNorm, and five stages."""

    model = "alexnet"
    head = "classifier.6"
    smallest = 63
    ends = tuple(f"features.{i}" for i in (2, 5, 7, 9, 12))


class ResNet18(Vision):
    """Torchvision's ResNet-18, in four stages."""

    model = "resnet18"
    head = "fc"
    capturable = True


class ResNet50(Vision):
    """Torchvision's ResNet-50, in four stages."""

    model = "resnet50"
    head = "fc"
    capturable = True


class DenseNet121(Vision):
    """Torchvision's DenseNet-121, for images from 29×29. Its stages are its four dense blocks."""

    model = "densenet121"
    head = "classifier"
    smallest = 29
    capturable = True
    ends = tuple(f"features.denseblock{i}" for i in range(1, 5))
