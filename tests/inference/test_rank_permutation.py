import numpy as np
import pytest
from scipy import stats

from analysis.inference.rank_permutation import rank_permutation_test


@pytest.mark.parametrize(("mechanisms", "error"), [(3, 1e-12), (7, 1e-12), (10, 0.01)])
def test_it_equals_scipys_exact_test(mechanisms, error):
    left, right = np.random.default_rng(mechanisms).normal(size=(2, 4, mechanisms))
    found = rank_permutation_test(left, right)
    means = (left.mean(axis=0), right.mean(axis=0))
    assert (found.tau, found.p_two_sided) == pytest.approx(tuple(stats.kendalltau(*means)), abs=error)
    assert found.p_greater == pytest.approx(stats.kendalltau(*means, alternative="greater").pvalue, abs=error)


def test_ties_count_as_in_tau_b_and_equal_means_are_not_testable():
    left, right = [1, 1, 2, 3, 4, 5, 6], [9, 8, 7, 7, 5, 4, 3]
    found = rank_permutation_test([left], [right])
    assert (found.verdict, found.tau) == ("contradicted", pytest.approx(stats.kendalltau(left, right)[0]))
    assert rank_permutation_test([left], [[0] * 7]).verdict == "not testable"


def test_mechanisms_that_differ_independently_in_both_measures_are_rarely_supported():
    rng = np.random.default_rng(0)
    studies = rng.normal(size=(1000, 2, 1, 7)) + 0.1 * rng.normal(size=(1000, 2, 20, 7))
    assert sum(rank_permutation_test(*study).verdict == "supported" for study in studies) <= 30
