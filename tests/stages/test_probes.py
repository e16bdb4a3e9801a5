from dataclasses import replace
from itertools import permutations

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.spatial.distance import cdist
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.model_selection import PredefinedSplit, cross_val_predict
from sklearn.multiclass import OneVsRestClassifier
from sklearn.svm import SVC

from study.data.sets.teacher import AntiCausalTeacher
from study.metrics.scores import Models
from study.networks.base import stack
from study.networks.chain import Mlp
from study.stages.probes import cka, decoding
from study.stages.probes.sample import Sample, depths, features, paired_sample


def u_statistic(k, m):
    """HSIC's unbiased estimator by its definition, over all ordered fours of distinct rows."""
    return np.mean(
        [k[i, j] * (m[i, j] + m[q, r] - 2 * m[i, q]) for i, j, q, r in permutations(range(len(k)), 4)]
    )


@pytest.mark.parametrize("kernel", ["linear", "rbf"])
def test_cka_equals_the_u_statistic(kernel):
    x, y = np.random.default_rng(0).normal(size=(2, 7, 3))
    y += x

    def gram(rows):
        squared = cdist(rows, rows, "sqeuclidean")
        return rows @ rows.T if kernel == "linear" else np.exp(-squared / (2 * np.median(squared)))

    k = gram(x)
    m = gram(y)
    expected = u_statistic(k, m) / np.sqrt(u_statistic(k, k) * u_statistic(m, m))
    pair = torch.tensor(np.stack([x, y]))[None]
    assert cka.across_environments(pair, kernel).item() == pytest.approx(expected)
    assert cka.between_models(pair[:, :1], pair[:, 1:], kernel).item() == pytest.approx(expected)


@settings(derandomize=True, max_examples=15, deadline=None)
@given(st.integers(0, 1000), st.floats(0.01, 100), st.sampled_from(["linear", "rbf"]))
def test_cka_is_one_under_rotation_and_near_zero_for_wide_independent_features(seed, scale, kernel):
    x, other = torch.tensor(np.random.default_rng(seed).normal(size=(2, 60, 200)))
    rotated = scale * x @ torch.linalg.qr(other.T @ other + torch.eye(200)).Q + 3
    assert cka.across_environments(torch.stack([x, rotated])[None], kernel).item() == pytest.approx(1)
    assert abs(cka.across_environments(torch.stack([x, other])[None], kernel).item()) < 0.15  # biased: 0.8


def test_a_constant_representation_has_cka_zero():
    assert cka.across_environments(torch.ones(1, 2, 9, 3, dtype=torch.float64), "rbf").item() == 0


def labelled(seed=0):
    rng = np.random.default_rng(seed)
    sample = Sample(torch.zeros(3, 60), np.repeat([0, 1], 30))
    x = rng.normal(size=(3, 60, 5))
    x[..., 0] += 1.5 * sample.labels
    x[..., 1] += np.arange(3)[:, None]
    targets = {"class": np.tile(sample.labels, 3), "domain": np.repeat(np.arange(3), 60)}
    return x, sample, targets, PredefinedSplit(np.tile(np.arange(60) % 3, 3))


def test_decoders_equal_scikit_learns_cross_validation():
    x, sample, targets, folds = labelled()
    rows = x.reshape(180, 5)
    ridge = decoding.ridge(torch.tensor(x)[None], sample)
    logistic = OneVsRestClassifier(LogisticRegression(solver="liblinear", tol=1e-2))
    for name, y in targets.items():
        predicted = cross_val_predict(Ridge(), rows, np.eye(y.max() + 1)[y], cv=folds).argmax(1)
        assert ridge[name].item() == pytest.approx(100 * (predicted == y).mean())
        for decoder, model in (("svc", SVC()), ("logistic", logistic)):
            expected = 100 * (cross_val_predict(model, rows, y, cv=folds) == y).mean()
            assert decoding.decode(x, sample, decoder, 3)[name] == pytest.approx(expected)


def test_a_domain_that_shows_only_within_classes_is_decoded_there():
    sample = Sample(torch.zeros(2, 60), np.repeat([0, 1], 30))
    colour = (sample.labels ^ np.arange(2)[:, None])[..., None] - 0.5  # reversed in the second environment
    found = decoding.decode(
        colour + np.random.default_rng(0).normal(0, 0.05, (2, 60, 1)), sample, "logistic", 3
    )
    assert found["domain_within_class"] == 100 and found["domain"] < 65


def test_rows_are_paired_by_label_and_by_source_where_there_is_one(tmp_path):
    draw = AntiCausalTeacher(samples=600, classes=3).draw(tmp_path, (0,))
    sample = paired_sample(draw, 30)
    for environment, rows in zip(draw.environments, sample.rows, strict=True):
        assert environment.validation.y[rows].tolist() == [0] * 10 + [1] * 10 + [2] * 10
    first = draw.training[0].validation
    mirrored = replace(first, y=first.y.flip(0), source=first.source.flip(0))
    twins = replace(draw, training=draw.training[:1], unseen=[replace(draw.unseen[0], validation=mirrored)])
    rows = paired_sample(twins, 30).rows
    assert first.source[rows[0]].tolist() == mirrored.source[rows[1]].tolist()


def test_wide_features_keep_their_inner_products(tmp_path):
    data = AntiCausalTeacher(samples=300)
    draw = data.draw(tmp_path, (0,))
    network = Mlp(width=200, depth=3).build(data.signature(tmp_path))
    weights = stack([network.initialise((0,))])
    sample = paired_sample(draw, 12)
    found = features(Models(network, weights, draw), sample)
    x = torch.cat([e.validation.x[rows] for e, rows in zip(draw.environments, sample.rows, strict=True)])
    assert list(found) == ["first", "middle", "last"] and depths(1) == {"last": 0} and depths(0) == {}
    for hidden, reduced in zip(network.forward(weights, x[None]).hidden, found.values(), strict=True):
        centred = (hidden[0] - hidden[0].mean(0)).double()
        reduced = reduced[0].flatten(0, 1)
        assert reduced.shape == (36, 36)
        torch.testing.assert_close(
            reduced @ reduced.T, centred @ centred.T / centred.square().mean(), atol=1e-3, rtol=1e-4
        )
