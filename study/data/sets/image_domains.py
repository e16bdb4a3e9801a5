"""What all data sets of image files share: size, augmentation, frozen features and the planted tint."""

from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path
from typing import Annotated, Any, Literal, Self

import numpy as np
from pydantic import Field, field_validator, model_validator

from study.data import augment
from study.data.backbones.catalogue import find_backbone
from study.data.backbones.features import Extractor
from study.data.base import Draw, Signature
from study.data.io.decoded import DecodedDomain
from study.data.io.grey import Grey, shared_range
from study.data.io.images import (
    Listing,
    decode_images,
    deep_images,
    drawn_images,
    read_images,
)
from study.data.io.weights import Timm, local
from study.data.stored import Placed, StoredDomains
from study.data.tint import Tint, choose_features
from study.errors import InputError
from study.files.cache import quick_stamp, remembered
from study.protocol.streams import Key


class ImageFiles(StoredDomains):
    """Domains of which some are read from image files."""

    unreadable_files: Literal["refuse", "allow"] = "refuse"
    """When an image file cannot be read, or lies in no class folder. `allow` leaves it out, and lists it."""

    def refuse_lost(self, by_domain: dict[str, DecodedDomain]) -> None:
        lines = []
        for domain, decoded in by_domain.items():
            if lost := decoded.notes.lost:
                lines.append(
                    f"domain '{domain}': {len(lost):,} of {len(lost) + len(decoded):,} files cannot be read, "
                    f"such as {lost[0]}: {decoded.notes.left_out[lost[0]]}"
                )
        if lines and self.unreadable_files == "refuse":
            advice = "Replace them with JPEG or PNG files, or set `unreadable_files: allow` to leave them out"
            raise InputError("\n".join([*lines, advice]))


class ImageDomains(ImageFiles):
    """RGB images, squeezed to a square and normalised as ImageNet's pretrained networks expect; or
    a frozen network's features of them."""

    size: Annotated[int, Field(ge=8, le=1024)] = 224
    """The images' side in pixels."""
    augment: bool = True
    """DomainBed's, on training batches: a crop of 70–100%, a flip, colour jitter of 0.3, and grey for one
    in ten. Unlike there, the crop is from the image at `size`, and the jitters' order is fixed."""
    grey_range: Literal["shared", "each"] | Annotated[list[float], Field(min_length=2, max_length=2)] = (
        "shared"
    )
    """The values that become black and white in your own grey images of 16 or 32 bits: the extremes of
    all of them, those of each one, or two numbers."""
    features: str | None = None
    """`timm/NAME.TAG`: each image is replaced by this frozen network's features, computed once and cached."""
    feature_weights: str | None = None
    """A file with the weights of `features`, in place of the hub's."""
    tint: Tint | None = None
    """Plants a spurious cue, as in `{train: [0.95, 0.8], test: 0.1}`. The classes are put into two, and a
    warm or cool tint agrees with the noisy label so often. The oracle trains on random tints."""

    @field_validator("grey_range")
    @classmethod
    def _black_before_white(cls, written: Any) -> Any:
        if isinstance(written, list) and written[0] >= written[1]:
            raise ValueError("expected the value of black, and then the higher one of white")
        return written

    @model_validator(mode="before")
    @classmethod
    def _follow_the_backbone(cls, written: Any) -> Any:
        """Fills in the tag and the size, and turns augmentation off, so that a frozen protocol says so."""
        if not (isinstance(written, dict) and isinstance(written.get("features"), str)):
            return written
        if written.get("augment") is True:
            raise ValueError("`features` are computed once, so they cannot be augmented; remove `augment`")
        try:
            backbone = find_backbone(written["features"])
        except InputError as error:
            raise ValueError(f"features: {error}") from None
        return {"size": backbone.size, "augment": False} | written | {"features": f"timm/{backbone.name}"}

    @model_validator(mode="before")
    @classmethod
    def _keep_the_tint(cls, written: Any) -> Any:
        if not (isinstance(written, dict) and written.get("tint")):
            return written
        if written.get("augment") is True:
            raise ValueError("augmentation changes colours, which would hide the `tint`; remove `augment`")
        return {"augment": False} | written

    @model_validator(mode="after")
    def _weights_need_features(self) -> Self:
        if self.feature_weights and not self.features:
            raise ValueError("`feature_weights` needs `features`, the name of their network")
        return self

    @cached_property
    def extractor(self) -> Extractor | None:
        if self.features is None:
            return None
        file = self.feature_weights
        weights = local(file, self.protocol_folder) if file else Timm(self.features)
        return Extractor(find_backbone(self.features), self.size, weights)

    def listing(self, root: Path, domain: str, classes: list[str]) -> Listing:
        raise NotImplementedError

    @property
    def has_oracle(self) -> bool:  # type: ignore[override]
        return self.tint is not None

    def signature(self, root: Path) -> Signature:
        classes = self.class_names(root)
        if self.tint:
            training, unseen = self.environments()
            self.tint.check(classes, training, unseen)
        return Signature(self.shape(), 2 if self.tint else len(classes), augmented=self.augment)

    def shape(self) -> tuple[int, ...]:
        return (self.extractor.backbone.width(self.size),) if self.extractor else (3, self.size, self.size)

    def pretrained(self) -> dict[str, Any]:
        return self.extractor.provenance() if self.extractor else {}

    def prepare(self, root: Path) -> dict[str, Any]:
        if not self.extractor:
            return super().prepare(root)
        weights = self.extractor.checksums()  # a failed download shows before the images are checked
        record = super().prepare(root)
        self.extractor.check_if_deferred()
        self.compute_ahead(root)
        return record | {"files": record["files"] | weights, "features": self.pretrained()}

    def checksums(self, root: Path) -> dict[str, str]:
        return super().checksums(root) | (self.extractor.checksums() if self.extractor else {})

    def decode_all(self, root: Path, classes: list[str]) -> dict[str, DecodedDomain]:
        listings = {domain: self.listing(root, domain, classes) for domain in self.in_use()}
        grey = self._grey(sorted(file.path for listing in listings.values() for file in listing.files))
        size = None if self.features else self.size
        by_domain = {
            domain: decode_images(replace(listing, grey=grey), size, self.images)
            for domain, listing in listings.items()
        }
        self.refuse_lost(by_domain)
        return by_domain

    def inputs(self, root: Path, decoded: DecodedDomain, splits: list[np.ndarray]) -> Placed:
        if "path" not in decoded.columns:
            return Placed(decoded.x, splits)
        if self.extractor:
            return self.computed(decoded, splits, partial(self._features, decoded))
        return self.computed(decoded, splits, partial(drawn_images, decoded, size=self.size))

    def new_inputs(self, root: Path, data: Any) -> np.ndarray:
        """Reads the image files at these paths. They get no tint."""
        paths = [Path(path) for path in ([data] if isinstance(data, str | Path) else data)]
        notes = self.prepared(root).by_domain[self.in_use()[0]].notes
        if self.extractor:
            return self.extractor.of_files(paths, grey=notes.grey)
        return read_images(paths, self.size, notes.crop, notes.grey)

    def draw(self, root: Path, key: Key) -> Draw:
        draw = super().draw(root, key)
        if self.tint:
            draw = self.tint.planted(draw, choose_features if self.extractor else self.tint.paint_pixels, key)
        if not self.extractor:
            draw = replace(draw, decode=augment.normalised)
        if self.augment:
            draw = replace(draw, augment=augment.augmented, augment_draws=augment.DRAWS)
        return draw

    def _features(self, decoded: DecodedDomain, rows: np.ndarray) -> np.ndarray:
        """Frozen features [n, width] or, with a tint, those of both tints [n, 2, width]."""
        assert self.extractor
        if not self.tint:
            return self.extractor.cached(decoded, rows)
        extractors = [replace(self.extractor, wash=wash) for wash in self.tint.washes()]
        return np.stack([extractor.cached(decoded, rows) for extractor in extractors], axis=1)

    def _grey(self, paths: list[Path]) -> Grey:
        if self.grey_range == "each" or self.known:  # the published data sets have 8 bits
            return None
        if isinstance(self.grey_range, list):
            return self.grey_range
        stamps = [quick_stamp(path) for path in paths]
        return remembered("grey ranges", stamps, lambda: shared_range(deep_images(paths)))
