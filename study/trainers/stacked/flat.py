"""A stack's trained tensors side by side in one matrix [S, P], so that the optimiser is a few kernels."""

import torch
from torch import Tensor

from study.networks.base import Weights

# The order of the axes in memory, by their number with S. Dense weights are kept transposed and
# convolutions channels-last, because that is how their gradients arrive.
_ORDERS = {3: (0, 2, 1), 5: (0, 1, 3, 4, 2)}
# cuDNN's BatchNorm crashes on a weight that does not start at a multiple of 16 bytes (pytorch issue 195186).
# So on a GPU each tensor is padded with zeros to so many elements, as if it had been allocated alone.
ALIGNMENT = 64


class Layout:
    def __init__(self, example: Weights) -> None:
        """The layout of tensors like these, which have the axis S."""
        self.names = list(example)
        self.orders = [_ORDERS.get(w.ndim, tuple(range(w.ndim))) for w in example.values()]
        self.inverses = [tuple(order.index(axis) for axis in range(len(order))) for order in self.orders]
        self.shapes = [w.permute(o).shape[1:] for w, o in zip(example.values(), self.orders, strict=True)]
        self.padding = [0 if w.is_cpu else -w[0].numel() % ALIGNMENT for w in example.values()]
        self.sizes = [s.numel() + padding for s, padding in zip(self.shapes, self.padding, strict=True)]

    def pack(self, tensors: list[Tensor]) -> Tensor:
        pieces = []
        first = tensors[0]
        zeros = first.new_zeros(len(first), ALIGNMENT) if any(self.padding) else first
        for tensor, order, padding in zip(tensors, self.orders, self.padding, strict=True):
            pieces.append(tensor.permute(order).reshape(len(tensor), -1))
            if padding:
                pieces.append(zeros[:, :padding])
        return torch.cat(pieces, 1)

    def unpack(self, flat: Tensor) -> Weights:
        """The tensors by name, as views of the matrix."""
        views = {}
        for i, piece in enumerate(flat.split(self.sizes, 1)):
            unpadded = piece[:, : -self.padding[i]] if self.padding[i] else piece
            views[self.names[i]] = unpadded.view(len(flat), *self.shapes[i]).permute(self.inverses[i])
        return views
