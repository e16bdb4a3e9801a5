"""Colored MNIST (Arjovsky et al. 2019): the colour predicts the label better than the digit does."""

from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal

import numpy as np
from pydantic import Field

from study.data import mnist
from study.data.base import DataSet, Draw, Signature, numbered
from study.data.spurious import agreeing
from study.protocol.settings import Share
from study.streams import Key, stream


class ColoredMnist(DataSet):
    """The digits are pooled, shuffled and dealt to the environments. A colour is a channel."""

    has_oracle: ClassVar[bool] = True

    # For each environment, the probability that the colour equals the label.
    train: Annotated[list[Share], Field(min_length=1)] = Field(default=[0.8, 0.9])
    test: Annotated[list[Share], Field(min_length=1)] = Field(default=[0.1])
    classes: Annotated[int, Field(ge=2, le=10)] = 2  # equal runs of digits: 2 gives 0-4 and 5-9
    label_noise: Share = 0.25
    size: Literal[14, 28] = 14  # 14 keeps every second row and column
    images: Annotated[int, Field(ge=100)] | None = None  # use only so many of the digits

    def environments(self) -> tuple[list[str], list[str]]:
        return numbered(self.train, self.test)

    def signature(self, root: Path) -> Signature:
        return Signature((self.classes, self.size, self.size), self.classes)

    def missing(self, root: Path) -> list[str]:
        return mnist.missing(root)

    def prepare(self, root: Path) -> dict[str, Any]:
        return mnist.prepare(root)

    def draw(self, root: Path, key: Key) -> Draw:
        images, digits = mnist.load(root)
        images = images[:, :: 28 // self.size, :: 28 // self.size]
        training, unseen = self.environments()
        order = stream(*key, "deal").permutation(len(digits))[: self.images]
        hands = np.array_split(order, len(training + unseen))
        environments = []
        for name, agreement, rows in zip(training + unseen, self.train + self.test, hands, strict=True):
            rng = stream(*key, "data", name)
            y = agreeing(digits[rows] * self.classes // 10, 1 - self.label_noise, self.classes, rng)
            x = self._paint(images[rows], agreeing(y, agreement, self.classes, rng))
            oracle = None
            if name in training:
                oracle = self._paint(images[rows], rng.integers(self.classes, size=len(rows))), y
            environments.append(self.environment(name, x, y, rows, oracle))
        return Draw(environments[: len(training)], environments[len(training) :], self.classes)

    def _paint(self, images: np.ndarray, colours: np.ndarray) -> np.ndarray:
        painted = np.zeros((len(images), self.classes, self.size, self.size), np.uint8)
        painted[np.arange(len(images)), colours] = images
        return painted
