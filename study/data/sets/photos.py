"""Domains of image files, and DomainBed's three: PACS, VLCS and Terra Incognita."""

import json
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal, Self

import numpy as np
from pydantic import Field, field_validator, model_validator

from study.data import augment
from study.data.backbones.catalogue import find_backbone
from study.data.backbones.features import Extractor
from study.data.base import Draw, Signature
from study.data.io.grey import Grey, shared_range
from study.data.io.images import (
    ImageFile,
    Listing,
    deep_images,
    drawn_images,
    image_pool,
    is_sparse,
    list_classes,
    read_images,
)
from study.data.io.pools import Pool
from study.data.io.sources import Source, child
from study.data.io.weights import Timm, local
from study.data.stored import StoredDomains
from study.errors import InputError, expected_one_of
from study.files.archives import damaged
from study.files.cache import entry, quick_stamp
from study.protocol.streams import Key


class ImageFiles(StoredDomains):
    """Domains of which some are read from image files."""

    unreadable_files: Literal["refuse", "allow"] = "refuse"
    """When an image file cannot be read, or lies in no class folder. `allow` leaves it out, and lists it."""

    def refuse_lost(self, pools: dict[str, Pool]) -> None:
        lines = [
            f"domain '{domain}': {len(lost):,} of {len(lost) + len(pool.y):,} files cannot be read, such as "
            f"{lost[0]}: {pool.notes.left_out[lost[0]]}"
            for domain, pool in pools.items()
            if (lost := pool.notes.lost)
        ]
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

    @field_validator("grey_range")
    @classmethod
    def _black_before_white(cls, written: Any) -> Any:
        if isinstance(written, list) and written[0] >= written[1]:
            raise ValueError("expected the value of black, and then the higher one of white")
        return written

    @model_validator(mode="before")
    @classmethod
    def _follow_the_backbone(cls, written: Any) -> Any:
        """So that a frozen protocol states the tag, the size and that nothing is augmented."""
        if not (isinstance(written, dict) and isinstance(written.get("features"), str)):
            return written
        if written.get("augment") is True:
            raise ValueError("`features` are computed once, so they cannot be augmented; remove `augment`")
        try:
            backbone = find_backbone(written["features"])
        except InputError as error:
            raise ValueError(f"features: {error}") from None
        return {"size": backbone.size, "augment": False} | written | {"features": f"timm/{backbone.name}"}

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

    def signature(self, root: Path) -> Signature:
        return Signature(self.shape(), len(self.class_names(root)), augmented=self.augment)

    def shape(self) -> tuple[int, ...]:
        return (self.extractor.backbone.width(self.size),) if self.extractor else (3, self.size, self.size)

    def pretrained(self) -> dict[str, Any]:
        return self.extractor.provenance() if self.extractor else {}

    def prepare(self, root: Path) -> dict[str, Any]:
        if not self.extractor:
            return super().prepare(root)
        weights, record = self.extractor.checksums(), super().prepare(root)
        self.extractor.check_if_deferred()
        for pool in self.prepared(root)[2].values():
            if not is_sparse(len(pool.y), self.images):
                self.inputs(pool, [])
        return record | {"files": record["files"] | weights, "features": self.pretrained()}

    def checksums(self, root: Path) -> dict[str, str]:
        return super().checksums(root) | (self.extractor.checksums() if self.extractor else {})

    def pools(self, root: Path, classes: list[str]) -> dict[str, Pool]:
        listings = {domain: self.listing(root, domain, classes) for domain in self.in_use()}
        grey = self._grey(sorted(file.path for listing in listings.values() for file in listing.files))
        size = None if self.features else self.size
        pools = {d: image_pool(replace(own, grey=grey), size, self.images) for d, own in listings.items()}
        self.refuse_lost(pools)
        return pools

    def _grey(self, paths: list[Path]) -> Grey:
        if self.grey_range == "each" or self.known:  # the published data sets have 8 bits
            return None
        if isinstance(self.grey_range, list):
            return self.grey_range

        def build(folder: Path) -> None:
            (folder / "range.json").write_text(json.dumps(shared_range(deep_images(paths))))

        return json.loads((entry("grey", [*map(quick_stamp, paths)], build) / "range.json").read_text())

    def inputs(self, pool: Pool, splits: list[np.ndarray]) -> tuple[np.ndarray, list[np.ndarray]]:
        if "path" not in pool.further:
            return super().inputs(pool, splits)
        if self.extractor and not is_sparse(len(pool.y), self.images):
            return self.extractor.cached(pool, np.arange(len(pool.y))), splits
        rows = np.concatenate(splits)
        x = self.extractor.cached(pool, rows) if self.extractor else drawn_images(pool, rows, self.size)
        return x, np.split(np.arange(len(x)), np.cumsum([len(rows) for rows in splits[:-1]]))

    def new_inputs(self, root: Path, data: Any) -> np.ndarray:
        """From the paths of image files."""
        paths = [Path(path) for path in ([data] if isinstance(data, str | Path) else data)]
        notes = self.prepared(root)[2][self.in_use()[0]].notes
        if self.extractor:
            return self.extractor.of_files(paths, grey=notes.grey)
        return read_images(paths, self.size, notes.crop, notes.grey)

    def draw(self, root: Path, key: Key) -> Draw:
        if self.extractor:
            return super().draw(root, key)
        plain = replace(super().draw(root, key), decode=augment.normalised)
        return (
            replace(plain, augment=augment.augmented, augment_draws=augment.DRAWS) if self.augment else plain
        )


class PublishedFolders(ImageDomains):
    """One archive of domain/class/image."""

    source: ClassVar[Source]
    labels: ClassVar[tuple[str, ...]]
    counts: ClassVar[tuple[int, ...]]  # published, in the order of `known`
    side: ClassVar[int | None] = None

    classes: list[str] | None = None
    """Use only these, such as `[bird, person]`."""

    @field_validator("classes")
    @classmethod
    def _known_classes(cls, written: list[str] | None) -> list[str] | None:
        if written is None:
            return None
        names = [name.strip().casefold() for name in written]
        for name in (name for name in names if name not in cls.labels):
            raise ValueError(f"unknown class '{name}': {expected_one_of(name, cls.labels)}")
        if len(set(names)) < max(2, len(names)):
            raise ValueError("expected at least two classes, each once")
        return sorted(names)

    def sources(self, root: Path, domain: str) -> list[Source]:
        return [self.source]

    def class_names(self, root: Path) -> list[str]:
        return self.classes or list(self.labels)

    def listing(self, root: Path, domain: str, classes: list[str]) -> Listing:
        folder = child(self.source.open(root), domain)
        if folder is None or not folder.is_dir():
            raise InputError(
                f"{self.source.locate(root)} has no folder '{domain}'; replace it with a whole copy"
            )
        listing = list_classes(folder, f"{self.source.folder}/{domain}", classes, others=not self.classes)
        counts = () if self.classes else self.counts[self.known.index(domain) :][:1]
        return replace(listing, official_counts=counts, official_side=self.side)


class Pacs(PublishedFolders):
    """PACS (Li et al. 2017): seven classes in four styles.

    The domains are `art_painting`, `cartoon`, `photo` and `sketch`.
    """

    known: ClassVar[tuple[str, ...]] = ("art_painting", "cartoon", "photo", "sketch")
    counts: ClassVar[tuple[int, ...]] = (2048, 2344, 1670, 3929)
    side: ClassVar[int | None] = 227
    labels: ClassVar[tuple[str, ...]] = ("dog", "elephant", "giraffe", "guitar", "horse", "house", "person")
    source: ClassVar[Source] = Source(
        "PACS",
        "PACS.zip",
        "https://drive.google.com/uc?id=1JFr8f805nMUelQWWmfnJR3y4_SYoN5Pd",
        copies=("kfold", "PACS.tar.gz", "PACS64", "PACS64.tar.gz"),
        marks=known,
    )


class Vlcs(PublishedFolders):
    """VLCS (Fang et al. 2013): five classes in four photo collections.

    The domains are `caltech101`, `labelme`, `sun09` and `voc2007`.
    """

    known: ClassVar[tuple[str, ...]] = ("caltech101", "labelme", "sun09", "voc2007")
    counts: ClassVar[tuple[int, ...]] = (1415, 2656, 3282, 3376)
    labels: ClassVar[tuple[str, ...]] = ("bird", "car", "chair", "dog", "person")
    source: ClassVar[Source] = Source(
        "VLCS",
        "VLCS.tar.gz",
        "https://drive.google.com/uc?id=1skwblH1_okBwxWxmRsp9_qi15hyPpxg8",
        copies=("VLCS.zip",),
        marks=known,
    )


_LILA = "https://storage.googleapis.com/public-datasets-lila/caltechcameratraps/"
_SPLITS = tuple(
    f"{split}_annotations.json" for split in ("train", "cis_val", "cis_test", "trans_val", "trans_test")
)
_CAMERA_IMAGES, _CAMERA_LABELS = (
    Source("terra_incognita", f"{name}.tar.gz", f"{_LILA}{name}.tar.gz", copies=(folder,), marks=marks)
    for name, folder, marks in (
        ("eccv_18_all_images_sm", "eccv_18_all_images_sm", ("eccv_18_all_images_sm",)),
        ("eccv_18_annotations", "eccv_18_annotation_files", _SPLITS),
    )
)


class TerraIncognita(PublishedFolders):
    """Terra Incognita (Beery et al. 2018): ten classes at four camera traps, as DomainBed selects them.

    The domains are `location_100`, `location_38`, `location_43` and `location_46`.
    """

    known: ClassVar[tuple[str, ...]] = ("location_100", "location_38", "location_43", "location_46")
    counts: ClassVar[tuple[int, ...]] = ()
    totals: ClassVar[tuple[int, ...]] = (24_788, 24_330)  # of the first release, and of the present one
    labels: ClassVar[tuple[str, ...]] = (
        *("bird", "bobcat", "cat", "coyote", "dog"),
        *("empty", "opossum", "rabbit", "raccoon", "squirrel"),
    )
    # The folders that DomainBed sorts the download into.
    source: ClassVar[Source] = Source("terra_incognita", "terra_incognita.tar.gz", _LILA, marks=known)

    missing_classes: Literal["refuse", "allow"] = "allow"
    """When a domain lacks a class. Not every animal need pass every camera."""

    def sources(self, root: Path, domain: str) -> list[Source]:
        return [self.source] if self.source.find(root) else [_CAMERA_IMAGES, _CAMERA_LABELS]

    def prepare(self, root: Path) -> dict[str, Any]:
        record = super().prepare(root)
        sizes = [len(pool.y) for pool in self.prepared(root)[2].values()]
        if len(sizes) == len(self.known) and not self.classes and sum(sizes) not in self.totals:
            record["unofficial"] = list(record["files"])
        return record

    def listing(self, root: Path, domain: str, classes: list[str]) -> Listing:
        if self.source.find(root):
            return super().listing(root, domain, classes)
        folder, listing = (
            _CAMERA_IMAGES.open(root) / _CAMERA_IMAGES.marks[0],
            Listing(f"terra_incognita/{domain}"),
        )
        sightings = {each for split in _SPLITS for each in _sightings(_CAMERA_LABELS.open(root) / split)}
        for location, label, file in sorted(sightings):
            if location == domain and label in classes:
                path, name = folder / Path(file).name, f"{listing.name}/{label}/{Path(file).name}"
                if path.is_file():
                    listing.files.append(ImageFile(path, name, classes.index(label)))
                else:
                    listing.left_out[name] = "annotated, but not among the images"
        return replace(listing, differs=bool(listing.left_out))


def _sightings(path: Path) -> list[tuple[str, str, str]]:
    """(location, class, file name). An image of two animals counts for both."""
    try:
        found = json.loads(path.read_bytes())
        names = {category["id"]: category["name"] for category in found["categories"]}
        images = {image["id"]: image for image in found["images"]}
        return [
            (f"location_{image['location']}", names[each["category_id"]], image["file_name"])
            for each in found["annotations"]
            if (image := images.get(each["image_id"]))
        ]
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise damaged(path, f"{type(error).__name__}: {error}") from None
