import pytest
import torch
from torchvision.transforms import functional as reference

from study.data.augment import DEVIATION, DRAWS, MEAN, augmented, normalised

X = torch.randint(256, (6, 3, 20, 20), generator=torch.Generator().manual_seed(0), dtype=torch.uint8)
NEUTRAL = {"area": 1.0, "ratio": 0.5, "across": 0.5, "down": 0.5, "flip": 0.9}
NEUTRAL |= {"brightness": 0.5, "contrast": 0.5, "saturation": 0.5, "hue": 0.5, "grey": 0.9}


def apply(x, **numbers):
    return augmented(x, torch.tensor(list((NEUTRAL | numbers).values())).expand(len(x), DRAWS))


@pytest.mark.parametrize(
    "numbers, operation",
    [
        ({}, lambda x: x),
        ({"flip": 0.1}, reference.hflip),
        ({"brightness": 1.0}, lambda x: reference.adjust_brightness(x, 1.3)),
        ({"contrast": 0.0}, lambda x: reference.adjust_contrast(x, 0.7)),
        ({"saturation": 1.0}, lambda x: reference.adjust_saturation(x, 1.3)),
        ({"hue": 0.0}, lambda x: reference.adjust_hue(x, -0.3)),
        ({"hue": 0.75}, lambda x: reference.adjust_hue(x, 0.15)),
        ({"grey": 0.09}, lambda x: reference.rgb_to_grayscale(x, 3)),
    ],
)
def test_each_step_agrees_with_torchvision(numbers, operation):
    expected = reference.normalize(operation(X / 255), MEAN, DEVIATION)
    torch.testing.assert_close(apply(X, **numbers), expected, atol=1e-3, rtol=0)


def test_the_crop_agrees_with_torchvision():
    ours = apply(X, area=(0.81 - 0.7) / 0.3, across=1.0, down=0.0)  # 18 of 20 pixels, at the top right
    expected = normalised(reference.resized_crop(X / 255, 0, 2, 18, 18, [20, 20], antialias=False))
    torch.testing.assert_close(ours[..., 1:-1, 1:-1], expected[..., 1:-1, 1:-1], atol=1e-3, rtol=0)


def test_an_image_depends_on_its_own_numbers_alone():
    x = X.clone()
    uniform = torch.rand(6, DRAWS, generator=torch.Generator().manual_seed(1))
    x[0] = 0  # black has no hue
    alone = torch.cat([augmented(x[i : i + 1], uniform[i : i + 1]) for i in range(6)])
    torch.testing.assert_close(augmented(x, uniform), alone)


def test_nothing_is_read_from_the_device():
    result = augmented(X.to("meta"), torch.empty(6, DRAWS, device="meta"))
    assert result.is_meta and result.shape == X.shape
