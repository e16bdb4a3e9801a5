"""Named columns with a cell for each row, and the numbers in them."""

import math
import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Self

import numpy as np

from study.errors import InputError, expected_one_of

if TYPE_CHECKING:
    import pandas as pd

_NUMBER = re.compile(r"[+-]?(\d+([.,]\d*)?|[.,]\d+)([eE][+-]?\d+)?")
_THOUSANDS = re.compile(r"[+-]?[1-9]\d{0,2}([.,])\d{3}")
_GROUPED = re.compile(r"[+-]?[1-9]\d{0,2}([.,'’\s])\d{3}(\1\d{3})*([.,]\d*)?")


@dataclass(frozen=True)
class Format:
    """What the user has said of a file."""

    worksheet: str | None = None
    decimal: str | None = None


@dataclass(eq=False)
class Table:
    """Rows and columns are known by their numbers, from 0. A column with no name has the name ''."""

    path: Path
    names: Sequence[str]
    frame: "pd.DataFrame"  # of text. Its index numbers the rows as their user would
    format: Format = Format()
    separator: str = ""  # empty for a file that is not text
    unit: str = "row"  # what the index counts
    captions: Sequence[str] = ()  # the words above its header

    def __post_init__(self) -> None:
        self.length = len(self.frame)

    def take(self, rows: Sequence[int] | np.ndarray) -> Self:
        return replace(self, frame=self.frame.iloc[rows])

    def find(self, name: str) -> int | None:
        """The column with this name, or else with one that `name_key` takes for it."""
        found = [index for index, own in enumerate(self.names) if own == name]
        found = found or [index for index, own in enumerate(self.names) if name_key(own) == name_key(name)]
        if len(found) > 1:
            self.check_names()
        return found[0] if found else None

    def column(self, name: str) -> int:
        """Finds a column by its name, and refuses a table that lacks it."""
        if (index := self.find(name)) is None:
            known = expected_one_of(name, filter(None, self.names))
            raise InputError(f"{self.path}: no column '{name}'; {known}")
        return index

    def check_names(self) -> None:
        for name, count in Counter(name_key(name) for name in self.names if name).items():
            if count > 1:
                raise InputError(f"{self.path}: {count} columns are named '{name}'. Use one row of names")

    def where(self, row: int, column: int) -> str:
        return f"{self.path}, {self.place(row, column)}"

    def filled(self, column: int, rows: np.ndarray | None = None) -> list[str]:
        cells = self.cells(column, rows)
        if "" in cells:
            row = cells.index("") if rows is None else rows[cells.index("")]
            raise InputError(f"{self.where(row, column)}: the cell is empty")
        return cells

    def numbers(
        self, column: int, rows: np.ndarray, is_gap: Callable[[str], bool], advice: str
    ) -> np.ndarray:
        """Reads some rows of a column as numbers, with NaN for a gap."""
        cells = self.cells(column, rows)
        read = dict[str, float]()
        for row, cell in zip(rows.tolist(), cells, strict=True):
            if cell not in read:
                read[cell] = math.nan if is_gap(cell) else self.number(cell, row, column, advice)
        return np.array([read[cell] for cell in cells])

    def chosen(self, option: str, given: str | None, usual: tuple[str, ...], advice: str = "") -> int:
        """The column that an option names, or else the one with a usual name. The first beats the others."""
        if given:
            return self.column(given)
        names = [name for name in self.names if name]
        found = [name for name in names if fold(name) == usual[0]]
        found = found or [name for name in names if fold(name) in usual]
        if len(found) != 1:
            cause = f"{' or '.join(found)} may be meant" if found else f"none is named {' or '.join(usual)}"
            known = ", ".join(names[:30])
            raise InputError(f"{self.path}: set `{option}:` to one of {known}; {cause}{advice}")
        return self.column(found[0])

    def cells(self, column: int, rows: np.ndarray | None = None) -> list[str]:
        return self.frame.iloc[slice(None) if rows is None else rows, column].tolist()

    def line(self, row: int) -> str:
        return f"{self.unit} {self.frame.index[row]}"

    def place(self, row: int, column: int) -> str:
        name = self.names[column]
        across = "row" if self.unit == "column" else "column"
        return f"{self.line(row)}, {across} {repr(name) if name else column + 1}"

    def number(self, cell: str, row: int, column: int, advice: str) -> float:
        """Reads a cell as a finite number. `advice` ends the message if the cell is text."""
        text = _bare(cell)
        decimal = self.format.decimal
        grouped = _GROUPED.fullmatch(text)
        if decimal and grouped and grouped[1] != decimal:
            text = text.replace(grouped[1], "")
        if not decimal and grouped and self._is_ambiguous(text, column):
            raise InputError(
                f"{self.where(row, column)}: {cell!r} may have a thousands separator. Say whether '.' or ',' "
                "is the decimal mark, by `decimal:` in a protocol, or --decimal"
            )
        value = float(text.replace(",", ".")) if _NUMBER.fullmatch(text) else math.nan
        if not math.isfinite(value):
            raise InputError(f"{self.where(row, column)}: expected a number, found {cell[:40]!r}. {advice}")
        return value

    def _is_ambiguous(self, text: str, column: int) -> bool:
        """Whether nothing in the table tells 1.234 from 1234."""
        if not (thousands := _THOUSANDS.fullmatch(text)):
            return True
        if self._decimal_marks:
            return self._decimal_marks != {thousands[1]}
        # Spreadsheets separate with semicolons where the comma is the decimal mark.
        if thousands[1] == "," and self.separator != ";":
            return True
        # If every number of a column has the mark, the two readings differ only in their unit.
        return bool(self.separator) and column in self._with_whole_numbers

    @cached_property
    def _decimal_marks(self) -> set[str]:
        """The marks in those numbers that cannot be read as thousands."""
        found = set()
        for _, cells in self.frame.items():
            sure = cells[~cells.str.fullmatch(r"['+−-]*[1-9]\d{0,2}[.,]\d{3} ?%?")]
            for mark in ".,":
                if sure.str.fullmatch(rf"['+−-]*\d*[{mark}]\d+([eE][+-]?\d+)? ?%?").any():
                    found.add(mark)
        return found

    @cached_property
    def _with_whole_numbers(self) -> set[int]:
        return {*np.flatnonzero([own.str.fullmatch(r"[+-]?[1-9]\d*").any() for _, own in self.frame.items()])}


def fold(name: str) -> str:
    """Text without letter case, and with runs of space as one."""
    return " ".join(name.split()).casefold()


def name_key(name: str) -> str:
    """A key for comparing names: 'A3 In', 'a3-in' and 'a3_in' are one, but '1e-3' keeps its sign."""
    return fold(re.sub(r"_|(?<=\w)-(?=[^\W\d])", " ", unicodedata.normalize("NFC", name)))


def is_number(cell: str) -> bool:
    """Whether a cell is written as a number, with either decimal mark and perhaps a percent sign."""
    return _NUMBER.fullmatch(_bare(cell.removesuffix("%"))) is not None


def _bare(text: str) -> str:
    """Replaces a typeset minus, and drops the apostrophe by which a spreadsheet keeps a number as text."""
    return text.strip().removeprefix("'").replace("−", "-")
