"""The linear unit tests of Aubin et al. (2021)."""

from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import Field, model_validator

from study.data.base import Draw, Signature
from study.data.sets.latent import Generated, Samples, environment_of
from study.protocol.streams import Key, stream

NOISE = (0.1, 1.5, 2.0)  # example 1: each environment's standard deviation
PASTURES = ((0.95, 0.3), (0.97, 0.5), (0.99, 0.7))  # example 2: P(background = animal), P(cow)
Blocks = tuple[np.ndarray, np.ndarray, np.ndarray]  # invariant features, spurious features, labels
Sampler = Callable[[np.random.Generator], Blocks]


class LinearUnitTest(Generated):
    """Aubin et al.'s (2021) linear problems, whose inputs have an invariant and a spurious block.

    Each training environment `E0` has an unseen twin, `E0 shuffled`, whose spurious block is shuffled across
    rows. That is the paper's test split, and the oracle trains on such rows.
    """

    example: Literal[1, 2, 3]
    """1: regression from causes and effects. 2: cows and camels. 3: a small invariant margin."""
    scrambled: bool = False
    """The inputs are rotated at random, as in the paper's examples 1s, 2s and 3s."""
    task: Literal["classification", "regression"] = "classification"
    """Follows from `example`."""
    training_environments: Annotated[int, Field(ge=2, le=100)] = 3
    """The number of training environments. Those after the third draw their own parameters."""
    invariant_features: Annotated[int, Field(ge=1, le=100)] = 5
    """The first inputs, unless scrambled."""
    spurious_features: Annotated[int, Field(ge=0, le=100)] = 5
    """The other inputs."""
    samples: Samples = 10_000
    """Rows of each environment, over its three splits."""
    standardised: bool = True
    """Example 1's targets are scaled to a mean square of 1, as the report expects. The paper's are not."""

    @model_validator(mode="before")
    @classmethod
    def _task_of_the_example(cls, data: Any) -> Any:
        if not isinstance(data, dict) or data.get("example") not in (1, 2, 3):
            return data
        task = "regression" if data["example"] == 1 else "classification"
        if str(data.get("task", task)).casefold() != task:
            raise ValueError(f"expected no `task`, or {task}, which example {data['example']} is")
        return data | {"task": task}

    def environments(self) -> tuple[list[str], list[str]]:
        names = [f"E{i}" for i in range(self.training_environments)]
        return names, [f"{name} shuffled" for name in names]

    def signature(self, root: Path) -> Signature:
        blind = () if self.scrambled else tuple((i,) for i in range(self.invariant_features))
        size = self.invariant_features + self.spurious_features
        return Signature((size,), 2, targets=1 if self.example == 1 else 0, blind_sums=blind)

    def rotation(self, key: Key) -> np.ndarray:
        """x = [invariant, spurious] @ rotation."""
        size = self.invariant_features + self.spurious_features
        gaussian = stream(*key, "rotation").normal(size=(size, size))
        return np.linalg.qr(gaussian)[0] if self.scrambled else np.eye(size)

    def draw(self, root: Path, key: Key) -> Draw:
        training, unseen = self.environments()
        cuts = self.split(self.samples)
        rotation = self.rotation(key)
        example = (self._causes_and_effects, self._cows_and_camels, self._small_margin)[self.example - 1]
        samplers = [example(key, i) for i in range(len(training))] * 2  # each has an unseen twin
        drawn = [
            sample(stream(*key, "data", e)) for sample, e in zip(samplers, training + unseen, strict=True)
        ]
        scale = 1.0
        if self.example == 1 and self.standardised:
            scale = float(np.sqrt(np.mean([y[cuts[0]] ** 2 for *_, y in drawn[: len(training)]])))
        found = []
        for i, (name, (invariant, spurious, y)) in enumerate(zip(training + unseen, drawn, strict=True)):
            # Within each split, so that none holds a part of another's rows.
            rng = stream(*key, "shuffle", name)
            shuffled = np.concatenate([rng.permutation(spurious[cut]) for cut in cuts])
            labels = (y / scale).astype(np.float32) if self.example == 1 else y.astype(np.int64)
            plain, blind = (
                ((np.hstack([invariant, block]) @ rotation).astype(np.float32), labels)
                for block in (spurious, shuffled)
            )
            rows, oracle = (plain, blind) if name in training else (blind, None)
            found.append(environment_of(name, rows, oracle, cuts, i * self.samples))
        return Draw(found[: len(training)], found[len(training) :], 2, target_scale=(0.0, scale))

    def _noise(self, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """Standard normal, for the two blocks."""
        invariant = rng.normal(size=(self.samples, self.invariant_features))
        return invariant, rng.normal(size=(self.samples, self.spurious_features))

    def _causes_and_effects(self, key: Key, index: int) -> Sampler:
        shared = stream(*key, "weights")
        causes = self.invariant_features
        effects = self.spurious_features
        to_hidden = shared.normal(size=(causes, causes)) / causes
        to_effects = shared.normal(size=(causes, effects)) / max(1, effects)
        deviation = NOISE[index] if index < 3 else 10 ** stream(*key, "environment", index).uniform(-2, 1)

        def sample(rng: np.random.Generator) -> Blocks:
            invariant, noise = self._noise(rng)
            hidden = deviation * (invariant @ to_hidden + rng.normal(size=invariant.shape))
            return deviation * invariant, hidden @ to_effects + noise, hidden.sum(1)

        return sample

    def _cows_and_camels(self, key: Key, index: int) -> Sampler:
        own = stream(*key, "environment", index)
        agreement, cows = PASTURES[index] if index < 3 else (own.uniform(0.9, 1), own.uniform(0.3, 0.7))

        def sample(rng: np.random.Generator) -> Blocks:
            animal, agrees = np.where(rng.random((2, self.samples, 1)) < [[[cows]], [[agreement]]], 1, -1)
            first, second = (noise / np.sqrt(10) for noise in self._noise(rng))
            return 0.01 * (animal + first), animal * agrees + second, (animal + first).sum(1) > 0

        return sample

    def _small_margin(self, key: Key, index: int) -> Sampler:
        shortcut = stream(*key, "environment", index).normal(size=self.spurious_features)

        def sample(rng: np.random.Generator) -> Blocks:
            # Half the rows of each split are of each class.
            y = np.concatenate(
                [rng.permutation(np.arange(c.start, c.stop) % 2) for c in self.split(self.samples)]
            )
            sign = 1 - 2 * y[:, None]
            first, second = self._noise(rng)
            return 0.1 * (sign + first), sign * shortcut + 0.1 * second, y

        return sample
