"""A spurious cue that is planted in natural images: a warm or a cool tint that follows a noisy label.

The label 0 goes with the warm tint and the label 1 with the cool one, as colours do in Colored MNIST.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Annotated

import numpy as np
import torch
from pydantic import Field
from torch import Tensor

from study.data.base import Draw, Environment, Part, Rows
from study.data.joined import rows_of
from study.data.spurious import SweepPoints, agreeing
from study.errors import InputError, expected_one_of
from study.protocol.settings import Count, Settings, Share
from study.protocol.streams import Key, stream

COLOURS = {"warm": (255, 140, 0), "cool": (0, 115, 255)}
_NAMED_CLASSES = 4  # in the name of a label
# (stored rows [n, ...], each one's place in COLOURS [n]) -> the tinted rows
Painter = Callable[[Tensor, Tensor], Tensor]


@dataclass(frozen=True)
class Wash:
    """One of the two tints. It moves every pixel part of the way towards its colour."""

    name: str
    strength: float

    def of_pixels(self, pixels: np.ndarray) -> np.ndarray:
        """Tints bytes of the shape [..., 3, height, width]."""
        colour = np.array(COLOURS[self.name], np.float32)[:, None, None]
        return np.rint(pixels + self.strength * (colour - pixels)).astype(np.uint8)


class Tint(Settings):
    """The classes are put into two, some labels are flipped, and each image gets a warm or a cool tint."""

    train: Annotated[list[Share], Field(min_length=1)]
    """For each training domain in turn, the probability that the tint agrees with the label."""
    test: Share = 0.1
    """The same for every unseen domain."""
    label_noise: Share = 0.1
    """The probability that a label is flipped, before the tint is drawn."""
    warm_classes: Annotated[list[str], Field(min_length=1)] | None = None
    """The classes of the label that goes with the warm tint. By default the first half, rounded down."""
    strength: Annotated[float, Field(gt=0, lt=1)] = 0.25
    """How far each pixel moves towards orange or blue."""
    sweep_points: SweepPoints = 0
    """Further test sets, in which the tint agrees with the label from never to always."""
    sweep_rows: Count = 2000
    """The number of the unseen domains' test rows that each point of the sweep tints anew."""

    def washes(self) -> list[Wash]:
        return [Wash(name, self.strength) for name in COLOURS]

    def check(self, classes: list[str], training: list[str], unseen: list[str]) -> None:
        """Refuses options that do not fit the data set's classes and domains."""
        if len(self.train) != len(training):
            raise InputError(
                f"`tint.train` needs one probability for each of the {len(training)} training domains "
                f"({', '.join(training)}), but has {len(self.train)}"
            )
        if self.sweep_points and not unseen:
            raise InputError("`tint.sweep_points` needs an unseen domain, whose test rows it tints anew")
        for name in self.warm_classes or ():
            if name not in classes:
                raise InputError(f"`tint.warm_classes`: no class '{name}'; {expected_one_of(name, classes)}")
        if set(self.warm_classes or ()) == set(classes):
            raise InputError("`tint.warm_classes` names every class; leave some for the other label")

    def paint_pixels(self, pixels: Tensor, tints: Tensor) -> Tensor:
        """The `Painter` of images [n, 3, height, width]."""
        painted = pixels.clone()
        for number, wash in enumerate(self.washes()):
            own = tints == number
            painted[own] = torch.from_numpy(wash.of_pixels(pixels[own].numpy()))
        return painted

    def planted(self, plain: Draw, paint: Painter, key: Key) -> Draw:
        """The same rows in the same splits, with this replicate's labels and tints."""
        classes = plain.class_names
        warm = self.warm_classes or classes[: len(classes) // 2]
        label_of_class = np.array([name not in warm for name in classes], np.int64)

        def labelled(environment: Environment) -> dict[str, Part]:
            parts = {}
            for split, part in environment.parts().items():
                rng = stream(*key, "label noise", environment.name, split)
                labels = agreeing(label_of_class[part.y.numpy()], 1 - self.label_noise, 2, rng)
                parts[split] = replace(part, y=torch.from_numpy(labels))
            return parts

        def tinted(name: str, parts: dict[str, Part], agreement: float) -> Environment:
            fit, validation, test = (
                _tinted(part, agreement, paint, stream(*key, "tint", name, split))
                for split, part in parts.items()
            )
            return Environment(name, fit, validation, test)

        training = []
        for environment, agreement in zip(plain.training, self.train, strict=True):
            parts = labelled(environment)
            oracle = _tinted(parts["fit"], 0.5, paint, stream(*key, "oracle's tint", environment.name))
            training.append(replace(tinted(environment.name, parts, agreement), oracle_fit=oracle))
        unseen = {environment.name: labelled(environment) for environment in plain.unseen}
        return replace(
            plain,
            training=training,
            unseen=[tinted(name, parts, self.test) for name, parts in unseen.items()],
            sweep=self._sweep([parts["test"] for parts in unseen.values()], paint, key),
            classes=2,
            class_names=(
                _label_name([name for name in classes if name in warm]),
                _label_name([name for name in classes if name not in warm]),
            ),
        )

    def _sweep(self, tests: list[Part], paint: Painter, key: Key) -> dict[str, Part]:
        """Every point has the same rows and the same random numbers."""
        if not self.sweep_points:
            return {}
        chosen = stream(*key, "sweep rows").permutation(sum(map(len, tests)))[: self.sweep_rows]
        rows = rows_of(tests, chosen)
        return {
            f"{agreement:g}": _tinted(rows, agreement, paint, stream(*key, "sweep"))
            for agreement in np.linspace(0, 1, self.sweep_points).round(4)
        }


def choose_features(both: Tensor, tints: Tensor) -> Tensor:
    """The `Painter` of frozen features, which are stored for both tints, as [n, 2, width]."""
    return both[torch.arange(len(tints)), tints]


@dataclass(frozen=True)
class _TintedRows:
    """Rows that stay on the disk, and are tinted as they are read."""

    plain: Rows
    tints: Tensor
    paint: Painter
    thread_safe = True

    def __len__(self) -> int:
        return len(self.tints)

    def __getitem__(self, index: Tensor) -> Tensor:
        return self.paint(self.plain[index], self.tints[index.cpu()])


def _tinted(part: Part, agreement: float, paint: Painter, rng: np.random.Generator) -> Part:
    tints = torch.from_numpy(agreeing(part.y.numpy(), agreement, 2, rng))
    if isinstance(part.x, Tensor):
        return replace(part, x=paint(part.x, tints))
    return replace(part, x=_TintedRows(part.x, tints, paint))


def _label_name(classes: list[str]) -> str:
    name = "+".join(classes[:_NAMED_CLASSES])
    if len(classes) > _NAMED_CLASSES:
        name += f"+{len(classes) - _NAMED_CLASSES} more"
    return name
