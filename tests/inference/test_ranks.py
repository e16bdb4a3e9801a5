from itertools import combinations

import numpy as np
import pytest
from scipy import stats
from statsmodels.stats.multitest import multipletests

from analysis.inference.ranks import rank_test


@pytest.mark.parametrize("replicates", [14, 30])
def test_against_the_formula_and_the_libraries(replicates):
    scores = np.random.default_rng(0).normal(0.45 * np.arange(5), 1, (replicates, 5))
    result = rank_test(scores)
    ranks = (1 + (scores[:, None, :] > scores[:, :, None]).sum(axis=2)).mean(axis=0)
    assert result.mean_ranks == pytest.approx(ranks)
    assert result.friedman == pytest.approx(12 * replicates / 30 * ((ranks - 3) ** 2).sum())
    raw = [stats.wilcoxon(scores[:, pair.first], scores[:, pair.second]).pvalue for pair in result.pairs]
    assert [pair.p_holm for pair in result.pairs] == pytest.approx(multipletests(raw, method="holm")[1])
    assert result.critical_difference == pytest.approx(2.728 * np.sqrt(5 / replicates), abs=1e-3)


@pytest.mark.parametrize("seed", range(5))
def test_the_bars_are_the_longest_stretches_without_a_difference(seed):
    result = rank_test(np.random.default_rng(seed).normal(0.6 * np.arange(6), 1, (16, 6)))
    differ = {(pair.first, pair.second) for pair in result.pairs if pair.differ}
    stretches = [result.order[i:j] for i, j in combinations(range(7), 2) if j > i + 1]
    alike = [arms for arms in stretches if differ.isdisjoint(combinations(arms, 2))]
    assert differ and list(result.groups) == [a for a in alike if not any({*a} < {*b} for b in alike)]


def test_differences_that_are_equal_on_paper_tie():
    whole = np.random.default_rng(1).integers(600, 606, (8, 3))
    for pair in rank_test(whole / 10).pairs:
        assert pair.p == pytest.approx(stats.wilcoxon(whole[:, pair.first], whole[:, pair.second]).pvalue)


def test_equal_arms():
    result = rank_test(np.ones((6, 3)))
    assert (result.verdict, result.groups, result.pairs[0].p) == ("not testable", ((0, 1, 2),), 1)
