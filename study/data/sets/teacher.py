"""The paper's two teacher-student generators (its figure 4). Each replicate draws its own teachers."""

from collections.abc import Callable
from itertools import pairwise
from pathlib import Path
from typing import Annotated, ClassVar

import numpy as np
from pydantic import Field

from study.data.base import DataSet, Draw, Signature, numbered
from study.data.spurious import agreeing
from study.protocol.settings import Count, Share
from study.protocol.streams import Key, stream

Teacher = Callable[[np.ndarray], np.ndarray]
Sampler = Callable[[float, np.random.Generator], tuple[np.ndarray, np.ndarray]]


class TeacherData(DataSet):
    has_oracle: ClassVar[bool] = True

    train: list[float]
    test: list[float]
    classes: Annotated[int, Field(ge=2, le=100)] = 2
    """The number of classes."""
    samples: Annotated[int, Field(ge=50, le=10_000_000)] = 4000
    """Rows in each environment."""
    features: Annotated[int, Field(ge=2, le=10_000)] = 16
    """Inputs."""
    teacher_width: Count = 32
    """The width of the teachers, which are random tanh networks that each replicate draws."""
    teacher_depth: Count = 1
    """The teachers' hidden layers."""

    def environments(self) -> tuple[list[str], list[str]]:
        return numbered(self.train, self.test)

    def signature(self, root: Path) -> Signature:
        return Signature((self.features,), self.classes)

    def sampler(self, rng: np.random.Generator) -> Sampler:
        """Freeze the teachers. The result draws (x, y) given an environment's number."""
        raise NotImplementedError

    def neutral(self) -> float:
        """The environment's number at which the spurious feature says nothing of the label."""
        raise NotImplementedError

    def draw(self, root: Path, key: Key) -> Draw:
        sample = self.sampler(stream(*key, "teacher"))
        training, unseen = self.environments()
        environments = []
        for i, (name, value) in enumerate(zip(training + unseen, self.train + self.test, strict=True)):
            x, y = sample(value, stream(*key, "data", name))
            # The same stream again, so the oracle's rows differ only through the spurious feature.
            oracle = sample(self.neutral(), stream(*key, "data", name)) if name in training else None
            source = i * self.samples + np.arange(self.samples)
            environments.append(self.environment(name, x, y, source, oracle))
        return Draw(environments[: len(training)], environments[len(training) :], self.classes)

    def teacher(self, inputs: int, outputs: int, rng: np.random.Generator) -> Teacher:
        """A random tanh network, with outputs of mean 0 and variance 1 on standard normal inputs."""
        sizes = [inputs, *[self.teacher_width] * self.teacher_depth, outputs]
        weights = [rng.normal(0, m**-0.5, (m, n)) for m, n in pairwise(sizes)]

        def raw(x: np.ndarray) -> np.ndarray:
            for weight in weights[:-1]:
                x = np.tanh(x @ weight)
            return x @ weights[-1]

        reference = raw(rng.normal(size=(2000, inputs)))
        mean, deviation = reference.mean(0), reference.std(0)
        return lambda x: (raw(x) - mean) / deviation


class AntiCausalTeacher(TeacherData):
    """y -> x. A context equals y with the environment's probability. x is a teacher's image of a noisy
    one-hot code of y and a less noisy one of the context."""

    train: Annotated[list[Share], Field(min_length=1)] = Field(default=[0.95, 0.8])
    """For each training environment, the probability that the context equals the label."""
    test: Annotated[list[Share], Field(min_length=1)] = Field(default=[0.1])
    """The same for each unseen environment."""
    label_code_noise: Annotated[float, Field(ge=0)] = 0.9
    """The standard deviation of the noise in the label's code."""
    context_code_noise: Annotated[float, Field(ge=0)] = 0.2
    """The same for the context's code."""

    def neutral(self) -> float:
        return 1 / self.classes

    def sampler(self, rng: np.random.Generator) -> Sampler:
        teacher = self.teacher(2 * self.classes, self.features, rng)
        codes = np.eye(self.classes) - 1 / self.classes

        def sample(agreement: float, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
            y = rng.integers(self.classes, size=self.samples)
            context = agreeing(y, agreement, self.classes, rng)
            label_code = rng.normal(codes[y], self.label_code_noise)
            context_code = rng.normal(codes[context], self.context_code_noise)
            return teacher(np.hstack([label_code, context_code])).astype(np.float32), y

        return sample


class CausalTeacher(TeacherData):
    """x -> y. x is an invariant and a spurious block. y is drawn from one teacher's logits on the first,
    plus the environment's β times another's on the second."""

    train: Annotated[list[float], Field(min_length=1)] = Field(default=[2.0, 0.75])
    """For each training environment, β: the weight of the spurious block's logits."""
    test: Annotated[list[float], Field(min_length=1)] = Field(default=[-1.0])
    """The same for each unseen environment."""
    logit_scale: Annotated[float, Field(gt=0)] = 3.0
    """Higher gives less label noise."""

    def signature(self, root: Path) -> Signature:
        invariant = tuple((feature,) for feature in range(self.features // 2))
        return Signature((self.features,), self.classes, blind_sums=invariant)

    def neutral(self) -> float:
        return 0.0

    def sampler(self, rng: np.random.Generator) -> Sampler:
        cut = self.features // 2
        invariant = self.logits(cut, rng)
        spurious = self.logits(self.features - cut, rng)

        def sample(beta: float, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
            x = rng.normal(size=(self.samples, self.features))
            logits = self.logit_scale * (invariant(x[:, :cut]) + beta * spurious(x[:, cut:]))
            return x.astype(np.float32), (logits + rng.gumbel(size=logits.shape)).argmax(1)

        return sample

    def logits(self, inputs: int, rng: np.random.Generator) -> Teacher:
        """A teacher whose differences between logits have variance 1, so that β compares like with like."""
        teacher = self.teacher(inputs, self.classes, rng)
        reference = teacher(rng.normal(size=(2000, inputs)))
        spread = np.sqrt(2 * reference.var(1, ddof=1).mean())
        return lambda x: teacher(x) / spread
