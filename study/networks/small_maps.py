"""A convolution onto a few pixels, as matrix products of strided views.

On a CPU the library's kernels are several times slower there, and most of their work is on the padding.
A convolution is linear in each of x, the weight and the output's gradient, so one function that gives any of
the three from the other two is also its own derivative.
"""

from functools import lru_cache
from itertools import product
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
    """Takes two of x, the weight and the output's gradient, in that order, and gives the third."""

    @staticmethod
    def forward(
        ctx: Any, one: Tensor, other: Tensor, missing: int, shapes: Shapes, geometry: Geometry
    ) -> Tensor:
        ctx.save_for_backward(one, other)
        ctx.missing = missing
        ctx.shapes = shapes
        ctx.geometry = geometry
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
        three = list(ctx.saved_tensors)
        three.insert(ctx.missing, delta)
        given = [role for role in (X, WEIGHT, OUTPUT) if role != ctx.missing]
        gradients: list[Tensor | None] = [None] * 5
        for position, role in enumerate(given):
            if wanted(ctx, position):
                one, other = three[:role] + three[role + 1 :]
                gradients[position] = _Third.apply(one, other, role, ctx.shapes, ctx.geometry)
        return tuple(gradients)


@lru_cache(maxsize=256)
def _columns(
    x: tuple[int, ...], weight: tuple[int, ...], output: tuple[int, ...], geometry: Geometry
) -> list[tuple[slice, slice, slice]]:
    """The columns of x, of the weight and of the output in each product, given their shapes without N.

    With the channels last, a line of the kernel meets adjacent columns of x at each output pixel.
    """
    channels, height, width = x
    out_channels, out_height, out_width = output
    kernel_height, kernel_width = weight[2:]
    (down, across), (top, left) = geometry

    def span(first: int, last: int) -> slice:
        return slice(first * channels, last * channels)

    found = []
    for line, i, j in product(range(kernel_height), range(out_height), range(out_width)):
        row = i * down - top + line
        start = j * across - left
        first, last = max(0, -start), min(kernel_width, width - start)  # the line's part inside the image
        if 0 <= row < height and first < last:
            read = span(row * width + start + first, row * width + start + last)
            used = span(line * kernel_width + first, line * kernel_width + last)
            pixel = i * out_width + j
            found.append((read, used, slice(pixel * out_channels, (pixel + 1) * out_channels)))
    return found
