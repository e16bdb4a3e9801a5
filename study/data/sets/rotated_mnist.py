"""Rotated MNIST (Ghifary et al. 2015), as DomainBed deals it: each digit goes to one angle."""

from functools import cache
from pathlib import Path
from typing import Annotated, ClassVar, Literal

import numpy as np
from pydantic import Field
from scipy import ndimage, sparse

from study.data.base import Draw, Signature
from study.data.domains import Domains
from study.data.sets import mnist
from study.protocol.streams import Key, stream


class RotatedMnist(Domains, mnist.FromMnist):
    """Rotated MNIST: a domain is an angle in degrees, anticlockwise.

    Each digit is dealt to one angle, and rotated bilinearly. Any angle will do; the default is 0 to 75 by
    15.
    """

    usual: ClassVar[tuple[str, ...]] = ("0", "15", "30", "45", "60", "75")

    size: Literal[14, 28] = 28
    """The images' side. 14 averages blocks of four pixels, after the rotation."""
    images: Annotated[int, Field(ge=10)] | None = None
    """Each domain has at most so many images."""

    @classmethod
    def spelling(cls, name: str) -> str:
        try:
            if abs(angle := float(name.removesuffix("°"))) <= 360:
                return f"{angle:g}"
        except ValueError:
            pass
        raise ValueError(f"expected an angle in degrees, from -360 to 360; found '{name}'")

    def signature(self, root: Path) -> Signature:
        return Signature((1, self.size, self.size), 10)

    def draw(self, root: Path, key: Key) -> Draw:
        images, digits = mnist.load(root)
        angles = sorted(self.in_use(), key=float)
        hands = np.array_split(stream(*key, "deal").permutation(len(digits)), len(angles))
        made = {}
        for angle, hand in zip(angles, hands, strict=True):
            rows = hand[: self.images]
            x = images[rows].reshape(-1, 28 * 28) @ _rotation(float(angle), self.size)
            x = x.round().astype(np.uint8).reshape(-1, 1, self.size, self.size)
            made[angle] = self.environment(angle, x, digits[rows], rows)
        training, unseen = ([made[angle] for angle in names] for names in self.environments())
        return Draw(training, unseen, 10)


@cache
def _rotation(angle: float, size: int) -> sparse.csr_array:
    """[28², size²]. A bilinear rotation is linear in the pixels, so one product rotates every image."""
    pixels = np.eye(28 * 28, dtype=np.float32).reshape(-1, 28, 28)
    turned = ndimage.rotate(pixels, angle, axes=(1, 2), reshape=False, order=1, mode="grid-constant")
    block = 28 // size
    return sparse.csr_array(turned.reshape(-1, size, block, size, block).mean((2, 4)).reshape(28 * 28, -1))
