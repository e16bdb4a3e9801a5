"""Answers, rankings and the paper's expectations, on stores with planted effects."""

from dataclasses import replace

import pytest

from analysis.evidence import gather
from analysis.evidence.answers import answer
from study.protocol.schema import Component, Hypothesis
from study.protocol.settings import Range
from study.store.contents import Contents
from tests.synthetic_store import BASE, arm, diverged, experiment, protocol, write_store

ASKED = Hypothesis(name="Mine", test="paired", strategy="S2", baseline="erm")


def weighted(name, weight):
    own = arm(name)
    return own.model_copy(update={"search": own.search | {"penalty_weight": Range.of(weight)}})


def results_of(folder, arms, **effects):
    setting = experiment(replicates=3, trials=1, arms=[arm("erm", "erm", "baseline"), *arms])
    return gather(Contents(write_store(folder, protocol(setting, hypotheses=[ASKED]), noise=0, **effects)))


@pytest.mark.parametrize(
    ("verdicts", "expected"),
    [
        (["supported"], "yes"),
        (["supported", "equivalent"], "in part"),
        (["supported", "contradicted"], "mixed"),
        (["contradicted", "equivalent"], "no"),
        (["contradicted", "inconclusive"], "no in part"),
        (["equivalent"], "no effect that matters"),
        (["equivalent", "inconclusive"], "not shown"),
        (["not testable"], "not shown"),
        (["descriptive"], "no verdict"),
        (["provisional"], "unfinished"),
        ([], "exploratory"),
    ],
)
def test_an_answer_agrees_with_its_verdicts(verdicts, expected):
    assert answer(set(verdicts)) == expected


@pytest.mark.parametrize(("weight", "off"), [(0, True), (100, False)])
def test_arms_that_tie_are_all_best_and_a_penalty_that_was_off_is_named(tmp_path, weight, off):
    arms = [weighted("A1", weight), weighted("A2", weight), weighted("A3-in", 100)]
    (ranking,) = results_of(tmp_path, arms, gains={"A1": 5, "A2": 5, "A3-in": 4})["rankings"]
    assert (ranking["best"], ranking["penalty_off"], ranking["beats_constant"]) == (["A1", "A2"], off, True)
    assert [one["mean"] - BASE for one in ranking["arms"]] == [5, 5, 4, 0]
    assert [one.get("penalty_off") for one in ranking["arms"]] == [off, off, 0, None]


def test_neither_an_oracle_nor_a_stand_in_is_best(tmp_path):
    def edit(record):
        return diverged(record) if (record.kind, record.arm, record.replicate) == ("run", "A1", 0) else record

    arms = [arm("oracle", "oracle", "oracle"), arm("A1")]
    (ranking,) = results_of(tmp_path, arms, gains={"oracle": 20, "A1": 20, "erm": -9}, edit=edit)["rankings"]
    assert (ranking["best"], ranking["beats_constant"]) == (["erm"], False)


def similarity(name, by_arm):
    def edit(record):
        if record.kind != "probe" or record.arm not in by_arm:
            return record
        return replace(record, metrics=record.metrics | {f"{name}/linear/last": by_arm[record.arm]})

    return edit


def test_runs_without_their_penalty_do_not_decide_an_expectation(tmp_path):
    edit = similarity("cka_erm", {"A1": 0.3, "A2": 1.0})
    results = results_of(tmp_path, [weighted("A1", 100), weighted("A2", 0)], edit=edit)
    observed = results["experiments"][0]["expectations"]["girm_against_erm"]
    assert (observed["mean"], observed["side"], observed["penalised"]["mean"]) == (0.65, "high", 0.3)
    assert results["expectations"]["girm_against_erm"]["finding"] == "met"


def test_an_expectation_that_is_not_met_names_the_arm_that_came_nearest(tmp_path):
    edit = similarity("cka_erm", {"A1": 0.6, "A2": 1.0})
    found = results_of(tmp_path, [arm("A1"), arm("A2")], edit=edit)["expectations"]["girm_against_erm"]
    assert (found["finding"], found["closest"]["arm"], found["closest"]["mean"]) == ("not met", "A1", 0.6)


@pytest.mark.parametrize(("oracle", "finding"), [(0.1, "uninformative"), (0.9, "met")])
def test_a_low_similarity_says_nothing_where_the_oracles_is_low_too(tmp_path, oracle, finding):
    edit = similarity("cka", {"erm": 0.2, "oracle": oracle})
    results = results_of(tmp_path, [arm("oracle", "oracle", "oracle"), arm("A1")], edit=edit)
    assert results["expectations"]["erm_between"]["finding"] == finding


def test_interpretations_of_absent_data_sets_are_not_relevant(tmp_path):
    general = "α stays at zero."
    teacher = "Anti-causal teacher data is made so."
    imagenet = "ImageNet-C and ImageNet-R have no training domains."
    setting = experiment(replicates=1, trials=1, arms=[arm("A1")], data=Component(name="teacher_causal"))
    frozen = protocol(setting, hypotheses=[], interpretations=[general, teacher, imagenet])
    assert gather(Contents(write_store(tmp_path, frozen)))["relevant_interpretations"] == [general, teacher]
