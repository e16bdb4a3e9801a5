"""All the rows of one domain, decoded once into the cache and memory-mapped from there."""

import hashlib
import json
from collections.abc import Callable
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import BinaryIO, Self

import numpy as np
import torch
from torch import Tensor

from study.data.io.grey import Grey
from study.files.cache import entry

REVISION = 3  # raise it when decoding changes, so that nothing older is read from the cache
_DESCRIPTION = "pool.json"


@dataclass
class Notes:
    """What a reader of the study should know about a domain's files. No path in it is absolute."""

    files: dict[str, str] = field(default_factory=dict)  # name -> checksum
    unofficial: list[str] = field(default_factory=list)
    left_out: dict[str, str] = field(default_factory=dict)  # file -> reason
    truncated: list[str] = field(default_factory=list)  # kept, with the lost end in grey
    lost: list[str] = field(default_factory=list)  # those of `left_out` that were meant as rows
    crop: float | None = None  # of images: the share of the shorter side that is kept
    grey: Grey = None


class DomainWriter:
    """Receives a domain's rows, in as many pieces as need be, and writes them to a folder."""

    def __init__(self, file: BinaryIO) -> None:
        self.notes = Notes()
        self.columns: dict[str, np.ndarray] = {}  # see `DecodedDomain.columns`
        self._file = file
        self._row_type: tuple[str, tuple[int, ...]] = ("uint8", ())
        self._labels_and_sources = [np.zeros((2, 0), np.int64)]

    def add(self, x: np.ndarray, y: np.ndarray, source: np.ndarray) -> None:
        """Appends rows: inputs x [n, ...], class numbers y [n], and source [n] as in `Part.source`."""
        self._file.write(x.tobytes())
        self._row_type = x.dtype.name, x.shape[1:]
        self._labels_and_sources.append(np.array([y, source], np.int64))

    def annotate(self, name: str, columns: dict[str, np.ndarray]) -> None:
        """Adds columns [n] that results depend on, each with a checksum of its own."""
        self.columns |= columns
        for column, values in columns.items():
            self.notes.files[f"{name}/{column}"] = f"sha256:{hashlib.sha256(values.tobytes()).hexdigest()}"

    def finish(self, folder: Path) -> None:
        np.save(folder / "columns.npy", np.hstack(self._labels_and_sources))
        for name, values in self.columns.items():
            np.save(folder / f"{name}.npy", values)
        about = {"row": self._row_type, "notes": asdict(self.notes), "further": list(self.columns)}
        (folder / _DESCRIPTION).write_text(json.dumps(about))


class DecodedDomain:
    """A domain's inputs `x`, class numbers `y` and `source` numbers, with any further `columns`."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.y, self.source = np.load(folder / "columns.npy")
        about = json.loads((folder / _DESCRIPTION).read_text())
        self.notes = Notes(**about["notes"])
        self._row_type = about["row"]
        # Any of origin, group, split, subject and target; path and identity where images are not yet decoded.
        self.columns = {name: np.load(folder / f"{name}.npy", mmap_mode="r") for name in about["further"]}

    @classmethod
    def of(cls, key: object, fill: Callable[[DomainWriter], None]) -> Self:
        """Reads it from the cache, or else has `fill` write it. The key holds all that `fill` depends on."""

        def build(folder: Path) -> None:
            with (folder / "x.raw").open("wb") as file:
                writer = DomainWriter(file)
                fill(writer)
            writer.finish(folder)

        return cls(entry("decoded", [REVISION, key], build))

    def __len__(self) -> int:
        return len(self.y)

    @property
    def x(self) -> np.ndarray:
        """The inputs [n, ...], which are read from the disk as they are indexed."""
        dtype, shape = self._row_type
        return np.memmap(self.folder / "x.raw", dtype, "r", shape=(len(self), *shape))

    def column(self, name: str, rows: np.ndarray) -> np.ndarray | None:
        """Some rows of one of `columns`, or None if there is no such column. Text is stored as bytes."""
        if name not in self.columns:
            return None
        values = np.asarray(self.columns[name][rows])
        return np.char.decode(values, "utf-8", "surrogateescape") if values.dtype.kind == "S" else values

    def paths(self, rows: np.ndarray) -> list[Path]:
        """The files of some rows, in a domain whose images were only checked."""
        return [Path(path) for path in np.asarray(self.column("path", rows))]


@dataclass(frozen=True)
class DiskRows:
    """Some rows of an array on the disk, which are read and converted when they are asked for."""

    x: np.ndarray
    rows: np.ndarray
    convert: Callable[[np.ndarray], np.ndarray]
    thread_safe = True

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, index: Tensor) -> Tensor:
        read = np.asarray(self.x[self.rows[index.cpu().numpy()]])
        return torch.from_numpy(np.ascontiguousarray(self.convert(read)))
