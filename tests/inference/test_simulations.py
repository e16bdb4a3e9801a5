import numpy as np
import pytest
from scipy import stats
from statsmodels.stats.power import TTestPower

from analysis.inference.correlation import correlation_test
from analysis.inference.one_sided import Variance
from analysis.inference.paired import p_greater
from analysis.inference.power import (
    Design,
    PairedStudies,
    Pilot,
    power_curve,
    saddlepoint_p,
    smallest_tau,
    spread_up_to,
)
from benchmarks.calibration import LIMIT, SCENARIOS, sampled_arms, simulate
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
def test_false_support_is_at_most_five_percent(name):
    assert 0 < simulate(BY_NAME[name], 1500)["supported"] <= LIMIT


@pytest.mark.parametrize("name", [*NULLS, "baselines: three equal, R = 12"])
def test_few_of_200_null_studies_reach_a_verdict(name):
    assert max(simulate(BY_NAME[name], 200).values()) <= stats.binom.ppf(0.995, 200, 0.025) / 200


def test_arms_that_differ_independently_mislead_the_concordance_test_and_not_the_correlation_test():
    assert sum(simulate(BY_NAME["concordance: independent means, 24 arms"], 100).values()) > 0.2
    null, real = (
        simulate(BY_NAME[f"correlation: {n}"], k) for n, k in (("independent means", 200), ("τ = 0.5", 50))
    )
    assert max(null["supported"], null["contradicted"]) <= stats.binom.ppf(0.995, 200, 0.025) / 200
    assert min(null["covered"], real["covered"]) >= 0.93 and real["supported"] > 0.7


def test_collapses_are_not_taken_for_a_gain():
    assert simulate(BY_NAME["paired: equal means, mechanisms collapse 10%"], 100)["supported"] <= LIMIT


@pytest.mark.parametrize(
    "name", ["300 rows, R = 30, fixed split", "worst case, (70, 85, 85) against (70, 70, 70)"]
)
def test_shared_rows_mislead_a_test_over_seeds_and_not_the_verdict(name):
    rates = simulate(BY_NAME[f"learners: {name}"], 60)
    assert (
        rates["supported"] <= stats.binom.ppf(0.995, 60, 0.025) / 60
        and rates["by a t-test over seeds"] > 0.25
    )


def test_real_effects_are_found():
    assert simulate(BY_NAME["paired: one gains 2 points"], 100)["supported"] > 0.7
    assert simulate(BY_NAME["baselines: gains of 1, 2 and 3"], 100)["supported"] > 0.7
    assert simulate(BY_NAME["concordance: 2x, x"], 100)["supported"] > 0.9


def test_every_scenario_repeats_from_its_seed():
    assert [simulate(scenario, 1) for scenario in SCENARIOS] == [
        simulate(scenario, 1) for scenario in SCENARIOS
    ]


@pytest.mark.parametrize(("mechanisms", "family"), [(1, 1), (2, 3)])
def test_power_on_normal_noise_is_near_the_t_tests(mechanisms, family):
    pilot = np.random.default_rng(0).normal(size=(2000, mechanisms))
    pilot = 7 + 3 * pilot / pilot.std(axis=0)
    (point,) = power_curve(
        Pilot.of(pilot), 2.0, Design(mechanisms, family), replicates=[20], studies=1000
    ).curve
    expected = TTestPower().power(2 / 3, 20, alpha=0.025 / mechanisms / family, alternative="larger")
    assert point.power == pytest.approx(expected, abs=0.05)


def test_no_number_of_replicates_removes_the_rows_share_of_the_chance():
    noise = np.random.default_rng(0).normal(size=(2000, 1, 1))
    pilot = Pilot(noise - noise.mean(), rows=Variance(np.ones((1, 1)), np.full((1, 1), 31.0)))
    (point,) = power_curve(pilot, 2.0, Design(1), replicates=[100], studies=2000).curve
    assert point.power == pytest.approx(stats.nct.sf(stats.t.ppf(0.975, 31), 31, 2 / 1.01**0.5), abs=0.04)


def test_the_saddlepoint_is_near_the_exact_p():
    rng = np.random.default_rng(0)
    tables = rng.standard_t(4, size=(60, 20)) + np.linspace(0.2, 1.2, 60)[:, None]
    exact = np.array(p_greater(tables.T))
    tail = (exact > 1e-4) & (exact < 0.5)
    assert saddlepoint_p(tables)[tail] == pytest.approx(exact[tail], rel=0.15)
    wins, losses, ties = saddlepoint_p(np.array([[1.0] * 25, [-1.0] * 25, [0.0] * 25]))
    assert wins < 1e-6 and min(losses, ties) > 0.49


@pytest.mark.parametrize("replicates", [16, 40])
def test_the_smallest_effect_is_near_the_t_tests(replicates):
    pilot = np.random.default_rng(0).normal(size=2000)
    studies = PairedStudies(Pilot.of(3 * pilot / pilot.std()), replicates, Design(2, family=3))
    expected = 3 * TTestPower().solve_power(None, replicates, 0.025 / 6, 0.8, alternative="larger")
    assert (effect := studies.smallest_effect()) == pytest.approx(expected, rel=0.08)
    assert len(studies.confirming(range(400), effect)) in range(320, 325)


def test_a_worse_baseline_costs_power_only_if_it_is_noisy():
    noise = np.random.default_rng(0).normal(size=(200, 1, 2))

    def smallest(gains):
        return PairedStudies(Pilot.of(gains), 24, Design(1), studies=100).smallest_effect()

    assert smallest(noise + np.array([0, 9])) == pytest.approx(smallest(noise[..., 0]), rel=0.01)
    assert smallest(noise * [1, 10] + [0, 2]) > 4 * smallest(noise[..., 0])
    assert PairedStudies(Pilot.of(noise), 10, Design(8, family=12), studies=20).smallest_effect() is None


@pytest.mark.slow
def test_the_smallest_tau_is_confirmed_in_four_studies_of_five():
    rng = np.random.default_rng(0)
    tau = smallest_tau(*sampled_arms(rng, arms=300), 12, Design(24, family=5))
    found = [correlation_test(*sampled_arms(rng, tau)).p_two_sided <= 0.01 for _ in range(200)]
    assert np.mean(found) == pytest.approx(0.8, abs=0.1)


def test_no_tau_is_found_where_arms_do_not_differ_and_a_small_pilot_is_doubted():
    assert smallest_tau(np.arange(60.0).reshape(6, 10), np.ones((6, 10)), 12, Design(24)) is None
    assert spread_up_to(4) == pytest.approx((3 / stats.chi2.ppf(0.2, 3)) ** 0.5)


def test_a_huge_effect_needs_the_fewest_replicates_that_can_reject():
    pilot = np.random.default_rng(0).normal(size=(10, 8))
    result = power_curve(Pilot.of(pilot), 50.0, Design(8, family=12), studies=20)
    assert [(point.replicates, point.power) for point in result.curve] == [(10, 0), (12, 1)]
    assert result.replicates_needed == result.fewest_replicates == 12


def test_a_tiny_effect_is_out_of_reach():
    pilot = np.random.default_rng(0).normal(size=(10, 2))
    assert (
        power_curve(Pilot.of(pilot), 0.01, Design(2), replicates=[10, 25], studies=20).replicates_needed
        is None
    )


@pytest.mark.parametrize(("rows", "effect"), [(2, 1.0), (5, 0.0), (5, np.nan)])
def test_power_refuses_bad_input(rows, effect):
    with pytest.raises(InputError):
        power_curve(Pilot.of(np.ones((rows, 2))), effect, Design(2))
