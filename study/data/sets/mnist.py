"""The official MNIST files (LeCun, Cortes and Burges): finding, fetching and reading them."""

import hashlib
import math
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from study.data.base import DataSet, provenance
from study.data.io.sources import Published, absent, fetch, located
from study.errors import InputError
from study.files.archives import content, damaged

URL = "https://ossci-datasets.s3.amazonaws.com/mnist/"
# name -> the md5 of the .gz file, and of its content
FILES = {
    "train-images-idx3-ubyte": ("f68b3c2dcbeaaa9fbdd348bbdeb94873", "6bbc9ace898e44ae57da46a324031adb"),
    "train-labels-idx1-ubyte": ("d53e105ee54ea40749a09fcbcd1e9432", "a25bea736e30d166cdddb491f175f624"),
    "t10k-images-idx3-ubyte": ("9fb629c4189551a2d022fa330f9573f3", "2646ac647ad5339dbf082846283269ea"),
    "t10k-labels-idx1-ubyte": ("ec29112dd5afa0611ce80d1b7f02629c", "27ae3e4e09519cfbb04c329615203637"),
}
# torchvision keeps the files in raw/, and some unpackers write train-images.idx3-ubyte.
SOURCES = {
    name: Published(
        "MNIST",
        f"{name}.gz",
        f"{URL}{name}.gz",
        f"md5:{packed}",
        copies=(name, f"raw/{name}.gz", f"raw/{name}", name.replace("-idx", ".idx")),
    )
    for name, (packed, _) in FILES.items()
}
# The number of each split's first handwriting. MNIST-M and MNIST-C number theirs alike.
FIRST_SOURCE = {"train": 0, "test": 60_000}


class FromMnist(DataSet):
    """A data set that is made from MNIST's digits at every draw."""

    def missing(self, root: Path) -> list[str]:
        return [source.path for source in absent(SOURCES.values(), root)]

    def stored_files(self, root: Path) -> dict[str, Path]:
        return located(SOURCES.values(), root)

    def prepare(self, root: Path) -> dict[str, Any]:
        fetch(list(SOURCES.values()), root)
        load.cache_clear()
        _loaded_checksums.cache_clear()
        files, unofficial = _loaded_checksums(root)
        return provenance(files, unofficial)

    def checksums(self, root: Path) -> dict[str, str]:
        return _loaded_checksums(root)[0]


@cache
def _loaded_checksums(root: Path) -> tuple[dict[str, str], list[str]]:
    load(root)
    return checksums(root)


def checksums(root: Path) -> tuple[dict[str, str], list[str]]:
    """The checksums of the files' unpacked content, and the names of those that are not official."""
    found = {name: hashlib.md5(content(source.locate(root))).hexdigest() for name, source in SOURCES.items()}
    return {name: f"md5:{md5}" for name, md5 in found.items()}, [n for n in FILES if found[n] != FILES[n][1]]


@cache
def load(root: Path) -> tuple[np.ndarray, np.ndarray]:
    """Images [n, 28, 28] as bytes and digits [n]: the training set, then the test set."""
    images, digits = zip(*(read(root, split) for split in FIRST_SOURCE), strict=True)
    return np.concatenate(images), np.concatenate(digits).astype(np.int64)


def read(root: Path, split: str) -> tuple[np.ndarray, np.ndarray]:
    prefix = "t10k" if split == "test" else split
    paths = [SOURCES[f"{prefix}-{kind}-ubyte"].locate(root) for kind in ("images-idx3", "labels-idx1")]
    images = _array(paths[0], (28, 28))
    digits = _array(paths[1], ())
    if len(images) != len(digits):
        raise InputError(f"{paths[0]} has {len(images):,} images, but {paths[1]} has {len(digits):,} labels")
    if digits.max(initial=0) > 9:
        raise damaged(paths[1], "a label above 9")
    return images, digits


def _array(path: Path, row: tuple[int, ...]) -> np.ndarray:
    raw = content(path)
    start = 8 + 4 * len(row)
    header = np.frombuffer(raw[:start].ljust(start), ">u4").tolist()
    if header[0] != 2049 + len(row) or tuple(header[2:]) != row:
        raise damaged(path, "not an MNIST file")
    if len(raw) != start + math.prod(header[1:]):
        raise damaged(path, f"{len(raw):,} bytes where its header promises {start + math.prod(header[1:]):,}")
    return np.frombuffer(raw, np.uint8, offset=start).reshape(header[1:])
