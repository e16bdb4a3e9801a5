import numpy as np
import pytest
from scipy import stats
from statsmodels.stats.power import TTestPower

from analysis.inference.power import power_curve
from benchmarks.calibration import LIMIT, SCENARIOS, simulate
from study.errors import InputError

BY_NAME = {scenario.name: scenario for scenario in SCENARIOS}


NULLS = [
    "paired: every search works",
    "paired: 70% of searches work",
    "concordance: 2x, 0",
    "baselines: one equal, two far worse",
]


@pytest.mark.slow
@pytest.mark.parametrize("name", NULLS)
def test_false_support_is_at_most_three_percent(name):
    assert 0 < simulate(BY_NAME[name], 1500)["supported"] <= LIMIT


@pytest.mark.parametrize("name", [*NULLS, "baselines: three equal, R = 12"])
def test_few_of_200_null_studies_reach_a_verdict(name):
    assert max(simulate(BY_NAME[name], 200).values()) <= stats.binom.ppf(0.995, 200, 0.025) / 200


def test_arms_that_differ_independently_mislead_the_concordance_test_and_not_the_correlation_test():
    assert simulate(BY_NAME["concordance: independent means, 24 arms"], 100)["supported"] > 0.15
    null, real = (
        simulate(BY_NAME[f"correlation: {n}"], k) for n, k in (("independent means", 200), ("τ = 0.5", 50))
    )
    assert max(null["supported"], null["contradicted"]) <= stats.binom.ppf(0.995, 200, 0.025) / 200
    assert min(null["covered"], real["covered"]) >= 0.93 and real["supported"] > 0.7


def test_collapses_mislead_the_test_and_the_fragility_check_catches_it():
    rates = simulate(BY_NAME["paired: equal means, mechanisms collapse 10%"], 100)
    assert rates["supported"] > 0.5 and rates["not fragile"] <= LIMIT


def test_real_effects_are_found():
    assert simulate(BY_NAME["paired: one gains 2 points"], 100)["supported"] > 0.7
    assert simulate(BY_NAME["baselines: gains of 1, 2 and 3"], 100)["supported"] > 0.7
    assert simulate(BY_NAME["concordance: 2x, x"], 100)["supported"] > 0.9


def test_every_scenario_repeats_from_its_seed():
    assert [simulate(scenario, 2) for scenario in SCENARIOS] == [
        simulate(scenario, 2) for scenario in SCENARIOS
    ]


@pytest.mark.parametrize(("mechanisms", "family"), [(1, 1), (2, 3)])
def test_power_on_normal_noise_is_near_the_t_tests(mechanisms, family):
    pilot = np.random.default_rng(0).normal(size=(2000, mechanisms))
    pilot = 7 + 3 * pilot / pilot.std(axis=0)
    (point,) = power_curve(pilot, 2.0, family=family, replicates=[20], studies=1000).curve
    expected = TTestPower().power(2 / 3, 20, alpha=0.025 / mechanisms / family, alternative="larger")
    assert point.power == pytest.approx(expected, abs=0.05)
    assert point.power_not_fragile < point.power


def test_a_huge_effect_needs_the_fewest_replicates_that_can_reject():
    pilot = np.random.default_rng(0).normal(size=(10, 8))
    result = power_curve(pilot, 50.0, family=12, studies=20)
    assert [(point.replicates, point.power) for point in result.curve] == [(10, 0), (12, 1)]
    assert result.replicates_needed == result.fewest_replicates == 12


def test_a_tiny_effect_is_out_of_reach():
    pilot = np.random.default_rng(0).normal(size=(10, 2))
    assert power_curve(pilot, 0.01, replicates=[10, 25], studies=20).replicates_needed is None


@pytest.mark.parametrize(("rows", "effect"), [(2, 1.0), (5, 0.0), (5, np.nan)])
def test_power_refuses_bad_input(rows, effect):
    with pytest.raises(InputError):
        power_curve(np.ones((rows, 2)), effect)
