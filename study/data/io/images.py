"""Image files: listing a domain's folder, and decoding the files into the cache."""

import hashlib
import io
import os
import struct
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import ExifTags, Image, UnidentifiedImageError

from study.data.io.decoded import DecodedDomain, DomainWriter
from study.data.io.grey import Grey, is_deep, to_bytes
from study.data.io.progress import chunks
from study.data.io.sources import subfolders
from study.data.io.tables import fold
from study.errors import InputError, say
from study.files.cache import quick_stamp

MAX_PIXELS = 80_000_000
"""Pixels of an image."""
MAX_FILE_BYTES = 500_000_000
"""Bytes of an image file."""
ENDINGS = (".jpg", ".jpeg", ".jfif", ".png", ".bmp", ".gif", ".tif", ".tiff", ".webp", ".ppm", ".pgm")
_FORMATS = ("JPEG", "PNG", "BMP", "GIF", "TIFF", "WEBP", "PPM")  # not those that Pillow hands to a program
# What lies beside images. Any other file in a class folder was meant as one.
_COMPANIONS = (".txt", ".json", ".xml", ".csv", ".md", ".yaml", ".html", ".db", ".ini", ".xmp", ".aae", "")
_UNREADABLE = (OSError, SyntaxError, ValueError, EOFError, TypeError, struct.error)
_SPARSE = 20  # a domain with so many times the images that a replicate takes is decoded as they are drawn
_UPRIGHT = {  # by EXIF orientation
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}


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
    lost: list[str] = field(default_factory=list)  # those of `left_out` that were meant as images
    origins: list[int] = field(default_factory=list)  # each file's row, where a table lists them
    columns: dict[str, list[int]] = field(default_factory=dict)  # each file's group, split or subject
    crop: float | None = None  # keep the central square with this share of the shorter side; else squeeze
    grey: Grey = None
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
    listing = Listing(name)
    numbers = {fold(label): number for number, label in enumerate(classes)}
    for stray in sorted(path.name for path in folder.iterdir() if not path.is_dir()):
        listing.left_out[f"{name}/{stray}"] = "not in a class folder"
        if stray.lower().endswith(ENDINGS) and not stray.startswith("."):
            listing.lost.append(f"{name}/{stray}")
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
                if path.suffix.lower() not in _COMPANIONS or (not path.suffix and opened(path)):
                    listing.lost.append(f"{name}/{inside}")
            elif not path.is_file():
                listing.left_out[f"{name}/{inside}"] = "a broken link, or not a plain file"
                listing.lost.append(f"{name}/{inside}")
            else:
                number = numbers[fold(below.name)]
                listing.files.append(ImageFile(path, f"{name}/{inside}", number, source and source(path)))
    listing.files.sort(key=lambda file: file.label)  # so that the spelling of a folder changes no checksum
    return listing


def opened(path: Path) -> Image.Image | None:
    """The image with only its header read, or None if the file is no image."""
    with suppress(*_UNREADABLE, Image.DecompressionBombError), warnings.catch_warnings(action="ignore"):
        if path.is_file():
            with Image.open(path, formats=_FORMATS) as image:
                return image
    return None


def deep_images(paths: Iterable[Path]) -> Iterator[tuple[Path, Image.Image]]:
    """Yields the grey images that have more than 8 bits and can be read."""
    for path in paths:
        if (header := opened(path)) and is_deep(header):
            with suppress(*_UNREADABLE):
                image = _open(path.read_bytes(), path)
                image.load()
                yield path, image


def is_sparse(rows: int, taken: int | None) -> bool:
    """Whether a replicate takes so few of a domain's images that the others are better left alone."""
    return taken is not None and rows > _SPARSE * taken


def decode_images(listing: Listing, size: int | None, taken: int | None = None) -> DecodedDomain:
    """RGB bytes [n, 3, size, size]. The checksum covers each used file's bytes and label, in order.

    With no size, or if a replicate has `taken` only a few, the files are checked and left to be read later.
    """
    sparse = is_sparse(len(listing.files), taken)
    later = sparse or size is None
    decoded_at = None if sparse else size or 1  # only decoding finds every damaged file

    def fill(writer: DomainWriter) -> None:
        paths = [file.path for file in listing.files]
        what = f"{len(paths):,} images of {listing.name}"
        if sparse:
            say(f"Checking {what}. Only the {taken:,} that a replicate draws are decoded")
        elif size is None:
            say(f"Checking {what}")
        else:
            say(f"Decoding {what} at {size} pixels: {len(paths) * 3 * size**2 / 1e6:,.1f} MB in the cache")
        writer.notes.left_out |= listing.left_out
        writer.notes.lost = list(listing.lost)
        writer.notes.crop = listing.crop
        writer.notes.grey = listing.grey
        checksum = hashlib.sha256()
        sides = set[int]()
        kept = []  # the numbers of the files that could be read
        identities = []
        for number, image in enumerate(_decoded(paths, decoded_at, listing.crop, listing.grey)):
            file = listing.files[number]
            if isinstance(image, str):
                writer.notes.left_out[file.name] = image
                writer.notes.lost.append(file.name)
                continue
            source = image.identity if file.source is None else file.source
            writer.add(image.pixels[None], np.array([file.label]), np.array([source]))
            checksum.update(f"{file.label}:{image.identity};".encode())
            sides.update(image.original_size)
            kept.append(number)
            identities.append(image.identity)
            if image.truncated:
                writer.notes.truncated.append(file.name)
        writer.notes.files[listing.name] = f"sha256:{checksum.hexdigest()}"
        writer.annotate(listing.name, {name: np.array(each)[kept] for name, each in listing.columns.items()})
        origins = np.array(listing.origins) if listing.origins else _stored(f.name for f in listing.files)
        writer.columns["origin"] = origins[kept]
        if later:
            writer.columns["path"] = _stored(str(paths[number].absolute()) for number in kept)
            writer.columns["identity"] = np.array(identities, np.int64)
        if (
            listing.differs
            or (listing.official_counts and len(kept) not in listing.official_counts)
            or (listing.official_side and sides != {listing.official_side})
        ):
            writer.notes.unofficial.append(listing.name)

    files = [(quick_stamp(file.path), *file[1:]) for file in listing.files]
    return DecodedDomain.of([size, sparse, vars(listing) | {"files": files}], fill)


def drawn_images(decoded: DecodedDomain, rows: np.ndarray, size: int) -> np.ndarray:
    """[n, 3, size, size]: some rows of a domain whose files were only checked. They too are decoded once."""
    paths = decoded.paths(rows)

    def fill(writer: DomainWriter) -> None:
        images = _whole(paths, size, decoded.notes.crop, decoded.notes.grey)
        for row, path, image in zip(rows, paths, images, strict=True):
            if image.identity != decoded.columns["identity"][row]:
                raise InputError(f"{path} has changed since the data was checked; restore it")
            writer.add(image.pixels[None], decoded.y[[row]], decoded.source[[row]])

    return DecodedDomain.of([decoded.folder.name, rows.tolist()], fill).x


def read_images(paths: Sequence[Path], size: int, crop: float | None, grey: Grey = None) -> np.ndarray:
    """Reads files into bytes [n, 3, size, size], as `decode_images` stores them."""
    pixels = [image.pixels for image in _whole(paths, size, crop, grey)]
    return np.array(pixels, np.uint8).reshape(-1, 3, size, size)


def whole_image(path: Path, grey: Grey = None) -> tuple[Image.Image, int]:
    """An RGB image at its own size, and the identity of its bytes."""
    if not path.is_file():
        raise InputError(f"there is no file {path}")
    read = _read(path, grey, decoded=True)
    if isinstance(read, str):
        raise InputError(f"{path}: {read}")
    return read.image, read.identity


def _stored(names: Iterable[str]) -> np.ndarray:
    return np.array([name.encode(errors="surrogateescape") for name in names], "S")


class _Decoded(NamedTuple):
    pixels: np.ndarray  # [3, size, size]
    identity: int
    original_size: tuple[int, int]
    truncated: bool


def _whole(paths: Sequence[Path], size: int, crop: float | None, grey: Grey) -> Iterator[_Decoded]:
    if absent := [path for path in paths if not path.is_file()]:
        raise InputError(f"there is no file {absent[0]}")
    for path, image in zip(paths, _decoded(paths, size, crop, grey), strict=True):
        if isinstance(image, str):
            raise InputError(f"{path}: {image}")
        yield image


def _decoded(
    paths: Sequence[Path], size: int | None, crop: float | None, grey: Grey
) -> Iterator[_Decoded | str]:
    with ThreadPoolExecutor(min(16, os.cpu_count() or 1)) as threads:
        for chunk in chunks(len(paths)):
            # Pillow warns of odd metadata, and of sizes that we refuse anyway.
            with warnings.catch_warnings(action="ignore"):
                images = list(threads.map(lambda path: _decode(path, size, crop, grey), paths[chunk]))
            yield from images


def _decode(path: Path, size: int | None, crop: float | None, grey: Grey) -> _Decoded | str:
    """The image, or why it is left out. With no size it has no pixels, and only its structure is checked."""
    read = _read(path, grey, decoded=size is not None)
    if isinstance(read, str):
        return read
    rgb = read.image
    pixels = np.zeros(0, np.uint8)
    box = None
    if crop:
        half = crop * min(rgb.size) / 2
        x, y = rgb.width / 2, rgb.height / 2
        box = x - half, y - half, x + half, y + half
    if size is not None:
        pixels = np.asarray(rgb.resize((size, size), Image.Resampling.BILINEAR, box)).transpose(2, 0, 1)
    return _Decoded(pixels, read.identity, rgb.size, read.truncated)


class _Read(NamedTuple):
    image: Image.Image
    identity: int
    truncated: bool


def _read(path: Path, grey: Grey, decoded: bool) -> _Read | str:
    if path.stat().st_size > MAX_FILE_BYTES:
        raise InputError(f"{path}: larger than the limit of {MAX_FILE_BYTES / 1e6:g} MB for an image")
    raw = path.read_bytes()
    truncated = False
    try:
        image = _open(raw, path)
        if not decoded:
            image.verify()
            cut = image.format == "JPEG" and raw.rfind(b"\xff\xd9") < raw.rfind(b"\xff\xda")
            return _Read(image, source_number(raw), cut)
        try:
            image.load()
        except OSError:
            if not raw.startswith(b"\xff\xd8"):
                raise
            # DomainBed keeps JPEGs that stop early, so published counts do. An end mark lets them load.
            image = _open(raw + b"\xff\xd9", path)
            truncated = True
            image.load()
        return _Read(_rgb(_upright(image), grey), source_number(raw), truncated)
    except UnidentifiedImageError:
        return "not an image by its content" if raw else "an empty file"
    except _UNREADABLE as error:
        return f"cannot be decoded: {error}"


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
    return image


def _upright(image: Image.Image) -> Image.Image:
    """Pillow's own function also rewrites the other tags, and fails if any of them is malformed."""
    try:
        turn = _UPRIGHT.get(image.getexif().get(ExifTags.Base.Orientation, 1))
    except _UNREADABLE:
        return image
    return image if turn is None else image.transpose(turn)


def _rgb(image: Image.Image, grey: Grey) -> Image.Image:
    if is_deep(image):  # convert() would clip it to white
        image = to_bytes(image, grey)
    if image.has_transparency_data:  # convert() would show whatever colour hides under the transparent parts
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image.convert("RGB")
