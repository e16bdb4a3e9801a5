"""Runs of one arm and shape that train side by side, each at its own step and with its own rates."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch
from torch import Tensor

from study.methods.base import Method
from study.methods.step import Step
from study.networks.base import Weights, stack
from study.protocol.plan import Run
from study.protocol.schema import FULL
from study.trainers import batches
from study.trainers.feed import Feed
from study.trainers.stacked import optimiser, schedule
from study.trainers.stacked.flat import Layout
from study.trainers.stacked.update import OWN, Arguments, Update, compute_type, named, storage_type


@dataclass(frozen=True)
class Segment:
    """A stretch of one run, from step `start` up to its last stop. The weights are kept at each stop."""

    run: Run
    stops: tuple[int, ...]
    start: int = 0
    weights: Weights | None = None  # at `start`, with the buffers; None: newly drawn

    @property
    def length(self) -> int:
        return max(self.stops) - self.start


class Stack:
    """Its `step_` has fixed shapes and reads nothing back from the device, so it can be captured."""

    def __init__(
        self,
        method: Method,
        rows: batches.TrainingRows,
        segments: Sequence[Segment],
        step_type: type[Step] = Step,
    ) -> None:
        self.rows = rows
        self.segments = segments
        self.network = method.setup.network
        self.training = segments[0].run.arm.training
        self.device = rows.y.device
        self.iteration = 0
        starts = [
            segment.weights or method.initialise(segment.run.key) | self.network.buffers()
            for segment in segments
        ]
        own = [
            {OWN + name: value for name, value in method.parameters(segment.run.key).items()}
            for segment in segments
        ]
        # Sorted, because weights that come back from a file are.
        trained = dict(sorted((self._stack(starts) | self._stack(own)).items()))
        self.buffers = {name: trained.pop(name) for name in self.network.buffers()}
        self.layout = Layout(trained)
        self.update: Callable[[Arguments], None] = Update(method, self.training, self.layout, step_type)
        self.flat = self.layout.pack(list(trained.values()))
        del starts, trained  # so that the moments can take their memory
        self.moments = optimiser.moments(self.flat, self.training)
        self.state = self._stack([method.state() for _ in segments])
        self.last_penalty = torch.full_like(self.flat[:, 0], torch.nan)
        self.counter = torch.zeros(1, dtype=torch.int64, device=self.device)

        names = [environment.name for environment in rows.draw.training]
        self.hyperparameters = self._stack(
            [_hyperparameters(method, segment.run, names) for segment in segments]
        )
        self.rates = self._table([schedule.rates(segment.run) for segment in segments]).to(self.flat.dtype)
        self.rates = self.rates.mT.unsqueeze(-1).contiguous().to(self.device)  # [iterations, fields, S, 1]
        self.seeds = self._table(
            [batches.multipliers(segment.run.key, segment.run.steps) for segment in segments]
        )
        self.host_seeds = self.seeds[:, 0]
        self.seeds = self.seeds.to(self.device)
        size = segments[0].run.hyperparameters["batch_size"]
        self.starts = torch.tensor([segment.start for segment in segments], device=self.device)
        self.shares_batches = False
        settings = (size, self.training.batches, self.training.precision)
        self.draws = [(segment.run.key, settings) for segment in segments]  # with the seed, they fix a batch
        self.stored: Tensor | None = None  # the current step's rows, where the caller takes them from `feed`
        self.slots = None
        if size != FULL:
            slots = [batches.slots(segment.run.key, names, int(size)) for segment in segments]
            self.slots = torch.from_numpy(np.stack(slots)).to(self.device)

    def __len__(self) -> int:
        return len(self.flat)

    def arguments(self) -> Arguments:
        """What the update takes at the current step, with its batch."""
        rates = self.rates.index_select(0, self.counter)[0]
        seed = self.seeds.index_select(0, self.counter)[0]
        batch = self._shared_batch(seed) if self.shares_batches else self._batch(seed)
        return Arguments(
            flat=self.flat,
            moments=self.moments,
            buffers=self.buffers,
            state=self.state,
            last_penalty=self.last_penalty,
            hyperparameters=self.hyperparameters,
            rates=rates,
            seed=seed,
            x=batch.x,
            labels=batch.labels,
            row_weights=batch.row_weights,
        )

    def feed(self) -> Feed | None:
        """A reader of each iteration's rows. Stacks that share batches have none: each would read all."""
        if self.slots is None or self.shares_batches:
            return None
        rotating = self.training.batches == "rotating"
        return self.rows.feed(self.slots, self.seeds, self.starts[: len(self)] if rotating else None)

    def step_(self) -> None:
        if not (self.network.capturable or (self.flat.is_cuda and torch.cuda.is_current_stream_capturing())):
            torch.manual_seed(int(self.host_seeds[self.iteration]))
        self.update(self.arguments())
        self.counter.add_(1)

    def weights(self) -> Weights:
        """Views [S, ...] of the trained tensors and the buffers."""
        return self.layout.unpack(self.flat) | self.buffers

    def changing(self) -> Weights:
        """Every tensor that a step changes."""
        return {
            "flat": self.flat,
            "last_penalty": self.last_penalty,
            "counter": self.counter,
            **{f"moment/{i}": moment for i, moment in enumerate(self.moments)},
            **named(self.buffers, self.state),
        }

    def restore_(self, saved: Weights) -> None:
        for name, tensor in self.changing().items():
            tensor.copy_(saved[name])

    def reset_optimiser_(self, position: int) -> None:
        for moment in self.moments:
            moment[position].zero_()

    def shrink_(self, count: int) -> None:
        """Go on with the first `count` runs only."""
        self.flat = self.flat[:count]
        self.last_penalty = self.last_penalty[:count]
        self.moments = [moment[:count] for moment in self.moments]
        self.buffers, self.state, self.hyperparameters = (
            {name: value[:count] for name, value in tensors.items()}
            for tensors in (self.buffers, self.state, self.hyperparameters)
        )
        self.rates = self.rates[:, :, :count].contiguous()
        self.seeds = self.seeds[:, :count].contiguous()
        self.slots = None if self.slots is None else self.slots[:count]

    def _batch(self, seed: Tensor) -> batches.Batch:
        dtype = compute_type(self.training)
        cast = partial(self.network.cast, dtype=dtype)
        if self.slots is None:
            return self.rows.full(seed, dtype, cast)
        if self.training.batches == "rotating":
            steps = self.starts[: len(self)] + self.counter
            return self.rows.rotate(steps, self.slots.shape[-1], seed, cast, self.stored)
        return self.rows.sample(self.slots, seed, cast, self.stored)

    def _shared_batch(self, seed: Tensor) -> batches.Batch:
        """A trial's arms get the same rows at a step. Stacks that take turns gather them once."""
        key = (self.network, self.draws[: len(self)], seed.tolist())
        if self.rows.latest is None or self.rows.latest[0] != key:
            self.rows.latest = None  # so that the new batch can take its memory
            self.rows.latest = key, self._batch(seed)
        return self.rows.latest[1]

    def _stack(self, models: list[Weights]) -> Weights:
        dtype = storage_type(self.training)
        return {
            name: value.to(self.device, dtype if value.is_floating_point() else value.dtype)
            for name, value in stack(models).items()
        }

    def _table(self, columns: list[np.ndarray]) -> Tensor:
        """Join the runs' values by step into [iterations, S, ...]. A run that has ended repeats its last."""
        iterations = np.arange(max(1, *(segment.length for segment in self.segments)))
        rows = [
            c.take(segment.start + iterations, 0, mode="clip")
            for c, segment in zip(columns, self.segments, strict=True)
        ]
        return torch.from_numpy(np.stack(rows, 1))


def _hyperparameters(method: Method, run: Run, environments: list[str]) -> Weights:
    drawn = run.hyperparameters
    return {
        name: torch.tensor(
            [drawn[f"{name}/{e}"] for e in environments] if name in method.per_environment else drawn[name],
            dtype=torch.float64,
        )
        for name in method.search
    }
