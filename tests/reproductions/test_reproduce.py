"""`girm reproduce`: every recipe for a few steps, and the analytic one to its optima."""

import json
import math

import pytest
from PIL import Image
from scipy import stats

from girm.reproductions import RECIPES, analytic
from girm.reproductions.cells import Cell, mean_with_interval
from girm.reproductions.compare import compare
from study.execution.freeze import freeze
from study.execution.search import run_unit
from study.execution.units import units
from study.execution.workspace import Workspace
from study.protocol import plan
from study.protocol.resolution import resolve
from study.protocol.settings import Range
from study.store.contents import Contents
from study.store.folder import Store
from study.trainers.resume import ResumeState
from tests.data.made_up import write_mnist
from tests.tiny_study import CPU


@pytest.mark.slow
def test_mri_analytic_is_reproduced(girm, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    answer = girm("reproduce", "MRI-analytic", "--json", "--device", "cpu")
    assert answer.status == 0, answer.err
    outcome = answer.json
    cells = {(cell["experiment"], cell["arm"], cell["quantity"]): cell for cell in outcome["cells"]}
    assert outcome["reproduced"] and sum(cell["verdict"] == "ok" for cell in cells.values()) >= 33
    assert cells["regression", "MRI-v1", "every start, w_i"]["values"] == pytest.approx([0.75] * 16, abs=0.02)
    # The theorem needs its condition.
    assert min(cells["three-environments", "MRI-v1 (ALM)", "‖w_s‖"]["values"]) > 0.02
    for number in (2, 6, 8):
        assert Image.open(tmp_path / f"reports/mri-analytic/figure-{number}.png").width > 800


def train(store, protocol, data):
    """The search alone, in this process."""
    workspace = Workspace(data, CPU, store)
    for unit in (unit for one in plan.replicates(protocol) for unit in units(one, store.lock().execution)):
        records = run_unit(workspace, unit, {run.id for run in unit.runs}, ResumeState())
        assert {record.status for record in records} == {"done"}
        store.append(records)


def test_erm_and_mri_reach_the_analytic_optima_and_untrained_arms_miss_theirs(tmp_path, monkeypatch):
    def brief(experiment):
        whole = ("erm", "MRI-v1 (ALM)") if experiment.name == "regression" else ()
        arms = [
            arm
            if arm.name in whole
            else arm.model_copy(update={"search": arm.search | {"steps": Range.of(2)}})
            for arm in experiment.arms
        ]
        evaluation = experiment.evaluation.model_copy(update={"curve_points": 2})
        return experiment.model_copy(update={"trials": 2, "arms": arms, "evaluation": evaluation})

    recipe = RECIPES["mri-analytic"]
    store = Store(tmp_path / "runs")
    protocol = resolve.load_protocol(recipe.protocol, "published", tmp_path)
    protocol = protocol.model_copy(update={"experiments": [brief(e) for e in protocol.experiments]})
    freeze(store, protocol, tmp_path, CPU)
    train(store, protocol, tmp_path)
    monkeypatch.setattr("matplotlib.figure.Figure.savefig", lambda *_, **__: None)  # the slow test renders
    outcome, _ = compare(recipe, Contents(store), tmp_path)
    cells = {(cell["experiment"], cell["arm"], cell["quantity"]): cell for cell in outcome["cells"]}
    for arm, optimum in (("erm", (0.261768, 0.723307)), ("MRI-v1 (ALM)", (0.75, 0))):
        for weight, value in zip(("w_i", "w_s"), optimum, strict=True):
            cell = cells["regression", arm, f"every start, {weight}"]
            assert cell["verdict"] == "ok" and cell["values"] == pytest.approx([value] * 2, abs=0.02)
    assert cells["four-environments", "MRI-v1 (ALM)", "‖w_s‖"]["verdict"] == "MISS"
    assert not outcome["reproduced"] and outcome["figures"] == [f"figure-{n}.png" for n in (2, 6, 8)]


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
def test_a_recipe_executes_and_misses_after_two_steps(girm, tmp_path, monkeypatch, name, judged, figures):
    recipe = RECIPES[name]
    data = tmp_path / "data"
    store = Store(tmp_path / "runs")
    write_mnist(data / "MNIST", 900, 60)
    published, reduced = (
        resolve.load_protocol(recipe.protocol, form, data) for form in ("published", "reduced")
    )
    assert published.experiments[0].replicates == 10 and reduced.experiments[0].replicates == 3
    assert reduced.deviations and not published.deviations
    protocol = reduced.model_copy(update={"experiments": [shrunk(e) for e in reduced.experiments]})
    freeze(store, protocol, data, CPU)
    outcome, _ = compare(recipe, Contents(store), tmp_path / "report")
    assert not outcome["reproduced"] and {cell["verdict"] for cell in outcome["cells"]} == {"unfinished"}

    train(store, protocol, data)
    monkeypatch.setattr("study.run.run", lambda *arguments, **settings: None)
    where = ["--runs", store.root, "--reports", tmp_path / "report", "--data", data, "--device", "cpu"]
    answer = girm("reproduce", name, "--reduced", *where)
    outcome = json.loads((tmp_path / "report/reproduction.json").read_text())
    assert (answer.status, outcome["form"], outcome["finished"]) == (1, "reduced", True)
    assert outcome["misses"] > 0 and "MISS" in answer.out and str(outcome["misses"]) in answer.err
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


@pytest.mark.slow
@pytest.mark.parametrize(("name", "judged"), [("mri-shape-texture", 36), ("mri-cmnist", 48)])
def test_one_seed_has_every_cell_at_the_published_settings(tmp_path, name, judged):
    recipe = RECIPES[name]
    store = Store(tmp_path / "runs")
    write_mnist(tmp_path / "MNIST", 900, 60)
    one, published = (resolve.load_protocol(recipe.protocol, f, tmp_path) for f in ("one-seed", "published"))
    for part in one.experiments:
        whole = published.experiment(part.name.partition(".")[0])
        assert (part.data, part.network) == (whole.data, whole.network) and part.arms[0] in whole.arms
    protocol = one.model_copy(update={"experiments": [shrunk(e) for e in one.experiments]})
    freeze(store, protocol, tmp_path, CPU)
    train(store, protocol, tmp_path)
    outcome, _ = compare(recipe, Contents(store), tmp_path)
    cells = {(c["experiment"].partition(".")[0], c["arm"], c["quantity"]) for c in outcome["cells"]}
    assert outcome["finished"] and len(cells) == len(outcome["cells"]) == judged


def test_the_list_and_the_refusals(girm):
    listed = girm("reproduce", "--json").json["recipes"]
    assert [one["name"] for one in listed] == [
        "mri-analytic",
        "irm-cmnist",
        "mri-shape-texture",
        "mri-cmnist",
        "linear-unit-tests",
    ]
    for words, message in (
        (["irm-cmnst"], "'irm-cmnist'"),
        (["mri-analytic", "--reduced"], "reduced"),
        (["irm-cmnist", "--one-seed"], "mri-cmnist"),
        (["mri-cmnist", "--one-seed", "--reduced"], "--reduced"),
    ):
        answer = girm("reproduce", *words)
        assert answer.status == 2 and message in answer.err


def test_the_interval_is_students_and_a_diverged_seed_is_a_miss():
    values = [66.0, 69.5, 67.1]
    assert mean_with_interval(values)[1] == pytest.approx(
        tuple(stats.ttest_1samp(values, 0).confidence_interval())
    )
    for seeds, verdict in ((values, "ok"), ([*values, math.nan], "MISS"), ([63.8], "MISS"), ([63.9], "ok")):
        cell = Cell("e", "a", "q", 66.9, 3.0, seeds, *mean_with_interval(seeds))
        assert cell.verdict == verdict and json.dumps(cell.to_json(), allow_nan=False)
