"""Pretrained weights from a file, from torchvision's cache or a local server, and from the hub's cache."""

import hashlib
import http.server
import json
import threading
from argparse import Namespace
from dataclasses import replace
from functools import partial

import pytest
import torch
from safetensors.torch import save_file
from torchvision.models import get_model

from study.data.base import Signature
from study.errors import InputError, RunError
from study.networks import pretrained
from study.networks.vision import AlexNet, DenseNet121, ResNet18, ResNet50
from study.protocol.resolution import resolve

SIGNATURE = Signature((3, 32, 32), 7)


def made_up(name):
    """A state_dict whose tensors are each one random row repeated, so that a torch file of it is small."""
    with torch.device("meta"):
        shapes = {key: value.shape for key, value in get_model(name).state_dict().items()}
    generator = torch.Generator().manual_seed(0)
    return {
        key: torch.rand([*shape[:1], *[1] * (len(shape) - 1)], generator=generator).expand(shape)
        for key, shape in shapes.items()
    }


def checksum(path):
    return f"sha256:{hashlib.sha256(path.read_bytes()).hexdigest()}"


def loaded(architecture, signature=SIGNATURE, key=(1,)):
    network = architecture.build(signature)
    return network.initialise(key) | network.buffers()


def assert_body_is(state, weights, head="fc."):
    body = [name for name in state if not name.startswith(head) and not name.endswith("tracked")]
    assert body and all(torch.equal(weights[name], state[name]) for name in body)


@pytest.fixture(scope="module")
def state():
    return made_up("resnet18")


@pytest.fixture(scope="module")
def file(tmp_path_factory, state):
    path = tmp_path_factory.mktemp("weights") / "My Weights.PTH"
    torch.save({"epoch": 3, "state_dict": {f"module.{name}": value for name, value in state.items()}}, path)
    return path


@pytest.fixture(autouse=True)
def no_real_host(monkeypatch, tmp_path):
    download = torch.hub.download_url_to_file

    def only_loopback(url, *args, **kwargs):
        assert url.startswith("http://127.0.0.1:")
        download(url, *args, **kwargs)

    monkeypatch.setattr(torch.hub, "download_url_to_file", only_loopback)
    monkeypatch.setenv("TORCH_HOME", str(tmp_path / "torch"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")


def test_a_file_gives_the_body_and_the_trial_draws_the_head(file, state):
    architecture = ResNet18(pretrained=str(file))
    assert architecture.prepare() == {"source": "file My Weights.PTH", "checksum": checksum(file)}
    first, second = loaded(architecture), loaded(architecture, key=(2,))
    assert_body_is(state, first)
    assert first["fc.weight"].shape == (7, 512) and not torch.equal(first["fc.weight"], second["fc.weight"])


def test_an_imagenet_head_is_cut_to_the_datas_classes(file, state):
    weights = loaded(ResNet18(pretrained=str(file)), Signature((3, 32, 32), 3, (999, 1, 40)))
    for name in ("fc.weight", "fc.bias"):
        assert torch.equal(weights[name], state[name][[999, 1, 40]])


@pytest.mark.slow
def test_torchvisions_cached_densenet_is_read_under_its_old_names(tmp_path):
    state = made_up("densenet121")
    path = tmp_path / "torch/hub/checkpoints/densenet121-a639ec97.pth"
    path.parent.mkdir(parents=True)
    old = {name: value for name, value in state.items() if not name.endswith("tracked")}
    for part in ("norm1", "norm2", "conv1", "conv2"):
        old = {name.replace(f".{part}.", f".{part[:4]}.{part[4]}."): value for name, value in old.items()}
    torch.save(old, path)
    architecture = DenseNet121(pretrained=True)
    source = "torchvision/densenet121.IMAGENET1K_V1"
    assert architecture.prepare() == {"source": source, "checksum": checksum(path), "unofficial": True}
    assert_body_is(state, loaded(architecture), "classifier.")


def test_a_download_is_verified_before_it_is_kept(tmp_path, file):
    served = tmp_path / "served"
    digest = checksum(file).removeprefix("sha256:")
    served.mkdir()
    for name in (f"resnet18-{digest[:8]}.pth", "resnet18-00000000.pth"):
        (served / name).write_bytes(file.read_bytes())
    handler = partial(http.server.SimpleHTTPRequestHandler, directory=served)
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()

        def fetch(name):
            url = f"http://127.0.0.1:{server.server_port}/{name}"
            return replace(pretrained.find_source("resnet18", "Torchvision"), url=url).provenance()

        try:
            assert fetch(f"resnet18-{digest[:8]}.pth").keys() == {"source", "checksum"}
            for name, cause in (("resnet18-00000000.pth", "invalid hash"), ("gone-1.pth", "404")):
                with pytest.raises(RunError, match=f"{cause}.*Put a copy at"):
                    fetch(name)
        finally:
            server.shutdown()
    assert [path.name for path in (tmp_path / "torch/hub/checkpoints").iterdir()] == [
        f"resnet18-{digest[:8]}.pth"
    ]


def test_a_timm_name_is_read_from_the_hubs_cache(tmp_path, monkeypatch, state):
    pytest.importorskip("timm")
    repository = tmp_path / "models--timm--resnet18.a1_in1k"
    commit = "0" * 40
    for folder in ("refs", f"snapshots/{commit}"):
        (repository / folder).mkdir(parents=True)
    (repository / "refs/main").write_text(commit)
    path = repository / "snapshots" / commit / "model.safetensors"
    save_file({name: value.half().contiguous() for name, value in state.items()}, path)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr("huggingface_hub.hf_hub_download", None)
    for written in ("timm/resnet18.a1_in1k", "ResNet18.A1_in1k"):
        assert ResNet18(pretrained=written).prepare() == {
            "source": "timm/resnet18.a1_in1k",
            "checksum": checksum(path),
        }
    assert_body_is({n: v.half().float() for n, v in state.items()}, loaded(ResNet18(pretrained=written)))


@pytest.mark.parametrize(
    ("architecture", "message"),
    [
        (ResNet18(pretrained="timm/resnet18.a1_in1"), "did you mean 'resnet18.a1_in1k'"),
        (ResNet50(pretrained="timm/resnetblur50.bt_in1k"), r"expected torchvision, timm/resnet50\.TAG"),
        (AlexNet(pretrained="timm/alexnet.tv_in1k"), "no alexnet at all"),
        (ResNet18(pretrained="torchvision/IMAGENET1K_V2"), "Expected one of: IMAGENET1K_V1$"),
    ],
)
def test_a_wrong_name_is_refused_by_the_planner(architecture, message):
    pytest.importorskip("timm")
    with pytest.raises(InputError, match=message):
        architecture.build(Signature((3, 64, 64), 2))


@pytest.mark.parametrize(
    ("name", "write", "message"),
    [
        ("absent.pt", lambda path: None, "there is no file"),
        ("empty.pt", lambda path: path.write_bytes(b""), "damaged"),
        ("page.pth", lambda path: path.write_text("<html>Not found</html>"), "damaged"),
        ("page.safetensors", lambda path: path.write_text("<html>Not found</html>"), "damaged"),
        ("object.pt", lambda path: torch.save({"args": Namespace()}, path), "more than tensors"),
        ("tensor.pt", lambda path: torch.save(torch.zeros(1), path), "expected a state_dict"),
        (
            "wider.pt",
            lambda path: torch.save(made_up("resnet50"), path),
            r"not a resnet18: expected layer1\.0",
        ),
        ("deeper.pt", lambda path: torch.save(made_up("resnet34"), path), r"also has layer1\.2"),
    ],
)
def test_a_wrong_file_is_refused_before_training(tmp_path, name, write, message):
    write(tmp_path / name)
    with pytest.raises(InputError, match=message):
        ResNet18(pretrained=str(tmp_path / name)).prepare()


def frozen_options(folder, data, **options):
    experiment = {
        "replicates": 1,
        "trials": 1,
        "data": data,
        "network": {"name": "resnet18", **options},
        "search": {"lr": 0.1, "weight_decay": 0, "batch_size": 4, "steps": 1},
        "arms": ["erm"],
    }
    document = {"version": 1, "title": "t", "profiles": {"p": {"seed": 1, "experiments": {"e": experiment}}}}
    (folder / "protocol.yaml").write_text(json.dumps(document))
    found = resolve.load_protocol(folder / "protocol.yaml", "p", folder).experiments[0].network.options
    return found["batch_norm"], found["normalise"]


def test_the_frozen_protocol_states_the_mode_and_normalises_only_raw_pixels(tmp_path):
    photos = {"name": "pacs", "test": ["sketch"], "size": 32}
    digits = {"name": "rotated_mnist"}
    assert frozen_options(tmp_path, photos, pretrained=True) == ("frozen", False)
    assert frozen_options(tmp_path, digits, pretrained=True) == ("frozen", True)
    assert frozen_options(tmp_path, digits) == ("batch", False)
    assert frozen_options(tmp_path, digits, pretrained=True, batch_norm="Batch", normalise=False) == (
        "batch",
        False,
    )
    with pytest.raises(InputError, match="would differ between trials"):
        frozen_options(tmp_path, digits, pretrained={"choice": [True, False]})
