"""A look at one draw: how many rows each environment has of each class, and a contact sheet."""

import colorsys
from typing import Any

import numpy as np
import torch
from PIL import Image, ImageDraw, ImageFont

from study.data.base import PARTS, Draw, Part
from study.data.labels import classes_of

SHEET_CLASSES = 12
_TILE = 56  # pixels, as are the next two
_GAP = 8
_HEADER = 24
_LINES = 2  # of tiles in a band
_COLUMNS = 24


def class_names(draw: Draw) -> list[str]:
    return list(draw.class_names) or [str(number) for number in range(draw.classes)]


def counts(draw: Draw) -> dict[str, dict[str, Any]]:
    """Counts each environment's rows by class and by split."""
    found = {}
    for environment in draw.environments:
        parts = environment.parts()
        rows = torch.cat([classes_of(part.y) for part in parts.values()]).bincount(minlength=draw.classes)
        found[environment.name] = {
            "classes": dict(zip(class_names(draw), rows.tolist(), strict=True)),
            "parts": {name: len(part) for name, part in parts.items()},
        }
    return found


def group_counts(draw: Draw, names: list[str]) -> dict[str, dict[str, int]]:
    """Counts each group's rows by split, over all environments."""
    found = {name: dict.fromkeys(PARTS, 0) for name in names}
    for environment in draw.environments:
        for split, part in environment.parts().items():
            if part.group is not None:
                for name, count in zip(names, part.group.bincount(), strict=False):
                    found[name][split] += int(count)
    return found


def contact_sheet(draw: Draw) -> Image.Image:
    """A band for each environment and a block for each class, from the first training rows."""
    names = class_names(draw)[:SHEET_CLASSES]
    across = _COLUMNS // len(names)
    font = ImageFont.load_default(14)
    left = round(max(font.getlength(each.name) for each in draw.environments)) + 2 * _GAP
    width, height = across * _TILE + _GAP, _LINES * _TILE + _GAP
    sheet = Image.new(
        "RGB", (left + len(names) * width, _HEADER + len(draw.environments) * height), "#e4e4e4"
    )
    pen = ImageDraw.Draw(sheet)
    for label, name in enumerate(names):
        pen.text((left + label * width, 4), name[: width // 8], "black", font)
    for band, environment in enumerate(draw.environments):
        top = _HEADER + band * height
        pen.text((_GAP, top + _TILE - 8), environment.name, "black", font)
        for label in range(len(names)):
            block = _block(environment.fit, label, across)
            sheet.paste(block, (left + label * width, top), block)
    return sheet


def _block(part: Part, label: int, across: int) -> Image.Image:
    block = Image.new("RGBA", (across * _TILE, _LINES * _TILE))
    rows = (classes_of(part.y) == label).nonzero().ravel()
    if not len(rows):
        return block
    x = part.x[rows[: _LINES * across]].numpy()
    if x.ndim == 2:  # features: a line for each row, from blue at -3 through white to red at 3
        value = (x / 3).clip(-1, 1)
        colours = np.stack([1 + value.clip(max=0), 1 - abs(value), 1 - value.clip(min=0)], -1)
        return _picture(colours).resize(block.size, Image.Resampling.NEAREST).convert("RGBA")
    values = x / 255 if x.dtype == np.uint8 else (x - x.min()) / (np.ptp(x) or 1)
    for number, colours in enumerate(np.einsum("nchw,cr->nhwr", values, _colours(x.shape[1]))):
        resampling = Image.Resampling.NEAREST if max(colours.shape) <= _TILE else Image.Resampling.LANCZOS
        line, column = divmod(number, across)
        block.paste(_picture(colours).resize((_TILE, _TILE), resampling), (column * _TILE, line * _TILE))
    return block


def _colours(channels: int) -> np.ndarray:
    """Each channel's colour [channels, 3]: white for a single one, else red, green, blue or other hues."""
    if channels == 1:
        return np.ones((1, 3))
    return np.array([colorsys.hsv_to_rgb(channel / max(channels, 3), 1, 1) for channel in range(channels)])


def _picture(colours: np.ndarray) -> Image.Image:
    return Image.fromarray((colours.clip(0, 1) * 255).round().astype(np.uint8))
