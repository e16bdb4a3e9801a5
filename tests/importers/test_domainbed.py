import json
import os
import random
import tarfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from typer.testing import CliRunner

from analysis.importers.domainbed import summarise, tabulate
from analysis.importers.sweeps import read_sweep
from girm.cli import app
from study.errors import InputError

# DomainBed's own table for its sample sweep: C, L, S, V and the average.
PUBLISHED = {
    "training-domain": ["98.0 ± 0.2", "64.2 ± 0.8", "74.1 ± 0.4", "77.1 ± 0.2", "78.3"],
    "leave-one-out": ["96.9 ± 1.0", "64.4 ± 0.9", "70.5 ± 0.5", "76.7 ± 0.1", "77.1"],
    "oracle": ["96.9 ± 1.0", "65.9 ± 0.5", "71.6 ± 1.3", "76.9 ± 0.3", "77.8"],
}


def girm(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)


def add_run(
    sweep,
    steps,
    algorithm="ERM",
    trial=0,
    draw=0,
    test=(0,),
    done=True,
    dataset="Toy",
    hparams=None,
    given=None,
    **more,
):
    """`steps` holds (in, out) accuracies by environment, for each step."""
    folder = sweep / f"run{len(list(sweep.iterdir()))}"
    folder.mkdir()
    args = {
        "dataset": dataset,
        "algorithm": algorithm,
        "trial_seed": trial,
        "hparams_seed": draw,
        "test_envs": test,
        "hparams": given and json.dumps(given),
        **more,
    }
    with (folder / "results.jsonl").open("w") as file:
        for step, parts in enumerate(steps):
            record = {"args": args, "step": step, "hparams": (hparams or {}) | (given or {})}
            for name, accuracies in zip(("in", "out"), parts, strict=True):
                record |= {f"env{env}_{name}_acc": value for env, value in enumerate(accuracies)}
            print(json.dumps(record), file=file)
    if done:
        (folder / "done").write_text("done")
    return folder


def cells_of(sweep, **options):
    return summarise(tabulate(read_sweep(sweep, **options))[0])


def means(sweep, **options):
    return {cell.selection: round(cell.mean, 6) for cell in cells_of(sweep, **options)}


def flat(accuracy, environments=2):
    return [((accuracy,) * environments,) * 2]


def test_the_sample_sweep_gives_domainbeds_table(tmp_path):
    archive = Path(os.environ.get("GIRM_DATA", "")) / "domainbed_sweep.tar.gz"
    if not archive.is_file():
        pytest.skip("needs domainbed_sweep.tar.gz in $GIRM_DATA")
    with tarfile.open(archive) as tar:
        tar.extractall(tmp_path / "sweep", filter="data")
    command = ("import", "domainbed", tmp_path / "sweep", "--out", tmp_path / "tables")
    result = json.loads(girm(*command, "--json").stdout)
    assert (result["runs"], result["unfinished"], len(result["tables"])) == (40, [], 15)
    for selection, row in PUBLISHED.items():
        cells = [cell for cell in result["cells"] if cell["selection"] == selection]
        assert [cell["environment"] for cell in cells] == [*"CLSV", "average"]
        for cell, expected in zip(cells, row, strict=True):
            assert f"{cell['mean']:.1f} ± {cell['domainbed_error']:.1f}".startswith(expected)
            interval = stats.ttest_1samp(cell["scores"], 0).confidence_interval()
            assert cell["interval"] == pytest.approx(np.clip(interval, 0, 100))
    printed = girm(*command)
    assert "64.2 ± 0.8" in printed.stdout and not printed.stderr


def test_ties_go_to_the_earliest_step_and_the_highest_seed_and_nan_ranks_last(tmp_path):
    same = (0.5, 0.5)
    nan = (float("nan"),) * 2
    add_run(tmp_path, [((0.1, 0), same), ((0.2, 0), same)], draw=0)
    add_run(tmp_path, [((0.3, 0), same), ((0.4, 0), same)], draw=1)
    add_run(tmp_path, [((0.9, 0), nan)], draw=2)
    assert means(tmp_path) == {"training-domain": 30, "oracle": 40}


def test_leave_one_out_needs_every_pair_at_the_step(tmp_path):
    out = (0, 0, 0)
    add_run(tmp_path, [((accuracy, 0, 0), out) for accuracy in (0.1, 0.2, 0.3)])
    add_run(tmp_path, [((0, accuracy, 0), out) for accuracy in (0.5, 0.6, 1.0)], test=(0, 1))
    assert "leave-one-out" not in means(tmp_path)
    add_run(tmp_path, [((0, 0, 0.5), out)] * 2, test=(0, 2))
    assert means(tmp_path)["leave-one-out"] == 20


def test_unfinished_runs_stop_the_import_until_they_are_counted_or_left_out(tmp_path):
    add_run(tmp_path, [((0.1, 0), (0.5, 0.5))])
    killed = add_run(tmp_path, [((0.7, 0), (0.9, 0.9))], draw=1, done=False)
    with (killed / "results.jsonl").open("a") as file:
        file.write('{"args": {"alg')
    (tmp_path / "silent").mkdir()
    (tmp_path / "silent" / "out.txt").touch()
    with pytest.raises(InputError, match=r"2 of 3 .*--skip-unfinished"):
        read_sweep(tmp_path)
    assert [means(tmp_path, skip_unfinished=skip)["oracle"] for skip in (False, True)] == [70, 10]
    printed = girm("import", "domainbed", tmp_path, "--out", tmp_path / "tables", "--skip-unfinished").stderr
    assert "run1" in printed and "silent" in printed


def test_a_gap_stops_the_import_and_then_stays_in_the_table(tmp_path):
    for trial in range(8):
        add_run(tmp_path, flat(0.5 + trial / 100), trial=trial, dataset="../x")
        if trial != 3:
            add_run(tmp_path, flat(0.6 + trial / 100), "=1+1", trial, dataset="../x")
    command = ("import", "domainbed", tmp_path, "--out", tmp_path / "tables", "--json")
    with pytest.raises(InputError, match=r"trial seed 3.*--allow-gaps"):
        girm(*command)
    assert not (tmp_path / "tables").exists()
    tables = [*map(Path, json.loads(girm(*command, "--allow-gaps").stdout)["tables"])]
    assert {table.parent for table in tables} == {tmp_path / "tables"}
    lines = tables[0].read_text().splitlines()
    assert (lines[0], lines[4]) == ("trial_seed,'=1+1,ERM", "3,,53.0")
    result = json.loads(girm("test", tables[0], "--baseline", "ERM", "--drop-incomplete", "--json").stdout)
    assert (result["replicates"], result["best_mean"]) == (7, pytest.approx(10))


@pytest.mark.parametrize(("draws", "accuracy"), [(2, 0.5), (1, float("nan"))])
def test_a_smaller_search_or_a_lost_score_is_a_gap(tmp_path, draws, accuracy):
    add_run(tmp_path, flat(0.5))
    for draw in range(draws):
        add_run(tmp_path, flat(accuracy), "IRM", draw=draw)
    with pytest.raises(InputError, match="--allow-gaps"):
        means(tmp_path)


def ordinary_sweep(folder, seed, spoil=lambda algorithm, trial, run: None):
    """Drawn as DomainBed draws. Returns each trial's training-domain score, selected by a plain loop."""
    rng = random.Random(seed)
    best = {}
    draws = rng.choice([[0], [0, 1], [1], [1, 2]])
    given = rng.choice([None, {"resnet18": True}])
    own = {"ERM": {}, "ARM": {"batch_size": 8}, "DANN": {"lambda": 1.0}, "Fishr": {"lambda": 1000.0}}
    for algorithm, trial, draw in ((a, t, d) for a in own for t in range(3) for d in draws):
        hparams = {"lr": 5e-5, "dropout": 0.0, "batch_size": 32, "resnet18": False} | own[algorithm]
        if draw:
            hparams |= {"lr": rng.random(), "dropout": rng.choice([0.0, 0.1])}
        test = rng.random()
        validation = rng.random()
        run = {"hparams": hparams, "given": given, "holdout_fraction": 0.2, "output_dir": f"{rng.random()}"}
        spoil(algorithm, trial, run)
        add_run(folder, [((test, 0), (0, validation))], algorithm, trial, draw, **run)
        best[algorithm, trial] = max(best.get((algorithm, trial), ()), (validation, 100 * test))
    return {key: test for key, (_, test) in best.items()}


@pytest.mark.parametrize("seed", range(12))
def test_an_ordinary_sweep_needs_no_option(tmp_path, seed):
    expected = ordinary_sweep(tmp_path, seed)
    table = tabulate(read_sweep(tmp_path))[0]["Toy", "training-domain", "env0"]
    assert table.unstack().to_dict() == expected


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("trials", [(0, 1, 2), (1,)], ids=["between algorithms", "within one"])
@pytest.mark.parametrize(
    ("name", "change"),
    [
        ("holdout_fraction", lambda run: run.update(holdout_fraction=0.1)),
        ("batch_size", lambda run: run.update(given=(run["given"] or {}) | {"batch_size": 4})),
        ("resnet18", lambda run: run.update(given=None, hparams=run["hparams"] | {"resnet18": "wide"})),
    ],
)
def test_a_fixed_setting_that_differs_stops_the_import(tmp_path, seed, trials, name, change):
    ordinary_sweep(tmp_path, seed, lambda a, trial, run: a == "ERM" and trial in trials and change(run))
    with pytest.raises(InputError, match=f"Give --split-by {name} for"):
        read_sweep(tmp_path)
    read_sweep(tmp_path, tuned=[name])


def test_variants_get_columns_of_their_own(tmp_path):
    for algorithm, small, accuracy in [("ERM", True, 0.7), ("ERM", False, 0.8), ("CORAL", True, 0.74)]:
        add_run(tmp_path, flat(accuracy), algorithm, given={"resnet18": small})
    found = {cell.algorithm: cell.mean for cell in cells_of(tmp_path, split_by=["resnet18"])}
    assert found == {"CORAL:resnet18=True": 74, "ERM:resnet18=False": 80, "ERM:resnet18=True": 70}


def test_a_partial_average_is_marked_and_does_not_outlive_its_import(tmp_path):
    (sweep := tmp_path / "sweep").mkdir()
    command = ("import", "domainbed", sweep, "--out", out := tmp_path / "out")
    for env in (0, 3):
        add_run(sweep, flat(env / 4, 4), test=(env,), dataset="PACS")
    assert "C, P" in girm(*command).stderr
    assert pd.read_csv(out / "PACS_oracle_average-of-A+S.csv")["ERM"].item() == 37.5
    for env in (1, 2):
        add_run(sweep, flat(env / 4, 4), test=(env,), dataset="PACS")
    (out / "PACS_oracle_mine.csv").touch()
    girm(*command)
    left = {path.stem.removeprefix("PACS_oracle_") for path in out.glob("*oracle*")}
    assert left == {*"ACPS", "average", "mine"}


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"step": 0,', '"step" 0', "line 1: not JSON"),
        ('"step": 1', '"epoch": 1', "line 2: not a DomainBed record; it lacks 'step'"),
        ("0.25", "25", r"outside \[0, 1\]"),
        ("0.25", "null", "not a DomainBed record"),
        ("env0_in_acc", "env0_in_loss", "it lacks 'env0_in_acc'"),
        ("[0]", "[[0], [1]]", "lists several runs"),
        ("[0]", "[5]", "not among its 2 environments"),
        ('"hparams_seed": 1', '"hparams_seed": 0', "are the same run"),
    ],
)
def test_a_damaged_sweep_is_refused(tmp_path, old, new, message):
    for draw in range(2):
        results = add_run(tmp_path, [((0.25, 0), (0, 0))] * 2, draw=draw) / "results.jsonl"
    results.write_text(results.read_text().replace(old, new))
    with pytest.raises(InputError, match=message):
        read_sweep(tmp_path)


def test_a_folder_without_runs_is_refused(tmp_path):
    with pytest.raises(InputError, match=r"results\.jsonl"):
        read_sweep(tmp_path)


SWEEPS = Path(__file__).parent / "sweeps"


def row(sweep, selection="training-domain", **options):
    cells = cells_of(sweep, **options)
    return {cell.environment: round(cell.mean, 6) for cell in cells if cell.selection == selection}


def rewrite(source, folder, change=lambda record: None):
    """Append the source's records to the folder's, after `change` has edited each."""
    folder.mkdir(exist_ok=True)
    (folder / "done").touch()
    with (folder / "results.jsonl").open("a") as file:
        for record in map(json.loads, (SWEEPS / source / "results.jsonl").read_text().splitlines()):
            change(record)
            print(json.dumps(record), file=file)


@pytest.mark.parametrize(
    ("name", "options", "expected"),
    [
        ("fork-keys", ["--count-unfinished"], {"env0": 60, "env1": 65, "env2": 70, "average": 65}),
        ("tuned-by-hand", ["--tuned", "lr"], {"env0": 70}),
        (
            "two-test-environments",
            [],
            {"env2 of env2+env3": 64, "env3 of env2+env3": 52, "average of env2+env3": 58},
        ),
    ],
)
def test_sweeps_as_forks_and_people_leave_them(tmp_path, name, options, expected):
    command = ("import", "domainbed", SWEEPS / name, "--out", tmp_path, "--json")
    if options:
        with pytest.raises(InputError, match=options[0]):
            girm(*command)
    cells = json.loads(girm(*command, *options).stdout)["cells"]
    found = {cell["environment"]: cell["mean"] for cell in cells if cell["selection"] == "training-domain"}
    assert found == pytest.approx(expected)


@pytest.mark.parametrize("order", [("lr_small", "lr_large"), ("lr_large", "lr_small")])
def test_a_second_configuration_in_one_file_is_a_second_run_and_a_restart_is_not(tmp_path, order):
    for name in (*order, order[0]):
        rewrite(f"tuned-by-hand/{name}", tmp_path)
    assert (len(read_sweep(tmp_path, tuned=["lr"]).runs), row(tmp_path, tuned=["lr"])) == (2, {"env0": 70})


def test_a_setting_that_changes_during_a_run_does_not_split_it(tmp_path):
    rewrite("tuned-by-hand/lr_small", tmp_path, lambda record: record["hparams"].update(lr=record["step"]))
    assert len(read_sweep(tmp_path).runs) == 1


def test_a_fork_may_tune_an_argument_and_have_no_hyperparameter_seed(tmp_path):
    for name in ("lr_small", "lr_large"):

        def change(record, name=name):
            record["args"] |= {**record.pop("hparams"), "output_dir": name, "test_envs": 0}
            del record["args"]["hparams_seed"], record["env0_out_acc"]

        rewrite(f"tuned-by-hand/{name}", tmp_path / name, change)
    assert (row(tmp_path, tuned=["lr"]), row(tmp_path, "oracle", tuned=["lr"])) == ({"env0": 70}, {})


def test_runs_that_differ_in_their_seed_alone_are_never_a_search(tmp_path):
    for seed, name in enumerate(("lr_small", "lr_large")):

        def change(record, seed=seed):
            record["args"]["seed"] = seed
            record["hparams"] = {}

        rewrite(f"tuned-by-hand/{name}", tmp_path, change)
    with pytest.raises(InputError, match="--trial-key seed"):
        read_sweep(tmp_path)
    assert row(tmp_path, trial_key="seed") == {"env0": 65}


def test_overlapping_test_environments_keep_their_own_columns(tmp_path):
    add_run(tmp_path, [((0.1, 0.2, 0), (0, 0, 0))], test=(0, 1))
    add_run(tmp_path, [((0.3, 0, 0.4), (0, 0, 0))], test=(0, 2))
    assert list(row(tmp_path).values()) == [10, 20, 30, 40, 25]
    add_run(tmp_path, [((0, 0.5, 0), (0, 0, 0))], test=(1,))
    assert row(tmp_path) == {"env1": 50}
    assert "[[0, 2]]" in "".join(tabulate(read_sweep(tmp_path))[1])
