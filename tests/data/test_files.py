"""Which file a path means, when a file has changed, and what a store of an earlier release gets."""

import os
import shutil
import zipfile
from pathlib import Path

import numpy as np
import pytest

import girm as api
from study.data.resolved import data_set
from study.files import cache
from study.networks.resolved import architecture_of
from study.protocol.resolution import resolve
from study.protocol.schema import Defaults
from study.store.folder import Store
from tests.data.test_own_rows import frame
from tests.extending.conftest import nothing_stays_registered  # noqa: F401

PROTOCOL = """
version: 1
title: T
hypotheses:
  Main: {arms: [erm], baseline: constant, strategy: training-domain}
profiles:
  main:
    seed: 1
    experiments:
      e:
        data: {name: table, path: t.csv, train: [a, b], test: [c]}
        network: {name: mlp, depth: 0}
        arms: [erm]
        replicates: 2
        trials: 1
        skip: [probe]
        search: {lr: 0.02, weight_decay: 0, batch_size: 16, steps: 2}
"""


@pytest.fixture
def study(tmp_path, root, monkeypatch):
    """Its own table has 120 rows. The data folder and the current one hold others of the same name."""
    (folder := tmp_path / "study").mkdir()
    (folder / "protocol.yaml").write_text(PROTOCOL)
    for place, rows in ((folder, 120), (root, 60), (tmp_path, 90)):
        frame(rows).to_csv(place / "t.csv", index=False)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("GIRM_DATA", str(root))
    return folder


def rows_read(folder, root, defaults=None):
    experiment = resolve.load_protocol(folder / "protocol.yaml", "main", root, defaults).experiments[0]
    return sum(len(decoded.y) for decoded in data_set(experiment).prepared(root).by_domain.values())


def test_a_path_means_the_file_beside_the_protocol_and_only_then_the_data_folders(study, root, girm):
    assert rows_read(study, root) == 120
    assert rows_read(study, root, Defaults(paths_beside_protocol=False)) == 60
    checked = girm("data", "check", "table", "path=t.csv", "--json").json["environments"]
    assert sum(sum(each["parts"].values()) for each in checked.values()) == 90
    (study / "t.csv").unlink()
    assert rows_read(shutil.copytree(study, study.with_name("bare")), root) == 60


@pytest.mark.parametrize("inside", [True, False])
def test_a_study_runs_from_any_folder_and_after_it_has_moved(study, girm, inside):
    runs = "study/runs/main" if inside else "elsewhere"
    published = api.register("study/protocol.yaml", runs=runs)
    assert str(study.parent) not in Path(runs, "lock.json").read_text()
    study.rename("moved")
    runs = runs.replace("study", "moved")
    assert girm("run", "moved/protocol.yaml", "--runs", runs, "--workers", "1", "--json").json["finished"]
    assert api.register("moved/protocol.yaml", runs="fresh") == published
    assert girm("merge", runs, "--runs", "a/merged").status == 0
    assert girm("audit", "--runs", runs, "--replay", "1", "--json").json["replays"][0]["exact"]
    assert api.Study("a/merged").predictions()["row"].max() > 90


def test_pretrained_weights_lie_beside_the_protocol(study, root):
    np.savez(study / "a.npz", x=np.zeros((30, 3, 32, 32)), y=np.arange(30) % 2, env=np.resize([*"abc"], 30))
    text = PROTOCOL.replace("table, path: t.csv", "npz, path: a.npz")
    (study / "protocol.yaml").write_text(text.replace("mlp, depth: 0", "resnet18, pretrained: w.pt"))
    experiment = resolve.load_protocol(study / "protocol.yaml", "main", root).experiments[0]
    assert architecture_of(experiment, {}).source().path == study / "w.pt"


@pytest.mark.parametrize("hashed", [0, 1000])
def test_an_edit_is_seen_although_size_and_time_are_kept(tmp_path, monkeypatch, hashed):
    monkeypatch.setattr(cache, "HASHED_BYTES", hashed)
    (file := tmp_path / "file").write_text("before")
    before = cache.stamp(file)
    status = file.stat()
    while file.stat().st_ctime_ns == status.st_ctime_ns:  # until the file system's clock has ticked
        file.write_text("after!")
        os.utime(file, ns=(status.st_atime_ns, status.st_mtime_ns))
    assert cache.stamp(file) != before and cache.stamp(file)[0] == str(file)


@pytest.mark.usefixtures("nothing_stays_registered")
def test_unseeded_randomness_in_a_plugins_data_is_named(study, girm):
    Path("noisy.py").write_text(
        "import numpy as np\nfrom girm.extend import ArrayData, Signature, register\n"
        "@register('noisy')\nclass Noisy(ArrayData):\n"
        "    def environments(self): return ['a', 'b'], ['c']\n"
        "    def signature(self, root): return Signature((2,), 2)\n"
        "    def rows(self, root, environment, rng): return np.random.rand(40, 2), np.arange(40) % 2\n"
    )
    Path("noisy.yaml").write_text(PROTOCOL.replace("table, path: t.csv, train: [a, b], test: [c]", "noisy"))
    refused = girm("run", "noisy.yaml", "--plugin", "noisy.py", "--workers", "1")
    assert refused.status == 2 and "unseeded" in refused.err and not Path("runs/main/lock.json").exists()


@pytest.mark.usefixtures("nothing_stays_registered")
def test_an_old_store_keeps_its_scaling_and_a_new_refusal_names_its_release(tmp_path, monkeypatch, girm):
    monkeypatch.chdir(tmp_path)
    with zipfile.ZipFile(Path(__file__).parents[1] / "released/format2.zip") as archive:
        archive.extractall()
    assert data_set(Store("half").lock().protocol.experiments[0]).scaling == "standard"
    header, first, *rest = Path("data.csv").read_text().splitlines()
    Path("data.csv").write_text("\n".join([header, first, *rest, f"x{first}"]))
    refused = girm("run", "--plugin", "method.py", "--runs", "half")
    assert refused.status == 2 and "`leave_out" in refused.err and "6d13053" in refused.err
