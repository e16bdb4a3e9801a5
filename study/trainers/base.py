"""What a trainer is: training splits, hyperparameters and a seed in; a predictor for each checkpoint out."""

import math
import random
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from typing import TypeVar

import numpy as np
import torch
from torch import Tensor

from study.data.base import Signature
from study.devices.timing import now
from study.errors import RunError
from study.methods.base import Method
from study.networks.base import Network, Pass, Size, Weights, stack
from study.protocol.plan import Replicate, Run
from study.protocol.schema import Arm
from study.protocol.settings import Value
from study.protocol.streams import digest
from study.store.lock import Stacking
from study.trainers import TRAINERS
from study.trainers.batches import Split, single
from study.trainers.feed import NOT_PINNED
from study.trainers.loaded import Loaded
from study.trainers.resume import ResumeState, under

# What a record says where its runs were not executed as planned. A replay does as they say.
SPLIT = "out of memory, so the stack was split"
ONE_BY_ONE = "out of memory, so the arms ran one at a time, without CUDA graphs"
NOT_COMPILED = "compilation is not available, so training runs eagerly"
NOT_CAPTURED = "the CUDA graph did not match the eager step, so training runs without it"
BY_ENVIRONMENT = "out of memory, so a step took one environment at a time"
FALLBACKS = frozenset({SPLIT, ONE_BY_ONE, NOT_COMPILED, NOT_CAPTURED, BY_ENVIRONMENT, NOT_PINNED})

Predictor = Callable[[Tensor], Tensor]  # inputs [N, ...] -> logits [N, signature.outputs]


@dataclass(frozen=True)
class Problem:
    """All that one run may learn from: no validation or test row, and no unseen environment."""

    run: str
    """The run's id."""
    method: Method
    """The arm's method, with its `options`."""
    signature: Signature
    """The input's `shape`, the `classes` and the `outputs`."""
    hyperparameters: dict[str, Value]
    """The trial's `lr`, `weight_decay`, `batch_size` and `steps`, the network's drawn options, and the
    method's `search`."""
    seed: int
    """The trial's seed, which every arm shares. Python's, NumPy's and torch's global generators start from
    it; seed any other yourself, or replays will differ."""
    device: torch.device
    """Where the inputs are."""
    checkpoints: list[int]
    """The steps after which a state is wanted. The last ends the run."""
    splits: Callable[[], list[Split]]
    """Called, it gives the inputs and labels of each training environment's whole training split."""
    batch: Callable[[int], list[Split]]
    """Called with a step from 0, it gives each environment's batch, which every arm shares."""


@dataclass(frozen=True)
class Fit:
    """Runs of one shape to train with one method."""

    method: Method
    runs: Sequence[Run]
    name: str = ""  # if the method is not that of the runs' arm. It then gets no curve and no earlier states

    @property
    def arm(self) -> Arm | None:
        return None if self.name else self.runs[0].arm


@dataclass(frozen=True)
class Trained:
    fit: Fit
    states: list[Weights]  # each run's, at its end
    earlier: list[list[Weights]]  # the same for each of `Evaluation.earlier`
    curves: list[list[list[float]]]  # each run's rows of the step, what `Observer` gives, and the penalty
    seconds: float
    preparation: float = 0.0  # further seconds, spent compiling and capturing
    own: list[Weights] = field(default_factory=list)  # each run's values of `Method.parameters`
    fallbacks: frozenset[str] = frozenset()
    metrics: Weights = field(default_factory=dict)  # what the trainer itself measured, [S] each


@dataclass
class Trainer:
    """Trains the methods that name it in `Method.trainer`. A subclass needs `fit` and `predictor`.

    One that trains several runs at once overrides `train`, `network`, `steps` and `seconds` instead.
    """

    loaded: Loaded
    stacking: Stacking = field(default_factory=Stacking)
    resume: ResumeState = field(default_factory=ResumeState)
    low_memory: bool = False  # memory has run out, so spend time to save it

    def fit(self, problem: Problem) -> Iterator[tuple[int, Weights]]:
        """Yield the step and the learner's state, as tensors, at each of `problem.checkpoints`.

        A learner without steps yields the last alone.
        """
        raise NotImplementedError

    @classmethod
    def predictor(cls, method: Method, hyperparameters: dict[str, Value], state: Weights) -> Predictor:
        """Build the predictor of a state that `fit` gave, perhaps in another process, on the run's device."""
        raise NotImplementedError

    @classmethod
    def check(cls, method: Method, hyperparameters: dict[str, Value]) -> None:
        """Raise if such a run is sure to fail. It is called when the protocol is read, and has no data."""

    @classmethod
    def not_drawn(cls, method: type[Method]) -> Collection[str]:
        """Which of `lr` and `weight_decay` this method's runs do without."""
        return ()

    def restore(self, run: Run, state: Weights) -> Predictor:
        return self.predictor(self.loaded.method_of(run), run.hyperparameters, state)

    def network(self, run: Run) -> Network:
        """What turns this run's state into logits."""
        return _Opaque(run.arm.name, self.loaded.signature, partial(self.restore, run))

    @classmethod
    def steps(cls, replicate: Replicate, runs: Sequence[Run]) -> int:
        """The number of steps that training these runs will report to `ResumeState.advance`."""
        return sum(run.steps for run in runs)

    def seconds(self, fits: Sequence[Fit]) -> tuple[float, float]:
        """Estimate the seconds to train one run of each fit, and those that every worker first compiles."""
        total = 0.0
        for fit in fits:
            problem = self.problem(fit.runs[0], fit.method)
            started = now(self.loaded.device)
            step, _ = next(self.fit(problem), (0, {}))
            total += (now(self.loaded.device) - started) * fit.runs[0].steps / max(1, step)
        return total, 0.0

    def train(self, fits: Sequence[Fit]) -> Iterator[Trained]:
        """Yield each fit as soon as it is done. The caller takes all, and keeps what it wants in `resume`.

        A stop here loses the run that is under way, and no other.
        """
        for fit in fits:
            self.resume.working_on(fit.runs[0].arm.name)
            prefix = f"{self._piece(fit)}\t"
            done = [
                self.resume.once(prefix + run.id, partial(self._run, fit.method, run)) for run in fit.runs
            ]
            checkpoints = range(self.loaded.experiment.evaluation.checkpoints)
            *earlier, final = ([self._state(results, k) for results in done] for k in checkpoints)
            curves = [results["curve"].tolist() for results in done]
            yield Trained(fit, final, earlier, curves, sum(float(results["seconds"]) for results in done))
            self.resume.forget(prefix)

    def _state(self, results: Weights, checkpoint: int) -> Weights:
        return {n: t.to(self.loaded.device) for n, t in under(f"state {checkpoint}/", results).items()}

    def _run(self, method: Method, run: Run) -> Weights:
        """Fit one run. Returns its state at each checkpoint, its curve and its seconds, as named tensors."""
        started = now(self.loaded.device)
        network = self.network(run)
        problem = self.problem(run, method)
        found: Weights = {}
        curve = []
        done = 0
        seed_generators(problem.seed)
        for step, given in self.fit(problem):
            state = {name: tensor.detach().to(problem.device, copy=True) for name, tensor in given.items()}
            if not state:
                raise RunError(f"{type(self).__name__}.fit gave an empty state; expected at least one tensor")
            for k, due in enumerate([*self._earlier(run), run.steps]):
                if done < due <= step:
                    found |= {f"state {k}/{name}": tensor for name, tensor in state.items()}
            with generators_kept():  # building a predictor must not change the training
                curve.append([step, *self.loaded.observer(network, stack([state]))[0].tolist(), torch.nan])
            if self.resume.watch:
                self.resume.watch(curve[-1])
            self.resume.advance(step - done)
            done = step
            if done < run.steps:
                self.resume.tick()
        if done != run.steps:
            raise RunError(f"{type(self).__name__}.fit ended at step {done}, not at the last, {run.steps}")
        return found | {"curve": torch.tensor(curve), "seconds": torch.tensor(now(problem.device) - started)}

    def _earlier(self, run: Run) -> list[int]:
        """The steps of the checkpoints that selection may choose, besides the last."""
        evaluation = self.loaded.experiment.evaluation
        return [evaluation.step(run.steps, checkpoint) for checkpoint in evaluation.earlier]

    def _piece(self, fit: Fit) -> str:
        """The name under which `resume` keeps the fit."""
        without = "" if self.loaded.left_out is None else f"without {self.loaded.left_out}\t"
        return fit.name or f"{tuple(run.trial for run in fit.runs)} {without}trained {fit.runs[0].arm.name}"

    def problem(self, run: Run, method: Method | None = None) -> Problem:
        method = method or self.loaded.method_of(run)
        loaded = self.loaded
        rows = loaded.rows_of(method, run.arm.by_groups)
        rows_at = rows.batches(run)
        interval = math.ceil(run.steps / loaded.experiment.evaluation.curve_points)

        def batch(step: int) -> list[Split]:
            self.resume.working_on(run.arm.name)  # a sign of life, between checkpoints that are far apart
            return rows_at(step)

        return Problem(
            run=run.id,
            method=method,
            signature=loaded.signature,
            hyperparameters=dict(run.hyperparameters),
            seed=int(digest([*run.key, "seed"])[:7], 16),
            device=loaded.device,
            checkpoints=sorted({*range(interval, run.steps, interval), *self._earlier(run), run.steps}),
            splits=rows.splits,
            batch=batch,
        )


T = TypeVar("T")


def by_trainer(items: Iterable[T], name: Callable[[T], str]) -> dict[type[Trainer], list[T]]:
    groups: dict[type[Trainer], list[T]] = {}
    for item in items:
        groups.setdefault(TRAINERS[name(item)], []).append(item)
    return groups


def train(
    loaded: Loaded,
    fits: Sequence[Fit],
    stacking: Stacking,
    resume: ResumeState,
    low_memory: bool = False,
) -> Iterator[Trained]:
    """Train each fit with its method's trainer. Those that share a warm-up must be on the same trials."""
    for kind, own in by_trainer(fits, lambda fit: fit.method.trainer).items():
        yield from kind(loaded, stacking, resume, low_memory).train(own)


def seed_generators(seed: int) -> None:
    """Seed the global generators, which other people's code draws from."""
    random.seed(seed)
    np.random.seed(seed)
    torch.manual_seed(seed)


@contextmanager
def generators_kept() -> Iterator[None]:
    """Put the global generators back as they were, whatever is drawn inside."""
    python = random.getstate()
    numpy = np.random.get_state()
    with torch.random.fork_rng([torch.cuda.current_device()] if torch.cuda.is_initialized() else []):
        yield
    random.setstate(python)
    np.random.set_state(numpy)


class _Opaque(Network):
    """Another's learner as a network with no layers: it can be scored, but not probed or adapted."""

    capturable = False
    size = Size(weights=1, activations=4096, flops=0)  # not known; so many put about 256 rows in a call

    def __init__(self, name: str, signature: Signature, build: Callable[[Weights], Predictor]) -> None:
        self.name = name
        self.signature = signature
        self.build = build
        self.layers = []
        self.built_from: Weights | None = None
        self.predictors: list[Predictor] = []

    def cast(self, x: Tensor, dtype: torch.dtype) -> Tensor:
        return single(x)

    def forward(self, weights: Weights, x: Tensor, groups: int | None = None) -> Pass:
        if self.built_from is not weights:
            self.predictors = [self.build({n: w[i] for n, w in weights.items()}) for i in range(len(x))]
            self.built_from = weights
        logits = torch.stack(
            [torch.as_tensor(predict(rows)) for predict, rows in zip(self.predictors, x, strict=True)]
        )
        expected = (x.shape[1], self.signature.outputs)
        if logits.shape[1:] != expected:
            raise RunError(
                f"the predictor of '{self.name}' gave the shape {tuple(logits.shape[1:])}. Expected "
                f"{expected}: the rows, and signature.outputs, in which two classes share one logit."
            )
        return Pass(logits.to(x.device), {}, [])
