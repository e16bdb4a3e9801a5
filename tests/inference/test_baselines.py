"""The paired test with several baselines, with very many replicates, and as a pydantic field."""

import json

import numpy as np
import pytest
from pydantic import TypeAdapter
from scipy import stats

from analysis.inference.concordance import concordance_test
from analysis.inference.medians import median_interval
from analysis.inference.paired import gains_over, paired_test, toughest_baselines


def exact(gains):
    return stats.permutation_test(
        (gains,), np.mean, permutation_type="samples", n_resamples=np.inf, alternative="greater"
    ).pvalue


@pytest.mark.parametrize(("seed", "shift", "verdict"), [(0, 4, "supported"), (1, -3, "contradicted")])
def test_an_arm_has_its_largest_p_and_its_smallest_gain(seed, shift, verdict):
    rng = np.random.default_rng(seed)
    arms, baselines = rng.normal(shift, 1, (10, 2)), rng.normal([-6, 0.5, 0], 1, (10, 3))
    result = paired_test(gains_over(arms, baselines))
    assert result.verdict == verdict
    assert result.p_greater == pytest.approx([max(exact(a - b) for b in baselines.T) for a in arms.T])
    less = [min(1, 3 * min(exact(b - a) for b in baselines.T)) for a in arms.T]
    assert result.p_less == pytest.approx(less)
    assert result.mean_difference == pytest.approx(arms.mean(0) - baselines.mean(0).max())
    assert toughest_baselines(gains_over(arms, baselines)) == (baselines.mean(0).argmax(),) * 2


def test_one_arm_must_beat_them_all():
    noise = np.random.default_rng(0).normal(size=(12, 2, 2))
    differences = noise + np.array([[5, -5], [-5, 5]])
    assert [paired_test(differences[..., b]).verdict for b in range(2)] == ["supported"] * 2
    assert paired_test(differences).verdict == "contradicted"


@pytest.mark.parametrize("seed", range(20))
def test_the_interval_agrees_with_the_p_values(seed):
    rng = np.random.default_rng(seed)
    differences = rng.normal(rng.normal(0, 2), 1, (10, 3, 2))
    result = paired_test(differences)
    assert (result.interval[0] > 0, result.interval[1] < 0) == (
        result.p_support <= 0.025,
        result.p_contradict <= 0.025,
    )
    assert paired_test(differences[..., :1]) == paired_test(differences[..., 0])


def test_very_many_replicates_agree_with_students_t():
    gains = np.random.default_rng(3).normal(0.008, 1, 50_000)
    result = paired_test(gains, max_t=False)
    expected = stats.ttest_1samp(gains, 0)
    assert result.interval == pytest.approx(expected.confidence_interval(), abs=5e-4)
    assert result.p_two_sided == pytest.approx(expected.pvalue, abs=0.02)


def test_results_pass_through_pydantic_with_their_infinities():
    for result in (paired_test([1.0, 2.0]), concordance_test([[1, 2]], [[1, 2]]), median_interval([])):
        adapter = TypeAdapter(type(result))
        text = adapter.dump_json(result)
        assert json.loads(text) == result.to_json()
        assert repr(adapter.validate_json(text)) == repr(result)
        assert adapter.json_schema()["properties"].keys() == result.to_json().keys()
