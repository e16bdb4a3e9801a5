import itertools
import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from scipy import stats
from statsmodels.stats.multitest import multipletests

from analysis.inference.medians import median_interval
from analysis.inference.paired import p_greater, paired_test
from analysis.inference.sign_flips import sign_flips
from analysis.inference.verdicts import decide, fewest_replicates, holm, smallest_attainable_p

quick = settings(derandomize=True, max_examples=60, deadline=None)
# Whole tenths, skewed upwards: many ties and many rejections, and a reference in exact integers.
tenths = arrays(np.int64, st.tuples(st.integers(1, 10), st.integers(1, 3)), elements=st.integers(-3, 9))


def p_support(gains):
    return min(p_greater(gains))


@quick
@given(tenths)
def test_p_values_equal_plain_enumeration(whole):
    result = paired_test((68.3 + whole / 10) - 68.3)
    sums = np.array(list(itertools.product([1, -1], repeat=len(whole)))) @ whole
    assert result.p_greater == tuple((sums >= sums[0]).mean(axis=0))
    assert result.p_less == tuple((sums <= sums[0]).mean(axis=0))
    statistic = (sums / np.sqrt(np.maximum((whole**2).sum(axis=0), 1))).max(axis=1)
    assert result.p_max_t == (statistic >= statistic[0] - 1e-9).mean()


@quick
@given(tenths, st.sampled_from([0.05, 0.125, 0.5]))
def test_the_interval_and_the_p_values_agree(whole, alpha):
    result = paired_test(whole / 10, alpha=alpha)
    assert (result.verdict == "supported" or bool(result.fragile)) == (result.p_support <= alpha / 2)
    assert (result.verdict == "contradicted") == (result.p_contradict <= alpha / 2)
    assert result.p_support == min(result.p_greater_holm)
    assert result.interval == pytest.approx((max(result.lower_bounds), max(result.upper_bounds)))


@quick
@given(tenths, st.integers(-5, 5))
def test_the_interval_moves_with_the_data_and_ignores_their_order(whole, shift):
    moved = paired_test(whole[::-1, ::-1] + shift).interval
    assert moved == pytest.approx(np.add(paired_test(whole).interval, shift))


@pytest.mark.parametrize("replicates", [9, 20, 21, 40])
def test_the_bounds_are_where_the_test_starts_to_reject(replicates):
    gains = np.random.default_rng(replicates).normal(1, 2, replicates)
    lower, upper = paired_test(gains).interval
    assert p_support(gains - lower + 1e-7) <= 0.025 < p_support(gains - lower - 1e-7)
    assert p_support(upper - gains + 1e-7) <= 0.025 < p_support(upper - gains - 1e-7)


@quick
@given(arrays(np.int64, st.integers(8, 14), elements=st.integers(-9, 9)), st.floats(0.004, 0.5))
def test_the_bounds_are_order_statistics_of_the_sorted_subset_means(whole, level):
    members = np.array(list(itertools.product([0, 1], repeat=len(whole))))[1:]
    means = np.sort(members @ whole / members.sum(axis=1))
    k = math.floor(level * 2 ** len(whole) + 1e-9)
    bounds = [
        sign * sign_flips(len(whole)).lower_bound(sign * whole.astype(float), level) for sign in (1, -1)
    ]
    assert bounds == [means[k - 1], means[-k]]


def test_against_scipy():
    gains = np.random.default_rng(0).normal(0.4, 1, 12)
    expected = stats.permutation_test(
        (gains,), np.mean, permutation_type="samples", n_resamples=np.inf, alternative="greater"
    )
    assert p_greater(gains) == pytest.approx((expected.pvalue,))


@pytest.mark.parametrize(("wins", "losses", "tolerance"), [(15, 5, 1e-12), (16, 7, 0.002), (39, 25, 0.002)])
def test_equal_sizes_give_the_sign_test(wins, losses, tolerance):
    expected = stats.binomtest(wins, wins + losses, alternative="greater").pvalue
    assert p_support([1.0] * wins + [-1.0] * losses) == pytest.approx(expected, abs=tolerance)


def test_sampled_subsets_are_seeded_and_never_give_zero():
    gains = np.random.default_rng(0).normal(0.3, 1, 25)
    before = paired_test(gains)
    sign_flips.cache_clear()
    assert paired_test(gains) == before and not before.exact
    assert p_support(np.ones(40)) == 1e-5


def test_zeros_are_kept():
    assert paired_test([1.0] * 4 + [0.0] * 16).p_two_sided == 0.125


def test_a_small_sure_gain_is_negligible():
    result = paired_test(np.linspace(0.2, 0.4, 20))
    assert (result.verdict, result.negligible, result.fragile) == ("supported", True, False)
    assert result.unseen_event_rate == pytest.approx(stats.beta.ppf(0.975, 1, 20))


@pytest.mark.parametrize("bad", [[1.0, math.nan], [1.0, math.inf], [], np.zeros((3, 0))])
def test_incomplete_input_is_refused(bad):
    with pytest.raises(ValueError, match="differences must"):
        paired_test(bad)


@quick
@given(st.lists(st.floats(0, 1), min_size=1, max_size=12))
def test_holm_is_its_definition(p):
    ordered = sorted(p)
    expected = [min(1, max((len(p) - i) * q for i, q in enumerate(ordered) if q <= own)) for own in p]
    assert holm(p) == pytest.approx(expected)


def test_holm_against_statsmodels():
    p = np.random.default_rng(0).random(12) ** 4
    assert holm(p) == pytest.approx(multipletests(p, method="holm")[1])


def test_the_smallest_p_is_attained():
    assert smallest_attainable_p(9, 8) == paired_test(np.ones((9, 8))).p_two_sided
    assert [fewest_replicates(), fewest_replicates(8), fewest_replicates(8, 12)] == [6, 9, 12]


def test_a_bound_on_the_margin_is_not_equivalence():
    assert decide((-1, 68.1 - 66.1), 2) == "inconclusive"
    assert decide((-1, 1.99), 2) == "equivalent"


@pytest.mark.parametrize("count", [6, 9, 10, 20, 41])
def test_the_median_interval_against_scipy(count):
    values = np.random.default_rng(count).lognormal(size=count)
    result = median_interval([*values, None, math.nan])
    assert result.interval == tuple(stats.quantile_test(values).confidence_interval(0.95))
    assert (result.median, result.count) == (np.median(values), count)


def test_too_few_values_leave_the_median_unbounded():
    assert median_interval([1, 2, 3, 4, math.inf]).to_json() == {
        "median": 3,
        "interval": [None, None],
        "count": 5,
    }
    assert median_interval([]).to_json()["median"] is None
