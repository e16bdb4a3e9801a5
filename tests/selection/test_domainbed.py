"""DomainBed's rules, against what its own code picks from the same made-up scores."""

import random

import pytest

from study.protocol.schema import Analysis, Evaluation, Experiment, prefix
from study.selection import rules

TRIALS = 4
CHECKPOINTS = (1, 2, None)
EXPERIMENT = Experiment.model_construct(
    training_environments=["0", "1"], unseen_environments=["2"], evaluation=Evaluation(checkpoints=3)
)
# For the seeds 0 to 19, the trial and checkpoint (3 is the last) that model_selection.py picks at b93c22a.
PICKS = {
    "training-domain": "01 31 33 32 11 21 12 31 32 22 31 31 13 12 31 23 22 31 23 32",
    "leave-one-out": "22 31 21 32 22 22 22 33 11 11 12 31 13 22 21 02 23 31 32 31",
    "test-domain": "23 03 33 33 13 13 23 33 23 23 33 33 33 13 33 03 13 13 13 33",
}


def sweep(seed, levels=3):
    """Trial -> metrics. With few levels of accuracy, most choices are among equals."""
    rng = random.Random(seed)
    names = [f"accuracy/validation/{e}" for e in "012"] + [f"left_out/fit/accuracy/{e}" for e in "01"]
    return {
        trial: {
            prefix(k) + name: 100 * int(rng.random() * levels) / (levels - 1)
            for k in CHECKPOINTS
            for name in names
        }
        | {f"constant/validation/{e}": 50 for e in "01"}
        for trial in range(TRIALS)
    }


def picked(finite, strategy):
    best = rules.pick(rules.candidates(finite, EXPERIMENT, None, strategy), strategy, Analysis())
    return f"{best.trial}{best.checkpoint or 3}"


@pytest.mark.parametrize("strategy", PICKS)
def test_it_picks_what_domainbed_picks(strategy):
    assert [picked(sweep(seed), strategy) for seed in range(20)] == PICKS[strategy].split()
