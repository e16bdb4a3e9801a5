"""One update of a stack: the only definition of the objective. Every way of executing runs this."""

from dataclasses import dataclass
from typing import NamedTuple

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
GRADIENT = "gradient"
PENALTY = "penalty"


def storage_type(training: Training) -> torch.dtype:
    return torch.float64 if training.precision == "float64" else torch.float32


def compute_type(training: Training) -> torch.dtype:
    return torch.bfloat16 if training.precision == "bf16" else storage_type(training)


class Arguments(NamedTuple):
    """All the tensors of one update, which changes the first five in place."""

    flat: Tensor  # the trained tensors [S, P]
    moments: list[Tensor]  # the optimiser's, each like `flat`
    buffers: Weights
    state: Weights  # the method's
    last_penalty: Tensor  # [S]
    hyperparameters: Weights
    rates: Tensor  # [fields of `Rates`, S, 1]
    seed: Tensor  # [S]
    x: Tensor  # these three are as in `Batch`
    labels: Tensor
    row_weights: Tensor | None


@dataclass(frozen=True)
class Update:
    method: Method
    training: Training
    layout: Layout
    step_type: type[Step] = Step

    def __call__(self, arguments: Arguments) -> None:
        results = self.differentiate(arguments)
        with torch.no_grad():
            gradient = results.pop(GRADIENT)
            if self.training.clip_norm:
                optimiser.clip_(gradient, self.training.clip_norm)
            self.descend_(arguments.flat, gradient, arguments.moments, Rates(*arguments.rates.unbind()))
            kept = named(arguments.buffers, arguments.state) | {PENALTY: arguments.last_penalty}
            for name, value in results.items():
                kept[name].copy_(value)

    def differentiate(self, arguments: Arguments) -> Weights:
        """The gradient [S, P], the penalty, and the new buffers and state. It changes no argument."""
        leaves, step = self.prepare(arguments)
        rates = Rates(*arguments.rates.unbind())
        terms = [self.method.risk(step)]
        scales = [rates.risk.squeeze(1)]
        penalty = self.method.penalty(step)
        if penalty is not None:
            terms.append(penalty)
            scales.append(rates.penalty.squeeze(1))
        gradients = torch.autograd.grad(terms, list(leaves.values()), scales, materialize_grads=True)
        with torch.no_grad():
            found = {GRADIENT: self.layout.pack(list(gradients))} | named(step.buffers, step.state)
        return found if penalty is None else found | {PENALTY: penalty}

    def descend_(self, flat: Tensor, gradient: Tensor, moments: list[Tensor], rates: Rates) -> None:
        if self.training.optimizer == "adamw":
            flat.mul_(1 - rates.decay)
        else:
            gradient.addcmul_(flat, rates.decay)
        optimiser.update_(flat, gradient, moments, rates.step_size, rates.epsilon, self.training)

    def prepare(self, arguments: Arguments) -> tuple[Weights, Step]:
        """The tensors to differentiate in, and the step that the method sees."""
        x = arguments.x
        labels = arguments.labels
        row_weights = arguments.row_weights
        views = self.layout.unpack(arguments.flat.detach())
        leaves = {name: view.requires_grad_() for name, view in views.items()}
        dtype = compute_type(self.training)
        shared = {name: leaf.to(dtype) for name, leaf in leaves.items() if not name.startswith(OWN)}
        if self.training.shuffle_environments:
            x = dealt(x.unflatten(1, labels.shape[1:])).flatten(1, 2)
            labels = dealt(labels)
            row_weights = None if row_weights is None else dealt(row_weights.unsqueeze(0)).squeeze(0)
        return leaves, self.step_type(
            network=self.method.setup.network,
            weights=shared | arguments.buffers,
            trained=list(shared),
            own={name.removeprefix(OWN): leaf for name, leaf in leaves.items() if name.startswith(OWN)},
            state=dict(arguments.state),
            hyperparameters=arguments.hyperparameters,
            x=x,
            labels=labels,
            row_weights=row_weights,
            halves=2 if self.training.estimator == "halves" else 1,
            penalised=Rates(*arguments.rates.unbind()).penalised.squeeze(1),
            seed=arguments.seed,
        )


def named(buffers: Weights, state: Weights) -> Weights:
    """The buffers and a method's state in one dictionary, under names that cannot clash."""
    return {f"buffer/{n}": v for n, v in buffers.items()} | {f"state/{n}": v for n, v in state.items()}


def dealt(rows: Tensor) -> Tensor:
    """Deal rows [S, E, n, ...] so that each environment is a mixture of all. The mean risk stays."""
    environments, columns = (torch.arange(size, device=rows.device) for size in rows.shape[1:3])
    return rows[:, (environments.unsqueeze(1) + columns) % len(environments), columns]
