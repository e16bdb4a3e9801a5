"""DomainBed's augmentation and ImageNet's normalisation, in tensor operations with fixed shapes.

Nothing here reads from the device or copies a constant to it, so a CUDA graph can capture all of it.
Images are [n, 3, height, width]; a number per image is [n, 1, 1, 1].
"""

import torch
from torch import Tensor
from torch.nn.functional import grid_sample

from study.data.base import to_unit_range

DRAWS = 10  # uniform numbers per image
MEAN, DEVIATION = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
SMALLEST_AREA = 0.7
WIDEST_RATIO = 4 / 3
JITTER = 0.3
GREY_SHARE = 0.1
TILT_DRAWS = 4
TURN = torch.pi / 6
SHIFT = 0.1
ZOOM = 0.2


def normalised(rows: Tensor) -> Tensor:
    channels = zip(to_unit_range(rows).unbind(-3), MEAN, DEVIATION, strict=True)
    return torch.stack([(channel - mean) / deviation for channel, mean, deviation in channels], -3)


def augmented(rows: Tensor, uniform: Tensor) -> Tensor:
    """Crop, flip, colour jitter and greyscale, each image by its own row of `uniform` [n, DRAWS]."""
    x = to_unit_range(rows)
    area, ratio, across, down, flip, *jitter, greyed = uniform.to(x.dtype)[:, :, None, None, None].unbind(1)
    area = SMALLEST_AREA + (1 - SMALLEST_AREA) * area
    ratio = WIDEST_RATIO ** (2 * ratio - 1)
    width, height = (area * ratio).sqrt().clamp(max=1), (area / ratio).sqrt().clamp(max=1)
    centre = (2 * across - 1) * (1 - width), (2 * down - 1) * (1 - height)
    x = _crop(x, centre, torch.where(flip < 0.5, -width, width), height)
    brightness, contrast, saturation, hue = (JITTER * (2 * each - 1) for each in jitter)
    x = (x * (1 + brightness)).clamp(0, 1)
    x = torch.lerp(_grey(x).mean((2, 3), keepdim=True), x, 1 + contrast).clamp(0, 1)
    x = torch.lerp(_grey(x), x, 1 + saturation).clamp(0, 1)
    x = _turn_hue(x, hue)
    return normalised(torch.where(greyed < GREY_SHARE, _grey(x), x))


def tilted(rows: Tensor, uniform: Tensor) -> Tensor:
    """Torchvision's RandomAffine(30, (0.1, 0.1), (0.8, 1.2)) on square images of any channels.

    `uniform` is [n, TILT_DRAWS]. As there, shifts are whole pixels and the nearest pixel is taken.
    """
    x = to_unit_range(rows)
    side = x.shape[-1]
    angle, right, low, zoom = (2 * uniform.to(x.dtype) - 1)[:, :, None, None].unbind(1)
    axis = torch.arange(side, device=x.device, dtype=x.dtype) - (side - 1) / 2
    across, down = axis - (SHIFT * side * right).round(), axis[:, None] - (SHIFT * side * low).round()
    scale = 2 / (side * (1 + ZOOM * zoom))
    cos, sin = (TURN * angle).cos() * scale, (TURN * angle).sin() * scale
    points = torch.stack([cos * across + sin * down, cos * down - sin * across], -1)
    return grid_sample(x, points, mode="nearest", align_corners=False)


def _crop(x: Tensor, centre: tuple[Tensor, Tensor], width: Tensor, height: Tensor) -> Tensor:
    """The image spans -1 to 1. Width and height are shares of it, and a negative width flips."""
    down, across = (
        (2 * torch.arange(side, device=x.device, dtype=x.dtype) + 1) / side - 1 for side in x.shape[2:]
    )
    points = torch.broadcast_tensors(centre[0] + width * across, centre[1] + height * down[:, None])
    return grid_sample(x, torch.stack(points, -1).squeeze(1), padding_mode="border", align_corners=False)


def _grey(x: Tensor) -> Tensor:
    red, green, blue = x.split(1, 1)
    return 0.299 * red + 0.587 * green + 0.114 * blue


def _turn_hue(x: Tensor, turns: Tensor) -> Tensor:
    """Through HSV, with the hue in sixths of a turn."""
    red, green, blue = x.split(1, 1)
    value = x.amax(1, keepdim=True)
    chroma = value - x.amin(1, keepdim=True)
    rise = torch.where(value == green, blue - red + 2 * chroma, red - green + 4 * chroma)
    hue = torch.where(value == red, green - blue, rise) / chroma.clamp(min=1e-12) + 6 * turns
    phase = torch.cat([hue + 5, hue + 3, hue + 1], 1) % 6
    return value - chroma * torch.minimum(phase, 4 - phase).clamp(0, 1)
