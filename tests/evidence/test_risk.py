"""Risk as the outcome of selection, of a test, of the report and of the audit."""

import json
import runpy
import zipfile
from dataclasses import replace
from io import BytesIO

import numpy as np
import pytest

from analysis.audit import bundle, chain, terminal
from analysis.audit.checks import audit
from analysis.report import write_report
from study.errors import InputError
from study.protocol.resolution.resolve import load_protocol
from study.protocol.schema import Analysis, Hypothesis
from study.protocol.streams import stream
from study.selection.rules import Choice, candidate, pick
from study.store.contents import Contents
from tests.synthetic_store import arms, experiment, protocol, write_store
from tests.tiny_study import BASE


def overconfident(record):
    """A2 is the more accurate arm, and has the higher risk."""
    if record.kind != "run":
        return record
    rng = stream(record.id, "risk")
    level = 0.9 if record.arm == "A2" else 0.5
    risks = {name: level + 0.05 * rng.normal() for name in record.metrics if name.startswith("risk/")}
    return replace(record, metrics=record.metrics | risks)


def test_risk_contradicts_what_accuracy_supports(tmp_path):
    asked = {"test": "paired", "strategy": "S2", "baseline": "A1", "arms": ["A2"]}
    hypotheses = [Hypothesis(name="accurate", **asked), Hypothesis(name="safe", outcome="risk", **asked)]
    setting = experiment(replicates=10, trials=3, arms=arms(["A1", "A2"]), zero_risk=0.693)
    store = write_store(tmp_path / "runs", protocol(setting, hypotheses=hypotheses), edit=overconfident)
    results = write_report(store, tmp_path / "report", [])
    accurate, safe = results["hypotheses"]
    assert (accurate["verdict"], safe["verdict"]) == ("supported", "contradicted")
    assert "outcome" not in accurate and "outcome" not in results["questions"][0]

    runs = Contents(store).frame("run", "planted")
    runs["seen"] = runs[["risk/validation/e1", "risk/validation/e2"]].max(axis=1)
    chosen = runs.loc[runs.groupby(["arm", "replicate"])["seen"].idxmin()].set_index("arm")
    worst = chosen.filter(like="risk/test/").max(axis=1)
    expected = 100 * (worst["A1"].to_numpy() - worst["A2"].to_numpy())
    assert np.ravel(safe["matrices"]["differences"]) == pytest.approx(expected)
    selected = results["experiments"][0]["selections"]["S2 by risk"]["A2"]
    assert [one["run_id"] for one in selected] == chosen.loc["A2", "id"].tolist()
    assert "no better than constant" in safe["labels"]

    found = audit(store, tmp_path / "report")
    traced = chain.chains(found.results, "safe", ["planted"])
    assert found.faults == []
    text = "\n".join(terminal.lines(found, traced, every_arm=True))
    assert "worst-case test risk" in text and selected[0]["run_id"] in text and "accuracy" not in text
    zipfile.ZipFile(BytesIO(bundle.pack(Contents(store), found.results, traced))).extractall(
        tmp_path / "bundle"
    )
    assert runpy.run_path(str(tmp_path / "bundle/recompute.py"))["main"]() == 0


def test_the_guard_sets_aside_a_model_with_the_risk_of_a_zero_output():
    setting = experiment(training_environments=["e"], zero_risk=0.693)
    trials = [{"risk/validation/e": risk, "penalty/validation/A1/e": p} for risk, p in ((0.68, 0), (0.5, 1))]
    pool = [candidate(Choice(t), metrics, setting, None, "S3a", "risk") for t, metrics in enumerate(trials)]
    assert [pick(pool, strategy, Analysis()).trial for strategy in ("S3a", "S3a_unguarded")] == [1, 0]


def test_a_hypothesis_about_risk_records_the_constants_and_must_be_paired(tmp_path):
    def load(**hypotheses):
        experiments = {"three": {"data": {"classes": 3}}, "real": {"data": {"name": "linear_model"}}}
        profiles = {"p": {"seed": 1, "experiments": experiments}}
        document = {
            "version": 1,
            "title": "t",
            "hypotheses": hypotheses,
            "defaults": BASE,
            "profiles": profiles,
        }
        (tmp_path / "p.yaml").write_text(json.dumps(document))
        return load_protocol(tmp_path / "p.yaml", "p", tmp_path)

    with_risk = load(H={"test": "paired", "baseline": "erm", "strategy": "S2", "outcome": "Risk"})
    assert [e.zero_risk for e in with_risk.experiments] == pytest.approx([np.log(3), 1])
    assert all(e.metric("risk").has_constant for e in with_risk.experiments)
    with pytest.raises(InputError, match="only a paired test"):
        load(H={"test": "concordance", "strategy": "S2", "outcome": "risk"})
