import json
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from study.protocol.schema import Analysis, Evaluation, Experiment
from study.selection import STRATEGIES, rules

CASES = json.loads((Path(__file__).parents[1] / "inference" / "analysis_cases.json").read_text())
(CASE,) = [case for case in CASES["cases"] + CASES["extra_cases"] if case["kind"] == "selection"]
EXPERIMENT = Experiment.model_construct(training_environments=["a", "b"], unseen_environments=["c"])


def select(finite, strategy):
    best = rules.pick(rules.candidates(finite, EXPERIMENT, None, strategy), strategy, Analysis())
    return best and best.trial


def metrics(seen, unseen, penalty, constant=50):
    found = {
        f"accuracy/validation/{name}": value for name, value in zip("abc", [*seen, *unseen], strict=True)
    }
    for name in "ab":
        found |= {f"penalty/validation/A1/{name}": penalty / 2, f"constant/validation/{name}": constant}
    return found


@pytest.mark.parametrize(("strategy", "expected"), CASE["expected"].items())
def test_the_worked_case(strategy, expected):
    finite = {
        i: metrics(
            t["train_env_val_acc"],
            t["test_env_val_acc"],
            t["penalty"],
            CASE["input"]["constant_predictor_acc"],
        )
        for i, t in enumerate(CASE["input"]["trials"])
        if not t["diverged"]
    }
    assert select(finite, strategy) == expected


@settings(derandomize=True, max_examples=200, deadline=None)
@given(st.lists(st.tuples(*[st.integers(45, 70)] * 3, st.integers(-2, 6)), min_size=1, max_size=12))
def test_strategies_equal_sorting_by_their_definition(rows):
    finite = {i: metrics(row[:2], row[2:3], row[3]) for i, row in reversed(list(enumerate(rows)))}
    trials = [(i, (a + b) / 2, max(p, 0)) for i, (a, b, _, p) in enumerate(rows)]
    trials = [t for t in trials if t[1] > 55] or trials
    k = -(-len(trials) // 4)
    low = [t for t in trials if sum(other[2] < t[2] for other in trials) < k]
    high = [t for t in trials if sum(other[1] > t[1] for other in trials) < k]
    expected = {
        "S1": min(range(len(rows)), key=lambda i: -min(rows[i][:3])),
        "S2": min(range(len(rows)), key=lambda i: -min(rows[i][:2])),
        "S3a": min(low, key=lambda t: (-t[1], t[2]))[0],
        "S3b": min(high, key=lambda t: (t[2], -t[1]))[0],
    }
    assert {s: select(finite, s) for s in expected} == expected


@pytest.mark.parametrize("strategy", ("S1", "S2", "S3a", "S3b"))
def test_nothing_is_chosen_when_every_trial_diverged(strategy):
    assert select({}, strategy) is None


@pytest.mark.parametrize("strategy", STRATEGIES.names())
def test_no_strategy_is_handed_a_test_split_or_an_unseen_environment_that_it_did_not_declare(strategy):
    # One name ends in another, and each value says where it was measured.
    evaluation = Evaluation(checkpoints=2, groups=["g"], pooled=True)
    experiment = EXPERIMENT.model_copy(
        update={"unseen_environments": ["c", "far/a"], "evaluation": evaluation}
    )
    unseen = ["c", "far/a", "pooled:all", "pooled:unseen"]
    recorded = {
        f"{start}{metric}/{split}/{inner}{name}": 100 * (split == "test") + 10 * (name in unseen)
        for start in ("", "checkpoint/1/")
        for metric, inner in (
            ("accuracy", ""),
            ("constant", ""),
            ("penalty", "A1/"),
            ("left_out", "accuracy/"),
        )
        for split in ("fit", "validation", "test")
        for name in ("a", "b", "group:g", "pooled:training", *unseen)
    } | dict.fromkeys(["worst_case_error", "cka/linear/last", "sweep/0.5", "checkpoint/1/sweep/a"], 1000)
    declared = strategy in ("S1", "test-domain", "script-oracle")
    for found in rules.candidates({0: recorded}, experiment, None, strategy):
        seen = {*found.metrics.values(), *found.scores, *found.groups.values(), *found.left_out.values()}
        assert seen | {found.constant} == ({0, 10} if declared else {0})
        assert len(found.metrics) == 4 * 2 * (8 if declared else 4)
