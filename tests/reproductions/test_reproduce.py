"""`girm reproduce`: the analytic recipe in full, and every other for a few steps."""

import json
import math
import os
import subprocess
import sys
from pathlib import Path

import pytest
from PIL import Image
from scipy import stats
from typer.testing import CliRunner

from girm.cli import app
from girm.reproductions import RECIPES, analytic
from girm.reproductions.cells import Cell, mean_with_interval
from girm.reproductions.compare import compare
from study import plan
from study.errors import InputError, RunError
from study.freeze import freeze
from study.protocol import resolve
from study.protocol.settings import Range
from study.search import run_unit
from study.store.contents import Contents
from study.store.folder import Store
from study.trainers.checkpoint import Checkpoint
from study.units import units
from study.workspace import Workspace
from tests.data.made_up import write_mnist
from tests.tiny_study import CPU

ROOT = Path(__file__).parents[2]


def test_mri_analytic_is_reproduced(tmp_path):
    command = [sys.executable, "-m", "girm", "reproduce", "MRI-analytic", "--json", "--device", "cpu"]
    environment = os.environ | {"PYTHONPATH": str(ROOT)}
    done = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
    outcome = json.loads(done.stdout)
    cells = {(cell["experiment"], cell["arm"], cell["quantity"]): cell for cell in outcome["cells"]}
    assert outcome["reproduced"] and sum(cell["verdict"] == "ok" for cell in cells.values()) >= 33
    assert cells["regression", "MRI-v1", "every start, w_i"]["values"] == pytest.approx([0.75] * 16, abs=0.02)
    # The theorem needs its condition.
    assert min(cells["three-environments", "MRI-v1 (ALM)", "‖w_s‖"]["values"]) > 0.02
    for number in (2, 6, 8):
        assert Image.open(tmp_path / f"reports/mri-analytic/figure-{number}.png").width > 800


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("unconstrained", (0.261768, 0.723307, 0.152698, 1.199043)),
        ("invariant", (0.75, 0, 0.4375, 0.4375)),
        ("positive", (2 / 3, 0.235702, 0.287868, 0.5)),
        ("negative", (2 / 3, -0.235702, 0.712132, 0.5)),
        ("relaxed", (2 / 3, 0.45, 0.241944, 0.646944)),
    ],
)
def test_the_closed_forms(name, expected):
    weights = analytic.OPTIMA[name]
    assert (*weights, analytic.risk(weights, 0.9), analytic.risk(weights, 0)) == pytest.approx(
        expected, abs=1e-6
    )


def shrunk(experiment):
    """Two steps on a few rows. Everything else is the recipe's."""
    few = {"steps": Range.of(2), "batch_size": Range.of(8)}
    size = {"samples": 200} if experiment.data.name == "shape_texture" else {}
    changes = {
        "replicates": 1,
        "trials": 1,
        "arms": [arm.model_copy(update={"search": arm.search | few}) for arm in experiment.arms],
        "data": experiment.data.model_copy(update={"options": experiment.data.options | size}),
        "evaluation": experiment.evaluation.model_copy(update={"max_samples": 8, "curve_samples": 4}),
    }
    return experiment.model_copy(update=changes)


@pytest.mark.parametrize(
    ("name", "judged", "figures"),
    [("irm-cmnist", 4, []), ("mri-shape-texture", 36, [3, 7]), ("mri-cmnist", 48, [4])],
)
def test_a_recipe_executes_and_misses_after_two_steps(tmp_path, monkeypatch, name, judged, figures):
    recipe, data, store = RECIPES[name], tmp_path / "data", Store(tmp_path / "runs")
    write_mnist(data / "MNIST", 900, 60)
    published, reduced = (
        resolve.load_protocol(recipe.protocol, form, data) for form in ("published", "reduced")
    )
    assert published.experiments[0].replicates == 10 and reduced.experiments[0].replicates == 3
    assert reduced.deviations and not published.deviations
    protocol = reduced.model_copy(update={"experiments": [shrunk(e) for e in reduced.experiments]})
    lock = freeze(store, protocol, data, CPU)
    outcome, _ = compare(recipe, Contents(store), tmp_path / "report")
    assert not outcome["reproduced"] and {cell["verdict"] for cell in outcome["cells"]} == {"unfinished"}

    site = Workspace(data, CPU, store)
    for unit in (unit for one in plan.replicates(protocol) for unit in units(one, lock.execution)):
        records = run_unit(site, unit, {run.id for run in unit.runs}, Checkpoint())
        assert {record.status for record in records} == {"done"}
        store.append(records)
    monkeypatch.setattr(resolve, "load_protocol", lambda *arguments: protocol)
    monkeypatch.setattr("study.scheduling.forkserver.start_forkserver", lambda: None)
    monkeypatch.setattr("study.scheduling.local.execute", lambda *arguments, **settings: None)
    where = ["--runs", store.root, "--reports", tmp_path / "report", "--data", data, "--device", "cpu"]
    result = CliRunner().invoke(app, ["reproduce", name, "--reduced", *map(str, where)])
    assert isinstance(result.exception, RunError) and "misses" in str(result.exception)
    assert "reduced form" in result.stdout and "MISS" in result.stdout
    outcome = json.loads((tmp_path / "report/reproduction.json").read_text())
    assert sum(cell["verdict"] in ("ok", "MISS") for cell in outcome["cells"]) == judged
    assert outcome["figures"] == [f"figure-{number}.png" for number in figures]


@pytest.mark.parametrize("name", ["mri-shape-texture", "mri-cmnist"])
def test_misses_are_followed_up_on_the_reduced_forms_first_seed(tmp_path, name):
    misses, reduced = (
        resolve.load_protocol(RECIPES[name].protocol, form, tmp_path) for form in ("misses", "reduced")
    )
    first = {one.experiment.name: one for one in plan.replicates(reduced) if one.index == 0}
    shared = [one for one in plan.replicates(misses) if one.experiment.name in first]
    assert shared
    for one in shared:
        assert one.key == first[one.experiment.name].key
        assert one.experiment.data == first[one.experiment.name].experiment.data


def test_the_list_and_the_refusals():
    listed = json.loads(CliRunner().invoke(app, ["reproduce", "--json"]).stdout)["recipes"]
    assert [one["name"] for one in listed] == [
        "mri-analytic",
        "irm-cmnist",
        "mri-shape-texture",
        "mri-cmnist",
    ]
    for words, message in (
        (["irm-cmnst"], "did you mean 'irm-cmnist'"),
        (["mri-analytic", "--reduced"], "no reduced"),
    ):
        error = CliRunner().invoke(app, ["reproduce", *words]).exception
        assert isinstance(error, InputError) and message in str(error)


def test_the_interval_is_students_and_a_diverged_seed_is_a_miss():
    values = [66.0, 69.5, 67.1]
    assert mean_with_interval(values)[1] == pytest.approx(
        tuple(stats.ttest_1samp(values, 0).confidence_interval())
    )
    for seeds, verdict in ((values, "ok"), ([*values, math.nan], "MISS"), ([63.8], "MISS"), ([63.9], "ok")):
        cell = Cell("e", "a", "q", 66.9, 3.0, seeds, *mean_with_interval(seeds))
        assert cell.verdict == verdict and json.dumps(cell.to_json(), allow_nan=False)
