"""The mechanisms on the last layer."""

from torch import Tensor

from study.invariance.mechanisms.base import Mechanism, Site, by_channel
from study.networks import perturbation
from study.networks.base import Layer, Weights


class LogitScale(Mechanism):
    """One scale on the logits: Arjovsky's IRMv1."""

    on_readout = True
    is_baseline = True

    def shapes(self, layer: Layer) -> dict[str, tuple[int, ...]]:
        return {"scale": (1,)}

    def adapt(self, layer: Layer, weights: Weights, alpha: Weights) -> Weights:
        weight, bias = f"{layer.name}.weight", f"{layer.name}.bias"
        scale = 1 + alpha["scale"]
        return {weight: weights[weight] * scale.unsqueeze(-1), bias: weights[bias] * scale}

    def gradient(self, site: Site) -> list[Tensor]:
        return [(site.delta * site.output).sum((1, 2)).unsqueeze(-1)]

    def apply(self, x: Tensor, output: Tensor, alpha: Weights) -> Tensor:
        return output * (1 + alpha["scale"]).unsqueeze(1)


class Readout(Mechanism):
    """A1, the paper's IRM: the read-out's weights and bias."""

    on_readout = True

    def shapes(self, layer: Layer) -> dict[str, tuple[int, ...]]:
        return {"weight": layer.shape, "bias": layer.shape[:1]}

    def adapt(self, layer: Layer, weights: Weights, alpha: Weights) -> Weights:
        return {f"{layer.name}.{kind}": weights[f"{layer.name}.{kind}"] + alpha[kind] for kind in alpha}

    def gradient(self, site: Site) -> list[Tensor]:
        return [site.delta.mT.bmm(site.input), by_channel(site.delta)]

    def apply(self, x: Tensor, output: Tensor, alpha: Weights) -> Tensor:
        return (output + alpha["bias"].unsqueeze(1)).baddbmm(x, alpha["weight"].mT)


class OutputBasis(Mechanism):
    """IRM with a basis of non-linear perturbations of the logits: the MRI paper's Appendix B."""

    on_readout = True

    def shapes(self, layer: Layer) -> dict[str, tuple[int, ...]]:
        return {"coefficients": (perturbation.FUNCTIONS,)}

    def adapt(self, layer: Layer, weights: Weights, alpha: Weights) -> Weights:
        return {perturbation.COEFFICIENTS: alpha["coefficients"]}

    def gradient(self, site: Site) -> list[Tensor]:
        return [(site.delta.unsqueeze(-1) * perturbation.basis(site.output)).sum((1, 2))]
