"""Frozen stages, against the whole network."""

from dataclasses import replace

import pytest
import torch
from safetensors.torch import save_file
from torch import nn
from torchvision.models import get_model

from study.data.backbones.folding import Frozen
from study.data.base import Signature
from study.errors import InputError
from study.networks import NETWORKS, freezing
from study.networks.timm import TimmModel
from study.replay.model import Model
from study.trainers.resume import read_tensors
from tests.data.test_features import RESNET, VIT, random_weights
from tests.tiny_study import search, tiny_protocol

SIGNATURE = Signature((3, 32, 32), 3)
X = torch.randn(1, 4, 3, 32, 32, generator=torch.Generator().manual_seed(0))


@pytest.fixture
def options(tmp_path):
    def of(name):
        random_weights(name, path := tmp_path / "weights.safetensors")
        return {"model": name, "pretrained": str(path), "size": 32, "batch_norm": "frozen"}

    freezing._memory.cache_clear()
    return of


@pytest.fixture
def computed(monkeypatch):
    """The sizes of the batches that went through a stem."""
    sizes = []
    call = Frozen.__call__
    monkeypatch.setattr(Frozen, "__call__", lambda self, x: sizes.append(len(x)) or call(self, x))
    return sizes


def first_weights(network):
    trained = {name: w[None].requires_grad_() for name, w in network.initialise((1,)).items()}
    return trained | {name: w[None] for name, w in network.buffers().items()}


def assert_the_rest_trains_as_in_the_whole(architecture, stages, first, x=X):
    signature = Signature(tuple(x.shape[2:]), 3)
    whole, cut = (architecture.model_copy(update={"freeze": n}).build(signature) for n in (0, stages))
    assert cut.layers[0].name == first and cut.layers == whole.layers[-len(cut.layers) :]
    every = first_weights(whole)
    kept = first_weights(cut)
    names = [name for name, w in kept.items() if w.requires_grad]
    assert names == [name for name, w in every.items() if w.requires_grad][-len(names) :]
    assert not {f"{layer.name}.weight" for layer in whole.layers[: -len(cut.layers)]} & set(kept)
    both = [whole.forward(every, x).logits, cut.forward(kept, x).logits]
    gradients = [
        torch.autograd.grad(logits.sum(), [weights[name] for name in names])
        for logits, weights in zip(both, (every, kept), strict=True)
    ]
    for expected, found in (both, *zip(*gradients, strict=True)):
        assert (found - expected).norm() <= 1e-3 * expected.norm()


@pytest.mark.parametrize(
    ("name", "stages", "first"),
    [
        (VIT, 4, "backbone.blocks.4.attn.qkv"),
        (RESNET, 1, "backbone.layer2.0.conv1"),
        (RESNET, 4, "readout"),
        pytest.param("test_convnext.r160_in1k", 2, "backbone.stages.2.downsample.1", marks=pytest.mark.slow),
    ],
)
def test_a_timm_models_rest_trains_as_in_the_whole(options, name, stages, first):
    assert_the_rest_trains_as_in_the_whole(TimmModel(**options(name)), stages, first)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "stages", "first"),
    [
        ("resnet18", 3, "layer4.0.conv1"),
        ("densenet121", 3, "features.transition3.conv"),
        ("alexnet", 2, "features.6"),
    ],
)
def test_so_does_torchvisions(tmp_path, name, stages, first):
    save_file(get_model(name).state_dict(), path := tmp_path / "weights.safetensors")
    architecture = NETWORKS[name](pretrained=str(path), batch_norm="frozen")
    assert_the_rest_trains_as_in_the_whole(architecture, stages, first, X.repeat(1, 1, 1, 2, 2))


def test_a_row_is_computed_once_whatever_its_batch_unless_it_is_augmented(options, computed, monkeypatch):
    architecture = TimmModel(**options(RESNET), freeze=2)
    network = architecture.build(SIGNATURE)
    weights = first_weights(network)
    first = network.forward(weights, X, 1).logits
    computed.clear()
    other = torch.cat([X.flip(1), -X[:, :1]], 1)
    again = architecture.build(SIGNATURE).forward(weights, other).logits
    assert computed == [1]
    torch.testing.assert_close(again[:, :4].flip(1), first)
    architecture.build(replace(SIGNATURE, augmented=True)).forward(weights, X, 1)
    assert computed == [1, 4]
    freezing._memory.cache_clear()
    monkeypatch.setenv("GIRM_MEMORY_MB", "0")
    forgetful = architecture.build(SIGNATURE)
    assert torch.equal(forgetful.forward(weights, other).logits, again) and not forgetful.stem._shared.outputs


def test_a_study_saves_no_frozen_weight(tmp_path, options):
    network = {"name": "timm", **options(VIT), "freeze": 5}
    search_space = {"steps": 2, "batch_size": 4, "warmup_fraction": 0.5}
    changes = {"network": network, "search": search_space, "arms": ["erm", "lora(2)"], "trials": 1}
    workspace, replicate, records = search(
        tmp_path, tiny_protocol(tmp_path, data={"name": "test_pictures"}, **changes)
    )
    assert [record.status for record in records.values()] == ["done"] * 2
    erm, lora = (read_tensors(workspace.waiting(run)) for run in replicate.runs)
    assert all(name.startswith(("backbone.blocks.5.", "backbone.norm.", "readout.")) for name in lora)
    assert not torch.equal(*(each["backbone.blocks.5.attn.qkv.weight"] for each in (erm, lora)))
    loaded = workspace.load(replicate)
    run = replicate.runs[1]
    test = loaded.draw.unseen[0].test
    right = (Model(loaded.network(run), lora, loaded.draw)(test.x)[:, 0] > 0) == test.y
    assert 100 * right.float().mean().item() == pytest.approx(records[run.id].metrics["accuracy/test/unseen"])


def test_what_cannot_be_frozen_is_refused(options):
    with pytest.raises(InputError, match="has 6 stages"):
        TimmModel(**options(VIT), freeze=7).build(SIGNATURE)
    with pytest.raises(InputError, match="needs `pretrained`"):
        NETWORKS["resnet18"](freeze=1).build(SIGNATURE)

    class Skipping(nn.Sequential):
        def forward(self, x):
            x = self[0](x).flatten(1)
            return self[2](self[1](x) + x)

    def make():
        torch.manual_seed(0)
        return Skipping(nn.Conv2d(3, 1, 16, 16), nn.Linear(4, 4), nn.Linear(4, 3))

    stem = freezing.Stem(freezing.find_cut(make(), "1", (3, 32, 32)), make, object, torch.clone, False)
    with pytest.raises(InputError, match="cannot be cut after '1'"):
        stem(X[0], False)
