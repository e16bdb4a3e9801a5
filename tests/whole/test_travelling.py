"""`girm pack` and `girm run --archive`, for a machine that has no network and keeps nothing."""

import io
import json
import os
import platform
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest
from PIL import Image

from benchmarks.throughput import stand_in_digits
from girm import packing
from study.execution.base import Scheduler
from study.store.folder import Store
from tests.execution.harness import ROOT, RUNS, TINY, command, edited, records

DIGITS = (
    TINY.read_text().partition("    data:\n")[2].partition("profiles:")[0],
    "      name: colored_mnist\n",
)


@pytest.fixture(autouse=True)
def in_its_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def one_wheel(monkeypatch):
    with zipfile.ZipFile(wheel := io.BytesIO(), "w") as files:
        files.writestr("carried.py", "import os, girm; print(girm.__file__, os.environ['GIRM_DATA'])")
        files.writestr("pytest.py", "PACKED = 1")  # hides an installed package
    monkeypatch.setattr(packing, "wheels", lambda target: {"wheels/carried.whl": wheel.getvalue()})


def packed(*arguments):
    environment = os.environ | {"GIRM_CACHE": "there"}
    command = [sys.executable, "girm.pyz", *arguments]
    return subprocess.run(command, capture_output=True, text=True, env=environment)


def test_a_pack_brings_girm_its_wheels_and_the_profiles_data(girm, one_wheel, tmp_path):
    edited(Path("protocol.yaml"), DIGITS)
    stand_in_digits(Path("data")).joinpath("private.csv").write_text("not the profile's")
    assert girm("pack", "--data", "data").status == 0
    ours = {path.name: path.read_bytes() for path in Path("data/MNIST").iterdir()}
    shutil.rmtree("data")

    source, data = map(Path, packed("-m", "carried").stdout.split())
    assert source.is_relative_to(tmp_path / "there")
    assert {path.name: path.read_bytes() for path in data.rglob("*") if path.is_file()} == ours
    assert packed("register").returncode == 0 and Store("runs/tiny").exists()


def test_of_a_manifests_folder_only_the_listed_images_are_packed(girm, one_wheel):
    listed = [f"{site}/{i}.png" for site in "abc" for i in range(20)]
    for shade, name in enumerate([*listed, "a/private.png"]):
        Path("data", name).parent.mkdir(parents=True, exist_ok=True)
        Image.new("RGB", (8, 8), (shade, 0, 0)).save(Path("data", name))
    rows = [f"{name},{i % 2},{name[0]}" for i, name in enumerate(listed)]
    Path("data/list.csv").write_text("\n".join(["path,label,domain", *rows]))
    edited(
        Path("protocol.yaml"),
        (DIGITS[0], "      {name: manifest, path: list.csv, train: [a, b], test: [c], size: 8}\n"),
    )
    assert girm("pack", "--data", "data").status == 0
    with zipfile.ZipFile("girm.pyz") as pack:
        names = {name.removeprefix("data/") for name in pack.namelist() if name.startswith("data/")}
    assert names == {"list.csv", *listed}


@pytest.mark.parametrize(
    ("given", "needed"),
    [(["--python", "3.99"], "--python 3."), (["--machine", "z80"], f"--machine {platform.machine()}")],
)
def test_a_pack_for_another_machine_says_how_to_pack_again(girm, one_wheel, given, needed):
    assert girm("pack", TINY, *given).status == 0
    refused = packed("plan")
    assert refused.returncode == 1 and needed in refused.stderr and "Traceback" not in refused.stderr


def test_a_package_that_is_missing_or_too_old_is_named(girm, one_wheel, monkeypatch):
    monkeypatch.setattr(packing, "EXPECTED", {"torch", "numpy", "absent"})
    monkeypatch.setattr(packing, "_floors", lambda: {"torch": "2.9", "numpy": "10.0", "absent": "1"})
    assert girm("pack", TINY).status == 0
    assert "lacks numpy>=10.0, absent>=1." in packed("plan").stderr


def test_in_a_checkout_the_checkouts_girm_runs_with_the_packs_wheels(girm, one_wheel, tmp_path):
    assert girm("pack", TINY).status == 0
    for name in ("girm", "study", "analysis"):
        Path(name).symlink_to(ROOT / name)
    Path("ask.py").write_text("import girm, pytest; print(girm.__file__, pytest.PACKED)")
    assert packed("-m", "ask").stdout.split() == [str(tmp_path / "girm/__init__.py"), "1"]


def test_no_pack_is_written_without_its_data_or_over_a_users_file(girm, one_wheel):
    refused = girm("pack", edited(Path("protocol.yaml"), DIGITS), "--data", "nowhere")
    assert refused.status == 2 and "train-images" in refused.err and not Path("girm.pyz").exists()
    Path("girm.pyz").write_text("mine")
    assert girm("pack", TINY).status == 2 and Path("girm.pyz").read_text() == "mine"


def test_a_store_that_travels_between_bare_machines_ends_as_an_unbroken_one(girm, tmp_path):
    def run(machine, *arguments):
        return girm(*command(tmp_path / machine / "runs", "--workers", 1, "--json", *arguments)).json

    run("unbroken")
    run("first", "--shard", "1/2", "--archive", "store.zip")
    # One follow-up is left to do, on a machine that lacks the weights which it needs.
    followup = next(record for record in records(Path("first/runs")).values() if record.kind == "followup")
    with zipfile.ZipFile("store.zip") as archive:
        kept = {name: archive.read(name) for name in archive.namelist() if followup.unit not in name}
        assert len(kept) == len(archive.namelist()) - 1
    with zipfile.ZipFile("store.zip", "w") as archive:
        for name, content in kept.items():
            archive.writestr(name, content)

    assert run("second", "--archive", "store.zip")["done"] == RUNS
    shards = set(Path("first/runs/shards").iterdir())
    assert all(
        path.read_bytes() == Path("second", *path.parts[1:]).read_bytes()
        for path in shards
        if followup.unit not in path.name
    )
    assert girm("merge", "store.zip", "--into", "home", "--json").json["finished"]
    assert records(Path("home")) == records(Path("unbroken/runs"))
    assert girm("audit", "--runs", "home", "--reports", "second/report", "--replay", 1, "--json").json["ok"]


def test_the_archive_is_written_when_the_command_fails(girm, tmp_path, monkeypatch):
    execute = Scheduler.execute

    def interrupted(*arguments):
        execute(*arguments)
        raise KeyboardInterrupt

    monkeypatch.setattr(Scheduler, "execute", interrupted)
    protocol = edited(Path("protocol.yaml"), ("replicates: 3", "replicates: 1"))
    assert girm(*command(tmp_path / "runs", "--workers", 1, "--archive", "a.zip", protocol=protocol)).status
    assert girm("merge", "a.zip", "--into", "home", "--json").json["done"] == RUNS / 3


@pytest.mark.parametrize("kind", ["text", "another zip", "with a note", "cut short", "another study's"])
def test_a_file_that_is_not_this_stores_archive_is_refused_and_kept(girm, tmp_path, kind):
    other = edited(Path("other.yaml"), ("seed: 7", "seed: 8"))
    girm(
        *command(tmp_path / "other", "--max-minutes", 0, "--workers", 1, "--archive", "a.zip", protocol=other)
    )
    assert girm("register", TINY, "--runs", "runs").status == 0
    path = Path("a.zip")
    assert json.loads(zipfile.Path(path, "lock.json").read_bytes())["protocol"]["seed"] == 8
    if kind in ("text", "cut short"):
        path.write_bytes(b"mine" if kind == "text" else path.read_bytes()[:-30])
    elif kind != "another study's":
        with zipfile.ZipFile(path, "w" if kind == "another zip" else "a") as archive:
            archive.writestr("thoughts.txt", "mine")
    before = path.read_bytes()
    refused = girm(*command(tmp_path / "runs", "--archive", path))
    assert refused.status == 2 and "a.zip" in refused.err and path.read_bytes() == before
