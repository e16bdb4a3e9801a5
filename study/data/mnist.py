"""The official MNIST files (LeCun, Cortes and Burges): finding, fetching and reading them."""

import gzip
import hashlib
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import pooch

from study.errors import InputError

URL = "https://ossci-datasets.s3.amazonaws.com/mnist/"
# name -> the md5 of the .gz file, and of its content
FILES = {
    "train-images-idx3-ubyte": ("f68b3c2dcbeaaa9fbdd348bbdeb94873", "6bbc9ace898e44ae57da46a324031adb"),
    "train-labels-idx1-ubyte": ("d53e105ee54ea40749a09fcbcd1e9432", "a25bea736e30d166cdddb491f175f624"),
    "t10k-images-idx3-ubyte": ("9fb629c4189551a2d022fa330f9573f3", "2646ac647ad5339dbf082846283269ea"),
    "t10k-labels-idx1-ubyte": ("ec29112dd5afa0611ce80d1b7f02629c", "27ae3e4e09519cfbb04c329615203637"),
}


def locate(root: Path, name: str) -> Path | None:
    """A copy, packed or not, in MNIST/ or where torchvision keeps it."""
    places = (root / folder / (name + end) for folder in ("MNIST", "MNIST/raw", ".") for end in (".gz", ""))
    return next((path for path in places if path.is_file()), None)


def missing(root: Path) -> list[str]:
    return [f"MNIST/{name}.gz" for name in FILES if not locate(root, name)]


def prepare(root: Path) -> dict[str, Any]:
    for name, (packed, _) in FILES.items():
        if locate(root, name):
            continue
        try:
            pooch.retrieve(f"{URL}{name}.gz", f"md5:{packed}", f"{name}.gz", root / "MNIST")
        except (OSError, ValueError) as error:
            raise InputError(
                f"could not download MNIST ({error}). Get these files from {URL} and put them in "
                f"{root / 'MNIST'}: {', '.join(Path(file).name for file in missing(root))}"
            ) from error
    found = {name: hashlib.md5(_content(root, name)).hexdigest() for name in FILES}
    return {"files": found, "unofficial": [name for name in FILES if found[name] != FILES[name][1]]}


@cache
def load(root: Path) -> tuple[np.ndarray, np.ndarray]:
    """Images [n, 28, 28] as bytes and digits [n]: the training set, then the test set."""
    images, digits = (
        np.concatenate([_array(root, f"{split}-{kind}-ubyte") for split in ("train", "t10k")])
        for kind in ("images-idx3", "labels-idx1")
    )
    return images, digits.astype(np.int64)


def _content(root: Path, name: str) -> bytes:
    path = locate(root, name)
    if path is None:
        raise InputError(f"{name}.gz is not in {root / 'MNIST'}")
    return gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()


def _array(root: Path, name: str) -> np.ndarray:
    content = _content(root, name)
    shape = np.frombuffer(content, ">u4", content[3], 4)
    return np.frombuffer(content, np.uint8, offset=4 + 4 * len(shape)).reshape(shape)
