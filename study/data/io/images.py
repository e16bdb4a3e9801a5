"""Image files: listing a domain's folder, and decoding the files into a pool."""

import hashlib
import io
import os
import warnings
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError

from study.data.io.cache import say, stamp
from study.data.io.pools import Pool, PoolWriter
from study.data.io.sources import subfolders
from study.data.io.tables import fold
from study.errors import InputError

MAX_PIXELS = 80_000_000
MAX_FILE_BYTES = 500_000_000
ENDINGS = (".jpg", ".jpeg", ".jfif", ".png", ".bmp", ".gif", ".tif", ".tiff", ".webp", ".ppm", ".pgm")
_FORMATS = ("JPEG", "PNG", "BMP", "GIF", "TIFF", "WEBP", "PPM")  # not those that Pillow hands to a program
_CHUNK = 256


class ImageFile(NamedTuple):
    path: Path
    name: str  # as the records give it
    label: int
    source: int | None = None  # None: files with the same bytes are one source


@dataclass
class Listing:
    """A domain's files, and what is known of the official ones."""

    name: str
    files: list[ImageFile] = field(default_factory=list)
    left_out: dict[str, str] = field(default_factory=dict)
    crop: float | None = None  # keep the central square with this share of the shorter side; else squeeze
    differs: bool = False  # already known not to be the official copy
    official_counts: Sequence[int] = ()
    official_side: int | None = None


def source_number(identity: bytes) -> int:
    return int.from_bytes(hashlib.sha256(identity).digest()[:8], "big", signed=True)


def list_classes(
    folder: Path,
    name: str,
    classes: list[str],
    source: Callable[[Path], int] | None = None,
    others: bool = True,
) -> Listing:
    """The files in folder/class/, at any depth. `others` says whether to list other classes as left out."""
    listing, numbers = Listing(name), {fold(label): number for number, label in enumerate(classes)}
    for stray in sorted(path.name for path in folder.iterdir() if not path.is_dir()):
        listing.left_out[f"{name}/{stray}"] = "not in a class folder"
    for below in subfolders(folder):
        if fold(below.name) not in numbers:
            if others:
                listing.left_out[f"{name}/{below.name}/"] = "not one of the classes"
            continue
        paths = (Path(at, file) for at, _, files in os.walk(below) for file in files)
        for inside, path in sorted((path.relative_to(folder).as_posix(), path) for path in paths):
            if "/." in inside:
                listing.left_out[f"{name}/{inside}"] = "hidden"
            elif path.suffix.lower() not in ENDINGS:
                listing.left_out[f"{name}/{inside}"] = "not an image by its ending"
            elif not path.is_file():
                listing.left_out[f"{name}/{inside}"] = "a broken link, or not a plain file"
            else:
                number = numbers[fold(below.name)]
                listing.files.append(ImageFile(path, f"{name}/{inside}", number, source and source(path)))
    listing.files.sort(key=lambda file: file.label)  # so that the spelling of a folder changes no checksum
    return listing


def image_pool(listing: Listing, size: int) -> Pool:
    """RGB bytes [n, 3, size, size]. The checksum covers each used file's bytes and label, in order."""

    def fill(writer: PoolWriter) -> None:
        say(f"Decoding {len(listing.files):,} images of {listing.name} at {size} pixels")
        writer.notes.left_out |= listing.left_out
        checksum, sides, count = hashlib.sha256(), set[int](), 0
        with ThreadPoolExecutor(min(16, os.cpu_count() or 1)) as threads, warnings.catch_warnings():
            warnings.simplefilter("ignore")  # Pillow's, about odd metadata and sizes that we refuse anyway
            for start in range(0, len(listing.files), _CHUNK):
                files = listing.files[start : start + _CHUNK]
                images = threads.map(lambda file: _decode(file.path, size, listing.crop), files)
                for file, image in zip(files, images, strict=True):
                    if isinstance(image, str):
                        writer.notes.left_out[file.name] = image
                        continue
                    source = image.identity if file.source is None else file.source
                    writer.add(image.pixels[None], np.array([file.label]), np.array([source]))
                    checksum.update(f"{file.label}:{image.identity};".encode())
                    sides.update(image.original_size)
                    count += 1
                    if image.truncated:
                        writer.notes.truncated.append(file.name)
        writer.notes.files[listing.name] = f"sha256:{checksum.hexdigest()}"
        if (
            listing.differs
            or (listing.official_counts and count not in listing.official_counts)
            or (listing.official_side and sides != {listing.official_side})
        ):
            writer.notes.unofficial.append(listing.name)

    files = [(stamp(file.path), *file[1:]) for file in listing.files]
    return Pool.of([size, vars(listing) | {"files": files}], fill)


class _Decoded(NamedTuple):
    pixels: np.ndarray  # [3, size, size]
    identity: int
    original_size: tuple[int, int]
    truncated: bool


def _decode(path: Path, size: int, crop: float | None) -> _Decoded | str:
    """The image, or why it is left out."""
    if path.stat().st_size > MAX_FILE_BYTES:
        raise InputError(f"{path}: larger than the limit of {MAX_FILE_BYTES / 1e6:g} MB for an image")
    raw, truncated = path.read_bytes(), False
    try:
        try:
            image = _open(raw, path)
        except OSError:
            if not raw.startswith(b"\xff\xd8"):
                raise
            # DomainBed keeps JPEGs that stop early, so published counts do. An end mark lets them load.
            image, truncated = _open(raw + b"\xff\xd9", path), True
        rgb = _rgb(ImageOps.exif_transpose(image))
    except UnidentifiedImageError:
        return "not an image by its content" if raw else "an empty file"
    except (OSError, SyntaxError, ValueError, EOFError) as error:
        return f"cannot be decoded: {error}"
    box = None
    if crop:
        half, x, y = crop * min(rgb.size) / 2, rgb.width / 2, rgb.height / 2
        box = x - half, y - half, x + half, y + half
    pixels = np.asarray(rgb.resize((size, size), Image.Resampling.BILINEAR, box)).transpose(2, 0, 1)
    return _Decoded(pixels, source_number(raw), image.size, truncated)


def _open(raw: bytes, path: Path) -> Image.Image:
    too_large = InputError(
        f"{path}: more than the limit of {MAX_PIXELS / 1e6:g} megapixels; reduce or remove it"
    )
    try:
        image = Image.open(io.BytesIO(raw), formats=_FORMATS)
    except Image.DecompressionBombError:
        raise too_large from None
    if image.width * image.height > MAX_PIXELS:
        raise too_large
    image.load()
    return image


def _rgb(image: Image.Image) -> Image.Image:
    if image.mode == "F":
        raise ValueError("floating-point pixels have no known range")
    if image.mode.startswith("I"):  # 16 bits, which convert() would clip to white
        image = Image.fromarray((np.asarray(image) / 257).round().clip(0, 255).astype(np.uint8))
    if image.has_transparency_data:  # convert() would show whatever colour hides under the transparent parts
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image.convert("RGB")
