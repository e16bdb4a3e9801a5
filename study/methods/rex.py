"""Methods on the risks: V-REx and MM-REx (Krueger et al. 2021), GroupDRO (Sagawa et al. 2020)."""

from typing import Any, ClassVar

import torch
from torch import Tensor

from study.methods.base import Method, distance
from study.methods.step import Step
from study.networks.base import Weights

# DomainBed's usual pair. It switches after 1 to 10,000 of its 5,000 steps; here a switch always happens.
ANNEALED: dict[str, Any] = {
    "penalty_weight": {"log_uniform": [1e-1, 1e5]},
    "warmup_fraction": {"log_uniform": [2e-4, 1]},
}


class VRex(Method):
    """The population variance of the risks."""

    search = ANNEALED
    min_environments = 2
    starts_as_erm = True

    def penalty(self, step: Step) -> Tensor:
        return distance([step.risks.unsqueeze(2)], centred=True)


class MmRex(VRex):
    """The worst affine combination of the risks with weights of at least (1 − λ)/E."""

    def penalty(self, step: Step) -> Tensor:
        return step.risks.amax(1) - step.risks.mean(1)


class GroupDro(Method):
    """A weighted risk, whose weights q take an exponentiated-gradient step first."""

    search: ClassVar[dict[str, Any]] = {"groupdro_eta": {"log_uniform": [1e-3, 1e-1]}}
    prefers_groups = True
    min_environments = 2

    def state(self) -> Weights:
        return {"log_q": torch.zeros(self.setup.environments)}

    def risk(self, step: Step) -> Tensor:
        rise = step.hyperparameters["groupdro_eta"].unsqueeze(1) * step.risks.detach()
        step.state["log_q"] = (step.state["log_q"] + rise).log_softmax(1)
        return (step.state["log_q"].exp() * step.risks).sum(1)
