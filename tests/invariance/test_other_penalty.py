"""Selection by another mechanism's penalty, as in `S3a(A2)`."""

import math

import pytest

from study.errors import InputError
from study.protocol import plan
from study.protocol.schema import Analysis
from study.selection import rules
from tests.invariance.test_optional import load, run
from tests.selection.test_rules import EXPERIMENT, metrics

STUDY = {
    "arms": ["erm", "A1", "A2"],
    "search": {"penalty_weight": {"log_uniform": [1, 1e3]}, "warmup_fraction": 0.5},
    "skip": ["sda", "joint", "readaptation", "probe"],
}


def plain_choice(runs, environments, mechanism):
    """S3a: among the quarter of the useful trials with the lowest penalty, the most accurate."""

    def mean(run, start):
        return sum(run.metrics[f"{start}/{name}"] for name in environments) / len(environments)

    useful = [r for r in runs if mean(r, "accuracy/validation") > mean(r, "constant/validation") + 5] or runs
    penalties = {r.id: max(mean(r, f"penalty/validation/{mechanism}"), 0) for r in useful}
    limit = sorted(penalties.values())[math.ceil(len(useful) / 4) - 1]
    kept = [r for r in useful if penalties[r.id] <= limit]
    return min(kept, key=lambda r: (-mean(r, "accuracy/validation"), penalties[r.id], r.trial))


def test_a_study_selects_tests_and_audits_by_it(tmp_path, girm):
    hypothesis = {"strategy": "s3a( A2 )", "arms": ["A1"]}
    results, records = run(girm, tmp_path, hypothesis=hypothesis, **STUDY, trials=8, replicates=4)
    environments = load(tmp_path, **STUDY).experiments[0].training_environments

    def chosen(arm, replicate, mechanism):
        runs = [r for r in records if (r.kind, r.arm, r.replicate) == ("run", arm, replicate)]
        return plain_choice(runs, environments, mechanism)

    def outcome(run):
        return min(value for name, value in run.metrics.items() if name.startswith("accuracy/test/"))

    gains = [outcome(chosen("A1", r, "A2")) - outcome(chosen("erm", r, "A2")) for r in range(4)]
    (entry,) = results["hypotheses"]
    assert entry["strategy"] == "S3a(A2)"
    assert entry["estimate"] == pytest.approx(sum(gains) / 4)
    assert any(chosen(arm, r, "A2") != chosen(arm, r, "A1") for arm in ("erm", "A1") for r in range(4))


def test_it_reads_that_penalty_on_the_training_environments_alone():
    finite = {trial: metrics([70, 70], [70], penalty) for trial, penalty in enumerate([1, 2, 3])}
    for trial, (seen, elsewhere) in enumerate([(3, 0), (1, 50), (2, 0)]):
        finite[trial] |= {f"penalty/validation/A2/{name}": seen for name in "ab"}
        finite[trial] |= {"penalty/validation/A2/c": elsewhere, "penalty/test/A2/a": elsewhere}
    for strategy, expected in [("S3a", 0), ("S3a(A2)", 1), ("S3b(A2)", 1)]:
        candidates = rules.candidates(finite, EXPERIMENT, "A1", strategy)
        assert rules.pick(candidates, strategy, Analysis()).trial == expected
        assert not [name for name in candidates[1].metrics if "/test/" in name or name.endswith("/c")]


def test_asking_for_it_retrains_nothing(tmp_path):
    usual, other = (load(tmp_path, hypothesis={"strategy": name}, **STUDY) for name in ("S3a", "S3a(A2)"))
    assert plan.replicates(usual)[0].runs == plan.replicates(other)[0].runs


@pytest.mark.parametrize(
    ("strategy", "changes", "advice"),
    [
        ("S3a(a2)", {}, "did you mean 'A2'"),
        ("S3a(A3-all)", {}, "A1, A2"),
        ("S3a(A2)", {"evaluation": {"penalties": "own"}}, "penalties: all"),
        ("S2(A2)", {}, "brackets"),
        ("S3a()", {}, "unknown selection strategy"),
    ],
)
def test_a_penalty_that_the_runs_would_lack_is_refused(tmp_path, strategy, changes, advice):
    with pytest.raises(InputError, match=f"hypotheses.H.strategy: .*{advice}"):
        load(tmp_path, hypothesis={"strategy": strategy}, **STUDY | changes)
