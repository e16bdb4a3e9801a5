"""The user's own numbers: what a table and an .npz file share, and the .npz file."""

import hashlib
import math
from collections.abc import Callable, Iterable, Iterator
from functools import cache, partial
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np
import torch

from study.data import doubts
from study.data.base import Signature
from study.data.io.cache import stamp
from study.data.io.pools import DiskRows, Pool, PoolWriter
from study.data.io.tables import fold
from study.data.sets.own import DASHES, NO_VALUE
from study.data.sets.own_rows import OwnRows, Used
from study.data.sheets import Arrays, Sheet, channels_first
from study.errors import InputError

SIDES = ["at most the mean", "above the mean"]  # a target's classes, for accuracy
Scaling = Callable[[np.ndarray], np.ndarray]


class Inputs(NamedTuple):
    x: np.ndarray  # [rows of the sheet, ...], with a number for each category
    chunks: Callable[[np.ndarray], Iterable[np.ndarray]]  # some rows' numbers -> their inputs, in order
    place: Callable[[int, int], str]  # of a cell of x [n, features], within the file
    warnings: list[str]


class OwnArrays(OwnRows):
    task: Literal["classification", "regression"] = "classification"
    """A regression's label is scaled to mean 0 and variance 1 on the training domains' training splits.
    Its risk is the mean square error, and its accuracy the share of rows on the right side of that mean."""
    standardise: bool = True
    """Features get mean 0 and variance 1, as measured on the training domains' training splits. Images do
    not."""
    repeated_rows: Literal["auto", "together", "independent"] = "auto"
    """Rows with the same features and label. `together` keeps them in one split, and `independent` does
    not. `auto` does, unless independent columns would give such a row 0.1 times or more and no feature
    tells 90% of the different rows apart."""

    def shape(self, root: Path) -> tuple[int, ...]:
        raise NotImplementedError

    def read(self, root: Path, used: Used) -> Inputs:
        raise NotImplementedError

    def is_gap(self, cell: str) -> bool:
        return fold(cell) in NO_VALUE or cell in DASHES

    def contents(self, root: Path) -> Iterable[tuple[str, str]]:
        pairs = super().contents(root)
        return ((domain, SIDES[0]) for domain, _ in pairs) if self.task == "regression" else pairs

    def class_names(self, root: Path) -> list[str]:
        classes = super().class_names(root)
        return SIDES if self.task == "regression" else classes

    def signature(self, root: Path) -> Signature:
        return Signature(
            self.shape(root), len(self.class_names(root)), targets=int(self.task == "regression")
        )

    def pools(self, root: Path, classes: list[str]) -> dict[str, Pool]:
        path, examined = self.location(root), cache(partial(self._examined, root, classes))

        def fill(place: int, domain: str, writer: PoolWriter) -> None:
            used, inputs, labels, sources = examined()
            ours, name = used.domains == place, f"{path.name}/{domain}"
            rows, y, source = used.rows[ours], labels[ours], sources[ours]
            columns = {column: values[ours] for column, values in used.columns.items()}
            if self.task == "regression":
                columns["target"], y = y, np.zeros(len(y), np.int64)
            # Of the values, so that saving the file again changes nothing.
            checksum, done = hashlib.sha256(), 0
            for x in inputs.chunks(rows):
                at, done = slice(done, done + len(x)), done + len(x)
                writer.add(x, y[at], source[at])
                checksum.update(np.ascontiguousarray(x).data)
                checksum.update(np.array([y[at], rows[at]], np.int64).data)
            writer.notes.files[name] = f"sha256:{checksum.hexdigest()}"
            # A store that split the copies apart lacks this checksum, so it is neither resumed nor merged.
            writer.annotate(name, columns | ({"repeated rows": source} if (source != rows).any() else {}))
            writer.further["origin"] = rows
            writer.notes.warnings = [f"{path.name}: {line}" for line in inputs.warnings]

        options = self.model_dump(mode="json", exclude={"domains", "train", "test", "images"})
        key = [type(self).__name__, stamp(path), options, sorted(self.in_use()), classes]
        return {d: Pool.of([key, d], partial(fill, place, d)) for place, d in enumerate(self.in_use())}

    def scaling(self, fits: list[DiskRows], every: list[np.ndarray]) -> Scaling:
        """Features get mean 0 and variance 1 on the training splits. Images stay, and so may integers."""
        if fits[0].x.ndim > 2:
            return np.asarray
        if not self.standardise:
            pieces = (x[first : first + 4096] for x in every for first in range(0, len(x), 4096))
            whole = all(((piece == np.rint(piece)) & (np.abs(piece) <= 2**53)).all() for piece in pieces)
            return lambda x: x.astype(np.int64 if whole else np.float32)

        def blocks() -> Iterator[np.ndarray]:
            return (
                fit[index].double().numpy() for fit in fits for index in torch.arange(len(fit)).split(4096)
            )

        rows = sum(map(len, fits))
        mean = np.sum([block.sum(0) for block in blocks()], 0) / rows
        deviation = np.sqrt(np.sum([((block - mean) ** 2).sum(0) for block in blocks()], 0) / rows)
        return standardised(mean, deviation)

    def _examined(self, root: Path, classes: list[str]) -> tuple[Used, Inputs, np.ndarray, np.ndarray]:
        """The rows in use, their inputs, and a label and a source for each."""
        sheet = self.sheet(root)
        used, column = self.used(sheet), self.label(sheet)
        inputs = self.read(root, used)
        if inputs.x.ndim == 2:
            inputs.warnings.extend(_outlying(sheet, inputs.x, used.rows, inputs.place))
        if self.task == "classification":
            labels = self.numbered(sheet.cells(column, used.rows), classes)
        else:
            labels = sheet.numbers(column, used.rows, self.is_gap, "`task: regression` predicts a number")
            for row in used.rows[np.isnan(labels)][:1]:
                raise InputError(f"{sheet.where(row, column)}: the label is missing; remove the row")
            every = np.arange(len(labels))
            inputs.warnings.extend(
                _outlying(sheet, labels[:, None], every, lambda at, _: sheet.place(used.rows[at], column))
            )
        return used, inputs, labels, self._copied(inputs, used.rows, labels)

    def _copied(self, inputs: Inputs, rows: np.ndarray, labels: np.ndarray) -> np.ndarray:
        """Each row's own number, or that of the row which it copies."""
        if self.repeated_rows == "independent":
            return rows
        sources = doubts.first_copies(inputs.x, rows, labels)
        repeats = np.flatnonzero(sources != rows)
        if self.repeated_rows == "together" or not len(repeats):
            return sources
        common = repeats[
            doubts.likely_by_chance(inputs.x, rows, labels, repeats) if inputs.x.ndim == 2 else []
        ]
        sources[common] = rows[common]
        if not self.split_column and len(repeats) > len(common):
            inputs.warnings.append(
                f"{len(repeats) - len(common):,} of {len(rows):,} rows are copies of others, and stay in one "
                "split with them. If they are separate cases, set `repeated_rows: independent`"
            )
        if not self.split_column and len(common):
            inputs.warnings.append(
                f"{len(common):,} of {len(rows):,} rows equal others, as common values do by chance, and are "
                "split as separate cases. If they are copies, set `repeated_rows: together`"
            )
        return sources


def standardised(mean: np.ndarray, deviation: np.ndarray) -> Scaling:
    deviation = np.where(deviation <= 1e-12 * np.abs(mean), 1, deviation)  # constant, but for rounding
    return lambda x: ((x - mean) / deviation).astype(np.float32)


def _outlying(sheet: Sheet, x: np.ndarray, rows: np.ndarray, place: Callable[[int, int], str]) -> list[str]:
    row, column, times = doubts.furthest(x, rows)
    what = f"{place(row, column)}: {x[row, column]:g}"
    if times > doubts.ABSURD:
        raise InputError(f"{sheet.path}, {what} is too large to train on. Correct it, or mark it as missing")
    return [f"{what} is far from all other values, and may be a slip"] if times > doubts.FAR else []


class Npz(OwnArrays):
    """Your own .npz file, with inputs, a label and an environment for each row.

    Inputs are [n, features], [n, height, width], [n, channels, height, width], or have up to 4 channels
    last. Images of bytes are divided by 255.
    """

    input_column: str | None = None
    """The array of inputs. By default x, inputs, images or features."""

    def sheet(self, root: Path) -> Arrays:
        return Arrays(self.location(root), self.input_column)

    def shape(self, root: Path) -> tuple[int, ...]:
        return self.sheet(root).inputs.shape[1:]

    def read(self, root: Path, used: Used) -> Inputs:
        x = self.sheet(root).inputs
        step = max(1, 10_000_000 // math.prod(x.shape[1:]))

        def chunks(rows: np.ndarray) -> Iterator[np.ndarray]:
            for chunk in (rows[start : start + step] for start in range(0, len(rows), step)):
                values = x[chunk].astype(_kind(x))
                for row in chunk[~np.isfinite(values).reshape(len(chunk), -1).all(1)][:1]:
                    raise InputError(f"{self.location(root)}: row {row} of the inputs is not finite")
                yield values

        for _ in chunks(used.rows) if x.ndim == 2 else ():  # before their sizes are judged
            pass
        return Inputs(x, chunks, lambda row, column: f"row {row}, feature {column} of the inputs", [])

    def new_inputs(self, root: Path, data: Any) -> np.ndarray:
        """From an array that is laid out as the file's."""
        x, known = channels_first(np.asarray(data)), self.sheet(root).inputs
        if x.shape[1:] != known.shape[1:] or x.dtype.kind not in "buif" or not np.isfinite(x).all():
            raise InputError(
                f"expected finite numbers, laid out as the inputs in {self.path}: {known.shape[1:]} for each "
                f"row; found {x.dtype} {x.shape}"
            )
        if _kind(known) is np.uint8 and (x.dtype.kind == "f" or not np.array_equal(x, x.astype(np.uint8))):
            raise InputError(f"expected bytes from 0 to 255, as in {self.path}; found {x.dtype}")
        return x.astype(_kind(known))


def _kind(x: np.ndarray) -> type:
    return np.float64 if x.ndim == 2 else np.uint8 if x.dtype == np.uint8 else np.float32
