"""The packaged protocol through the command line."""

import json
import os
from dataclasses import replace
from pathlib import Path

import pytest
import torch

from benchmarks import throughput
from girm.reproductions import RECIPES
from study.data import DATA_SETS
from study.errors import InputError
from study.execution.stacking import stacking_for, workloads
from study.execution.workspace import Workspace
from study.methods import METHODS
from study.networks import NETWORKS
from study.protocol.resolution.resolve import load_protocol
from study.store.folder import Store
from study.store.lock import Stacking
from tests.tiny_study import CPU, search, tiny_protocol

ROOT = Path(__file__).parent.parent.parent


@pytest.fixture
def ask(girm, tmp_path, monkeypatch):
    """What a command prints with --json, in an empty folder and without data."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("GIRM_DATA", str(tmp_path / "no-data"))

    def call(*arguments):
        answer = girm(*arguments, "--json")
        assert answer.status == 0, answer.err
        return answer.json

    yield call
    torch.set_flush_denormal(False)  # as it was before --estimate


def test_smoke_runs_from_protocol_to_an_audited_report(ask, tmp_path):
    planned = ask("plan", "--profile", "smoke", "--estimate")
    assert planned["missing_data"] == [] and planned["estimate"]["seconds"] > 0
    assert ask("run", "--profile", "smoke")["report"] == "reports/smoke/index.html"
    status = ask("status", "--runs", "runs/smoke")
    assert (status["done"], status["pending"], status["finished"]) == (planned["runs"], 0, True)
    results = json.loads((tmp_path / "reports/smoke/results.json").read_text())
    assert [row["hypothesis"] for row in results["hypotheses"]] == ["H1", "H1p", "H1pp"]
    assert ask("audit", "--runs", "runs/smoke", "--reports", "reports/smoke")["ok"]
    power = ask("plan", "--power", "runs/smoke", "--effect", 60)["power"]
    assert [(row["hypothesis"], row["family"]) for row in power] == [("H1", 5), ("H1p", 5)]
    assert all(row["replicates_needed"] >= row["fewest_replicates"] for row in power)


@pytest.mark.slow
def test_the_full_profile_validates_without_data_and_covers_every_component(ask, tmp_path):
    planned = ask("plan", "--profile", "full")
    experiments = planned["experiments"]
    assert planned["runs"] == sum(e["replicates"] * e["trials"] * len(e["arms"]) for e in experiments)
    assert any("MNIST" in name for name in planned["missing_data"])
    own = {"folders", "manifest", "npz", "table", "test_pictures"}
    # The MRI paper's components belong to the recipes of `girm reproduce`.
    recipes = [
        e for r in RECIPES.values() for e in load_protocol(r.protocol, "published", tmp_path).experiments
    ]
    own |= {e.data.name for e in recipes}
    assert {e["data"] for e in experiments} >= set(DATA_SETS.names()) - own
    networks = {e.network.name for e in recipes} | {"timm"}  # a model of the user's choice
    assert {e["network"] for e in experiments} >= set(NETWORKS.names()) - networks
    controls = {"tied-oracle", "erm-pooled", "erm-reset"}
    methods = {arm.method for e in recipes for arm in e.arms} | controls
    assert {arm for e in experiments for arm in e["arms"]} >= set(METHODS.names()) - methods
    for test in planned["tests"]:  # H1″ has an experiment to itself
        applies = (test["hypothesis"] == "H1pp") == (test["experiment"] == "teacher-adapters")
        assert bool(test["arms"]) == (test["warning"] is None) == applies
    h1 = planned["tests"][0]
    assert h1["smallest_p"] == 2 * h1["arms"] / 2**20


@pytest.mark.parametrize("profile", ["quick", "pilot", "gpu", "images"])
def test_the_other_profiles_validate_and_have_seeds_of_their_own(tmp_path, profile):
    protocol = load_protocol(ROOT / "protocol.yaml", profile, tmp_path)
    assert (
        protocol.deviations and protocol.seed != load_protocol(ROOT / "protocol.yaml", "smoke", tmp_path).seed
    )


def test_the_rehearsal_has_the_arms_and_stages_of_the_gpu_profile(tmp_path):
    def design(path, profile):
        protocol = load_protocol(path, profile, tmp_path)
        experiments = {
            e.name: (e.stage_names, [(a.name, a.role, a.training) for a in e.arms if not a.family])
            for e in protocol.experiments
        }
        return [h.model_dump(exclude={"arms"}) for h in protocol.hypotheses], experiments

    assert design(ROOT / "benchmarks/gpu_short.yaml", "gpu-short") == design(ROOT / "protocol.yaml", "gpu")


@pytest.mark.parametrize(
    ("arms", "depth"),
    [(["A3-all", "A3-1x1"], 2), (["A2", "A2@last"], 1), (["A2", "A2@1-2"], {"choice": [2, 3]})],
)
def test_mechanisms_that_coincide_are_refused(tmp_path, arms, depth):
    with pytest.raises(InputError, match=f"'{arms[1]}' coincides with '{arms[0]}'"):
        tiny_protocol(tmp_path, arms=["erm", *arms], network={"depth": depth})


def test_the_stacking_follows_the_device_the_shape_and_the_length(tmp_path):
    def chosen(device, plugged=False, **changes):
        protocol = tiny_protocol(tmp_path, **changes)
        (workload,) = workloads(protocol, protocol.experiments[0], tmp_path).values()
        return stacking_for(replace(workload, plugged=plugged), device)

    wide = {"network": {"width": 512}, "search": {"batch_size": 256}}
    conv = {"data": {"name": "test_pictures"}, "network": {"name": "convnet"}}
    long = wide | {"search": {"batch_size": 256, "steps": 5000}}
    assert chosen("cpu") == Stacking(stack_size=16, fused=True)
    assert chosen("cpu", **wide) == chosen("cpu", **long) == chosen("cpu", **conv) == Stacking(fused=True)
    assert chosen("cpu", plugged=True, **wide) == Stacking(fused=True)
    assert chosen("cpu", plugged=True, **long) == Stacking(compile=True, fused=True)
    assert chosen("cuda", **wide).stack_size > 16 and chosen("cuda", **conv) == Stacking(graph=True)


def test_the_benchmark_reports_its_figures(tmp_path):
    protocol = tiny_protocol(tmp_path, arms=["erm", "A2"])
    protocol = protocol.model_copy(
        update={"experiments": [protocol.experiments[0].model_copy(update={"name": "teacher"})]}
    )
    row = throughput.compare(protocol, tmp_path, CPU, Store(tmp_path / "runs"), peak=1e11)
    assert row["speedup"] == row["baseline_seconds"]["steady"] / row["seconds"]["steady"]
    assert row["seconds"]["whole_job"] > row["seconds"]["steady"] and "2 of 6" in row["baseline_sample"]
    assert row["gflops"] > 0 and row["peak_memory_mib"] > 0


def test_on_real_colored_mnist_erm_follows_the_colour_and_irm_and_the_oracle_do_not(tmp_path):
    data = Path(os.environ.get("GIRM_DATA", ""))
    if not (data / "MNIST").is_dir():
        pytest.skip("needs the MNIST files under $GIRM_DATA")
    changes = {
        "data": {"name": "colored_mnist"},
        "network": {"width": 32},
        "trials": 1,
        "arms": ["erm", "oracle", "irmv1"],
        "search": {
            "steps": 500,
            "batch_size": 1024,
            "lr": 0.002,
            "weight_decay": 0.001,
            "penalty_weight": 1e5,
            "warmup_fraction": 0.5,
        },
    }
    _, _, records = search(
        tmp_path, tiny_protocol(tmp_path, **changes), site=Workspace(data, CPU, Store(tmp_path / "runs"))
    )
    reversed_colours = {
        record.arm: record.metrics["accuracy/test/test1 (0.1)"] for record in records.values()
    }
    assert reversed_colours["erm"] < 30 and reversed_colours["oracle"] > 68 and reversed_colours["irmv1"] > 55
