"""The gradient of each group's risk in α. Axes: S runs, G groups, N rows in all."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache

import torch
from torch import Tensor

from study.invariance.mechanisms.base import Site
from study.invariance.mechanisms.placement import Placement, adapted
from study.networks import loss
from study.networks.base import Layer, Network, Pass, Weights, each_repeated


@dataclass(frozen=True)
class Rows:
    """A finished pass over G equal groups of rows, from which gradients in α are taken."""

    network: Network
    weights: Weights
    x: Tensor  # [S, N, ...]
    labels: Tensor  # [S, N]
    row_weights: Tensor | float  # [N, 1]: a group's risk is the sum of its rows' losses times these
    groups: int
    output: Pass
    training: bool  # batch statistics, and a gradient that can be differentiated again

    def gradients(self, placements: Iterable[Placement]) -> dict[Placement, list[Tensor]]:
        """∂R_g/∂α at the initial α, for each group g: [S, G, ...] for each of α's tensors."""
        placements = list(placements)
        quick = [p for p in placements if p.mechanism.has_shortcut and p.layer.name in self.output.taps]
        slow = [p for p in placements if p not in quick] if len(quick) < len(placements) else []
        found = self.from_activations(quick)
        if slow:
            found |= self.by_definition(slow)
        return {p: [loss.widened(g).unflatten(0, (-1, self.groups)) for g in found[p]] for p in placements}

    def from_activations(self, placements: list[Placement]) -> dict[Placement, list[Tensor]]:
        """No row affects another group's risk, so one backward pass serves every group and mechanism."""
        logits = self.output.logits
        taps = self.output.taps
        outputs = {
            p: taps[p.layer.name].normed if p.mechanism.after_norm else taps[p.layer.name].output
            for p in placements
        }
        slopes = (loss.slopes(loss.widened(logits), self.labels) * self.row_weights).to(logits.dtype)
        deltas = {logits: slopes}
        inner = [output for output in dict.fromkeys(outputs.values()) if output is not logits]
        if inner:
            found = torch.autograd.grad(logits, inner, slopes, create_graph=self.training)
            deltas |= dict(zip(inner, found, strict=True))
        site = cache(self._site)  # it copies inputs that a stack shares, and a layer may have many mechanisms
        with torch.set_grad_enabled(self.training):
            return {
                p: p.mechanism.gradient(site(p.layer, taps[p.layer.name].input, output, deltas[output]))
                for p, output in outputs.items()
            }

    def by_definition(self, placements: list[Placement]) -> dict[Placement, list[Tensor]]:
        """Give each group its own α, and differentiate through the mechanism's map."""
        x = self._by_group(self.x)
        size = len(x)
        alpha = {
            key: start.expand(size, *start.shape).clone().requires_grad_()
            for p in placements
            for key, start in p.initial(self.output.logits).items()
        }
        weights = adapted(placements, each_repeated(self.weights, self.groups), alpha)
        network = self.network.tapping(p.layer.name for p in placements)
        logits = network.forward(weights, x, 1 if self.training else None).logits
        losses = loss.losses(loss.widened(logits).view_as(self.output.logits), self.labels)
        risk = (losses.unsqueeze(-1) * self.row_weights).sum()
        found = torch.autograd.grad(risk, list(alpha.values()), create_graph=self.training)
        by_key = dict(zip(alpha, found, strict=True))
        return {p: [by_key[key] for key in p.shapes()] for p in placements}

    def _site(self, layer: Layer, *tensors: Tensor) -> Site:
        as_rows = (each.movedim(2, -1).flatten(1, -2) if layer.tokens else each for each in tensors)
        return Site(layer, *map(self._by_group, as_rows))

    def _by_group(self, value: Tensor) -> Tensor:
        return value.reshape(len(value) * self.groups, -1, *value.shape[2:])
