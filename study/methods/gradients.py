"""Methods on each environment's gradient in the network's own weights: IGA, SIL, MLDG and Fishr."""

from typing import Any, ClassVar, NamedTuple

import torch
from torch import Tensor

from study.methods.base import Method, distance
from study.methods.mixup import of_partner, partners
from study.methods.moments import shares
from study.methods.rex import ANNEALED
from study.methods.step import Step
from study.networks import loss
from study.networks.base import Weights, each_repeated
from study.protocol.schema import ADAM_EPSILON


class _Apart(NamedTuple):
    weights: Weights  # [S·E, ...]
    risks: Tensor  # [S, E]


def _risks(step: Step, weights: Weights) -> tuple[Tensor, Weights]:
    """Risks [S, E] and new buffers [S·E, ...], where each environment has its own weights [S·E, ...]."""
    runs, environments, n = step.labels.shape
    output = step.network.forward(weights, step.x.reshape(runs * environments, n, *step.x.shape[2:]), 1)
    logits = loss.widened(output.logits).unflatten(0, (runs, environments))
    return step.mean(loss.losses(logits, step.labels)), output.buffers


class _PerEnvironment(Method):
    """Each environment runs on a copy of the weights, so one backward pass gives all their gradients."""

    min_environments = 2

    def risk(self, step: Step) -> Tensor:
        return self._apart(step).risks.mean(1)

    def gradients(self, step: Step, *, differentiable: bool = True) -> list[Tensor]:
        """[S, E, ...] for each of `step.trained`."""
        weights, risks = self._apart(step)
        found = torch.autograd.grad(
            risks.sum(),
            [weights[name] for name in step.trained],
            retain_graph=True,
            create_graph=differentiable,
            materialize_grads=True,
        )
        return [loss.widened(gradient).unflatten(0, risks.shape) for gradient in found]

    def _apart(self, step: Step) -> _Apart:
        kept = vars(step)  # the risk and the penalty share one pass, as with `Step`'s own properties
        if "apart" not in kept:
            weights = each_repeated(step.weights, step.labels.shape[1])
            risks, buffers = _risks(step, weights)
            step.buffers = {name: value.unflatten(0, risks.shape).mean(1) for name, value in buffers.items()}
            kept["apart"] = _Apart(weights, risks)
        return kept["apart"]


class Iga(_PerEnvironment):
    """Koyama and Yamaguchi 2020: Σ_e ‖∇R_e − their mean‖²."""

    search: ClassVar[dict[str, Any]] = {"penalty_weight": {"log_uniform": [1e1, 1e5]}}

    def penalty(self, step: Step) -> Tensor:
        return step.labels.shape[1] * distance([g.unsqueeze(2) for g in self.gradients(step)], centred=True)


class Sil(_PerEnvironment):
    """The population variance of ‖∇R_e‖. Reconstructed from a secondary description."""

    search = ANNEALED
    starts_as_erm = True

    def penalty(self, step: Step) -> Tensor:
        squares = [g.square().unsqueeze(2).flatten(2).sum(2) for g in self.gradients(step)]
        norms = torch.stack(squares).sum(0).clamp_min(1e-30).sqrt()  # the root has no derivative at zero
        return distance([norms.unsqueeze(2)], centred=True)


class Mldg(_PerEnvironment):
    """Li et al. 2018, to first order: each environment's risk after a step on its partner's. λ is their β."""

    search: ClassVar[dict[str, Any]] = {
        "penalty_weight": {"log_uniform": [0.1, 10]},
        "lr": None,
        "weight_decay": None,
    }

    def penalty(self, step: Step) -> Tensor:
        partner = partners(step)
        stepped = dict(self._apart(step).weights)
        for name, gradient in zip(step.trained, self.gradients(step, differentiable=False), strict=True):
            by_run = (-1, *[1] * (gradient.ndim - 1))
            lr = step.hyperparameters["lr"].view(by_run)
            decay = step.hyperparameters["weight_decay"].view(by_run)
            gradient = of_partner(gradient, partner) + decay * step.weights[name].detach().unsqueeze(1)
            change = lr * gradient / (gradient.abs() + ADAM_EPSILON)  # the first step of a fresh Adam
            stepped[name] = (stepped[name] - change.flatten(0, 1)).to(step.dtype)
        return _risks(step, stepped)[0].mean(1)


class Fishr(Method):
    """Rame et al. 2022: the environments' variances of per-row gradients in the read-out should agree."""

    search: ClassVar[dict[str, Any]] = {
        "penalty_weight": {"log_uniform": [1e1, 1e4]},
        "warmup_fraction": {"uniform": [0, 1]},
        "fishr_decay": {"uniform": [0.9, 0.99]},
    }
    min_environments = 2
    starts_as_erm = True

    def state(self) -> Weights:
        outputs, width = self.setup.network.layers[-1].shape
        return {"variances": torch.zeros(self.setup.environments, outputs, width + 1)}

    def penalty(self, step: Step) -> Tensor:
        # A row's gradient is slope ⊗ (features, 1), so its moments need no tensor of one gradient a row.
        slopes = loss.slopes(step.logits, step.labels)
        inputs = torch.nn.functional.pad(step.features, (0, 1), value=1)
        weighted = slopes * shares(step).unsqueeze(2)
        variances = (weighted * slopes).mT @ inputs.square() - (weighted.mT @ inputs).square()
        decay = step.hyperparameters["fishr_decay"].view(-1, 1, 1, 1)
        # The moving average over (1 − decay), so that the gradient's size does not depend on the decay.
        average = decay * step.state["variances"] + variances
        step.state["variances"] = average.detach() * step.penalised.view(-1, 1, 1, 1)
        return distance([average.unsqueeze(2)], centred=True) / average.shape[2:].numel()
