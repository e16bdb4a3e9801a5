"""The user's own table: which columns are features, their categories, and their gaps."""

import math
from pathlib import Path
from typing import Any, Literal

import numpy as np
from pydantic import Field

from study.data import doubts
from study.data.domains import identity
from study.data.io.pools import DiskRows
from study.data.io.tables import fold, name_key
from study.data.sets.own import distinct
from study.data.sets.own_arrays import Inputs, OwnArrays, Scaling, standardised
from study.data.sets.own_rows import ENVIRONMENT_NAMES, LABEL_NAMES, Used, Values
from study.data.sheets import Sheet
from study.errors import InputError, expected_one_of

MAX_CATEGORIES = 1000
"""Values of a categorical column."""
MAX_INPUTS = 200_000_000
"""Rows times inputs of a data table, with an input for each category."""
# `y` is more often a coordinate than a second label.
UNLIKELY_FEATURES = {"id", "index", "unnamed: 0", *LABEL_NAMES, *ENVIRONMENT_NAMES} - {"y"}
Features = dict[int, list[str]]  # each feature's column, with its values if it is categorical


class TableData(OwnArrays):
    """Your own CSV file, with features, a label and an environment in each row."""

    features: list[str] | None = None
    """The columns to use. By default every other one that has a name."""
    ignore: list[str] = Field(default=[])
    """Columns not to use."""
    categorical: list[str] = Field(default=[])
    """Columns that become one input for each value. A gap is a value there."""
    impute: Literal["mean", "median"] | None = None
    """Fills a numeric column's gaps, which are otherwise refused, from the training domains' training
    splits. It is standardised by its observed values, and becomes 0 if it has none there."""
    missing_values: Values = Field(default=[])
    """Ways to write a gap, such as -9, besides an empty cell, ?, NA, N/A, NaN, null, a dash and a dot."""

    def is_gap(self, cell: str) -> bool:
        return super().is_gap(cell) or (bool(self.missing_values) and identity(cell) in self._gaps())

    def shape(self, root: Path) -> tuple[int, ...]:
        return (_width(self._features(self.sheet(root))),)

    def read(self, root: Path, used: Used) -> Inputs:
        sheet, rows, warnings = self.sheet(root), used.rows, []
        features = self._features(sheet)
        columns, x = list(features), np.zeros((sheet.length, len(features)))
        advice = "If the column is not a number, list it under `categorical` or `ignore`"
        for at, (column, values) in enumerate(features.items()):
            name = sheet.names[column]
            if values:
                cells = self._categories(sheet.cells(column, rows))
                x[rows, at] = self.numbered(cells, values)
                warnings += self.merged(f"'{name}' values", cells)
            else:
                x[rows, at] = sheet.numbers(column, rows, self.is_gap, advice)
            serial = self.features is None and not values and doubts.numbers_rows(x[rows, at], used.domains)
            if serial or (self.features is None and fold(name) in UNLIKELY_FEATURES):
                why = ", but follows the rows as an id does," if serial else ""
                warnings.append(
                    f"the column '{name}' is used as a feature{why} and may give the label away. "
                    "List it under `ignore`, or name the `features`"
                )
        if not self.impute and len(gaps := np.argwhere(np.isnan(x))):
            names = [f"'{sheet.names[columns[at]]}'" for at in np.unique(gaps[:, 1])]
            raise InputError(
                f"{sheet.where(gaps[0, 0], columns[gaps[0, 1]])}: the value is missing. Gaps in all: "
                f"{len(gaps):,}, in {', '.join(names[:10])}{' and more' * (len(names) > 10)}. Set "
                "`impute: median` or `impute: mean` to fill them from the training splits, or `ignore` "
                "the columns"
            )
        return Inputs(
            x,
            lambda own: [_expanded(x[own], features)],
            lambda row, at: sheet.place(row, columns[at]),
            warnings,
        )

    def new_inputs(self, root: Path, data: Any) -> np.ndarray:
        """From a data frame that has the features' columns, by name."""
        import pandas as pd

        sheet, frame = self.sheet(root), pd.DataFrame(data)
        features, given = self._features(sheet), {name_key(str(name)): name for name in frame.columns}
        x = np.zeros((len(frame), len(features)))
        for at, (column, values) in enumerate(features.items()):
            name = sheet.names[column]
            if name_key(name) not in given:
                raise InputError(f"expected a data frame with the column '{name}', as {self.path} has")
            cells = ["" if pd.isna(value) else str(value).strip() for value in frame[given[name_key(name)]]]
            if values:
                # pandas reads every spelling of a gap as one.
                gap = next(filter(self.is_gap, values), "")
                cells, known = (
                    [cell or gap for cell in self._categories(cells)],
                    {*map(self.label_key, values)},
                )
                for cell in (cell for cell in dict.fromkeys(cells) if self.label_key(cell) not in known):
                    raise InputError(
                        f"column '{name}': unknown category '{cell}'; {expected_one_of(cell, values)}"
                    )
                x[:, at] = self.numbered(cells, values)
                continue
            for cell in dict.fromkeys(cells):
                if not (self.impute if self.is_gap(cell) else math.isfinite(identity(cell)[0])):
                    raise InputError(f"column '{name}': expected a number, found '{cell}'")
            x[:, at] = [math.nan if self.is_gap(cell) else identity(cell)[0] for cell in cells]
        return _expanded(x, features)

    def scaling(self, fits: list[DiskRows], every: list[np.ndarray]) -> Scaling:
        if not self.impute:
            return super().scaling(fits, every)
        seen = np.concatenate([fit.x[fit.rows] for fit in fits])
        known = ~np.isnan(seen).all(0)
        seen[:, ~known] = 0
        usual = (np.nanmean if self.impute == "mean" else np.nanmedian)(seen, 0)
        # Not of the filled column: many equal fills would shrink its deviation, and blow up real values.
        mean, deviation = np.nanmean(seen, 0), np.nanstd(seen, 0)
        scaled = standardised(mean, deviation) if self.standardise else super().scaling(fits, every)
        # Nothing is learnt of a column that is empty in training, so its other values would be noise.
        return lambda x: scaled(np.where(np.isnan(x) | ~known, usual, x))

    def _gaps(self) -> set[tuple[float, str]]:
        return {identity(str(value)) for value in self.missing_values}

    def _categories(self, cells: list[str]) -> list[str]:
        """Where gaps are expected, they are one category however they are written."""
        gaps = set(filter(self.is_gap, set(cells))) if self.impute or self.missing_values else ()
        return ["" if cell in gaps else cell for cell in cells]

    def _features(self, sheet: Sheet) -> Features:
        given = (sheet.column(name) for name in (self.split_column, self.subject_column) if name)
        taken = {self.label(sheet), self.environment_of(sheet), *given}
        named = [column for column, name in enumerate(sheet.names) if name and column not in taken]
        chosen = named if self.features is None else [sheet.column(name) for name in self.features]
        ignored, categorical = ({*map(sheet.column, names)} for names in (self.ignore, self.categorical))
        if taken.intersection(chosen):
            raise InputError(
                f"{sheet.path}: the label, environment, split and subject cannot be among the features"
            )
        features: Features = {column: [] for column in chosen if column not in ignored}
        for column in (column for column in features if column in categorical):
            features[column] = distinct(self._categories(sheet.cells(column)), self.label_key)
            if len(features[column]) > MAX_CATEGORIES:
                raise InputError(
                    f"{sheet.path}, column '{sheet.names[column]}': {len(features[column]):,} categories; "
                    f"the limit is {MAX_CATEGORIES:,}"
                )
        if not features:
            raise InputError(f"{sheet.path}: expected at least one column of features")
        if sheet.length * _width(features) > MAX_INPUTS:
            raise InputError(
                f"{sheet.path}: {sheet.length:,} rows of {_width(features):,} inputs, with one for each "
                f"category, pass the limit of {MAX_INPUTS:,} values. Merge rare categories, or `ignore` "
                "a column"
            )
        return features


def _width(features: Features) -> int:
    return sum(len(values) or 1 for values in features.values())


def _expanded(x: np.ndarray, features: Features) -> np.ndarray:
    """With one input for each category."""
    columns = zip(x.T[..., None], features.values(), strict=True)
    return np.hstack(
        [own == np.arange(len(values)) if values else own for own, values in columns], dtype=float
    )
