import json
import os
import tarfile
from pathlib import Path

import numpy as np
import pytest
from scipy import stats
from typer.testing import CliRunner

from analysis.importers.domainbed import budget_warnings, reading_warnings, tabulate, write_tables
from analysis.importers.score_table import read_scores
from analysis.importers.scores import Layout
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


def add_run(sweep, steps, algorithm="ERM", trial=0, draw=0, test=(0,), done=True, dataset="Toy"):
    """`steps` holds (in, out) accuracies by environment, for each step."""
    folder = sweep / f"run{len(list(sweep.iterdir()))}"
    folder.mkdir()
    args = {
        "dataset": dataset,
        "algorithm": algorithm,
        "trial_seed": trial,
        "hparams_seed": draw,
        "test_envs": test,
    }
    with (folder / "results.jsonl").open("w") as file:
        for step, parts in enumerate(steps):
            record = {"args": args, "step": step}
            for name, accuracies in zip(("in", "out"), parts, strict=True):
                record |= {f"env{env}_{name}_acc": value for env, value in enumerate(accuracies)}
            print(json.dumps(record), file=file)
    if done:
        (folder / "done").write_text("done")
    return folder


def means(sweep, **options):
    return {cell.selection: round(cell.mean, 6) for cell in tabulate(read_sweep(sweep, **options))}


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
    assert "64.2 ± 0.8" in printed.stdout and "share only their splits" in printed.stderr


def test_ties_go_to_the_earliest_step_and_the_highest_seed_and_nan_ranks_last(tmp_path):
    same, nan = (0.5, 0.5), (float("nan"),) * 2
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


def test_unfinished_runs_are_named_and_can_be_left_out(tmp_path):
    add_run(tmp_path, [((0.1, 0), (0.5, 0.5))])
    killed = add_run(tmp_path, [((0.7, 0), (0.9, 0.9))], draw=1, done=False)
    with (killed / "results.jsonl").open("a") as file:
        file.write('{"args": {"alg')
    (tmp_path / "silent").mkdir()
    (tmp_path / "silent" / "out.txt").touch()
    assert (means(tmp_path)["oracle"], means(tmp_path, skip_unfinished=True)["oracle"]) == (70, 10)
    printed = girm("import", "domainbed", tmp_path, "--out", tmp_path / "tables").stderr
    assert "unfinished run run1" in printed and "unfinished run silent" in printed


def test_written_tables_feed_girm_test(tmp_path):
    for trial in range(8):
        add_run(tmp_path, [((0.5 + trial / 100, 0), (0, 0))], trial=trial, dataset="../x")
        if trial != 3:
            add_run(tmp_path, [((0.6 + trial / 100, 0), (0, 0))], "=1+1", trial, dataset="../x")
    tables, warnings = write_tables(tabulate(read_sweep(tmp_path)), tmp_path / "tables")
    assert {table.parent for table in tables} == {tmp_path / "tables"}
    assert warnings[0].endswith(": 3")
    assert read_scores(tables[0], Layout()).arms == ("'=1+1", "ERM")
    result = json.loads(girm("test", tables[0], "--baseline", "ERM", "--json").stdout)
    assert (result["replicates"], result["best_mean"]) == (7, pytest.approx(10))


def test_unequal_searches_get_a_warning(tmp_path):
    for algorithm, draw in [("ERM", 0), ("IRM", 0), ("IRM", 1)]:
        add_run(tmp_path, [((0, 0), (0, 0))], algorithm, draw=draw)
    assert "from 1 to 2" in budget_warnings(read_sweep(tmp_path))[0]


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
    cells = tabulate(read_sweep(sweep, **options))
    return {cell.environment: round(cell.mean, 6) for cell in cells if cell.selection == selection}


def rewrite(source, folder, change=lambda record: None):
    """Append the source's records to the folder's, after `change` has edited each."""
    folder.mkdir(exist_ok=True)
    with (folder / "results.jsonl").open("a") as file:
        for record in map(json.loads, (SWEEPS / source / "results.jsonl").read_text().splitlines()):
            change(record)
            print(json.dumps(record), file=file)


@pytest.mark.parametrize(
    ("name", "expected", "warning"),
    [
        ("fork-keys", {"env0": 60, "env1": 65, "env2": 70, "average": 65}, "unfinished"),
        ("tuned-by-hand", {"env0": 70}, "differ in lr"),
        ("two-test-environments", {"env2": 64, "env3": 52, "average": 58}, "held out together"),
    ],
)
def test_sweeps_as_forks_and_people_leave_them(tmp_path, name, expected, warning):
    assert row(SWEEPS / name) == expected
    result = json.loads(girm("import", "domainbed", SWEEPS / name, "--out", tmp_path, "--json").stdout)
    assert warning in "".join(result["warnings"])


@pytest.mark.parametrize("order", [("lr_small", "lr_large"), ("lr_large", "lr_small")])
def test_a_second_configuration_in_one_file_is_a_second_run_and_a_restart_is_not(tmp_path, order):
    for name in (*order, order[0]):
        rewrite(f"tuned-by-hand/{name}", tmp_path)
    assert (len(read_sweep(tmp_path).runs), row(tmp_path)) == (2, {"env0": 70})


def test_a_setting_that_changes_during_a_run_does_not_split_it(tmp_path):
    rewrite("tuned-by-hand/lr_small", tmp_path, lambda record: record["hparams"].update(lr=record["step"]))
    assert len(read_sweep(tmp_path).runs) == 1


def test_a_fork_may_tune_an_argument_and_have_no_hyperparameter_seed(tmp_path):
    for name in ("lr_small", "lr_large"):

        def change(record, name=name):
            record["args"] |= {**record.pop("hparams"), "output_dir": name, "test_envs": 0}
            del record["args"]["hparams_seed"], record["env0_out_acc"]

        rewrite(f"tuned-by-hand/{name}", tmp_path / name, change)
    assert read_sweep(tmp_path).tuned == {("Toy", "ERM"): ["lr"]}
    assert (row(tmp_path), row(tmp_path, "oracle")) == ({"env0": 70}, {})


def test_runs_that_differ_in_their_seed_alone_are_never_a_search(tmp_path):
    for seed, name in enumerate(("lr_small", "lr_large")):

        def change(record, seed=seed):
            record["args"]["seed"], record["hparams"] = seed, {}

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
    assert "[[0, 2]]" in reading_warnings(read_sweep(tmp_path))[0]
