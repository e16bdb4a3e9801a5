"""The MRI paper's generated data: an invariant and a spurious feature, which both follow the label."""

import math
from fractions import Fraction
from itertools import product
from pathlib import Path
from typing import Annotated, ClassVar, Literal, Self

import numpy as np
import torch
from pydantic import Field, model_validator

from study.data.base import DataSet, Draw, Environment, Part, Signature, numbered
from study.protocol.settings import Share
from study.protocol.streams import Key, stream

SIDE = 29
# These are in cycles a pixel.
SHAPE_FREQUENCY = (0.04, 0.0401)
TEXTURE_FREQUENCY = (0.25, 0.251)
MAX_POPULATION = 1_000_000
Samples = Annotated[int, Field(ge=50, le=1_000_000)]
Shares = Annotated[list[Share], Field(min_length=1)]
Rows = tuple[np.ndarray, np.ndarray]  # inputs and labels


def environment_of(name: str, rows: Rows, oracle: Rows | None, cuts: list[slice], source: int) -> Environment:
    """Cuts rows into splits, and numbers their sources from `source`. The labels keep their type."""

    def part(own: Rows, cut: slice) -> Part:
        x, y = (torch.from_numpy(column[cut]) for column in own)
        return Part(x, y, source + cut.start + torch.arange(len(y)))

    fit, validation, test = (part(rows, cut) for cut in cuts)
    return Environment(name, fit, validation, test, oracle_fit=part(oracle, cuts[0]) if oracle else None)


class Generated(DataSet):
    has_oracle: ClassVar[bool] = True

    samples: Samples = 50_000
    """Rows in each environment."""

    @model_validator(mode="after")
    def _fill_every_part(self) -> Self:
        if any(cut.start >= cut.stop for cut in self.split(self.samples)):
            raise ValueError("expected enough samples to give each split some")
        return self


class TwoFeatures(Generated):
    """Environments differ in how closely the spurious feature follows the label."""

    neutral: ClassVar[float]  # the environment's number at which it says nothing of the label

    train: Shares
    """For each training environment, how closely the spurious feature follows the label: p_s."""
    test: Shares
    """The same for each unseen environment."""
    invariant: Share = 0.75
    """The same for the invariant feature: p_i."""
    population: bool = False
    """Where the two features are the inputs, every split is the whole distribution, in exact proportions."""

    @model_validator(mode="after")
    def _countable(self) -> Self:
        if self.population and self._population_size() > MAX_POPULATION:
            raise ValueError(
                f"expected rounder probabilities: a population has at most {MAX_POPULATION:,} rows"
            )
        return self

    def environments(self) -> tuple[list[str], list[str]]:
        return numbered(self.train, self.test)

    def sample(self, spurious: float, rng: np.random.Generator) -> Rows:
        raise NotImplementedError

    def agreement(self, number: float) -> Fraction:
        """The probability that a feature has the label's sign."""
        return Fraction(str(number))

    def from_signs(self, signs: np.ndarray) -> Rows:
        """[n, 3] of ±1: the label, the invariant feature and the spurious one."""
        return signs[:, 1:].astype(np.float32), (signs[:, 0] > 0).astype(np.int64)

    def draw(self, root: Path, key: Key) -> Draw:
        training, unseen = self.environments()
        size = self._population_size() if self.population else self.samples
        cuts = [slice(0, size)] * 3 if self.population else self.split(size)
        make = self._population if self.population else self.sample
        environments = []
        for i, (name, number) in enumerate(zip(training + unseen, self.train + self.test, strict=True)):
            # The same stream again, so the oracle's rows differ only through the spurious feature.
            oracle = make(self.neutral, stream(*key, "data", name)) if name in training else None
            rows = make(number, stream(*key, "data", name))
            environments.append(environment_of(name, rows, oracle, cuts, i * size))
        return Draw(environments[: len(training)], environments[len(training) :], 2)

    def _population_size(self) -> int:
        spurious = (self.agreement(number).denominator for number in (*self.train, *self.test, self.neutral))
        return 2 * self.agreement(self.invariant).denominator * math.lcm(*spurious)

    def _population(self, spurious: float, rng: np.random.Generator) -> Rows:
        p, q = self.agreement(self.invariant), self.agreement(spurious)
        cells = list(product((1, -1), repeat=3))
        shares = [(p if a == y else 1 - p) * (q if b == y else 1 - q) / 2 for y, a, b in cells]
        counts = [int(share * self._population_size()) for share in shares]
        return self.from_signs(rng.permutation(np.repeat(cells, counts, 0)))


class TwoBit(TwoFeatures):
    """Toy Colored MNIST (Kamath et al. 2021): two bits of ±1 that often equal the label."""

    neutral: ClassVar[float] = 0.5

    train: Shares = Field(default=[0.9, 0.8])
    test: Shares = Field(default=[0.1])

    def signature(self, root: Path) -> Signature:
        return Signature((2,), 2, blind_sums=((0,),))

    def sample(self, spurious: float, rng: np.random.Generator) -> Rows:
        kept = rng.random((self.samples, 3)) < [1, self.invariant, spurious]
        return self.from_signs(rng.choice([-1, 1], (self.samples, 1)) * np.where(kept, 1, -1))


class ShapeTexture(TwoFeatures):
    """Shape-Texture (Huh and Baidya 2022): a coarse and a fine wave, whose angles follow the label's.

    Each angle equals the label's with its probability, and is otherwise drawn anew. An image is the
    product of a wave of 0.04 cycles a pixel and one of 0.25, turned by half those angles and stored as
    bytes.
    """

    neutral: ClassVar[float] = 0.0

    # The probability that an angle is the label's. Otherwise it is drawn anew.
    train: Shares = Field(default=[1.0, 0.8])
    test: Shares = Field(default=[0.0])
    task: Literal["classification", "regression"] = "classification"
    """The class is the sign of sin θ, for the label's angle θ. The image regression's target is exp(iθ)."""
    inputs: Literal["image", "linear"] = "image"
    """A 29×29 image, or the two angles' sines. The linear regression uses √2·cos for inputs and target,
    which gives the risks and constraints of the paper's complex form."""

    @model_validator(mode="after")
    def _finite_population(self) -> Self:
        if self.population and (self.task, self.inputs) != ("regression", "linear"):
            raise ValueError("expected `population` only with `task: regression` and `inputs: linear`")
        return self

    def signature(self, root: Path) -> Signature:
        image = self.inputs == "image"
        targets = 0
        if self.task == "regression":
            targets = 2 if image else 1  # exp(iθ) is complex
        return Signature((1, SIDE, SIDE) if image else (2,), 2, targets=targets)

    def sample(self, spurious: float, rng: np.random.Generator) -> Rows:
        angles = rng.uniform(0, 2 * np.pi, (self.samples, 3))  # of the label, the shape and the texture
        angles = np.where(rng.random(angles.shape) < [1, self.invariant, spurious], angles[:, :1], angles)
        label = angles[:, 0]
        upper = (np.sin(angles[:, 0]) >= 0).astype(np.int64)
        if self.inputs == "image":
            # A wave looks the same after half a turn, so it is turned by half the angle.
            frequencies = [rng.uniform(*band, self.samples) for band in (SHAPE_FREQUENCY, TEXTURE_FREQUENCY)]
            images = waves(angles[:, 1:] / 2, np.column_stack(frequencies))
            return images, upper if self.task == "classification" else np.exp(1j * label).astype(np.complex64)
        if self.task == "classification":
            return np.sin(angles[:, 1:]).astype(np.float32), upper
        # With real weights, √2·cos θ has the risks and constraints of the paper's exp(iθ).
        values = (np.sqrt(2) * np.cos(angles)).astype(np.float32)
        return values[:, 1:].copy(), values[:, 0].copy()

    def agreement(self, number: float) -> Fraction:
        return (1 + Fraction(str(number))) / 2

    def from_signs(self, signs: np.ndarray) -> Rows:
        """√2·cos θ on the four diagonals, which have the whole circle's second moments."""
        return signs[:, 1:].astype(np.float32), signs[:, 0].astype(np.float32)


def waves(angles: np.ndarray, frequencies: np.ndarray) -> np.ndarray:
    """Both [n, waves] -> bytes [n, 1, SIDE, SIDE]: the product of plane waves that peak at the centre."""
    axis = np.arange(SIDE, dtype=np.float32) - SIDE // 2
    down, across = ((2 * np.pi * frequencies * f(angles)).astype(np.float32) for f in (np.cos, np.sin))
    images = np.empty((len(angles), 1, SIDE, SIDE), np.uint8)
    for first in range(0, len(angles), 256):
        rows = slice(first, first + 256)
        phase = down[rows, :, None, None] * axis[:, None] + across[rows, :, None, None] * axis
        images[rows, 0] = np.rint(255 * ((1 + np.cos(phase)) / 2).prod(1))
    return images


class LinearModel(Generated):
    """The linear model of MRI's Theorem 5.1: a rotation of features that are the target, scaled, plus noise.

    Each environment draws its own scales for the spurious features. Nothing in it is Gaussian.
    """

    training_environments: Annotated[int, Field(ge=1, le=100)] = 4
    """Each draws the spurious features' scales from 0 to 2. In the unseen one they are negative."""
    invariant_features: Annotated[int, Field(ge=1, le=100)] = 2
    """Features whose scale is the same in every environment."""
    spurious_features: Annotated[int, Field(ge=1, le=100)] = 3
    """Features whose scale is the environment's."""
    samples: Samples = 2000
    same_rows: bool = False
    """All environments share their targets and invariant features, so the theorem holds for the sample."""

    def environments(self) -> tuple[list[str], list[str]]:
        return [f"train{i + 1}" for i in range(self.training_environments)], ["test1"]

    def signature(self, root: Path) -> Signature:
        return Signature((self.invariant_features + self.spurious_features,), 2, targets=1)

    def rotation(self, key: Key) -> np.ndarray:
        """x = rotation @ z, with the invariant features first in z. Weights w on x are w @ rotation on z."""
        size = self.invariant_features + self.spurious_features
        return np.linalg.qr(stream(*key, "rotation").normal(size=(size, size)))[0]

    def draw(self, root: Path, key: Key) -> Draw:
        training, unseen = self.environments()
        n = self.samples
        environments = []
        for i, name in enumerate(training + unseen):
            rng = stream(*key, "rows", "" if self.same_rows else name)
            own = stream(*key, "spurious", name)
            y = rng.uniform(-np.sqrt(3), np.sqrt(3), (n, 1))
            invariant = y + rng.laplace(size=(n, self.invariant_features))
            scales = own.uniform(0, 2, self.spurious_features) * (1 if name in training else -1)
            noise = own.exponential(size=(n, self.spurious_features)) - 1
            x, blind = (
                (np.hstack([invariant, signal + noise]) @ self.rotation(key).T).astype(np.float32)
                for signal in (scales * y, 0)
            )
            targets = y[:, 0].astype(np.float32)
            oracle = (blind, targets) if name in training else None
            source = 0 if self.same_rows else i * n
            environments.append(environment_of(name, (x, targets), oracle, self.split(n), source))
        return Draw(environments[: len(training)], environments[len(training) :], 2)
