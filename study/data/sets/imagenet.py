"""ImageNet-C (Hendrycks and Dietterich 2019) and ImageNet-R (Hendrycks et al. 2021) as domains.

Both were published as test sets. Here the training domains are the four corruptions that ImageNet-C keeps
outside its benchmark. Every corruption shows the same validation photos, so the photos are split by name.
"""

from dataclasses import replace
from pathlib import Path
from typing import Annotated, ClassVar

from pydantic import Field

from study.data.base import Signature
from study.data.io.images import Listing, list_classes, source_number
from study.data.io.sources import Published, child, subfolders
from study.data.sets.image_domains import ImageDomains
from study.data.sets.imagenet_r_classes import CLASSES
from study.errors import InputError

# archive -> its md5 and its corruptions
ARCHIVES = {
    "noise": ("e80562d7f6c3f8834afb1ecf27252745", ("gaussian_noise", "shot_noise", "impulse_noise")),
    "blur": ("2d8e81fdd8e07fef67b9334fa635e45c", ("defocus_blur", "glass_blur", "motion_blur", "zoom_blur")),
    "weather": ("33ffea4db4d93fe4a428c40a6ce0c25d", ("snow", "frost", "fog", "brightness")),
    "digital": (
        "89157860d7b10d5797849337ca2e5c03",
        ("contrast", "elastic_transform", "pixelate", "jpeg_compression"),
    ),
    "extra": ("d492dfba5fc162d8ec2c3cd8ee672984", ("speckle_noise", "gaussian_blur", "spatter", "saturate")),
}
CORRUPTIONS = {
    corruption: Published(
        "ImageNet-C",
        f"{archive}.tar",
        f"https://zenodo.org/record/2235448/files/{archive}.tar",
        f"md5:{md5}",
        copies=("imagenet_c",),
        marks=(corruption,),
    )
    for archive, (md5, corruptions) in ARCHIVES.items()
    for corruption in corruptions
}
SOURCES = CORRUPTIONS | {
    "clean": Published(
        "ImageNet", "val.tar", "https://image-net.org (the validation images, as val/<wnid>/)", marks=("val",)
    ),
    "rendition": Published(
        "imagenet-r",
        "imagenet-r.tar",
        "https://people.eecs.berkeley.edu/~hendrycks/imagenet-r.tar",
        "md5:a61312130a589d0ca1a8fca1f2bd3337",
        copies=("imagenet_r",),
        marks=tuple(CLASSES)[:1],
    ),
}


class ImageNetDomains(ImageDomains):
    usual_training: ClassVar[tuple[str, ...]] = ARCHIVES["extra"][1]

    severity: Annotated[int, Field(ge=1, le=5)] = 3
    """The severity of the corruptions. Only this one is unpacked."""

    def sources(self, root: Path, domain: str) -> list[Published]:
        return [SOURCES[domain]]

    def listing(self, root: Path, domain: str, classes: list[str]) -> Listing:
        folder = self.folder(root, domain)
        differs = SOURCES[domain].differs(root)
        if domain == "rendition":
            listing = list_classes(folder, "imagenet-r", classes)
            return replace(listing, crop=224 / 256, differs=differs, official_counts=[30_000])
        name = "ImageNet/val" if domain == "clean" else f"ImageNet-C/{domain}/{self.severity}"
        listing = list_classes(folder, name, classes, _photo, others=len(classes) == 1000)
        crop = 224 / 256 if domain == "clean" else None  # the corrupted images are cropped already
        return replace(listing, crop=crop, differs=differs, official_counts=[50 * len(classes)])

    def folder(self, root: Path, domain: str) -> Path:
        """The folder that holds a domain's class folders."""
        top = SOURCES[domain].open(root, str(self.severity) if domain in CORRUPTIONS else "")
        inside = {"rendition": ".", "clean": "val"}.get(domain, f"{domain}/{self.severity}")
        folder = child(top, inside)
        if folder is None or not folder.is_dir():
            raise InputError(f"{SOURCES[domain].locate(root)} has no folder {inside}")
        return folder


class ImageNetC(ImageNetDomains):
    """ImageNet-C: a domain is a corruption of ImageNet's validation images, at one severity.

    It was published as a test set, and the paper names no training domains. By default it trains on the
    four corruptions outside the benchmark (`speckle_noise`, `gaussian_blur`, `spatter`, `saturate`) and
    tests on the other 15, so results are not comparable with published ones. All show the same photos,
    which are split by file name. The domain `clean`, used only if named, is those photos cropped to the
    central 87.5%.
    """

    usual: ClassVar[tuple[str, ...]] = tuple(CORRUPTIONS)
    known: ClassVar[tuple[str, ...]] = (*CORRUPTIONS, "clean")

    def signature(self, root: Path) -> Signature:
        if self.tint:
            return super().signature(root)
        return Signature(self.shape(), 1000, tuple(range(1000)), augmented=self.augment)

    def class_names(self, root: Path) -> list[str]:
        folders = [self.folder(root, domain) for domain in self.in_use()]
        names = sorted({below.name for folder in folders for below in subfolders(folder)})
        if len(names) != 1000:  # a class's number is its rank, so a gap would shift a pretrained head's rows
            raise InputError(
                f"{folders[0]} and the other domains hold {len(names):,} classes; expected 1,000"
            )
        return names


class ImageNetR(ImageNetDomains):
    """ImageNet-R: renditions of 200 classes, against ImageNet-C's photos of the same classes.

    By default it trains on the same four corruptions as `imagenet_c`, and tests on `rendition`, cropped to
    the central 87.5%. `Signature.imagenet_classes` gives each class's row in a pretrained 1,000-way head.
    """

    usual: ClassVar[tuple[str, ...]] = (*ARCHIVES["extra"][1], "rendition")
    known: ClassVar[tuple[str, ...]] = tuple(SOURCES)

    def signature(self, root: Path) -> Signature:
        if self.tint:
            return super().signature(root)
        return Signature(self.shape(), len(CLASSES), tuple(CLASSES.values()), augmented=self.augment)

    def class_names(self, root: Path) -> list[str]:
        return list(CLASSES)


def _photo(path: Path) -> int:
    return source_number(path.stem.casefold().encode())
