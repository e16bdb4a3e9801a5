"""The rows of a user's data: a table, or the arrays of an .npz file."""

from functools import lru_cache
from pathlib import Path

import numpy as np

from study.data.io.archives import unpacked
from study.data.io.table_files import read_table
from study.data.io.tables import Format, Sheet, Table
from study.errors import InputError


@lru_cache(maxsize=1)
def delimited(stamp: tuple[str, int, int], expect: tuple[str, ...], said: Format | None = None) -> Table:
    table = read_table(Path(stamp[0]), said or Format(), expect)
    table.check_names()
    return table


class Arrays(Sheet):
    """`inputs` is [n, features] or [n, channels, height, width], and stays on the disk."""

    def __init__(self, path: Path, inputs: str | None) -> None:
        if path.suffix.lower() != ".npz" or not path.is_file():
            raise InputError(
                f"{path}: expected an .npz file, as numpy.savez writes it. The data set `table` reads "
                "MATLAB, Excel, ARFF, Parquet, JSON and CSV files"
            )
        self.path, self.files = path, sorted(unpacked(path).glob("*.npy"))
        self.names = [file.stem for file in self.files]
        x = self._array(self.chosen("input_column", inputs, ("x", "inputs", "images", "features")))
        if x.ndim not in (2, 3, 4) or x.dtype.kind not in "buif" or not x.size:
            raise InputError(
                f"{path}: expected inputs of numbers with 2 to 4 axes; found {x.dtype} {x.shape}"
            )
        self.inputs, self.length = channels_first(x), len(x)
        self._columns: dict[int, np.ndarray] = {}

    def cells(self, column: int, rows: np.ndarray | None = None) -> list[str]:
        values = self._values(column)
        return (values if rows is None else values[rows]).astype(str).tolist()

    def place(self, row: int, column: int) -> str:
        return f"row {row} of '{self.names[column]}'"

    def number(self, cell: str, row: int, column: int, advice: str) -> float:
        values = self._values(column)
        if values.dtype.kind not in "buif":
            raise InputError(f"{self.where(row, column)}: expected a number, found '{cell}'. {advice}")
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
