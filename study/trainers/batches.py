"""Training batches, drawn on the device with no generator.

Each position of a trial's batch has a fixed random number a, and each step a multiplier m. The row drawn is
(a·m mod p) mod size. As p is prime, a step's rows are independent and uniform, with replacement. Any step
can be drawn alone, so an arm can start at its switch and a checkpoint needs no random state.
"""

from collections.abc import Callable, Hashable, Sequence
from copy import copy
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np
import torch
from scipy.sparse import csr_array
from torch import Tensor

from study.data.base import Draw
from study.networks.noise import uniform
from study.protocol.plan import Run
from study.protocol.schema import FULL
from study.protocol.streams import Key, stream
from study.trainers.feed import AHEAD, Feed
from study.trainers.sparse import SparseRows, compress

PRIME = 2**31 - 1

Cast = Callable[[Tensor], Tensor]  # decoded inputs -> as the learner takes them


def slots(key: Key, environments: Sequence[str], batch_size: int) -> np.ndarray:
    """[E, n]."""
    return np.stack([stream(*key, "batch", name).integers(PRIME, size=batch_size) for name in environments])


def multipliers(key: Key, steps: int) -> np.ndarray:
    """[steps]. They also seed a step's other draws."""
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
    x: Any  # [S, E·n, ...]: a tensor, except from `TrainingRows.sparse`
    labels: Tensor  # [S, E, n]
    row_weights: Tensor | None = None  # as in `Step`


class TrainingRows:
    """The training splits of a replicate's training environments."""

    def __init__(self, draw: Draw, *, oracle: bool = False) -> None:
        self.draw = draw
        self.parts = [(e.oracle_fit if oracle else None) or e.fit for e in draw.training]
        self.y = torch.cat([part.y for part in self.parts])
        resident = [part.x for part in self.parts if isinstance(part.x, Tensor)]
        self.x = torch.cat(resident) if len(resident) == len(self.parts) else None  # None: it streams
        sizes = torch.tensor([len(part) for part in self.parts]).unsqueeze(1)
        self.sizes, self.starts = sizes.to(self.y.device), (sizes.cumsum(0) - sizes).to(self.y.device)
        self._full: dict[Hashable, tuple[Tensor, Tensor | None, Batch | None]] = {}
        self._matrix: csr_array | None = None
        self.latest: tuple[object, Batch] | None = None  # for the next stack that wants the same batch

    @cached_property
    def sparse(self) -> "TrainingRows":
        """The same, but where the inputs are mostly zero its batches hold them as `SparseRows`."""
        if self.x is None or self.draw.augment:
            return self
        pool = copy(self)
        pool._full, pool.latest, pool._matrix = {}, None, compress(self.x, self.draw.decode)
        return self if pool._matrix is None else pool

    def splits(self) -> list[tuple[Tensor, Tensor]]:
        """Each environment's inputs and labels, whole."""
        return [
            (single(self.draw.inputs(part, torch.arange(len(part)))), part.y.clone()) for part in self.parts
        ]

    def batches(self, run: Run) -> Callable[[int], list[tuple[Tensor, Tensor]]]:
        """A step's number -> each environment's inputs and labels, as a stack draws them for this run."""
        size, names = run.hyperparameters["batch_size"], [e.name for e in self.draw.training]
        if size == FULL:
            return lambda step: self.splits()
        own, seeds = (
            torch.from_numpy(drawn).to(self.y.device)
            for drawn in (slots(run.key, names, int(size))[None], multipliers(run.key, run.steps)[:, None])
        )
        rotating = run.arm.training.batches == "rotating"
        feed = self.feed(own, seeds, own.new_zeros(1) if rotating else None)

        def batch(step: int) -> list[tuple[Tensor, Tensor]]:
            stored = feed(step) if feed else None
            if rotating:
                drawn = self.rotate(own.new_full([1], step), int(size), seeds[step], single, stored)
            else:
                drawn = self.sample(own, seeds[step], single, stored)
            return list(zip(drawn.x[0].chunk(len(names)), drawn.labels[0], strict=True))

        return batch

    def feed(self, slots: Tensor, seeds: Tensor, starts: Tensor | None) -> Feed | None:
        """Each step's stored rows [S, E, n, ...], if they are on the disk. `seeds` is [steps, S].

        They are those of `sample`, or with `starts` [S] those of `rotate` from these steps on.
        """
        if any(isinstance(part.x, Tensor) for part in self.parts):
            return None
        slots, seeds, sizes = slots.cpu(), seeds.cpu(), self.sizes.cpu()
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
        """slots [S, E, n]; seed [S]: the step's multiplier; `stored`: what `feed` gave for the step."""
        return self._gather(_sampled(slots, seed, self.sizes), seed, cast, stored)

    def rotate(
        self, step: Tensor, size: int, seed: Tensor, cast: Cast, stored: Tensor | None = None
    ) -> Batch:
        """step [S]. The splits' whole batches in turn, so the rows after the last one are never used."""
        return self._gather(_rotated(step, size, self.sizes), seed, cast, stored)

    def full(self, seed: Tensor, dtype: torch.dtype, cast: Cast) -> Batch:
        """Every row. Each half of each environment is padded to the largest half."""
        runs, copies = len(seed), 1 if self._matrix is None else len(seed)
        if (dtype, copies) not in self._full:
            rows, weights = self._layout(dtype)
            fixed = None if self.draw.augment else self._gather(rows.expand(copies, -1, -1), seed, cast)
            self._full[dtype, copies] = rows, weights, fixed
        rows, weights, fixed = self._full[dtype, copies]
        batch = fixed or self._gather(rows.expand(runs, -1, -1), seed, cast)
        x, labels = (v if len(v) == runs else v.expand(runs, *v.shape[1:]) for v in (batch.x, batch.labels))
        return Batch(x, labels, weights)

    def _layout(self, dtype: torch.dtype) -> tuple[Tensor, Tensor | None]:
        sizes = [len(part) for part in self.parts]
        half = -(-max(sizes) // 2)
        pieces = [piece for size in sizes for piece in np.array_split(np.arange(size), 2)]
        rows = np.stack([np.resize(piece, half) for piece in pieces]).reshape(1, len(sizes), -1)
        real = np.stack([np.arange(half) < len(piece) for piece in pieces]).reshape(len(sizes), -1)
        wide = torch.promote_types(dtype, torch.float32)
        weights = torch.from_numpy(real / real.sum(1, keepdims=True)).to(self.y.device, wide)
        return torch.from_numpy(rows).to(self.y.device), None if real.all() else weights

    def _gather(self, rows: Tensor, seed: Tensor, cast: Cast, stored: Tensor | None = None) -> Batch:
        """rows [S, E, n], counted within each environment."""
        index = (rows + self.starts).flatten()
        labels, dense = (
            self.y.index_select(0, index).view(rows.shape),
            partial(self._inputs, rows, index, seed, cast, stored),
        )
        if self._matrix is None:
            return Batch(dense(), labels)
        return Batch(SparseRows(self._matrix, index, (len(rows), len(index) // len(rows)), dense), labels)

    def _read(self, rows: Tensor) -> list[Tensor]:
        """Each environment's [S, n, ...]."""
        return [
            part.x[rows[:, e].flatten()].unflatten(0, (len(rows), -1)) for e, part in enumerate(self.parts)
        ]

    def _inputs(self, rows: Tensor, index: Tensor, seed: Tensor, cast: Cast, stored: Tensor | None) -> Tensor:
        if self.x is not None:
            stored = self.x.index_select(0, index)
        elif stored is None:
            stored = torch.stack([piece.to(self.y.device) for piece in self._read(rows)], 1).flatten(0, 2)
        else:
            stored = stored[: len(rows)].flatten(0, 2)  # a stack may have shrunk
        draw = self.draw
        if draw.augment:
            numbers = uniform(seed, "augment", len(index) // len(rows), draw.augment_draws)
            x = draw.augment(stored, numbers.flatten(0, 1))
        else:
            x = draw.decode(stored)
        return cast(x).unflatten(0, (len(rows), -1))
