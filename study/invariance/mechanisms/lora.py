"""Low-rank adapters (Hu et al., 2021)."""

from collections.abc import Hashable

from torch import Tensor, long

from study.errors import InputError
from study.invariance.mechanisms.base import Mechanism, Site
from study.networks.base import Layer, Weights
from study.networks.noise import uniform

MAX_RANK = 1024


class Lora(Mechanism):
    """LoRA: a product B·A, of rank 4 or as in `lora(8)`, is added to each hidden weight.

    B starts at zero and A at random, since at A = B = 0 both gradients vanish. A's is still zero, so the
    penalty is ‖∂R/∂W·Aᵀ‖²: `A3-all`'s, seen along so many directions of the layer's input.
    """

    def __init__(self, rank: float = 4) -> None:
        if rank != int(rank) or not 1 <= rank <= MAX_RANK:
            raise InputError(f"expected a rank: a whole number from 1 to {MAX_RANK:,}")
        self.rank = int(rank)

    def shapes(self, layer: Layer) -> dict[str, tuple[int, ...]]:
        return {"down": (self.rank, *layer.shape[1:]), "up": (layer.shape[0], self.rank)}

    def initial(self, layer: Layer, like: Tensor) -> Weights:
        """Uniform within ±1/√fan-in, and fixed by the layer's name and the rank."""
        down = uniform(like.new_full((1,), self.rank, dtype=long), layer.name, *self.shapes(layer)["down"])[0]
        return {"down": (2 * down.to(like.dtype) - 1) * down[0].numel() ** -0.5}

    def adapt(self, layer: Layer, weights: Weights, alpha: Weights) -> Weights:
        weight = weights[f"{layer.name}.weight"]
        return {f"{layer.name}.weight": weight + alpha["up"].bmm(alpha["down"].flatten(2)).view(weight.shape)}

    def gradient(self, site: Site) -> list[Tensor]:
        down = self.initial(site.layer, site.input)["down"]
        if site.layer.kernel:
            up = site.correlate(site.input, site.delta).flatten(2) @ down.flatten(1).T
        else:  # projecting first avoids the full weight gradient
            up = site.correlate(site.input @ down.T, site.delta)
        return [up.new_zeros(len(up), *down.shape), up]

    def apply(self, x: Tensor, output: Tensor, alpha: Weights) -> Tensor:
        return output.baddbmm(x.bmm(alpha["down"].mT), alpha["up"].mT)

    def identity(self, layer: Layer) -> Hashable:
        return (Lora, self.rank)
