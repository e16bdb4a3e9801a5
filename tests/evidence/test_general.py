"""A study that is not the paper's: its own arms, metric, strategy and stage."""

import json
import re
import zipfile
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from analysis.evidence import gather
from analysis.evidence.models import Results, schema
from study import plugins
from study.protocol.schema import Evaluation, Hypothesis, Measure, Selection
from study.protocol.streams import stream
from study.selection import STRATEGIES
from study.store.contents import Contents
from tests.synthetic_store import arm, experiment, protocol, write_store

ROOT = Path(__file__).parents[2]
PAPERS = re.compile(r"IRM|SDA|\bA1\b|\bS3|H1|mechanism")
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
    frozen = protocol(experiment("own", 10, 2, arms=arms), title="Mine", hypotheses=[asked])
    write_store(tmp_path / "runs", frozen, gains={"vrex": 9})
    report = girm("report", *folders(tmp_path), "--format", "html,markdown,tables")
    audits = [
        girm("audit", "Mine", *folders(tmp_path), *more)
        for more in (["--bundle", tmp_path / "b.zip"], ["--json"])
    ]
    assert [one.status for one in (report, *audits)] == [0, 0, 0] and "Yes" in report.out
    files = [path for path in (tmp_path / "report").rglob("*.*") if path.suffix != ".json"]
    texts = [report.out, audits[0].out, zipfile.ZipFile(tmp_path / "b.zip").read("README.txt").decode()]
    assert len(files) > 20 and not PAPERS.findall(
        "\n".join(texts + [path.read_text("utf-8") for path in files])
    )
    assert not re.findall(r"IRM|SDA|\bA1\b|\bS3", audits[1].out)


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
        rng, metrics = stream(record.id, "brier"), dict(record.metrics)
        for place in (name.removeprefix("risk/") for name in record.metrics if name.startswith("risk/")):
            metrics[f"brier/{place}"] = (0.1 if record.arm == "vrex" else 0.2) + 0.01 * rng.normal()
            metrics["constant/{}/brier/{}".format(*place.split("/"))] = 0.25
        return replace(record, metrics=metrics)

    def forget():
        monkeypatch.setattr(STRATEGIES, "_entries", dict(before))
        monkeypatch.setattr(plugins, "_files", [])

    before, plugin = dict(STRATEGIES._entries), tmp_path / "first.py"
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

    (entry,) = girm("report", *folders(tmp_path), "--plugin", plugin, "--json").json["hypotheses"]
    runs = Contents(store).frame("run", "own")
    chosen = runs.loc[runs.groupby(["arm", "replicate"])["brier/validation/e1"].idxmin()].set_index("arm")
    worst = chosen.filter(regex="^brier/test/").max(axis=1)
    expected = 100 * (worst["coral"].to_numpy() - worst["vrex"].to_numpy())
    assert np.ravel(entry["matrices"]["differences"]) == pytest.approx(expected)
    assert (entry["verdict"], entry["confirmed"], entry["outcome"]) == ("supported", True, "brier")
    assert entry["controls"]["vrex"]["over_constant"]["median"] == pytest.approx(
        100 * (0.25 - worst["vrex"].median())
    )
    page = (tmp_path / "report/index.html").read_text("utf-8")
    assert all(
        fact in page for fact in ("the best score in e1", "weighing/size", f"{worst['coral'].mean():.3f}")
    )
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
