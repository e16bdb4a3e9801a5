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
from torch.utils.checkpoint import checkpoint

from study.methods.step import Step
from study.networks.base import Network, Weights


class _Results:
    """A `Pass` without its activations. Whoever asks for those gets the whole pass after all."""

    def __init__(self, logits: Tensor, features: Tensor, buffers: Weights, whole: Callable[[], Any]) -> None:
        self.logits, self.features, self.buffers, self.whole = logits, features, buffers, whole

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
        pieces: list[Any] = [
            checkpoint(piece, run, rows, use_reentrant=False)
            for run, own in enumerate(x.split(1))
            for rows in own.chunk(groups, 1)
        ]
        logits, features = (torch.cat([p[i] for p in pieces], 1).view(*x.shape[:2], -1) for i in (0, 1))
        buffers = {
            name: torch.cat([p[2][name] for p in pieces]).unflatten(0, (-1, groups)) for name in pieces[0][2]
        }
        buffers = {name: b.mean(1) if b.is_floating_point() else b[:, 0] for name, b in buffers.items()}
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
        placements, x = list(placements), self.x.unflatten(1, self.labels.shape[1:])

        def of(e: int) -> dict[Any, list[Tensor]]:
            weights = None if self.row_weights is None else self.row_weights[e : e + 1]
            one = replace(self.whole, x=x[:, e], labels=self.labels[:, e : e + 1], row_weights=weights)
            return one.gradients(placements)

        if not self.network.capturable:
            torch.manual_seed(torch.initial_seed())  # so that dropout draws as it did for the risks
        found = [checkpoint(of, e, use_reentrant=False) for e in range(x.shape[1])]
        return {p: [torch.cat(g, 1) for g in zip(*(f[p] for f in found), strict=True)] for p in placements}
