"""The same step with fewer and larger kernels, for a CPU."""

import time
from collections.abc import Hashable
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor

from study import plugins
from study.invariance.mechanisms.adapter import Adapter
from study.methods.base import Method
from study.networks.base import Network, Weights
from study.trainers.stacked import optimiser
from study.trainers.stacked.schedule import Rates
from study.trainers.stacked.stack import Stack
from study.trainers.stacked.update import Update
from study.trainers.tracing.program import Program, traced

FUSED_ADAM_FROM = 2**13  # weights of a run; for fewer, eight calls on the stack beat one on each run

Compiled = tuple[Program | None, list[str]]  # with the names of its results
_programs: dict[Hashable, Compiled] = {}


def can_trace(network: Network, adapter: Adapter | None) -> bool:
    """A plugin's code might keep Python state, or read a value in a way that a trace cannot see."""
    parts = (network, *(placement.mechanism for placement in (adapter.placements if adapter else ())))
    return network.capturable and all(plugins.is_built_in(type(part)) for part in parts)


def traceable(method: Method) -> bool:
    return plugins.is_built_in(type(method)) and can_trace(method.setup.network, method.setup.adapter)


def fuse_(stack: Stack, recipe: Hashable) -> "FusedUpdate":
    """`recipe` must be equal for two stacks only if their methods, networks and settings are."""
    plain = stack.update
    assert isinstance(plain, Update)
    method = plain.method
    stack.shares_batches = traceable(method)
    stack.update = fused = FusedUpdate(**vars(plain), recipe=recipe if stack.shares_batches else None)
    return fused


@dataclass(frozen=True)
class FusedUpdate(Update):
    recipe: Hashable = None  # None: the gradient is taken eagerly
    by_size: dict[int, Compiled] = field(default_factory=dict)  # a stack shrinks
    tracing: list[float] = field(default_factory=list)  # the seconds that each trace took

    def differentiate(self, *given: Any) -> Weights:
        if self.recipe is None:
            return super().differentiate(*given)
        tensors = [t for each in given for t in _tensors(each)]
        if (size := len(tensors[0])) not in self.by_size:
            key = (self.recipe, *map(_layout, tensors))
            if key not in _programs:
                _programs[key] = self._trace(given, tensors)
            self.by_size[size] = _programs[key]
        program, names = self.by_size[size]
        if program is None:
            return super().differentiate(*given)
        return dict(zip(names, program(*tensors), strict=True))

    def descend_(self, flat: Tensor, gradient: Tensor, moments: list[Tensor], rates: Rates) -> None:
        if self.training.optimizer == "sgd" or flat.shape[1] < FUSED_ADAM_FROM:
            return super().descend_(flat, gradient, moments, rates)
        numbers = torch.cat([rates.step_size, rates.epsilon, rates.decay], 1).tolist()
        return optimiser.fused_adam_(flat, gradient, moments, numbers, self.training)

    def _trace(self, given: tuple[Any, ...], tensors: list[Any]) -> Compiled:
        names, started = list[str](), time.perf_counter()

        def differentiate(*tensors: Tensor) -> list[Tensor]:
            rest = iter(tensors)
            rebuilt = [
                {name: next(rest) for name in g} if isinstance(g, dict) else None if g is None else next(rest)
                for g in given
            ]
            found = Update.differentiate(self, *rebuilt)
            names.extend(found)
            return list(found.values())

        program = traced(differentiate, tensors)
        self.tracing.append(time.perf_counter() - started)
        return program, names


def _tensors(argument: Any) -> Any:
    return argument.values() if isinstance(argument, dict) else () if argument is None else (argument,)


def _layout(value: Tensor) -> Hashable:
    return value.shape, value.stride(), value.storage_offset(), value.dtype
