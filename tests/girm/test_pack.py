"""What `girm pack` carries besides the data."""

import subprocess
import sys
import tomllib
import zipfile
from contextlib import nullcontext
from pathlib import Path
from types import SimpleNamespace

import pytest
from PIL import Image

from girm import InputError, packing
from study.data.sets.own_table import TableData

ROOT = Path(__file__).parents[2]
PROTOCOL = """
version: 1
title: Pictures
hypotheses:
  Main: {{arms: [vrex], baseline: erm}}
profiles:
  main:
    seed: 1
    experiments:
      pictures:
        data: {{name: folders, path: pictures, train: [a, b], test: [c], size: 32}}
        network: {{name: resnet18, pretrained: {pretrained}}}
        arms: [erm, vrex]
        replicates: 1
        trials: 1
        search: {{lr: 0.1, weight_decay: 0, batch_size: 2, steps: 1}}
"""
# Prints the content of the weights that girm finds.
FIND = """
import sys
from study.networks.pretrained import find_source
print(find_source("resnet18", sys.argv[1]).file().read_text())
"""


@pytest.fixture
def downloads(monkeypatch):
    """The arguments of each `pip download`, which is not run."""
    asked = []
    monkeypatch.setattr(packing, "_download", lambda arguments, target, folder: asked.append(arguments))
    return asked


@pytest.fixture
def pack(girm, downloads, tmp_path, monkeypatch):
    (tmp_path / "study").mkdir()
    monkeypatch.chdir(tmp_path / "study")
    for site in "abc":
        for shade in range(20):
            path = Path("pictures", site, "xy"[shade % 2], f"{shade}.png")
            path.parent.mkdir(parents=True, exist_ok=True)
            Image.new("RGB", (8, 8), (shade, ord(site), 0)).save(path)

    def pack(pretrained):
        Path("protocol.yaml").write_text(PROTOCOL.format(pretrained=pretrained))
        return girm("pack", "--data", ".")

    return pack


def put(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    return path


def found_on_the_other_machine(pretrained, monkeypatch):
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    monkeypatch.setenv("GIRM_CACHE", "there")
    put(Path("find.py"), FIND)
    done = subprocess.run(
        [sys.executable, "girm.pyz", "-m", "find", pretrained], capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()


def test_every_template_and_script_is_packed_and_no_large_library(pack, downloads, monkeypatch):
    project = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]
    monkeypatch.setattr(packing.metadata, "requires", lambda name: project["dependencies"])
    assert pack("false").status == 0
    with zipfile.ZipFile("girm.pyz") as packed:
        names = set(packed.namelist())
    files = [path for package in ("girm", "analysis") for path in (ROOT / package).rglob("*.*")]
    assert {f"source/{path.relative_to(ROOT)}" for path in files if path.suffix != ".pyc"} <= names
    (seaborn,) = [arguments for arguments in downloads if "seaborn" in arguments]
    assert "--no-deps" in seaborn and "timm" not in seaborn


def test_torchvisions_weights_are_packed(pack, tmp_path, monkeypatch):
    monkeypatch.setenv("TORCH_HOME", str(tmp_path / "torch"))
    cached = put(tmp_path / "torch/hub/checkpoints/resnet18-f37072fd.pth", "the weights")
    assert pack("torchvision").status == 0
    cached.unlink()
    with zipfile.ZipFile("girm.pyz") as packed:  # else the other process would try to download them
        assert "torch/hub/checkpoints/resnet18-f37072fd.pth" in packed.namelist()
    assert found_on_the_other_machine("torchvision", monkeypatch) == "the weights"


def test_timms_weights_are_packed_with_timm(pack, downloads, tmp_path, monkeypatch):
    pytest.importorskip("timm")
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path / "hub"))
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    repository = tmp_path / "hub/models--timm--resnet18.a1_in1k"
    put(repository / "refs/main", "0" * 40)
    link = repository / "snapshots" / ("0" * 40) / "model.safetensors"
    link.parent.mkdir(parents=True)
    link.symlink_to(put(repository / "blobs/1", "the weights"))
    assert pack("timm/resnet18.a1_in1k").status == 0
    assert {"timm", "huggingface-hub"} <= {word for arguments in downloads for word in arguments}
    assert found_on_the_other_machine("timm/resnet18.a1_in1k", monkeypatch) == "the weights"


def test_weights_outside_the_studys_folder_are_refused(pack):
    put(Path("../outside.pt"), "the weights")
    refused = pack("../outside.pt")
    assert refused.status == 2 and "outside.pt" in refused.err and not Path("girm.pyz").exists()
    put(Path("inside.pt"), "the weights")
    assert pack("inside.pt").status == 0


@pytest.mark.parametrize("features", ["encoder", "../encoder", "someone/encoder"])
def test_a_sentence_encoder_must_be_in_the_studys_folder(tmp_path, monkeypatch, features):
    folder = tmp_path / "study"
    (folder / "encoder").mkdir(parents=True)
    (tmp_path / "encoder").mkdir()
    table = TableData(path="rows.csv", text_column="text", features=features, train=["a", "b"], test=["c"])
    monkeypatch.setattr(packing, "data_set", lambda experiment: table.beside(folder))
    outcome = nullcontext() if features == "encoder" else pytest.raises(InputError, match=features)
    with outcome:
        packing._check_text_encoders(SimpleNamespace(experiments=["reviews"]), folder)


def test_a_study_of_a_script_is_packed_without_data(girm, downloads, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert girm("new", "--script").status == 0
    answer = girm("pack")
    assert answer.status == 0, answer.err
    with zipfile.ZipFile("girm.pyz") as packed:
        assert {name.partition("/")[0] for name in packed.namelist()} == {
            "__main__.py",
            "pack.json",
            "site",
            "source",
        }
