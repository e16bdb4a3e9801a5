"""Delimited text as spreadsheets save it: finds the separator, the header and the rows, with line numbers.

Titles above the header, empty rows and columns, repeated headers and space around cells are dropped. What the
columns mean is the caller's business.
"""

import csv
import io
import math
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from pathlib import Path
from statistics import mode

from study.errors import InputError, expected_one_of

SEPARATORS = "\t;|,"
"""In order of preference: a comma that splits as well as another separator is a decimal comma."""

MAX_BYTES = 100_000_000
MAX_ROWS = 5_000_000
_SAMPLE_ROWS = 200
_NUMBER = re.compile(r"[+-]?(\d+([.,]\d*)?|[.,]\d+)([eE][+-]?\d+)?")
_THOUSANDS = re.compile(r"[+-]?[1-9]\d{0,2},\d{3}")
_RULE = re.compile(r":?[-=]{3,}:?")


@dataclass(frozen=True)
class Row:
    line: int
    """Where the row starts in the file, from 1."""
    cells: tuple[str, ...]


@dataclass(frozen=True)
class Table:
    """Every row has as many cells as the header. A column with values but no name has the name ''."""

    path: Path
    separator: str
    header: Row
    rows: tuple[Row, ...]

    def find(self, name: str) -> int | None:
        """The index of the column with this name, as `name_key` compares them."""
        names = [name_key(cell) for cell in self.header.cells]
        return names.index(name_key(name)) if name_key(name) in names else None

    def column(self, name: str) -> int:
        """As `find`, for a column that must be there."""
        index = self.find(name)
        if index is None:
            known = expected_one_of(name, filter(None, self.header.cells))
            raise InputError(f"{self.path}, line {self.header.line}: no column '{name}'; {known}")
        return index

    def where(self, row: Row, column: int) -> str:
        """A cell's place, to start a message with."""
        name = self.header.cells[column]
        return f"{self.path}, line {row.line}, column {repr(name) if name else column + 1}"

    def number(self, row: Row, column: int, *, unit: str = "") -> float:
        """The finite number in a cell, with a decimal point or comma, and perhaps followed by `unit`."""
        cell = row.cells[column]
        text = _bare(cell.removesuffix(unit))
        if not cell:
            raise InputError(f"{self.where(row, column)}: the cell is empty; expected a number")
        if not _NUMBER.fullmatch(text) or not math.isfinite(value := float(text.replace(",", "."))):
            raise InputError(f"{self.where(row, column)}: expected a number, found {cell[:40]!r}")
        if _THOUSANDS.fullmatch(text) and not self._has_decimal_commas:
            raise InputError(
                f"{self.where(row, column)}: {cell!r} could be {value} or {text.replace(',', '')}; "
                "save the table with decimal points and no thousands separators"
            )
        if _THOUSANDS.fullmatch(text.replace(".", ",")) and "." in text and "," in self._decimal_marks:
            raise InputError(
                f"{self.where(row, column)}: {cell!r} could be {value} or {text.replace('.', '')}, since "
                "other cells have decimal commas; use one decimal mark and no thousands separators"
            )
        return value

    @cached_property
    def _decimal_marks(self) -> set[str]:
        """The marks in those numbers that cannot be read as thousands."""
        texts = (_bare(cell.removesuffix("%")) for row in self.rows for cell in row.cells)
        sure = (t for t in texts if _NUMBER.fullmatch(t) and not _THOUSANDS.fullmatch(t.replace(".", ",")))
        return {mark for text in sure for mark in ".," if mark in text}

    @property
    def _has_decimal_commas(self) -> bool:
        # Spreadsheets separate with semicolons where the comma is taken as the decimal mark.
        return self._decimal_marks == {","} or (self.separator == ";" and not self._decimal_marks)


def fold(name: str) -> str:
    """Text without letter case, and with runs of space as one."""
    return " ".join(name.split()).casefold()


def name_key(name: str) -> str:
    """For comparing: 'A3 In', 'a3-in' and 'a3_in' are one name, but '1e-3' keeps its sign."""
    return fold(re.sub(r"_|(?<=\w)-(?=[^\W\d])", " ", name))


def is_number(cell: str) -> bool:
    """Whether a cell is written as a number, with either decimal mark and perhaps a percent sign."""
    return _NUMBER.fullmatch(_bare(cell.removesuffix("%"))) is not None


def read_table(
    path: Path, *, expect: Sequence[str] = (), max_bytes: int = MAX_BYTES, max_rows: int = MAX_ROWS
) -> Table:
    """Read a UTF-8 file separated by commas, semicolons, tabs or bars.

    `expect` names columns that the header probably has. They tell it from a title that is as wide.
    """
    text = _read_text(path, max_bytes)
    declared = re.match(r'"?sep=(.)"?\n', text)  # Excel's own first line
    separators = declared[1] if declared else SEPARATORS
    separator = max(separators, key=lambda candidate: _fit(text, candidate, expect))
    rows = list(islice(_split(text, separator, path), 1 if declared else 0, max_rows + _SAMPLE_ROWS + 2))
    if not rows:
        raise InputError(f"{path}: the file is empty; expected a header and a row of values below it")
    header, *body = rows[_find_header(rows[:_SAMPLE_ROWS], expect) :]
    if len(body) > max_rows:
        raise InputError(f"{path}: more than the limit of {max_rows:,} rows")
    body = [row for row in body if row.cells != header.cells]
    if not body:
        raise InputError(f"{path}: no rows below the header on line {header.line}")
    _check_shape(path, separator, header, body)
    used = sorted({index for row in (header, *body) for index, cell in enumerate(row.cells) if cell})
    if len(used) * len(body) > max_bytes:
        raise InputError(
            f"{path}: {len(body):,} rows of {len(used):,} columns; the limit is {max_bytes:,} cells"
        )
    header, *body = (
        Row(row.line, tuple(row.cells[index] if index < len(row.cells) else "" for index in used))
        for row in (header, *body)
    )
    return Table(path, separator, header, tuple(body))


def _read_text(path: Path, max_bytes: int) -> str:
    try:
        with path.open(encoding="utf-8-sig") as file:
            text = file.read(max_bytes + 1)
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise InputError(f"{path}: not UTF-8 text; in a spreadsheet, save it as 'CSV UTF-8'") from None
    if len(text) > max_bytes:
        raise InputError(f"{path}: larger than the limit of {max_bytes / 1e6:g} MB")
    return text


def _split(text: str, separator: str, path: Path | None = None) -> Iterator[Row]:
    """The rows that hold something, each without its trailing empty cells."""
    reader = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True)
    line = 1
    try:
        for raw in reader:
            cells = [cell.strip() for cell in raw]
            while cells and not cells[-1]:
                cells.pop()
            if not all(_RULE.fullmatch(cell) for cell in cells if cell):
                yield Row(line, tuple(cells))
            line = reader.line_num + 1
    except csv.Error as error:
        if path:  # while separators are only being tried, the rows so far will do
            raise InputError(f"{path}, line {line}: {error}; is a quotation mark left open?") from None


def _fit(text: str, separator: str, expect: Sequence[str]) -> float:
    """The share of rows that this separator turns into a header and the split rows below it."""
    rows = list(islice(_split(text, separator), _SAMPLE_ROWS))
    if not rows:
        return 0.0
    header, *body = rows[_find_header(rows, expect) :]
    if len(header.cells) < 2:
        return 0.0
    return (1 + sum(len(row.cells) > 1 for row in body)) / len(rows)


def _find_header(rows: Sequence[Row], expect: Sequence[str]) -> int:
    """The fullest row above the first row of data: the one with the expected names, else the first."""
    filled = [sum(map(bool, row.cells)) for row in rows]
    # The lower half is data even under a long title.
    usual = mode(sorted(filled[len(rows) // 2 :], reverse=True))
    wanted = {name_key(name) for name in expect}
    best, best_rank = 0, (0, False, 0)
    for index, row in enumerate(rows):
        numbers = sum(map(is_number, row.cells))
        # Some names may be numbers, so only a row of nothing else ends the search for a wider header.
        enough = 2 if numbers == filled[index] else max(2, usual - 1)
        if numbers and filled[index] >= usual and best_rank[0] >= enough:
            break
        named = not wanted.isdisjoint(map(name_key, row.cells))
        # An index column has no name, and still counts.
        rank = (min(filled[index] + (not row.cells[0]), usual), named, filled[index] > 1)
        if rank > best_rank:
            best, best_rank = index, rank
    return best


def _check_shape(path: Path, separator: str, header: Row, body: Sequence[Row]) -> None:
    for name, count in Counter(name_key(cell) for cell in header.cells if cell).items():
        if count > 1:
            raise InputError(f"{path}, line {header.line}: {count} columns are named '{name}'; rename one")
    for row in body:
        if len(row.cells) > len(header.cells):
            hint = "; if it has decimal commas, separate the columns with semicolons" * (separator == ",")
            raise InputError(
                f"{path}, line {row.line}: {len(row.cells)} cells, but the header on line {header.line} "
                f"names {len(header.cells)}{hint}"
            )


def _bare(text: str) -> str:
    """Without the typeset minus, and the apostrophe that makes a spreadsheet keep a number as text."""
    return text.strip().removeprefix("'").replace("−", "-")
