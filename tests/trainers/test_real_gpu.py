"""Determinism, capture and feeding. Each test runs on the pretended GPU, and on a real one."""

from contextlib import nullcontext
from dataclasses import replace

import pytest
import torch
from safetensors.torch import save_file
from torch import nn
from torchvision.models import get_model

from study.data.backbones import features
from study.data.backbones.extraction import NOT_ON_GPU
from study.data.base import Signature
from study.devices import use
from study.execution.freeze import freeze
from study.execution.stacking import stacking_for, workloads
from study.networks import NETWORKS, freezing
from study.networks.module import ModuleArchitecture
from study.protocol.plan import replicates
from study.replay.retraining import replay
from study.store.contents import Contents
from study.store.folder import Store
from study.store.lock import Stacking
from study.trainers.loaded import Loaded
from study.trainers.stacked import graphs
from tests.data.made_up import parts, write_folders
from tests.tiny_study import BASE, CPU, EVERY_METHOD, search, tiny_protocol, work_through
from tests.trainers.pretend_gpu import pretend_gpu

GPU = torch.device("cuda", 0)
STAGES = ["sda", "joint", "readaptation", "probe"]
DOMAINS = {"name": "folders", "path": "pets", "train": ["home", "street"], "test": ["zoo"], "augment": True}


@pytest.fixture(params=["pretended", pytest.param("real", marks=pytest.mark.gpu)])
def gpu(request):
    """The pretended GPU, or None on a real one."""
    with pretend_gpu() if request.param == "pretended" else nullcontext() as found:
        yield found
    use(CPU, "float32")


@pytest.fixture
def pets(tmp_path, monkeypatch):
    monkeypatch.setenv("GIRM_CACHE", str(tmp_path / "cache"))
    write_folders(tmp_path / "pets", ["home", "street", "zoo"], ["cat", "dog"], 5)


def outcomes(folder, protocol, stacking=None):
    records = search(folder, protocol, stacking, GPU)[2].values()
    assert {record.status for record in records} == {"done"}
    assert [text for record in records for text in record.details["fallbacks"]] == []
    return [record.metrics for record in records]


def test_every_method_repeats_bit_for_bit(gpu, tmp_path):
    arms = EVERY_METHOD if gpu is None else ["erm", "mixup"]
    protocol = tiny_protocol(tmp_path, arms=arms, trials=1, data=BASE["data"] | {"classes": 3})
    first, second = (outcomes(tmp_path, protocol, Stacking(graph=True)) for _ in range(2))
    assert first == second and torch.are_deterministic_algorithms_enabled()


class Pooling(ModuleArchitecture):
    def module(self, signature):
        layers = [nn.Conv2d(2, 4, 1), nn.AdaptiveAvgPool2d(4), nn.Flatten()]
        return nn.Sequential(*layers, nn.Linear(64, signature.outputs))


def test_an_operator_without_a_deterministic_form_is_recorded_and_no_fault(gpu, tmp_path, monkeypatch):
    monkeypatch.setattr(NETWORKS, "_entries", NETWORKS._entries | {"pooling": Pooling})
    changes = {"data": {"name": "test_pictures"}, "network": {"name": "pooling"}, "search": {"steps": 2}}
    store = Store(tmp_path / "runs")
    freeze(store, tiny_protocol(tmp_path, arms=["erm"], trials=1, skip=STAGES, **changes), tmp_path, GPU)
    (record,) = (r for r in work_through(store, tmp_path, GPU).values() if r.kind == "run")
    (note,) = record.details["fallbacks"]
    assert record.status == "done" and "adaptive_avg_pool2d_backward" in note
    (again,) = replay(Contents(store), [record.id], tmp_path, GPU)
    assert not replace(again, differences={"risk": (0, 1)}).contradicts


def test_after_a_failed_capture_draws_and_graphs_go_on(gpu):
    with graphs.on_stream(GPU):
        x = torch.ones(2, device=GPU)
        earlier = graphs.capture(x.neg_, [x])
    with graphs.on_stream(GPU, 1):
        assert graphs.capture(lambda: x.add_(x.sum().item()), [x]) is None
        assert 0.4 < torch.rand(10_000, device=GPU).mean().item() < 0.6
        assert gpu is None or not gpu.open_pools
        later = graphs.capture(lambda: x.mul_(3), [x])
        earlier()
        later()
        assert x.tolist() == [-3, -3]


@pytest.mark.parametrize("batches", ["sampled", "rotating"])
def test_streamed_batches_in_a_graph_give_what_resident_ones_give(gpu, pets, tmp_path, monkeypatch, batches):
    training = {} if batches == "sampled" else {"batches": batches}
    changes = {"data": DOMAINS | {"size": 8}, "search": {"batch_size": 2, "steps": 6}, "training": training}
    protocol = tiny_protocol(tmp_path, arms=["erm", "A1"], trials=1, **changes)
    expected = outcomes(tmp_path, protocol, Stacking(graph=True))
    monkeypatch.setenv("GIRM_MEMORY_MB", "0")
    (workload,) = workloads(protocol, protocol.experiments[0], tmp_path).values()
    stacking = stacking_for(workload, "cuda")
    assert workload.streams and stacking.graph and outcomes(tmp_path, protocol, stacking) == expected
    assert gpu is None or gpu.counts["pinned"]


def test_a_domainbed_algorithm_gets_the_same_batches_from_the_disk(gpu, pets, tmp_path, monkeypatch):
    protocol = tiny_protocol(tmp_path, data=DOMAINS | {"size": 8}, search={"batch_size": 4})
    replicate = replicates(protocol)[0]
    found = []
    for memory in ("100", "0"):
        monkeypatch.setenv("GIRM_MEMORY_MB", memory)
        loaded = Loaded(replicate, tmp_path, GPU)
        run = replicate.runs[0]
        batch = loaded.rows_of(loaded.method_of(run)).batches(run)
        found.append([t.cpu() for step in (0, 1, 2, 7, 7, 3, 11) for split in batch(step) for t in split])
    torch.testing.assert_close(*found, rtol=0, atol=0)
    assert gpu is None or gpu.counts["pinned"]


@pytest.mark.parametrize(
    "gpu",
    [pytest.param("pretended", marks=pytest.mark.slow), pytest.param("real", marks=pytest.mark.gpu)],
    indirect=True,
)
@pytest.mark.parametrize("batch_norm", ["frozen", "batch"])
def test_a_resnets_captured_steps_equal_its_eager_ones(gpu, pets, tmp_path, monkeypatch, batch_norm):
    monkeypatch.setenv("GIRM_MEMORY_MB", "0")
    changes = {
        "data": DOMAINS | {"size": 32},
        "network": {"name": "resnet18", "batch_norm": batch_norm},
        "search": {"batch_size": 4, "steps": 4, "warmup_fraction": 0.5, "lr": 1e-4},
        "evaluation": {"curve_points": 1, "penalties": "own"},
    }
    protocol = tiny_protocol(tmp_path, arms=["erm", "A1", "A2"], trials=1, skip=STAGES, **changes)
    (workload,) = workloads(protocol, protocol.experiments[0], tmp_path).values()
    stacking = stacking_for(workload, "cuda")
    assert stacking.graph and not stacking_for(replace(workload, plugged=True), "cuda").graph
    for found, expected in zip(*(outcomes(tmp_path, protocol, how) for how in (stacking, None)), strict=True):
        assert found == pytest.approx(expected, rel=1e-4, abs=1e-6)
    assert gpu is None or (gpu.counts["graphs"], gpu.most_graphs) == (3, 1)


def test_frozen_stages_give_the_same_bits_from_the_gpu_and_the_host(gpu, tmp_path, monkeypatch):
    use(GPU, "float32")
    save_file(get_model("resnet18").state_dict(), path := tmp_path / "weights.safetensors")
    architecture = NETWORKS["resnet18"](pretrained=str(path), freeze=1)
    x = torch.rand(4, 3, 32, 32)
    row_bytes = 64 * 8 * 8 * 4
    monkeypatch.setenv("GIRM_MEMORY_MB", str(2.5 * row_bytes / 1e6))
    stem = architecture.build(Signature((3, 32, 32), 3)).stem
    first = stem(x.to(GPU), True).cpu()
    assert [row.is_cuda for row in stem._shared.outputs.values()] == [True, True, False, False]
    order = [2, 0, 3, 1, 0]
    assert torch.equal(stem(x[order].to(GPU), True).cpu(), first[order])
    freezing.leave_gpu()
    assert torch.equal(stem(x.to(GPU), True).cpu(), first)
    assert not any(row.is_cuda for row in stem._shared.outputs.values())
    torch.testing.assert_close(first, stem(x, True), rtol=1e-3, atol=1e-3)


def with_features(folder):
    pytest.importorskip("timm")
    from tests.data.test_features import RESNET, options, random_weights

    random_weights(RESNET, folder / "weights.safetensors")
    data = {"name": "folders", **options(folder)}
    return tiny_protocol(folder, data=data, arms=["erm"], trials=1, training={"precision": "tf32"})


def test_features_are_extracted_by_the_worker_and_cached_by_device(gpu, pets, tmp_path, monkeypatch):
    protocol = with_features(tmp_path)
    extracted = []
    of_files = features.Extractor.of_files
    monkeypatch.setattr(features.Extractor, "of_files", lambda *a: extracted.append(a[-1]) or of_files(*a))
    with monkeypatch.context() as login_node:
        login_node.setattr(torch.cuda, "is_available", lambda: False)
        freeze(Store(tmp_path / "runs"), protocol, tmp_path, GPU)
    assert extracted == []
    there, here, _ = (Loaded(replicates(protocol)[0], tmp_path, device) for device in (GPU, CPU, GPU))
    assert extracted == 3 * [GPU] + 3 * [CPU] and not there.fallbacks and torch.backends.cudnn.allow_tf32
    for found, expected in zip(parts(there.draw), parts(here.draw), strict=True):
        assert (found.x.cpu() - expected.x).norm() < 1e-4 * expected.x.norm()


def test_features_that_do_not_fit_the_gpu_are_the_cpus_and_say_so(pets, tmp_path):
    protocol = with_features(tmp_path)
    with pretend_gpu(2**17):
        (record,) = search(tmp_path, protocol, device=GPU)[2].values()
    assert (record.status, record.details["fallbacks"]) == ("done", [NOT_ON_GPU])
