import json
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import girm
from study.store.shards import read_records
from tests import synthetic_store as synthetic

MANUAL = (Path(__file__).parents[2] / "docs" / "python.md").read_text(encoding="utf-8")
PLACE = ["run_id", "experiment", "replicate", "trial", "arm"]


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    def edit(record):
        lost = (record.kind, record.experiment, record.replicate, record.arm) == ("run", "b", 0, "A2")
        return synthetic.diverged(record) if lost else record

    arms = [synthetic.arm("erm", "erm", "baseline"), synthetic.arm("A1"), synthetic.arm("A2")]
    experiments = [synthetic.experiment("a", 10, 2, arms=arms), synthetic.experiment("b", 2, 2, arms=arms)]
    root = tmp_path_factory.mktemp("api") / "runs" / "quick"
    return synthetic.write_store(root, synthetic.protocol(*experiments), edit=edit)


@pytest.fixture(scope="module")
def study(store):
    return girm.Study(store.root)


@pytest.fixture(scope="module")
def records(store):
    return [record for path in store.shard_paths() for record in read_records(path)]


def test_the_manuals_examples_run(store, monkeypatch, capsys):
    monkeypatch.chdir(store.root.parents[1])
    names = {}
    for example in re.findall(r"```python\n(.*?)```", MANUAL, re.DOTALL):
        exec(example, names)
    assert names["study"].folder == Path("runs/quick") and "supported" in capsys.readouterr().out
    assert json.loads(Path("reports/quick/results.json").read_bytes())["profile"] == "synthetic"


def test_the_reference_has_every_public_name_and_column(study):
    assert all(getattr(girm, name).__doc__ for name in dir(girm))
    for table in ("metrics", "selections", "adaptations", "probes", "curves", "verdicts"):
        listed = re.findall(r"`(\w+)`", re.search(r"Columns: ([^.]+)", getattr(study, table).__doc__)[1])
        columns = [name for name in getattr(study, table)().columns if not name.startswith("outcome/")]
        assert columns == (listed if table == "verdicts" else PLACE + listed)


def test_long_metrics_hold_every_value_once(study, records):
    table = study.metrics()
    parts = table[["metric", "part", "penalty_of", "environment"]].to_numpy().tolist()
    names = ["/".join(filter(pd.notna, row)) for row in parts]
    expected = [(r.id, name, value) for r in records if r.kind == "run" for name, value in r.metrics.items()]
    assert sorted(zip(table["run_id"], names, table["value"], strict=True)) == sorted(expected)


def test_selections_are_the_runs_that_were_probed(study, records):
    table = study.selections()
    errors = study.runs().set_index("run_id")["worst_case_error"]
    chosen = table.dropna(subset="run_id")
    probed = [r for r in records if r.kind == "probe"]
    expected = {(record.subject, strategy) for record in probed for strategy in record.details["strategies"]}
    assert set(zip(chosen["run_id"], chosen["strategy"], strict=True)) == expected
    assert np.allclose(chosen["worst_case_accuracy"], 100 - errors[chosen["run_id"]])
    assert table.loc[table["run_id"].isna(), "worst_case_accuracy"].tolist() == [synthetic.CONSTANT] * 4
    assert set(table.loc[table["oracle"], "strategy"]) == {"S1"}


def test_adaptations_probes_and_curves_equal_the_records(study, records):
    sda, probe, run = (
        next(r for r in records if (r.kind, r.status) == (k, "done")) for k in ("sda", "probe", "run")
    )
    adapted = study.adaptations().set_index(["kind", "run_id", "mechanism", "environment"]).sort_index()
    row = adapted.loc[("sda", sda.subject, sda.mechanism, "reversed")]
    assert row["unseen"] and row["accuracy_after"] == sda.metrics["accuracy/after/reversed"]
    probes = study.probes().query("run_id == @probe.subject")
    parts = probes[["measure", "method", "target", "depth"]].to_numpy().tolist()
    names = ["/".join(filter(pd.notna, row)) for row in parts]
    assert dict(zip(names, probes["value"], strict=True)) == probe.metrics
    curve = study.curves(run.experiment).query("run_id == @run.id")
    for name, values in run.curve.items():
        np.testing.assert_array_equal(curve[name], np.array(values, dtype=float))


def test_the_paired_test_on_the_selections_gives_the_studys_verdict(study):
    selected = study.selections("a").query("strategy == 'S3a'")
    verdict = study.verdicts("a").set_index("hypothesis").loc["H1p"]
    scores = selected.pivot(index="replicate", columns="arm", values="outcome")
    finding = girm.paired_test(scores, "erm", alpha=verdict["alpha"])
    assert (finding.verdict, finding.p_two_sided) == (verdict["verdict"], verdict["p_two_sided"])
    assert finding.interval == pytest.approx((verdict["lower"], verdict["upper"]))
    assert study.verdicts("b")["p_two_sided"].isna().all()


def test_a_wrong_folder_or_experiment(study, tmp_path):
    with pytest.raises(girm.InputError, match="not a run store"):
        girm.Study(tmp_path)
    with pytest.raises(girm.InputError, match="Expected one of: a, b"):
        study.runs("c")
