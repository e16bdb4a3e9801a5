"""What happens when one run does not fit."""

from dataclasses import replace

import pytest
import torch
from torch import nn

from study.errors import RunError
from study.execution.followup import run_followup
from study.execution.search import run_unit
from study.execution.units import Unit
from study.invariance.adaptation import Mode, Problem
from study.invariance.joint import Joint
from study.invariance.mechanisms.adapter import Adapter
from study.methods.base import Setup
from study.methods.step import Step
from study.networks import NETWORKS
from study.networks.module import ModuleArchitecture
from study.protocol import plan
from study.store.lock import Execution, Stacking
from study.trainers.base import BY_ENVIRONMENT
from study.trainers.loaded import Loaded
from study.trainers.resume import LOW_MEMORY, ResumeState
from study.trainers.stacked.by_environment import StepByEnvironment
from study.trainers.stacked.stack import Segment, Stack
from tests.tiny_study import CPU, EVERY_METHOD, search, tiny_protocol
from tests.trainers.pretend_gpu import pretend_gpu

GPU = torch.device("cuda", 0)
CONV = {"name": "convnet", "channels": 2, "width": 4, "norm": "batch", "activation": "elu"}
SGD = {"precision": "float64", "optimizer": "sgd"}
BALANCED = {"name": "balanced", "mechanism": "A1+A3-all", "options": {"balanced": True}}


def loaded_on(device, folder, **changes):
    return Loaded(plan.replicates(tiny_protocol(folder, trials=1, **changes))[0], folder, device)


def two_steps(loaded, method, run, kind):
    stack = Stack(method, loaded.rows_of(method), [Segment(run, (run.steps + 1,), run.switch)], kind)
    stack.step_()
    stack.step_()
    return stack.changing()


@pytest.mark.parametrize(
    "changes",
    [
        {"arms": [*EVERY_METHOD, BALANCED], "training": SGD},
        {
            "data": {"name": "test_pictures", "sizes": [21, 14, 18, 10]},
            "network": CONV,
            "arms": ["erm", "A2", "vrex", "coral", "iga"],
            "search": {"batch_size": "full", "warmup_fraction": 0.5},
            "training": SGD | {"estimator": "halves"},
        },
    ],
    ids=["every method", "batch norm, halves, unequal environments"],
)
def test_a_step_by_environment_equals_the_whole_step(tmp_path, changes):
    loaded = loaded_on(CPU, tmp_path, **changes)
    runs = loaded.replicate.runs
    joint = Joint(
        Setup(network := loaded.network(runs[0]), len(loaded.draw.training), Adapter("A2", network))
    )
    for method, run in [*((loaded.method_of(run), run) for run in runs), (joint, runs[0])]:
        whole, piecewise = (two_steps(loaded, method, run, kind) for kind in (Step, StepByEnvironment))
        torch.testing.assert_close(piecewise, whole, rtol=1e-9, atol=1e-12, equal_nan=True)


class Dropping(ModuleArchitecture):
    def module(self, signature):
        return nn.Sequential(nn.Linear(6, 8), nn.Dropout(0.5), nn.Linear(8, 1))


def test_by_environment_the_risk_and_the_penalty_share_their_dropout(tmp_path, monkeypatch):
    monkeypatch.setattr(NETWORKS, "_entries", NETWORKS._entries | {"dropping": Dropping})
    loaded = loaded_on(CPU, tmp_path, network={"name": "dropping"}, arms=["erm", "A2"], training=SGD)
    run = loaded.replicate.runs[1]
    # A CPU draws a mask element by element, so two small ones are the halves of the large one.
    whole, piecewise = (two_steps(loaded, loaded.method_of(run), run, k) for k in (Step, StepByEnvironment))
    torch.testing.assert_close(piecewise, whole, rtol=1e-9, atol=1e-12)


MANY_ENVIRONMENTS = {
    "data": {"train": [0.9, 0.85, 0.8, 0.75, 0.7, 0.65], "samples": 60},
    "network": {"width": 32, "depth": 3},
    "search": {"batch_size": 1024, "steps": 2},
    "evaluation": {"curve_points": 1},
    "training": SGD,
    "trials": 1,
}
CAPACITY = 9 * 2**20


def test_a_run_that_does_not_fit_is_trained_by_environment_and_replayed_so(tmp_path):
    protocol = tiny_protocol(tmp_path, arms=["erm", "A2"], **MANY_ENVIRONMENTS)
    _, _, expected = search(tmp_path, protocol)
    with pretend_gpu(CAPACITY):
        workspace, replicate, records = search(tmp_path, protocol, device=GPU)
    for key, record in records.items():
        assert record.details["fallbacks"] == [BY_ENVIRONMENT]
        assert record.metrics == pytest.approx(expected[key].metrics, rel=1e-8)
    with pretend_gpu(100 * CAPACITY) as roomy:
        again = run_unit(
            workspace, Unit(replicate, (0,), Stacking()), records, ResumeState(), [BY_ENVIRONMENT]
        )
    assert [record.metrics for record in again] == [record.metrics for record in records.values()]
    assert roomy.peak <= CAPACITY


def test_a_follow_up_that_does_not_fit_gives_the_same_records_and_says_so(tmp_path):
    budget = {"samples": 32, "steps": 1, "learning_rates": [0.01]}
    protocol = tiny_protocol(tmp_path, arms=["erm", "A2"], adaptation=budget, **MANY_ENVIRONMENTS)
    workspace, replicate, runs = search(tmp_path, protocol)
    execution = Execution(device="cpu", threads=1, tactics={"tiny": {"batch_size=1024": Stacking()}})
    metrics = {key: record.metrics for key, record in runs.items()}
    _, *expected = run_followup(workspace, replicate, execution, metrics, ResumeState())
    with pretend_gpu(CAPACITY * 3 // 4):
        marker, *records = run_followup(
            replace(workspace, device=GPU), replicate, execution, metrics, ResumeState()
        )
    assert marker.details == {"fallbacks": [LOW_MEMORY]} and "joint" in {record.kind for record in records}
    for record, other in zip(records, expected, strict=True):
        assert record.metrics == pytest.approx(other.metrics, rel=1e-6)


def test_an_arm_that_cannot_be_made_to_fit_is_named(tmp_path):
    protocol = tiny_protocol(tmp_path, arms=["erm", "iga"], **MANY_ENVIRONMENTS)
    with pretend_gpu(CAPACITY * 2 // 3), pytest.raises(RunError, match=r"'iga'.*batch_size"):
        search(tmp_path, protocol, device=GPU)


@pytest.mark.parametrize(
    "words",
    [
        "CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling `cublasCreate(handle)`",
        "cuDNN error: CUDNN_STATUS_INTERNAL_ERROR_DEVICE_ALLOCATION_FAILED",
        "GET was unable to find an engine to execute this computation",
        "Unable to find a valid cuDNN algorithm to run convolution",
        "CUDA error: out of memory",
        "DefaultCPUAllocator: can't allocate memory: you tried to allocate 4000000000000 bytes.",
    ],
)
def test_the_libraries_words_for_exhaustion_lead_to_the_fallback(tmp_path, words):
    calls = []

    def work(low_memory):
        calls.append(low_memory)
        if not low_memory:
            raise RuntimeError(words)
        return "result"

    resume = ResumeState(tmp_path / "state")
    assert resume.within_memory("it", work) == ("result", [LOW_MEMORY])
    resume.save()
    assert ResumeState(resume.path).within_memory("it", work) == ("result", [LOW_MEMORY])
    assert calls == [False, True, True]


def test_another_error_is_not_taken_for_exhaustion():
    with pytest.raises(RuntimeError, match="must match"):
        ResumeState().within_memory("it", lambda low_memory: low_memory or torch.ones(2) + torch.ones(3))


def test_a_low_memory_adaptation_is_the_same_in_less_memory(tmp_path):
    data = {"name": "test_pictures", "sizes": [110, 110]}
    changes = {"data": data, "network": CONV, "training": SGD, "adaptation": {"samples": 60, "steps": 2}}
    found = []
    peaks = []
    for low_memory in (False, True):
        with pretend_gpu(2**30) as gpu:
            loaded = loaded_on(GPU, tmp_path, **changes)
            network = loaded.network(run := loaded.replicate.runs[0])
            settings = loaded.experiment.adaptation
            model = {
                n: w.to(GPU, torch.float64)
                for n, w in (network.initialise(run.key) | network.buffers()).items()
            }
            alpha = Problem(network, Adapter("A2", network), model, loaded.draw, settings).fit(
                Mode(low_memory)
            )
            found.append({name: value.cpu() for name, value in alpha.items()})
        peaks.append(gpu.peak)
    torch.testing.assert_close(*found, rtol=1e-8, atol=1e-10)
    assert peaks[1] < peaks[0] / 3
