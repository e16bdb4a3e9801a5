"""Supervised domain adaptation (equation 2): fit α to each environment, with the shared weights frozen."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import reduce

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from study.data.base import Draw
from study.invariance.mechanisms.adapter import Adapter
from study.metrics.scores import Models
from study.networks import loss
from study.networks.base import Network, Weights, stack
from study.networks.chain import Chain
from study.protocol.invariance import Adaptation
from study.protocol.schema import Training
from study.trainers.stacked import graphs, optimiser, schedule
from study.trainers.stacked.flat import Layout
from study.trainers.stacked.fusion import FUSED_ADAM_FROM, can_trace
from study.trainers.tracing.program import traced

ADAM = Training()
# Weights and activations of the adaptations that train side by side.
STACK_ELEMENTS = {"cpu": 2**20, "cuda": 2**28}
# Up to these sizes, a whole adaptation is kept as one CUDA graph.
GRAPH_STEPS = 100
GRAPH_ELEMENTS = 2**23
LOW_MEMORY_ROWS = 16  # at a time, once memory has run out


@dataclass(frozen=True)
class Mode:
    """How an adaptation is computed. Its result depends on this only in the last bits."""

    low_memory: bool = False  # memory has run out, so spend time to save it
    fused: bool = False  # as in `Stacking`, which the store freezes


@dataclass(frozen=True)
class Fits:
    """Adaptations of one model that train side by side, each with its own α, rows and learning rate."""

    network: Network
    adapter: Adapter
    weights: Weights  # [1, ...]
    alpha: Weights  # [S, ...], at the start
    x: Tensor  # [S, n, ...]
    y: Tensor
    lr: np.ndarray
    environments: list[int]  # each one's place in the draw
    mode: Mode

    def rates(self, ages: np.ndarray) -> np.ndarray:
        """[ages, 2, S]: Adam's step size and ε after so many updates."""
        return np.stack(np.broadcast_arrays(*schedule.adam_rates(self.lr, ages[:, None], ADAM)), 1)


def on_activations(network: Network, adapter: Adapter) -> bool:
    """Whether α can be applied to the layers' outputs, with the weights left as they are."""
    dense = isinstance(network, Chain) and not any(layer.kernel for layer in network.layers)
    return dense and all(p.mechanism.can_apply for p in adapter.placements)


def adapted_forward(
    network: Network, adapter: Adapter, weights: Weights, x: Tensor
) -> Callable[[Weights], Tensor]:
    """A function that maps α to the logits on these rows."""
    frozen = {name: w.expand(len(x), *w.shape[1:]) for name, w in weights.items()}
    if not on_activations(network, adapter):
        return lambda alpha: network.forward(adapter.adapt(frozen, alpha), x).logits
    assert isinstance(network, Chain)
    activate = Tensor.relu_ if network.activation == "relu" else network.activate
    first = min(network.layers.index(p.layer) for p in adapter.placements)
    tap = network.forward(frozen, x).taps[network.layers[first].name]  # no α changes it
    placed = [[p for p in adapter.placements if p.layer == layer] for layer in network.layers]

    def forward(alpha: Weights) -> Tensor:
        hidden = tap.input
        output = tap.output
        for i, layer in enumerate(network.layers[first:], first):
            if i > first:
                hidden = activate(output)
                output = functional.linear(
                    hidden, weights[f"{layer.name}.weight"][0], weights[f"{layer.name}.bias"][0]
                )
            for placement in placed[i]:
                output = placement.mechanism.apply(hidden, output, placement.own(alpha))
        return output

    return forward


def descent(fits: Fits, flat: Tensor, moments: list[Tensor]) -> Callable[[Tensor], None]:
    """A function that takes a step of full-batch Adam, in place on the packed α [S, P], for each of
    `Fits.rates`. Normalisation statistics stay frozen, so α is all that adapts, and no row affects another.
    """
    layout = Layout(fits.alpha)
    rows = fits.y.shape[1]
    size = LOW_MEMORY_ROWS if fits.mode.low_memory else rows
    forwards = [adapted_forward(fits.network, fits.adapter, fits.weights, x) for x in fits.x.split(size, 1)]
    leaves = {name: view.requires_grad_() for name, view in layout.unpack(flat.detach()).items()}
    pieces = fits.y.split(size, 1)

    def of_piece(forward: Callable[[Weights], Tensor], labels: Tensor) -> Tensor:
        logits = forward(leaves)
        slopes = loss.slopes(logits.detach(), labels).div_(rows)
        return layout.pack(list(torch.autograd.grad(logits, list(leaves.values()), slopes)))

    def eager(flat: Tensor) -> list[Tensor]:
        return [reduce(Tensor.add_, map(of_piece, forwards, pieces))]

    traceable = fits.mode.fused and can_trace(fits.network, fits.adapter)
    gradient = (traced(eager, [flat]) if traceable else None) or eager

    def descend_(rates: Tensor) -> None:
        for step_size, epsilon in rates.unsqueeze(-1):
            if fits.mode.fused and flat.shape[1] >= FUSED_ADAM_FROM:
                numbers = [[*each, 0] for each in torch.cat([step_size, epsilon], 1).tolist()]
                optimiser.fused_adam_(flat, gradient(flat)[0], moments, numbers, ADAM)
            else:
                optimiser.update_(flat, gradient(flat)[0], moments, step_size, epsilon, ADAM)

    return descend_


def fit(fits: Fits, steps: int) -> Weights:
    """Returns α after so many steps."""
    layout = Layout(fits.alpha)
    network = fits.network

    def fitted(start: Tensor, weights: Weights, x: Tensor, y: Tensor, rates: Tensor) -> Tensor:
        flat = start.clone()
        descent(replace(fits, weights=weights, x=x, y=y), flat, optimiser.moments(flat, ADAM))(rates)
        return flat

    packed = layout.pack(list(fits.alpha.values()))
    rates = torch.from_numpy(fits.rates(np.arange(1, steps + 1))).to(packed)
    # Small adaptations are all launches, and the same one recurs for every selected model and replicate.
    small = steps <= GRAPH_STEPS and _elements(network, fits.x) <= GRAPH_ELEMENTS
    if fits.x.is_cuda and network.capturable and small and not fits.mode.low_memory:
        # α's names too, since their order is that of the packed tensor.
        recipe = (repr(network), *fits.adapter.placements, *fits.alpha, torch.backends.cuda.matmul.allow_tf32)
        return layout.unpack(graphs.replayed(recipe, fitted, packed, fits.weights, fits.x, fits.y, rates))
    return layout.unpack(fitted(packed, fits.weights, fits.x, fits.y, rates))


def _elements(network: Network, x: Tensor) -> int:
    """The weights and activations of adapting to rows [S, n, ...]."""
    return len(x) * (network.size.weights + x.shape[1] * network.size.activations)


@dataclass(frozen=True)
class Problem:
    """One model, to be adapted with one mechanism to each environment at each learning rate."""

    network: Network
    adapter: Adapter
    model: Weights  # without the axis S
    draw: Draw
    settings: Adaptation
    start: Weights | None = None  # α [E, ...]; by default the α that changes nothing

    def stacks(self, mode: Mode) -> Iterator[Fits]:
        """Its adaptations, as many at a time as suit the device."""
        if mode.low_memory:
            graphs.forget()
        network = self.network
        parts = [environment.fit for environment in self.draw.environments]
        rates = self.settings.learning_rates
        weights = {name: w.unsqueeze(0) for name, w in self.model.items()}
        like = self.model[f"{network.layers[0].name}.weight"]
        start = self.start or stack([self.adapter.initial(like)] * len(parts))
        # Every environment has the same budget, so the smallest sets it.
        rows = torch.arange(min(self.settings.samples, *map(len, parts)), device=like.device)
        x = network.cast(torch.stack([self.draw.inputs(part, rows) for part in parts]), like.dtype)
        y = torch.stack([part.y[rows] for part in parts])
        lr = np.array(rates * len(parts))
        width = 1
        if network.capturable and not mode.low_memory:
            width = max(1, STACK_ELEMENTS[like.device.type] // _elements(network, x[:1]))
        for members in torch.arange(len(lr)).split(width):
            environments = members // len(rates)
            yield Fits(
                network=network,
                adapter=self.adapter,
                weights=weights,
                alpha={name: value[environments] for name, value in start.items()},
                x=x[environments],
                y=y[environments],
                lr=lr[members.numpy()],
                environments=environments.tolist(),
                mode=replace(mode, fused=mode.fused and like.is_cpu and not mode.low_memory),
            )

    def joined(self, found: list[Weights]) -> Weights:
        """Joins a result for each of `stacks` into tensors [E, learning rates, ...]."""
        shape = (-1, len(self.settings.learning_rates))
        return {name: torch.cat([each[name] for each in found]).unflatten(0, shape) for name in found[0]}

    def fit(self, mode: Mode) -> Weights:
        """Returns α [E, learning rates, ...] after all of `settings.steps`."""
        return self.joined([fit(fits, self.settings.steps) for fits in self.stacks(mode)])

    def score(self, alpha: Weights, test_limit: int, notes: Weights | None = None) -> dict[str, Tensor]:
        """Each environment's test scores with α [E, learning rates, ...], at the rate that validates best.

        Scores are NaN where every rate diverged. `notes` [E, learning rates] are recorded for that rate.
        """
        rates = self.settings.learning_rates
        frozen = {name: w.expand(len(rates), *w.shape) for name, w in self.model.items()}
        metrics = {"parameters": torch.tensor(sum(zero.numel() for zero in self.adapter.zeros().values()))}
        for e, environment in enumerate(self.draw.environments):
            adapted = self.adapter.adapt(frozen, {name: value[e] for name, value in alpha.items()})
            models = Models(self.network, adapted, self.draw)
            accuracy, risk = models.score(environment.validation, self.settings.validation_samples)
            best = _best(accuracy.tolist(), risk.tolist())
            chosen = Models(
                self.network, {name: w[best : best + 1] for name, w in adapted.items()}, self.draw
            )
            accuracy, risk = chosen.score(environment.test, test_limit)
            metrics[f"accuracy/after/{environment.name}"] = accuracy[0]
            metrics[f"risk/after/{environment.name}"] = risk[0]
            metrics[f"lr/{environment.name}"] = torch.tensor(rates[best], dtype=torch.float64)
            metrics |= {f"{name}/{environment.name}": note[e, best] for name, note in (notes or {}).items()}
        return metrics


def _best(accuracies: list[float], risks: list[float]) -> int:
    """The place of the highest accuracy, and among equals of the lowest risk. It is 0 if all diverged."""
    finite = [place for place, risk in enumerate(risks) if np.isfinite(risk)]
    return min(finite, key=lambda place: (-accuracies[place], risks[place]), default=0)
