"""DomainBed's three data sets of photographs: PACS, VLCS and Terra Incognita."""

import json
from dataclasses import replace
from pathlib import Path
from typing import Any, ClassVar, Literal

from pydantic import field_validator

from study.data.io.images import (
    ImageFile,
    Listing,
    list_classes,
)
from study.data.io.sources import Published, child
from study.data.sets.image_domains import ImageDomains
from study.errors import InputError, expected_one_of
from study.files.archives import damaged


class PublishedFolders(ImageDomains):
    """One archive of domain/class/image."""

    source: ClassVar[Published]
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
        for name in names:
            if name not in cls.labels:
                raise ValueError(f"unknown class '{name}': {expected_one_of(name, cls.labels)}")
        if len(set(names)) < max(2, len(names)):
            raise ValueError("expected at least two classes, each once")
        return sorted(names)

    def sources(self, root: Path, domain: str) -> list[Published]:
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
        counts = [self.counts[self.known.index(domain)]] if self.counts and not self.classes else []
        return replace(listing, official_counts=tuple(counts), official_side=self.side)


class Pacs(PublishedFolders):
    """PACS (Li et al. 2017): seven classes in four styles.

    The domains are `art_painting`, `cartoon`, `photo` and `sketch`.
    """

    known: ClassVar[tuple[str, ...]] = ("art_painting", "cartoon", "photo", "sketch")
    counts: ClassVar[tuple[int, ...]] = (2048, 2344, 1670, 3929)
    side: ClassVar[int | None] = 227
    labels: ClassVar[tuple[str, ...]] = ("dog", "elephant", "giraffe", "guitar", "horse", "house", "person")
    source: ClassVar[Published] = Published(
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
    source: ClassVar[Published] = Published(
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
_CAMERA_IMAGES = Published(
    "terra_incognita",
    "eccv_18_all_images_sm.tar.gz",
    f"{_LILA}eccv_18_all_images_sm.tar.gz",
    copies=("eccv_18_all_images_sm",),
    marks=("eccv_18_all_images_sm",),
)
_CAMERA_LABELS = Published(
    "terra_incognita",
    "eccv_18_annotations.tar.gz",
    f"{_LILA}eccv_18_annotations.tar.gz",
    copies=("eccv_18_annotation_files",),
    marks=_SPLITS,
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
    source: ClassVar[Published] = Published("terra_incognita", "terra_incognita.tar.gz", _LILA, marks=known)

    missing_classes: Literal["refuse", "allow"] = "allow"
    """When a domain lacks a class. Not every animal need pass every camera."""

    def sources(self, root: Path, domain: str) -> list[Published]:
        return [self.source] if self.source.find(root) else [_CAMERA_IMAGES, _CAMERA_LABELS]

    def prepare(self, root: Path) -> dict[str, Any]:
        record = super().prepare(root)
        sizes = [len(decoded.y) for decoded in self.prepared(root).by_domain.values()]
        if len(sizes) == len(self.known) and not self.classes and sum(sizes) not in self.totals:
            record["unofficial"] = list(record["files"])
        return record

    def listing(self, root: Path, domain: str, classes: list[str]) -> Listing:
        if self.source.find(root):
            return super().listing(root, domain, classes)
        folder = _CAMERA_IMAGES.open(root) / _CAMERA_IMAGES.marks[0]
        listing = Listing(f"terra_incognita/{domain}")
        sightings = set()
        for split in _SPLITS:
            sightings.update(_sightings(_CAMERA_LABELS.open(root) / split))
        for location, label, file in sorted(sightings):
            if location == domain and label in classes:
                path = folder / Path(file).name
                name = f"{listing.name}/{label}/{path.name}"
                if path.is_file():
                    listing.files.append(ImageFile(path, name, classes.index(label)))
                else:
                    listing.left_out[name] = "annotated, but not among the images"
        return replace(listing, differs=bool(listing.left_out))


def _sightings(path: Path) -> list[tuple[str, str, str]]:
    """Lists (location, class, file name) for each annotation. Two animals in an image give two."""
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
