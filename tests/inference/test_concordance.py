import itertools

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from scipy import stats

from analysis.inference.concordance import adjust_for_parameter_count, concordance_test

quick = settings(derandomize=True, max_examples=40, deadline=None)
tables = arrays(
    np.int64,
    st.tuples(st.just(2), st.integers(3, 6), st.integers(2, 5)),
    elements=st.integers(0, 4),
    fill=st.nothing(),
)


def plain_tau(sda, girm):
    return np.mean(
        [
            np.sign(sda[r, i] - sda[r, j]) * np.sign(girm[s, i] - girm[s, j])
            for r, s in itertools.permutations(range(len(sda)), 2)
            for i, j in itertools.combinations(range(sda.shape[1]), 2)
        ]
    )


@quick
@given(tables)
def test_tau_and_its_jackknife_equal_a_plain_loop(pair):
    sda, girm = pair
    result = concordance_test(sda, girm)
    deleted = [plain_tau(np.delete(sda, r, 0), np.delete(girm, r, 0)) for r in range(len(sda))]
    assert result.tau == pytest.approx(plain_tau(sda, girm))
    assert result.jackknife_se_raw == pytest.approx(np.sqrt((len(sda) - 1) * np.var(deleted)))
    assert result.sda_self_concordance == pytest.approx(plain_tau(sda, sda))


@quick
@given(tables)
def test_only_the_order_within_a_replicate_matters(pair):
    sda, girm = pair
    result = concordance_test(sda, girm)
    reversed_ = concordance_test(np.exp(sda) + 10 * np.arange(len(sda))[:, None], -girm)
    assert (reversed_.tau, reversed_.p_two_sided) == (-result.tau, result.p_two_sided)


@pytest.mark.parametrize(("mechanisms", "tolerance"), [(6, 1e-12), (30, 0.01)])
def test_the_sensitivity_analyses_against_scipy(mechanisms, tolerance):
    sda, girm = np.random.default_rng(1).normal(size=(2, 10, mechanisms))
    result = concordance_test(sda, girm)
    x, y = stats.rankdata(sda.mean(0)), stats.rankdata(girm.mean(0))
    relabelled = stats.permutation_test(
        (x,),
        lambda x, axis: x @ y,
        permutation_type="pairings",
        alternative="greater",
        n_resamples=30_000,
        rng=0,
    )
    assert result.spearman_of_means == pytest.approx(stats.spearmanr(x, y).statistic)
    assert result.spearman_p_greater == pytest.approx(relabelled.pvalue, abs=tolerance)
    same = np.mean([stats.kendalltau(a, b).statistic for a, b in zip(sda, girm, strict=True)])
    assert result.same_replicate_tau == pytest.approx(same)


def test_the_adjustment_leaves_the_residuals_of_a_line():
    rng = np.random.default_rng(0)
    scores = rng.normal(size=(4, 7))
    counts = rng.integers(1, 10**6, (4, 7))
    for row, size, residual in zip(
        scores, np.log(counts), adjust_for_parameter_count(scores, counts), strict=True
    ):
        assert residual == pytest.approx(row - np.polyval(np.polyfit(size, row, 1), size))
    assert adjust_for_parameter_count(scores, [3] * 7) == pytest.approx(
        scores - scores.mean(1, keepdims=True)
    )


@pytest.mark.parametrize(
    ("sda", "girm", "reason"),
    [
        ([[1, 2, 3]], [[1, 2, 3]], "three replicates"),
        ([[1, 2, 3]] * 2, [[1, 2, 3]] * 2, "three replicates"),
        ([[1, 2, 3]] * 10, [[50, 50, 50]] * 10, "the outcome"),
    ],
)
def test_not_testable(sda, girm, reason):
    result = concordance_test(sda, girm)
    assert result.verdict == "not testable" and reason in result.not_testable_because


def test_equivalence_needs_a_reliable_sda():
    noise, girm = np.random.default_rng(0).normal(size=(2, 200, 8))
    sharp, blurred = (concordance_test(slope * np.arange(8) + noise, girm) for slope in (2, 0.2))
    assert max(map(abs, sharp.interval + blurred.interval)) < 0.1
    assert (sharp.verdict, blurred.verdict) == ("equivalent", "inconclusive")
