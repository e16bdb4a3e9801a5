"""The test across arms, against SciPy, plain loops, and the bundle's own script."""

import math

import numpy as np
import pytest
from scipy import stats

from analysis.audit import recompute
from analysis.inference.correlation import correlation_test
from analysis.inference.rank_permutation import permuted_tau


def tables(seed, replicates=10, arms=12, link=1.0, noise=0.5):
    rng = np.random.default_rng(seed)
    x, other = rng.normal(size=(2, arms))
    return [true + noise * rng.normal(size=(replicates, arms)) for true in (x, link * x + 0.4 * other)]


@pytest.mark.parametrize("arms", [5, 24, 60])
def test_the_permutations_are_scipys_exact_ones(arms):
    left, right = tables(arms, arms=arms, link=0.1)
    found = correlation_test(left, right)
    expected = stats.kendalltau(left.mean(axis=0), right.mean(axis=0), method="exact")
    assert (found.tau_of_means, found.p_permutation) == pytest.approx(tuple(expected), rel=1e-9)


def test_with_ties_they_are_those_of_scipys_permutation_test():
    left, right = np.array([[1.0, 1, 2, 3, 4], [1, 3, 2, 5, 5]])

    def tau(order):
        return stats.kendalltau(left, order).statistic

    expected = stats.permutation_test([right], tau, permutation_type="pairings", alternative="greater")
    assert permuted_tau(left, right)[:2] == pytest.approx((expected.statistic, expected.pvalue))


def test_tau_is_that_of_each_half_circle_with_the_rest():
    left, right = tables(0, replicates=7)
    halves = [np.split(np.roll(np.arange(7), -start), [3]) for start in range(7)]
    taus = [stats.kendalltau(left[a].mean(axis=0), right[b].mean(axis=0)).statistic for a, b in halves]
    assert correlation_test(left, right).tau == pytest.approx(np.mean(taus))


@pytest.mark.parametrize(("replicates", "arms", "digits"), [(10, 12, 9), (7, 6, 0), (35, 5, 9), (4, 9, -1)])
def test_the_bundles_script_gets_the_same_p(replicates, arms, digits):
    left, right = (side.round(digits) for side in np.multiply(tables(1, replicates, arms), 3))
    assert correlation_test(left, right).p_two_sided == pytest.approx(recompute.correlation(left, right))


@pytest.mark.parametrize("seed", range(30))
def test_verdict_interval_and_p_agree_and_mirror(seed):
    left, right = tables(seed, link=seed / 30)
    found = correlation_test(left, right)
    mirrored = correlation_test(left, -right)
    lower, upper = found.interval
    assert -1 <= lower <= found.tau <= upper <= 1
    assert (lower > 0 or upper < 0) == (found.p_two_sided <= 0.05)
    assert found.p_two_sided >= max(found.p_permutation, found.p_jackknife) - 1e-12
    assert (*mirrored.interval, mirrored.p_two_sided) == pytest.approx((-upper, -lower, found.p_two_sided))
    order = np.random.default_rng(seed).permutation(12)
    offsets = np.arange(10)[:, None]
    assert correlation_test(left[:, order] + offsets, right[:, order]).interval == pytest.approx(
        found.interval
    )


@pytest.mark.parametrize(("arms", "p"), [(8, 0.01), (24, 1e-6)])
def test_perfect_agreement_is_supported(arms, p):
    left, _ = tables(0, arms=arms, noise=0)
    found = correlation_test(left, left)
    assert (found.verdict, found.tau, found.interval[1]) == ("supported", 1, pytest.approx(1))
    assert found.p_two_sided < p


def test_replicates_cannot_stand_in_for_arms():
    def width(**sizes):
        return np.ptp(correlation_test(*tables(3, link=0, noise=0.1, **sizes)).interval)

    assert width(replicates=1000, arms=12) > 0.5 > width(replicates=10, arms=60)


def test_a_link_through_size_alone_goes_when_size_is_held_fixed():
    size = np.linspace(0, 8, 30)
    (left, right) = tables(0, arms=30, link=0, noise=0.2)
    assert correlation_test(left + size, right + size).verdict == "supported"
    fixed = correlation_test(left + size, right + size, parameter_counts=np.exp(size))
    assert fixed.verdict == "inconclusive"
    assert fixed.tau == pytest.approx(correlation_test(left, right, parameter_counts=np.exp(size)).tau)
    left, right = tables(0, arms=30, noise=0.2)
    assert correlation_test(left + size, right - size, parameter_counts=np.exp(size)).verdict == "supported"
    equal = correlation_test(left, right, parameter_counts=[7] * 30)
    assert equal.interval == pytest.approx(correlation_test(left, right).interval)


def test_what_cannot_be_tested():
    left, right = tables(0)
    for pair in ((left[:3], right[:3]), (left[:, :3], right[:, :3]), (left, 0 * right), (0 * left, right)):
        found = correlation_test(*pair)
        assert (found.verdict, found.p_two_sided) == ("not testable", 1) and found.not_testable_because
    assert math.isnan(correlation_test(left[:1], right[:1]).tau)
    with pytest.raises(ValueError, match="positive parameter counts"):
        correlation_test(left, right, parameter_counts=[0] * 12)
