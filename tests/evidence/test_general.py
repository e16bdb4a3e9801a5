"""A study that is not the paper's: its own arms, metric, strategy and stage."""

import json
import re
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from scipy import stats

from analysis.audit.chain import chains
from analysis.evidence import gather
from analysis.evidence.case import Case
from analysis.evidence.models import Entry, Results, schema
from analysis.evidence.registry import TESTS, TRACES
from analysis.evidence.results import analyse
from analysis.report import write_report
from study import plugins
from study.protocol.hypothesis_tests import DESIGNS
from study.protocol.schema import Evaluation, Hypothesis, Measure, Selection
from study.protocol.streams import stream
from study.selection import STRATEGIES
from study.store.contents import Contents
from tests.synthetic_store import arm, experiment, protocol, write_store

ROOT = Path(__file__).parents[2]
PAPERS = re.compile(
    r"IRM|SDA|\bA1\b|\bS3|H1|(?<!best_)mechanism|penalties|penalty_of\b|probes|adapt|expectations"
    r"|guard_points|quantile|_ratio|margin_tau"
)
STRATEGY = """
from girm.extend import Strategy, register

@register("first-environment")
class First(Strategy):
    description = "the best score in e1"

    def score(self, candidate):
        return candidate.training["e1"]
"""


def folders(root):
    return "--runs", root / "runs", "--reports", root / "report"


@pytest.mark.parametrize("baseline", ["erm", "coral"])
def test_a_study_without_a_mechanism_never_mentions_the_paper(tmp_path, girm, baseline):
    arms = [
        arm(baseline, baseline, "baseline"),
        arm("vrex", "vrex", "baseline"),
        arm("mmd", "mmd", "secondary"),
    ]
    asked = Hypothesis(name="Mine", test="paired", strategy="S2", baseline=baseline, arms=["vrex"])
    setting = experiment("own", 10, 2, arms=arms, evaluation=Evaluation(with_mechanisms=False))
    store = write_store(
        tmp_path / "runs", protocol(setting, title="Mine", hypotheses=[asked]), gains={"vrex": 9}
    )
    results = write_report(store, tmp_path / "report", [])
    outputs = [girm("audit", "Mine", *folders(tmp_path), *more) for more in ([], ["--json"])]
    for table in ("runs", "metrics", "selections", "curves", "verdicts"):
        outputs.append(girm("export", "--runs", store.root, "--table", table))
    assert {one.status for one in outputs} == {0} and results["questions"][0]["answer"] == "yes"
    assert not PAPERS.findall("\n".join([json.dumps(results), *(one.out for one in outputs)]))


def wins(case: Case) -> Entry:
    """A sign test of one arm against its baseline."""
    entry = case.entry(Entry, margin=0)
    own, baseline = case.pool.outcomes([*case.arms, *entry.baselines], entry.strategy).T
    test = stats.binomtest(int((own > baseline).sum()), entry.replicates)
    entry.estimate = test.statistic
    entry.p_two_sided = test.pvalue
    entry.interval = tuple(test.proportion_ci(1 - case.alpha))
    entry.verdict = "supported" if entry.interval[0] > 0.5 else "inconclusive"
    return entry


def test_a_new_test_is_one_registered_function(tmp_path, monkeypatch):
    assert TESTS.names() == list(DESIGNS)
    monkeypatch.setitem(TESTS._entries, "paired", wins)  # in the place of one that a protocol may name
    monkeypatch.setattr(TRACES, "_entries", {})
    asked = Hypothesis(name="Mine", test="paired", strategy="S2", baseline="erm", arms=["A2"])
    setting = experiment("own", 10, 1, arms=[arm("erm", "erm", "baseline"), arm("A2")])
    results = analyse(Contents(write_store(tmp_path, protocol(setting, hypotheses=[asked])))).results
    (entry,) = results.hypotheses
    assert (entry.verdict, entry.p_two_sided) == ("supported", pytest.approx(2 / 2**10))
    (chain,) = chains(results, "Mine")
    selected = results.experiments[0].selections["S2"]
    assert [[step.run_id for step in row.steps] for row in chain.trace.rows] == [
        [baseline.run_id, own.run_id] for baseline, own in zip(selected["erm"], selected["A2"], strict=True)
    ]


def test_the_papers_arms_need_no_erm(tmp_path, girm):
    asked = Hypothesis(name="H", test="paired", strategy="S3a", baseline="A1")
    write_store(
        tmp_path / "runs", protocol(experiment("own", 2, 2, arms=[arm("A1"), arm("A2")]), hypotheses=[asked])
    )
    assert [girm(command, *folders(tmp_path)).status for command in ("report", "audit")] == [0, 0]


def test_a_users_metric_strategy_and_stage_reach_verdict_report_and_audit(tmp_path, girm, monkeypatch):
    def with_brier(record):
        if record.kind != "run":
            return record
        rng = stream(record.id, "brier")
        metrics = dict(record.metrics)
        for place in (name.removeprefix("risk/") for name in record.metrics if name.startswith("risk/")):
            metrics[f"brier/{place}"] = (0.1 if record.arm == "vrex" else 0.2) + 0.01 * rng.normal()
            metrics["constant/{}/brier/{}".format(*place.split("/"))] = 0.25
        return replace(record, metrics=metrics)

    def forget():
        monkeypatch.setattr(STRATEGIES, "_entries", dict(before))
        monkeypatch.setattr(plugins, "_files", [])

    before = dict(STRATEGIES._entries)
    plugin = tmp_path / "first.py"
    forget()
    plugin.write_text(STRATEGY)
    plugins.load([plugin])
    own = {"strategy": "first-environment", "outcome": "brier", "baseline": "coral", "arms": ["vrex"]}
    setting = experiment(
        *("own", 10, 3),
        arms=[arm(name, name, "baseline") for name in ("coral", "vrex")],
        evaluation=Evaluation(metrics={"brier": Measure(name="brier", higher_is_better=False)}),
        selections=[Selection(strategy="first-environment", metric="brier")],
        stages={"weighing": 1},
    )
    frozen = protocol(setting, hypotheses=[Hypothesis(name="Mine", test="paired", **own)])
    store = write_store(tmp_path / "runs", frozen, edit=with_brier)
    forget()
    for command in (["report", *folders(tmp_path)], ["export", "--runs", store.root, "--table", "verdicts"]):
        refused = girm(*command)
        assert refused.status == 2 and "--plugin" in refused.err

    results = girm("report", *folders(tmp_path), "--plugin", plugin, "--json").json
    (entry,) = results["hypotheses"]
    runs = Contents(store).frame("run", "own")
    chosen = runs.loc[runs.groupby(["arm", "replicate"])["brier/validation/e1"].idxmin()].set_index("arm")
    worst = chosen.filter(regex="^brier/test/").max(axis=1)
    expected = 100 * (worst["coral"].to_numpy() - worst["vrex"].to_numpy())
    assert np.ravel(entry["matrices"]["differences"]) == pytest.approx(expected)
    assert (entry["verdict"], entry["confirmed"], entry["outcome"]) == ("supported", True, "brier")
    assert entry["controls"]["vrex"]["over_constant"]["median"] == pytest.approx(
        100 * (0.25 - worst["vrex"].median())
    )
    assert results["experiments"][0]["arms"][0]["stages"] == {"weighing/size": 3.5}
    forget()
    assert girm("audit", *folders(tmp_path)).status == 2
    audit = girm("audit", *folders(tmp_path), "--plugin", plugin)
    assert audit.status == 0 and "brier" in audit.out and chosen.loc["vrex", "id"].iloc[0] in audit.out
    exported = girm("export", "--runs", store.root, "--table", "metrics").out
    assert ",brier,test,e1," in exported and ",constant/brier,test,e1," in exported


def test_the_published_schema_is_that_of_the_models_and_the_results_read_back(tmp_path):
    published = json.loads((ROOT / "docs/results.schema.json").read_bytes())
    assert published == schema(), "write it anew: girm report --schema > docs/results.schema.json"
    results = gather(Contents(write_store(tmp_path, protocol(experiment(replicates=2, trials=1)))))
    assert Results.model_validate(results).to_json() == results
    definitions = published["$defs"]
    parts = {"Gain": results["hypotheses"][0], "Agreement": results["hypotheses"][2], "Results": results}
    for name, found in parts.items():
        added = [definitions[part["$ref"].rsplit("/")[-1]] for part in definitions[name].get("allOf", [])]
        known = {key for part in (definitions[name], *added) for key in part["properties"]}
        assert set(definitions[name]["required"]) <= set(found) <= known
