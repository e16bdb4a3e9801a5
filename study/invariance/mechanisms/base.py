"""What a mechanism is. Axes: S runs, G groups of n rows, B = S·G."""

from collections.abc import Hashable
from dataclasses import dataclass
from typing import ClassVar

from torch import Tensor

from study.networks import convolution
from study.networks.base import Layer, Weights


@dataclass(frozen=True)
class Site:
    """One layer in one pass, each tensor [B, n, channels, ...]. A linear layer's tokens count as rows."""

    layer: Layer
    """The `Layer`."""
    input: Tensor
    """What the layer was given."""
    output: Tensor
    """What it gave; after the normalisation, for a mechanism with `after_norm`."""
    delta: Tensor
    """The derivative of its group's risk in `output`. B counts the runs times their groups of n rows."""

    def correlate(self, x: Tensor, delta: Tensor) -> Tensor:
        """The weight's gradient [B, out, in, ...] if the layer had this input and delta."""
        layer = self.layer
        if layer.kernel:
            return convolution.weight_gradient(x, delta, layer.kernel, (layer.stride, layer.padding))
        # Laid out like the weight, except for one output, where a row times a matrix is far quicker.
        return delta.mT.bmm(x) if delta.shape[2] == 1 else x.mT.bmm(delta).mT


def by_channel(value: Tensor) -> Tensor:
    """Sum [B, n, channels, ...] -> [B, channels]."""
    return value.sum((1, *range(3, value.ndim)))


class Mechanism:
    """A subclass needs `shapes` and `adapt`. That one map serves to fit α, and to penalise
    ∂R/∂α at 0. `gradient` and `apply` are optional shortcuts. The number in `NAME(8)` goes to its
    constructor, which raises InputError for a wrong one."""

    revision: ClassVar[int] = 1
    """Raise it when the map changes."""
    on_readout: ClassVar[bool] = False
    """It acts on the last layer, in place of the hidden ones."""
    on_norms: ClassVar[bool] = False
    """It acts on the normalisations, in place of the hidden layers."""
    is_baseline: ClassVar[bool] = False
    """An arm with it alone has the role `baseline`."""
    after_norm: ClassVar[bool] = False
    """`gradient` wants the site's `output` and `delta` after the normalisation."""

    def shapes(self, layer: Layer) -> dict[str, tuple[int, ...]]:
        """α's tensors on this layer, without the axis S."""
        raise NotImplementedError

    def initial(self, layer: Layer, like: Tensor) -> Weights:
        """Gives α's tensors that do not start at zero, without the axis S. The start must change nothing.

        SDA sets out from it, and the penalty is taken there. It is called inside a step, so it must be
        computed on the device of `like`, in its type, and always the same.
        """
        return {}

    def adapt(self, layer: Layer, weights: Weights, alpha: Weights) -> Weights:
        """The weights that α changes. All tensors are [S, ...]."""
        raise NotImplementedError

    def gradient(self, site: Site) -> list[Tensor]:
        """∂R/∂α at 0 from the layer's activations: [B, ...] for each tensor of `shapes`, in its order.

        Without it the gradient is taken through `adapt`, which costs another forward pass.
        """
        raise NotImplementedError

    def apply(self, x: Tensor, output: Tensor, alpha: Weights) -> Tensor:
        """A dense layer's adapted output [S, n, out], a new tensor, from its input and output without α.

        With it, fitting α on an MLP neither recomputes the frozen layers nor takes their weights' gradients.
        """
        raise NotImplementedError

    @property
    def can_apply(self) -> bool:
        return self._has("apply")

    @property
    def has_shortcut(self) -> bool:
        return self._has("gradient")

    def _has(self, shortcut: str) -> bool:
        """A shortcut inherited from above an overriding `adapt` would describe another map."""
        for kind in type(self).__mro__[:-2]:  # all but `Mechanism` and `object`
            if shortcut in vars(kind):
                return True
            if "adapt" in vars(kind):
                return False
        return False

    def identity(self, layer: Layer) -> Hashable:
        """Equal for two mechanisms that are the same map on this layer."""
        kind: type = type(self)
        return (kind,)
