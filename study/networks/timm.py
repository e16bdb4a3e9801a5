"""Any of timm's image models, under a read-out of our own."""

from collections import OrderedDict
from functools import lru_cache
from typing import Annotated, Any

import torch
from pydantic import Field
from torch import Tensor, nn
from torch.nn import functional

from study.data import augment
from study.data.backbones.catalogue import Backbone, find_backbone
from study.data.base import DataSet, Signature
from study.data.io.weights import ENDINGS, Source, Timm, local
from study.data.sets.photos import ImageDomains
from study.errors import InputError
from study.networks.images import ImageNetwork


class TimmModel(ImageNetwork):
    """Any image model of timm, transformers included, with its own input size, mean and deviation."""

    model: str
    """timm's name for it, such as `vit_small_patch16_224.dino`."""
    pretrained: bool | str = True
    """`true` for the hub's weights of that name, `false` for none, or the path of a state_dict."""
    size: Annotated[int, Field(ge=8, le=1024)] | None = None
    """Images are resized to this side. By default the data's `size` if that is written, else the model's."""

    @property
    def backbone(self) -> Backbone:
        return _backbone(self.model)

    def implied(self, data: DataSet) -> dict[str, Any]:
        written = data.model_dump(exclude_unset=True).get("size")
        return {
            "batch_norm": "frozen" if self.pretrained else "batch",
            "normalise": not isinstance(data, ImageDomains),
            "size": written if isinstance(written, int) else self.backbone.size,
        }

    def prepare(self) -> dict[str, Any]:
        if (source := self.source()) is None:
            return {}
        found = source.provenance()
        _check(self.model, source, found["checksum"])
        return found

    def label(self) -> str:
        return self.backbone.name

    def source(self) -> Source | None:
        if not isinstance(self.pretrained, str):
            return Timm(f"timm/{self.backbone.name}") if self.pretrained else None
        if not self.pretrained.casefold().endswith(ENDINGS):
            raise InputError(
                f"pretrained: expected true, false, or a file that ends in {', '.join(ENDINGS)}; not "
                f"'{self.pretrained}'. A tag belongs to `model`"
            )
        return local(self.pretrained, self.protocol_folder)

    def sides(self, signature: Signature) -> tuple[int, ...]:
        return (self.size or self.backbone.size,) * 2

    def module(self, signature: Signature, source: Source | None) -> nn.Module:
        side = self.sides(signature)[0]
        readout = nn.Linear(self.backbone.width(side), signature.outputs)
        body: Any = self.backbone.module(side, source)
        rows = list(signature.imagenet_classes or ())
        head = body.pretrained_cfg.get("classifier")
        if source and len(rows) == signature.outputs:
            found = {
                kind: source.weights().get(f"{head}.{kind}", torch.empty(0)) for kind in ("weight", "bias")
            }
            if found["weight"].shape == (1000, readout.in_features) and len(found["bias"]):
                readout.load_state_dict({kind: value[rows] for kind, value in found.items()})
        return nn.Sequential(OrderedDict(backbone=body, readout=readout))

    def stages(self, module: Any) -> list[str]:
        names = [each["module"] for each in getattr(module.backbone, "feature_info", ())]
        stems = ("stem", "act", "conv", "features.norm0")  # the first entry is often the stem alone
        return [f"backbone.{name}" for i, name in enumerate(names) if i or not name.startswith(stems)]

    def transform(self, x: Tensor) -> Tensor:
        x = super().transform(x)
        own = self.backbone.preprocessing
        side = self.size or self.backbone.size
        if x.shape[2:] != (side, side):
            mode = "bicubic" if own["interpolation"] == "bicubic" else "bilinear"
            wide = x.to(torch.promote_types(x.dtype, torch.float32))
            x = functional.interpolate(wide, side, mode=mode, antialias=True).to(x.dtype)
        given = ((0, 0, 0), (1, 1, 1)) if self.normalise else (augment.MEAN, augment.DEVIATION)
        if given == (tuple(own["mean"]), tuple(own["std"])):
            return x
        per_channel = x.new_tensor([*given, own["mean"], own["std"]]).view(4, -1, 1, 1)
        mean, deviation, own_mean, own_deviation = per_channel
        return torch.addcmul((mean - own_mean) / own_deviation, x, deviation / own_deviation)


_backbone = lru_cache(find_backbone)


@lru_cache
def _check(model: str, source: Source, checksum: str) -> None:
    """Raise unless the weights fit the model. It runs once for each file."""
    with torch.random.fork_rng(devices=[]):
        _backbone(model).module(_backbone(model).size, source)
