"""Reads a table from text, a workbook, Parquet, JSON, ARFF or MATLAB, by the ending of the file's name.

To add a format, give `FORMATS` its ending and a function from the file's bytes to a data frame.
In text and workbooks, titles above the header, empty rows and columns, and repeated headers are dropped.
"""

import codecs
import csv
import gzip
import io
import json
import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import islice
from pathlib import Path
from statistics import mode
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.io import arff, loadmat

from study.data.io.tables import Format, Table, is_number, name_key
from study.errors import InputError

SEPARATORS = "\t;|,"  # in order of preference: a comma that splits as well as another is a decimal comma
WORKBOOKS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
MAX_BYTES = 100_000_000
"""Bytes of a table of data, unpacked."""
MAX_ROWS = 5_000_000
"""Rows of a table of data."""
_SAMPLE_ROWS = 200


def read_table(
    path: Path, said: Format, expect: Sequence[str] = (), max_bytes: int = MAX_BYTES, max_rows: int = MAX_ROWS
) -> Table:
    """Reads any table. `expect` names likely columns, which tell the header from an equally wide title."""
    ending = Path(path.name.lower().removesuffix(".gz")).suffix
    name = "a workbook" if ending in WORKBOOKS else "text"
    try:
        with gzip.open(path) if path.suffix.lower() == ".gz" else path.open("rb") as file:
            content = file.read(max_bytes + 1)
        if len(content) > max_bytes:
            raise InputError(f"{path}: larger than the limit of {max_bytes / 1e6:g} MB")
        if ending in FORMATS:
            name, read = FORMATS[ending]
            table = from_frame(read(content), path)
        elif ending in WORKBOOKS:
            table = _worksheet(path, content, said, expect)
        else:
            table = _text(path, content.removeprefix(codecs.BOM_UTF8), expect, max_bytes, max_rows)
    except InputError:
        raise
    except UnicodeDecodeError:
        raise InputError(f"{path}: not UTF-8 text; in a spreadsheet, save it as 'CSV UTF-8'") from None
    except Exception as error:  # each library has its own kinds
        raise InputError(f"{path}: cannot be read as {name}: {str(error).strip()}") from None
    if not 0 < table.length <= max_rows:
        raise InputError(f"{path}: expected 1 to {max_rows:,} rows below the header, not {table.length:,}")
    return replace(table, format=said)


def from_frame(frame: pd.DataFrame, path: Path) -> Table:
    """Makes a table of a data frame, whose index becomes the first columns unless it only counts rows."""
    frame = frame.set_axis([str(name).strip() for name in frame.columns], axis=1)
    if any(frame.index.names) or not frame.index.equals(pd.RangeIndex(len(frame))):
        frame = frame.reset_index(names=[name or "" for name in frame.index.names], allow_duplicates=True)
    return Table(path, [*map(str, frame.columns)], _as_text(frame.reset_index(drop=True)))


def _as_text(frame: pd.DataFrame) -> pd.DataFrame:
    """Turns every cell into text, and numbers the rows from 1 and the columns from 0."""
    columns = (cells.astype("string").fillna("").str.strip() for _, cells in frame.items())
    return pd.DataFrame(dict(enumerate(columns))).set_axis(frame.index + 1)


def _json(content: bytes) -> pd.DataFrame:
    read = json.loads(content)
    if isinstance(read, list):
        return pd.json_normalize(read)
    return pd.DataFrame(read["data"], columns=read.get("columns")) if "data" in read else pd.DataFrame(read)


def _json_lines(content: bytes) -> pd.DataFrame:
    return pd.json_normalize([json.loads(line) for line in content.splitlines() if line])


def _arff(content: bytes) -> pd.DataFrame:
    rows, _ = arff.loadarff(io.StringIO(content.decode()))
    return pd.DataFrame(rows)


def _matlab(content: bytes) -> pd.DataFrame:
    """A matrix x gives the columns x1, x2 and so on."""
    columns = {}
    for name, values in loadmat(io.BytesIO(content), squeeze_me=True).items():
        if np.ndim(values) == 1 and not name.startswith("__"):
            columns[name] = values
        elif np.ndim(values) > 1:
            columns |= {f"{name}{number}": own for number, own in enumerate(values.T, 1)}
    return pd.DataFrame(columns)


class FileFormat(NamedTuple):
    name: str  # it completes the message "cannot be read as ..."
    read: Callable[[bytes], pd.DataFrame]


FORMATS = {
    ".parquet": FileFormat("Parquet", lambda content: pd.read_parquet(io.BytesIO(content))),
    ".json": FileFormat("JSON with a record a row, or a list a column", _json),
    ".jsonl": FileFormat("JSON lines", _json_lines),
    ".arff": FileFormat("ARFF", _arff),
    ".mat": FileFormat("a MATLAB file of version 7 or earlier, whose variables are equally long", _matlab),
}


def _worksheet(path: Path, content: bytes, said: Format, expect: Sequence[str]) -> Table:
    options = {"header": None, "engine": "calamine", "dtype": object, "na_filter": False}
    book = pd.read_excel(io.BytesIO(content), sheet_name=None, **options)
    filled = [name for name, cells in book.items() if cells.size]
    wanted = [name for name in filled if not said.worksheet or name_key(name) == name_key(said.worksheet)]
    if len(wanted) != 1:
        way = f"name one by `worksheet:` in a protocol, or --worksheet. It has {', '.join(filled)}"
        raise InputError(f"{path}: {len(filled)} worksheets have cells; {way}")
    table = _below_header(path, _as_text(book[wanted[0]]), expect)
    return replace(table, captions=[*wanted, *table.captions])


def _text(path: Path, content: bytes, expect: Sequence[str], max_cells: int, max_rows: int) -> Table:
    declared = re.match(rb'"?sep=([\t -~])"?(?=[\r\n])', content)  # Excel's own first line
    content = content[declared.end() :] if declared else content
    samples = {each: _sample(content, each) for each in (declared[1].decode() if declared else SEPARATORS)}
    separator = max(samples, key=lambda each: _share_split(samples[each], expect))
    width = max(map(len, samples[separator]), default=0) + 1
    lines = content.count(b"\n")
    if lines > 2 * max_rows or lines * (width - 1) > max_cells:
        raise InputError(f"{path}: more than the limit of {max_rows:,} rows or {max_cells:,} cells")
    # A first line of our own makes every row as wide as the widest, and leaves room for one cell too many.
    padded = io.BytesIO(separator.join(map(str, range(width))).encode() + b"\n" + content)
    options = {"dtype": str, "na_filter": False, "skip_blank_lines": False, "skipinitialspace": True}
    grid = pd.concat(map(_as_text, pd.read_csv(padded, sep=separator, chunksize=50_000, **options)))
    if b'"' in content:  # a quoted cell may span lines
        breaks = grid.apply(lambda cells: cells.str.count("\n")).sum(axis=1)
        grid.index += (breaks.cumsum() - breaks).to_numpy(int)
    # Rules, such as the one below the header of a Markdown table, are dropped.
    rule = r"(:?[-=]+:?)?" if separator == "|" else r"(:?[-=]{3,}:?)?"
    grid = grid[~np.all([cells.str.fullmatch(rule) for _, cells in grid.items()], axis=0)]
    if width == 2:  # one column, which may hold lines such as `photo/dog/1.jpg 0`
        listed = grid[0].str.extract(r"^((?:([^/\\]*)[/\\])?.*\.\w+)\s+(\d+)$")
        if len(listed) and listed[0].notna().all():
            return Table(path, ("path", "domain", "label"), listed.fillna(""), unit="line")
    latex = re.search(rb"\\begin\{(tabular|table)|\\(toprule|hline)", content[:10_000])
    if latex or (grid[0].str.contains(r"\w").any() and not _share_split(samples[separator], expect)):
        kind = "a LaTeX table" if latex else "one column only, as in a printed table"
        raise InputError(f"{path}: this is {kind}; separate its columns with commas, semicolons or tabs")
    return _below_header(path, grid, expect, separator)


def _sample(content: bytes, separator: str) -> list[list[str]]:
    """The first rows that hold something."""
    text = io.TextIOWrapper(io.BytesIO(content), encoding="utf-8")
    rows = []
    reader = csv.reader(text, delimiter=separator, skipinitialspace=True)
    with suppress(csv.Error):  # a wrong separator may leave a quotation open
        for cells in islice(filter(None, reader), _SAMPLE_ROWS):
            rows.append([cell.strip() for cell in cells])
    return rows


def _share_split(sample: list[list[str]], expect: Sequence[str]) -> float:
    """The share of the rows that have several cells, from a header that has several."""
    rows = [cells for cells in sample if any(cells)]
    split = [any(cells[1:]) for cells in rows[_find_header(rows, expect) :]] if rows else [False]
    return sum(split) / len(rows) if split[0] else 0.0


def _below_header(path: Path, grid: pd.DataFrame, expect: Sequence[str], separator: str = "") -> Table:
    grid = grid[grid.ne("").any(axis=1)]
    unit = "line" if separator else "row"
    if grid.empty:
        raise InputError(f"{path}: the file is empty; expected a header and a row of values below it")
    header = grid.iloc[_find_header(grid[:_SAMPLE_ROWS].to_numpy().tolist(), expect)]
    body = grid[(grid.index > header.name) & grid.ne(header).any(axis=1)]
    width = np.flatnonzero(header != "")[-1] + 1
    filled = body.ne("")
    too_wide = body.index[filled.iloc[:, width:].any(axis=1)]
    if len(too_wide):
        hint = "; if it has decimal commas, separate the columns with semicolons" if separator == "," else ""
        raise InputError(f"{path}, {unit} {too_wide[0]}: more cells than the header's {width}{hint}")
    used = (header != "") | filled.any()
    above = grid[grid.index < header.name].to_numpy().ravel()
    return Table(path, [*header[used]], body.loc[:, used], Format(), separator, unit, [*filter(None, above)])


def _find_header(rows: Sequence[Sequence[str]], expect: Sequence[str]) -> int:
    """The fullest row above the first row of data: the one with the expected names, else the first."""
    filled = [sum(map(bool, cells)) for cells in rows]
    # The lower half is data even under a long title.
    usual = mode(sorted(filled[len(rows) // 2 :], reverse=True))
    wanted = {name_key(name) for name in expect if name}
    best, best_rank = 0, (0, False, 0)
    for index, cells in enumerate(rows):
        numbers = sum(map(is_number, cells))
        # Some names may be numbers, so only a row of nothing else ends the search for a wider header.
        enough = 2 if numbers == filled[index] else max(2, usual - 1)
        if numbers and filled[index] >= usual and best_rank[0] >= enough:
            break
        named = not wanted.isdisjoint(map(name_key, cells))
        # An index column has no name, and still counts.
        width = filled[index] if cells[0] else filled[index] + 1
        rank = (min(width, usual), named, filled[index] > 1)
        if rank > best_rank:
            best, best_rank = index, rank
    return best
