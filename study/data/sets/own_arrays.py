"""The user's own numbers: a table with label and environment columns, or an .npz file of arrays."""

import hashlib
import math
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch
from pydantic import Field

from study.data.base import Signature
from study.data.domains import identity
from study.data.io.archives import unpacked
from study.data.io.cache import say, stamp
from study.data.io.pools import DiskRows, Pool, PoolWriter
from study.data.io.tables import fold, is_number
from study.data.sets.own import ENVIRONMENT_NAMES, LABEL_NAMES, Own, Sheet, distinct, only, read_sheet
from study.errors import InputError, expected_one_of

MAX_CATEGORIES = 1000
# A row's number gives the label away in a sorted table. `y` is more often a coordinate than a second label.
UNLIKELY_FEATURES = {"id", "index", "unnamed: 0", *LABEL_NAMES, *ENVIRONMENT_NAMES} - {"y"}
Chunk = tuple[np.ndarray, np.ndarray, np.ndarray]  # x [n, ...], y [n], source [n]


class OwnArrays(Own):
    standardise: bool = True
    label_column: str | None = None
    environment_column: str | None = None

    def chunks(self, root: Path, domain: str, classes: list[str]) -> Iterator[Chunk]:
        raise NotImplementedError

    def pool(self, root: Path, domain: str, classes: list[str]) -> Pool:
        path = self.location(root)

        def fill(writer: PoolWriter) -> None:
            checksum = hashlib.sha256()  # of the values, so that saving the file again changes nothing
            for x, y, source in self.chunks(root, domain, classes):
                writer.add(x, y, source)
                checksum.update(x.tobytes() + np.array([y, source], np.int64).tobytes())
            writer.notes.files[f"{path.name}/{domain}"] = f"sha256:{checksum.hexdigest()}"

        options = self.model_dump(mode="json", exclude={"domains", "train", "test", "images"})
        return Pool.of([type(self).__name__, stamp(path), options, domain, classes], fill)

    def scaling(self, fits: list[DiskRows], every: list[np.ndarray]) -> Callable[[np.ndarray], np.ndarray]:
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
        deviation[deviation <= 1e-12 * np.abs(mean)] = 1  # constant, but for rounding
        return lambda x: ((x - mean) / deviation).astype(np.float32)


class TableData(OwnArrays):
    """Your own CSV file, with features, a label and an environment in each row."""

    features: list[str] | None = None  # None: every other column that has a name
    ignore: list[str] = Field(default=[])
    categorical: list[str] = Field(default=[])  # these become one input for each value

    def contents(self, root: Path) -> Iterable[tuple[str, str]]:
        return self._sheet(root).pairs

    def signature(self, root: Path) -> Signature:
        width = sum(len(values) or 1 for values in self._columns(self._sheet(root)).values())
        return Signature((width,), len(self.class_names(root)))

    def prepare(self, root: Path) -> dict[str, Any]:
        sheet = self._sheet(root)
        names = [sheet.table.header.cells[index] for index in self._columns(sheet)]
        for name in (name for name in names if self.features is None and fold(name) in UNLIKELY_FEATURES):
            say(
                f"Warning: {self.path}: the column '{name}' is used as a feature, and may give the label "
                "away. List it under `ignore`, or name the `features`"
            )
        return super().prepare(root)

    def chunks(self, root: Path, domain: str, classes: list[str]) -> Iterator[Chunk]:
        sheet = self._sheet(root)
        rows, labels = zip(*sheet.rows(domain, classes), strict=True)
        blocks = []
        for index, values in self._columns(sheet).items():
            if values:
                blocks.append(np.eye(len(values))[[values[identity(row.cells[index])] for row in rows]])
                continue
            if text := next(
                (row for row in rows if row.cells[index] and not is_number(row.cells[index])), None
            ):
                raise InputError(
                    f"{sheet.table.where(text, index)}: expected a number, found {text.cells[index][:40]!r}. "
                    "If the column is not a number, list it under `categorical` or `ignore`"
                )
            blocks.append(np.array([[sheet.table.number(row, index)] for row in rows]))
        # Rows are counted, not lines, so that a title or an empty row changes no split.
        sources = np.searchsorted([row.line for row in sheet.table.rows], [row.line for row in rows])
        yield np.hstack(blocks), np.array(labels), sources

    def _columns(self, sheet: Sheet) -> dict[int, dict[tuple[float, str], int]]:
        """Each feature's column, with the number of each of its values if it is categorical."""
        table, answers = sheet.table, {sheet.label, sheet.environment}
        named = [index for index, name in enumerate(table.header.cells) if name and index not in answers]
        chosen = named if self.features is None else [table.column(name) for name in self.features]
        ignored, categorical = (
            {table.column(name) for name in names} for names in (self.ignore, self.categorical)
        )
        if answers.intersection(chosen):
            raise InputError(f"{table.path}: the label and the environment cannot be among the features")
        columns = {}
        for index in (index for index in chosen if index not in ignored):
            values = distinct(row.cells[index] for row in table.rows) if index in categorical else []
            if len(values) > MAX_CATEGORIES:
                where = table.where(table.header, index)
                raise InputError(f"{where}: {len(values):,} categories; the limit is {MAX_CATEGORIES:,}")
            columns[index] = {identity(value): number for number, value in enumerate(values)}
        if not columns:
            raise InputError(f"{table.path}: expected at least one column of features")
        return columns

    def _sheet(self, root: Path) -> Sheet:
        return read_sheet(stamp(self.location(root)), self.label_column, self.environment_column)


class Npz(OwnArrays):
    """Your own .npz file, with inputs, a label and an environment for each row."""

    input_column: str | None = None

    def contents(self, root: Path) -> Iterable[tuple[str, str]]:
        _, labels, environments = self._arrays(root)
        return zip(environments.tolist(), labels.tolist(), strict=True)

    def signature(self, root: Path) -> Signature:
        return Signature(self._arrays(root)[0].shape[1:], len(self.class_names(root)))

    def chunks(self, root: Path, domain: str, classes: list[str]) -> Iterator[Chunk]:
        x, labels, environments = self._arrays(root)
        spellings = [name for name in np.unique(environments) if identity(name) == identity(domain)]
        rows = np.flatnonzero(np.isin(environments, spellings))
        numbers = {identity(name): number for number, name in enumerate(classes)}
        kind = np.float64 if x.ndim == 2 else np.uint8 if x.dtype == np.uint8 else np.float32
        step = max(1, 10_000_000 // math.prod(x.shape[1:]))
        for chunk in (rows[start : start + step] for start in range(0, len(rows), step)):
            values = x[chunk].astype(kind)
            finite = np.isfinite(values).reshape(len(chunk), -1).all(1)
            if not finite.all():
                raise InputError(
                    f"{self.location(root)}: row {chunk[~finite][0]} of the inputs is not finite"
                )
            yield values, np.array([numbers[identity(label)] for label in labels[chunk]]), chunk

    def _arrays(self, root: Path) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Inputs [n, features] or [n, channels, height, width], from the disk; the others as text [n]."""
        path = self.location(root)
        if path.suffix.lower() != ".npz" or not path.is_file():
            raise InputError(f"{path}: expected an .npz file, as numpy.savez writes it")
        files = {file.stem: file for file in sorted(unpacked(path).glob("*.npy"))}

        def array(option: str, given: str | None, usual: tuple[str, ...]) -> np.ndarray:
            name = given or only(str(path), option, files, usual)
            file = files.get(name) or {fold(stem): file for stem, file in files.items()}.get(fold(name))
            if file is None:
                raise InputError(f"{path}: no array '{name}'; {expected_one_of(name, files)}")
            try:
                return np.load(file, mmap_mode="r")
            except (ValueError, EOFError) as error:
                raise InputError(f"{path}: cannot read '{name}' ({error}); expected numbers or str") from None

        x = array("input_column", self.input_column, ("x", "inputs", "images", "features"))
        if x.ndim not in (2, 3, 4) or x.dtype.kind not in "buif" or not x.size:
            raise InputError(
                f"{path}: expected inputs of numbers with 2 to 4 axes; found {x.dtype} {x.shape}"
            )
        columns = [
            array("label_column", self.label_column, LABEL_NAMES),
            array("environment_column", self.environment_column, ENVIRONMENT_NAMES),
        ]
        for what, column in zip(("label", "environment"), columns, strict=True):
            if column.shape not in ((len(x),), (len(x), 1)):
                raise InputError(
                    f"{path}: expected one {what} for each of {len(x):,} rows; found {column.shape}"
                )
            if column.dtype.kind == "f" and not np.isfinite(column).all():
                raise InputError(f"{path}: the {what} of row {np.isfinite(column).argmin()} is not finite")
        if x.ndim == 3:
            x = x[:, None]
        elif x.ndim == 4 and x.shape[3] <= 4 < x.shape[1]:  # channels last
            x = x.transpose(0, 3, 1, 2)
        return x, columns[0].ravel().astype(str), columns[1].ravel().astype(str)
