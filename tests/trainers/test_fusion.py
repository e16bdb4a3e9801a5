"""A traced step and the fused optimiser give what the plain ones do."""

import sys

import pytest
import torch

from study.methods.rex import VRex
from study.protocol import plan
from study.store.lock import Stacking
from study.trainers.batches import TrainingRows
from study.trainers.loaded import Loaded
from study.trainers.resume import ResumeState, Stopped
from study.trainers.stacked import fusion
from study.trainers.stacked.stack import Segment, Stack
from study.trainers.tracing import sparse
from tests.tiny_study import CPU, EVERY_METHOD, search, tiny_protocol
from tests.trainers.test_equivalence import (
    CASES,
    CONV,
    EVERY_ARM,
    PICTURES,
    assert_equals_plain_loop,
    in_float64,
)

FUSED = Stacking(stack_size=3, fused=True)
METHODS = [arm for arm in EVERY_METHOD if arm["method"] != "oracle"]
MECHANISMS = [arm for arm in EVERY_ARM if arm != "oracle"]


@pytest.fixture(autouse=True)
def small_is_large(monkeypatch):
    """So that tiny networks take every path that is meant for large ones."""
    monkeypatch.setattr(fusion, "_programs", {})
    monkeypatch.setattr(fusion, "FUSED_ADAM_FROM", 200)
    monkeypatch.setattr(sparse, "MAX_DENSITY", 1)
    monkeypatch.setattr(sparse, "MIN_FEATURES", 72)


@pytest.mark.parametrize(
    "changes",
    [
        {},
        CASES["full batch, unequal"],
        CASES["AdamW, cosine after a rise"] | {"data": PICTURES, "arms": ["erm"]},
    ],
    ids=["mini-batch", "sparse full batch", "AdamW"],
)
def test_a_fused_search_equals_the_plain_loop(tmp_path, changes):
    workspace, replicate, _ = search(tmp_path, in_float64(tmp_path, changes | {"trials": 2}), FUSED)
    assert fusion._programs and all(program for program, _ in fusion._programs.values())
    assert_equals_plain_loop(workspace, replicate)


@pytest.mark.parametrize(
    "changes",
    [
        {"arms": METHODS, "data": PICTURES | {"classes": 3}, "network": {"depth": 1}},
        {"arms": [*MECHANISMS, "lora(2)"], "data": PICTURES, "training": {"estimator": "halves"}},
        {"arms": ["erm", "A1"], "data": PICTURES, "network": {"depth": 0}},
        {"arms": ["erm", "A3-in", "A3-all"], "data": PICTURES, "search": {"batch_size": "full"}},
        {"arms": ["erm", "A3-out@1-2"], "data": PICTURES, "network": CONV | {"norm": "batch"}},
    ],
    ids=["methods", "mechanisms", "linear", "sparse full batch", "convolutions"],
)
def test_a_traced_step_follows_the_eager_one_on_new_batches(tmp_path, changes):
    training = changes.get("training", {}) | {"optimizer": "sgd"}
    replicate = plan.replicates(in_float64(tmp_path, changes | {"training": training, "trials": 2}))[0]
    loaded = Loaded(replicate, tmp_path, CPU)
    arms = replicate.experiment.arms
    for i, arm in enumerate(arms):
        runs = replicate.runs[i :: len(arms)]
        method = loaded.method_of(runs[0])
        segments = [Segment(run, (run.steps,), run.steps - 3) for run in runs]
        eager, fused = (Stack(method, loaded.rows_of(method), segments) for _ in range(2))
        update = fusion.fuse_(fused, arm.name)
        for _ in range(3):
            eager.step_(), fused.step_()
        assert update.by_size[2].program, arm.name
        torch.testing.assert_close(fused.changing(), eager.changing(), rtol=1e-9, atol=1e-11, equal_nan=True)


def test_arms_share_batches_and_no_result_depends_on_that_or_on_a_stop(tmp_path, monkeypatch):
    drawn = []
    sample = TrainingRows.sample
    monkeypatch.setattr(TrainingRows, "sample", lambda *args: drawn.append(1) or sample(*args))

    def weights(name, arms, **options):
        (folder := tmp_path / name).mkdir(exist_ok=True)
        drawn.clear()
        protocol = tiny_protocol(folder, arms=arms, data=PICTURES, trials=1, search={"warmup_fraction": 0.25})
        workspace, replicate, _ = search(folder, protocol, FUSED, **options)
        return workspace.read_weights(replicate.runs[-1]), len(drawn)

    (alone, few) = weights("a", ["erm", "A2"])
    (together, many) = weights("b", ["erm", "A1", "A2"])
    assert few == many == 12 + 9
    steps = []
    path = tmp_path / "state"
    with pytest.raises(Stopped):
        weights("c", ["erm", "A1", "A2"], checkpoint=ResumeState(path, lambda: sum(steps) > 18, steps.append))
    resumed, _ = weights("c", ["erm", "A1", "A2"], checkpoint=ResumeState(path))
    for other in (together, resumed):
        torch.testing.assert_close(other, alone, rtol=0, atol=0)


def test_a_plugins_python_runs_at_every_step(tmp_path):
    class Counting(VRex):
        calls = 0

        def penalty(self, step):
            self.calls += 1
            return super().penalty(step)

    replicate = plan.replicates(tiny_protocol(tmp_path, arms=["erm", "vrex"]))[0]
    loaded = Loaded(replicate, tmp_path, CPU)
    run = replicate.runs[1]
    method = Counting(loaded.method_of(run).setup)
    fusion.fuse_(stack := Stack(method, loaded.rows_of(method), [Segment(run, (3,))]), "plugin")
    for _ in range(3):
        stack.step_()
    assert method.calls == 3


def test_on_an_unknown_torch_a_fused_search_takes_eager_steps(tmp_path, monkeypatch):
    monkeypatch.setattr("study.trainers.tracing.KNOWN_TORCH", ())
    monkeypatch.setitem(sys.modules, "study.trainers.tracing.record", None)  # importing it now fails
    workspace, replicate, _ = search(tmp_path, in_float64(tmp_path, {"data": PICTURES, "trials": 2}), FUSED)
    assert fusion._programs and not any(program for program, _ in fusion._programs.values())
    assert_equals_plain_loop(workspace, replicate)


@pytest.mark.parametrize("network", [{"name": "mlp"}, CONV], ids=["mlp", "conv"])
def test_in_bf16_a_fused_search_follows_the_eager_one(tmp_path, network):
    training = {"optimizer": "sgd", "precision": "bf16"}
    changes = {"data": PICTURES, "network": network, "arms": ["erm", "A2"], "search": {"steps": 4}}
    protocol = tiny_protocol(tmp_path, **changes, training=training, trials=1)
    eager, fused = (
        [record.metrics["risk/fit/seen0"] for record in search(tmp_path, protocol, stacking)[2].values()]
        for stacking in (None, FUSED)
    )
    assert fusion._programs and fused == pytest.approx(eager, rel=0.02)
