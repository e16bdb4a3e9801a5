"""Replays of a store that `girm run` trained in worker processes."""

import shutil
from dataclasses import replace

import numpy as np
import pytest
from safetensors.numpy import load_file

from study.devices import find_device
from study.execution import runners, search
from study.execution.freeze import freeze
from study.methods import METHODS
from study.protocol.resolution.resolve import load_protocol
from study.replay.retraining import replay
from study.store.contents import Contents
from tests.audit.forge import Case, edit_json, girm, with_metrics

PROTOCOL = """
version: 1
title: Replays
hypotheses:
  mine: {test: paired, baseline: erm, strategy: S2}
  link: {test: concordance, strategy: S1}
profiles:
  tiny:
    seed: 1
    experiments:
      "=1+1":
        replicates: 1
        trials: 3
        data: {name: npz, path: rows.npz, train: [a, b], test: [c]}
        network: {name: mlp, depth: 2, width: 8}
        search:
          steps: 12
          batch_size: 16
          lr: {log_uniform: [1e-2, 1e-1]}
          weight_decay: 1e-4
          penalty_weight: {log_uniform: [1, 100]}
          warmup_fraction: {uniform: [0.2, 0.8]}
        arms: [erm, A1, A2]
        evaluation: {probe_samples: 12, curve_points: 2, curve_samples: 16}
        adaptation: {samples: 16, steps: 2, learning_rates: [1e-1], joint: false}
        probes: {samples: 12, folds: 2}
"""


def write_rows(folder, seed):
    x = np.random.default_rng(seed).normal(size=(450, 4))
    folder.mkdir(exist_ok=True)
    np.savez(
        folder / "rows.npz", x=x, y=(x[:, 0] > x[:, 1]).astype(int), environment=np.repeat([*"abc"], 150)
    )


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    root = tmp_path_factory.mktemp("trained")
    write_rows(root / "data", 0)
    (root / "protocol.yaml").write_text(PROTOCOL)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_CACHE_HOME", str(root / "cache"))
        patch.chdir(root)
        folders = ("--runs", "runs", "--reports", "reports", "--data", "data")
        ended = girm("run", "--profile", "tiny", "--device", "cpu", "--workers", 1, *folders)
    assert ended.status == 0, ended.err
    return root


@pytest.fixture
def case(trained, tmp_path, monkeypatch):
    case = Case(shutil.copytree(trained, tmp_path / "case"))
    monkeypatch.chdir(case.root)
    monkeypatch.setenv("GIRM_DATA", str(case.root / "data"))
    monkeypatch.setenv("XDG_CACHE_HOME", str(case.root / "cache"))
    return case


def forge_a_risk(case):
    """A forgery that no other check can see."""
    run = case.record(kind="run", arm="A2", trial=1)
    case.rewrite(run, with_metrics(run, risk_fit=0.125))
    case.report_again()
    return run


def test_every_run_retrains_exactly_and_the_store_is_left_alone(case):
    before = case.snapshot()
    ended = case.audit("--replay", 99, "--json")
    assert ended.status == 0 and ended.json["checks"][-1]["state"] == "ok"
    assert [(one["exact"], one["departures"]) for one in ended.json["replays"]] == [(True, [])] * 9
    assert case.snapshot() == before


def test_one_run_by_a_prefix_gives_the_weights_that_the_study_kept(case):
    run = case.record(kind="probe", arm="A2").subject
    kept = load_file(case.store.weights / f"{run}.safetensors")
    shutil.rmtree(case.store.weights)
    ended = girm("replay", run[:6].upper(), "--runs", "runs")
    assert ended.status == 0 and f"run {run} (=1+1, replicate 0" in ended.out and "exactly" in ended.out
    saved = load_file(f"{run}.safetensors")
    assert saved.keys() == kept.keys() and all(np.array_equal(saved[name], kept[name]) for name in kept)


def test_only_a_replay_finds_a_forged_metric(case):
    run = forge_a_risk(case)
    assert case.faults() == {}
    fault = case.faults("--replay", 9)["replay"]
    assert run.id in fault and "recorded 0.125" in fault and "differs in 3 of" in fault
    ended = girm("replay", run.id, "--runs", "runs", "--json", "--out", "w.safetensors")
    assert ended.status == 1 and (case.root / "w.safetensors").exists()
    assert ended.json["differences"]["risk/fit/a"] == {
        "recorded": 0.125,
        "replayed": run.metrics["risk/fit/a"],
    }


@pytest.mark.parametrize("hidden", [False, True])
def test_a_replay_finds_a_forged_or_hidden_sda_gain(case, hidden):
    sda = case.record(kind="sda", mechanism="A2")
    forged = replace(sda, status="diverged", metrics={}) if hidden else with_metrics(sda, accuracy_after=99.5)
    case.rewrite(sda, forged)
    assert "sda/A2/accuracy/after/" in case.report_again().faults("link", "--replay", 1)["replay"]


def test_on_another_setup_the_difference_is_shown_and_the_check_is_not_passed(case):
    edit_json(case.store.root / "lock.json", lambda lock: lock["software"].update(torch="1.0"))
    forge_a_risk(case)
    ended = case.audit("--replay", 9)
    assert ended.status == 0
    assert all(words in ended.out for words in ("not checked  replay", "recorded 0.125", "torch was 1.0"))


def test_a_later_revision_of_the_code_is_another_setup(case, monkeypatch):
    monkeypatch.setattr(METHODS["girm"], "revision", METHODS["girm"].revision + 1)
    ended = girm("replay", forge_a_risk(case).id, "--runs", "runs", "--json")
    assert (ended.status, ended.json["departures"]) == (0, ["the code of its arm has another revision"])


def test_the_weights_go_into_a_folder_that_out_names(case):
    run = case.record(kind="run").id
    assert girm("replay", run, "--runs", "runs", "--out", "models").status == 0
    assert load_file(f"models/{run}.safetensors")


def test_other_data_is_refused(case):
    write_rows(case.root / "other", 1)
    assert "does not match its frozen checksums" in case.faults("--replay", 1, "--data", "other")["replay"]


def test_a_run_is_retrained_in_the_stack_that_it_had(case, monkeypatch):
    """One record is of half a stack, as after running out of memory. Then an amendment drops a trial."""
    halved, whole = (case.record(kind="run", arm="A1", trial=trial) for trial in (1, 0))
    details = halved.details | {"trials": [1, 2], "fallbacks": [search.SPLIT]}
    case.rewrite(halved, replace(halved, details=details))
    (case.root / "protocol.yaml").write_text(PROTOCOL.replace("trials: 3", "trials: 2"))
    data = case.root / "data"
    cpu = find_device("cpu")
    stacks = []
    freeze(case.store, load_protocol(case.root / "protocol.yaml", "tiny", data), data, cpu, "fewer trials")

    def watched(workspace, unit, *rest):
        stacks.append(unit.trials)
        return search.run_unit(workspace, unit, *rest)

    monkeypatch.setattr(runners, "OWN", replace(runners.OWN, run_unit=watched))
    found = {one.record.id: one for one in replay(Contents(case.store), [halved.id, whole.id], data, cpu)}
    assert sorted(stacks) == [(0, 1, 2), (1, 2)]
    assert found[whole.id].differences == {} and found[halved.id].departures == []


@pytest.mark.parametrize("details", [{"trials": [7]}, {"trials": []}, {"threads": 10**6}, {"tactic": None}])
def test_forged_execution_settings_are_a_fault(case, details):
    run = case.record(kind="run")
    case.rewrite(run, replace(run, details=run.details | details))
    ended = girm("replay", run.id, "--runs", "runs")
    assert ended.status == 1 and run.id in ended.err


def test_bad_input(case):
    run = case.record(kind="run").id
    for arguments, message in (
        ([""], "9 run ids begin with"),
        (["xyz"], "is not in runs"),
        ([run, "--out", "runs/weights"], "inside the store"),
        ([run, "--device", "tpu"], "--device"),
        ([run, "--plugin", "nowhere.py"], "--plugin nowhere.py"),
        ([run, "--data", "nowhere"], "rows.npz"),
    ):
        ended = girm("replay", *arguments, "--runs", "runs")
        assert ended.status == 2 and message in ended.err, ended.err
