"""Products that skip the zeros of a full batch, such as one of digits or of one-hot columns.

A full batch is the same at every step, so each view of it is compressed only once.
"""

from collections.abc import Hashable
from functools import reduce
from weakref import WeakKeyDictionary

import torch
from scipy.sparse import csr_array
from torch import Tensor
from torch.nn import functional

# Past these two limits, a dense product is as quick.
MAX_DENSITY = 0.15
MIN_FEATURES = 128
BLOCK_ROWS = 1024  # of the dense factor at a time, which is read at random and so must fit in the cache

_compressed: WeakKeyDictionary[torch.UntypedStorage, dict[Hashable, csr_array]] = WeakKeyDictionary()


def mark_if_sparse(x: Tensor) -> bool:
    """Mark inputs [S, N, ...] that never change, if they are mostly zero. Returns whether they are marked."""
    if is_marked(x) or x.dtype not in (torch.float32, torch.float64) or x[0, 0].numel() < MIN_FEATURES:
        return is_marked(x)
    if x[0].count_nonzero() <= MAX_DENSITY * x[0].numel():
        _compressed[x.untyped_storage()] = {}
    return is_marked(x)


def is_marked(view: Tensor) -> bool:
    return view.untyped_storage() in _compressed


def times(sparse: Tensor, dense: Tensor) -> Tensor:
    """Multiplies as `torch.bmm` does. The first factor is a view of marked inputs."""
    products = []
    for left, right in zip(sparse, dense, strict=True):
        blocks = map(_product, left.split(BLOCK_ROWS, 1), right.split(BLOCK_ROWS))
        products.append(reduce(Tensor.add_, blocks))
    return torch.stack(products) if len(products) > 1 else products[0].unsqueeze(0)


def _product(sparse: Tensor, dense: Tensor) -> Tensor:
    """A weighted sum of embeddings is such a product, and has torch's quickest kernel for it."""
    views = _compressed[sparse.untyped_storage()]
    key = (sparse.storage_offset(), sparse.shape, sparse.stride())
    if key not in views:
        views[key] = csr_array(sparse.numpy())
    starts, columns, values = map(torch.from_numpy, (views[key].indptr, views[key].indices, views[key].data))
    return functional.embedding_bag(
        columns,
        dense.detach().contiguous(),
        starts,
        mode="sum",
        per_sample_weights=values,
        include_last_offset=True,
    )
