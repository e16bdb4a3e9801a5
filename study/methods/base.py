"""What a method is. The objective is (risk + λ·penalty + weight decay) / max(1, λ)."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import torch
from torch import Tensor

from study.data.base import Signature
from study.invariance.mechanisms.adapter import Adapter
from study.methods.step import Step
from study.networks.base import Network, Weights
from study.protocol.schema import STACKED
from study.protocol.settings import Settings
from study.protocol.streams import Key


@dataclass(frozen=True)
class Setup:
    """What a method is built for."""

    network: Network
    environments: int  # training environments
    adapter: Adapter | None = None
    sizes: Sequence[int] = ()  # of their training splits


class Method:
    """Override `penalty`, `risk` or both. Raise `revision` when the objective changes.

    A nested class `Options(Settings)` declares an arm's `options`, which the method gets as
    `self.options`. S3 reads a mechanism's gradient penalty, not a method's own, so a hypothesis that ranks
    your method by S3 must say `stand_in: true`.
    """

    revision: ClassVar[int] = 1
    """Part of its runs' ids."""
    trainer: ClassVar[str] = STACKED
    """The name of the registered trainer that runs it."""
    search: ClassVar[dict[str, Any]] = {}
    """Each hyperparameter's range as the protocol would write it, or None to take the experiment's.
    `penalty_weight` is λ; with `warmup_fraction`, λ follows the warm-up."""
    per_environment: ClassVar[tuple[str, ...]] = ()
    """The hyperparameters that are drawn once for each training environment."""
    needs_mechanism: ClassVar[bool] = False
    """Its arms must name one."""
    needs_oracle: ClassVar[bool] = False
    """It trains on the environments' `oracle_fit`."""
    is_oracle: ClassVar[bool] = False
    """It is told the spurious feature, as one that `needs_oracle` is."""
    needs_hidden_layer: ClassVar[bool] = False
    """It acts on features, which a linear model cannot change."""
    needs_classes: ClassVar[bool] = False
    """It cannot do regression."""
    prefers_groups: ClassVar[bool] = False
    """Where the data has groups, they are its environments."""
    has_steps: ClassVar[bool] = True
    """If false, it draws no `lr` or `weight_decay`, and its `steps` are 1."""
    min_environments: ClassVar[int] = 1
    """With fewer training environments it is refused."""
    uses_estimator: ClassVar[bool] = False
    """Its penalty follows `training.estimator`; see `distance`."""
    starts_as_erm: ClassVar[bool] = False
    """Until λ is switched on it is exactly ERM, so that stretch can be computed once for all such arms.
    `parameters` and `state` then start at the switch."""

    class Options(Settings):
        """An arm's `options` in the protocol."""

    def __init__(self, setup: Setup, options: Any = None) -> None:
        self.setup = setup
        self.options: Any = options or self.Options()

    @classmethod
    def revision_on(cls, signature: Signature) -> int:
        """Override it where a change alters the results on some kinds of data only."""
        return cls.revision

    @classmethod
    def refusal(cls, network: Network) -> str | None:
        """Why it cannot train this network, as a phrase that follows its name."""
        if cls.needs_hidden_layer and len(network.layers) < 2:
            return "acts on hidden layers, and this network has none"
        if cls.needs_classes and network.signature.targets:
            return "needs classes, and this data set is a regression"
        return None

    def initialise(self, key: Key) -> Weights:
        """The network's first weights, without the axis S."""
        return self.setup.network.initialise(key)

    def parameters(self, key: Key) -> Weights:
        """Further tensors to train, without the axis S. They appear in `step.own`."""
        return {}

    def state(self) -> Weights:
        """The first values of `step.state`, without the axis S."""
        return {}

    def risk(self, step: Step) -> Tensor:
        """[S]. By default the mean of the training environments' risks."""
        return step.risks.mean(1)

    def penalty(self, step: Step) -> Tensor | None:
        """[S], without λ."""
        return None


def distance(statistics: list[Tensor], *, centred: bool) -> Tensor:
    """[S]: how far a statistic is from its target, as a mean over environments of squared norms.

    Each tensor is [S, E, H, ...]. The target is zero, or if `centred` the mean over environments. With two
    halves their inner product stands for the square; it is unbiased, and can be negative.
    """
    total: Any = None
    for statistic in statistics:
        if centred:
            statistic = statistic - statistic.mean(1, keepdim=True)
        product = statistic.square() if statistic.shape[2] == 1 else torch.mul(*statistic.unbind(2))
        norm = product.sum(tuple(range(1, product.ndim)))
        total = norm if total is None else total + norm
    return total / statistics[0].shape[1]
