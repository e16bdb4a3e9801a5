"""What a trainer is: training splits, hyperparameters and a seed in; a predictor for each checkpoint out."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from study.data.base import Signature
from study.errors import RunError
from study.methods.base import Method
from study.networks.base import Network, Pass, Size, Weights, stack
from study.plan import Replicate, Run
from study.protocol.settings import Value
from study.store.lock import ExecutionStrategy
from study.streams import digest
from study.timing import now
from study.trainers.batches import single
from study.trainers.checkpoint import Checkpoint

if TYPE_CHECKING:
    from study.workspace import Loaded

# What a record says where its runs were not executed as planned. A replay does as they say.
SPLIT = "out of memory, so the stack was split"
ONE_BY_ONE = "out of memory, so the arms ran one at a time, without CUDA graphs"
NOT_COMPILED = "compilation is not available, so training runs eagerly"
NOT_CAPTURED = "the CUDA graph did not match the eager step, so training runs without it"
BY_ENVIRONMENT = "out of memory, so a step took one environment at a time"
FALLBACKS = frozenset({SPLIT, ONE_BY_ONE, NOT_COMPILED, NOT_CAPTURED, BY_ENVIRONMENT})

Predictor = Callable[[Tensor], Tensor]  # inputs [N, ...] -> logits [N, signature.outputs]
Split = tuple[Tensor, Tensor]  # inputs [n, ...] and labels [n]


@dataclass(frozen=True)
class Problem:
    """All that one run may learn from: no validation or test row, and no unseen environment."""

    method: Method
    signature: Signature
    hyperparameters: dict[str, Value]
    seed: int  # of the trial, so the same for every arm. Torch's generator starts from it
    device: torch.device
    checkpoints: list[int]  # the steps after which a state is wanted; the last ends the run
    splits: Callable[[], list[Split]]  # each training environment's whole training split
    batch: Callable[[int], list[Split]]  # each one's rows at a step: those that every arm gets


@dataclass(frozen=True)
class Fit:
    """Runs of one shape to train with one method."""

    method: Method
    runs: Sequence[Run]
    name: str = ""  # if the method is not that of the runs' arm. It then gets no curve


@dataclass(frozen=True)
class Trained:
    fit: Fit
    states: list[Weights]  # each run's, at its end
    curves: list[list[list[float]]]  # each run's rows of the step, what `Observer` gives, and the penalty
    seconds: float
    preparation: float = 0.0  # further seconds, spent compiling and capturing
    own: list[Weights] = field(default_factory=list)  # each run's values of `Method.parameters`
    fallbacks: frozenset[str] = frozenset()


@dataclass
class Trainer:
    """Trains the methods that name it in `Method.trainer`. A subclass needs `fit` and `predictor`.

    One that trains several runs at once overrides `train`, `network`, `steps` and `seconds` instead.
    """

    loaded: "Loaded"
    strategy: ExecutionStrategy = field(default_factory=ExecutionStrategy)
    checkpoint: Checkpoint = field(default_factory=Checkpoint)
    frugal: bool = False  # memory has run out, so spend time to save it

    def fit(self, problem: Problem) -> Iterator[tuple[int, Weights]]:
        """Yield the step and the learner's state, as tensors, at each of `problem.checkpoints`.

        A learner without steps yields the last alone.
        """
        raise NotImplementedError

    @classmethod
    def predictor(cls, method: Method, hyperparameters: dict[str, Value], state: Weights) -> Predictor:
        """From a state that `fit` gave, perhaps in another process. It is on the run's device."""
        raise NotImplementedError

    def network(self, run: Run) -> Network:
        """What turns this run's state into logits."""
        build = partial(self.predictor, self.loaded.method_of(run), run.hyperparameters)
        return _Opaque(run.arm.name, self.loaded.signature, build)

    @classmethod
    def steps(cls, replicate: Replicate, runs: Sequence[Run]) -> int:
        """What training these runs will report to the checkpoint's `advance`."""
        return sum(run.steps for run in runs)

    def seconds(self, fits: Sequence[Fit]) -> tuple[float, float]:
        """An estimate of training one run of each, and of what every worker must first compile."""
        total = 0.0
        for fit in fits:
            problem, started = self._problem(fit.method, fit.runs[0]), now(self.loaded.device)
            step, _ = next(self.fit(problem), (0, {}))
            total += (now(self.loaded.device) - started) * fit.runs[0].steps / max(1, step)
        return total, 0.0

    def train(self, fits: Sequence[Fit]) -> Iterator[Trained]:
        """Each fit as soon as it is done. Take them all, and keep in the checkpoint what is wanted of each.

        A stop here loses the run that is under way, and no other.
        """
        for fit in fits:
            prefix = f"{tuple(run.trial for run in fit.runs)} trained {fit.name or fit.runs[0].arm.name}/"
            done = [self.checkpoint.once(prefix + r.id, partial(self._run, fit.method, r)) for r in fit.runs]
            states = [{n[1:]: t.to(self.loaded.device) for n, t in d.items() if n[0] == "/"} for d in done]
            seconds = sum(float(each["seconds"]) for each in done)
            yield Trained(fit, states, [each["curve"].tolist() for each in done], seconds)
            self.checkpoint.forget(prefix)

    def _run(self, method: Method, run: Run) -> Weights:
        started, network, curve, done = now(self.loaded.device), self.network(run), [], 0
        problem = self._problem(method, run)
        torch.manual_seed(problem.seed)
        for step, given in self.fit(problem):
            state = {name: tensor.detach().to(problem.device, copy=True) for name, tensor in given.items()}
            if not state:
                raise RunError(f"{type(self).__name__}.fit gave an empty state; expected at least one tensor")
            with torch.random.fork_rng(devices=[]):  # building a predictor must not change the training
                curve.append([step, *self.loaded.observer(network, stack([state]))[0].tolist(), torch.nan])
            self.checkpoint.advance(step - done)
            if (done := step) < run.steps:
                self.checkpoint.tick()
        if done != run.steps:
            raise RunError(f"{type(self).__name__}.fit ended at step {done}, not at the last, {run.steps}")
        found = {"curve": torch.tensor(curve), "seconds": torch.tensor(now(self.loaded.device) - started)}
        return found | {f"/{name}": tensor for name, tensor in state.items()}

    def _problem(self, method: Method, run: Run) -> Problem:
        loaded, pool = self.loaded, self.loaded.pool_of(method)
        interval = -(-run.steps // loaded.experiment.evaluation.curve_points)
        return Problem(
            method=method,
            signature=loaded.signature,
            hyperparameters=dict(run.hyperparameters),
            seed=int(digest([*run.key, "seed"])[:7], 16),
            device=loaded.device,
            checkpoints=[*range(interval, run.steps, interval), run.steps],
            splits=pool.splits,
            batch=pool.batches(run),
        )


class _Opaque(Network):
    """Another's learner as a network with no layers: it can be scored, but not probed or adapted."""

    capturable = False
    size = Size(weights=1, activations=4096, flops=0)  # not known; so many put about 256 rows in a call

    def __init__(self, name: str, signature: Signature, build: Callable[[Weights], Predictor]) -> None:
        self.name, self.signature, self.build, self.layers = name, signature, build, []
        self.built: tuple[Any, list[Predictor]] = None, []

    def cast(self, x: Tensor, dtype: torch.dtype) -> Tensor:
        return single(x)

    def forward(self, weights: Weights, x: Tensor, groups: int | None = None) -> Pass:
        if self.built[0] is not weights:
            self.built = weights, [self.build({n: w[i] for n, w in weights.items()}) for i in range(len(x))]
        logits = torch.stack(
            [torch.as_tensor(predict(rows)) for predict, rows in zip(self.built[1], x, strict=True)]
        )
        if logits.shape[1:] != (expected := (x.shape[1], self.signature.outputs)):
            raise RunError(
                f"the predictor of '{self.name}' gave the shape {tuple(logits.shape[1:])}. Expected "
                f"{expected}: the rows, and signature.outputs, in which two classes share one logit."
            )
        return Pass(logits.to(x.device), {}, [])
