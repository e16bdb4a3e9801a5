"""Delimited text as spreadsheets save it: finds the separator, the header and the rows, with line numbers.

Titles above the header, empty rows and columns, repeated headers and space around cells are dropped. What the
columns mean is the caller's business.
"""

import csv
import gzip
import io
import math
import re
import unicodedata
import zlib
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from pathlib import Path
from statistics import mode
from typing import NamedTuple

from study.errors import InputError, expected_one_of

SEPARATORS = "\t;|,"
"""In order of preference: a comma that splits as well as another separator is a decimal comma."""

MAX_BYTES = 100_000_000
"""Bytes of a CSV file, unpacked."""
MAX_ROWS = 5_000_000
"""Rows of a CSV file of data."""
_SAMPLE_ROWS = 200
_NUMBER = re.compile(r"[+-]?(\d+([.,]\d*)?|[.,]\d+)([eE][+-]?\d+)?")
_THOUSANDS = re.compile(r"[+-]?[1-9]\d{0,2},\d{3}")
_RULE = re.compile(r"\s*:?[-=]{3,}:?\s*")


class Row(NamedTuple):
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
        """The index of the column with this name, or else with one that `name_key` takes for it."""
        names = self.header.cells
        found = [index for index, cell in enumerate(names) if cell == name]
        found = found or [index for index, cell in enumerate(names) if name_key(cell) == name_key(name)]
        if len(found) > 1:
            self.check_names()
        return found[0] if found else None

    def check_names(self) -> None:
        for name, count in Counter(name_key(cell) for cell in self.header.cells if cell).items():
            if count > 1:
                raise InputError(
                    f"{self.path}, line {self.header.line}: {count} columns are named '{name}'; rename one"
                )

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
    return fold(re.sub(r"_|(?<=\w)-(?=[^\W\d])", " ", unicodedata.normalize("NFC", name)))


def is_number(cell: str) -> bool:
    """Whether a cell is written as a number, with either decimal mark and perhaps a percent sign."""
    return _NUMBER.fullmatch(_bare(cell.removesuffix("%"))) is not None


def read_table(
    path: Path,
    *,
    expect: Sequence[str] = (),
    keep: Callable[[Table], Iterable[int]] | None = None,
    max_bytes: int = MAX_BYTES,
    max_rows: int = MAX_ROWS,
) -> Table:
    """Read a UTF-8 file separated by commas, semicolons, tabs or bars. One named .gz is unpacked.

    `expect` names columns that the header probably has. They tell it from a title that is as wide.
    `keep` is shown the header and picks the columns to read. The others then take no memory, and a name
    may be there twice unless it is looked up.
    """
    try:
        with gzip.open(path) if path.suffix.lower() == ".gz" else path.open("rb") as file:
            content = file.read(max_bytes + 1)
        if len(content) > max_bytes:
            raise InputError(f"{path}: larger than the limit of {max_bytes / 1e6:g} MB")
        separator, header = _find_layout(path, content, expect)
        everything = range(len(header.cells))
        columns = sorted({*keep(Table(path, separator, header, ()))}) if keep else everything
        rows = _body(path, content, separator, header, columns)
        body = list(islice(rows, min(max_rows, max_bytes // len(columns)) + 1))
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise InputError(f"{path}: cannot be unpacked: {error}") from None
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise InputError(f"{path}: not UTF-8 text; in a spreadsheet, save it as 'CSV UTF-8'") from None
    if len(body) > max_rows or len(body) * len(columns) > max_bytes:
        raise InputError(f"{path}: more than the limit of {max_rows:,} rows or {max_bytes:,} cells")
    if not body:
        raise InputError(f"{path}: no rows below the header on line {header.line}")
    header = Row(header.line, tuple(header.cells[index] for index in columns))
    used = [i for i, name in enumerate(header.cells) if name or any(row.cells[i] for row in body)]
    if len(used) < len(columns):
        header, *body = (Row(line, tuple(cells[i] for i in used)) for line, cells in (header, *body))
    table = Table(path, separator, header, tuple(body))
    if not keep:
        table.check_names()
    return table


def _split(path: Path, content: bytes, separator: str) -> Iterator[tuple[int, list[str]]]:
    """The rows that hold something, each with its line and without its trailing empty cells."""
    text = io.TextIOWrapper(io.BytesIO(content), encoding="utf-8-sig")
    reader = csv.reader(text, delimiter=separator, skipinitialspace=True)
    line = 1
    try:
        for cells in reader:
            while cells and not cells[-1].strip():
                cells.pop()
            if cells and not (cells[-1][-1] in "-=: " and all(map(_RULE.fullmatch, filter(None, cells)))):
                yield line, cells
            line = reader.line_num + 1
    except csv.Error as error:
        raise InputError(f"{path}, line {line}: {error}; is a quotation mark left open?") from None


def _body(path: Path, content: bytes, separator: str, header: Row, columns: Sequence[int]) -> Iterator[Row]:
    width, names = len(header.cells), tuple(header.cells[index] for index in columns)
    for line, cells in _split(path, content, separator):
        if line <= header.line:
            continue
        if len(cells) > width:
            hint = "; if it has decimal commas, separate the columns with semicolons" * (separator == ",")
            raise InputError(
                f"{path}, line {line}: {len(cells)} cells, but the header on line {header.line} "
                f"names {width}{hint}"
            )
        cells += [""] * (width - len(cells))
        if (kept := tuple([cells[index].strip() for index in columns])) != names:
            yield Row(line, kept)


def _find_layout(path: Path, content: bytes, expect: Sequence[str]) -> tuple[str, Row]:
    """The separator that splits most of the first rows into a header and rows below it, and that header."""
    declared = re.match(rb'(?:\xef\xbb\xbf)?"?sep=([\t -~])"?[\r\n]', content)  # Excel's own first line
    layouts = []
    for separator in declared[1].decode() if declared else SEPARATORS:
        rows = []
        with suppress(InputError):  # a wrong separator may leave a quotation open
            for line, cells in islice(_split(path, content, separator), bool(declared), _SAMPLE_ROWS):
                rows.append(Row(line, tuple(map(str.strip, cells))))
        if rows:
            table = rows[_find_header(rows, expect) :]
            share = sum(len(row.cells) > 1 for row in table) / len(rows) * (len(table[0].cells) > 1)
            layouts.append((share, separator, table[0]))
    if not layouts:
        raise InputError(f"{path}: the file is empty; expected a header and a row of values below it")
    return max(layouts, key=lambda layout: layout[0])[1:]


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


def _bare(text: str) -> str:
    """Without the typeset minus, and the apostrophe that makes a spreadsheet keep a number as text."""
    return text.strip().removeprefix("'").replace("−", "-")
