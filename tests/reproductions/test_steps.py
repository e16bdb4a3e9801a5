"""Our step against the authors' code, whose numbers peers.py recorded from the same weights and rows."""

import json
from dataclasses import replace

import pytest
import torch

from study.methods.base import distance
from study.trainers.batches import TrainingRows
from study.trainers.stacked.stack import Stack
from tests.reproductions.steps import BATCH, CASES, RECORD, fingerprint, prepared

THEIRS = json.loads(RECORD.read_text())


def measured_step(stack, names):
    """Takes a step. Returns what the authors' code logs of it."""
    method = stack.update.method
    _, step = stack.update.prepare(stack.arguments())
    found = {"risk": method.risk(step).item()}
    weight = stack.segments[0].run.hyperparameters.get("penalty_weight", 0)
    found["loss"] = found["risk"] + (weight and weight * method.penalty(step).item())
    if hasattr(method, "statistics"):
        squared = distance(method.statistics(step), centred=method.centred)
    else:
        squared = method.penalty(step) if weight else torch.zeros(1)
    # Their constraint lacks the 2 of a square's derivative, and its weight is four times as large.
    scale = 0.5 if step.labels.is_complex() else 1
    found["constraint"] = scale * (step.labels.shape[1] * squared.item()) ** 0.5
    stack.step_()
    found["multiplier"] = scale * sum(s.square().sum().item() for s in stack.state.values()) ** 0.5
    return found | {"weights": fingerprint([stack.weights()[name][0] for name in names])}


@pytest.mark.parametrize("case", CASES, ids="/".join)
def test_our_steps_equal_the_authors(case):
    stack, _, first = prepared(*case)
    # Their IRMv1 scales the whole objective by 1 − λ, and so in effect Adam's ε.
    tolerance = 1e-6 if case[2] == "IRMv1" else 1e-8
    for theirs in THEIRS["/".join(case)]:
        ours = measured_step(stack, first)
        for quantity, value in theirs.items():
            assert ours[quantity] == pytest.approx(value, rel=tolerance), quantity


def test_rotating_batches_go_on_from_a_switch_and_reach_other_trainers():
    stack, draw, _ = prepared("mri-cmnist", "cmnist-a", "MRI-v1 (PM)")
    (segment,) = stack.segments
    pool = TrainingRows(draw)
    late = Stack(stack.update.method, pool, [replace(segment, start=step) for step in (2, 3)])
    for x, step, first in zip(late.arguments().x, (2, 3), (2 * BATCH, 0), strict=True):
        expected = torch.cat([e.fit.x[first : first + BATCH] for e in draw.training])
        assert torch.equal(x.float(), expected)
        assert torch.equal(torch.cat([rows for rows, _ in pool.batches(segment.run)(step)]), expected)
