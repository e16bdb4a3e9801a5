"""What the report concludes, read from its document so that nothing is drawn."""

from dataclasses import replace

import pytest

from analysis.evidence.results import analyse
from analysis.invariance.sections.reading import LEAST_HARM
from analysis.report.compose import compose
from analysis.report.document import Figure, Section, Table, words
from study.protocol.schema import Hypothesis
from study.store.contents import Contents
from study.store.shards import read_records
from tests import synthetic_store as synthetic
from tests.synthetic_store import arm, experiment, protocol, write_store

ARMS = [arm("erm", "erm", "baseline"), arm("A1"), arm("A2")]


def document_of(folder, frozen, **effects):
    return compose(analyse(Contents(write_store(folder, frozen, **effects))))


def readings(document):
    return [section for section in document.find(Section) if section.anchor == "reading"]


def test_experiments_that_read_alike_are_read_once_and_a_win_below_a_constant_is_no_yes(tmp_path):
    experiments = [experiment(name, 10, 1, arms=ARMS) for name in ("one", "two")]
    frozen = protocol(*experiments, hypotheses=synthetic.HYPOTHESES[:1])
    document = document_of(tmp_path, frozen, gains={"A1": -40, "A2": -25})
    ((_, names, bullets, *_),) = (section.blocks for section in readings(document))
    assert words(names.text) == "one and two" and "constant prediction" in words(bullets.items[0])
    (group,) = next(document.find(Figure)).panels[0].groups
    assert "Yes" not in words(document.opening[0].text) + group.answer
    assert [(row.side, "constant" in row.remarks) for row in group.rows] == [(0, True)] * 2


@pytest.mark.parametrize(
    ("title", "baseline", "read"),
    [(synthetic.PAPER, "A1", True), (synthetic.PAPER, "erm", False), ("Mine", "A1", False)],
)
def test_only_the_papers_hypothesis_gets_the_papers_conclusions(tmp_path, title, baseline, read):
    own = Hypothesis(name="H1", test="paired", strategy="S1", baseline=baseline)
    frozen = protocol(experiment("x", 10, 1, arms=ARMS), title=title, hypotheses=[own])
    assert bool(readings(document_of(tmp_path, frozen))) == read


def test_an_arm_that_never_trained_is_marked_and_never_the_highest(tmp_path):
    def edit(record):
        return synthetic.diverged(record) if (record.kind, record.arm) == ("run", "A2") else record

    frozen = protocol(experiment("x", 2, 1, arms=ARMS), hypotheses=synthetic.HYPOTHESES[1:2])
    document = document_of(tmp_path, frozen, gains={"erm": -20, "A1": -30}, edit=edit)
    ranked = next(table for table in document.find(Table) if table.name == "best arms")
    assert {(words(row[2]), row[4]) for row in ranked.rows} == {("erm", "A1")}
    marked = {t.name for t in document.find(Table) if any("†" in words(c) for row in t.rows for c in row)}
    assert {"x arms", "H1p verdicts", "H1p x arms", "H1p x replicates", "x selected by S3a"} <= marked
    assert all("†" in table.caption for table in document.find(Table) if table.name in marked)
    assert "2 of 6 runs diverged" in words(document.opening[1].text)


def test_held_out_domains_are_read_as_one_and_by_their_mean_score(tmp_path):
    splits = [experiment(f"pacs-{name}", 10, 1, arms=ARMS, pool="pacs") for name in ("art", "photo")]
    pooled = Hypothesis(name="H1", test="paired", strategy="S1", baseline="A1", pool="splits")
    harmless = []
    for folder, gain in (("below", 10), ("above", 20)):
        frozen = protocol(*splits, hypotheses=[pooled])
        (section,) = readings(document_of(tmp_path / folder, frozen, gains={"A1": 0, "A2": gain, "erm": 15}))
        _, names, bullets = section.blocks
        assert words(names.text) == "pacs"
        harmless.append(LEAST_HARM in words(bullets.items[0]))
    assert harmless == [True, False]


def test_calibration_gives_medians_and_the_selected_kappa(tmp_path):
    def edit(record):
        if record.kind != "run" or record.arm != "A2":
            return record
        at_switch = {"risk_gradient": 6.0, "penalty_gradient": 2.0**record.trial, "sampling_share": 0.25}
        metrics = record.metrics | {f"switch/{name}": value for name, value in at_switch.items()}
        return replace(record, metrics=metrics)

    frozen = protocol(experiment("x", 2, 3, arms=ARMS), hypotheses=synthetic.HYPOTHESES[:1])
    store = write_store(tmp_path, frozen, edit=edit)
    (table,) = (t for t in compose(analyse(Contents(store))).find(Table) if t.name == "x calibration")
    ((name, ratio, noise, selected),) = (map(words, row) for row in table.rows)
    assert (name, float(ratio), float(noise)) == ("A2", 3, 0.25)
    runs = [r for path in store.shard_paths() for r in read_records(path) if (r.kind, r.arm) == ("run", "A2")]
    for replicate in range(2):
        own = [run for run in runs if run.replicate == replicate]
        best = max(own, key=lambda run: run.metrics["accuracy/validation/reversed"])
        assert f"{best.hyperparameters['penalty_weight']:.3g} (1)" in selected
