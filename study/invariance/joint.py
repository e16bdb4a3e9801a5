"""Equation 3: shared weights, trained together with one α for each training environment."""

import torch
from torch import Tensor

from study.methods.base import Method
from study.methods.step import Step
from study.networks import loss
from study.networks.base import Weights, each_repeated, stack
from study.protocol.streams import Key


class Joint(Method):
    """Equation 3 is no arm. It has no α for an unseen environment, so it predicts only once adapted."""

    def parameters(self, key: Key) -> Weights:
        assert self.setup.adapter
        return stack([self.setup.adapter.initial(torch.empty(0))] * self.setup.environments)

    def risk(self, step: Step) -> Tensor:
        assert self.setup.adapter
        runs, environments, n = step.labels.shape
        alpha = {name: value.flatten(0, 1).to(step.dtype) for name, value in step.own.items()}
        weights = self.setup.adapter.adapt(each_repeated(step.weights, environments), alpha)
        output = step.network.forward(weights, step.x.reshape(-1, n, *step.x.shape[2:]), groups=1)
        step.buffers = {
            name: value.unflatten(0, (runs, environments)).mean(1) for name, value in output.buffers.items()
        }
        logits = loss.widened(output.logits).unflatten(0, (runs, environments))
        return step.mean(loss.losses(logits, step.labels)).mean(1)
