"""A training step with `girm.Penalty`, against plain double backpropagation through `functional_call`.

Run it with `python -m benchmarks.penalty`.
"""

import time
from collections.abc import Callable
from functools import partial
from statistics import median

import torch
from torch import Tensor, nn
from torch.func import functional_call
from torch.nn.functional import cross_entropy

import girm

Batches = list[tuple[Tensor, Tensor]]
ROUNDS = 30


def plain(model: nn.Sequential, mechanism: str, batches: Batches) -> Tensor:
    """The penalty as one would write it by hand."""
    weighted = [(name, part) for name, part in model.named_children() if hasattr(part, "weight")]
    total = torch.zeros(())
    for x, y in batches:
        alphas = []
        weights = {}
        for name, part in weighted[-1:] if mechanism == "A1" else weighted[:-1]:
            weight, bias = part.get_parameter("weight"), part.get_parameter("bias")
            first = torch.zeros_like(bias if mechanism == "A2" else weight, requires_grad=True)
            shift = torch.zeros_like(bias, requires_grad=True)
            if mechanism == "A2":
                weights[f"{name}.weight"] = weight * (1 + first).view(-1, *[1] * (weight.ndim - 1))
                weights[f"{name}.bias"] = bias * (1 + first) + shift
            else:
                weights[f"{name}.weight"] = weight + first
            if mechanism == "A1":
                weights[f"{name}.bias"] = bias + shift
            alphas += [first] if mechanism == "A3-all" else [first, shift]
        risk = cross_entropy(functional_call(model, weights, (x,)), y)
        for gradient in torch.autograd.grad(risk, alphas, create_graph=True):
            total = total + gradient.square().sum()
    return total / len(batches)


def step_seconds(model: nn.Module, batches: Batches, penalty: Callable[[], Tensor]) -> float:
    started = time.process_time()
    model.zero_grad()
    risk = torch.stack([cross_entropy(model(x), y) for x, y in batches]).mean()
    (risk + penalty()).backward()
    return time.process_time() - started


def main() -> None:
    torch.set_num_threads(1)
    mlp = nn.Sequential(nn.Linear(392, 256), nn.ReLU(), nn.Linear(256, 256), nn.ReLU(), nn.Linear(256, 2))
    convolutions = [nn.Conv2d(2, 32, 3), nn.ReLU(), nn.Conv2d(32, 32, 3), nn.ReLU()]
    convnet = nn.Sequential(*convolutions, nn.Flatten(), nn.Linear(3200, 2))
    for name, model, shape in (("mlp", mlp, (512, 392)), ("convnet", convnet, (64, 2, 14, 14))):
        batches = [(torch.randn(shape), torch.randint(2, shape[:1])) for _ in range(2)]
        for mechanism in ("A1", "A2", "A3-all"):
            ours = partial(girm.Penalty(model, mechanism), batches, cross_entropy)
            theirs = partial(plain, model, mechanism, batches)
            torch.testing.assert_close(ours(), theirs(), rtol=1e-3, atol=0)
            pairs = [[step_seconds(model, batches, each) for each in (ours, theirs)] for _ in range(ROUNDS)]
            mine, usual = (1000 * median(column) for column in zip(*pairs, strict=True))
            print(f"{name:8} {mechanism:7} girm {mine:5.1f} ms, plain {usual:5.1f} ms: {mine / usual:.2f}")


if __name__ == "__main__":
    main()
