"""Every way of executing a search gives the plain float64 loop's weights and scores."""

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

from benchmarks import baseline
from study.invariance.selection import recorded_mechanisms
from study.metrics.scores import CHUNK_ELEMENTS
from study.protocol import plan
from study.store.lock import Stacking
from study.trainers import batches
from study.trainers.base import NOT_COMPILED, ONE_BY_ONE, SPLIT
from study.trainers.loaded import Loaded
from study.trainers.resume import ResumeState, Stopped
from study.trainers.stacked import compilation, loop
from study.trainers.stacked.stack import Segment, Stack
from tests import plain_loop
from tests.tiny_study import CPU, search, tiny_protocol

PICTURES = {"name": "test_pictures"}
CONV = {"name": "convnet", "channels": 8, "width": 4, "activation": "elu"}
EVERY_ARM = [
    "erm",
    "erm-tuned",
    "oracle",
    "irmv1",
    "A1",
    "A2",
    "A3-in",
    "A3-out",
    "A3-kernel",
    "A3-all",
    "A1+A2@last",
]
CASES = {
    "every arm": {"arms": EVERY_ARM},
    "halves, several classes and environments": {
        "data": {"classes": 3, "train": [0.9, 0.8, 0.7], "test": [0.1, 0.2]},
        "training": {"estimator": "halves"},
    },
    "linear warm-up": {"training": {"warmup": "linear"}},
    "IRM's schedule": {"training": {"initial_penalty_weight": 1, "reset_optimizer": False}},
    "DomainBed's schedule": {"training": {"initial_penalty_weight": 1, "betas": [0.8, 0.99]}},
    "SGD, clipped": {"training": {"optimizer": "sgd", "momentum": 0.9, "clip_norm": 0.05}},
    "AdamW, cosine after a rise": {
        "training": {"optimizer": "adamw", "lr_schedule": "cosine", "lr_warmup": 0.25},
        "search": {"weight_decay": 0.5},
    },
    "SGD, falling": {"training": {"optimizer": "sgd", "momentum": 0.5, "lr_schedule": "linear"}},
    "arms with their own networks": {
        "data": PICTURES,
        "arms": [
            {
                "name": "deep",
                "mechanism": "A2",
                "network": {"name": "mlp", "depth": 3, "width": {"choice": [3, 5, 7]}},
            },
            "erm",
            "A2",
            {"name": "linear", "method": "erm", "network": {"name": "mlp", "depth": 0}},
            {"name": "conv", "method": "erm", "network": CONV | {"channels": 2}},
        ],
        "search": {"steps": 4},
    },
    "plain SGD": {"training": {"optimizer": "sgd"}},
    "λ = 1e10": {"search": {"penalty_weight": 1e10}},
    "no warm-up": {"search": {"warmup_fraction": 0}},
    "lengths differ": {"search": {"steps": {"choice": [5, 9, 14]}}, "trials": 4},
    "an arm with its own rate": {
        "arms": ["erm", {"name": "own", "mechanism": "A2", "search": {"lr": 0.002}}]
    },
    "full batch": {"search": {"batch_size": "full"}, "training": {"estimator": "halves"}},
    "full batch, unequal": {"data": PICTURES | {"sizes": [41, 28, 30]}, "search": {"batch_size": "full"}},
    "convolutions": {
        "data": PICTURES,
        "network": CONV,
        "arms": ["erm", "A2", "A3-1x1"],
        "search": {"steps": 5},
    },
    "group norm": {
        "data": PICTURES,
        "network": CONV | {"norm": "group", "channels": 16},
        "search": {"steps": 4},
    },
    # A bias before a BatchNorm has no gradient but rounding error, which Adam would magnify.
    "batch norm": {
        "data": PICTURES,
        "network": CONV | {"norm": "batch"},
        "training": {"optimizer": "sgd"},
        "search": {"steps": 4},
    },
}


def in_float64(folder, changes):
    return tiny_protocol(
        folder, **changes | {"training": changes.get("training", {}) | {"precision": "float64"}}
    )


def assert_equals_plain_loop(workspace, replicate):
    loaded = Loaded(replicate, workspace.data, CPU)
    for run in replicate.runs:
        plain = plain_loop.train(run, loaded.network(run), loaded.draw)
        weights = workspace.read_weights(run)
        for name, expected in plain.named_parameters():
            torch.testing.assert_close(weights[name].cpu(), expected, rtol=1e-7, atol=1e-9)


@pytest.mark.parametrize("name", CASES)
def test_a_stacked_run_equals_the_plain_loop(tmp_path, name):
    workspace, replicate, records = search(tmp_path, in_float64(tmp_path, CASES[name]))
    assert {record.status for record in records.values()} == {"done"}
    assert_equals_plain_loop(workspace, replicate)


@pytest.mark.parametrize(
    "stacking",
    [Stacking(graph=True), pytest.param(Stacking(compile=True), marks=pytest.mark.slow)],
    ids=["interleaved", "compiled"],
)
def test_stacks_of_fixed_shape_equal_the_plain_loop(tmp_path, stacking):
    """On a CPU, `graph` keeps everything of that path but the capture: no shrinking, and arms in turns."""
    arms = ["erm", "A2"] if stacking.compile else EVERY_ARM
    workspace, replicate, records = search(tmp_path, in_float64(tmp_path, {"arms": arms}), stacking)
    if any(record.details["fallbacks"] for record in records.values()):
        pytest.skip("needs a C++ compiler")
    assert_equals_plain_loop(workspace, replicate)


@pytest.mark.gpu
@pytest.mark.parametrize(
    ("name", "compiled"), [*((name, False) for name in CASES), ("no warm-up", True)], ids=str
)
def test_cuda_graphs_equal_the_plain_loop(tmp_path, name, compiled):
    stacking = Stacking(graph=True, compile=compiled)
    workspace, replicate, records = search(
        tmp_path, in_float64(tmp_path, CASES[name]), stacking, torch.device("cuda")
    )
    assert not any(record.details["fallbacks"] for record in records.values())
    assert_equals_plain_loop(workspace, replicate)


def test_the_traced_step_equals_the_plain_loop(tmp_path, monkeypatch):
    """All of compiling but Inductor's own part."""
    monkeypatch.setattr(compilation, "_compiled", {})
    monkeypatch.setattr("torch._inductor.compile", lambda graph, inputs, options: graph)
    protocol = in_float64(tmp_path, {"arms": ["erm", "A2+lora(2)"]})
    workspace, replicate, records = search(tmp_path, protocol, Stacking(compile=True))
    assert len(compilation._compiled) == 2 and not any(r.details["fallbacks"] for r in records.values())
    assert_equals_plain_loop(workspace, replicate)


@pytest.mark.slow
def test_without_a_compiler_it_runs_eagerly_and_records_that(tmp_path, monkeypatch):
    monkeypatch.setattr("torch._inductor.config.cpp.cxx", (str(tmp_path / "no-compiler"),))
    monkeypatch.setenv("TORCHINDUCTOR_CACHE_DIR", str(tmp_path / "inductor"))
    protocol = in_float64(tmp_path, {"arms": ["erm"], "network": {"width": 7}})
    workspace, replicate, records = search(tmp_path, protocol, Stacking(compile=True))
    assert all(record.details["fallbacks"] == [NOT_COMPILED] for record in records.values())
    assert_equals_plain_loop(workspace, replicate)


def test_a_compiled_job_resumes_after_its_last_step_and_keeps_its_fallback(tmp_path, monkeypatch):
    def unavailable(stack, recipe):
        stack.arguments()  # as compiling and capturing do; there are none for the step after the last
        return False

    monkeypatch.setattr(compilation, "compile_", unavailable)
    protocol = in_float64(tmp_path, {"arms": ["erm"], "trials": 1})
    steps = []
    stacking = Stacking(compile=True)
    path = tmp_path / "state"
    with pytest.raises(Stopped):
        search(
            tmp_path, protocol, stacking, checkpoint=ResumeState(path, lambda: sum(steps) == 12, steps.append)
        )
    assert ResumeState(path).pieces["(0,) trained erm/state"]["counter"] == 12
    workspace, replicate, records = search(tmp_path, protocol, stacking, checkpoint=ResumeState(path))
    assert [record.details["fallbacks"] for record in records.values()] == [[NOT_COMPILED]]
    assert_equals_plain_loop(workspace, replicate)


def test_out_of_memory_splits_the_stack_and_records_that(tmp_path, monkeypatch):
    step = Stack.step_

    def short_of_memory(stack):
        if len(stack) > 2 and stack.segments[0].run.arm.name == "A2":
            raise torch.OutOfMemoryError
        step(stack)

    monkeypatch.setattr(Stack, "step_", short_of_memory)
    workspace, replicate, records = search(tmp_path, in_float64(tmp_path, {"trials": 5}))
    assert sorted({tuple(r.details["trials"]) for r in records.values()}) == [(0, 1), (2,), (3, 4)]
    assert all(r.details["fallbacks"] == [SPLIT] for r in records.values())
    assert len(records) == 15 and len({r.unit for r in records.values()}) == 1
    assert_equals_plain_loop(workspace, replicate)


def test_out_of_memory_with_one_trial_gives_up_overlapping_the_arms(tmp_path, monkeypatch):
    train = loop.train

    def short_of_memory(jobs, resume):
        if len(jobs) > 1:
            raise torch.OutOfMemoryError
        train(jobs, resume)

    monkeypatch.setattr(loop, "train", short_of_memory)
    workspace, replicate, records = search(
        tmp_path, in_float64(tmp_path, {"trials": 1}), Stacking(graph=True)
    )
    assert [r.details["fallbacks"] for r in records.values()] == [[ONE_BY_ONE]] * 3
    assert_equals_plain_loop(workspace, replicate)


@pytest.mark.parametrize("name", ["every arm", "halves, several classes and environments", "batch norm"])
def test_recorded_scores_equal_the_plain_networks(tmp_path, name, monkeypatch):
    monkeypatch.setitem(CHUNK_ELEMENTS, "cpu", 1)  # several chunks
    changes = CASES[name] | {"evaluation": {"max_samples": 51, "penalty_samples": 37}}
    workspace, replicate, records = search(tmp_path, in_float64(tmp_path, changes))
    loaded = workspace.load(replicate)
    run = replicate.runs[-1]
    metrics = records[run.id].metrics
    weights = workspace.read_weights(run)
    draw = loaded.draw
    for environment in draw.environments:
        for kind, part in environment.parts().items():
            rows = torch.arange(min(51, len(part)))
            x = draw.inputs(part, rows)
            y = part.y[rows]
            at = environment.name
            plain = evaluating(loaded.network(run), weights)
            assert metrics[f"accuracy/{kind}/{at}"] == pytest.approx(plain.accuracy(x, y))
            assert metrics[f"risk/{kind}/{at}"] == pytest.approx(plain.risk(x, y).item())
            for mechanism in recorded_mechanisms(replicate.experiment) if kind != "test" else []:
                plain = evaluating(loaded.network(run), weights, mechanism)
                even = min(36, len(y) // 2 * 2)
                first, second = (plain.gradient(plain.risk(x[i:even:2], y[i:even:2])) for i in (0, 1))
                assert metrics[f"penalty/{kind}/{mechanism}/{at}"] == pytest.approx((first @ second).item())
    assert metrics["worst_case_error"] == 100 - min(
        v for k, v in metrics.items() if k.startswith("accuracy/test")
    )
    curve = records[run.id].curve
    assert curve["step"] == sorted(set(curve["step"])) and curve["step"][-1] == run.steps


def evaluating(*arguments):
    return plain_loop.PlainNet(*arguments).eval()


@pytest.mark.parametrize("network", [{"name": "mlp"}, CONV | {"activation": "relu"}], ids=["mlp", "conv"])
def test_the_benchmarks_baseline_trains_the_same_models(tmp_path, network):
    arms = ["erm", "irmv1", "A1", "A2", "A3-in", "A3-out", "A3-kernel", "A3-all", "A1+A2"]
    changes = {"data": PICTURES, "network": network, "arms": arms, "trials": 1, "search": {"steps": 6}}
    workspace, replicate, _ = search(tmp_path, in_float64(tmp_path, changes))
    loaded = workspace.load(replicate)
    for run in replicate.runs:
        built = loaded.network(run)
        model = baseline.Model(built.layers, built.initialise(run.key), run.arm.mechanism).double()

        def rows(step, run=run):
            return [(x.double(), y.double()) for x, y in plain_loop.batch(run, loaded.draw, step)]

        baseline.Trainer(model, run, rows).train()
        for block in (*model.hidden, model.readout):
            torch.testing.assert_close(
                workspace.read_weights(run)[f"{block.layer.name}.weight"], block.weight
            )


@pytest.mark.parametrize("name", ["every arm", "batch norm"])
def test_bf16_follows_float32_roughly(tmp_path, name):
    risks = {}
    for precision in ("float32", "bf16"):
        changes = CASES[name] | {"training": {"optimizer": "sgd", "precision": precision}, "trials": 1}
        _, replicate, records = search(tmp_path, tiny_protocol(tmp_path, **changes))
        first = replicate.experiment.environments[0]
        risks[precision] = [record.metrics[f"risk/fit/{first}"] for record in records.values()]
    assert risks["bf16"] != risks["float32"]
    assert risks["bf16"] == pytest.approx(risks["float32"], rel=0.1)


@pytest.mark.parametrize("name", ["every arm", "batch norm", "full batch, unequal", "SGD, clipped"])
def test_a_step_reads_nothing_back_and_makes_no_stray_tensor(tmp_path, name):
    """Tensors on the meta device have no values, and do not mix with the CPU's. So it can be captured."""
    replicate = plan.replicates(tiny_protocol(tmp_path, **CASES[name]))[0]
    loaded = Loaded(replicate, tmp_path, torch.device("meta"))
    for run in replicate.runs[: len(replicate.experiment.arms)]:
        stack = Stack(
            method := loaded.method_of(run), loaded.rows_of(method), [Segment(run, (run.steps,))] * 2
        )
        stack.step_()
        assert {tensor.device.type for tensor in stack.changing().values()} == {"meta"}


@settings(derandomize=True, max_examples=10, deadline=None)
@given(st.integers(0, 10**6), st.sampled_from([7, 64, 100]))
def test_batches_are_uniform_and_independent_between_steps(seed, size):
    rows = (
        batches.slots((seed,), ["e"], 64) * batches.multipliers((seed,), 400)[:, None] % batches.PRIME % size
    )
    assert stats.chisquare(np.bincount(rows.ravel(), minlength=size)).pvalue > 1e-4
    assert abs(np.corrcoef(rows[:-1].ravel(), rows[1:].ravel())[0, 1]) < 0.03
