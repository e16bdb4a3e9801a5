"""The field's outcomes against plain loops over the records: splits, checkpoints, baselines and groups."""

import runpy
import zipfile
from dataclasses import replace
from statistics import fmean

import numpy as np
import pytest
from scipy import stats

import girm as api
from analysis.evidence import gather, planning
from analysis.report import write_report
from study.protocol.schema import Component, Evaluation, Hypothesis, Selection
from study.protocol.streams import stream
from study.store.contents import Contents
from study.store.shards import read_records
from tests.synthetic_store import arm, diverged, experiment, failed, protocol, write_store

DOMAINS = ("art", "photo", "sketch")
ARMS = [arm(name, name, "baseline") for name in ("erm", "coral", "vrex")]
ASKED = Hypothesis(
    name="Mine",
    test="paired",
    arms=["vrex"],
    baseline=["erm", "coral", "constant"],
    strategy="training-domain",
    over="unseen",
    aggregate="mean",
    pool="splits",
)
GAINS = {"vrex": 6, "coral": 3}


def held_out(replicates=10, **fields):
    return [
        experiment(
            *(f"pacs-{domain}", replicates, 2),
            arms=ARMS,
            training_environments=[other for other in DOMAINS if other != domain],
            unseen_environments=[domain],
            selections=[Selection(strategy="training-domain")],
            pool="pacs",
            **fields,
        )
        for domain in DOMAINS
    ]


def with_checkpoint(record):
    if record.kind != "run":
        return record
    rng, own = (
        stream(record.id, "earlier"),
        [n for n in record.metrics if not n.startswith(("constant/", "size/"))],
    )
    earlier = {f"checkpoint/1/{n}": record.metrics[n] + rng.normal() * n.startswith("accuracy") for n in own}
    untied = {n: record.metrics[n] + 1e-3 * rng.normal() for n in own if n.startswith("accuracy/validation")}
    return replace(record, metrics=record.metrics | untied | earlier)


@pytest.fixture(scope="module")
def pooled(tmp_path_factory):
    """The store, its results, and by a plain loop each domain's and arm's selected (score, run, prefix)."""
    root = tmp_path_factory.mktemp("pooled")
    frozen = protocol(*held_out(evaluation=Evaluation(checkpoints=2)), title="Mine", hypotheses=[ASKED])
    store = write_store(root / "runs", frozen, gains=GAINS, edit=with_checkpoint)
    runs = [record for path in store.shard_paths() for record in read_records(path) if record.kind == "run"]

    def select(domain, name, replicate):
        def validation(pair):
            return fmean(pair[0].metrics[f"{pair[1]}accuracy/validation/{d}"] for d in DOMAINS if d != domain)

        own = [r for r in runs if (r.experiment, r.arm, r.replicate) == (f"pacs-{domain}", name, replicate)]
        run, start = max(((r, start) for r in own[::-1] for start in ("checkpoint/1/", "")), key=validation)
        return run.metrics[f"{start}accuracy/test/{domain}"], run.id, start

    chosen = {(d, a.name): [select(d, a.name, r) for r in range(10)] for d in DOMAINS for a in ARMS}
    return store, write_report(store, root / "report", []), chosen


def scores(chosen, name):
    return np.array([[score for score, _, _ in chosen[domain, name]] for domain in DOMAINS])


def test_one_test_over_the_splits_against_every_baseline(pooled):
    _, results, chosen = pooled
    (entry,) = results["hypotheses"]
    means = {one.name: scores(chosen, one.name).mean(axis=0) for one in ARMS} | {
        "constant": np.full(10, 50.0)
    }
    gains = np.array([means["vrex"] - means[name] for name in ASKED.baselines])
    settings = {"permutation_type": "samples", "n_resamples": np.inf, "alternative": "greater", "axis": 1}
    assert entry["p_two_sided"] == pytest.approx(
        2 * stats.permutation_test((gains,), np.sum, **settings).pvalue.max()
    )
    assert entry["estimate"] == pytest.approx(gains.mean(axis=1).min())
    assert (entry["experiment"], entry["toughest"], entry["confirmed"], results["family_size"]) == (
        "pacs",
        "coral",
        True,
        1,
    )
    (ranking,) = results["rankings"]
    assert (ranking["name"], ranking["best"]) == ("pacs", ["vrex"])
    assert {one["name"]: one["mean"] for one in ranking["arms"]} == pytest.approx(
        {one.name: means[one.name].mean() for one in ARMS}
    )


def test_the_fields_table_has_each_domain_and_the_average(pooled):
    _, results, chosen = pooled
    (table,) = results["breakdowns"]
    own = scores(chosen, "coral")
    assert table["columns"] == list(DOMAINS) and table["leading"]
    assert [cell["mean"] for cell in table["arms"]["coral"]["cells"]] == pytest.approx(own.mean(axis=1))
    assert table["arms"]["coral"]["average"]["se"] == pytest.approx(stats.sem(own.mean(axis=0)))


def test_the_selections_table_names_each_checkpoint(pooled):
    store, _, chosen = pooled
    table = (
        api.Study(store.root).selections("pacs-art").query("strategy == 'training-domain' and arm == 'erm'")
    )
    expected = [(run, 50 if start else 100) for _, run, start in chosen["art", "erm"]]
    assert list(zip(table["run_id"], table["step"], strict=True)) == expected and table["step"].nunique() == 2
    assert api.Study(store.root).verdicts("pacs")["baseline"].tolist() == ["erm; coral; constant"]


def test_the_audit_traces_a_pool_and_its_bundle_recomputes(pooled, girm, tmp_path):
    store, _, chosen = pooled
    folders = "--runs", store.root, "--reports", store.root.parent / "report"
    audit = girm("audit", "Mine", *folders, "--experiment", "pacs", "--bundle", tmp_path / "b.zip")
    assert audit.status == 0 and all(run in audit.out for own in chosen.values() for _, run, _ in own)
    zipfile.ZipFile(tmp_path / "b.zip").extractall(tmp_path)
    assert runpy.run_path(str(tmp_path / "recompute.py"))["main"]() == 0
    assert [(row["experiment"], row["warning"]) for row in planning.attainable(store.lock().protocol)] == [
        ("pacs", None)
    ]


def test_a_pool_uses_the_replicates_of_all_its_splits_and_a_lost_baseline_confirms_nothing(tmp_path):
    def edit(record):
        if (record.kind, record.experiment, record.replicate) == ("run", "pacs-art", 3):
            return failed(record)
        return (
            diverged(record)
            if (record.kind, record.experiment, record.arm) == ("run", "pacs-photo", "coral")
            else record
        )

    frozen = protocol(*held_out(11), hypotheses=[ASKED])
    results = gather(Contents(write_store(tmp_path, frozen, gains=GAINS, edit=edit)))
    (entry,) = results["hypotheses"]
    assert entry["matrices"]["replicates"] == [r for r in range(11) if r != 3]
    assert (entry["verdict"], entry["baseline_diverged"], entry["confirmed"]) == ("inconclusive", True, False)
    assert results["breakdowns"][0]["arms"]["coral"]["stand_in"]


def test_the_worst_group_on_a_fixed_split_with_the_datas_warnings_first(tmp_path, girm):
    def edit(record):
        rare = 40.0 + 20 * (record.arm == "vrex") + record.replicate
        levels = {"accuracy": {"common": 90.0, "rare": rare}, "constant": {"common": 99.0, "rare": 1.0}}
        further = {
            f"{metric}/{split}/group:{group}": level
            for metric, own in levels.items()
            for group, level in own.items()
            for split in ("fit", "validation", "test")
        }
        return replace(record, metrics=record.metrics | further) if record.kind == "run" else record

    asked = Hypothesis(
        name="G", test="paired", arms=["vrex"], baseline="erm", strategy="worst-group", over="groups"
    )
    fields = {
        "evaluation": Evaluation(groups=["common", "rare"]),
        "selections": [Selection(strategy="worst-group")],
    }
    setting = experiment("birds", 3, 1, arms=ARMS, unseen_environments=[], **fields)
    lock = {"data": {"birds": {"files": {}, "warnings": ["80 of 100 files <b> were dropped."]}}}
    store = write_store(tmp_path / "runs", protocol(setting, hypotheses=[asked]), lock_fields=lock, edit=edit)
    results = write_report(store, tmp_path)
    assert (results["hypotheses"][0]["estimate"], results["hypotheses"][0]["constant"]) == (20, 1)
    assert [cell["mean"] for cell in results["breakdowns"][0]["arms"]["erm"]["cells"]] == [90, 41]
    assert (
        "80 of 100 files &lt;b&gt;" in (tmp_path / "index.html").read_text("utf-8").partition("</header>")[0]
    )
    assert girm("audit", "--runs", store.root, "--reports", tmp_path).status == 0


@pytest.mark.parametrize(("risk", "collapsed"), [(0.08, 0), (0.2, 2)])
@pytest.mark.parametrize("data", [{}, {"task": "regression"}])
def test_a_collapse_is_judged_from_the_risk_where_accuracy_cannot_show_it(tmp_path, risk, collapsed, data):
    def edit(record):
        levels = {"accuracy": 97.0, "constant": 95.0, "risk": risk * (5 if data else 1)}
        return replace(record, metrics={k: levels.get(k.split("/")[0], v) for k, v in record.metrics.items()})

    setting = experiment("x", 2, 1, arms=ARMS[:1], data=Component(name="table", options=data))
    (found,) = gather(Contents(write_store(tmp_path, protocol(setting, hypotheses=[]), edit=edit)))[
        "experiments"
    ]
    assert found["arms"][0]["runs"]["collapsed"] == collapsed
    assert found.get("described_outcome") == ({"metric": "risk"} if data else None)
