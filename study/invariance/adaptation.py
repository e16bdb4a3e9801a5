"""Supervised domain adaptation (equation 2): fit α to each environment, with the shared weights frozen."""

from collections.abc import Callable
from functools import reduce

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from study import loss
from study.data.base import Draw
from study.metrics.scores import Models
from study.networks.adapter import Adapter
from study.networks.base import Network, Weights, each_repeated, stack
from study.networks.chain import Chain
from study.protocol.schema import Adaptation, Training
from study.trainers.stacked import graphs, optimiser, schedule
from study.trainers.stacked.flat import Layout

ADAM = Training()
# Weights and activations of the adaptations that train side by side.
STACK_ELEMENTS = {"cpu": 2**20, "cuda": 2**28}
GRAPH_STEPS, GRAPH_ELEMENTS = 100, 2**23  # up to which a whole adaptation is kept as one CUDA graph
FRUGAL_ROWS = 16  # at a time, once memory has run out


def _adapted_forward(
    network: Network, adapter: Adapter, weights: Weights, x: Tensor
) -> Callable[[Weights], Tensor]:
    """α -> the logits on fixed rows."""
    frozen = {name: w.expand(len(x), *w.shape[1:]) for name, w in weights.items()}
    dense = isinstance(network, Chain) and not any(layer.kernel for layer in network.layers)
    if not (dense and all(p.mechanism.can_apply for p in adapter.placements)):
        return lambda alpha: network.forward(adapter.adapt(frozen, alpha), x).logits
    assert isinstance(network, Chain)
    first = min(network.layers.index(p.layer) for p in adapter.placements)
    tap = network.forward(frozen, x).taps[network.layers[first].name]  # no α changes it
    placed = [[p for p in adapter.placements if p.layer == layer] for layer in network.layers]

    def forward(alpha: Weights) -> Tensor:
        hidden, output = tap.input, tap.output
        for i, layer in enumerate(network.layers[first:], first):
            if i > first:
                hidden = network.activate(output)
                output = functional.linear(
                    hidden, weights[f"{layer.name}.weight"][0], weights[f"{layer.name}.bias"][0]
                )
            for placement in placed[i]:
                output = placement.mechanism.apply(hidden, output, placement.own(alpha))
        return output

    return forward


def fit(
    network: Network,
    adapter: Adapter,
    weights: Weights,
    alpha: Weights,
    x: Tensor,
    y: Tensor,
    lr: list[float],
    steps: int,
    frugal: bool = False,
) -> Weights:
    """Full-batch Adam on α [S, ...], each with its own rows x [S, n, ...] and learning rate.

    `weights` [1, ...] are shared. Normalisation statistics stay frozen, so α is all that adapts.
    """
    layout = Layout(alpha)

    def descend(start: Tensor, weights: Weights, x: Tensor, y: Tensor, rates: Tensor) -> Tensor:
        flat = start.clone()
        moments = optimiser.moments(flat, ADAM)
        # No row affects another, so their gradients can be added up piece by piece.
        size = FRUGAL_ROWS if frugal else y.shape[1]
        forwards = [_adapted_forward(network, adapter, weights, rows) for rows in x.split(size, 1)]
        leaves = {name: view.requires_grad_() for name, view in layout.unpack(flat.detach()).items()}

        def gradient(forward: Callable[[Weights], Tensor], labels: Tensor) -> Tensor:
            logits = forward(leaves)
            slopes = loss.slopes(logits.detach(), labels).div_(y.shape[1])
            return layout.pack(list(torch.autograd.grad(logits, list(leaves.values()), slopes)))

        pieces = y.split(size, 1)
        for step_size, epsilon in rates.unsqueeze(-1):
            total = reduce(Tensor.add_, map(gradient, forwards, pieces))
            optimiser.update_(flat, total, moments, step_size, epsilon, ADAM)
        return flat

    rates = np.broadcast_arrays(*schedule.adam_rates(np.array(lr), np.arange(1, steps + 1)[:, None], ADAM))
    packed = layout.pack(list(alpha.values()))
    arguments = (packed, weights, x, y, torch.from_numpy(np.stack(rates, 1)).to(packed))
    # Small adaptations are all launches, and the same one recurs for every selected model and replicate.
    small = steps <= GRAPH_STEPS and _elements(network, x) <= GRAPH_ELEMENTS
    if frugal:
        graphs.forget()
    elif x.is_cuda and network.capturable and small:
        # α's names too, since their order is that of the packed tensor.
        recipe = (repr(network), *adapter.placements, *alpha, torch.backends.cuda.matmul.allow_tf32)
        return layout.unpack(graphs.replayed(recipe, descend, *arguments))
    return layout.unpack(descend(*arguments))


def _elements(network: Network, x: Tensor) -> int:
    """The weights and activations of adapting to rows [S, n, ...]."""
    return len(x) * (network.size.weights + x.shape[1] * network.size.activations)


def fit_all(
    network: Network,
    adapter: Adapter,
    model: Weights,
    draw: Draw,
    settings: Adaptation,
    start: Weights | None = None,
    frugal: bool = False,
) -> Weights:
    """α [E, learning rates, ...] after the budget. `start` [E, ...] defaults to the initial α."""
    environments, rates = draw.environments, settings.learning_rates
    weights = {name: w.unsqueeze(0) for name, w in model.items()}
    like = model[f"{network.layers[0].name}.weight"]
    start = start or stack([adapter.initial(like)] * len(environments))
    # Every environment has the same budget, so the smallest sets it.
    rows = torch.arange(min(settings.samples, *(len(e.fit) for e in environments)), device=like.device)
    x = network.cast(torch.stack([draw.inputs(e.fit, rows) for e in environments]), like.dtype)
    y = torch.stack([e.fit.y[rows] for e in environments])
    alpha, lr = each_repeated(start, len(rates)), rates * len(environments)
    width = max(1, STACK_ELEMENTS[like.device.type] // _elements(network, x[:1]))
    fitted = []
    for members in torch.arange(len(lr)).split(width if network.capturable and not frugal else 1):
        own, which = {name: value[members] for name, value in alpha.items()}, members // len(rates)
        given = own, x[which], y[which], [lr[i] for i in members]
        fitted.append(fit(network, adapter, weights, *given, settings.steps, frugal))
    return {name: torch.cat([each[name] for each in fitted]).unflatten(0, (-1, len(rates))) for name in alpha}


def score(
    network: Network,
    adapter: Adapter,
    model: Weights,
    alpha: Weights,
    draw: Draw,
    settings: Adaptation,
    test_limit: int,
) -> dict[str, Tensor]:
    """Each environment's test scores with `fit_all`'s α. Its validation split picks the learning rate: the
    most accurate, then the lowest risk. Scores are NaN where every rate diverged."""
    rates = settings.learning_rates
    frozen = {name: w.expand(len(rates), *w.shape) for name, w in model.items()}
    metrics = {"parameters": torch.tensor(sum(zero.numel() for zero in adapter.zeros().values()))}
    for e, environment in enumerate(draw.environments):
        adapted = adapter.adapt(frozen, {name: value[e] for name, value in alpha.items()})
        accuracy, risk = Models(network, adapted, draw).score(
            environment.validation, settings.validation_samples
        )
        ranks = zip((-accuracy).tolist(), risk.tolist(), range(len(rates)), strict=True)
        best = min((rank for rank in ranks if np.isfinite(rank[1])), default=(0, 0, 0))[2]
        chosen = Models(network, {name: w[best : best + 1] for name, w in adapted.items()}, draw)
        accuracy, risk = chosen.score(environment.test, test_limit)
        metrics[f"accuracy/after/{environment.name}"] = accuracy[0]
        metrics[f"risk/after/{environment.name}"] = risk[0]
        metrics[f"lr/{environment.name}"] = torch.tensor(rates[best], dtype=torch.float64)
    return metrics
