import numpy as np
import pandas as pd
import pytest
from scipy import stats

import girm


@pytest.fixture
def scores():
    return pd.DataFrame(
        60 + np.random.default_rng(1).normal(size=(10, 6)) + np.arange(6), columns=[*"uvwxyz"]
    )


def test_the_paired_test_against_scipy(scores):
    gains = (scores["v"] - scores["u"]).to_numpy()
    exact = stats.permutation_test([gains], np.sum, permutation_type="samples", n_resamples=np.inf)
    finding = girm.paired_test(scores[["v", "u"]], baseline="u")
    assert (finding.p_two_sided, finding.estimate) == pytest.approx((exact.pvalue, gains.mean()))


def test_the_concordance_test_matches_rows_and_columns_by_label(scores):
    other = scores + np.random.default_rng(2).normal(size=scores.shape)
    taus = [stats.kendalltau(scores.loc[r], other.loc[s])[0] for r in range(10) for s in range(10) if r != s]
    assert girm.concordance_test(scores, other.iloc[::-1, ::-1]).estimate == pytest.approx(np.mean(taus))
    with pytest.raises(girm.InputError, match="the row 9 is in only one"):
        girm.concordance_test(scores, other.iloc[:9])


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (
            lambda t: t.assign(v=t["v"].where(t.index != 3).astype("Float64")),
            "'v' lacks row 3",
        ),
        (lambda t: t.rename(columns={"u": "uu"}), "did you mean 'uu'"),
        (lambda t: t.rename(columns={"v": "w"}), "2 columns are named 'w'"),
        (lambda t: t.iloc[[0, 0, 1, 2, 3]], "repeats an earlier row"),
        (lambda t: t[["u"]], "at least two columns"),
        (lambda t: t.to_numpy(), "expected a DataFrame"),
    ],
)
def test_bad_scores_are_refused(scores, spoil, message):
    with pytest.raises(girm.InputError, match=message):
        girm.paired_test(spoil(scores), "u")


def test_doubtful_scores_warn(scores):
    with pytest.warns(UserWarning, match="fewer than 10 replicates"):
        girm.paired_test(scores.iloc[:9], "u")
    assert girm.paired_test(scores.assign(w=50), "u").arms.loc["w", "losses"] == 10
    assert [*girm.paired_test(scores.assign(Seed=range(10), note="fine"), "u").arms.index] == [*"vwxyz"]
    assert girm.paired_test(scores / 100, "u").statistics["margin"] == 0.02
