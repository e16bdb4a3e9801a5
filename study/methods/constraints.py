"""MRI (Huh and Baidya 2022), and the relaxations of G-IRM that follow from its constrained form.

A constraint asks a statistic of each environment to be zero or, if centred, the same in all. The penalty
method squares what is left of it. The augmented Lagrangian adds a multiplier that accumulates it.
"""

from typing import Any, ClassVar

import torch
from torch import Tensor

from study import loss
from study.methods.base import Method, distance
from study.methods.step import Step
from study.networks.base import Weights


class Constrained(Method):
    """The penalty is mean_e (‖c_e‖² + 2·s_e·c_e), and after each step s_e grows by `multiplier_rate`·lr·c_e.

    Without that hyperparameter s stays zero, which is the penalty method.
    """

    centred: ClassVar[bool] = True
    min_environments = 2
    uses_estimator = True
    starts_as_erm = True

    def statistics(self, step: Step) -> list[Tensor]:
        """Each [S, E, H, ...]."""
        raise NotImplementedError

    def sizes(self) -> list[int]:
        """How many numbers each statistic has in one environment."""
        raise NotImplementedError

    def state(self) -> Weights:
        sizes = self.sizes() if "multiplier_rate" in self.search else []
        return {f"multiplier{i}": torch.zeros(self.setup.environments, size) for i, size in enumerate(sizes)}

    def penalty(self, step: Step) -> Tensor:
        statistics = self.statistics(step)
        total = distance(statistics, centred=self.centred)
        if "multiplier_rate" not in self.search:
            return total
        drawn = step.hyperparameters
        rate = (drawn["multiplier_rate"] * drawn["lr"] * step.penalised).view(-1, 1, 1)
        for i, statistic in enumerate(statistics):
            residual = statistic.mean(2).reshape(*statistic.shape[:2], -1)
            if self.centred:
                residual = residual - residual.mean(1, keepdim=True)
            multiplier = step.state[f"multiplier{i}"]
            total = total + 2 * (multiplier * residual).sum(2).mean(1)
            step.state[f"multiplier{i}"] = multiplier + rate * residual.detach()
        return total


class Mri(Constrained):
    """MRI-v1: E[o·y] is the same in every environment. The ranges are the paper's."""

    search: ClassVar[dict[str, Any]] = {"penalty_weight": {"log_uniform": [1e2, 1e5]}, "warmup_fraction": 0}

    def statistics(self, step: Step) -> list[Tensor]:
        aligned = loss.alignments(step.logits, step.labels)
        if step.row_weights is None:
            return [aligned.unflatten(2, (step.halves, -1)).mean(3)]
        return [step.halves * (aligned * step.row_weights).unflatten(2, (step.halves, -1)).sum(3)]

    def sizes(self) -> list[int]:
        return [1]


class LagrangianMri(Mri):
    search: ClassVar[dict[str, Any]] = {
        "penalty_weight": {"uniform": [1, 10]},
        "multiplier_rate": {"uniform": [1, 10]},
        "warmup_fraction": 0,
        "lr": None,
    }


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
