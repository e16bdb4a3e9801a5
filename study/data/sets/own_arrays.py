"""What the user's own files of numbers share: labels, scaling, and the checks for leaks."""

import hashlib
import re
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache, partial
from pathlib import Path
from typing import Any, ClassVar, Literal, NamedTuple

import numpy as np
import pandas as pd
import torch

from study.data.base import Signature
from study.data.io.decoded import DecodedDomain, DiskRows, DomainWriter
from study.data.io.tables import Table
from study.data.leaks import copies
from study.data.leaks.columns import Evidence, indicators, refuse_crossing
from study.data.leaks.ids import harm_of_id, numbers_rows
from study.data.leaks.subjects import Column
from study.data.leaks.targets import copies_of_classes, copies_of_quantity
from study.data.scaling import Scaling, robust, standardised, stray
from study.data.sets.own import LISTED
from study.data.sets.own_rows import OwnRows, Used
from study.errors import InputError
from study.files.cache import stamp

SIDES = ["at most the mean", "above the mean"]  # a target's classes, for accuracy
FAR = 100  # a label so many times further from the median than the others is refused
ABSURD = 1e12  # the same for a feature
LARGEST = float(np.finfo(np.float32).max)
ROBUST_VALUES = 20_000_000  # the most from which quartiles are taken
BLOCK = 4096  # rows that are read at once
PIXELS = 100  # by which images are compared


@dataclass(frozen=True)
class Inputs:
    """What a subclass reads from its file."""

    x: np.ndarray  # [rows of the table, ...], with a number for each category
    chunks: Callable[[np.ndarray], Iterable[np.ndarray]]  # some rows' numbers -> their inputs, in order
    # The rest describes x [n, features], for the checks and their messages.
    names: Sequence[str] = ()
    place: Callable[[int, int], str] = "row {}, feature {}".format  # (row, feature) -> where in the file
    categorical: Collection[int] = ()  # places in x
    columns: Mapping[int, Column] = field(default_factory=dict)  # by their numbers in the table


class Examples(NamedTuple):
    """The rows in use, with their inputs and labels."""

    used: Used
    inputs: Inputs
    labels: np.ndarray  # [n]: class numbers, or a regression's labels
    sources: np.ndarray  # [n]: each row's own number in the table, or that of the row which it copies


class OwnArrays(OwnRows):
    """A subclass opens its file as a `table`, and gives the `shape` of a row and a way to `read` them."""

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
        """Whether the user has listed the features, and so stated that all of them are real."""
        raise NotImplementedError

    def contents(self, root: Path) -> Iterable[tuple[str, str]]:
        pairs = super().contents(root)
        return ((domain, SIDES[0]) for domain, _ in pairs) if self.task == "regression" else pairs

    def class_names(self, root: Path) -> list[str]:
        classes = super().class_names(root)
        return SIDES if self.task == "regression" else classes

    def signature(self, root: Path) -> Signature:
        targets = 1 if self.task == "regression" else 0
        return Signature(self.shape(root), len(self.class_names(root)), targets=targets)

    def decode_all(self, root: Path, classes: list[str]) -> dict[str, DecodedDomain]:
        path = self.location(root)
        examples = cache(partial(self._examples, root, classes))  # not read if every domain is in the cache

        def fill(domain: str, writer: DomainWriter) -> None:
            used, inputs, labels, sources = examples()
            name = f"{path.name}/{domain}"
            ours = used.domains == self.in_use().index(domain)
            rows = used.rows[ours]
            y = labels[ours]
            source = sources[ours]
            columns = {column: values[ours] for column, values in used.columns.items()}
            if self.task == "regression":
                columns["target"] = y
                y = np.zeros(len(y), np.int64)
            if (source != rows).any():
                # A store that split the copies apart lacks this checksum, so it is not resumed or merged.
                columns["repeated rows"] = source
            checksum = hashlib.sha256()  # of the values, so that saving the file again changes nothing
            done = 0
            for x in inputs.chunks(rows):
                chunk = slice(done, done + len(x))
                done += len(x)
                writer.add(x, y[chunk], source[chunk])
                checksum.update(np.ascontiguousarray(x).data)
                checksum.update(np.array([y[chunk], rows[chunk]], np.int64).data)
            writer.notes.files[name] = f"sha256:{checksum.hexdigest()}"
            writer.annotate(name, columns)
            writer.columns["origin"] = rows

        options = self.model_dump(mode="json", exclude={"domains", "train", "test", "images"})
        key = [type(self).__name__, stamp(path), options, sorted(self.in_use()), classes]
        return {domain: DecodedDomain.of([key, domain], partial(fill, domain)) for domain in self.in_use()}

    def check_decoded(self, root: Path, by_domain: dict[str, DecodedDomain]) -> None:
        """Nothing is left to check, since the rows were examined before they were decoded."""

    def scaler(self, fits: list[DiskRows], every: list[np.ndarray]) -> Scaling:
        """Features are scaled on the training splits. Images stay, and so may integers."""
        if fits[0].x.ndim > 2:
            return np.asarray
        if not self.standardise:
            whole = all(map(_holds_integers, every))
            return lambda x: x.astype(np.int64 if whole else np.float32)
        if self.scaling == "robust":
            each = max(1000, ROBUST_VALUES // (len(fits) * fits[0].x.shape[1]))
            return robust(np.concatenate([fit.x[fit.rows[:each]] for fit in fits]))

        def blocks() -> Iterator[np.ndarray]:
            for fit in fits:
                for index in torch.arange(len(fit)).split(BLOCK):
                    yield fit[index].double().numpy()

        rows = sum(map(len, fits))
        mean = np.sum([block.sum(0) for block in blocks()], 0) / rows
        deviation = np.sqrt(np.sum([((block - mean) ** 2).sum(0) for block in blocks()], 0) / rows)
        return standardised(mean, deviation)

    def _examples(self, root: Path, classes: list[str]) -> Examples:
        """Reads the rows in use, and refuses them if they would spoil a result."""
        table = self.table(root)
        used = self.used(table)
        column = self.label(table)
        inputs = self.read(root, used)
        if inputs.x.ndim == 2 and not (self.standardise and self.scaling == "robust"):
            _check_sizes(table, inputs, used.rows)
        if self.task == "classification":
            labels = self.numbered(table.cells(column, used.rows), classes)
        else:
            labels = self._quantity(table, column, used.rows)
        examples = Examples(used, inputs, labels, self._sources_of(inputs, used.rows, labels))
        self._check_leaks(root, examples)
        return examples

    def _quantity(self, table: Table, column: int, rows: np.ndarray) -> np.ndarray:
        labels = table.numbers(column, rows, self.is_gap, "`task: regression` predicts a number")
        if len(gaps := rows[np.isnan(labels)]):
            raise InputError(f"{table.where(gaps[0], column)}: the label is missing; remove the row")
        if (too_large := np.abs(labels) > LARGEST).any():
            at = too_large.argmax()
            raise InputError(f"{table.where(rows[at], column)}: {labels[at]:g} is too large to train on")
        far = stray(labels, FAR)
        negative = np.unique(labels[labels < 0])
        if len(negative) == 1 and re.fullmatch("-9{2,}", f"{negative[0]:.0f}"):  # such as -999 for a gap
            far = np.flatnonzero(labels < 0)
        if self.extreme_labels == "refuse" and len(far):
            raise InputError(
                f"{table.where(rows[far[0]], column)}: the label {labels[far[0]]:g} is far from the usual "
                f"ones, and would decide the risk. Such rows in all: {len(far):,}. If it marks a gap, remove "
                "them. If it is real, set `extreme_labels: allow`"
            )
        return labels

    def _sources_of(self, inputs: Inputs, rows: np.ndarray, labels: np.ndarray) -> np.ndarray:
        """Each row's own number, or that of the row which it copies."""
        if self.repeated_rows == "independent":
            return rows
        sources = copies.first_copies(inputs.x, rows, labels)
        repeats = np.flatnonzero(sources != rows)
        if self.repeated_rows == "auto" and len(repeats) and inputs.x.ndim == 2:
            common = repeats[copies.likely_by_chance(inputs.x, rows, labels, repeats)]
            sources[common] = rows[common]
        return sources

    def _check_leaks(self, root: Path, examples: Examples) -> None:
        used, inputs, labels, sources = examples
        flat = inputs.x.ndim == 2
        if self.split_column and (sources != used.rows).any():
            certain = self.repeated_rows == "together" or not flat
            if certain or copies.beyond_chance(inputs.x[used.rows], labels):
                refuse_crossing(self.location(root), sources, used.columns["split"])
        original = sources == used.rows
        if self.repeated_rows == "independent":  # copies would still pass for a subject's rows
            original = copies.first_copies(inputs.x, used.rows, labels) == used.rows
        rows = used.rows[original]
        labels = labels[original]
        evidence = Evidence(
            rows=rows,
            domains=used.domains[original],
            x=self._compared(root, inputs, rows),
            labels=labels,
            targets=indicators(labels) if self.task == "classification" else _ranks(labels),
            features={at: each._replace(values=each.values[rows]) for at, each in inputs.columns.items()},
        )
        if flat and not self.names_features():
            self._check_features(root, inputs, evidence, has_copies=not original.all())
        self.check_columns(root, evidence)

    def _compared(self, root: Path, inputs: Inputs, rows: np.ndarray) -> np.ndarray:
        """The values [n, k] by which rows are judged alike: all features, or evenly spaced pixels."""
        x = inputs.x
        if x.ndim == 2:
            return np.asarray(x[rows], float)
        pixels = np.unravel_index(np.linspace(0, x[0].size - 1, PIXELS).astype(int), x.shape[1:])
        return x[(rows[:, None], *pixels)].astype(float)

    def _check_features(self, root: Path, inputs: Inputs, evidence: Evidence, has_copies: bool) -> None:
        """Refuses a feature that is a copy of the label, or an id that does harm."""

        def refusal(problem: str) -> InputError:
            return InputError(f"{self.location(root)}: {problem}. {self.feature_advice}")

        x = evidence.x
        find = copies_of_classes if self.task == "classification" else copies_of_quantity
        if found := find(x, evidence.labels):
            names = ", ".join(inputs.names[at] for at in found[:LISTED])
            raise refusal(f"the label is restated exactly by {names}, so a model need learn nothing")
        for at, values in enumerate(x.T):
            if at in inputs.categorical or not numbers_rows(values, evidence.domains):
                continue
            # Without its repeats, a lone measurement would pass for an id.
            if has_copies and 2 * len(np.unique(np.delete(x, at, 1), axis=0)) <= len(x):
                continue
            if harm := harm_of_id(x, at, evidence.labels, evidence.targets, evidence.domains):
                raise refusal(f"the feature {inputs.names[at]} numbers the rows as an id does, and {harm}")


def _ranks(values: np.ndarray) -> np.ndarray:
    """The ranks of values [n], as a column [n, 1]."""
    return pd.DataFrame(values).rank().to_numpy()


def _holds_integers(x: np.ndarray) -> bool:
    blocks = (x[first : first + BLOCK] for first in range(0, len(x), BLOCK))
    return all(((block == np.rint(block)) & (np.abs(block) <= 2**53)).all() for block in blocks)


def _check_sizes(table: Table, inputs: Inputs, rows: np.ndarray) -> None:
    for column in range(inputs.x.shape[1]):
        values = inputs.x[rows, column].astype(float)
        if extreme := [*np.flatnonzero(np.abs(values) > LARGEST), *stray(values, ABSURD)]:
            at = extreme[0]
            raise InputError(
                f"{table.path}, {inputs.place(rows[at], column)}: {values[at]:g} is too large to train on. "
                "Correct it, or keep to the default `standardise` and `scaling`, which clip it"
            )
