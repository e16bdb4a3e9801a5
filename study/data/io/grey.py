"""Grey images of 16 or 32 bits, whose values may fill any part of their range."""

from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np
from PIL import Image

from study.errors import InputError

Grey = Sequence[float] | None  # the values that become black and white; None: each image's own extremes
FEWEST_LEVELS = 4  # of 256, that an image must keep of a shared range


def is_deep(image: Image.Image) -> bool:
    return image.mode.startswith(("I", "F"))


def to_bytes(image: Image.Image, grey: Grey) -> Image.Image:
    values = np.asarray(image, float)
    low, high = grey or _extremes(values)
    if low == high:
        low, high = 0, 1 if image.mode == "F" else 65535
    levels = np.nan_to_num((values - low) / ((high - low) / 255))
    return Image.fromarray(levels.round().clip(0, 255).astype(np.uint8))


def shared_range(images: Iterable[tuple[Path, Image.Image]]) -> Grey:
    """One range for all, so that a darker image stays darker. It must leave each image its contrast."""
    extremes = {path: _extremes(np.asarray(image, float)) for path, image in images}
    if not extremes:
        return None
    low, high = min(own[0] for own in extremes.values()), max(own[1] for own in extremes.values())
    least = (high - low) / 255 * FEWEST_LEVELS
    if flat := [path for path, (dark, light) in extremes.items() if 0 < light - dark < least]:
        dark, light = extremes[flat[0]]
        raise InputError(
            f"the grey images hold values from {low:g} to {high:g}. On that scale {len(flat):,} of "
            f"{len(extremes):,} would lose their contrast, such as {flat[0]}, with {dark:g} to {light:g}. "
            "Set `grey_range: each` to stretch each image by itself, or give the range as `[black, white]`"
        )
    return low, high


def _extremes(values: np.ndarray) -> tuple[float, float]:
    finite = values[np.isfinite(values)]
    return (float(finite.min()), float(finite.max())) if finite.size else (0, 0)
