"""The test for new rows and domains, the guard and the looks, against plain loops, SciPy and published
tables."""

from itertools import permutations

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

from analysis.inference.collapses import bad_replicate
from analysis.inference.one_sided import of_shared_rows
from analysis.inference.outcomes import Bracket, Score, ahead, behind
from analysis.inference.paired import Sides, paired_test
from analysis.inference.spending import levels

quick = settings(derandomize=True, max_examples=40, deadline=None)


def both_ends(value, changes):
    return Bracket(Score(value, changes), Score(value, changes))


def drawn(rng, arms, domains=1, replicates=10, shift=0.0):
    shape = (domains, replicates, arms)
    changes = 0.2 * (rng.normal(size=(1, 1, arms, 32)) + rng.normal(size=(*shape, 32)))
    return both_ends(shift + rng.normal(size=shape), changes)


def test_the_p_value_is_the_larger_of_the_sign_flips_and_welchs_with_the_rows_variance():
    rng = np.random.default_rng(0)
    arm = drawn(rng, 1, shift=3)
    baseline = drawn(rng, 1)
    gains = (arm.low.value - baseline.low.value)[0, :, 0]
    without = gains[:, None] + (arm.low.changes - baseline.low.changes)[0, :, 0]
    d = without - without.mean(axis=1, keepdims=True)
    rows = 31 / 32 * np.mean([d[r] @ d[s] for r, s in permutations(range(10), 2)])
    welch = stats.ttest_ind_from_stats(
        gains.mean(), gains.std(ddof=1), 10, 0, (32 * rows) ** 0.5, 32, equal_var=False, alternative="greater"
    )
    assert 2**-10 < welch.pvalue == pytest.approx(ahead(arm, baseline).p[0, 0])
    exact = Bracket.exact(arm.low.value), Bracket.exact(baseline.low.value)
    assert ahead(*exact).p[0, 0] == 2**-10


def test_on_a_fixed_split_the_rows_variance_is_that_of_a_mean_over_rows():
    by_row = np.random.default_rng(0).normal(size=32)
    changes = np.array([np.delete(by_row, row).mean() - by_row.mean() for row in range(32)])
    found = of_shared_rows(np.tile(changes, (10, 1)))
    assert (found.value, found.freedom) == pytest.approx((stats.sem(by_row) ** 2, 31))


def test_a_few_subjects_give_few_degrees_of_freedom_and_a_single_one_no_bound():
    changes = np.zeros((10, 32))
    changes[:, :4] = [1, -1, 2, -2]
    assert of_shared_rows(changes).freedom == 3
    changes[:9, 0] = np.nan
    assert np.isfinite(of_shared_rows(changes).value)
    changes[:, 0] = np.nan
    arm = both_ends(np.full((1, 10, 1), 5.0), changes[None, :, None])
    baseline = both_ends(np.zeros((1, 10, 1)), np.zeros((1, 10, 1, 32)))
    found = paired_test(np.full(10, 5.0), sides=Sides(ahead(arm, baseline), behind(arm, baseline)))
    assert (found.verdict, found.interval) == ("inconclusive", (-np.inf, np.inf))


def test_for_a_new_domain_the_domains_means_are_the_sample():
    rng = np.random.default_rng(0)
    gains = rng.normal(3, 2, (5, 1, 1)) + 0.1 * rng.normal(size=(5, 12, 1))
    pair = Bracket.exact(gains), Bracket.exact(0 * gains)
    sides = Sides(ahead(*pair, new_domains=True), behind(*pair, new_domains=True))
    found, expected = paired_test(gains.mean(axis=0), sides=sides), stats.ttest_1samp(gains.mean(axis=1), 0)
    assert found.interval == pytest.approx(np.ravel(expected.confidence_interval()))
    assert found.p_two_sided == pytest.approx(expected.pvalue[0])


def test_a_worst_case_lies_between_the_least_test_score_and_that_where_validation_is_worst():
    test = Score(np.array([[71.0, 69, 85], [68, 72, 84]]), np.arange(6.0).reshape(2, 3, 1))
    found = Bracket.of_worst(test, np.array([[68.0, 70, 86], [np.nan, 71, 83]]))
    assert (found.low.value.tolist(), found.high.value.tolist()) == ([69, 68], [71, 72])
    assert (found.low.changes.ravel().tolist(), found.high.changes.ravel().tolist()) == ([1, 3], [0, 4])


@quick
@given(st.integers(0, 10**6), st.integers(1, 4), st.integers(1, 2), st.floats(-4, 4), st.booleans())
def test_the_interval_agrees_with_the_p_values_and_spans_that_over_seeds(
    seed, arms, baselines, shift, domains
):
    rng = np.random.default_rng(seed)
    pair = drawn(rng, arms, 3, shift=shift), drawn(rng, baselines, 3)
    sides = Sides(ahead(*pair, new_domains=domains), behind(*pair, new_domains=domains))
    found = paired_test(sides.ahead.differences, sides=sides, margin=9)
    over_seeds = paired_test(sides.ahead.differences, margin=9)
    assert (found.interval[0] > 0, found.interval[1] < 0) == (
        found.p_support <= 0.025,
        found.p_contradict <= 0.025,
    )
    assert found.interval == pytest.approx((max(found.lower_bounds), max(found.upper_bounds)))
    assert found.interval[0] <= over_seeds.interval[0] and found.interval[1] >= over_seeds.interval[1]
    assert found.p_two_sided >= over_seeds.p_two_sided


@pytest.mark.parametrize(
    ("spread", "fall", "seen"), [(0.1, 1.9, False), (1, 6, False), (1, 9, True), (0.1, 2.2, True)]
)
def test_a_collapse_exceeds_both_the_margin_and_five_robust_deviations(spread, fall, seen):
    gains = np.array([-fall, *spread * np.array([-1, -1, -1, -1, 0, 1, 1, 1, 1, 1])])
    assert (fall > max(2, 5 * stats.median_abs_deviation(gains, scale="normal"))) == seen
    assert (bad_replicate(gains[:, None], 2.0) is not None) == seen


def test_the_looks_bounds_are_lan_and_demets_published_ones():
    bounds = stats.norm.isf(np.array(levels((10, 20, 30, 40, 50), 0.05)) / 2)
    assert bounds == pytest.approx([4.877, 3.357, 2.680, 2.290, 2.031], abs=1e-3)


@pytest.mark.parametrize(("looks", "alpha"), [((10, 15, 20), 0.05), ((12, 30), 0.01), ((20,), 0.05)])
def test_the_looks_spend_alpha_in_all(looks, alpha):
    correlation = np.sqrt(np.minimum.outer(looks, looks) / np.maximum.outer(looks, looks))
    bounds = stats.norm.isf(np.array(levels(looks, alpha)) / 2)
    below = stats.multivariate_normal(cov=correlation, seed=0).cdf(bounds)
    assert 1 - below == pytest.approx(alpha / 2, rel=0.01)
