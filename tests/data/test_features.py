"""A frozen backbone's features, against timm's own model and preprocessing. The weights are random."""

import shutil

import numpy as np
import pytest
import timm
import torch
from PIL import Image
from pydantic import ValidationError
from safetensors.torch import save_file
from torch import nn

from study.data.backbones import features, folding
from study.data.io import progress
from study.data.sets.own_images import Folders
from study.errors import InputError
from study.execution import inputs
from study.execution.freeze import freeze
from study.protocol.plan import Replicate
from study.store.folder import Store
from tests.data.made_up import KEY, parts, write_folders, write_image
from tests.tiny_study import CPU, tiny_protocol, work_through

RESNET = "test_resnet.r160_in1k"
VIT = "test_vit.r160_in1k"


def random_weights(name, path, seed=0):
    """With nothing left at a first value that could hide a mistake."""
    torch.manual_seed(seed)
    state = timm.create_model(name).state_dict()
    state = {k: v + 0.3 * torch.rand(v.shape) if v.ndim == 1 else v for k, v in state.items()}
    save_file(state, path)
    return state


def options(root, name=RESNET, **changes):
    weights = {"features": f"timm/{name}", "feature_weights": str(root / "weights.safetensors")}
    return {"path": "pets", "train": ["home", "street"], "test": ["zoo"], "size": 32} | weights | changes


@pytest.fixture
def pets(root):
    write_folders(root / "pets", ["home", "street", "zoo"], ["cat", "dog"], 5)
    random_weights(RESNET, root / "weights.safetensors")


@pytest.fixture
def read(monkeypatch):
    """The files that were passed through the backbone."""
    paths = []
    whole = features.whole_image
    monkeypatch.setattr(features, "whole_image", lambda path, grey: paths.append(path) or whole(path, grey))
    return paths


@pytest.mark.parametrize(
    "name", [RESNET, VIT, pytest.param("test_efficientnet.r160_in1k", marks=pytest.mark.slow)]
)
def test_features_are_timms_own(pets, root, name):
    rng = np.random.default_rng(0)
    Image.fromarray(rng.integers(256, size=(50, 90, 3), dtype=np.uint8)).save(root / "pets/zoo/cat/pic_0.png")
    model = timm.create_model(name).eval()
    model.load_state_dict(random_weights(name, root / "weights.safetensors"))
    model.reset_classifier(0)
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
    data = Folders(**{k: v for k, v in options(root, name).items() if k != "size"})
    draw = data.draw(root, KEY)
    assert data.size == 160 and data.signature(root).shape == (model.num_features,) and not draw.augment
    for part in draw.unseen[0].parts().values():
        paths = [root / "pets" / file for file in part.origin]
        with torch.no_grad():
            expected = model(torch.stack([transform(Image.open(path).convert("RGB")) for path in paths]))
        for found in (draw.inputs(part, torch.arange(len(part))), draw.encode(paths)):
            torch.testing.assert_close(found, expected, rtol=1e-4, atol=1e-4)


def test_the_key_covers_weights_preprocessing_and_images_and_nothing_else(pets, root, read):
    def computed(**changes):
        read.clear()
        data = Folders(**options(root, **changes))
        files = data.prepare(root)["files"]
        data.draw(root, ("another", "replicate"))
        assert data.checksums(root) == files
        return len(read), files

    count, first = computed()
    shutil.copytree(root / "pets", root / "copy")
    assert count == 30 and computed(path="copy", train=["zoo", "home"], test=["street"]) == (0, first)
    count, resized = computed(size=40)
    assert count == 30 and resized != first
    write_image(root / "pets/zoo/cat/pic_0.png", 1)
    count, edited = computed()
    assert count == 10 and edited != first
    random_weights(RESNET, root / "weights.safetensors", seed=1)
    count, retrained = computed()
    assert count == 30 and retrained != edited


def test_an_interrupted_extraction_resumes_to_the_same_bits(pets, root, tmp_path, monkeypatch, read, capsys):
    monkeypatch.setattr(progress, "CHUNK", 4)
    monkeypatch.setattr(progress, "SECONDS", 0)
    data = Folders(**options(root))
    whole = features.whole_image
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(features, "whole_image", lambda *args: whole(*args) if len(read) < 9 else 1 / 0)
        data.prepare(root)
    read.clear()
    resumed = data.draw(root, KEY)
    assert len(read) == 30 - 8 and "8 of 10" in capsys.readouterr().err
    assert not [*(tmp_path / "cache/extracting").iterdir()]
    monkeypatch.setenv("GIRM_CACHE", str(tmp_path / "empty"))
    assert all(
        torch.equal(a.x, b.x) for a, b in zip(parts(resumed), parts(data.draw(root, KEY)), strict=True)
    )


def test_a_small_draw_of_a_large_domain_computes_only_its_own(pets, root, read, monkeypatch):
    write_folders(root / "pets", ["home", "street", "zoo"], ["cat", "dog"], 8)
    monkeypatch.setattr("study.data.io.images._SPARSE", 1)
    draw = Folders(**options(root, images=10)).draw(root, KEY)
    assert len(read) == 30
    for part in parts(draw):
        torch.testing.assert_close(part.x, draw.encode([root / "pets" / file for file in part.origin]))


def test_heads_train_stacked_and_the_lock_and_records_name_the_backbone(pets, root):
    changes = {"data": {"name": "folders", **options(root)}, "arms": ["erm", "A2"], "trials": 2}
    protocol, store = (
        tiny_protocol(root, **changes, skip=["sda", "joint", "readaptation", "probe"]),
        Store(root / "runs"),
    )
    lock = freeze(store, protocol, root, CPU)
    named = lock.data["tiny"]["features"]
    assert named["model"] == f"timm/{RESNET}" and named["checksum"] == lock.files("tiny")[named["model"]]
    records = [r for r in work_through(store, root).values() if "tactic" in r.details]
    assert len(records) == 4 and {r.status for r in records} == {"done"}
    assert all(r.details["tactic"]["stack_size"] > 1 and r.details["features"] == named for r in records)
    random_weights(RESNET, root / "weights.safetensors", seed=1)
    with pytest.raises(inputs.ChangedData, match=RESNET):
        inputs.check_data(lock, Replicate(protocol, protocol.experiments[0], 0), root)
    with pytest.raises(InputError, match="other files"):
        freeze(store, protocol, root, CPU)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"augment": True}, "cannot be augmented"),
        ({"features": "timm/resnet81"}, "timm has no 'resnet81'; it has .*resnet18"),
        ({"features": "timm/resnet18.b7"}, "it has .*resnet18.a1_in1k"),
        ({"features": None}, "needs `features`"),
    ],
)
def test_bad_options_are_refused(root, changes, message):
    with pytest.raises(ValidationError, match=message):
        Folders(**options(root, **changes))


def test_weights_that_do_not_fill_the_backbone_are_refused(pets, root):
    state = random_weights(RESNET, root / "weights.safetensors")
    save_file({k: v for k, v in state.items() if k != "bn1.weight"}, root / "weights.safetensors")
    with pytest.raises(InputError, match=r"lacks bn1\.weight"):
        Folders(**options(root)).prepare(root)


def test_only_a_convolution_that_nothing_else_reads_is_folded():
    class Module(nn.Module):
        def __init__(self):
            super().__init__()
            self.convs = nn.ModuleList(nn.Conv2d(3, 3, 1) for _ in range(5))
            self.norms = nn.ModuleList(nn.BatchNorm2d(3, affine=bool(i)) for i in range(4))

        def forward(self, x):
            x = self.norms[0](self.convs[0](x))
            x = self.convs[1](x)
            x = self.norms[1](x) + x
            x = self.norms[2](self.convs[2](x).relu_())
            return self.norms[3](self.convs[4](self.norms[3](self.convs[3](x))))

    module = Module()
    x = torch.randn(4, 3, 2, 2)
    module(x)  # moves the statistics
    expected = module.eval()(x)
    assert folding.foldable(module, x) == {"convs.0": "norms.0"}
    torch.testing.assert_close(folding.Frozen(module, (3, 2, 2))(x), expected)
