"""The user's own table: which columns are features, their categories, and their gaps."""

import math
from pathlib import Path
from typing import Any, ClassVar, Literal, Self

import numpy as np
import pandas as pd
from pydantic import Field, ValidationInfo, field_validator, model_validator

from study.data.domains import identity
from study.data.io.decoded import DiskRows
from study.data.io.tables import Table, name_key
from study.data.leaks.subjects import Column
from study.data.scaling import Scaling, robust, standardised
from study.data.sets.own import LISTED, Values, distinct
from study.data.sets.own_arrays import Inputs
from study.data.sets.own_rows import Used
from study.data.sets.own_text import OwnText
from study.errors import InputError, expected_one_of

MAX_CATEGORIES = 1000
"""Values of a categorical column."""
MAX_INPUTS = 200_000_000
"""Rows times inputs of a data table, with an input for each category."""
_IF_TEXT = "If it is raw text, name it as `text_column`, and a sentence encoder as `features`"
Features = dict[int, list[str]]  # each feature's column, with its values if it is categorical


class TableData(OwnText):
    """Your own CSV file, with features or a text, a label and an environment in each row."""

    features: list[str] | str | None = None
    """The columns to use. By default every other one that has a name. A column that is named here is never
    refused as an id or as a copy of the label. With `text_column`, it is the frozen sentence encoder: a name
    on the Hugging Face Hub, such as `sentence-transformers/all-MiniLM-L6-v2`, or a folder."""
    categorical: list[str] = Field(default=[])
    """Columns that become one input for each value. A gap is a value there."""
    impute: Literal["mean", "median"] | None = None
    """Fills a numeric column's gaps, which are otherwise refused, from the training domains' training
    splits. It is scaled by its observed values, and becomes 0 if it has none there."""
    missing_values: Values = Field(default=[])
    """Ways to write a gap, such as -9, besides an empty cell, ?, NA, N/A, NaN, null, a dash and a dot."""

    feature_advice: ClassVar[str] = "List that under `ignore`, or under `features` if it is a real input"

    @field_validator("features")
    @classmethod
    def _columns_or_encoder(cls, written: Any, info: ValidationInfo) -> Any:
        if not info.data.get("text_column"):
            if isinstance(written, str):
                raise ValueError("expected a list of columns; a sentence encoder needs `text_column` too")
        elif isinstance(written, list) and len(written) == 1:
            return written[0]
        return written

    @model_validator(mode="after")
    def _text_or_columns(self) -> Self:
        if not self.text_column:
            if self.max_tokens:
                raise ValueError("`max_tokens` needs `text_column`")
        elif not (self.features and isinstance(self.features, str)):
            raise ValueError(
                "`text_column` needs `features`, the name or folder of one sentence encoder, such as "
                "sentence-transformers/all-MiniLM-L6-v2"
            )
        elif self.categorical or self.impute:
            raise ValueError(
                "with `text_column` the text is the only input; remove `categorical` and `impute`"
            )
        return self

    def encoder_name(self) -> str:
        return str(self.features)

    def names_features(self) -> bool:
        return self.features is not None

    def declared(self, table: Table) -> set[int | None]:
        inputs = [self.text_column] if self.text_column else self.features or []
        return super().declared(table) | {*map(table.column, inputs)}

    def is_gap(self, cell: str) -> bool:
        return super().is_gap(cell) or (bool(self.missing_values) and identity(cell) in self._gaps())

    def shape(self, root: Path) -> tuple[int, ...]:
        if self.text_column:
            self.table(root).column(self.text_column)  # a wrong name shows before any download
            return (self.encoder.provenance["width"],)
        return (_width(self._features(self.table(root))),)

    def read(self, root: Path, used: Used) -> Inputs:
        if self.text_column:
            return self.read_text(root, used)
        table = self.table(root)
        rows = used.rows
        features = self._features(table)
        columns = list(features)
        x = np.zeros((table.length, len(features)))
        advice = f"If the column is not a number, list it under `categorical` or `ignore`. {_IF_TEXT}"
        for at, (column, values) in enumerate(features.items()):
            if values:
                self.check_column_case(root, used, column)
                x[rows, at] = self.numbered(self._categories(table.cells(column, rows)), values)
            else:
                x[rows, at] = table.numbers(column, rows, self.is_gap, advice)
        if not self.impute and len(gaps := np.argwhere(np.isnan(x))):
            names = [f"'{table.names[columns[at]]}'" for at in np.unique(gaps[:, 1])]
            listed = ", ".join(names[:LISTED])
            if len(names) > LISTED:
                listed += " and more"
            raise InputError(
                f"{table.where(gaps[0, 0], columns[gaps[0, 1]])}: the value is missing. Gaps in all: "
                f"{len(gaps):,}, in {listed}. Set `impute: median` or `impute: mean` to fill them from the "
                "training splits, or `ignore` the columns"
            )
        described = {
            column: Column(table.names[column], x[:, at], _is_text(values), is_feature=True)
            for at, (column, values) in enumerate(features.items())
        }
        return Inputs(
            x,
            chunks=lambda own: [_expanded(x[own], features)],
            names=[f"'{table.names[column]}'" for column in columns],
            place=lambda row, at: table.place(row, columns[at]),
            categorical={at for at, values in enumerate(features.values()) if values},
            columns=described,
        )

    def new_inputs(self, root: Path, data: Any) -> np.ndarray:
        """Reads a data frame that has the features' columns, by name; or, with `text_column`, texts."""
        if self.text_column:
            return self.encoder.of_texts(self._new_texts(self.text_column, data))
        table = self.table(root)
        frame = pd.DataFrame(data)
        features = self._features(table)
        x = np.zeros((len(frame), len(features)))
        for at, (column, values) in enumerate(features.items()):
            name = table.names[column]
            cells = self._new_cells(frame, name)
            x[:, at] = self._new_categories(name, cells, values) if values else self._new_numbers(name, cells)
        return _expanded(x, features)

    def scaler(self, fits: list[DiskRows], every: list[np.ndarray]) -> Scaling:
        if self.text_column and not self.standardise:
            return np.asarray
        if not self.impute:
            return super().scaler(fits, every)
        seen = np.concatenate([fit.x[fit.rows] for fit in fits])
        known = ~np.isnan(seen).all(0)
        seen[:, ~known] = 0
        usual = (np.nanmean if self.impute == "mean" else np.nanmedian)(seen, 0)
        # Not of the filled column: many equal fills would shrink its deviation, and blow up real values.
        if not self.standardise:
            scaled = super().scaler(fits, every)
        elif self.scaling == "robust":
            scaled = robust(seen)
        else:
            scaled = standardised(np.nanmean(seen, 0), np.nanstd(seen, 0))
        # Nothing is learnt of a column that is empty in training, so its other values would be noise.
        return lambda x: scaled(np.where(np.isnan(x) | ~known, usual, x))

    def _new_texts(self, name: str, data: Any) -> list[str]:
        """Takes one text, several, or a data frame with their column."""
        if isinstance(data, str):
            data = [data]
        frame = pd.DataFrame(data) if isinstance(data, pd.DataFrame | dict) else pd.DataFrame({name: data})
        texts = self._new_cells(frame, name)
        if not texts or "" in texts:
            raise InputError(f"column '{name}': expected one or more texts, and none that is empty")
        return texts

    def _new_cells(self, frame: pd.DataFrame, name: str) -> list[str]:
        given = {name_key(str(own)): own for own in frame.columns}
        if name_key(name) not in given:
            raise InputError(f"expected a data frame with the column '{name}', as {self.path} has")
        return ["" if pd.isna(value) else str(value).strip() for value in frame[given[name_key(name)]]]

    def _new_categories(self, name: str, cells: list[str], values: list[str]) -> np.ndarray:
        gap = next(filter(self.is_gap, values), "")  # pandas reads every spelling of a gap as one
        cells = [cell or gap for cell in self._categories(cells)]
        known = set(map(self.label_key, values))
        for cell in dict.fromkeys(cells):
            if self.label_key(cell) not in known:
                hint = expected_one_of(cell, values)
                raise InputError(f"column '{name}': unknown category '{cell}'; {hint}")
        return self.numbered(cells, values)

    def _new_numbers(self, name: str, cells: list[str]) -> list[float]:
        for cell in dict.fromkeys(cells):
            usable = self.impute if self.is_gap(cell) else math.isfinite(identity(cell)[0])
            if not usable:
                raise InputError(f"column '{name}': expected a number, found '{cell}'")
        return [math.nan if self.is_gap(cell) else identity(cell)[0] for cell in cells]

    def _gaps(self) -> set[tuple[float, str]]:
        return {identity(str(value)) for value in self.missing_values}

    def _categories(self, cells: list[str]) -> list[str]:
        """Where gaps are expected, they are one category however they are written."""
        gaps = set(filter(self.is_gap, set(cells))) if self.impute or self.missing_values else ()
        return ["" if cell in gaps else cell for cell in cells]

    def _features(self, table: Table) -> Features:
        taken = self.taken(table)
        named = [column for column, name in enumerate(table.names) if name and column not in taken]
        chosen = named if self.features is None else [table.column(name) for name in self.features]
        ignored = set(map(table.column, self.ignore))
        categorical = set(map(table.column, self.categorical))
        if self.subject_column:  # so that naming it is enough, wherever else it is listed
            ignored.add(table.column(self.subject_column))
        if (taken - ignored).intersection(chosen):
            raise InputError(f"{table.path}: the label, environment and split cannot be among the features")
        features: Features = {column: [] for column in chosen if column not in ignored}
        for column in sorted(categorical & features.keys()):
            features[column] = distinct(self._categories(table.cells(column)), self.label_key)
            if len(features[column]) > MAX_CATEGORIES:
                raise InputError(
                    f"{table.path}, column '{table.names[column]}': {len(features[column]):,} categories; "
                    f"the limit is {MAX_CATEGORIES:,}. {_IF_TEXT}"
                )
        if not features:
            raise InputError(f"{table.path}: expected at least one column of features")
        if table.length * _width(features) > MAX_INPUTS:
            raise InputError(
                f"{table.path}: {table.length:,} rows of {_width(features):,} inputs, with one for each "
                f"category, pass the limit of {MAX_INPUTS:,} values. Merge rare categories, or `ignore` "
                "a column"
            )
        return features


def _is_text(values: list[str]) -> bool:
    return any(math.isinf(identity(value)[0]) for value in values if value)


def _width(features: Features) -> int:
    return sum(len(values) or 1 for values in features.values())


def _expanded(x: np.ndarray, features: Features) -> np.ndarray:
    """Replaces each categorical column of x by one input for each category."""
    columns = zip(x.T[..., None], features.values(), strict=True)
    return np.hstack(
        [own == np.arange(len(values)) if values else own for own, values in columns], dtype=float
    )
