"""The same step with fewer and larger kernels, for a CPU."""

import time
from collections.abc import Hashable
from dataclasses import dataclass, field
from typing import NamedTuple

import torch
from torch import Tensor

from study import plugins
from study.invariance.mechanisms.adapter import Adapter
from study.methods.base import Method
from study.networks.base import Network, Weights
from study.networks.nested import tensors_in, with_tensors
from study.trainers.stacked import optimiser
from study.trainers.stacked.schedule import Rates
from study.trainers.stacked.stack import Stack
from study.trainers.stacked.update import Arguments, Update
from study.trainers.tracing import sparse
from study.trainers.tracing.program import Program, traced

FUSED_ADAM_FROM = 2**13  # weights of a run; for fewer, eight calls on the stack beat one on each run


class TracedGradient(NamedTuple):
    program: Program | None  # None if the step cannot be traced
    names: list[str]  # of its results


_programs: dict[Hashable, TracedGradient] = {}


def can_trace(network: Network, adapter: Adapter | None) -> bool:
    """Whether all their code is built in. A plugin's might keep Python state that a trace cannot see."""
    mechanisms = [placement.mechanism for placement in adapter.placements] if adapter else []
    return network.capturable and all(plugins.is_built_in(type(part)) for part in (network, *mechanisms))


def traceable(method: Method) -> bool:
    return plugins.is_built_in(type(method)) and can_trace(method.setup.network, method.setup.adapter)


def fuse_(stack: Stack, recipe: Hashable) -> "FusedUpdate":
    """Replace the stack's update by a fused one, and return that.

    `recipe` must be equal for two stacks only if their methods, networks and settings are.
    """
    plain = stack.update
    assert isinstance(plain, Update)
    stack.shares_batches = traceable(plain.method)
    fused = FusedUpdate(
        **vars(plain),
        recipe=recipe if traceable(plain.method) else None,
        fixed_batch=stack.slots is None and not stack.rows.draw.augment,
    )
    stack.update = fused
    return fused


@dataclass(frozen=True)
class FusedUpdate(Update):
    recipe: Hashable = None  # None: the gradient is taken eagerly
    fixed_batch: bool = False  # every step gets the same tensor of inputs
    by_size: dict[int, TracedGradient] = field(default_factory=dict)  # a stack shrinks as its runs end
    tracing_seconds: list[float] = field(default_factory=list)

    def differentiate(self, arguments: Arguments) -> Weights:
        if self.recipe is None:
            return super().differentiate(arguments)
        tensors = tensors_in(arguments)
        size = len(arguments.flat)
        if size not in self.by_size:
            is_sparse = self.fixed_batch and sparse.mark_if_sparse(arguments.x)
            key = (
                self.recipe,
                is_sparse,
                *((t.shape, t.stride(), t.storage_offset(), t.dtype) for t in tensors),
            )
            if key not in _programs:
                _programs[key] = self._trace(arguments)
            self.by_size[size] = _programs[key]
        program, names = self.by_size[size]
        if program is None:
            return super().differentiate(arguments)
        return dict(zip(names, program(*tensors), strict=True))

    def descend_(self, flat: Tensor, gradient: Tensor, moments: list[Tensor], rates: Rates) -> None:
        if self.training.optimizer == "sgd" or flat.shape[1] < FUSED_ADAM_FROM:
            return super().descend_(flat, gradient, moments, rates)
        numbers = torch.cat([rates.step_size, rates.epsilon, rates.decay], 1).tolist()
        return optimiser.fused_adam_(flat, gradient, moments, numbers, self.training)

    def _trace(self, arguments: Arguments) -> TracedGradient:
        names: list[str] = []

        def differentiate(*tensors: Tensor) -> list[Tensor]:
            results = Update.differentiate(self, with_tensors(arguments, tensors))
            names.extend(results)
            return list(results.values())

        started = time.perf_counter()
        program = traced(differentiate, tensors_in(arguments))
        self.tracing_seconds.append(time.perf_counter() - started)
        return TracedGradient(program, names)
