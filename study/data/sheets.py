"""Named columns with a cell for each row: those of a delimited file, or the arrays of an .npz file."""

import math
from collections.abc import Callable, Sequence
from functools import lru_cache
from pathlib import Path

import numpy as np

from study.data.io.archives import unpacked
from study.data.io.tables import fold, is_number, read_table
from study.errors import InputError, expected_one_of


class Sheet:
    """Rows and columns are known by their numbers, from 0."""

    path: Path
    names: Sequence[str]
    length: int

    def column(self, name: str) -> int:
        raise NotImplementedError

    def cells(self, column: int, rows: np.ndarray | None = None) -> list[str]:
        raise NotImplementedError

    def place(self, row: int, column: int) -> str:
        """Within the file."""
        raise NotImplementedError

    def number(self, row: int, column: int, advice: str) -> float:
        """A finite one. `advice` ends the message if the cell is text."""
        raise NotImplementedError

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
        """[n], with NaN for a gap."""
        cells, read = self.cells(column, rows), dict[str, float]()
        for row, cell in zip(rows.tolist(), cells, strict=True):
            if cell not in read:
                read[cell] = math.nan if is_gap(cell) else self.number(row, column, advice)
        return np.array([read[cell] for cell in cells])

    def chosen(self, option: str, given: str | None, usual: tuple[str, ...], advice: str = "") -> int:
        """The column that an option names, or else the one with a usual name. The first beats the others."""
        if given:
            return self.column(given)
        names = [name for name in self.names if name]
        found = [name for name in names if fold(name) == usual[0]] or [
            name for name in names if fold(name) in usual
        ]
        if len(found) != 1:
            problem = (
                f"{' or '.join(found)} could be meant" if found else f"none is named {' or '.join(usual)}"
            )
            raise InputError(
                f"{self.path}: set `{option}:` to one of {', '.join(names[:30])}; {problem}{advice}"
            )
        return self.column(found[0])


class Delimited(Sheet):
    def __init__(self, path: Path, expect: Sequence[str]) -> None:
        self.path, self.table = path, read_table(path, expect=expect)
        self.names, self.length = self.table.header.cells, len(self.table.rows)

    def column(self, name: str) -> int:
        return self.table.column(name)

    def cells(self, column: int, rows: np.ndarray | None = None) -> list[str]:
        every = self.table.rows
        return [
            row.cells[column] for row in (every if rows is None else map(every.__getitem__, rows.tolist()))
        ]

    def place(self, row: int, column: int) -> str:
        return self.table.where(self.table.rows[row], column).removeprefix(f"{self.path}, ")

    def number(self, row: int, column: int, advice: str) -> float:
        if not is_number(cell := self.table.rows[row].cells[column]):
            raise InputError(f"{self.where(row, column)}: expected a number, found {cell[:40]!r}. {advice}")
        return self.table.number(self.table.rows[row], column)


@lru_cache(maxsize=1)
def delimited(stamp: tuple[str, int, int], expect: tuple[str, ...]) -> Delimited:
    return Delimited(Path(stamp[0]), expect)


class Arrays(Sheet):
    """`inputs` is [n, features] or [n, channels, height, width], and stays on the disk."""

    def __init__(self, path: Path, inputs: str | None) -> None:
        if path.suffix.lower() != ".npz" or not path.is_file():
            raise InputError(f"{path}: expected an .npz file, as numpy.savez writes it")
        self.path, self.files = path, sorted(unpacked(path).glob("*.npy"))
        self.names = [file.stem for file in self.files]
        x = self._array(self.chosen("input_column", inputs, ("x", "inputs", "images", "features")))
        if x.ndim not in (2, 3, 4) or x.dtype.kind not in "buif" or not x.size:
            raise InputError(
                f"{path}: expected inputs of numbers with 2 to 4 axes; found {x.dtype} {x.shape}"
            )
        self.inputs, self.length = channels_first(x), len(x)
        self._columns: dict[int, np.ndarray] = {}

    def column(self, name: str) -> int:
        folded = [fold(each) for each in self.names]
        if fold(name) not in folded:
            raise InputError(f"{self.path}: no array '{name}'; {expected_one_of(name, self.names)}")
        return self.names.index(name) if name in self.names else folded.index(fold(name))

    def cells(self, column: int, rows: np.ndarray | None = None) -> list[str]:
        values = self._values(column)
        return (values if rows is None else values[rows]).astype(str).tolist()

    def place(self, row: int, column: int) -> str:
        return f"row {row} of '{self.names[column]}'"

    def number(self, row: int, column: int, advice: str) -> float:
        values = self._values(column)
        if values.dtype.kind not in "buif":
            raise InputError(f"{self.where(row, column)}: expected a number, found '{values[row]}'. {advice}")
        return float(values[row])

    def _values(self, column: int) -> np.ndarray:
        if column not in self._columns:
            values, name = self._array(column), self.names[column]
            if values.shape not in ((self.length,), (self.length, 1)):
                raise InputError(
                    f"{self.path}: expected one '{name}' for each of {self.length:,} rows; "
                    f"found {values.shape}"
                )
            if values.dtype.kind == "f" and not np.isfinite(values).all():
                raise InputError(f"{self.where(int(np.isfinite(values).argmin()), column)}: it is not finite")
            self._columns[column] = values.ravel()
        return self._columns[column]

    def _array(self, column: int) -> np.ndarray:
        try:
            return np.asarray(np.load(self.files[column], mmap_mode="r"))
        except (ValueError, EOFError) as error:
            raise InputError(
                f"{self.path}: cannot read '{self.names[column]}' ({error}); expected numbers or str"
            ) from None


def channels_first(x: np.ndarray) -> np.ndarray:
    if x.ndim == 3:
        return x[:, None]
    return x.transpose(0, 3, 1, 2) if x.ndim == 4 and x.shape[3] <= 4 < x.shape[1] else x
