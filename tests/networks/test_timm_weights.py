"""Where a timm name's weights come from. The hub is a folder of ours, and URLs lead to a local server."""

import http.server
import threading
import tomllib
from dataclasses import replace
from functools import partial
from pathlib import Path

import pytest
import timm
import torch
from huggingface_hub.errors import EntryNotFoundError

from study.data.backbones.catalogue import find_backbone
from study.data.io import weights
from study.data.io.weights import Timm, local
from study.errors import InputError, RunError
from tests.data.test_features import VIT


@pytest.fixture(autouse=True)
def hub(tmp_path, monkeypatch):
    def download(repository, name, revision):
        if not (path := tmp_path / "hub" / repository / (revision or "main") / name).exists():
            raise EntryNotFoundError(name)
        return str(path)

    def upload(place):
        (path := tmp_path / "hub" / place).parent.mkdir(parents=True, exist_ok=True)
        path.touch()
        return path

    monkeypatch.setattr("huggingface_hub.hf_hub_download", download)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path / "hub cache"))
    monkeypatch.setenv("GIRM_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("TORCH_HOME", str(tmp_path / "torch"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    return upload


def move(monkeypatch, **address):
    config = replace(timm.models.get_pretrained_cfg(VIT), **address)
    monkeypatch.setattr(timm.models, "get_pretrained_cfg", lambda name: config)


def test_weights_under_another_hub_id_are_found_and_safetensors_preferred(hub):
    source = Timm("timm/vit_base_patch16_clip_quickgelu_224.openai")
    hub(f"{source.label}/main/model.safetensors")
    with pytest.raises(RunError, match=r"timm/vit_base_patch16_clip_224\.openai"):
        source.file()
    for name in ("pytorch_model.bin", "model.safetensors"):
        assert hub(f"timm/vit_base_patch16_clip_224.openai/main/{name}") == source.file()


def test_timms_revision_and_file_name_are_used(hub, monkeypatch):
    move(monkeypatch, hf_hub_id="lab/vit@v2", hf_hub_filename="best.pth")
    assert hub("lab/vit/v2/best.pth") == Timm(f"timm/{VIT}").file()


def test_weights_that_are_not_on_the_hub_come_from_timms_url(tmp_path, monkeypatch):
    (tmp_path / "vit-300e.pth").write_bytes(b"weights")
    handler = partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path)
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        move(monkeypatch, hf_hub_id=None, url=f"http://127.0.0.1:{server.server_port}/vit-300e.pth")
        try:
            fetched = Timm(f"timm/{VIT}").file()
        finally:
            server.shutdown()
    assert fetched.read_bytes() == b"weights" and Timm(f"timm/{VIT}").file() == fetched


def test_a_model_without_weights_is_refused(monkeypatch):
    move(monkeypatch, hf_hub_id=None, url=None)
    with pytest.raises(InputError, match="`pretrained: false`"):
        Timm(f"timm/{VIT}").file()


@pytest.mark.parametrize("library", ["OpenCLIP", "I-JEPA"])
def test_another_librarys_checkpoint_is_checked_as_timm_translates_it(tmp_path, library):
    state = timm.create_model(VIT, num_classes=0).state_dict()
    backbone = find_backbone(VIT)

    def built(name, state):
        if library == "OpenCLIP":
            torch.save({f"visual.trunk.{key}": value for key, value in state.items()}, tmp_path / name)
        else:
            torch.save({"encoder": {f"module.{key}": value for key, value in state.items()}}, tmp_path / name)
        return backbone.module(backbone.size, local(str(tmp_path / name)))

    torch.testing.assert_close(built("whole.pt", state).state_dict(), state)
    del state["norm.bias"]
    with pytest.raises(InputError, match=r"norm\.bias"):
        built("part.pt", state)


def test_an_old_timm_is_refused_as_it_is_when_girm_is_installed(monkeypatch):
    project = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text())["project"]
    assert "timm>=1.0.30" in project["optional-dependencies"]["timm"]
    monkeypatch.setattr(weights, "version", lambda name: "1.0.30")
    assert find_backbone(VIT).name == VIT
    monkeypatch.setattr(weights, "version", lambda name: "1.0.9")
    with pytest.raises(InputError, match=r"timm>=1\.0\.30"):
        find_backbone(VIT)
