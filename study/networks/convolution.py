"""A convolution whose derivatives of every order are its own three kernels.

A convolution is a form that is linear in each of x, the weight and the output's gradient, so the derivative
of one kernel is the other two. Torch's own double backward instead treats the output's gradient as a huge
filter, which is several times slower.
"""

from typing import Any

import torch
from torch import Tensor

Geometry = tuple[tuple[int, int], tuple[int, int]]  # stride, padding
INPUT, WEIGHT = 0, 1  # positions among the results of the backward kernel


def _backward(delta: Tensor, x: Tensor, weight: Tensor, geometry: Geometry, which: int) -> Tensor:
    """The gradient of `INPUT` or of `WEIGHT`, from the output's gradient `delta`."""
    mask = [which == INPUT, which == WEIGHT, False]
    return torch.ops.aten.convolution_backward(
        delta, x, weight, None, *geometry, (1, 1), False, (0, 0), 1, mask
    )[which]


def _channels_last(x: Tensor) -> Tensor:
    return x.contiguous(memory_format=torch.channels_last)


def wanted(ctx: Any, position: int) -> bool:
    """Whether this backward pass goes on through an input. `needs_input_grad` alone says that some might."""
    if not ctx.needs_input_grad[position]:
        return False
    node = ctx.next_functions[position][0]
    return hasattr(node, "variable") or torch._C._will_engine_execute_node(node)


class _Forward(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor | None, geometry: Geometry) -> Tensor:
        ctx.save_for_backward(x, weight)
        ctx.geometry = geometry
        return torch.conv2d(_channels_last(x), _channels_last(weight), bias, *geometry)

    @staticmethod
    def backward(ctx: Any, delta: Tensor) -> tuple[Tensor | None, ...]:
        x, weight = ctx.saved_tensors
        return (
            _Input.apply(delta, weight, x.shape, ctx.geometry) if wanted(ctx, 0) else None,
            _Weight.apply(delta, x, weight.shape, ctx.geometry) if wanted(ctx, 1) else None,
            delta.sum((0, 2, 3)) if wanted(ctx, 2) else None,
            None,
        )


class _Input(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, delta: Tensor, weight: Tensor, shape: torch.Size, geometry: Geometry) -> Tensor:
        ctx.save_for_backward(delta, weight)
        ctx.geometry = geometry
        x = torch.empty(shape, dtype=delta.dtype, device=delta.device, memory_format=torch.channels_last)
        return _backward(_channels_last(delta), x, _channels_last(weight), geometry, INPUT)

    @staticmethod
    def backward(ctx: Any, x: Tensor) -> tuple[Tensor | None, ...]:
        delta, weight = ctx.saved_tensors
        return (
            _Forward.apply(x, weight, None, ctx.geometry) if wanted(ctx, 0) else None,
            _Weight.apply(delta, x, weight.shape, ctx.geometry) if wanted(ctx, 1) else None,
            None,
            None,
        )


class _Weight(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, delta: Tensor, x: Tensor, shape: torch.Size, geometry: Geometry) -> Tensor:
        ctx.save_for_backward(delta, x)
        ctx.geometry = geometry
        weight = torch.empty(shape, dtype=delta.dtype, device=delta.device, memory_format=torch.channels_last)
        (down, across), padding = geometry
        if shape[2:] == (1, 1) and padding == (0, 0):
            # With a stride and three channels, oneDNN's 1×1 kernel crashes the process (torch 2.14, AVX2).
            x = x[..., ::down, ::across]
            geometry = (1, 1), padding
        return _backward(_channels_last(delta), _channels_last(x), weight, geometry, WEIGHT)

    @staticmethod
    def backward(ctx: Any, weight: Tensor) -> tuple[Tensor | None, ...]:
        delta, x = ctx.saved_tensors
        return (
            _Forward.apply(x, weight, None, ctx.geometry) if wanted(ctx, 0) else None,
            _Input.apply(delta, weight, x.shape, ctx.geometry) if wanted(ctx, 1) else None,
            None,
            None,
        )


def convolve_one(x: Tensor, weight: Tensor, bias: Tensor, geometry: Geometry) -> Tensor:
    """Convolve without the axis S. The result is no view, so changing it in place copies no gradient."""
    return _Forward.apply(x, weight, bias, geometry)


def _runs(tensor: Tensor) -> tuple[Tensor, ...]:
    """Like `unbind`, but with one run neither this nor its gradient copies anything."""
    return (tensor.squeeze(0),) if len(tensor) == 1 else tensor.unbind()


def _stack(images: list[Tensor]) -> Tensor:
    if len(images) == 1:
        return images[0].unsqueeze(0)
    return torch.stack([image.movedim(1, -1) for image in images]).movedim(-1, 2)  # channels stay last


def convolve(x: Tensor, weight: Tensor, bias: Tensor, geometry: Geometry) -> Tensor:
    """x [S, N, in, H, W], weight [S, out, in, k, k], bias [S, out] -> [S, N, out, H', W'].

    Run by run: one grouped convolution is slower.
    """
    runs = zip(_runs(x), _runs(weight), _runs(bias), strict=True)
    return _stack([_Forward.apply(rows, filters, shift, geometry) for rows, filters, shift in runs])


def weight_gradient(x: Tensor, delta: Tensor, kernel: tuple[int, ...], geometry: Geometry) -> Tensor:
    """x [B, n, in, H, W] and the output's gradient [B, n, out, H', W'] -> [B, out, in, k, k]."""
    shape = torch.Size((delta.shape[2], x.shape[2], *kernel))
    # Unbinding with the channels last keeps them last in the stacked gradient.
    xs, deltas = ([image.movedim(-1, 1) for image in _runs(t.movedim(2, -1))] for t in (x, delta))
    return _stack([_Weight.apply(d, rows, shape, geometry) for rows, d in zip(xs, deltas, strict=True)])
