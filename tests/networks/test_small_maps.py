"""The convolution by matrix products, against torch's."""

import random

import pytest
import torch

from study.networks import small_maps


@pytest.mark.parametrize("seed", range(20))
def test_it_is_torchs_convolution_to_the_second_derivative(seed):
    rng = random.Random(seed)
    generator = torch.Generator().manual_seed(seed)
    kernel, stride, padding = (tuple(rng.choices(each, k=2)) for each in ((1, 2, 3), (1, 2), (0, 1, 2)))
    sides = [rng.randint(max(1, k - 2 * p), 5) for k, p in zip(kernel, padding, strict=True)]
    shapes = (rng.randint(1, 3), rng.randint(1, 3), *sides), kernel, (4,)
    x, weight, bias = given = [
        torch.randn(shape, generator=generator, dtype=torch.float64, requires_grad=True)
        for shape in (shapes[0], (4, shapes[0][1], *kernel), shapes[2])
    ]

    def derivatives(output):
        first = torch.autograd.grad(output.sin().sum(), given, create_graph=True)
        return output, *first, *torch.autograd.grad(sum(each.square().sum() for each in first), given)

    found = small_maps.convolve(x, weight, bias, (stride, padding))
    torch.testing.assert_close(
        derivatives(found), derivatives(torch.conv2d(x, weight, bias, stride, padding))
    )
