"""`girm try`, and a study's models and predictions, on a user's own files."""

import io
import json
import shutil
import sys
from bdb import BdbQuit
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from safetensors.torch import load_file, save_file
from sklearn.metrics import accuracy_score, log_loss

from girm import InputError, RunError, Study
from study import plugins
from study.execution.freeze import freeze
from study.protocol.resolution.resolve import load_protocol
from study.protocol.schema import prefix
from study.registry import REGISTRIES
from study.replay.restore import restore_weights
from study.store.folder import Store
from tests.data.made_up import write_folders
from tests.execution.harness import files
from tests.tiny_study import BASE, CPU, work_through

PLUGIN = """
from sklearn.linear_model import LogisticRegression

from girm.extend import Method, estimator, register

register("logistic")(estimator(LogisticRegression()))


@register("stops")
class Stops(Method):
    def risk(self, step):
        breakpoint()
        return step.risks.mean(1)
"""
SITES = {"name": "table", "path": "t.csv", "train": ["a", "b"], "test": ["c"], "categorical": ["ward"]}
SMALL = {"trials": 1, "arms": ["erm"]}
EXPERIMENTS = {
    "classes": {
        "data": SITES | {"ignore": ["cost"]},
        "arms": ["erm", "vrex", "logistic"],
        "search": {
            "lr": {"log_uniform": [0.1, 1]}
        },  # so high that the last checkpoint is not always the best
        "evaluation": {"checkpoints": 4},
    },
    "costs": SMALL
    | {
        "data": SITES
        | {"label_column": "cost", "task": "regression", "ignore": ["label"], "scaling": "standard"},
        "network": {"depth": 0},
        "search": {"lr": 0.1, "steps": 60},
    },
    "photos": SMALL
    | {
        "data": {"name": "folders", "path": "pets", "train": ["home"], "test": ["zoo"], "size": 8},
        "network": {"name": "convnet", "channels": 2, "width": 4, "norm": "batch"},
        "search": {"steps": 2, "batch_size": 4},
    },
}


def write_protocol(folder, experiments):
    hypothesis = {"test": "paired", "arms": ["vrex"], "baseline": "erm", "strategy": "training-domain"}
    profile = {"seed": 5, "experiments": experiments}
    document = {"version": 1, "title": "t", "defaults": BASE, "profiles": {"p": profile}}
    document |= {"hypotheses": {"H": hypothesis}} if "classes" in experiments else {}
    (folder / "protocol.yaml").write_text(json.dumps(document))


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    """Read-only: the data, a plugin, the protocol and its finished store."""
    folder = tmp_path_factory.mktemp("home")
    rng = np.random.default_rng(0)
    age = rng.normal(60, 10, 450)
    ward = rng.choice(["east", "west"], 450)
    label = np.array(["low", "mid", "top"])[np.digitize(age + rng.normal(0, 4, 450), [55, 65])]
    columns = {"domain": rng.choice([*"abc"], 450), "age": age, "ward": ward, "label": label}
    pd.DataFrame(columns | {"cost": 1000 + 50 * age + 200 * (ward == "east")}).to_csv(
        folder / "t.csv", index=False
    )
    write_folders(folder / "pets", ["home", "zoo"], ["cat", "dog"], each=10)
    (folder / "mine.py").write_text(PLUGIN)
    write_protocol(folder, EXPERIMENTS)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(plugins, "_files", [])
        for registry in REGISTRIES:
            patch.setattr(registry, "_entries", dict(registry._entries))
        patch.chdir(folder)
        patch.setenv("GIRM_DATA", str(folder))
        plugins.load([folder / "mine.py"])
        store = Store(folder / "runs/p")
        freeze(store, load_protocol(folder / "protocol.yaml", "p", folder), folder, CPU)
        work_through(store, folder)
        yield folder
    torch.set_flush_denormal(False)  # as it was before `girm try`


@pytest.fixture
def study(home, tmp_path):
    return Study(shutil.copytree(home / "runs/p", tmp_path / "runs"), data=home)


def test_predictions_are_of_the_files_rows_and_give_the_selected_checkpoints_recorded_scores(study, home):
    table = pd.read_csv(home / "t.csv")
    tested = study.predictions("classes")
    assert (table.loc[tested["row"], ["domain", "label"]].to_numpy() == tested[["environment", "label"]]).all(
        axis=None
    )
    assert (tested["unseen"] == (tested["environment"] == "c")).all()
    assert set(tested["arm"]) == {"erm", "vrex", "logistic"} and tested["checkpoint"].notna().any()
    runs = study.runs("classes").set_index("run_id")
    for (run_id, environment), rows in tested.groupby(["run_id", "environment"]):
        at = prefix(rows["checkpoint"].fillna(0).iloc[0] or None)
        run = runs.loc[run_id]
        shares = rows[["probability/low", "probability/mid", "probability/top"]]
        assert len(rows) == run[f"size/test/{environment}"]
        accuracy = 100 * accuracy_score(rows["label"], rows["prediction"])
        assert accuracy == pytest.approx(run[f"{at}accuracy/test/{environment}"])
        assert log_loss(rows["label"], shares) == pytest.approx(run[f"{at}risk/test/{environment}"], rel=1e-4)


def test_a_model_gives_those_predictions_from_the_raw_columns_in_any_order(study, home):
    table = pd.read_csv(home / "t.csv")[["ward", "age"]]
    for run_id, rows in study.predictions("classes").groupby("run_id"):
        found = study.model(run_id).predict(table.loc[rows["row"]])
        pd.testing.assert_frame_equal(
            found, rows.set_index("row")[found.columns], check_names=False, atol=1e-5
        )


def test_a_model_is_a_module_whose_state_is_the_runs_weights(study, home):
    run_id = study.runs("classes")["run_id"].iloc[0]
    new = pd.DataFrame({"age": [40, 80], "ward": "east"})
    model = study.model(run_id, None)
    assert model.classes == ["low", "mid", "top"] and not model.training
    torch.testing.assert_close(
        dict(model.state_dict()), load_file(study.folder / f"weights/{run_id}.safetensors")
    )
    assert not torch.equal(model(new), study.model(run_id, 1)(new))
    assert torch.equal(model(new), study.model(run_id, 4)(new))
    model.double()(new).sum().backward()
    assert model.readout.bias.grad.tolist() == [2, 2, 2]


def test_a_regression_is_predicted_in_its_own_unit(study, home):
    tested = study.predictions("costs")
    assert tested["target"].tolist() == pytest.approx(
        pd.read_csv(home / "t.csv")["cost"][tested["row"]].tolist()
    )
    assert (tested["estimate"] - tested["target"]).abs().max() < 100  # of about 4,000
    found = study.model(tested["run_id"][0]).predict(pd.DataFrame({"age": [50], "ward": ["east"]}))
    assert found["estimate"][0] == pytest.approx(1000 + 50 * 50 + 200, abs=100)


def test_a_model_of_images_takes_their_files(study, home):
    tested = study.predictions("photos")
    paths = [next((home / "pets").glob("/".join(name.split("/")[-3:]))) for name in tested["row"]]
    assert [path.parent.name for path in paths] == tested["label"].tolist()
    found = study.model(tested["run_id"][0]).predict(paths)
    assert found["probability/dog"].tolist() == pytest.approx(tested["probability/dog"].tolist(), abs=1e-6)


def test_export_writes_them_for_every_kind_of_experiment(girm, study, tmp_path):
    command = ["export", "--runs", study.folder, "--table", "predictions", "--arm", "erm", "--replicate", 0]
    assert girm(*command, "--strategy", "s2", "--out", tmp_path / "p.parquet").status == 0
    written = pd.read_parquet(tmp_path / "p.parquet")
    printed = pd.read_csv(io.StringIO(girm(*command).out))
    pd.testing.assert_frame_equal(written, study.predictions(strategy="S2", arm="erm"))
    strategies = printed.groupby("experiment")["strategy"].first().to_dict()
    assert strategies == {"classes": "training-domain", "costs": "S2", "photos": "S2"}
    assert girm("export", "--runs", study.folder, "--arm", "erm").status == 2


def test_lost_weights_are_retrained_and_kept(study, home):
    kept = files(study.folder / "weights")
    expected = study.predictions("classes")
    shutil.rmtree(study.folder / "weights")
    pd.testing.assert_frame_equal(study.predictions("classes"), expected)
    again = files(study.folder / "weights")
    assert len(again) == 3 and again.items() <= kept.items()
    restore_weights(study.contents, home, CPU, always=True)
    assert files(study.folder / "weights") == kept


@pytest.mark.parametrize("change", [lambda w: {n: -t for n, t in w.items()}, lambda w: {"x": torch.ones(1)}])
def test_weights_that_are_not_the_records_are_refused(study, change):
    run_id = study.runs("costs")["run_id"][0]
    file = study.folder / f"weights/{run_id}.safetensors"
    save_file(change(load_file(file)), file)
    with pytest.raises(RunError, match=file.name):
        study.model(run_id)


def test_an_arm_whose_runs_are_pending_has_no_predictions(study):
    shutil.rmtree(study.folder / "shards")
    with pytest.raises(InputError, match="no model is selected for vrex in classes"):
        Study(study.folder).predictions("classes", arm="vrex")


def test_other_data_is_refused(study, home, tmp_path):
    table = pd.read_csv(home / "t.csv")
    table.assign(age=table["age"] + 1).to_csv(tmp_path / "t.csv", index=False)
    study.contents.store.note_protocol_file(Path(shutil.copy(home / "protocol.yaml", tmp_path)))
    with pytest.raises(RunError, match=r"t\.csv"):
        Study(study.folder).predictions("costs")


@pytest.mark.parametrize(
    ("call", "named"),
    [
        (lambda study, run: study.model("nothing"), "nothing"),
        (lambda study, run: study.model(run, 5), "1 to 4"),
        (lambda study, run: study.model(run, None)(pd.DataFrame({"age": [1]})), "ward"),
        (lambda study, run: study.predictions(arm="vex"), "'vrex'"),
        (lambda study, run: study.predictions(replicate=1), "0 to 0"),
        (lambda study, run: study.predictions("classes", strategy="best"), "training-domain"),
        (lambda study, run: study.predictions("classes", strategy="S3a", arm="logistic"), "S3a"),
    ],
)
def test_bad_input_is_named(study, call, named):
    with pytest.raises(InputError, match=named):
        call(study, study.runs("classes")["run_id"][0])


@pytest.mark.parametrize("arm", ["VREx", "logistic"])
def test_try_trains_the_studys_own_run_shows_no_test_score_and_writes_nothing(girm, study, home, arm):
    before = files(home)
    tried = girm("try", arm, "--trial", 1, "--plugin", "mine.py", "--json").json
    (run,) = study.runs("classes").query(f"arm == '{arm.lower()}' and trial == 1").to_dict("records")
    assert tried["scores"] == {
        environment: {
            shown: {
                m: pytest.approx(run[f"{m}/{split}/{environment}"], rel=1e-3) for m in ("risk", "accuracy")
            }
            for shown, split in (("training", "fit"), ("validation", "validation"))
        }
        for environment in "ab"
    }
    assert set(tried["curve"][-1]) == {"step", "risk", "accuracy", "penalty"}
    assert files(home) == before


def test_try_prints_the_loss_between_the_stops_at_a_breakpoint(girm, home, tmp_path, monkeypatch):
    write_protocol(tmp_path, {"e": {"arms": ["stops"]}})
    monkeypatch.setattr(sys, "breakpointhook", lambda: print("stop", sys._getframe(1).f_code.co_name))
    answer = girm("try", "stops", tmp_path / "protocol.yaml", "--set", "steps=3", "--set", "lr=1e-2")
    assert answer.status == 0 and "lr=0.01" in answer.out
    firsts = [line.split()[0] for line in answer.out.splitlines() if line]
    assert [word for word in firsts if word == "stop" or word.isdigit()] == [
        "stop",
        "1",
        "stop",
        "2",
        "stop",
        "3",
    ]
    assert "stop risk" in answer.out


def test_quitting_the_debugger_stops_the_command(girm, home, tmp_path, monkeypatch):
    def quit_():
        raise BdbQuit

    write_protocol(tmp_path, {"e": {"arms": ["stops"]}})
    monkeypatch.setattr(sys, "breakpointhook", quit_)
    answer = girm("try", "stops", tmp_path / "protocol.yaml")
    assert answer.status == 130
    assert "Traceback" not in answer.err and "BdbQuit" not in answer.err


@pytest.mark.parametrize(
    ("words", "status", "named"),
    [
        (["vex"], 2, "'vrex'"),
        (["vrex", "--experiment", "costs"], 2, "erm"),
        (["erm", "--trial", 3], 2, "0 to 2"),
        (["erm", "--set", "rate=1"], 2, "lr"),
        (["erm", "--set", "steps=1.5"], 2, "whole numbers"),
        (["erm", "--set", "lr=nan"], 2, "finite"),
        (["erm", "--set", "lr"], 2, "NAME=VALUE"),
        (["erm", "--set", "lr=1e30"], 1, "diverged"),
    ],
)
def test_try_names_what_is_wrong(girm, home, words, status, named):
    answer = girm("try", *words)
    assert answer.status == status and named in answer.err
