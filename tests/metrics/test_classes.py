import warnings

import numpy as np
import pytest
from scipy.special import softmax
from sklearn import metrics

from study.metrics import METRICS


@pytest.mark.parametrize("classes", [2, 3, 5])
@pytest.mark.parametrize("seed", range(5))
def test_they_equal_scikit_learns_with_ties_and_rare_classes(classes, seed):
    rng = np.random.default_rng(seed)
    labels = np.append(np.arange(classes), rng.choice(classes, 30, p=rng.dirichlet([0.5] * classes)))
    outputs = rng.normal(size=(6, 1 if classes == 2 else classes))[rng.integers(6, size=len(labels))]
    predicted = outputs[:, 0] > 0 if classes == 2 else outputs.argmax(1)
    ranked = outputs[:, 0] if classes == 2 else softmax(outputs, 1)
    assert METRICS["auroc"]().score(labels, outputs) == pytest.approx(
        metrics.roc_auc_score(labels, ranked, multi_class="ovr")
    )
    for rows in (labels >= 0, labels > 0):  # the second lacks a class
        with warnings.catch_warnings(action="ignore"):
            expected = {
                "balanced_accuracy": metrics.balanced_accuracy_score(labels[rows], predicted[rows]),
                "macro_f1": metrics.f1_score(labels[rows], predicted[rows], average="macro"),
            }
        for name, value in expected.items():
            assert METRICS[name]().score(labels[rows], outputs[rows]) == pytest.approx(value)
