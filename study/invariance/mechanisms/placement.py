"""One mechanism on one layer."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cached_property

from torch import Tensor

from study.invariance.mechanisms import MECHANISMS
from study.invariance.mechanisms.base import Mechanism
from study.networks.base import Layer, Weights


@dataclass(frozen=True)
class Placement:
    """One mechanism on one layer."""

    name: str
    layer: Layer
    argument: float | None = None

    @cached_property
    def mechanism(self) -> Mechanism:
        kind: Callable[..., Mechanism] = MECHANISMS[self.name]
        return kind() if self.argument is None else kind(self.argument)

    def shapes(self) -> dict[str, tuple[int, ...]]:
        """α's tensors, under names that are unique in a network."""
        return {self.key(kind): shape for kind, shape in self.mechanism.shapes(self.layer).items()}

    def initial(self, like: Tensor) -> Weights:
        """The α that changes nothing, without the axis S."""
        start = self.mechanism.initial(self.layer, like)
        return {
            self.key(kind): start[kind] if kind in start else like.new_zeros(shape)
            for kind, shape in self.mechanism.shapes(self.layer).items()
        }

    def own(self, alpha: Weights) -> Weights:
        """Its tensors among a whole adapter's, under the mechanism's own names."""
        return {kind: alpha[self.key(kind)] for kind in self.mechanism.shapes(self.layer)}

    def key(self, kind: str) -> str:
        return f"{spelled(self.name, self.argument)}:{self.layer.name}:{kind}"


def spelled(name: str, argument: float | None) -> str:
    return name if argument is None else f"{name}({argument})"


def adapted(placements: Iterable[Placement], weights: Weights, alpha: Weights) -> Weights:
    for p in placements:
        weights = weights | p.mechanism.adapt(p.layer, weights, p.own(alpha))
    return weights
