"""Training batches, drawn on the device with no generator.

Each position of a trial's batch has a fixed random number a, and each step a multiplier m. The row drawn is
(a·m mod p) mod size. As p is prime, a step's rows are independent and uniform, with replacement. Any step
can be drawn alone, so an arm can start at its switch and resuming needs no random state.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from study.data.base import Draw
from study.networks.noise import uniform
from study.protocol.plan import Run
from study.protocol.schema import FULL
from study.protocol.streams import Key, stream
from study.trainers.feed import AHEAD, Feed

PRIME = 2**31 - 1

Cast = Callable[[Tensor], Tensor]  # decoded inputs -> as the learner takes them
Split = tuple[Tensor, Tensor]  # inputs [n, ...] and labels [n]


def slots(key: Key, environments: Sequence[str], batch_size: int) -> np.ndarray:
    """The fixed random number of each position in a trial's batches, [E, n]."""
    return np.stack([stream(*key, "batch", name).integers(PRIME, size=batch_size) for name in environments])


def multipliers(key: Key, steps: int) -> np.ndarray:
    """The multiplier of each step, [steps]. It also seeds the step's other draws."""
    return stream(*key, "steps").integers(1, PRIME, size=steps)


def _sampled(slots: Tensor, seed: Tensor, sizes: Tensor) -> Tensor:
    return (slots * seed.view(-1, 1, 1)).remainder_(PRIME).remainder_(sizes)


def _rotated(step: Tensor, size: int, sizes: Tensor) -> Tensor:
    first = step.view(-1, 1, 1).remainder((sizes // size).clamp(min=1)) * size
    return (first + torch.arange(size, device=step.device)).remainder(sizes)


def single(x: Tensor) -> Tensor:
    """Inputs as another's learner gets them: float32, unless they are integers."""
    return x.float() if x.is_floating_point() else x


@dataclass(frozen=True)
class Batch:
    x: Tensor  # [S, E·n, ...]
    labels: Tensor  # [S, E, n]
    row_weights: Tensor | None = None  # as in `Step`


class TrainingRows:
    """The training splits of a replicate's training environments."""

    def __init__(self, draw: Draw, *, oracle: bool = False) -> None:
        self.draw = draw
        self.parts = [e.oracle_fit if oracle and e.oracle_fit else e.fit for e in draw.training]
        self.y = torch.cat([part.y for part in self.parts])
        resident = [part.x for part in self.parts if isinstance(part.x, Tensor)]
        self.x = torch.cat(resident) if len(resident) == len(self.parts) else None  # None: it streams
        sizes = torch.tensor([len(part) for part in self.parts]).unsqueeze(1)
        self.sizes = sizes.to(self.y.device)
        self.starts = (sizes.cumsum(0) - sizes).to(self.y.device)
        self._full_layouts: dict[torch.dtype, tuple[Tensor, Tensor | None]] = {}
        self._full_batches: dict[torch.dtype, Batch] = {}  # of one run, where no augmentation changes them
        self.latest: tuple[object, Batch] | None = None  # for the next stack that wants the same batch

    def splits(self) -> list[Split]:
        """Each environment's inputs and labels, whole."""
        return [
            (single(self.draw.inputs(part, torch.arange(len(part)))), part.y.clone()) for part in self.parts
        ]

    def batches(self, run: Run) -> Callable[[int], list[Split]]:
        """A function from a step's number to each environment's rows, as a stack draws them for this run."""
        size = run.hyperparameters["batch_size"]
        if size == FULL:
            return lambda step: self.splits()
        names = [environment.name for environment in self.draw.training]
        own = torch.from_numpy(slots(run.key, names, int(size))[None]).to(self.y.device)
        seeds = torch.from_numpy(multipliers(run.key, run.steps)[:, None]).to(self.y.device)
        rotating = run.arm.training.batches == "rotating"
        feed = self.feed(own, seeds, own.new_zeros(1) if rotating else None)

        def batch(step: int) -> list[Split]:
            stored = feed(step) if feed else None
            if rotating:
                drawn = self.rotate(own.new_full([1], step), int(size), seeds[step], single, stored)
            else:
                drawn = self.sample(own, seeds[step], single, stored)
            return list(zip(drawn.x[0].chunk(len(names)), drawn.labels[0], strict=True))

        return batch

    def feed(self, slots: Tensor, seeds: Tensor, starts: Tensor | None) -> Feed | None:
        """A reader of each step's stored rows [S, E, n, ...], if they are on disk. `seeds` is [steps, S].

        They are those of `sample`, or with `starts` [S] those of `rotate` from these steps on.
        """
        if any(isinstance(part.x, Tensor) for part in self.parts):
            return None
        slots = slots.cpu()
        seeds = seeds.cpu()
        sizes = self.sizes.cpu()
        starts = None if starts is None else starts.cpu()

        def read(step: int, out: Tensor | None) -> Tensor:
            if starts is None:
                rows = _sampled(slots, seeds[step], sizes)
            else:
                rows = _rotated(starts + step, slots.shape[-1], sizes)
            return torch.stack(self._read(rows), 1, out=out)

        thread_safe = all(getattr(part.x, "thread_safe", False) for part in self.parts)
        return Feed(read, len(seeds), self.y.device, AHEAD if thread_safe else 0)

    def sample(self, slots: Tensor, seed: Tensor, cast: Cast, stored: Tensor | None = None) -> Batch:
        """Draw rows for `slots` [S, E, n] with the multiplier `seed` [S]. `stored` is what `feed` read."""
        return self._gather(_sampled(slots, seed, self.sizes), seed, cast, stored)

    def rotate(
        self, step: Tensor, size: int, seed: Tensor, cast: Cast, stored: Tensor | None = None
    ) -> Batch:
        """Take each split's whole batches in turn, by `step` [S]. Rows after the last are never used."""
        return self._gather(_rotated(step, size, self.sizes), seed, cast, stored)

    def full(self, seed: Tensor, dtype: torch.dtype, cast: Cast) -> Batch:
        """Take every row. Each half of each environment is padded to the largest half."""
        if dtype not in self._full_layouts:
            self._full_layouts[dtype] = self._full_layout(dtype)
        rows, weights = self._full_layouts[dtype]
        runs = len(seed)
        if self.draw.augment:
            batch = self._gather(rows.expand(runs, -1, -1), seed, cast)
            return Batch(batch.x, batch.labels, weights)
        if dtype not in self._full_batches:
            self._full_batches[dtype] = self._gather(rows, seed, cast)
        one = self._full_batches[dtype]
        if runs == 1:
            return Batch(one.x, one.labels, weights)
        return Batch(one.x.expand(runs, *one.x.shape[1:]), one.labels.expand(runs, -1, -1), weights)

    def _full_layout(self, dtype: torch.dtype) -> tuple[Tensor, Tensor | None]:
        """The rows [1, E, n] of a full batch, and their weights [E, n] if any of them is padding."""
        sizes = [len(part) for part in self.parts]
        half = math.ceil(max(sizes) / 2)
        pieces = [piece for size in sizes for piece in np.array_split(np.arange(size), 2)]
        rows = np.stack([np.resize(piece, half) for piece in pieces]).reshape(1, len(sizes), -1)
        real = np.stack([np.arange(half) < len(piece) for piece in pieces]).reshape(len(sizes), -1)
        wide = torch.promote_types(dtype, torch.float32)
        weights = torch.from_numpy(real / real.sum(1, keepdims=True)).to(self.y.device, wide)
        return torch.from_numpy(rows).to(self.y.device), None if real.all() else weights

    def _gather(self, rows: Tensor, seed: Tensor, cast: Cast, stored: Tensor | None = None) -> Batch:
        """The batch of these rows [S, E, n], which are counted within each environment."""
        runs = len(rows)
        index = (rows + self.starts).flatten()
        labels = self.y.index_select(0, index).view(rows.shape)
        if self.x is not None:
            stored = self.x.index_select(0, index)
        elif stored is None:
            stored = torch.stack([piece.to(self.y.device) for piece in self._read(rows)], 1).flatten(0, 2)
        else:
            stored = stored[:runs].flatten(0, 2)  # a stack may have shrunk
        if self.draw.augment:
            numbers = uniform(seed, "augment", len(index) // runs, self.draw.augment_draws)
            x = self.draw.augment(stored, numbers.flatten(0, 1))
        else:
            x = self.draw.decode(stored)
        return Batch(cast(x).unflatten(0, (runs, -1)), labels)

    def _read(self, rows: Tensor) -> list[Tensor]:
        """Read each environment's stored rows, [S, n, ...]."""
        return [
            part.x[rows[:, e].flatten()].unflatten(0, (len(rows), -1)) for e, part in enumerate(self.parts)
        ]
