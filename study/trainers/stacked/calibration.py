"""A fair λ: κ·‖∇R‖/‖∇P‖ at the switch, so that κ means the same for every penalty."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import torch
from torch import Tensor

from study.methods.base import Method
from study.methods.step import Step
from study.protocol.plan import Run
from study.protocol.settings import Value
from study.trainers.batches import TrainingRows
from study.trainers.stacked.stack import Segment, Stack
from study.trainers.stacked.update import OWN, Update


def calibrated(
    method: Method, rows: TrainingRows, segments: Sequence[Segment], step_type: type[Step]
) -> tuple[list[Segment], dict[str, Tensor]]:
    """The segments with λ in place of κ, and what was measured at their start, [S] each."""
    measured = _measure(method, rows, segments, step_type)
    # A penalty without a gradient has no scale to calibrate.
    ratios = (measured["risk_gradient"] / measured["penalty_gradient"]).nan_to_num(0, 0).tolist()
    weights = [
        float(f"{float(segment.run.hyperparameters['penalty_weight']) * ratio:.6g}")
        for segment, ratio in zip(segments, ratios, strict=True)
    ]
    changed = [
        replace(segment, run=_with(segment.run, {"penalty_weight": weight}))
        for segment, weight in zip(segments, weights, strict=True)
    ]
    return changed, measured | {"penalty_weight": torch.tensor(weights, dtype=torch.float64)}


def _with(run: Run, hyperparameters: Mapping[str, Value]) -> Run:
    return replace(run, hyperparameters={**run.hyperparameters, **hyperparameters})


def _measure(
    method: Method, rows: TrainingRows, segments: Sequence[Segment], step_type: type[Step]
) -> dict[str, Tensor]:
    """The norms of the mean gradients over ordinary batches, which need no more memory than a step."""
    training = segments[0].run.arm.training
    count = training.calibration_batches
    fixed = {"steps": count, "penalty_weight": 1, "warmup_fraction": 0}
    still = [Segment(_with(each.run, fixed), (count,), 0, each.weights) for each in segments]
    stack = Stack(method, rows, still, step_type)
    update = Update(method, training, stack.layout, step_type)
    updates: dict[str, Update] = {training.estimator: update}
    # Both estimators' penalties give the share of the squared one that is only sampling noise.
    if method.uses_estimator and stack.arguments().labels.shape[-1] % 2 == 0:
        other = "halves" if training.estimator == "squared" else "squared"
        updates[other] = replace(update, training=training.model_copy(update={"estimator": other}))
    gradients: dict[str, Sequence[Tensor]] = {}
    penalties = dict.fromkeys(updates, torch.zeros_like(stack.last_penalty))
    for batch in range(count):
        arguments = stack.arguments()
        for estimator, each in updates.items():
            if not stack.network.capturable:
                torch.manual_seed(int(stack.host_seeds[batch]))
            leaves, step = each.prepare(arguments)
            risk = method.risk(step)
            penalty = method.penalty(step)
            assert penalty is not None
            penalties[estimator] = penalties[estimator] + penalty.detach()
            if each is not update:
                continue
            shared = [leaf for name, leaf in leaves.items() if not name.startswith(OWN)]
            for name, term in (("risk", risk), ("penalty", penalty)):
                found = torch.autograd.grad(term.sum(), shared, retain_graph=True, materialize_grads=True)
                if name in gradients:
                    found = tuple(a + b for a, b in zip(gradients[name], found, strict=True))
                gradients[name] = found
        stack.counter.add_(1)
    measured = {
        f"{name}_gradient": torch.cat([g.flatten(1) for g in found], 1).double().norm(dim=1) / count
        for name, found in gradients.items()
    }
    if len(updates) == 2:
        measured["sampling_share"] = (
            (1 - penalties["halves"] / penalties["squared"]).nan_to_num(0, 0, 0).double()
        )
    return {name: value.cpu() for name, value in measured.items()}
