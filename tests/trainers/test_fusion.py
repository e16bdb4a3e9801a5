"""A traced step, sparse products and the fused optimiser give what the plain ones do."""

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.sparse import csr_array

from study.methods.rex import VRex
from study.protocol import plan
from study.store.lock import Stacking
from study.trainers import sparse
from study.trainers.batches import TrainingRows
from study.trainers.loaded import Loaded
from study.trainers.resume import ResumeState, Stopped
from study.trainers.stacked import fusion
from study.trainers.stacked.stack import Segment, Stack
from study.trainers.tracing.program import traced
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
    """So that tiny dense data and networks take every path that is meant for large ones."""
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
    ids=["dense", "sparse", "AdamW"],
)
def test_a_fused_search_equals_the_plain_loop(tmp_path, changes):
    site, replicate, _ = search(tmp_path, in_float64(tmp_path, changes | {"trials": 2}), FUSED)
    assert fusion._programs and all(program for program, _ in fusion._programs.values())
    assert_equals_plain_loop(site, replicate)


@pytest.mark.parametrize(
    "changes",
    [
        {"arms": METHODS, "data": PICTURES | {"classes": 3}, "network": {"depth": 1}},
        {"arms": [*MECHANISMS, "lora(2)"], "data": PICTURES, "training": {"estimator": "halves"}},
        {"arms": ["erm", "A1"], "data": PICTURES, "network": {"depth": 0}},
        {"arms": ["erm", "A3-out@1-2"], "data": PICTURES, "network": CONV | {"norm": "batch"}},
    ],
    ids=["methods", "mechanisms", "linear", "convolutions"],
)
def test_a_traced_step_follows_the_eager_one_on_new_batches(tmp_path, changes):
    training = changes.get("training", {}) | {"optimizer": "sgd"}
    replicate = plan.replicates(in_float64(tmp_path, changes | {"training": training, "trials": 2}))[0]
    loaded, arms = Loaded(replicate, tmp_path, CPU), replicate.experiment.arms
    for i, arm in enumerate(arms):
        runs = replicate.runs[i :: len(arms)]
        method = loaded.method_of(runs[0])
        segments = [Segment(run, (run.steps,), run.steps - 3) for run in runs]
        eager, fused = (Stack(method, loaded.rows_of(method), segments) for _ in range(2))
        update = fusion.fuse_(fused, arm.name)
        for _ in range(3):
            eager.step_(), fused.step_()
        assert update.by_size[2][0], arm.name
        torch.testing.assert_close(fused.changing(), eager.changing(), rtol=1e-9, atol=1e-11, equal_nan=True)


def test_arms_share_batches_and_no_result_depends_on_that_or_on_a_stop(tmp_path, monkeypatch):
    drawn, sample = [], TrainingRows.sample
    monkeypatch.setattr(TrainingRows, "sample", lambda *given: drawn.append(1) or sample(*given))

    def weights(name, arms, **options):
        (folder := tmp_path / name).mkdir(exist_ok=True)
        drawn.clear()
        protocol = tiny_protocol(folder, arms=arms, data=PICTURES, trials=1, search={"warmup_fraction": 0.25})
        site, replicate, _ = search(folder, protocol, FUSED, **options)
        return site.read_weights(replicate.runs[-1]), len(drawn)

    (alone, few), (together, many) = weights("a", ["erm", "A2"]), weights("b", ["erm", "A1", "A2"])
    assert few == many == 12 + 9
    steps, path = [], tmp_path / "checkpoint"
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
    loaded, run = Loaded(replicate, tmp_path, CPU), replicate.runs[1]
    method = Counting(loaded.method_of(run).setup)
    fusion.fuse_(stack := Stack(method, loaded.rows_of(method), [Segment(run, (3,))]), "plugin")
    for _ in range(3):
        stack.step_()
    assert method.calls == 3


@pytest.mark.parametrize(
    "function",
    [lambda x: [x * x.sum().item()], lambda x: [x[x > 0]], lambda x: [torch.rand(2)], lambda x: [x.add_(1)]],
    ids=["reads a value", "has a shape that varies", "draws", "changes its argument"],
)
def test_what_cannot_be_repeated_is_not_traced(function):
    assert traced(function, [torch.ones(2)]) is None


OPERATIONS = [
    torch.add,
    torch.mul,
    torch.bmm,
    lambda a, b: a * b + a,
    lambda a, b: a.mT,
    lambda a, b: a.relu(),
    lambda a, b: a * 1 + b**1,
    lambda a, b: a[:, :1].expand_as(b),
    lambda a, b: a.flip(1).mul_(0.5).add_(b),
    lambda a, b: (own := a + 1) * b + own.mul_(b.mT),
]


@settings(derandomize=True, max_examples=60, deadline=None)
@given(st.lists(st.tuples(st.sampled_from(OPERATIONS), st.integers(0, 9), st.integers(0, 9)), max_size=8))
def test_any_program_of_views_and_overwrites_keeps_its_results_and_its_arguments(steps):
    def function(*values):
        for operation, i, j in steps:
            values += (operation(values[-1 - i % len(values)], values[-1 - j % len(values)]),)
        return [values[-1], values[len(values) // 2]]

    first, later = torch.randn(2, 2, 2, 3, 3, dtype=torch.float64, generator=torch.manual_seed(0))
    program, arguments = traced(function, [t.clone() for t in first]), [t.clone() for t in later]
    torch.testing.assert_close(program(*arguments), function(*later))
    assert torch.equal(torch.stack(arguments), later)


@pytest.mark.parametrize("groups", [1, 4])
def test_sparse_products_equal_dense_ones_in_blocks_and_with_empty_rows(groups, monkeypatch):
    monkeypatch.setattr(sparse, "CACHED_ELEMENTS", 64)
    torch.manual_seed(0)
    stored, index = torch.randn(50, 7).double() * (torch.rand(50, 7) < 0.2), torch.randint(50, (600,))
    rows = sparse.SparseRows(csr_array(stored.numpy()), index, (1, 600), lambda: stored[index])
    x, weight, delta = rows.tensor.view(groups, -1, 7), torch.randn(groups, 7, 3), torch.randn(600, 3)
    weight, delta = weight.double(), delta.double().view(groups, -1, 3)
    torch.testing.assert_close(rows.times(weight), x @ weight)
    torch.testing.assert_close(rows.transposed_times(delta), x.mT @ delta)


def test_a_checkpoint_gives_back_tensors_of_any_type_and_layout(tmp_path):
    matrix = torch.arange(12.0).view(3, 4)
    held = {
        "mT": matrix.mT,
        "row": matrix[1],
        "one": matrix[1:2, 2],
        "scalar": torch.tensor(3),
        "é": matrix > 4,
    }
    held |= {"half": matrix.bfloat16(), "wide": matrix.double(), "none": torch.empty(0, 2)}
    saved = ResumeState(tmp_path / "checkpoint")
    saved.pieces["piece"] = held
    saved.save()
    torch.testing.assert_close(ResumeState(saved.path).pieces, {"piece": held}, rtol=0, atol=0)


@pytest.mark.parametrize("network", [{"name": "mlp"}, CONV], ids=["mlp", "conv"])
def test_in_bf16_a_fused_search_follows_the_eager_one(tmp_path, network):
    training = {"optimizer": "sgd", "precision": "bf16"}
    changes = {"data": PICTURES, "network": network, "arms": ["erm", "A2"], "search": {"steps": 4}}
    protocol = tiny_protocol(tmp_path, **changes, training=training, trials=1)
    eager, fused = (
        [record.metrics["risk/fit/seen0"] for record in search(tmp_path, protocol, strategy)[2].values()]
        for strategy in (None, FUSED)
    )
    assert fusion._programs and fused == pytest.approx(eager, rel=0.02)
