"""A pool is all the rows of one domain, decoded once into the cache and mapped from there."""

import hashlib
import json
from collections.abc import Callable
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import BinaryIO

import numpy as np
import torch
from torch import Tensor

from study.data.io.grey import Grey
from study.files.cache import entry

REVISION = 3  # raise it when decoding changes, so that no older pool is used


@dataclass
class Notes:
    """What a reader of the study should know about a pool's files. No path in it is absolute."""

    files: dict[str, str] = field(default_factory=dict)  # name -> checksum
    unofficial: list[str] = field(default_factory=list)
    left_out: dict[str, str] = field(default_factory=dict)  # file -> reason
    truncated: list[str] = field(default_factory=list)  # kept, with the lost end in grey
    lost: list[str] = field(default_factory=list)  # those of `left_out` that were meant as rows
    crop: float | None = None  # of images: the share of the shorter side that is kept
    grey: Grey = None


class PoolWriter:
    def __init__(self, file: BinaryIO) -> None:
        self.notes = Notes()
        self.row: tuple[str, tuple[int, ...]] = ("uint8", ())
        self.columns = [np.zeros((2, 0), np.int64)]
        self.further: dict[str, np.ndarray] = {}  # more columns, each [n]
        self._file = file

    def add(self, x: np.ndarray, y: np.ndarray, source: np.ndarray) -> None:
        """Further rows: x [n, ...], y [n] and source [n]."""
        self._file.write(x.tobytes())
        self.row = x.dtype.name, x.shape[1:]
        self.columns.append(np.array([y, source], np.int64))

    def annotate(self, name: str, columns: dict[str, np.ndarray]) -> None:
        """Columns [n] that results depend on, each with a checksum of its own."""
        self.further |= columns
        for column, values in columns.items():
            self.notes.files[f"{name}/{column}"] = f"sha256:{hashlib.sha256(values.tobytes()).hexdigest()}"


class Pool:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.y, self.source = np.load(folder / "columns.npy")
        about = json.loads((folder / "pool.json").read_text())
        self.notes = Notes(**about["notes"])
        self._row = about["row"]
        # Any of origin, group, split, subject and target; path and identity where images are not yet decoded.
        self.further = {name: np.load(folder / f"{name}.npy", mmap_mode="r") for name in about["further"]}

    def column(self, name: str, rows: np.ndarray) -> np.ndarray | None:
        """Some rows of a further column, if the pool has it. Text is stored as bytes."""
        if name not in self.further:
            return None
        values = np.asarray(self.further[name][rows])
        return np.char.decode(values, "utf-8", "surrogateescape") if values.dtype.kind == "S" else values

    @classmethod
    def of(cls, key: object, fill: Callable[[PoolWriter], None]) -> "Pool":
        """The pool for a key, which holds all that `fill` depends on."""

        def build(folder: Path) -> None:
            with (folder / "x.raw").open("wb") as file:
                fill(writer := PoolWriter(file))
            np.save(folder / "columns.npy", np.hstack(writer.columns))
            for name, values in writer.further.items():
                np.save(folder / f"{name}.npy", values)
            about = {"row": writer.row, "notes": asdict(writer.notes), "further": list(writer.further)}
            (folder / "pool.json").write_text(json.dumps(about))

        return cls(entry("decoded", [REVISION, key], build))

    @property
    def x(self) -> np.ndarray:
        """[n, ...], read from the disk as it is indexed."""
        dtype, shape = self._row
        return np.memmap(self.folder / "x.raw", dtype, "r", shape=(len(self.y), *shape))


@dataclass(frozen=True)
class DiskRows:
    """Some rows of a pool, read when they are asked for."""

    x: np.ndarray
    rows: np.ndarray
    convert: Callable[[np.ndarray], np.ndarray]
    thread_safe = True

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, index: Tensor) -> Tensor:
        read = np.asarray(self.x[self.rows[index.cpu().numpy()]])
        return torch.from_numpy(np.ascontiguousarray(self.convert(read)))
