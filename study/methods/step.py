"""What a method sees of one training step.

Axes: S runs, E training environments, n rows of each, N = E·n, H halves (2 under that estimator, else 1).
"""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

from study.invariance.mechanisms.gradients import Rows
from study.invariance.mechanisms.placement import Placement
from study.networks import loss
from study.networks.base import Network, Pass, Weights
from study.networks.noise import uniform


@dataclass
class Step:
    """Everything is computed when first asked for. A method must not read a tensor's value (no `.item()`,
    no `if` on it), nor mix runs: the step is replayed as a graph, and a NaN must stay in its run."""

    network: Network
    weights: Weights
    """The network's, with its buffers."""
    trained: list[str]  # the names in `weights` that are not buffers
    own: Weights
    """What `Method.parameters` gave, with the axis S. These are trained."""
    state: Weights
    """What `Method.state` gave, with the axis S. Assign to an entry to carry it to the next step."""
    hyperparameters: Weights
    """[S] for each name in the method's `search`, or [S, E] for one that is drawn per environment."""
    x: Tensor
    """[S, N, ...]: the batch's inputs."""
    labels: Tensor
    """[S, E, n]."""
    # [E, n], adding up to 1 in each environment. None: all equal. Only a full batch of unequal
    # environments needs them: the smaller ones are padded with repeated rows of weight 0.
    row_weights: Tensor | None
    halves: int
    penalised: Tensor
    """[S]: 1 where the penalty's weight is above zero."""
    seed: Tensor  # [S]: of this trial and step

    def __post_init__(self) -> None:
        self.buffers: Weights = {}

    def forward(self, x: Tensor, weights: Weights | None = None, groups: int | None = None) -> Pass:
        """A training pass. Running statistics are taken from a step's first pass."""
        output = self.network.forward(
            weights or self.weights, x, groups or self.labels.shape[1] * self.halves
        )
        self.buffers = self.buffers or output.buffers
        return output

    @property
    def dtype(self) -> torch.dtype:
        """What the network computes in. `x` is of another type where it holds ids."""
        return self.weights[self.trained[0]].dtype

    @cached_property
    def output(self) -> Pass:
        return self.forward(self.x)

    @cached_property
    def logits(self) -> Tensor:
        """[S, E, n, outputs]; one output for two classes."""
        return self.by_environment(self.output.logits)

    @cached_property
    def features(self) -> Tensor:
        """[S, E, n, d]: the read-out's input."""
        return self.by_environment(self.output.taps[self.network.layers[-1].name].input)

    @cached_property
    def losses(self) -> Tensor:
        """[S, E, n]."""
        return loss.losses(self.logits, self.labels)

    @cached_property
    def risks(self) -> Tensor:
        """[S, E]."""
        return self.mean(self.losses)

    def by_environment(self, value: Tensor) -> Tensor:
        """[S, N, ...] -> [S, E, n, ...]."""
        return loss.widened(value).unflatten(1, self.labels.shape[1:])

    def mean(self, value: Tensor) -> Tensor:
        """Over each environment's rows: [S, E, n, ...] -> [S, E, ...]. Unlike a plain mean, it skips the
        rows with which a full batch pads the smaller environments."""
        if self.row_weights is None:
            return value.mean(2)
        return (value * self.row_weights.view(*self.row_weights.shape, *[1] * (value.ndim - 3))).sum(2)

    def gradients(self, placements: Iterable[Placement]) -> dict[Placement, list[Tensor]]:
        """∂R/∂α at α = 0 on each half of each environment: [S, E, H, ...] for each of α's tensors."""
        _, environments, n = self.labels.shape
        share = self.halves / n if self.row_weights is None else self.halves * self.row_weights.view(-1, 1)
        groups = environments * self.halves
        labels = self.labels.flatten(1)
        rows = Rows(self.network, self.weights, self.x, labels, share, groups, self.output, training=True)
        return {
            placement: [gradient.unflatten(1, (environments, self.halves)) for gradient in gradients]
            for placement, gradients in rows.gradients(placements).items()
        }

    def uniform(self, purpose: str, *shape: int) -> Tensor:
        """[S, *shape] in (0, 1), fixed by the trial, the step and the purpose."""
        return uniform(self.seed, purpose, *shape).to(self.penalised.dtype)
