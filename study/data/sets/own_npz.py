"""The user's own .npz file."""

import math
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any, ClassVar

import numpy as np
from pydantic import Field

from study.data.io.npz import Arrays, channels_first
from study.data.sets.own_arrays import Inputs, OwnArrays
from study.data.sets.own_rows import Used
from study.errors import InputError


class Npz(OwnArrays):
    """Your own .npz file, with inputs, a label and an environment for each row.

    Inputs are [n, features], [n, height, width], [n, channels, height, width], or have up to 4 channels
    last. Images of bytes are divided by 255.
    """

    input_column: str | None = None
    """The array of inputs. By default x, inputs, images or features."""
    features: Annotated[list[Annotated[int, Field(ge=0)]], Field(min_length=1)] | None = None
    """The columns to use, counted from 0, of inputs with the shape [n, features]. By default all."""

    feature_advice: ClassVar[str] = "List under `features` the numbers of the columns that are real inputs"

    def names_features(self) -> bool:
        return self.features is not None

    def table(self, root: Path) -> Arrays:
        return Arrays(self.location(root), self.input_column)

    def shape(self, root: Path) -> tuple[int, ...]:
        shape = self.table(root).inputs.shape[1:]
        if self.features and (len(shape) > 1 or max(self.features) >= shape[0]):
            raise InputError(f"`features`: {self.path} has no column {max(self.features)}; a row is {shape}")
        return (len(self.features),) if self.features else shape

    def read(self, root: Path, used: Used) -> Inputs:
        x = self._chosen(self.table(root).inputs)
        step = max(1, 10_000_000 // math.prod(x.shape[1:]))

        def chunks(rows: np.ndarray) -> Iterator[np.ndarray]:
            for start in range(0, len(rows), step):
                chunk = rows[start : start + step]
                values = x[chunk].astype(_kind(x))
                finite = np.isfinite(values).reshape(len(chunk), -1).all(1)
                if not finite.all():
                    row = chunk[finite.argmin()]
                    raise InputError(f"{self.location(root)}: row {row} of the inputs is not finite")
                yield values

        if x.ndim == 2:
            for _ in chunks(used.rows):  # refuses NaN before the checks for leaks meet it
                pass
        names = [f"column {number}" for number in self.features or range(x.shape[1])]
        return Inputs(x, chunks, names, place=lambda row, at: f"row {row}, {names[at]} of the inputs")

    def new_inputs(self, root: Path, data: Any) -> np.ndarray:
        """Checks an array that is laid out as the file's."""
        x = channels_first(np.asarray(data))
        known = self.table(root).inputs
        if x.shape[1:] != known.shape[1:] or x.dtype.kind not in "buif" or not np.isfinite(x).all():
            raise InputError(
                f"expected finite numbers, laid out as the inputs in {self.path}: {known.shape[1:]} for each "
                f"row; found {x.dtype} {x.shape}"
            )
        if _kind(known) is np.uint8 and (x.dtype.kind == "f" or not np.array_equal(x, x.astype(np.uint8))):
            raise InputError(f"expected bytes from 0 to 255, as in {self.path}; found {x.dtype}")
        return self._chosen(x).astype(_kind(known))

    def _chosen(self, x: np.ndarray) -> np.ndarray:
        return x[:, self.features] if self.features else x


def _kind(x: np.ndarray) -> type:
    if x.ndim == 2:
        return np.float64
    return np.uint8 if x.dtype == np.uint8 else np.float32
