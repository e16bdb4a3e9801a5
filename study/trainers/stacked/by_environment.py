"""A step that holds one environment's activations at a time, for a run that does not fit otherwise.

Each environment's pass keeps only its results, and is computed again when its gradient is due. The objective
is unchanged, even where it couples the environments. A method that differentiates the risks in the weights
itself, as IGA does, is still exact but saves nothing.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import torch
from torch import Tensor
from torch.utils.checkpoint import checkpoint as recomputed

from study.methods.step import Step
from study.networks.base import Network, Weights


class _Results:
    """A `Pass` without its activations. Whoever asks for those gets the whole pass after all."""

    def __init__(self, logits: Tensor, features: Tensor, buffers: Weights, whole: Callable[[], Any]) -> None:
        self.logits = logits
        self.features = features
        self.buffers = buffers
        self.whole = whole

    def __getattr__(self, name: str) -> Any:
        return getattr(self._pass, name)

    @cached_property
    def _pass(self) -> Any:
        return self.whole()


@dataclass
class _Piecewise:
    """A `Network` whose training passes go run by run and group by group."""

    network: Network

    def __getattr__(self, name: str) -> Any:
        return getattr(self.network, name)

    def forward(self, weights: Weights, x: Tensor, groups: int | None = None) -> Any:
        def piece(run: int, rows: Tensor) -> tuple[Tensor, Tensor, Weights]:
            output = self.network.forward({name: w[run : run + 1] for name, w in weights.items()}, rows, 1)
            return output.logits, output.taps[self.network.layers[-1].name].input, output.buffers

        if groups is None:
            return self.network.forward(weights, x)
        pieces: list[Any] = []
        for run, own in enumerate(x.split(1)):
            pieces += [recomputed(piece, run, rows, use_reentrant=False) for rows in own.chunk(groups, 1)]
        each_logits, each_features, each_buffers = zip(*pieces, strict=True)
        logits = torch.cat(each_logits, 1).view(*x.shape[:2], -1)
        features = torch.cat(each_features, 1).view(*x.shape[:2], -1)
        buffers = {}
        for name in each_buffers[0]:
            by_group = torch.cat([each[name] for each in each_buffers]).unflatten(0, (-1, groups))
            buffers[name] = by_group.mean(1) if by_group.is_floating_point() else by_group[:, 0]
        return _Results(logits, features, buffers, partial(self.network.forward, weights, x, groups))


class StepByEnvironment(Step):
    def __post_init__(self) -> None:
        self.whole = Step(**vars(self))
        self.network: Any = _Piecewise(self.network)
        super().__post_init__()

    @cached_property
    def features(self) -> Tensor:
        return self.by_environment(self.output.features)  # type: ignore[attr-defined]

    def gradients(self, placements: Iterable[Any]) -> dict[Any, list[Tensor]]:
        placements = list(placements)
        x = self.x.unflatten(1, self.labels.shape[1:])

        def in_environment(e: int) -> dict[Any, list[Tensor]]:
            weights = None if self.row_weights is None else self.row_weights[e : e + 1]
            one = replace(self.whole, x=x[:, e], labels=self.labels[:, e : e + 1], row_weights=weights)
            return one.gradients(placements)

        if not self.network.capturable:
            torch.manual_seed(torch.initial_seed())  # so that dropout draws as it did for the risks
        found = [recomputed(in_environment, e, use_reentrant=False) for e in range(x.shape[1])]
        joined = {}
        for placement in placements:
            by_tensor = zip(*(each[placement] for each in found), strict=True)
            joined[placement] = [torch.cat(gradients, 1) for gradients in by_tensor]
        return joined
