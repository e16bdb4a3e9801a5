"""The arrays of an .npz file, read as the columns of a table."""

from pathlib import Path

import numpy as np

from study.data.io.tables import Format, Table
from study.errors import InputError
from study.files.archives import unpacked


class Arrays(Table):
    """`inputs` is [n, features] or [n, channels, height, width]. Every array stays on the disk."""

    def __init__(self, path: Path, inputs: str | None) -> None:
        if path.suffix.lower() != ".npz" or not path.is_file():
            raise InputError(f"{path}: expected an .npz file. The data set `table` reads MATLAB and Excel")
        self.files = sorted(unpacked(path).glob("*.npy"))
        self.path = path
        self.names = [file.stem for file in self.files]
        self.format = Format(decimal=".")
        x = self._array(self.chosen("input_column", inputs, ("x", "inputs", "images", "features")))
        if x.ndim not in (2, 3, 4) or x.dtype.kind not in "buif" or not x.size:
            raise InputError(f"{path}: expected inputs of numbers with 2 to 4 axes, not {x.dtype} {x.shape}")
        self.inputs = channels_first(x)
        self.length = len(x)

    def cells(self, column: int, rows: np.ndarray | None = None) -> list[str]:
        values = self._array(column)
        name = self.names[column]
        length = self.length
        if values.shape not in ((length,), (length, 1)):
            raise InputError(
                f"{self.path}: expected one '{name}' for each of {length:,} rows, not {values.shape}"
            )
        if values.dtype.kind == "f":
            values = values.astype(float)
            if not np.isfinite(values).all():
                row = int(np.isfinite(values).argmin())
                raise InputError(f"{self.where(row, column)}: it is not finite")
        return values.ravel()[slice(None) if rows is None else rows].astype(str).tolist()

    def place(self, row: int, column: int) -> str:
        return f"row {row} of '{self.names[column]}'"

    def _array(self, column: int) -> np.ndarray:
        try:
            return np.asarray(np.load(self.files[column], mmap_mode="r"))
        except (ValueError, EOFError) as error:
            name = self.names[column]
            raise InputError(
                f"{self.path}: cannot read '{name}' ({error}); expected numbers or str"
            ) from None


def channels_first(x: np.ndarray) -> np.ndarray:
    if x.ndim == 3:
        return x[:, None]
    return x.transpose(0, 3, 1, 2) if x.ndim == 4 and x.shape[3] <= 4 < x.shape[1] else x
