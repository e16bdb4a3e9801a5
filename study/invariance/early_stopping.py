"""Adaptation that runs to its best validation accuracy, so that it measures capacity rather than speed."""

from collections.abc import Callable
from dataclasses import replace
from functools import cache, partial

import numpy as np
import torch
from torch import Tensor

from study.data.base import Draw
from study.invariance import adaptation
from study.invariance.adaptation import Fits
from study.invariance.mechanisms.adapter import Adapter
from study.metrics.scores import Models, averages, sums
from study.networks.base import Network, Weights
from study.protocol.schema import Adaptation
from study.trainers.stacked import optimiser
from study.trainers.stacked.flat import Layout

Validation = Callable[[Weights], tuple[Tensor, Tensor]]  # one α [1, ...] -> its accuracy and risk


def fit_all(
    network: Network,
    adapter: Adapter,
    model: Weights,
    draw: Draw,
    settings: Adaptation,
    start: Weights | None = None,
    low_memory: bool = False,
    fused: bool = False,
) -> tuple[Weights, Weights]:
    """The best α [E, learning rates, ...]; and its `step`, and whether it `converged` before the last."""
    models = Models(network, {name: w.unsqueeze(0) for name, w in model.items()}, draw)
    validation = cache(partial(_validation, models, adapter, settings.validation_samples, low_memory))
    found = [
        _fit(fits, [validation(e) for e in fits.environments], settings)
        for fits in adaptation.stacks(network, adapter, model, draw, settings, start, low_memory, fused)
    ]
    alpha, notes = (adaptation.joined(list(each), settings) for each in zip(*found, strict=True))
    return alpha, notes


def _validation(
    models: Models, adapter: Adapter, limit: int, low_memory: bool, environment: int
) -> Validation:
    network, weights, draw = models.network, models.weights, models.draw
    part = draw.environments[environment].validation
    if low_memory or not adaptation.on_activations(network, adapter):
        return lambda alpha: Models(network, adapter.adapt(weights, alpha), draw).score(part, limit)
    rows = min(len(part), limit)
    chunks = [
        (adaptation.adapted_forward(network, adapter, weights, x), labels)
        for x, labels in models.chunks(part, torch.arange(rows)[None])
    ]
    return lambda alpha: averages(
        torch.stack([sums(forward(alpha), y) for forward, y in chunks]).sum(0), rows
    )


def _fit(fits: Fits, validations: list[Validation], settings: Adaptation) -> tuple[Weights, Weights]:
    """The start competes too. Equal accuracies go to the lower risk, but only a higher one renews patience.

    Each adaptation leaves the stack when it stops, so none depends on the others.
    """
    assert settings.patience
    layout = Layout(fits.alpha)
    flat = layout.pack(list(fits.alpha.values()))
    best, moments = flat.clone(), optimiser.moments(flat, adaptation.ADAM)
    descend_, going = adaptation.descent(fits, flat, moments), list(range(len(flat)))
    ranks, best_steps, rises = [(-np.inf, -np.inf)] * len(flat), [0] * len(flat), [0] * len(flat)
    step = 0
    while True:
        scores = [torch.cat(validations[m](layout.unpack(flat[i : i + 1]))) for i, m in enumerate(going)]
        for m, alpha, (accuracy, risk) in zip(going, flat, torch.stack(scores).tolist(), strict=True):
            if np.isfinite(risk) and (accuracy, -risk) > ranks[m]:
                rises[m] = step if accuracy > ranks[m][0] else rises[m]
                best[m], ranks[m], best_steps[m] = alpha, (accuracy, -risk), step
        kept = [i for i, m in enumerate(going) if step - rises[m] < settings.patience]
        stopped, going = len(kept) < len(going), [going[i] for i in kept]
        if not going or step == settings.steps:
            break
        if stopped:
            flat, *moments = (each[kept] for each in (flat, *moments))
            fits = replace(fits, x=fits.x[kept], y=fits.y[kept], lr=fits.lr[kept])
            descend_ = adaptation.descent(fits, flat, moments)
        ages = np.arange(step, min(step + settings.interval, settings.steps)) + 1
        descend_(torch.from_numpy(fits.rates(ages)).to(flat))
        step += len(ages)
    converged = [m not in going for m in range(len(best))]
    return layout.unpack(best), {"step": torch.tensor(best_steps), "converged": torch.tensor(converged)}
