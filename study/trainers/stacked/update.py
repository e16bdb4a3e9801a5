"""One update of a stack: the only definition of the objective. Every way of executing runs this."""

from dataclasses import dataclass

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
        rates, training = Rates(*row.unbind()), self.training
        leaves, step = self.begin(flat, buffers, state, hyperparameters, row, seed, x, labels, row_weights)
        terms, scales = [self.method.risk(step)], [rates.risk.squeeze(1)]
        penalty = self.method.penalty(step)
        if penalty is not None:
            terms.append(penalty)
            scales.append(rates.penalty.squeeze(1))
        gradients = torch.autograd.grad(terms, list(leaves.values()), scales, materialize_grads=True)
        with torch.no_grad():
            gradient = self.layout.pack(list(gradients))
            if training.clip_norm:
                optimiser.clip_(gradient, training.clip_norm)
            if training.optimizer == "adamw":
                flat.mul_(1 - rates.decay)
            else:
                gradient.addcmul_(flat, rates.decay)
            optimiser.update_(flat, gradient, moments, rates.step_size, rates.epsilon, training)
            for kept, changed in ((buffers, step.buffers), (state, step.state)):
                for name, value in changed.items():
                    kept[name].copy_(value)
            if penalty is not None:
                last_penalty.copy_(penalty)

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


def dealt(rows: Tensor) -> Tensor:
    """[S, E, n, ...]: the same rows, so the same mean risk, with each environment a mixture of them all."""
    environments, columns = (torch.arange(size, device=rows.device) for size in rows.shape[1:3])
    return rows[:, (environments.unsqueeze(1) + columns) % len(environments), columns]
