"""A stack's trained tensors side by side in one matrix [S, P], so that the optimiser is a few kernels."""

import torch
from torch import Tensor

from study.networks.base import Weights

# The order of the axes in memory, by their number with S. Dense weights are kept transposed and
# convolutions channels-last, because that is how their gradients arrive.
_ORDERS = {3: (0, 2, 1), 5: (0, 1, 3, 4, 2)}


class Layout:
    def __init__(self, example: Weights) -> None:
        """`example` has the axis S."""
        self.names = list(example)
        self.orders = [_ORDERS.get(w.ndim, tuple(range(w.ndim))) for w in example.values()]
        self.inverses = [tuple(order.index(axis) for axis in range(len(order))) for order in self.orders]
        self.shapes = [w.permute(o).shape[1:] for w, o in zip(example.values(), self.orders, strict=True)]
        self.sizes = [shape.numel() for shape in self.shapes]

    def pack(self, tensors: list[Tensor]) -> Tensor:
        return torch.cat(
            [t.permute(o).reshape(len(t), -1) for t, o in zip(tensors, self.orders, strict=True)], 1
        )

    def unpack(self, flat: Tensor) -> Weights:
        """Views, not copies."""
        pieces = zip(self.names, flat.split(self.sizes, 1), self.shapes, self.inverses, strict=True)
        return {name: piece.view(len(flat), *shape).permute(order) for name, piece, shape, order in pieces}
