"""Inputs that are mostly zero, such as digits or one-hot columns. A product with them skips the zeros."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import torch
from scipy.sparse import _sparsetools, csr_array, vstack
from torch import Tensor

# Past these, a dense product is as quick.
MAX_DENSITY, MIN_FEATURES = 0.15, 128
BLOCK_ROWS = 4096  # decoded at a time
CACHED_ELEMENTS = 2**17  # of the dense factor, which a product reads at random

Compressed = tuple[np.ndarray, np.ndarray, np.ndarray]  # where each row starts, the columns, the values


def compress(stored: Tensor, decode: Callable[[Tensor], Tensor]) -> csr_array | None:
    """[n, ...] -> [n, features], or None where that would not pay."""
    first = decode(stored[:BLOCK_ROWS]).flatten(1)
    few = first.shape[1] >= MIN_FEATURES and first.count_nonzero() <= MAX_DENSITY * first.numel()
    if not (few and first.dtype in (torch.float32, torch.float64)):
        return None
    return vstack([csr_array(decode(rows).flatten(1).numpy()) for rows in stored.split(BLOCK_ROWS)], "csr")


@dataclass
class SparseRows:
    """Some rows of a matrix, which stand for a batch's inputs. In a product they are B equal groups of n.

    SciPy's own kernels are called, because its classes would take longer over checks than those do.
    """

    matrix: csr_array
    index: Tensor
    shape: tuple[int, int]  # S, N
    dense: Callable[[], Tensor]
    _columns: dict[int, np.ndarray] = field(default_factory=dict)
    _transposes: dict[tuple[int, int], list[Compressed]] = field(default_factory=dict)

    def __len__(self) -> int:
        return self.shape[0]

    @cached_property
    def tensor(self) -> Tensor:
        return self.dense()

    def times(self, weight: Tensor) -> Tensor:
        """[B, n, features] @ weight [B, features, k]."""
        starts, _, values = self._rows
        product = _product((starts, self._side_by_side(len(weight)), values), weight.flatten(0, 1))
        return product.view(len(weight), -1, weight.shape[2])

    def transposed_times(self, delta: Tensor) -> Tensor:
        """[B, features, n] @ delta [B, n, k]."""
        groups, n, k = delta.shape
        rows = groups * n if n * k <= CACHED_ELEMENTS else max(256, CACHED_ELEMENTS // k)
        if (groups, rows) not in self._transposes:
            self._transposes[groups, rows] = [
                self._transposed(groups, start, start + rows) for start in range(0, groups * n, rows)
            ]
        products = map(_product, self._transposes[groups, rows], delta.flatten(0, 1).split(rows))
        total = next(products)
        for product in products:
            total.add_(product)
        return total.view(groups, -1, k)

    @cached_property
    def _rows(self) -> Compressed:
        matrix, kind = self.matrix, self.matrix.indptr.dtype
        index, starts = self.index.numpy().astype(kind), np.zeros(len(self.index) + 1, kind)
        np.cumsum(matrix.indptr[index + 1] - matrix.indptr[index], out=starts[1:])
        columns, values = np.empty(starts[-1], kind), np.empty(starts[-1], matrix.dtype)
        _sparsetools.csr_row_index(
            len(index), index, matrix.indptr, matrix.indices, matrix.data, columns, values
        )
        return starts, columns, values

    def _side_by_side(self, groups: int) -> np.ndarray:
        """The columns in the block-diagonal matrix of the groups."""
        starts, columns, _ = self._rows
        if groups > 1 and groups not in self._columns:
            offsets = np.arange(groups, dtype=columns.dtype) * self.matrix.shape[1]
            self._columns[groups] = columns + offsets.repeat(np.diff(starts[:: len(self.index) // groups]))
        return self._columns.get(groups, columns)

    def _transposed(self, groups: int, start: int, stop: int) -> Compressed:
        """Of some rows of that matrix."""
        starts, width = self._rows[0][start : stop + 1], groups * self.matrix.shape[1]
        columns, values = (
            each[starts[0] : starts[-1]] for each in (self._side_by_side(groups), self._rows[2])
        )
        found = np.empty(width + 1, starts.dtype), np.empty_like(columns), np.empty_like(values)
        _sparsetools.csr_tocsc(len(starts) - 1, width, starts - starts[0], columns, values, *found)
        return found


def _product(sparse: Compressed, dense: Tensor) -> Tensor:
    """A weighted sum of embeddings is such a product, and has torch's quickest kernel for it."""
    starts, columns, values = map(torch.from_numpy, sparse)
    return torch.embedding_bag(
        dense.contiguous(), columns, starts, False, 0, False, values.to(dense.dtype), True
    )[0]
