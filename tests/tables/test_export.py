import csv
import io
import json
import shlex
import subprocess
import sys

import pandas as pd
import pytest

from analysis.tables.export import as_csv
from analysis.tables.tidy import tables
from girm import run as run_study
from study.protocol.settings import Range
from tests import synthetic_store as synthetic
from tests.audit.conftest import HOSTILE, small
from tests.audit.forge import Case, girm


def exported(case, *arguments):
    ended = girm("export", "--runs", case.store.root, *arguments)
    assert ended.status == 0
    return list(csv.DictReader(io.StringIO(ended.out)))


def test_a_row_a_run_sorted_and_exact(honest):
    rows = exported(honest)
    runs = {record.id: record for record in honest.records() if record.kind == "run"}
    assert [*rows[0]][:7] == [
        "run_id",
        "experiment",
        "replicate",
        "trial",
        "arm",
        "status",
        "worst_case_error",
    ]
    order = sorted(runs.values(), key=lambda run: (run.experiment, run.replicate, run.trial, run.arm))
    assert [row["run_id"] for row in rows] == [run.id for run in order]
    for row, run in zip(rows, order, strict=True):
        values = run.metrics | run.hyperparameters | {"seconds": run.seconds}
        assert {name: row[name] for name in values} == {name: repr(value) for name, value in values.items()}


def test_hostile_names_stay_text_in_csv_and_exact_in_parquet(hostile, tmp_path):
    assert {row["experiment"] for row in exported(hostile)} == {"<script>", "'=1+1", "a_b%#", "../.."}
    assert {row["experiment"] for row in exported(hostile, "--experiment", "A_B%#")} == {"a_b%#"}
    assert exported(hostile, "--out", tmp_path / "runs.parquet") == []
    assert set(pd.read_parquet(tmp_path / "runs.parquet")["experiment"]) == set(HOSTILE)


def test_only_text_that_begins_like_a_formula_is_marked():
    table = pd.DataFrame({"@a": ["+1", "-x", " =A1", "A1+A2", "a\n=b", None], "b": [-1.5] * 6})
    header, *rows = csv.reader(io.StringIO(as_csv(table).decode()))
    assert header == ["'@a", "b"]
    assert rows == [[text, "-1.5"] for text in ("'+1", "'-x", "' =A1", "A1+A2", "a\n=b", "")]


def test_diverged_failed_and_pending_runs_and_mixed_hyperparameters(tmp_path):
    changes = {"A1": synthetic.diverged, "A2": synthetic.failed, "A3-in": lambda record: None}
    search = {"batch_size": Range.of({"choice": [64, "full"]}), "status": Range.of(3)}
    experiment = small("a", replicates=1, trials=6)
    experiment = experiment.model_copy(
        update={"network": experiment.network.model_copy(update={"search": search})}
    )
    case = Case(tmp_path)
    synthetic.write_store(
        case.store.root,
        synthetic.protocol(experiment),
        edit=lambda r: changes.get(r.arm, lambda same: same)(r),
    )
    rows = exported(case)
    by_arm = {row["arm"]: (row["status"], row["worst_case_error"], row["message"]) for row in rows}
    assert (by_arm["A1"], by_arm["A2"]) == (("diverged", "", ""), ("failed", "", "out of memory"))
    assert {(row["batch_size"], row["hyperparameter/status"]) for row in rows} == {("64", "3"), ("full", "3")}
    assert "6 pending runs" in girm("export", "--runs", case.store.root, "--out", tmp_path / "a.parquet").err
    assert len(pd.read_parquet(tmp_path / "a.parquet")) == len(rows) == 18


@pytest.mark.parametrize("table", tables())
def test_a_store_without_records_gives_each_table_its_header(tmp_path, table):
    case = Case(tmp_path)
    case.store.freeze(synthetic.lock(synthetic.protocol(small("a", replicates=1))), 0)
    ended = girm("export", "--runs", case.store.root, "--table", table.upper())
    header, *rows = ended.out.splitlines()
    assert "experiment" in header.split(",") and len(rows) == (3 if table == "verdicts" else 0)


def test_a_closed_pipe_is_quiet(honest):
    command = [sys.executable, "-m", "girm", "export", "--runs", honest.store.root, "--table", "metrics"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        assert process.stdout.readline().startswith(b"run_id,")
        process.stdout.close()
        assert (process.stderr.read(), process.wait()) == (b"", 0)


def test_tensorboard_reads_the_events_and_no_name_leaves_the_folder(hostile, tmp_path):
    events = pytest.importorskip("tensorboard.backend.event_processing.event_accumulator")
    from tensorboard.plugins.hparams.metadata import parse_session_start_info_plugin_data

    folder = tmp_path / "a" / "b" / "board"
    exported(hostile, "--format", "tensorboard", "--out", folder)
    exported(hostile, "--format", "tensorboard", "--out", folder, "--experiment", "../..")
    files = [path for path in tmp_path.rglob("[!.]*") if path.is_file()]
    assert len(files) == 4 * 3 * 4 and all(path.parents[3] == folder for path in files)
    run = hostile.record(kind="run", experiment="../..", arm="A2")
    read = events.EventAccumulator(str(next(folder.glob(f"*/*/*{run.id}")))).Reload()
    assert [(point.step, point.value) for point in read.Scalars("curve/accuracy")] == [
        *zip(run.curve["step"], run.curve["accuracy"], strict=True)
    ]
    assert read.Scalars("final/worst_case_error")[0].value == pytest.approx(run.metrics["worst_case_error"])
    (content,) = read.PluginTagToContent("hparams").values()
    drawn = parse_session_start_info_plugin_data(content).hparams
    assert (drawn["lr"].number_value, drawn["experiment"].string_value) == (
        run.hyperparameters["lr"],
        "../..",
    )


def test_tensorboard_gets_the_scores_of_a_script_which_has_no_steps(tmp_path):
    events = pytest.importorskip("tensorboard.backend.event_processing.event_accumulator")
    (tmp_path / "train.py").write_text("""print('{"val": 1, "test": 0.25}')""")
    script = {
        "command": shlex.join([sys.executable, "train.py", "{arm}", "{seed}"]),
        "sources": ["train.py"],
        "select": {"maximise": "val"},
        "outcome": {"maximise": "test"},
    }
    experiment = {"script": script, "arms": ["erm"], "replicates": 1, "trials": 1}
    document = {"version": 1, "title": "t", "profiles": {"p": {"seed": 1, "experiments": {"e": experiment}}}}
    (tmp_path / "protocol.yaml").write_text(json.dumps(document))
    study = run_study(tmp_path / "protocol.yaml", runs=tmp_path / "runs", workers=1, report=False)
    assert (
        girm("export", "--runs", study.folder, "--format", "tensorboard", "--out", tmp_path / "b").status == 0
    )
    (folder,) = tmp_path.glob("b/e/erm/*")
    assert events.EventAccumulator(str(folder)).Reload().Scalars("final/reported/test")[0].value == 0.25


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--table", "curve"], "did you mean 'curves'?"),
        (["--format", "xlsx"], "Expected one of: csv"),
        (["--format", "parquet"], "needs --out"),
        (["--out", "runs/lock.json"], "inside the store"),
        (["--out", "reports"], "not a regular file"),
        (["--out", "reports/index.html/runs.csv"], "not a folder"),
        (["--format", "tensorboard", "--out", "reports/index.html"], "not a folder"),
    ],
)
def test_bad_input(honest, monkeypatch, arguments, message):
    monkeypatch.chdir(honest.root)
    ended = girm("export", "--runs", "runs", *arguments)
    assert (ended.status, ended.out) == (2, "") and message in ended.err
