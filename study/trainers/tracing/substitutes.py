"""Quicker forms of some kernels on a CPU, equal up to rounding.

Each takes `Recorder.call` and then the kernel's arguments, and returns None where it does not apply.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from study.trainers.tracing import sparse

aten = torch.ops.aten
# oneDNN pads channels to 16. Up to so many numbers under the filter, a matrix product on patches is quicker.
MAX_PATCH = 32

Record = Callable[..., Tensor]  # runs a function on arguments, and notes that as one kernel


class _Geometry(NamedTuple):
    """The arguments that a convolution and its backward kernel share."""

    stride: list[int]
    padding: list[int]
    dilation: list[int]
    transposed: bool
    output_padding: list[int]
    groups: int


def _bmm(record: Record, a: Tensor, b: Tensor) -> Tensor | None:
    if sparse.is_marked(a):
        return record(sparse.times, a, b)
    if sparse.is_marked(b):
        return record(sparse.times, b.mT, a.mT).mT.contiguous()
    return (a * b).contiguous() if a.shape[2] == 1 else None


def _baddbmm(record: Record, bias: Tensor, a: Tensor, b: Tensor) -> Tensor:
    return a.bmm(b).add_(bias)


def _patches(x: Tensor, kernel: list[int], stride: list[int], padding: list[int]) -> Tensor:
    """The inputs under the filter at each position, [in·k·k + 1, N, H', W']. Ones follow, for the bias."""
    x = functional.pad(x.contiguous(), (padding[1], padding[1], padding[0], padding[0]))
    windows = x.unfold(2, kernel[0], stride[0]).unfold(3, kernel[1], stride[1]).permute(1, 4, 5, 0, 2, 3)
    patches = x.new_empty(windows.shape[:3].numel() + 1, *windows.shape[3:])
    patches[:-1].view_as(windows).copy_(windows)
    patches[-1] = 1
    return patches


def _few_patches(record: Record, x: Tensor, weight: Tensor, geometry: _Geometry) -> Tensor | None:
    plain = weight.ndim == 4 and not geometry.transposed and max(geometry.groups, *geometry.dilation) == 1
    if not plain or weight.shape[1:].numel() > MAX_PATCH:
        return None
    return record(_patches, x, weight.shape[2:], geometry.stride, geometry.padding)


def _convolution(record: Record, x: Tensor, weight: Tensor, bias: Tensor | None, *geometry: Any) -> Any:
    patches = _few_patches(record, x, weight, _Geometry(*geometry))
    if patches is None:
        return None
    matrix = weight.flatten(1).T if bias is None else torch.cat([weight.flatten(1).T, bias.unsqueeze(0)])
    return patches[: len(matrix)].flatten(1).T.mm(matrix).view(*patches.shape[1:], -1).permute(0, 3, 1, 2)


def _convolution_backward(record: Record, delta: Tensor, x: Tensor, weight: Tensor, *rest: Any) -> Any:
    _bias_shape, *geometry, wanted = rest
    weight_alone = wanted == [False, True, False]
    patches = _few_patches(record, x, weight, _Geometry(*geometry)) if weight_alone else None
    if patches is None:
        return None
    gradient = patches[:-1].flatten(1).mm(delta.permute(0, 2, 3, 1).flatten(0, 2))
    return None, gradient.T.contiguous().view(weight.shape), None


SUBSTITUTES: dict[Any, Callable[..., Any]] = {
    aten.bmm.default: _bmm,
    aten.baddbmm.default: _baddbmm,
    aten.convolution.default: _convolution,
    aten.convolution_backward.default: _convolution_backward,
}
