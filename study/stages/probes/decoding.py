"""How well class and domain can be read from features, by cross-validation. Accuracies are in points."""

from statistics import fmean

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from study.stages.probes.sample import Sample

RIDGE_FOLDS = 3
RIDGE = 1.0


def ridge(features: Tensor, sample: Sample) -> dict[str, Tensor]:
    """A least-squares decoder of class and of domain, for a whole stack: [S, E, n, d] -> [S] each."""
    runs, environments, n, _ = features.shape
    device, x = features.device, features.flatten(1, 2)
    targets = {
        "class": torch.from_numpy(sample.labels).repeat(environments).to(device),
        "domain": torch.arange(environments, device=device).repeat_interleave(n),
    }
    codes = [functional.one_hot(target).to(x.dtype) for target in targets.values()]
    y, folds = torch.cat(codes, 1), np.tile(sample.folds(RIDGE_FOLDS), environments)
    predicted = x.new_empty(runs, *y.shape)
    for fold in range(RIDGE_FOLDS):
        fit, held = (
            torch.from_numpy(np.flatnonzero(rows)).to(device) for rows in (folds != fold, folds == fold)
        )
        centre = x[:, fit].mean(1, keepdim=True)
        known = x[:, fit] - centre
        covariance = known.mT @ known
        covariance.diagonal(dim1=1, dim2=2).add_(RIDGE)
        coefficients = torch.cholesky_solve(known.mT @ y[fit], torch.linalg.cholesky(covariance))
        predicted[:, held] = (x[:, held] - centre) @ coefficients + y[fit].mean(0)
    scores = predicted.split([code.shape[1] for code in codes], 2)
    return {
        name: 100 * (score.argmax(2) == target).double().mean(1)
        for (name, target), score in zip(targets.items(), scores, strict=True)
    }


def decode(features: np.ndarray, sample: Sample, decoder: str, folds: int) -> dict[str, float]:
    """Logistic regression or an RBF support-vector classifier on one model's features [E, n, d].

    Domain is also decoded within each class, because environments can differ only in how the label and the
    spurious feature go together.
    """
    environments, n, _ = features.shape
    x = np.ascontiguousarray(features.reshape(environments * n, -1), float)
    fold = np.tile(sample.folds(folds), environments)
    label, domain = np.tile(sample.labels, environments), np.repeat(np.arange(environments), n)
    within = [
        _cross_validate(decoder, x[label == c], domain[label == c], fold[label == c]) for c in set(label)
    ]
    return {
        "class": _cross_validate(decoder, x, label, fold),
        "domain": _cross_validate(decoder, x, domain, fold),
        "domain_within_class": fmean(within),
    }


def _cross_validate(decoder: str, x: np.ndarray, y: np.ndarray, fold: np.ndarray) -> float:
    """With scikit-learn's solvers, called directly: on so few rows its classes take longer over checks."""
    predict = _support_vectors if decoder == "svc" else _logistic
    folds = (fold == k for k in np.unique(fold))
    return float(
        100 * sum((predict(x[~held], y[~held], x[held]) == y[held]).sum() for held in folds) / len(y)
    )


def _support_vectors(x: np.ndarray, y: np.ndarray, held: np.ndarray) -> np.ndarray:
    """`SVC()`."""
    from sklearn.svm import _libsvm

    _libsvm.set_verbosity_wrap(0)
    classes, codes = np.unique(y, return_inverse=True)
    gamma = 1 / (x.shape[1] * variance) if (variance := x.var()) else 1.0
    model = _libsvm.fit(x, codes.astype(float), gamma=gamma, class_weight=np.ones(len(classes)))
    return classes[_libsvm.predict(held, *model[:7], gamma=gamma).astype(int)]


def _logistic(x: np.ndarray, y: np.ndarray, held: np.ndarray) -> np.ndarray:
    """`LogisticRegression(solver="liblinear", tol=1e-2)`, for each class against the rest."""
    from sklearn.svm import _liblinear

    _liblinear.set_verbosity_wrap(0)
    # is_sparse, solver, tol, the intercept's scale, C, class_weight, max_iter, seed, epsilon, sample_weight
    settings = (False, 0, 1e-2, 1.0, 1.0, np.ones(2), 100, 0, 0.1, np.ones(len(y)))

    def margin(label: int) -> np.ndarray:
        (weights,), _ = _liblinear.train_wrap(x, (y == label).astype(float), *settings)
        return held @ weights[:-1] + weights[-1]

    classes = range(y.max() + 1)
    return margin(1) > 0 if len(classes) == 2 else np.argmax([margin(label) for label in classes], 0)
