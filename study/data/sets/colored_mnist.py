"""Colored MNIST (Arjovsky et al. 2019): colour predicts the label better than the digit does."""

import colorsys
from dataclasses import replace
from pathlib import Path
from typing import Annotated, ClassVar, Literal

import numpy as np
import torch
from pydantic import Field

from study.data.augment import TILT_DRAWS, tilted
from study.data.base import Draw, Environment, Part, Signature, numbered
from study.data.sets import mnist
from study.data.spurious import SweepPoints, agreeing
from study.protocol.settings import Count, Share
from study.protocol.streams import Key, stream

Pair = Annotated[list[Share], Field(min_length=2, max_length=2)]


class PaintedMnist(mnist.FromMnist):
    """The digits are shuffled and dealt to the environments, where colours follow a noisy label."""

    has_oracle: ClassVar[bool] = True

    classes: Annotated[int, Field(ge=2, le=10)] = 2
    """Equal runs of digits: 2 gives 0–4 and 5–9."""
    label_noise: Share = 0.25
    """The probability of another label than the digit's class."""
    size: Literal[14, 28] = 14
    """The images' side. 14 keeps every second row and column."""
    images: Annotated[int, Field(ge=100)] | None = None
    """Use only so many of the 70,000 digits, over all environments."""
    sweep_points: SweepPoints = 0
    """Further test sets, in which the colour agrees with the label from never to always."""
    sweep_rows: Count = 2000
    """The number of the unseen environments' test rows that each point of the sweep paints anew."""

    def agreements(self) -> list[list[float]]:
        """Gives the probability that a colour equals the label, for each environment and each colour."""
        raise NotImplementedError

    def paint(self, images: np.ndarray, colours: list[np.ndarray]) -> np.ndarray:
        """images [n, size, size], and each colour's numbers [n] -> [n, channels, size, size]."""
        raise NotImplementedError

    def draw(self, root: Path, key: Key) -> Draw:
        images, digits = mnist.load(root)
        images = images[:, :: 28 // self.size, :: 28 // self.size]
        training, unseen = self.environments()
        order = stream(*key, "deal").permutation(len(digits))[: self.images]
        hands = np.array_split(order, len(training + unseen))
        environments = []
        for name, agreements, rows in zip(training + unseen, self.agreements(), hands, strict=True):
            rng = stream(*key, "data", name)
            ink = images[rows]
            y = agreeing(digits[rows] * self.classes // 10, 1 - self.label_noise, self.classes, rng)
            x = self.paint(ink, [agreeing(y, agreement, self.classes, rng) for agreement in agreements])
            oracle = None
            if name in training:
                oracle = self.paint(ink, [rng.integers(self.classes, size=len(y)) for _ in agreements]), y
            environments.append(self.environment(name, x, y, rows, oracle))
        seen = environments[: len(training)]
        others = environments[len(training) :]
        sweep = self._sweep(images, others, key)
        return Draw(seen, others, self.classes, sweep=sweep, class_names=self._class_names())

    def _class_names(self) -> tuple[str, ...]:
        names = []
        for number in range(self.classes):
            digits = [digit for digit in range(10) if digit * self.classes // 10 == number]
            names.append(f"{digits[0]}-{digits[-1]}" if len(digits) > 1 else str(digits[0]))
        return tuple(names)

    def _sweep(self, images: np.ndarray, unseen: list[Environment], key: Key) -> dict[str, Part]:
        """The unseen test rows, painted anew. Every point has the same rows and random numbers."""
        y = torch.cat([each.test.y for each in unseen])
        source = torch.cat([each.test.source for each in unseen])
        chosen = torch.from_numpy(stream(*key, "sweep rows").permutation(len(y))[: self.sweep_rows])
        y = y[chosen]
        source = source[chosen]
        ink = images[source.numpy()]
        sweep = {}
        for agreement in np.linspace(0, 1, self.sweep_points).round(4):
            rng = stream(*key, "sweep")
            colours = [agreeing(y.numpy(), agreement, self.classes, rng) for _ in self.agreements()[0]]
            sweep[f"{agreement:g}"] = Part(torch.from_numpy(self.paint(ink, colours)), y, source)
        return sweep


class ColoredMnist(PaintedMnist):
    """Colored MNIST: the digit's colour, which is a channel, follows the label.

    As in Arjovsky et al. (2019), the digits are dealt to the environments, and a colour that does not
    equal the noisy label is one of the others. The oracle has the same rows with colours drawn at random.
    """

    train: Annotated[list[Share], Field(min_length=1)] = Field(default=[0.8, 0.9])
    """For each training environment, the probability that the colour equals the label."""
    test: Annotated[list[Share], Field(min_length=1)] = Field(default=[0.1])
    """The same for each unseen environment."""
    grey: bool = False
    """The channels are added up, so no colour is left."""
    augment: bool = False
    """Training batches are turned by up to 30°, shifted by up to 10% and scaled by 0.8 to 1.2."""
    augment_held_out: bool = False
    """Also augments the training environments' validation and test splits, once, as the MRI code does."""

    def environments(self) -> tuple[list[str], list[str]]:
        return numbered(self.train, self.test)

    def signature(self, root: Path) -> Signature:
        channels = 1 if self.grey else self.classes
        return Signature((channels, self.size, self.size), self.classes, blind_sums=(tuple(range(channels)),))

    def draw(self, root: Path, key: Key) -> Draw:
        plain = super().draw(root, key)
        if self.augment_held_out:
            plain = replace(plain, training=[_tilt_held_out(each, key) for each in plain.training])
        return replace(plain, augment=tilted, augment_draws=TILT_DRAWS) if self.augment else plain

    def agreements(self) -> list[list[float]]:
        return [[agreement] for agreement in self.train + self.test]

    def paint(self, images: np.ndarray, colours: list[np.ndarray]) -> np.ndarray:
        if self.grey:
            return images[:, None]
        painted = np.zeros((len(images), self.classes, self.size, self.size), np.uint8)
        painted[np.arange(len(images)), colours[0]] = images
        return painted


def _tilt_held_out(environment: Environment, key: Key) -> Environment:
    def tilt(part: Part, split: str) -> Part:
        numbers = stream(*key, "tilt", environment.name, split).random((len(part), TILT_DRAWS))
        x = tilted(part.x[torch.arange(len(part))], torch.from_numpy(numbers))
        return replace(part, x=(255 * x).round().byte())

    validation = tilt(environment.validation, "validation")
    test = tilt(environment.test, "test")
    return replace(environment, validation=validation, test=test)


class BackgroundMnist(PaintedMnist):
    """Colored MNIST in which the digit's and the background's colour each follow the label.

    It is RGB, with a bright digit on a dark ground. The paper defines it in a supplement that cannot be
    found, so this definition is ours. It needs three training environments that do not lie on one line.
    """

    train: Annotated[list[Pair], Field(min_length=1)] = Field(default=[[0.8, 0.9], [0.9, 0.8], [0.9, 0.9]])
    """For each training environment, how often the [digit's, background's] colour equals the label."""
    test: Annotated[list[Pair], Field(min_length=1)] = Field(default=[[0.1, 0.1]])
    """The same for each unseen environment."""

    def environments(self) -> tuple[list[str], list[str]]:
        def names(kind: str, pairs: list[list[float]]) -> list[str]:
            return [f"{kind}{i} ({digit:g}, {ground:g})" for i, (digit, ground) in enumerate(pairs, 1)]

        return names("train", self.train), names("test", self.test)

    def signature(self, root: Path) -> Signature:
        return Signature((3, self.size, self.size), self.classes)

    def agreements(self) -> list[list[float]]:
        return self.train + self.test

    def paint(self, images: np.ndarray, colours: list[np.ndarray]) -> np.ndarray:
        # Bright digits on dark grounds of the hues in between, so that every pair stays legible.
        digit = self._palette(0.0, 255)[colours[0], :, None, None]
        ground = self._palette(0.5, 96)[colours[1], :, None, None]
        ink = images[:, None].astype(np.uint16)
        return ((ink * digit + (255 - ink) * ground) // 255).astype(np.uint8)

    def _palette(self, offset: float, brightness: int) -> np.ndarray:
        """[classes, 3], evenly spaced in hue."""
        hues = (np.arange(self.classes) + offset) / self.classes
        return np.array([colorsys.hsv_to_rgb(hue, 1, brightness) for hue in hues]).round().astype(np.uint16)
