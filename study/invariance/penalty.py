"""The objectives that penalise a gradient in α: G-IRM, its constrained relaxations, and IB-IRM."""

from typing import Any, ClassVar

import torch
from torch import Tensor

from study.invariance.mechanisms.placement import Placement
from study.methods.base import Method, distance
from study.methods.constraints import Constrained
from study.methods.moments import IbErm
from study.methods.rex import ANNEALED
from study.methods.step import Step
from study.networks.base import Weights
from study.protocol.settings import Settings


class Girm(Method):
    """Equation 5, with α held at zero. With `irmv1` or `A1` it is IRM."""

    search: ClassVar[dict[str, Any]] = {"penalty_weight": None, "warmup_fraction": None}
    needs_mechanism = True
    uses_estimator = True
    starts_as_erm = True

    class Options(Settings):
        balanced: bool = False
        """Divide each part of a combination, such as `A1+A2`, by its value at the switch."""

    def state(self) -> Weights:
        assert self.setup.adapter
        return {"scales": torch.zeros(len(self.setup.adapter.terms))} if self.options.balanced else {}

    def penalty(self, step: Step) -> Tensor:
        assert self.setup.adapter
        gradients = step.gradients(self.setup.adapter.placements)
        terms = [[g for placement in term for g in gradients[placement]] for term in self.setup.adapter.terms]
        if not self.options.balanced:
            return distance([g for term in terms for g in term], centred=False)
        # The scale is always the squared estimate: the halves' product could be zero or negative.
        whole = [distance([g.detach().mean(2, keepdim=True) for g in term], centred=False) for term in terms]
        known = step.state["scales"]
        scales = torch.where(known > 0, known, torch.stack(whole, 1))
        step.state["scales"] = scales * step.penalised.unsqueeze(1)
        parts = torch.stack([distance(term, centred=False) for term in terms], 1)
        return (parts / scales.clamp_min(1e-20)).sum(1)


class CentredGirm(Constrained):
    """The gradients in α are equal, not zero. With `irmv1` it is the paper's relaxed IRM."""

    search: ClassVar[dict[str, Any]] = {"penalty_weight": None, "warmup_fraction": None}
    needs_mechanism = True

    def statistics(self, step: Step) -> list[Tensor]:
        assert self.setup.adapter
        gradients = step.gradients(self.setup.adapter.placements)
        return [gradient for placement in self.setup.adapter.placements for gradient in gradients[placement]]

    def sizes(self) -> list[int]:
        assert self.setup.adapter
        return [zero.numel() for zero in self.setup.adapter.zeros().values()]


class CentredLagrangianGirm(CentredGirm):
    """`girm-centred`'s constraint, by the augmented Lagrangian."""

    # The multiplier does the work of a large λ, so the experiment's range for G-IRM would not suit.
    search: ClassVar[dict[str, Any]] = {
        "penalty_weight": {"log_uniform": [1, 1e3]},
        "multiplier_rate": {"log_uniform": [1, 100]},
        "warmup_fraction": None,
        "lr": None,
    }


class LagrangianGirm(CentredLagrangianGirm):
    """Equation 5's constraint, with a multiplier for each environment and each number of α."""

    centred = False
    min_environments = 1


class IbIrm(IbErm):
    """IRMv1 with the weight λ, plus that variance with `bottleneck_weight`. Both follow λ's warm-up."""

    search = ANNEALED | {"bottleneck_weight": ANNEALED["penalty_weight"]}
    uses_estimator = True

    def penalty(self, step: Step) -> Tensor:
        scale = Placement("irmv1", step.network.layers[-1])
        invariance = distance(step.gradients([scale])[scale], centred=False)
        drawn = step.hyperparameters
        ratio = drawn["bottleneck_weight"] / drawn["penalty_weight"].clamp_min(1e-12)
        return invariance + ratio * super().penalty(step)
