"""What the pages and the terminal say, against what was planted in the records."""

import json
import re
from dataclasses import replace

import numpy as np
import pytest
from scipy import stats

from analysis.evidence.models import Results
from analysis.report import summary, write_report
from analysis.report.pages import templates
from study.data.base import provenance
from study.invariance.mechanisms import MECHANISMS
from study.methods import METHODS
from study.protocol.schema import Component, Evaluation, Hypothesis, prefix
from study.protocol.settings import Range
from study.store.contents import Contents
from tests import synthetic_store as synthetic
from tests.report.page import all_words, page_of, runs_of, sheet
from tests.synthetic_store import arm, experiment, protocol, write_store

pytestmark = pytest.mark.usefixtures("undrawn")
ERM = arm("erm", "erm", "baseline")
OWN_ARMS = [ERM, arm("mine", "vrex", "baseline"), arm("theirs", "coral")]
PAPERS_ARMS = [ERM, arm("A1"), arm("A2")]


def asked(name="Q", contender="mine", **fields):
    return Hypothesis(name=name, test="paired", strategy="S2", baseline="erm", arms=[contender], **fields)


def scoring(level):
    """An edit that gives each run the score `level(record)` in the unseen environment, its worst."""

    def edit(record):
        if record.kind != "run":
            return record
        return replace(record, metrics=record.metrics | {"accuracy/test/reversed": float(level(record))})

    return edit


def report(folder, frozen, notes="", **effects):
    store = write_store(folder / "runs", frozen, **effects)
    (store.root / "notes.yaml").write_text(notes)
    return write_report(store, folder)


@pytest.mark.parametrize(
    ("gains", "answer", "verdicts"),
    [
        ({"a": 5, "b": 5}, "Yes.", ["supported", "supported"]),
        ({"a": 5, "b": -5}, "It depends", ["supported", "contradicted"]),
        ({"a": -5, "b": -5}, "No.", ["contradicted", "contradicted"]),
    ],
)
def test_the_answer_its_table_and_its_figure_agree_and_have_none_of_the_papers_words(
    tmp_path, gains, answer, verdicts
):
    def level(run):
        return 60 + gains[run.experiment] + 0.01 * run.replicate if run.arm == "mine" else 60

    plain = Evaluation(with_mechanisms=False)
    experiments = [experiment(name, 10, 1, arms=OWN_ARMS, evaluation=plain) for name in gains]
    results = report(tmp_path, protocol(*experiments, title="Own", hypotheses=[asked()]), edit=scoring(level))
    assert f"Does mine beat ERM? {answer}" in page_of(tmp_path).words and answer in summary(results)[0]
    assert [row["Verdict"].split()[0] for row in sheet(tmp_path, "q-verdicts")] == verdicts
    marks = sheet(tmp_path, "effects")
    assert [mark["remark"] for mark in marks] == verdicts
    assert [float(mark["Gain in points"]) for mark in marks] == pytest.approx([*gains.values()], abs=0.1)
    assert not re.findall(
        "G-IRM|Schneider|S3|SDA|probe|mechanism", all_words(tmp_path) + str(summary(results))
    )


def test_the_front_page_gives_every_effect_with_its_interval_scope_and_selection(planted):
    words = page_of(planted.reports).words.replace("−", "-")
    for entry in planted.results["hypotheses"][:2]:
        value, lower, upper = (f"{number:+.1f}" for number in (entry["estimate"], *entry["interval"]))
        assert f"{value} ({lower} to {upper})" in words
    assert words.count("Oracle selection (S1)") == 1 and "new seeds on these test rows" in words
    # A2 beats A1, and only ties with the scalar penalty.
    assert re.search(r"IRMv1 \(exploratory\): [+-]0\.\d, equivalent", words)


def test_the_authors_notes_stand_where_they_belong(tmp_path):
    notes = [
        {"headline": True, "text": "SUMMARY"},
        {"headline": True, "hypothesis": "P", "text": "CONCLUSION"},
        {"hypothesis": "P", "experiment": "b", "text": "CAVEAT"},
        {"experiment": "a", "text": "REMARK"},
    ]
    experiments = [experiment(name, 2, 1, arms=OWN_ARMS) for name in "ab"]
    frozen = protocol(*experiments, hypotheses=[asked("P"), asked("Q")], deviations=["DEVIATION"])
    results = report(tmp_path, frozen, json.dumps(notes))
    order = ["SUMMARY", "CONCLUSION", "CAVEAT", "1 deviation", "REMARK"]
    assert re.findall("|".join(order), page_of(tmp_path).words) == order
    assert "DEVIATION" in page_of(tmp_path, "record.html").words
    first, second = (row["What limits it"] for row in sheet(tmp_path, "p-verdicts"))
    assert "note on a" in first and "CAVEAT" in second
    assert str(summary(results)).count("CAVEAT") == 1


def test_a_pooled_study_shows_its_held_out_table_with_scipys_standard_errors(tmp_path):
    def held_out(site):
        sides = {"training_environments": [s for s in "xyz" if s != site], "unseen_environments": [site]}
        return experiment(f"sites-{site}", 3, 1, arms=OWN_ARMS, pool="sites", **sides)

    store = write_store(tmp_path / "runs", protocol(*map(held_out, "xyz"), hypotheses=[asked(pool="splits")]))
    write_report(store, tmp_path)
    frames = {site: Contents(store).frame("run", f"sites-{site}").query("arm == 'mine'") for site in "xyz"}
    average = np.mean([frame[f"accuracy/test/{site}"] for site, frame in frames.items()], axis=0)
    row = sheet(tmp_path, "sites-by-held-out-domain-s2-accuracy")[1]
    assert [float(row["Average"]), float(row["Average error"])] == pytest.approx(
        [average.mean(), stats.sem(average)]
    )
    assert "Method x y z Average" in page_of(tmp_path).words


def test_arms_that_tie_with_the_penalty_off_have_no_winner(tmp_path):
    off = {"penalty_weight": Range.of(0.0)}
    arms = [ERM, *(one.model_copy(update={"search": one.search | off}) for one in PAPERS_ARMS[1:])]
    frozen = protocol(experiment("x", 2, 1, arms=arms), hypotheses=synthetic.HYPOTHESES[:1])
    report(tmp_path, frozen, edit=scoring(lambda run: 55 if run.arm == "erm" else 60))
    assert re.search("tie of 2 arms: A1 and A2.*penalty was off", page_of(tmp_path).words)


def test_a_gain_that_ends_below_a_constant_or_below_erm_shows_those_scores(tmp_path):
    frozen = protocol(experiment("x", 14, 1, arms=PAPERS_ARMS), hypotheses=synthetic.HYPOTHESES[:1])
    report(tmp_path, frozen, edit=scoring(lambda run: {"erm": 40, "A1": 10, "A2": 30}[run.arm]))
    (row,) = sheet(tmp_path, "h1-verdicts")
    assert re.findall(r"([\d.]+)%", list(row.values())[2]) == ["30.0", "10.0", "40.0", "50.0"]
    assert row["Verdict"].startswith("inconclusive") and "constant" in row["Verdict"]
    assert "Yes" not in page_of(tmp_path).words


def test_a_verdict_that_rests_on_another_arm_than_the_best_says_so(tmp_path):
    def level(run):
        # A2 gains 1 point each time. A3-in gains 30 in three replicates of 14, and loses 1 in the rest.
        return 52 + {"A2": 1, "A3-in": 30 if run.replicate < 3 else -1}.get(run.arm, 0)

    report(tmp_path, protocol(experiment("planted", 14, 1)), edit=scoring(level))
    assert re.search(
        r"A3-in is not significant.*rests on A2\D+1\.0", sheet(tmp_path, "h1-verdicts")[0]["What limits it"]
    )


def test_an_arm_that_never_trained_is_marked_and_never_the_best(tmp_path):
    def edit(record):
        return synthetic.diverged(record) if (record.kind, record.arm) == ("run", "A2") else record

    frozen = protocol(experiment("x", 2, 1, arms=PAPERS_ARMS), hypotheses=synthetic.HYPOTHESES[1:2])
    results = report(tmp_path, frozen, gains={"erm": -20, "A1": -30}, edit=edit)
    words = page_of(tmp_path).words
    assert "best mean: erm." in words and "2 of 6 runs diverged" in words and "2 of 6" in summary(results)[-1]
    assert all(row["A2 stand-in"] for row in sheet(tmp_path, "h1p-x-replicates"))
    assert [bool(row["S2 stand-in"]) for row in sheet(tmp_path, "x-arms")] == [False, False, True]
    assert runs_of(tmp_path).query("arm == 'A2'")["status"].tolist() == ["diverged"] * 2


def test_an_amended_result_follows_the_registered_one_and_each_has_its_own_runs(tmp_path):
    frozen = protocol(experiment("x", 10, 1, arms=PAPERS_ARMS), hypotheses=synthetic.HYPOTHESES[:1])
    store = write_store(tmp_path / "runs", frozen)
    synthetic.amend(store, frozen.model_copy(update={"seed": 1}))
    synthetic.write_records(store, gains={"A1": 12, "A2": 3})
    results = write_report(store, tmp_path)
    registered, amended = sheet(tmp_path, "h1-verdicts")
    assert registered["Verdict"].startswith("supported") and amended["Verdict"].startswith("contradicted")
    assert "exploratory" in amended["What limits it"] and "exploratory" not in registered["What limits it"]
    links = [link for link in page_of(tmp_path).links if link.startswith("runs.html#")]
    assert ["protocol=0" in link for link in links[:2]] == [True, False]
    runs = runs_of(tmp_path).query("arm == 'A2'")
    for lock, key in enumerate(["earlier_experiments", "experiments"]):
        chosen = [choice["run_id"] for choice in results[key][0]["selections"]["S1"]["A2"]]
        assert runs.loc[runs["protocol"] == lock, "id"].tolist() == chosen


def test_a_risk_is_shown_in_its_own_unit_and_less_of_it_is_a_gain(tmp_path):
    def edit(record):
        risk = {"erm": 0.5, "mine": 0.4, "theirs": 0.6}.get(record.arm)
        risks = {name: risk for name in record.metrics if record.kind == "run" and name.startswith("risk/")}
        return replace(record, metrics=record.metrics | risks)

    own = experiment("x", 2, 1, arms=OWN_ARMS, zero_risk=0.693)
    results = report(tmp_path, protocol(own, hypotheses=[asked(outcome="risk")]), edit=edit)
    for words in (page_of(tmp_path).words, " ".join(summary(results))):
        assert all(fact in words for fact in ("0.400 against 0.500", "+10.0", "0.01 of risk"))
    assert [float(row["mine"]) for row in sheet(tmp_path, "q-x-replicates")] == pytest.approx([0.4, 0.4])
    assert runs_of(tmp_path).query("arm == 'mine'")["risk, worst over all"].tolist() == [0.4, 0.4]


def test_a_regression_shows_no_accuracy(tmp_path):
    data = Component(name="table", options={"task": "regression"})
    own = experiment("x", 2, 1, arms=OWN_ARMS, data=data, zero_risk=1.0)
    report(tmp_path, protocol(own, hypotheses=[asked(outcome="risk")]))
    assert list(sheet(tmp_path, "x-environments")[0]) == ["Arm", "e1 risk", "e2 risk", "reversed risk"]
    assert not any("accuracy" in mark["panel"] for mark in sheet(tmp_path, "training-x"))


def test_a_study_that_stopped_at_a_look_says_so_and_lists_only_those_runs(tmp_path):
    own = experiment("x", 30, 1, arms=OWN_ARMS, looks=[15, 30])
    report(tmp_path, protocol(own, hypotheses=[asked()]), gains={"mine": 20})
    assert re.search(r"15 replicates.*15 and 30", sheet(tmp_path, "q-verdicts")[0]["What limits it"])
    assert set(runs_of(tmp_path)["replicate"]) == set(range(15))


def test_a_selected_checkpoint_has_its_own_row_with_the_score_that_was_tested(tmp_path):
    own = experiment("x", 6, 2, arms=OWN_ARMS, evaluation=Evaluation(checkpoints=4))

    def edit(record):
        """Checkpoint 2 scores best."""
        earlier = {
            prefix(checkpoint) + name: value + (5 if checkpoint == 2 else -5)
            for checkpoint in (1, 2, 3)
            for name, value in record.metrics.items()
            if name.startswith(("accuracy/", "risk/", "penalty/"))
        }
        return replace(record, metrics=record.metrics | earlier) if record.kind == "run" else record

    results = report(tmp_path, protocol(own, hypotheses=[asked()]), edit=edit)
    runs = runs_of(tmp_path).query("arm == 'mine'").sort_values("replicate")
    shown = runs[["S2" in labels for labels in runs["selection"]]]
    chosen = results["experiments"][0]["selections"]["S2"]["mine"]
    assert shown["step"].tolist() == [one["step"] for one in chosen] == [50] * 6
    expected = [one["outcome"] for one in chosen]
    assert shown["accuracy, worst over all"].tolist() == pytest.approx(expected, rel=1e-5)


def test_the_table_of_runs_has_every_run_once_and_the_runs_that_the_test_read(planted):
    runs, stored = runs_of(planted.reports), Contents(planted.store).frame("run", "planted")
    assert runs[["id", "shard"]].to_numpy().tolist() == stored[["id", "shard"]].to_numpy().tolist()
    worst = stored.filter(regex="^accuracy/test/").min(axis=1)
    assert runs["accuracy, worst over all"].tolist() == pytest.approx(worst.tolist(), rel=1e-5)
    for strategy, arms in planted.results["experiments"][0]["selections"].items():
        chosen = runs[[strategy in labels for labels in runs["selection"]]]
        for name, choices in arms.items():
            assert chosen.loc[chosen["arm"] == name, "id"].tolist() == [one["run_id"] for one in choices]


def test_probes_are_drawn_with_scipys_intervals(planted):
    probes = Contents(planted.store).frame("probe", "planted")
    chosen = [one["run_id"] for one in planted.results["experiments"][0]["selections"]["S1"]["A2"]]
    sample = probes.loc[probes["subject"].isin(chosen), "cka/linear/last"]
    mark = next(mark for mark in sheet(planted.reports, "representations-planted") if mark["label"] == "A2")
    expected = stats.ttest_1samp(sample, 0).confidence_interval()
    assert [float(mark[f"Linear CKA {end}"]) for end in ("lower", "upper")] == pytest.approx(
        list(expected), rel=1e-5
    )


def test_calibration_gives_medians_and_the_selected_kappa(tmp_path):
    def edit(record):
        if record.kind != "run" or record.arm != "A2":
            return record
        at_switch = {"risk_gradient": 6.0, "penalty_gradient": 2.0**record.trial, "sampling_share": 0.25}
        return replace(record, metrics=record.metrics | {f"switch/{key}": v for key, v in at_switch.items()})

    frozen = protocol(experiment("x", 2, 3, arms=PAPERS_ARMS), hypotheses=synthetic.HYPOTHESES[:1])
    results = report(tmp_path, frozen, edit=edit)
    ((name, ratio, noise, selected),) = (row.values() for row in sheet(tmp_path, "x-calibration"))
    assert (name, float(ratio), float(noise)) == ("A2", 3, 0.25)
    for choice in results["experiments"][0]["selections"]["S1"]["A2"]:
        assert f"{choice['hyperparameters']['penalty_weight']:.3g} (1)" in selected


def test_the_glossary_knows_every_built_in_method_and_mechanism(planted):
    environment = templates(Results.model_validate(planted.results))
    paper, glossary = (
        environment.get_template(f"{name}.html.jinja").module for name in ("paper", "glossary")
    )
    assert {*glossary.METHODS, *paper.METHODS} == set(filter(METHODS.is_built_in, METHODS.names()))
    assert set(paper.MECHANISMS) == set(filter(MECHANISMS.is_built_in, MECHANISMS.names()))
    assert all(part in paper.meaning(arm("lora(4)@last+A2(0.25)")) for part in ("rank 4", "last", "0.25"))


def test_failures_amendments_and_unofficial_data_are_disclosed(hostile):
    front, record = page_of(hostile.reports).words, page_of(hostile.reports, "record.html").words
    assert all(notice in front for notice in ("6 replicates", "1 made after a run", "Unofficial"))
    assert all(fact in record for fact in ("out of memory", "official ones: x.gz", "data: y"))
    assert set(runs_of(hostile.reports)["status"]) == {"done", "failed"}


def test_options_plugins_fallbacks_and_gpus_are_disclosed(tmp_path):
    def edit(record):
        if (record.kind, record.arm) != ("run", "erm"):
            return record
        return replace(record, details={"gpu": "H100"} if record.replicate else {"fallbacks": ["on <cpu>"]})

    options = {"data": {"label_noise": 0.125}, "network": {"depth": 7}, "arms": {"A1": {"balanced": False}}}
    fields = {"options": {"x": options}, "plugins": {"method mine": {"files": {"mine.py": "ab12"}}}}
    report(tmp_path, protocol(experiment("x", 2, 1, arms=PAPERS_ARMS)), edit=edit, lock_fields=fields)
    facts = (
        "label_noise: 0.125",
        "depth: 7",
        "balanced: false",
        "mine.py ab12",
        "1 record: on <cpu>",
        "H100",
    )
    assert [fact for fact in facts if fact not in page_of(tmp_path, "record.html").words] == []
    assert "on <cpu>" in page_of(tmp_path).words


def test_what_a_data_set_records_is_disclosed_once_and_only_if_there_is_any(tmp_path):
    faulty = provenance({}, left_out={f"{n:02}.txt": "hidden" for n in range(12)})
    faulty |= {"truncated": {"count": 1, "first": ["cut.jpg"]}, "missing_classes": {"zoo": ["cat"]}}
    fields = {
        "data": {"clean": provenance({}), "b": faulty, "c": faulty},
        "networks": {"c": {"source": "torchvision", "unofficial": True}},
    }
    frozen = protocol(*(experiment(name, 2, 1, arms=PAPERS_ARMS) for name in fields["data"]))
    report(tmp_path, frozen, lock_fields=fields, edit=lambda _: None)
    shown = page_of(tmp_path, "record.html").words
    assert "clean:" not in shown and "Files of c differ" in page_of(tmp_path).words
    assert "b and c: left out of the data: 00.txt (hidden), " in shown and "(hidden) and 2 more." in shown
    assert "kept: cut.jpg" in shown and "lacks: zoo: cat" in shown and "c: the pretrained weights" in shown


@pytest.mark.parametrize(
    "edit",
    [
        lambda record: None,
        lambda record: record if record.kind == "run" and record.replicate == 0 else None,
        lambda record: synthetic.diverged(record) if record.kind == "run" else None,
    ],
    ids=["no record", "one replicate without its follow-up", "all diverged"],
)
def test_an_unfinished_study_is_provisional_and_shows_no_verdict(tmp_path, edit):
    results = report(tmp_path, protocol(experiment(replicates=2, trials=1)), edit=edit)
    (tmp_path / "glossary.html").unlink()
    shown = all_words(tmp_path) + " ".join(summary(results))
    assert "No verdict yet" in page_of(tmp_path).words
    assert not re.findall(r"(?:Table|Figure) \d+\. (?!Provisional)", shown)
    assert not re.findall(r"supported|contradicted|inconclusive|confirmed|\bNone\b|\bnan\b", shown)
