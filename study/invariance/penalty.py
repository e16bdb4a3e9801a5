"""G-IRM (equation 5), with α held at zero. With `irmv1` or `A1` it is IRM."""

from typing import Any, ClassVar

import torch
from torch import Tensor

from study.methods.base import Method, distance
from study.methods.step import Step
from study.networks.base import Weights
from study.protocol.settings import Settings


class Girm(Method):
    search: ClassVar[dict[str, Any]] = {"penalty_weight": None, "warmup_fraction": None}
    needs_mechanism = True
    uses_estimator = True
    starts_as_erm = True

    class Options(Settings):
        # Divide each part of a combination by its value at the switch, so that the larger does not dominate.
        balanced: bool = False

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
