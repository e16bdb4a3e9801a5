"""The user's own numbers: what a table and an .npz file share, and the .npz file."""

import hashlib
import math
import re
from collections.abc import Callable, Iterable, Iterator
from functools import cache, partial
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal, NamedTuple

import numpy as np
import pandas as pd
import torch
from pydantic import Field

from study.data.base import Signature
from study.data.io.decoded import DecodedDomain, DiskRows, DomainWriter
from study.data.io.npz import Arrays, channels_first
from study.data.io.tables import Table
from study.data.leaks import copies
from study.data.leaks.ids import harm_of_id, numbers_rows
from study.data.leaks.subjects import Column
from study.data.leaks.targets import copies_of_classes, copies_of_quantity
from study.data.scaling import Scaling, robust, standardised, stray
from study.data.sets.own import LISTED
from study.data.sets.own_columns import Evidence, indicators, refuse_crossing
from study.data.sets.own_rows import OwnRows, Used
from study.errors import InputError
from study.files.cache import stamp

SIDES = ["at most the mean", "above the mean"]  # a target's classes, for accuracy
FAR, ABSURD = 100, 1e12  # times further from the median than the other values: for a label, and for a feature
LARGEST = float(np.finfo(np.float32).max)
ROBUST_VALUES = 20_000_000  # the most from which quartiles are taken
PIXELS = 100  # by which images are compared


class Inputs(NamedTuple):
    x: np.ndarray  # [rows of the table, ...], with a number for each category
    chunks: Callable[[np.ndarray], Iterable[np.ndarray]]  # some rows' numbers -> their inputs, in order
    place: Callable[[int, int], str]  # of a cell of x [n, features], within the file
    names: list[str]  # of those features, as a message gives them
    categorical: set[int]  # their places in x
    columns: dict[int, Column]  # the table's columns that they are, if any


class OwnArrays(OwnRows):
    feature_advice: ClassVar[str]  # how to leave a feature out, or to state that it is real

    task: Literal["classification", "regression"] = "classification"
    """A regression's label is scaled to mean 0 and variance 1 on the training domains' training splits.
    Its risk is the mean square error, and its accuracy the share of rows on the right side of that mean."""
    extreme_labels: Literal["refuse", "allow"] = "refuse"
    """When a few labels of a regression are 100 times further from the median than all others."""
    standardise: bool = True
    """Features are scaled, as measured on the training domains' training splits. Images are not."""
    scaling: Literal["robust", "standard"] = "robust"
    """`robust` subtracts the median, divides by the interquartile range and clips softly to ±3, as RealMLP
    does. `standard` gives mean 0 and variance 1."""

    former_defaults: ClassVar[dict[str, Any]] = {"scaling": "standard"}

    def shape(self, root: Path) -> tuple[int, ...]:
        raise NotImplementedError

    def read(self, root: Path, used: Used) -> Inputs:
        raise NotImplementedError

    def names_features(self) -> bool:
        raise NotImplementedError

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

    def decode_all(self, root: Path, classes: list[str]) -> dict[str, DecodedDomain]:
        path, examined = self.location(root), cache(partial(self._examined, root, classes))

        def fill(place: int, domain: str, writer: DomainWriter) -> None:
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
            writer.columns["origin"] = rows

        options = self.model_dump(mode="json", exclude={"domains", "train", "test", "images"})
        key = [type(self).__name__, stamp(path), options, sorted(self.in_use()), classes]
        return {
            d: DecodedDomain.of([key, d], partial(fill, place, d)) for place, d in enumerate(self.in_use())
        }

    def check_decoded(self, root: Path, by_domain: dict[str, DecodedDomain]) -> None:
        """The rows were examined before the by_domain were filled."""

    def scaler(self, fits: list[DiskRows], every: list[np.ndarray]) -> Scaling:
        """Features are scaled on the training splits. Images stay, and so may integers."""
        if fits[0].x.ndim > 2:
            return np.asarray
        if not self.standardise:
            pieces = (x[first : first + 4096] for x in every for first in range(0, len(x), 4096))
            whole = all(((piece == np.rint(piece)) & (np.abs(piece) <= 2**53)).all() for piece in pieces)
            return lambda x: x.astype(np.int64 if whole else np.float32)
        if self.scaling == "robust":
            each = max(1000, ROBUST_VALUES // (len(fits) * fits[0].x.shape[1]))
            return robust(np.concatenate([fit.x[fit.rows[:each]] for fit in fits]))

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
        table = self.table(root)
        used, column = self.used(table), self.label(table)
        inputs = self.read(root, used)
        if inputs.x.ndim == 2 and not (self.standardise and self.scaling == "robust"):
            _check_sizes(table, inputs, used.rows)
        if self.task == "classification":
            labels = self.numbered(table.cells(column, used.rows), classes)
        else:
            labels = self._quantity(table, column, used.rows)
        sources = self._copied(inputs, used.rows, labels)
        self._check_leaks(root, used, inputs, labels, sources)
        return used, inputs, labels, sources

    def _quantity(self, table: Table, column: int, rows: np.ndarray) -> np.ndarray:
        labels = table.numbers(column, rows, self.is_gap, "`task: regression` predicts a number")
        for row in rows[np.isnan(labels)][:1]:
            raise InputError(f"{table.where(row, column)}: the label is missing; remove the row")
        for at in np.flatnonzero(np.abs(labels) > LARGEST)[:1]:
            raise InputError(f"{table.where(rows[at], column)}: {labels[at]:g} is too large to train on")
        far = stray(labels, FAR)
        if len(codes := np.unique(labels[labels < 0])) == 1 and re.fullmatch("-9{2,}", f"{codes[0]:.0f}"):
            far = np.flatnonzero(labels < 0)
        if self.extreme_labels == "refuse" and len(far):
            raise InputError(
                f"{table.where(rows[far[0]], column)}: the label {labels[far[0]]:g} is far from the usual "
                f"ones, and would decide the risk. Such rows in all: {len(far):,}. If it marks a gap, remove "
                "them. If it is real, set `extreme_labels: allow`"
            )
        return labels

    def _copied(self, inputs: Inputs, rows: np.ndarray, labels: np.ndarray) -> np.ndarray:
        """Each row's own number, or that of the row which it copies."""
        if self.repeated_rows == "independent":
            return rows
        sources = copies.first_copies(inputs.x, rows, labels)
        repeats = np.flatnonzero(sources != rows)
        if self.repeated_rows == "auto" and len(repeats) and inputs.x.ndim == 2:
            common = repeats[copies.likely_by_chance(inputs.x, rows, labels, repeats)]
            sources[common] = rows[common]
        return sources

    def _check_leaks(
        self, root: Path, used: Used, inputs: Inputs, labels: np.ndarray, sources: np.ndarray
    ) -> None:
        flat = inputs.x.ndim == 2
        if self.split_column and (sources != used.rows).any():
            certain = self.repeated_rows == "together" or not flat
            if certain or copies.beyond_chance(inputs.x[used.rows], labels):
                refuse_crossing(self.location(root), sources, used.columns["split"])
        own = sources == used.rows
        if self.repeated_rows == "independent":  # they would still pass for a subject's rows
            own = copies.first_copies(inputs.x, used.rows, labels) == used.rows
        rows, domains, labels = used.rows[own], used.domains[own], labels[own]
        x = _some_values(inputs.x, rows)
        targets = indicators(labels) if self.task == "classification" else _ranks(labels)
        features = {at: each._replace(values=each.values[rows]) for at, each in inputs.columns.items()}
        if flat and not self.names_features():
            self._check_features(root, inputs, x, labels, targets, domains, has_copies=not own.all())
        self.check_columns(root, Evidence(rows, domains, x, targets, features))

    def _check_features(
        self,
        root: Path,
        inputs: Inputs,
        x: np.ndarray,
        labels: np.ndarray,
        targets: np.ndarray,
        domains: np.ndarray,
        has_copies: bool,
    ) -> None:
        """Refuses a copy of the target or an id. To name the `features` is to state that all are real."""

        def refusal(columns: list[int], problem: str) -> InputError:
            names = ", ".join(inputs.names[at] for at in columns[:LISTED])
            return InputError(f"{self.location(root)}: {problem.format(names)}. {self.feature_advice}")

        find = copies_of_classes if self.task == "classification" else copies_of_quantity
        if found := find(x, labels):
            raise refusal(found, "the label is restated exactly by {}, so a model need learn nothing")
        for at, values in enumerate(x.T):
            numbered = at not in inputs.categorical and numbers_rows(values, domains)
            if numbered and has_copies:  # without its repeats, a lone measurement would pass for an id
                numbered = 2 * len(np.unique(np.delete(x, at, 1), axis=0)) > len(x)
            if numbered and (harm := harm_of_id(x, at, labels, targets, domains)):
                raise refusal([at], "the feature {} numbers the rows as an id does, and " + harm)


def _ranks(values: np.ndarray) -> np.ndarray:
    """[n, 1]"""
    return pd.DataFrame(values).rank().to_numpy()


def _some_values(x: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """[n, values]: all features, or evenly spaced pixels."""
    if x.ndim == 2:
        return np.asarray(x[rows], float)
    pixels = np.unravel_index(np.linspace(0, x[0].size - 1, PIXELS).astype(int), x.shape[1:])
    return x[(rows[:, None], *pixels)].astype(float)


def _check_sizes(table: Table, inputs: Inputs, rows: np.ndarray) -> None:
    for column in range(inputs.x.shape[1]):
        values = inputs.x[rows, column].astype(float)
        for at in [*np.flatnonzero(np.abs(values) > LARGEST), *stray(values, ABSURD)][:1]:
            raise InputError(
                f"{table.path}, {inputs.place(rows[at], column)}: {values[at]:g} is too large to train on. "
                "Correct it, or keep to the default `standardise` and `scaling`, which clip it"
            )


class Npz(OwnArrays):
    """Your own .npz file, with inputs, a label and an environment for each row.

    Inputs are [n, features], [n, height, width], [n, channels, height, width], or have up to 4 channels
    last. Images of bytes are divided by 255.
    """

    input_column: str | None = None
    """The array of inputs. By default x, inputs, images or features."""
    features: Annotated[list[Annotated[int, Field(ge=0)]], Field(min_length=1)] | None = None
    """Of inputs [n, features], the columns to use, counted from 0. By default all."""

    feature_advice: ClassVar[str] = "List under `features` the numbers of the columns that are real inputs"

    def names_features(self) -> bool:
        return self.features is not None

    def table(self, root: Path) -> Arrays:
        return Arrays(self.location(root), self.input_column)

    def shape(self, root: Path) -> tuple[int, ...]:
        shape = self.table(root).inputs.shape[1:]
        if self.features and (len(shape) > 1 or max(self.features) >= shape[0]):
            raise InputError(f"`features`: {self.path} has no column {max(self.features)}; a row is {shape}")
        return (len(self.features),) if self.features else shape

    def read(self, root: Path, used: Used) -> Inputs:
        x = self._chosen(self.table(root).inputs)
        step = max(1, 10_000_000 // math.prod(x.shape[1:]))

        def chunks(rows: np.ndarray) -> Iterator[np.ndarray]:
            for chunk in (rows[start : start + step] for start in range(0, len(rows), step)):
                values = x[chunk].astype(_kind(x))
                for row in chunk[~np.isfinite(values).reshape(len(chunk), -1).all(1)][:1]:
                    raise InputError(f"{self.location(root)}: row {row} of the inputs is not finite")
                yield values

        for _ in chunks(used.rows) if x.ndim == 2 else ():  # before their sizes are judged
            pass
        names = [f"column {number}" for number in self.features or range(x.shape[1])]
        return Inputs(x, chunks, lambda row, at: f"row {row}, {names[at]} of the inputs", names, set(), {})

    def new_inputs(self, root: Path, data: Any) -> np.ndarray:
        """From an array that is laid out as the file's."""
        x, known = channels_first(np.asarray(data)), self.table(root).inputs
        if x.shape[1:] != known.shape[1:] or x.dtype.kind not in "buif" or not np.isfinite(x).all():
            raise InputError(
                f"expected finite numbers, laid out as the inputs in {self.path}: {known.shape[1:]} for each "
                f"row; found {x.dtype} {x.shape}"
            )
        if _kind(known) is np.uint8 and (x.dtype.kind == "f" or not np.array_equal(x, x.astype(np.uint8))):
            raise InputError(f"expected bytes from 0 to 255, as in {self.path}; found {x.dtype}")
        return self._chosen(x).astype(_kind(known))

    def _chosen(self, x: np.ndarray) -> np.ndarray:
        return x[:, self.features] if self.features else x


def _kind(x: np.ndarray) -> type:
    return np.float64 if x.ndim == 2 else np.uint8 if x.dtype == np.uint8 else np.float32
