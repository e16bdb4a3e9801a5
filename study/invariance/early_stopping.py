"""Adaptation that runs to its best validation accuracy, so that it measures capacity rather than speed."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache, partial

import numpy as np
import torch
from torch import Tensor

from study.invariance import adaptation
from study.invariance.adaptation import Fits, Mode, Problem
from study.metrics.scores import Models, averages, sums
from study.networks.base import Weights
from study.protocol.invariance import Adaptation
from study.trainers.stacked import optimiser
from study.trainers.stacked.flat import Layout

Validation = Callable[[Weights], tuple[Tensor, Tensor]]  # one α [1, ...] -> its accuracy and risk


def fit(problem: Problem, mode: Mode) -> tuple[Weights, Weights]:
    """The best α [E, learning rates, ...]; and its `step`, and whether it `converged` before the last."""
    validation = cache(partial(_validation, problem, mode))
    alphas = []
    notes = []
    for fits in problem.stacks(mode):
        alpha, note = _fit(fits, [validation(e) for e in fits.environments], problem.settings)
        alphas.append(alpha)
        notes.append(note)
    return problem.joined(alphas), problem.joined(notes)


def _validation(problem: Problem, mode: Mode, environment: int) -> Validation:
    network = problem.network
    adapter = problem.adapter
    draw = problem.draw
    weights = {name: w.unsqueeze(0) for name, w in problem.model.items()}
    part = draw.environments[environment].validation
    rows = min(len(part), problem.settings.validation_samples)
    if mode.low_memory or not adaptation.on_activations(network, adapter):
        return lambda alpha: Models(network, adapter.adapt(weights, alpha), draw).score(part, rows)
    chunks = [
        (adaptation.adapted_forward(network, adapter, weights, x), labels)
        for x, labels in Models(network, weights, draw).chunks(part, torch.arange(rows)[None])
    ]

    def validate(alpha: Weights) -> tuple[Tensor, Tensor]:
        totals = torch.stack([sums(forward(alpha), labels) for forward, labels in chunks]).sum(0)
        return averages(totals, rows)

    return validate


@dataclass
class _Best:
    """The best α that one adaptation has had so far."""

    alpha: Tensor  # packed
    accuracy: float = -np.inf
    risk: float = np.inf
    step: int = 0
    last_rise: int = 0  # the step at which the accuracy last rose

    def consider(self, alpha: Tensor, accuracy: float, risk: float, step: int) -> None:
        """Equal accuracies go to the lower risk, but only a higher accuracy renews the patience."""
        if not (np.isfinite(risk) and (accuracy, -risk) > (self.accuracy, -self.risk)):
            return
        if accuracy > self.accuracy:
            self.last_rise = step
        self.alpha = alpha.clone()
        self.accuracy = accuracy
        self.risk = risk
        self.step = step


def _fit(fits: Fits, validations: list[Validation], settings: Adaptation) -> tuple[Weights, Weights]:
    """The start competes too. An adaptation leaves the stack when it stops, so none depends on another."""
    assert settings.patience
    layout = Layout(fits.alpha)
    flat = layout.pack(list(fits.alpha.values()))
    moments = optimiser.moments(flat, adaptation.ADAM)
    descend_ = adaptation.descent(fits, flat, moments)
    best = [_Best(alpha.clone()) for alpha in flat]
    going = list(range(len(flat)))  # the adaptation in each row of `flat`
    step = 0
    while True:
        scores = [torch.cat(validations[m](layout.unpack(flat[i : i + 1]))) for i, m in enumerate(going)]
        for member, alpha, (accuracy, risk) in zip(going, flat, torch.stack(scores).tolist(), strict=True):
            best[member].consider(alpha, accuracy, risk, step)
        kept = [row for row, member in enumerate(going) if step - best[member].last_rise < settings.patience]
        going = [going[row] for row in kept]
        if not going or step == settings.steps:
            break
        if len(kept) < len(flat):
            flat = flat[kept]
            moments = [moment[kept] for moment in moments]
            fits = replace(fits, x=fits.x[kept], y=fits.y[kept], lr=fits.lr[kept])
            descend_ = adaptation.descent(fits, flat, moments)
        ages = np.arange(step, min(step + settings.interval, settings.steps)) + 1
        descend_(torch.from_numpy(fits.rates(ages)).to(flat))
        step += len(ages)
    notes = {
        "step": torch.tensor([each.step for each in best]),
        "converged": torch.tensor([member not in going for member in range(len(best))]),
    }
    return layout.unpack(torch.stack([each.alpha for each in best])), notes
