"""A study with no mechanism has nothing of the paper's, unless it names it."""

import json
import re
from pathlib import Path

import pytest

from study.errors import InputError
from study.protocol import plan
from study.protocol.resolution.resolve import load_protocol
from study.protocol.schema import Protocol
from study.store.folder import Store
from study.store.shards import read_records

PAPER = re.compile(
    "adaptation|probe|penalties|penalty_samples|guard_points|quantile|_ratio|margin_tau|min_mechanisms"
    r"|sda|joint|S3|A1|cka|decode|penalty/|\"mechanism\"|family"
)
EXPERIMENT = {
    "replicates": 2,
    "trials": 4,
    "data": {"name": "teacher_anticausal", "samples": 200, "features": 6},
    "network": {"name": "mlp", "width": 8, "depth": 1},
    "search": {"lr": {"log_uniform": [3e-3, 1e-1]}, "batch_size": 16, "steps": 12},
    "arms": ["erm", "vrex"],
}


def write(folder, hypothesis=None, profiles=None, defaults=None, **entry):
    document = {
        "version": 1,
        "title": "A study",
        "hypotheses": {"H": {"baseline": "erm"} | (hypothesis or {})},
        "defaults": EXPERIMENT | (defaults or {}),
        "profiles": {"main": {"seed": 1, "experiments": {"e": entry}}} | (profiles or {}),
    }
    path = Path(folder) / "protocol.yaml"
    path.write_text(json.dumps(document, indent=1))
    return path


def load(folder, **changes):
    return load_protocol(write(folder, **changes), "main", folder)


def run(girm, folder, **changes):
    """Runs and audits the study. Returns its results and its records."""
    places = ["--runs", folder / "runs", "--reports", folder / "reports"]
    answer = girm("run", write(folder, **changes), "--profile", "main", "--workers", 1, *places, "--json")
    assert answer.status == 0, answer.err
    audit = girm("audit", *places, "--json")
    assert audit.json["ok"], audit.json["faults"]
    results = json.loads((folder / "reports/results.json").read_bytes())
    return results, [record for path in Store(folder / "runs").shard_paths() for record in read_records(path)]


def test_its_lock_and_its_records_have_none_of_the_papers_words(tmp_path, girm):
    _, records = run(girm, tmp_path)
    assert {record.kind for record in records} == {"run", "followup"}
    assert not PAPER.findall(json.dumps([[r.metrics, r.details, r.curve, list(r.blocks)] for r in records]))
    lock = json.loads((tmp_path / "runs/lock.json").read_bytes())
    assert not PAPER.findall(json.dumps([lock[key] for key in ("protocol", "defaults", "options")]))
    assert Store(tmp_path / "runs").lock().protocol.hash() == lock["protocol_hash"]


def test_named_stages_run_and_s3_selects(tmp_path, girm):
    changes = {"stages": ["probe"], "probes": {"samples": 12, "folds": 2}, "hypothesis": {"strategy": "S3a"}}
    results, records = run(girm, tmp_path, **changes)
    assert [entry["strategy"] for entry in results["hypotheses"]] == ["S3a"]
    assert {record.kind for record in records} == {"run", "followup", "probe"}
    for record in records:
        if record.kind == "run":
            assert {"penalty", "cka", "decode"} <= {name.split("/")[0] for name in record.metrics}
    assert any("S3a" in record.details["strategies"] for record in records if record.kind == "probe")


def test_a_named_stage_takes_no_test_rows_away(tmp_path):
    (experiment,) = load(tmp_path, stages=["penalty", "probe"]).experiments
    assert experiment.stage_names == ["penalty", "probe"]
    assert (experiment.evaluation.unseen_rows, experiment.evaluation.adaptation_rows) == ("all", 0)


def test_a_dump_keeps_every_setting_that_is_used_or_changed(tmp_path):
    protocol = load(tmp_path, stages=["probe"], defaults={"adaptation": {"steps": 7}})
    dumped = protocol.model_dump(mode="json")
    assert dumped["experiments"][0]["adaptation"]["steps"] == 7 and "probes" in dumped["experiments"][0]
    again = Protocol.model_validate(dumped)
    assert again == protocol
    assert plan.replicates(again)[0].followup_id == plan.replicates(protocol)[0].followup_id


@pytest.mark.parametrize(
    ("entry", "field"),
    [
        ({"probes": {"samples": 20}}, "e.probes"),
        ({"adaptation": {"steps": 7}, "stages": ["probe"]}, "e.adaptation"),
        ({"evaluation": {"penalty_samples": 20}}, "e.evaluation.penalty_samples"),
        ({"evaluation": {"probe_samples": 20}, "stages": ["penalty"]}, "e.evaluation.probe_samples"),
        ({"stages": ["sda"]}, "e.stages"),
    ],
)
def test_a_setting_that_nothing_would_read_is_refused(tmp_path, entry, field):
    with pytest.raises(InputError, match=rf"protocol.yaml:\d+: profiles.main.experiments.{field}: "):
        load(tmp_path, **entry)


def test_an_inherited_setting_gets_a_note_unless_some_profile_reads_it(tmp_path, capsys):
    defaults = {"probes": {"samples": 20}}
    load(tmp_path, defaults=defaults)
    assert "defaults.probes" in capsys.readouterr().err
    for entry in ({"stages": ["probe"]}, {"arms": ["erm", "A2"]}):
        load(tmp_path, defaults=defaults, profiles={"other": {"seed": 2, "experiments": {"e": entry}}})
        assert not capsys.readouterr().err
