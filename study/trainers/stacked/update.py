"""One update of a stack: the only definition of the objective. Every way of executing runs this."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from study.methods.base import Method
from study.methods.step import Step
from study.networks.base import Weights
from study.protocol.schema import Training
from study.trainers.stacked import optimiser
from study.trainers.stacked.flat import Layout
from study.trainers.stacked.schedule import Rates

OWN = "own/"  # prefix of a method's trained tensors among the network's
GRADIENT, PENALTY = "gradient", "penalty"


def storage_type(training: Training) -> torch.dtype:
    return torch.float64 if training.precision == "float64" else torch.float32


def compute_type(training: Training) -> torch.dtype:
    return torch.bfloat16 if training.precision == "bf16" else storage_type(training)


@dataclass(frozen=True)
class Update:
    method: Method
    training: Training
    layout: Layout
    step: type[Step] = Step

    def __call__(
        self,
        flat: Tensor,
        moments: list[Tensor],
        buffers: Weights,
        state: Weights,
        last_penalty: Tensor,
        hyperparameters: Weights,
        row: Tensor,
        seed: Tensor,
        x: Tensor,
        labels: Tensor,
        row_weights: Tensor | None,
    ) -> None:
        """Changes its first five arguments in place. `row` [fields, S, 1] holds this step's `Rates`."""
        given = (flat, buffers, state, hyperparameters, row, seed, x, labels, row_weights)
        found = self.differentiate(*given)
        with torch.no_grad():
            gradient, rates, training = found.pop(GRADIENT), Rates(*row.unbind()), self.training
            if training.clip_norm:
                optimiser.clip_(gradient, training.clip_norm)
            self.descend_(flat, gradient, moments, rates)
            kept = _named(buffers, state) | {PENALTY: last_penalty}
            for name, value in found.items():
                kept[name].copy_(value)

    def differentiate(self, *given: Any) -> Weights:
        """From the arguments of `begin`: the gradient [S, P], the penalty, and the new buffers and state."""
        leaves, step = self.begin(*given)
        rates = Rates(*given[4].unbind())
        terms, scales = [self.method.risk(step)], [rates.risk.squeeze(1)]
        penalty = self.method.penalty(step)
        if penalty is not None:
            terms.append(penalty)
            scales.append(rates.penalty.squeeze(1))
        gradients = torch.autograd.grad(terms, list(leaves.values()), scales, materialize_grads=True)
        with torch.no_grad():
            found = {GRADIENT: self.layout.pack(list(gradients))} | _named(step.buffers, step.state)
        return found if penalty is None else found | {PENALTY: penalty}

    def descend_(self, flat: Tensor, gradient: Tensor, moments: list[Tensor], rates: Rates) -> None:
        if self.training.optimizer == "adamw":
            flat.mul_(1 - rates.decay)
        else:
            gradient.addcmul_(flat, rates.decay)
        optimiser.update_(flat, gradient, moments, rates.step_size, rates.epsilon, self.training)

    def begin(
        self,
        flat: Tensor,
        buffers: Weights,
        state: Weights,
        hyperparameters: Weights,
        row: Tensor,
        seed: Tensor,
        x: Tensor,
        labels: Tensor,
        row_weights: Tensor | None,
    ) -> tuple[Weights, Step]:
        """The tensors to differentiate in, and the step that the method sees."""
        leaves = {name: view.requires_grad_() for name, view in self.layout.unpack(flat.detach()).items()}
        dtype = compute_type(self.training)
        shared = {name: leaf.to(dtype) for name, leaf in leaves.items() if not name.startswith(OWN)}
        if self.training.shuffle_environments:
            x, labels = dealt(x.unflatten(1, labels.shape[1:])).flatten(1, 2), dealt(labels)
            row_weights = None if row_weights is None else dealt(row_weights.unsqueeze(0)).squeeze(0)
        return leaves, self.step(
            network=self.method.setup.network,
            weights=shared | buffers,
            trained=list(shared),
            own={name.removeprefix(OWN): leaf for name, leaf in leaves.items() if name.startswith(OWN)},
            state=dict(state),
            hyperparameters=hyperparameters,
            x=x,
            labels=labels,
            row_weights=row_weights,
            halves=2 if self.training.estimator == "halves" else 1,
            penalised=Rates(*row.unbind()).penalised.squeeze(1),
            seed=seed,
        )


def _named(buffers: Weights, state: Weights) -> Weights:
    return {f"buffer/{n}": v for n, v in buffers.items()} | {f"state/{n}": v for n, v in state.items()}


def dealt(rows: Tensor) -> Tensor:
    """[S, E, n, ...]: the same rows, so the same mean risk, with each environment a mixture of them all."""
    environments, columns = (torch.arange(size, device=rows.device) for size in rows.shape[1:3])
    return rows[:, (environments.unsqueeze(1) + columns) % len(environments), columns]
