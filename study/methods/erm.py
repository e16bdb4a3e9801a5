"""Empirical risk minimisation (equation 1)."""

from typing import Any, ClassVar

from torch import Tensor

from study.methods.base import Method
from study.methods.step import Step


class Erm(Method):
    """Every training environment has the same weight."""


class TunedErm(Method):
    """The environments' weights are hyperparameters, scaled to add up to 1."""

    search: ClassVar[dict[str, Any]] = {"environment_weight": None}
    per_environment = ("environment_weight",)

    def risk(self, step: Step) -> Tensor:
        weights = step.hyperparameters["environment_weight"]
        return (weights * step.risks).sum(1) / weights.sum(1)


class Oracle(Method):
    """ERM on data whose spurious feature says nothing of the label. It is evaluated like any other arm."""

    needs_oracle = True
