"""The GPU's code path, on a pretended GPU. First that it catches each kind of fault, then our code."""

import json
from functools import partial

import pytest
import torch
from torch import nn

from benchmarks import ours
from study.execution.estimate import estimate
from study.execution.freeze import freeze
from study.invariance.mechanisms import MECHANISMS
from study.networks import NETWORKS
from study.networks.module import ModuleArchitecture
from study.protocol import plan
from study.protocol.resolution.resolve import load_protocol
from study.replay.retraining import replay
from study.store.contents import Contents
from study.store.folder import Store
from study.store.lock import Stacking
from study.trainers.base import NOT_CAPTURED
from study.trainers.loaded import Loaded
from study.trainers.resume import ResumeState
from study.trainers.stacked import compilation, flat, graphs, loop
from study.trainers.stacked.stack import Segment, Stack
from tests.tiny_study import BASE, CPU, EVERY_METHOD, search, tiny_protocol, work_through
from tests.trainers.pretend_gpu import pretend_gpu

FIRST, SECOND = torch.device("cuda", 0), torch.device("cuda", 1)
GRAPH = Stacking(graph=True)


class Normalised(ModuleArchitecture):
    """In order of name, three biases come before the BatchNorm's weights."""

    def module(self, signature):
        layers = [nn.Conv2d(2, 3, 3), nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4), nn.ELU(), nn.Flatten()]
        return nn.Sequential(*layers, nn.Linear(16, signature.outputs))


MODULE = {
    "data": {"name": "test_pictures", "sizes": [70, 70, 70]},
    "network": {"name": "normalised"},
    "trials": 1,
}


@pytest.fixture(autouse=True)
def registered(monkeypatch):
    monkeypatch.setattr(NETWORKS, "_entries", NETWORKS._entries | {"normalised": Normalised})


def captured(work, stream=None):
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph, stream=stream or torch.cuda.Stream()):
        work()
    return graph


def replay_after_a_graph_on_its_stream_is_gone(x):
    first, *_, again = (torch.cuda.Stream() for _ in range(33))
    kept = captured(x.neg_, first)
    captured(x.neg_, again)
    kept.replay()


PLANTED = {
    "a CPU's operand": ("mixed devices", lambda x: x + torch.ones(4)),
    "another GPU's operand": ("mixed devices", lambda x: x + x.to(SECOND)),
    "a GPU's index": ("mixed devices", lambda x: torch.ones(4)[x.long()]),
    "item": ("host read", lambda x: captured(x.sum().item)),
    "a branch": ("host read", lambda x: captured(lambda: bool(x[0] > 0))),
    "a copy to the host": ("host read", lambda x: captured(x.tolist)),
    "a copy from the host": ("host read", lambda x: captured(lambda: torch.tensor([1.0], device=FIRST))),
    "a mask": ("host read", lambda x: captured(lambda: x[x > 0])),
    "a shared stream": ("freed workspace", replay_after_a_graph_on_its_stream_is_gone),
    "an odd offset": (
        "misaligned address",
        lambda x: nn.functional.batch_norm(x.expand(2, 4), None, None, x.repeat(2)[1:5], training=True),
    ),
}


@pytest.mark.parametrize("name", PLANTED)
def test_a_planted_fault_is_caught(name):
    kind, fault = PLANTED[name]
    with pretend_gpu() as gpu, pytest.raises(RuntimeError, match=kind):
        fault(torch.ones(4, device=FIRST))
    assert [found.partition(":")[0] for found in gpu.faults] == [kind]


def test_a_graph_runs_only_when_replayed_and_keeps_the_hosts_values():
    with pretend_gpu():
        x = torch.ones(2, device=FIRST)
        factor = [2]
        graph = captured(lambda: x.copy_(x * factor[0] + 1))
        assert x.tolist() == [1, 1]
        factor[0] = 100
        graph.replay()
        graph.replay()
        assert x.tolist() == [7, 7]


def whole_study(folder, device):
    convnet = {"name": "convnet", "channels": 2, "width": 4, "norm": "batch", "activation": "elu"}
    experiments = {
        "dense": {"trials": 2, "arms": ["erm", "A1", "A3-all@first+lora(2)@last"]},
        "convolutions": MODULE | {"network": convnet, "arms": ["erm", "A2"]},
        "module": MODULE | {"arms": ["erm", "A2"], "adaptation": {"joint": False}},
    }
    defaults = BASE | {"training": {"precision": "float64", "optimizer": "sgd"}}
    defaults |= {"search": BASE["search"] | {"steps": 4}, "adaptation": BASE["adaptation"] | {"steps": 2}}
    profile = {"seed": 5, "experiments": experiments}
    folder.mkdir()
    (folder / "p.yaml").write_text(
        json.dumps({"version": 1, "title": "t", "defaults": defaults, "profiles": {"p": profile}})
    )
    store = Store(folder / "runs")
    freeze(store, load_protocol(folder / "p.yaml", "p", folder), folder, device)
    return store, work_through(store, folder, device)


def test_a_whole_study_on_the_second_gpu_equals_the_cpus_and_replays(tmp_path):
    """Equations 2 and 3 give A1's weight and bias in opposite orders, so they must not share a graph."""
    _, expected = whole_study(tmp_path / "cpu", CPU)
    with pretend_gpu() as gpu:
        store, records = whole_study(tmp_path / "gpu", SECOND)
        torch.cuda.set_device(FIRST)  # as in a new process
        graphs.forget()
        adapted = next(r.subject for r in records.values() if (r.kind, r.experiment) == ("sda", "dense"))
        (again,) = replay(Contents(store), [adapted], tmp_path / "gpu", SECOND)
    assert gpu.faults == [] and not gpu.counts["empty graphs"]
    assert min(gpu.counts[name] for name in ("graphs", "replays", "batch norms")) >= 10
    assert (again.differences, again.departures) == ({}, [])
    assert {r.kind for r in records.values()} == {"run", "sda", "joint", "readaptation", "probe", "followup"}
    assert records.keys() == expected.keys()
    for key, record in records.items():
        assert record.status == "done" and not record.details.get("fallbacks")
        assert record.metrics == pytest.approx(expected[key].metrics, rel=1e-6, abs=1e-9)
        assert record.metrics or record.kind == "followup"


@pytest.mark.gpu
def test_a_whole_study_on_a_real_gpu_equals_the_cpus(tmp_path):
    (_, expected), (_, records) = (whole_study(tmp_path / device.type, device) for device in (CPU, FIRST))
    for key, record in expected.items():
        assert not records[key].details.get("fallbacks")
        assert records[key].metrics == pytest.approx(record.metrics, rel=1e-6, abs=1e-9)


@pytest.mark.parametrize(
    "changes",
    [
        {"arms": EVERY_METHOD},
        {"arms": EVERY_METHOD, "data": BASE["data"] | {"classes": 3}},
        {
            "arms": [name for name in MECHANISMS.names() if MECHANISMS.is_built_in(name)],
            "data": {"name": "test_pictures"},
            "network": {"name": "convnet", "channels": 4, "width": 4, "norm": "batch"},
        },
        {"search": {"batch_size": "full"}, "training": {"precision": "bf16", "estimator": "halves"}},
    ],
    ids=["every method", "three classes", "every mechanism", "full batch in bf16"],
)
def test_a_step_can_be_captured(tmp_path, changes):
    replicate = plan.replicates(tiny_protocol(tmp_path, trials=1, **changes))[0]
    with pretend_gpu() as gpu, graphs.on_stream(FIRST):
        loaded = Loaded(replicate, tmp_path, FIRST)
        for run in replicate.runs:
            stack = Stack(method := loaded.method_of(run), loaded.rows_of(method), [Segment(run, (1,))])
            assert graphs.capture(stack.step_, stack.changing().values()), (run.arm.name, gpu.faults)
            assert not gpu.counts.pop("captured sorts", 0), run.arm.name
    assert not gpu.counts["not deterministic"]


def test_without_padding_batch_norm_would_be_misaligned(tmp_path, monkeypatch):
    monkeypatch.setattr(flat, "ALIGNMENT", 1)
    with pretend_gpu(), pytest.raises(RuntimeError, match="misaligned address"):
        search(tmp_path, tiny_protocol(tmp_path, **MODULE), device=FIRST)


def test_kept_graphs_outlive_any_number_of_others():
    with pretend_gpu() as gpu:
        x = torch.ones(1, device=FIRST)
        for n in range(70):
            assert graphs.replayed(n, partial(torch.mul, other=n), x).item() == n
            with graphs.on_stream(FIRST, n % graphs.STREAMS):
                assert graphs.capture(x.neg_, [x])
            for earlier in range(max(0, n + 1 - graphs.KEPT_GRAPHS), n):
                assert graphs.replayed(earlier, None, x).item() == earlier
    assert gpu.faults == [] and gpu.counts["graphs"] == 140


def test_an_empty_graph_is_refused():
    with pretend_gpu() as gpu, graphs.on_stream(FIRST):
        elsewhere = torch.zeros(1, device=SECOND)
        assert graphs.capture(lambda: elsewhere.add_(1), [elsewhere]) is None
        assert (elsewhere.item(), gpu.counts["empty graphs"]) == (0, 1)


def test_a_step_that_reads_the_device_runs_without_a_graph_and_says_so(tmp_path, monkeypatch):
    protocol = tiny_protocol(tmp_path, arms=["erm"], trials=1)
    step = Stack.step_
    monkeypatch.setattr(Stack, "step_", lambda stack: (stack.counter.item(), step(stack)))
    with pretend_gpu():
        (record,), (eager,) = (search(tmp_path, protocol, how, FIRST)[2].values() for how in (GRAPH, None))
    assert (record.details["fallbacks"], record.metrics) == ([NOT_CAPTURED], eager.metrics)


def stack_on(device, folder, **changes):
    replicate = plan.replicates(tiny_protocol(folder, **changes))[0]
    loaded = Loaded(replicate, folder, device)
    run = replicate.runs[0]
    return (method := loaded.method_of(run)), loaded.rows_of(method), [Segment(run, (run.steps,))]


def test_the_loop_waits_for_each_burst(tmp_path):
    with pretend_gpu() as gpu:
        loop.train(
            [loop.Job("job", *stack_on(FIRST, tmp_path, search={"steps": 60}), GRAPH, "")], ResumeState()
        )
    assert gpu.counts["replays"] > 60 and gpu.longest_queue <= loop.MAX_BURST


def test_inductor_is_asked_for_its_deterministic_mode(tmp_path, monkeypatch):
    seen = []

    def inductor(graph, inputs, options):
        with torch._inductor.config.patch(options):  # which refuses an unknown name
            seen.append(torch._inductor.config.deterministic)
        return lambda *tensors: None

    monkeypatch.setattr("torch._inductor.compile", inductor)
    monkeypatch.setattr("torch.fx.experimental.proxy_tensor.make_fx", lambda *a, **k: lambda *tensors: None)
    for device in (torch.device("meta"), CPU):
        stack = Stack(*stack_on(device, tmp_path))
        compilation._compile(stack, stack.arguments())
    assert seen == [True, False]


def test_an_estimate_times_the_asked_gpu_at_the_protocols_precision(tmp_path, monkeypatch):
    monkeypatch.setattr("study.devices.timing.MAX_CALLS", 2)
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", True)  # torch's default
    protocol = tiny_protocol(tmp_path, arms=["erm", "A1"], trials=1)
    with pretend_gpu() as gpu:
        found = estimate(protocol, protocol.experiments[0], tmp_path, SECOND)
    assert found.training > 0 and found.measuring > 0 and not torch.backends.cudnn.allow_tf32
    assert gpu.faults == [] and gpu.counts["graphs"] >= 3 and not gpu.counts["empty graphs"]


def test_the_sda_benchmark_counts_its_operations_once(tmp_path):
    changes = {"arms": ["erm", "A1"], "network": {"width": 8, "depth": 1}}
    protocol = tiny_protocol(tmp_path, **changes)
    experiment = protocol.experiments[0].model_copy(update={"name": "sda"})
    replicate = plan.Replicate(protocol, experiment, 0)
    network = Loaded(replicate, tmp_path, CPU).network(replicate.runs[0])
    rows = len(experiment.environments) * 2 * 16  # at two learning rates
    # One pass of the frozen network, then in each of 3 steps α's product with 8 features and its gradient.
    assert ours.flops([replicate], tmp_path) == rows * (network.size.flops + 3 * 2 * (2 * 8))
