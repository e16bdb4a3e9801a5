"""Quicker forms of some kernels on a CPU, equal up to rounding. Each returns None where it does not apply."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from study.trainers.sparse import SparseRows
from study.trainers.tracing.record import Recorder

aten = torch.ops.aten
# oneDNN pads channels to 16. Up to so many numbers under the filter, a matrix product on patches is quicker.
MAX_PATCH = 32


def _bmm(recorder: Recorder, a: Tensor, b: Tensor) -> Tensor | None:
    if product := _sparse_product(recorder, a):
        return recorder.call(product, recorder.sparse, b)
    if product := _sparse_product(recorder, b.mT):
        return recorder.call(product, recorder.sparse, a.mT).mT.contiguous()
    return (a * b).contiguous() if a.shape[2] == 1 else None


def _sparse_product(recorder: Recorder, left: Tensor) -> Callable[..., Tensor] | None:
    if recorder.sparse and recorder.is_sparse(left):
        for rows, product in ((left, SparseRows.times), (left.mT, SparseRows.transposed_times)):
            if rows.is_contiguous() and rows.shape[2] == recorder.sparse.matrix.shape[1]:
                return product
    return None


def _baddbmm(recorder: Recorder, bias: Tensor, a: Tensor, b: Tensor) -> Tensor:
    return a.bmm(b).add_(bias)


def _sum(recorder: Recorder, x: Tensor, axes: Sequence[int], keep: bool = False) -> Tensor | None:
    if keep and list(axes) == [2] and x.ndim == 3 and _sparse_product(recorder, x):
        return x.bmm(x.new_ones(len(x), x.shape[2], 1))
    return None


def _patches(x: Tensor, kernel: list[int], stride: list[int], padding: list[int]) -> Tensor:
    """[in·k·k + 1, N, H', W']. The last is ones, for the bias."""
    x = functional.pad(x.contiguous(), (padding[1], padding[1], padding[0], padding[0]))
    windows = x.unfold(2, kernel[0], stride[0]).unfold(3, kernel[1], stride[1]).permute(1, 4, 5, 0, 2, 3)
    patches = x.new_empty(windows.shape[:3].numel() + 1, *windows.shape[3:])
    patches[:-1].view_as(windows).copy_(windows)
    patches[-1] = 1
    return patches


def _few_patches(recorder: Recorder, x: Tensor, weight: Tensor, *geometry: Any) -> Tensor | None:
    stride, padding, dilation, transposed, _, groups = geometry
    if weight.ndim != 4 or weight.shape[1:].numel() > MAX_PATCH or transposed or max(groups, *dilation) > 1:
        return None
    return recorder.call(_patches, x, weight.shape[2:], stride, padding)


def _convolution(recorder: Recorder, x: Tensor, weight: Tensor, bias: Tensor | None, *geometry: Any) -> Any:
    if (patches := _few_patches(recorder, x, weight, *geometry)) is None:
        return None
    matrix = weight.flatten(1).T if bias is None else torch.cat([weight.flatten(1).T, bias.unsqueeze(0)])
    return patches[: len(matrix)].flatten(1).T.mm(matrix).view(*patches.shape[1:], -1).permute(0, 3, 1, 2)


def _convolution_backward(recorder: Recorder, delta: Tensor, x: Tensor, weight: Tensor, *rest: Any) -> Any:
    _, *geometry, wanted = rest
    if wanted != [False, True, False] or (patches := _few_patches(recorder, x, weight, *geometry)) is None:
        return None
    gradient = patches[:-1].flatten(1).mm(delta.permute(0, 2, 3, 1).flatten(0, 2))
    return None, gradient.T.contiguous().view(weight.shape), None


SUBSTITUTES: dict[Any, Callable[..., Any]] = {
    aten.bmm.default: _bmm,
    aten.baddbmm.default: _baddbmm,
    aten.sum.dim_IntList: _sum,
    aten.convolution.default: _convolution,
    aten.convolution_backward.default: _convolution_backward,
}
