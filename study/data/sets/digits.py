"""Digit domains: MNIST, USPS, SVHN, Synth Digits and MNIST-M; and MNIST-C's corruptions."""

import zlib
from collections.abc import Callable
from itertools import product
from pathlib import Path
from typing import Annotated, ClassVar

import numpy as np
import torch
from pydantic import Field
from scipy.io import loadmat
from scipy.io.matlab import MatReadError
from torch.nn.functional import interpolate

from study.data.base import Signature
from study.data.io.decoded import DecodedDomain, DomainWriter
from study.data.io.images import ImageFile, Listing, decode_images
from study.data.io.sources import Published, child, holding
from study.data.sets import mnist
from study.data.sets.image_domains import ImageFiles
from study.data.stored import StoredDomains
from study.errors import InputError, say
from study.files.archives import content, damaged, unpacked
from study.files.cache import remembered_checksum, stamp

Arrays = tuple[np.ndarray, np.ndarray]  # images [n, channels, height, width] as bytes, and digits [n]
DIGITS = [str(digit) for digit in range(10)]

_LIBSVM = "https://www.csie.ntu.edu.tw/~cjlin/libsvmtools/datasets/multiclass/"
_STANFORD = "http://ufldl.stanford.edu/housenumbers/"
_SALAD = "https://github.com/domainadaptation/datasets/blob/master/synth/"
_LABEL_LISTS = {split: f"mnist_m_{split}_labels.txt" for split in mnist.FIRST_SOURCE}
SOURCES = {
    "mnist": list(mnist.SOURCES.values()),
    "usps": [
        Published("USPS", f"{name}.bz2", f"{_LIBSVM}{name}.bz2", f"md5:{md5}", copies=(name,))
        for name, md5 in [
            ("usps", "ec16c51db3855ca6c91edd34d0e9b197"),
            ("usps.t", "8ea070ee2aca1ac39742fdd1ef5ed118"),
        ]
    ],
    "svhn": [
        Published("SVHN", name, f"{_STANFORD}{name}", f"md5:{md5}")
        for name, md5 in [
            ("train_32x32.mat", "e26dedcc434d2e4c54c9b2d4a06d8373"),
            ("test_32x32.mat", "eb5a983be6a315427106f1b164d9cef3"),
        ]
    ],
    "synth_digits": [
        Published(
            "SynthDigits",
            name,
            f"{_SALAD}{name}?raw=true",
            f"sha256:{sha256}",
            copies=(f"{name}?raw=true", "SynthDigits.zip"),
        )
        for name, sha256 in [
            ("synth_train_32x32.mat", "e0e0924ecd0c0b5a55ed6485aaa7d39937af982397717b89a3d91777aca9433c"),
            ("synth_test_32x32.mat", "6285fe9a1c6f27b379a47263907a37899b59ce86948fd343a5b904435cde5bcc"),
        ]
    ],
    "mnist_m": [
        Published(
            "mnist_m",
            "mnist_m.tar.gz",
            "https://drive.google.com/drive/folders/0B_tExHiYS-0vR2dNZEU4NGlSSW8",
            copies=("MNIST-M", "mnist_m.zip"),
            marks=tuple(_LABEL_LISTS.values()),
        )
    ],
}
CORRUPTIONS = (
    *("identity", "brightness", "canny_edges", "dotted_line", "fog", "glass_blur", "impulse_noise"),
    *("motion_blur", "rotate", "scale", "shear", "shot_noise", "spatter", "stripe", "translate", "zigzag"),
)
MNIST_C = Published(
    "mnist_c",
    "mnist_c.zip",
    "https://zenodo.org/record/3239543/files/mnist_c.zip",
    "md5:4b34b33045869ee6d424616cd3a65da3",
    copies=("MNIST-C",),
    marks=CORRUPTIONS,
)


class Digits(ImageFiles):
    """Five collections of digits, in RGB. Each one's training and test files are joined.

    The domains are `mnist`, `usps`, `svhn`, `synth_digits` and `mnist_m`. MNIST and MNIST-M share their
    handwriting, so one that is in a test split is in no domain's training or validation split.
    """

    known: ClassVar[tuple[str, ...]] = tuple(SOURCES)

    size: Annotated[int, Field(ge=8, le=224)] = 32
    """The images' side in pixels."""

    def signature(self, root: Path) -> Signature:
        return Signature((3, self.size, self.size), 10)

    def sources(self, root: Path, domain: str) -> list[Published]:
        return SOURCES[domain]

    def class_names(self, root: Path) -> list[str]:
        return DIGITS

    def decode(self, root: Path, domain: str, classes: list[str]) -> DecodedDomain:
        if domain == "mnist_m":
            decoded = decode_images(_mnist_m(SOURCES[domain][0].open(root)), self.size)
            self.refuse_lost({domain: decoded})
            return decoded
        paths = {source: _file(source, root) for source in SOURCES[domain]}

        def fill_mnist(writer: DomainWriter) -> None:
            writer.notes.files, writer.notes.unofficial = mnist.checksums(root)
            for split, first in mnist.FIRST_SOURCE.items():
                images, digits = mnist.read(root, split)
                _add(writer, images[:, None], digits, first, self.size)

        def fill(writer: DomainWriter) -> None:
            for number, (source, path) in enumerate(paths.items()):
                say(f"Reading {source.name}")
                file_number = 2 * self.known.index(domain) + number
                images, digits = _checked(path, _usps if domain == "usps" else _matlab)
                _add(writer, images, digits, file_number * 10**9, self.size)  # no two files share a source
                writer.notes.files[source.path] = source.sum_of(path)
                if source.sum_of(path) != source.checksum:
                    writer.notes.unofficial.append(source.path)

        key = [domain, self.size, [stamp(path) for path in paths.values()]]
        return DecodedDomain.of(key, fill_mnist if domain == "mnist" else fill)


class MnistC(StoredDomains):
    """MNIST-C (Mu and Gilmer 2019): a domain is a corruption of MNIST's digits.

    The domains are `identity` and 15 corruptions. A handwriting is in one kind of split in all of them.
    """

    known: ClassVar[tuple[str, ...]] = CORRUPTIONS

    size: Annotated[int, Field(ge=8, le=224)] = 28
    """The images' side in pixels."""

    def signature(self, root: Path) -> Signature:
        return Signature((1, self.size, self.size), 10)

    def sources(self, root: Path, domain: str) -> list[Published]:
        return [MNIST_C]

    def class_names(self, root: Path) -> list[str]:
        return DIGITS

    def decode(self, root: Path, domain: str, classes: list[str]) -> DecodedDomain:
        top = MNIST_C.open(root)
        paths = {}
        for split, kind in product(mnist.FIRST_SOURCE, ("images", "labels")):
            name = f"{split}_{kind}.npy"
            path = child(top, f"{domain}/{name}")
            if path is None:
                copy = MNIST_C.locate(root)
                raise InputError(f"{copy} lacks {domain}/{name}; replace it with a whole copy")
            paths[name] = path

        def fill(writer: DomainWriter) -> None:
            rows = []
            for split, first in mnist.FIRST_SOURCE.items():
                images, digits = _checked(paths[f"{split}_images.npy"], _npy_pair)
                _add(writer, images, digits, first, self.size)
                rows.append(len(digits))
            writer.notes.files = {f"mnist_c/{domain}/{n}": remembered_checksum(p) for n, p in paths.items()}
            if MNIST_C.differs(root) or rows != [60_000, 10_000]:
                writer.notes.unofficial = list(writer.notes.files)

        return DecodedDomain.of(["mnist_c", self.size, [stamp(path) for path in paths.values()]], fill)


def _add(writer: DomainWriter, images: np.ndarray, digits: np.ndarray, first_source: int, size: int) -> None:
    for start in range(0, len(digits), 1024):
        x, y = images[start : start + 1024], digits[start : start + 1024]
        if x.shape[2:] != (size, size):
            resized = interpolate(torch.tensor(x, dtype=torch.float32), size, mode="bilinear", antialias=True)
            x = resized.round().byte().numpy()
        writer.add(x, y, first_source + start + np.arange(len(y)))


def _file(source: Published, root: Path) -> Path:
    path = source.locate(root)
    if path.suffix.lower() != ".zip":
        return path
    folder = holding(unpacked(path), [source.name])
    if folder is None:
        raise InputError(f"{path} does not hold {source.name}")
    return folder / source.name


def _checked(path: Path, read: Callable[[Path], Arrays]) -> Arrays:
    try:
        images, digits = read(path)
    except (OSError, EOFError, ValueError, LookupError, TypeError, MatReadError, zlib.error) as error:
        raise damaged(path, f"{type(error).__name__}: {error}") from None
    if images.dtype != np.uint8 or digits.shape != (len(images),) or not np.isin(digits, range(10)).all():
        raise damaged(path, "expected images of bytes, and a digit from 0 to 9 for each")
    return images, digits


def _usps(path: Path) -> Arrays:
    """Lines of `label 1:v ... 256:v`, where the label is the digit plus 1, and v runs from -1 to 1."""
    rows = np.loadtxt(content(path).decode("ascii").replace(":", " ").splitlines(), ndmin=2)
    pixels = ((rows[:, 2::2] + 1) * 127.5).round().clip(0, 255).astype(np.uint8)
    return pixels.reshape(len(rows), 1, 16, 16), rows[:, 0] - 1


def _matlab(path: Path) -> Arrays:
    """X is [height, width, 3, n]. SVHN writes the digit 0 as 10."""
    with path.open("rb") as file:
        arrays = loadmat(file, variable_names=["X", "y"])
    return arrays["X"].transpose(3, 2, 0, 1), arrays["y"].ravel() % 10


def _npy_pair(path: Path) -> Arrays:
    labels = path.with_name(path.name.replace("images", "labels"))
    return np.load(path, mmap_mode="r").transpose(0, 3, 1, 2), np.load(labels)


def _mnist_m(folder: Path) -> Listing:
    """Image i has the handwriting of image i of the same MNIST split, and so the same source."""
    listing = Listing("mnist_m", official_counts=[59_001 + 9_001])
    for split, first in mnist.FIRST_SOURCE.items():
        labels = child(folder, _LABEL_LISTS[split])
        if labels is None:
            listing.left_out[f"mnist_m/mnist_m_{split}/"] = f"this copy has no {_LABEL_LISTS[split]}"
            continue
        try:
            words = labels.read_text().split()
            for file, digit in zip(words[::2], words[1::2], strict=True):
                path = folder / f"mnist_m_{split}" / Path(file).name
                name = f"mnist_m/mnist_m_{split}/{file}"
                if path.is_file():
                    listing.files.append(ImageFile(path, name, DIGITS.index(digit), first + int(path.stem)))
                else:
                    listing.left_out[name] = "labelled, but not among the images"
        except ValueError:
            raise damaged(labels, "expected lines like '00000000.png 5'") from None
    return listing
