"""What the audit shows, and the bundle."""

import csv
import hashlib
import io
import json
import os
import shutil
import subprocess
import sys
import zipfile

import numpy as np
import pytest

from analysis.audit import recompute
from analysis.audit.chain import chains, named_hypothesis, runs_to_replay
from analysis.evidence.models import Results
from analysis.inference.concordance import concordance_test
from analysis.inference.paired import paired_test
from study.protocol.schema import Hypothesis
from study.store.contents import Contents
from study.store.shards import read_records
from tests import synthetic_store as synthetic
from tests.audit.conftest import HOSTILE, small
from tests.audit.forge import Case, edit_json, girm

# Runs the script where girm and its other libraries cannot be imported.
ALONE = """
import runpy, sys
class Refuser:
    def find_spec(name, *_):
        if name.split(".")[0] in ("girm", "study", "analysis", "pandas", "pyarrow", "torch", "statsmodels"):
            raise ModuleNotFoundError(name)
sys.meta_path.insert(0, Refuser)
runpy.run_path(sys.argv[1], run_name="__main__")
"""


def run_script(folder):
    command = [sys.executable, "-I", "-X", "utf8", "-c", ALONE, folder / "recompute.py"]
    return subprocess.run(command, capture_output=True, encoding="utf-8", cwd=folder.parent)


def unpacked(case, hypothesis, folder):
    assert case.audit(hypothesis, "--bundle", folder.with_suffix(".zip")).status == 0
    zipfile.ZipFile(folder.with_suffix(".zip")).extractall(folder)
    return folder


def worst(record, part):
    return min(value for name, value in record.metrics.items() if name.startswith(f"accuracy/{part}/"))


def test_a_brief_audit_has_the_verdict_and_every_check_but_no_run(honest):
    whole = honest.audit("H1", "--json").json
    text = honest.audit("H1", "--brief").out
    (entry,) = whole["hypotheses"]
    assert entry["verdict"] in text and all(check["name"] in text for check in whole["checks"])
    assert not any(one["baseline"]["run_id"] in text for one in entry["chain"])


def test_the_chain_leads_to_records_that_give_its_numbers(honest):
    (entry,) = honest.audit("H1", "--json").json["hypotheses"]
    text = honest.audit("H1").out
    records = honest.records()
    assert f"Two-sided p = {entry['p_two_sided']:.4g}" in text and "What the hashes cannot prove" in text
    assert [one["replicate"] for one in entry["chain"]] == list(range(7))
    for one in entry["chain"]:
        for run in (one["baseline"], *one["arms"]):
            held = {record.id: record for record in read_records(honest.store.root / "shards" / run["shard"])}
            rivals = [
                r for r in records if (r.kind, r.arm, r.replicate) == ("run", run["arm"], one["replicate"])
            ]
            assert worst(held[run["run_id"]], "test") == run["outcome"]
            assert worst(held[run["run_id"]], "validation") == max(worst(r, "validation") for r in rivals)
            assert run.get("difference", 0) == pytest.approx(run["outcome"] - one["baseline"]["outcome"])
            assert f"run {run['run_id']} in shards/{run['shard']}\n      {run['why']}" in text


@pytest.mark.parametrize(
    ("typed", "name"),
    [
        ("h1", "H1"),
        *((typed, "H1p") for typed in ("H1P", "H1'", "h1′", "H1’")),
        *((typed, "H1pp") for typed in ("h1pp", "H1''", "H1″", "H1′′", 'H1"', "H1”")),
        ("MINE", "mine"),
    ],
)
def test_names_of_hypotheses(typed, name):
    own = Hypothesis(name="mine", test="paired", strategy="S2", baseline="erm")
    assert named_hypothesis([synthetic.protocol(hypotheses=[*synthetic.HYPOTHESES, own])], typed) == name


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["H2"], "Expected one of: H1, H1pp"),
        (["--experiment", "plated"], "did you mean 'planted'?"),
        (["--bundle", "x.zip"], "Name it"),
        (["--replay", "-1"], "--replay"),
        (["--reports", "nowhere"], "has no results.json"),
        (["--runs", "nowhere"], "is not a run store"),
    ],
)
def test_bad_input(honest, arguments, message):
    ended = honest.audit(*arguments)
    assert (ended.status, ended.out) == (2, "") and message in ended.err


def test_replays_prefer_the_runs_that_a_verdict_turns_on(honest):
    contents, traced = (
        Contents(honest.store),
        chains(Results.model_validate(honest.results()), "H1", ["planted"]),
    )
    chosen = honest.results()["experiments"][0]["selections"]["S1"]
    first, every = ({one["run_id"] for arm in arms for one in chosen[arm]} for arms in (["A1", "A2"], chosen))
    order = runs_to_replay(contents, traced, ["planted"], 1000, seed=0)
    assert (set(order[:14]), set(order[:21]), len(set(order))) == (first, every, 56)
    assert order[:3] == runs_to_replay(contents, traced, ["planted"], 3, seed=0)
    assert order[:3] != runs_to_replay(contents, traced, ["planted"], 3, seed=1)


def test_audit_export_and_the_api_import_no_torch(honest):
    code = f"""
import sys, girm.cli
assert not {{"numpy", "pandas"}} & set(sys.modules)
runs = {str(honest.store.root)!r}
girm.Study(runs).verdicts()
girm.cli.app(["export", "--runs", runs], standalone_mode=False)
girm.cli.app(["audit", "--runs", runs, "--reports", {str(honest.reports)!r}], standalone_mode=False)
print("torch" in sys.modules)
"""
    environment = os.environ | {"GIRM_DATA": "nowhere", "PYTHONUTF8": "1"}
    ended = subprocess.run([sys.executable, "-c", code], capture_output=True, env=environment)
    assert ended.returncode == 0 and ended.stdout.endswith(b"False\n"), ended.stderr


def test_a_bundle_is_the_same_from_a_copy_and_lists_the_store(honest, paged, tmp_path):
    first, second = unpacked(honest, "H1", tmp_path / "first"), unpacked(paged, "h1", tmp_path / "second")
    assert first.with_suffix(".zip").read_bytes() == second.with_suffix(".zip").read_bytes()
    assert {member.date_time[0] for member in zipfile.ZipFile(first.with_suffix(".zip")).infolist()} == {1980}
    sums = {line.split()[1]: line.split()[0] for line in (first / "SHA256SUMS").read_text().splitlines()}
    assert sums == {
        path.relative_to(paged.store.root).as_posix(): hashlib.sha256(content).hexdigest()
        for path, content in paged.snapshot().items()
    }


def test_the_script_recomputes_the_p_value_and_notices_another(honest, tmp_path):
    folder = unpacked(honest, "H1", tmp_path / "bundle")
    entry = honest.results()["hypotheses"][0]
    ended = run_script(folder)
    assert ended.returncode == 0, ended.stderr
    assert entry["p_two_sided"] == pytest.approx(2 * 2 / 2**7)  # seven wins, and two mechanisms
    assert f"p_two_sided = {entry['p_two_sided']:.10g}" in ended.stdout
    edit_json(
        folder / "evidence.json", lambda e: e["experiments"][0]["chain"][0]["baselines"][0].update(outcome=99)
    )
    ended = run_script(folder)
    assert ended.returncode == 1 and "DIFFERS" in ended.stdout


def test_the_script_draws_the_same_sample_of_signs_beyond_twenty_replicates(tmp_path):
    case = Case(tmp_path)
    frozen = synthetic.protocol(small("many", replicates=23, trials=1), hypotheses=synthetic.HYPOTHESES[:1])
    synthetic.write_store(case.store.root, frozen, gains={"A2": 1.0})
    (entry,) = case.report_again().results()["hypotheses"]
    assert not entry["statistics"]["exact"] and 0.001 < entry["p_two_sided"] < 0.9
    ended = run_script(unpacked(case, "H1", tmp_path / "bundle"))
    assert ended.returncode == 0 and ended.stdout.count("agrees") == 1


@pytest.mark.parametrize("replicates", [3, 9, 12, 21, 40])
def test_the_script_agrees_with_the_tests_on_tied_scores(replicates):
    def run(outcome):
        return {"outcome": outcome, "splits": []}

    rng = np.random.default_rng(replicates)
    for shift in (-0.1, 0.1):
        left, right = 68 + rng.integers(-3, 4, (2, replicates, 4)) / 10
        differences = left + shift - right
        chain = [
            {"replicate": r, "arms": [*map(run, row)], "baselines": [run(0.0)]}
            for r, row in enumerate(differences)
        ]
        found = recompute.paired({"chain": chain, "scope": "seeds"}, {})
        assert found == paired_test(differences, max_t=False).p_two_sided
        assert recompute.concordance(left, right) == pytest.approx(concordance_test(left, right).p_two_sided)


def test_no_bundle_is_written_of_a_faulty_store_or_into_a_store(case):
    assert case.audit("H1", "--bundle", case.store.root / "shards" / "b.parquet").status == 2
    case.store.shard_paths()[0].unlink()
    assert case.audit("H1", "--bundle", case.root / "b.zip").status == 1
    assert not (case.root / "b.zip").exists()


@pytest.mark.parametrize(("narrowed", "names"), [([], HOSTILE), (["--experiment", "=1+1"], ["=1+1"])])
def test_hostile_names_are_shown_as_they_are(hostile, narrowed, names):
    ended = hostile.audit("H1″", *narrowed)
    assert ended.status == 0
    assert [line for line in ended.out.splitlines() if line.startswith("H1")] == [
        f"H1″ in {n}" for n in names
    ]


def test_hostile_names_in_a_bundle_of_a_concordance(hostile, tmp_path):
    folder = unpacked(hostile, "H1''", tmp_path / "bundle")
    assert not any(
        name in member for name in HOSTILE for member in zipfile.ZipFile(f"{folder}.zip").namelist()
    )
    assert [e["experiment"] for e in json.loads((folder / "evidence.json").read_text())["experiments"]] == [
        *HOSTILE
    ]
    for table in ("runs.csv", "adaptations.csv"):
        rows = csv.DictReader(io.StringIO((folder / table).read_text()))
        assert {row["experiment"] for row in rows} == {"<script>", "'=1+1", "a_b%#", "../.."}
    ended = run_script(folder)
    assert ended.returncode == 0 and ended.stdout.count("agrees") == 4
    assert all(f"H1pp in {name}: " in ended.stdout for name in HOSTILE)


def test_the_default_report_is_that_of_the_stores_profile(honest, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(honest.reports, "reports/synthetic")
    assert girm("audit", "--runs", honest.store.root).status == 0


@pytest.mark.parametrize("forged", [False, True])
def test_results_without_the_later_conclusions_are_still_compared(case, forged):
    def as_before(results):
        del results["rankings"], results["questions"][0]["answer"]
        if forged:
            results["hypotheses"][0]["estimate"] += 1

    edit_json(case.reports / "results.json", as_before)
    content = (case.reports / "results.json").read_bytes()
    (case.reports / "manifest.json").write_text(
        json.dumps({"results.json": hashlib.sha256(content).hexdigest()})
    )
    faults = case.audit("--json").json["faults"]
    assert ["estimate" in fault for fault in faults] == ([True] if forged else [])
