"""What the libraries' image networks share: pretrained weights, their inputs, and frozen stages."""

from functools import lru_cache, partial
from typing import Annotated, Any, ClassVar

import torch
from pydantic import Field
from torch import Tensor, nn
from torch.nn import functional

from study.data.base import Signature
from study.data.io.weights import Source
from study.errors import InputError
from study.networks.base import Architecture, Network
from study.networks.freezing import Cut, Stem, find_cut
from study.networks.layers import Structure, find_layers
from study.networks.module import BatchNormMode, ModuleNetwork, seeded


class ImageNetwork(Architecture):
    """The planner fills in `batch_norm` and `normalise`, so that a frozen protocol states them."""

    capturable: ClassVar[bool] = False  # its module draws no random numbers and reads no tensor's value

    pretrained: bool | str = False
    """`true` or `torchvision` for torchvision's weights, `timm/NAME.TAG`, or the path of a state_dict."""
    batch_norm: BatchNormMode = "batch"
    """`batch`: each environment's own statistics. `frozen`, the default if pretrained: the running ones."""
    normalise: bool = False
    """The inputs are in [0, 1], and not yet normalised by ImageNet's mean and deviation. Follows the data."""
    freeze: Annotated[int, Field(ge=0)] = 0
    """Keep the stem and so many stages at their pretrained weights. A transformer's stages are its blocks."""

    def label(self) -> str:
        raise NotImplementedError

    def source(self) -> Source | None:
        raise NotImplementedError

    def module(self, signature: Signature, source: Source | None) -> nn.Module:
        raise NotImplementedError

    def stages(self, module: nn.Module) -> list[str]:
        """The part that ends each stage."""
        raise NotImplementedError

    def sides(self, signature: Signature) -> tuple[int, ...]:
        """The height and width of the images that the module gets."""
        return signature.shape[1:]

    def transform(self, x: Tensor) -> Tensor:
        """Grey is repeated; Colored MNIST's two channels are red and green."""
        if x.shape[1] == 3:
            return x
        return x.expand(-1, 3, -1, -1) if x.shape[1] == 1 else functional.pad(x, (0, 0, 0, 0, 0, 1))

    def build(self, signature: Signature) -> Network:
        shape = signature.shape
        if len(shape) != 3 or shape[0] > 3:
            raise InputError(
                f"{self.label()} expects images of 1 to 3 channels, but the rows have the shape {shape}"
            )
        source = self.source()
        if self.freeze and not source:
            raise InputError("`freeze` keeps pretrained weights, so it needs `pretrained`")
        bare = self.model_copy(update={"pretrained": False, "batch_norm": "batch", "normalise": False})
        structure, cut = _structure(bare, self.sides(signature), signature.outputs)
        make = partial(self.module, signature, source)
        network = partial(ModuleNetwork, repr(self), signature, self.batch_norm, structure)
        if not (cut and source):
            return network(make, self.transform, training_capturable=self.capturable)

        def identity() -> tuple[Any, ...]:
            return self, signature.shape, source.provenance()["checksum"]

        stem = Stem(cut, partial(seeded, make, ("stem",)), identity, self.transform, signature.augmented)
        capturable = self.capturable and stem.augmented  # or else the host looks each row up
        return network(lambda: cut.rest(make()), stem=stem, training_capturable=capturable)


@lru_cache
def _structure(network: ImageNetwork, sides: tuple[int, ...], outputs: int) -> tuple[Structure, Cut | None]:
    shape = (3, *sides)
    cut = None
    with torch.device("meta"):
        module = network.module(Signature(shape, outputs, targets=outputs), None)
    try:
        if network.freeze:
            stages = network.stages(module)
            if network.freeze > len(stages):
                known = f": {', '.join(stages)}" if stages else ""
                raise InputError(f"freeze: {network.label()} has {len(stages)} stages{known}")
            cut = find_cut(module, stages[network.freeze - 1], shape)
            module = cut.rest(module)
            shape = cut.inner_shape
        return find_layers(module, shape, outputs, rows_lead=True), cut
    except (RuntimeError, AssertionError, ValueError) as error:
        size = "×".join(map(str, sides))
        raise InputError(f"{network.label()} fails on images of {size}: {error}") from error
