"""A correlation hypothesis from the records to the audit, and the same numbers through `girm test`."""

import json
import runpy
import zipfile
from statistics import fmean

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import girm as api
from analysis.evidence import gather
from study.protocol.schema import Hypothesis
from study.store.contents import Contents
from study.store.shards import read_records
from tests.synthetic_store import arm, diverged, experiment, protocol, write_store

NAMES = ["A1", "A2", "A3-in", "A3-out", "A3-all", "A1+A2", "A2@last", "A3-in@last"]
GAINS = dict(zip(NAMES, [3, 12, 0, 6, -3, 9, 18, 15], strict=True))
DOMAINS = ("art", "photo", "sketch")
ASKED = Hypothesis(
    name="Link", test="correlation", strategy="S1", over="unseen", aggregate="mean", pool="splits"
)


def held_out(replicates=10):
    return [
        experiment(
            *(f"pacs-{domain}", replicates, 1),
            arms=[arm("erm", "erm", "baseline"), *map(arm, NAMES)],
            training_environments=[other for other in DOMAINS if other != domain],
            unseen_environments=[domain],
            pool="pacs",
        )
        for domain in DOMAINS[:2]
    ]


@pytest.fixture(scope="module")
def pooled(tmp_path_factory):
    frozen = protocol(*held_out(), title="Mine", hypotheses=[ASKED])
    store = write_store(tmp_path_factory.mktemp("link") / "runs", frozen, gains=GAINS)
    return store, gather(Contents(store))


def test_both_measures_are_means_over_the_held_out_domains(pooled):
    store, results = pooled
    records = [r for path in store.shard_paths() for r in read_records(path)]
    (entry,) = results["hypotheses"]

    def table(kind, **weights):
        def read(r):
            domain = r.experiment.removeprefix("pacs-")
            return sum(weight * r.metrics[f"accuracy/{name}/{domain}"] for name, weight in weights.items())

        own = [r for r in records if r.kind == kind]
        return np.array(
            [
                [fmean(read(r) for r in own if (r.replicate, r.mechanism) == (i, m)) for m in NAMES]
                for i in range(10)
            ]
        )

    sda = table("sda", after=1, before=-1)
    girm = table("run", test=1)
    assert entry["matrices"]["sda"] == pytest.approx(sda) and entry["matrices"]["girm"] == pytest.approx(girm)
    expected, found = stats.kendalltau(sda.mean(axis=0), girm.mean(axis=0)), entry["statistics"]
    assert (found["tau_of_means"], found["p_permutation"]) == pytest.approx(tuple(expected))
    assert (entry["verdict"], entry["confirmed"], results["family_size"]) == (
        "supported",
        False,
        0,
    )  # of only 8
    assert entry["parameters"] == pytest.approx([10 * 2**place for place in range(8)])
    assert entry["sensitivity"]["parameter_count"]["verdict"] == "supported"


def test_the_audit_cites_every_split_and_its_bundle_recomputes_p(pooled, girm, tmp_path, capsys):
    store, results = pooled
    folders = ("--runs", store.root, "--reports", tmp_path / "report")
    assert girm("report", *folders).status == 0
    done = girm("audit", "Link", *folders, "--bundle", tmp_path / "link.zip")
    assert done.status == 0, done.err
    zipfile.ZipFile(tmp_path / "link.zip").extractall(tmp_path)
    (script,) = tmp_path.rglob("recompute.py")
    assert runpy.run_path(str(script))["main"]() == 0 and "agrees" in capsys.readouterr().out
    cell = json.loads(script.with_name("evidence.json").read_text())["experiments"][0]["chain"][0]["arms"][0]
    cited = [split["id"][0][0] for split in results["hypotheses"][0]["sda_splits"]]
    assert [split["sda"]["id"] for split in cell["splits"]] == cited and len(set(cited)) == 2


def test_girm_test_and_python_give_the_studys_result(pooled, girm, tmp_path):
    (entry,) = pooled[1]["hypotheses"]
    frames = {name: pd.DataFrame(entry["matrices"][name], columns=NAMES) for name in ("girm", "sda")}
    frames["sizes"] = pd.DataFrame([entry["parameters"]], columns=NAMES)[NAMES[::-1]] * 10**6
    for name, frame in frames.items():
        frame.to_csv(tmp_path / f"{name}.csv", index=False)
    command = ("test", tmp_path / "girm.csv", "--against", tmp_path / "sda.csv", "--json")
    across = (*command, "--across-arms", "--parameters", tmp_path / "sizes.csv")
    found = json.loads(girm(*across).out)
    own = api.concordance_test(
        frames["girm"], frames["sda"], across_arms=True, parameters=frames["sizes"].iloc[0]
    )
    for result in (found, own.statistics, json.loads(girm(*command).out)["across_arms"]):
        assert result["interval"] == pytest.approx(entry["interval"])
    for result in (found, own.statistics):
        assert result["fixed_count"]["tau"] == pytest.approx(
            entry["sensitivity"]["parameter_count"]["estimate"]
        )
    frames["sizes"].drop(columns="A2").to_csv(tmp_path / "sizes.csv", index=False)
    refused = girm(*across)
    assert refused.status == 2 and "'A2'" in refused.err


def test_a_small_study_with_diverged_runs_is_described(tmp_path):
    def edit(record):
        lost = (record.kind, record.arm, record.replicate) in (("run", "erm", 0), ("run", "A2", 1))
        return diverged(record) if lost else record

    frozen = protocol(held_out(4)[0], hypotheses=[Hypothesis(name="Link", test="correlation", strategy="S1")])
    results = gather(Contents(write_store(tmp_path, frozen, gains=GAINS, edit=edit)))
    (entry,) = results["hypotheses"]
    assert (entry["verdict"], entry["p_two_sided"], entry["stand_in"]) == ("descriptive", None, True)
    assert entry["replicates_without_sda"] == [0] and "p_permutation" not in entry["statistics"]
