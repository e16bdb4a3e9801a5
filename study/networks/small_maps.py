"""A convolution onto a few pixels, as matrix products of strided views.

On a CPU the library's kernels are several times slower there, and most of their work is on the padding.
A convolution is linear in each of x, the weight and the output's gradient, so one function that gives any of
the three from the other two is also its own derivative.
"""

from functools import lru_cache
from typing import Any

import torch
from torch import Tensor

from study.networks.convolution import Geometry, wanted

MAX_PIXELS = 16  # of the output
MIN_CHANNELS = 128
MIN_ROWS = 8
X, WEIGHT, OUTPUT = range(3)

Shapes = tuple[tuple[int, ...], ...]  # of those three


def suits(x: Tensor, weight: Tensor, geometry: Geometry) -> bool:
    if not x.is_cpu or x.itemsize < 4 or len(x) < MIN_ROWS or min(weight.shape[:2]) < MIN_CHANNELS:
        return False
    height, width = _shapes(x, weight, geometry)[OUTPUT][2:]
    return min(height, width) > 0 and height * width <= MAX_PIXELS and x.shape[1] == weight.shape[1]


def convolve(x: Tensor, weight: Tensor, bias: Tensor, geometry: Geometry) -> Tensor:
    """x [N, in, H, W], weight [out, in, k, k], bias [out] -> [N, out, H', W'], channels last."""
    return _Third.apply(x, weight, OUTPUT, _shapes(x, weight, geometry), geometry) + bias.view(-1, 1, 1)


def _shapes(x: Tensor, weight: Tensor, geometry: Geometry) -> Shapes:
    axes = zip(x.shape[2:], weight.shape[2:], *geometry, strict=True)
    sides = [(side + 2 * padding - kernel) // stride + 1 for side, kernel, stride, padding in axes]
    return tuple(x.shape), tuple(weight.shape), (len(x), len(weight), *sides)


class _Third(torch.autograd.Function):
    """Two of x, the weight and the output's gradient, in that order -> the one that is missing."""

    @staticmethod
    def forward(
        ctx: Any, one: Tensor, other: Tensor, missing: int, shapes: Shapes, geometry: Geometry
    ) -> Tensor:
        ctx.save_for_backward(one, other)
        ctx.missing, ctx.rest = missing, (shapes, geometry)
        result = torch.empty(shapes[missing], dtype=one.dtype, memory_format=torch.channels_last).zero_()
        three = [one, other]
        three.insert(missing, result)
        matrices = [each.movedim(1, -1).contiguous().flatten(1) for each in three]
        for columns in _columns(shapes[X][1:], shapes[WEIGHT], shapes[OUTPUT][1:], geometry):
            x, weight, output = (matrix[:, some] for matrix, some in zip(matrices, columns, strict=True))
            if missing == X:
                x.addmm_(output, weight)
            elif missing == WEIGHT:
                weight.addmm_(output.T, x)
            else:
                output.addmm_(x, weight.T)
        return result

    @staticmethod
    def backward(ctx: Any, delta: Tensor) -> tuple[Tensor | None, ...]:
        three, given = list(ctx.saved_tensors), [role for role in range(3) if role != ctx.missing]
        three.insert(ctx.missing, delta)
        found = (
            _Third.apply(*three[:role], *three[role + 1 :], role, *ctx.rest)
            if wanted(ctx, position)
            else None
            for position, role in enumerate(given)
        )
        return *found, None, None, None


@lru_cache(maxsize=256)
def _columns(
    x: tuple[int, ...], weight: tuple[int, ...], output: tuple[int, ...], geometry: Geometry
) -> list[tuple[slice, slice, slice]]:
    """With the channels last, a line of the kernel meets adjacent columns of x at each output pixel."""
    (channels, height, width), (out, lines, pixels), across = x, output, weight[3]
    (down, right), (top, left) = geometry
    found = []
    for i in range(weight[2]):
        for line in (line for line in range(lines) if 0 <= line * down - top + i < height):
            for pixel in range(pixels):
                start = pixel * right - left
                first, last = max(0, -start), min(across, width - start)
                if first < last:
                    offsets = (line * down - top + i) * width + start, i * across
                    read, used = (slice((at + first) * channels, (at + last) * channels) for at in offsets)
                    at = (line * pixels + pixel) * out
                    found.append((read, used, slice(at, at + out)))
    return found
