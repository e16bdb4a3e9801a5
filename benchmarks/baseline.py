"""The loop that researchers write today, after IRM's and MRI's scripts.

One model at a time: ordinary modules with adapters, a forward pass for each environment,
`autograd.grad(create_graph=True)` and torch.optim.Adam, with the data already on the device as floats.
It is given every saving that costs a line: no adapter and no penalty before the switch, and no adapter at
all where α's gradient is that of existing weights. A test shows that it trains the runner's models.
"""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

from study.networks.base import Layer, Weights
from study.protocol.plan import Run

Batch = tuple[Tensor, Tensor]
BROADCASTS = {"A3-in": (1,), "A3-out": (0,), "A3-kernel": (2, 3), "A3-all": (0, 1, 2, 3)}  # axes kept


class Block(nn.Module):
    """A layer and its adapters."""

    def __init__(self, layer: Layer, weights: Weights, mechanisms: Sequence[str]) -> None:
        super().__init__()
        self.layer = layer
        self.weight = nn.Parameter(weights[f"{layer.name}.weight"].clone())
        self.bias = nn.Parameter(weights[f"{layer.name}.bias"].clone())
        self.alpha = nn.ParameterDict()
        for name in mechanisms:
            if name in BROADCASTS:
                self.alpha["residual"] = torch.zeros(
                    [n if i in BROADCASTS[name] else 1 for i, n in enumerate(layer.shape)]
                )
            elif name == "A2":
                channels = (layer.shape[0], *[1] * len(layer.kernel))
                self.alpha["scale"] = torch.ones(channels)
                self.alpha["shift"] = torch.zeros(channels)

    def forward(self, x: Tensor, adapted: bool) -> Tensor:
        weight = self.weight + self.alpha["residual"] if adapted and "residual" in self.alpha else self.weight
        if self.layer.kernel:
            x = functional.conv2d(x, weight, self.bias, self.layer.stride, self.layer.padding)
        else:
            x = functional.linear(x.flatten(1), weight, self.bias)
        return x * self.alpha["scale"] + self.alpha["shift"] if adapted and "scale" in self.alpha else x


class Model(nn.Module):
    def __init__(self, layers: Sequence[Layer], weights: Weights, mechanism: str | None) -> None:
        super().__init__()
        self.mechanisms = mechanism.split("+") if mechanism else []
        self.hidden = nn.ModuleList(Block(layer, weights, self.mechanisms) for layer in layers[:-1])
        self.readout = Block(layers[-1], weights, [])
        self.scale = nn.Parameter(torch.ones(()))

    def forward(self, x: Tensor, adapted: bool = False) -> Tensor:
        for block in self.hidden:
            x = block(x, adapted).relu_()
        logits = self.readout(x, adapted).squeeze(1)
        return logits * self.scale if adapted and "irmv1" in self.mechanisms else logits

    def shared(self) -> list[Tensor]:
        return [p for name, p in self.named_parameters() if name.endswith(("weight", "bias"))]

    def adaptation(self) -> list[Tensor]:
        found: list[Tensor] = [p for name, p in self.named_parameters() if ".alpha." in name]
        if "A1" in self.mechanisms:
            found += [self.readout.weight, self.readout.bias]
        if "irmv1" in self.mechanisms:
            found.append(self.scale)
        return found

    def risk(self, batch: Batch, adapted: bool = False) -> Tensor:
        return functional.binary_cross_entropy_with_logits(self(batch[0], adapted), batch[1])


class Trainer:
    """One run. `batches` gives a step's batch of each environment."""

    def __init__(self, model: Model, run: Run, batches: Callable[[int], list[Batch]]) -> None:
        self.model = model
        self.run = run
        self.batches = batches
        self.shared = model.shared()
        self.adaptation = model.adaptation()
        self.restart(0.0)

    def restart(self, penalty_weight: float) -> None:
        drawn = self.run.hyperparameters
        self.penalty_weight = penalty_weight
        self.scale = max(1, penalty_weight)
        decay = float(drawn["weight_decay"]) / self.scale
        self.optimizer = torch.optim.Adam(
            self.shared, float(drawn["lr"]), eps=1e-8 / self.scale, weight_decay=decay
        )

    def step(self, number: int) -> None:
        risks = [self.model.risk(batch, self.penalty_weight > 0) for batch in self.batches(number)]
        objective = torch.stack(risks).mean()
        if self.penalty_weight:
            gradients = [torch.autograd.grad(risk, self.adaptation, create_graph=True) for risk in risks]
            penalty = torch.stack([g.square().sum() for each in gradients for g in each]).sum() / len(risks)
            objective = (objective + self.penalty_weight * penalty) / self.scale
        self.optimizer.zero_grad()
        objective.backward(inputs=self.shared)
        self.optimizer.step()

    def train(self) -> None:
        for number in range(self.run.steps):
            if number == self.run.switch and self.adaptation:
                self.restart(float(self.run.hyperparameters["penalty_weight"]))
            self.step(number)


def evaluate(models: Sequence[Model], parts: Sequence[Batch], penalised: Sequence[Batch]) -> list[float]:
    """Accuracy and risk on every part, and on some the penalty of each model's mechanism."""
    found = []
    with torch.no_grad():
        for x, y in parts:
            logits = models[0](x)
            found += [
                ((logits > 0) == y).float().mean(),
                functional.binary_cross_entropy_with_logits(logits, y),
            ]
    for model in models:
        for x, y in penalised:
            halves = [
                torch.autograd.grad(model.risk((x[i::2], y[i::2]), True), model.adaptation()) for i in (0, 1)
            ]
            found.append(torch.stack([(a * b).sum() for a, b in zip(*halves, strict=True)]).sum())
    return torch.stack(found).tolist()


def adapt(model: Model, batch: Batch, lr: float, steps: int) -> None:
    """Equation 2, for one mechanism, environment and learning rate."""
    model.requires_grad_(False)
    optimizer = torch.optim.Adam([alpha.requires_grad_() for alpha in model.adaptation()], lr)
    for _ in range(steps):
        optimizer.zero_grad()
        model.risk(batch, True).backward()
        optimizer.step()
