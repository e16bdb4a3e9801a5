"""Constrained objectives, and MRI (Huh and Baidya 2022).

A constraint asks a statistic of each environment to be zero or, if centred, the same in all. The penalty
method squares what is left of it. The augmented Lagrangian adds a multiplier that accumulates it.
"""

from typing import Any, ClassVar

import torch
from torch import Tensor

from study.data.base import Signature
from study.methods.base import Method, distance
from study.methods.step import Step
from study.networks import loss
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

    @classmethod
    def revision_on(cls, signature: Signature) -> int:
        if signature.targets == 2:  # revision 1 left the imaginary part of a complex target free
            return cls.revision + 1
        return cls.revision

    def statistics(self, step: Step) -> list[Tensor]:
        """The statistic is E[o·ȳ]. Complex targets give two, its real and its imaginary part."""
        labels = [step.labels, 1j * step.labels] if step.labels.is_complex() else [step.labels]
        aligned = [loss.alignments(step.logits, y) for y in labels]
        if step.row_weights is None:
            return [each.unflatten(2, (step.halves, -1)).mean(3) for each in aligned]
        return [
            step.halves * (each * step.row_weights).unflatten(2, (step.halves, -1)).sum(3) for each in aligned
        ]

    def sizes(self) -> list[int]:
        return [1] * max(1, self.setup.network.signature.targets)


class LagrangianMri(Mri):
    """MRI-v1's constraint, by the augmented Lagrangian."""

    search: ClassVar[dict[str, Any]] = {
        "penalty_weight": {"uniform": [1, 10]},
        "multiplier_rate": {"uniform": [1, 10]},
        "warmup_fraction": 0,
        "lr": None,
    }
