"""How well class and domain can be read from features, by cross-validation. Accuracies are in points."""

import warnings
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
    device = features.device
    x = features.flatten(1, 2)
    targets = {
        "class": torch.from_numpy(sample.labels).repeat(environments).to(device),
        "domain": torch.arange(environments, device=device).repeat_interleave(n),
    }
    codes = [functional.one_hot(target).to(x.dtype) for target in targets.values()]
    y = torch.cat(codes, 1)
    folds = np.tile(sample.folds(RIDGE_FOLDS), environments)
    predicted = x.new_empty(runs, *y.shape)
    for fold in range(RIDGE_FOLDS):
        fit = torch.from_numpy(np.flatnonzero(folds != fold)).to(device)
        held = torch.from_numpy(np.flatnonzero(folds == fold)).to(device)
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
    label = np.tile(sample.labels, environments)
    domain = np.repeat(np.arange(environments), n)
    within = [
        _cross_validate(decoder, x[label == c], domain[label == c], fold[label == c]) for c in set(label)
    ]
    return {
        "class": _cross_validate(decoder, x, label, fold),
        "domain": _cross_validate(decoder, x, domain, fold),
        "domain_within_class": fmean(within),
    }


def _cross_validate(decoder: str, x: np.ndarray, y: np.ndarray, fold: np.ndarray) -> float:
    # scikit-learn takes a second to import, and only the selected models of some studies need it.
    from sklearn import config_context
    from sklearn.exceptions import ConvergenceWarning

    predict = _support_vectors if decoder == "svc" else _logistic
    hits = 0
    with (
        config_context(assume_finite=True, skip_parameter_validation=True),
        warnings.catch_warnings(action="ignore", category=ConvergenceWarning),
    ):
        for number in np.unique(fold):
            held = fold == number
            hits += int((predict(x[~held], y[~held], x[held]) == y[held]).sum())
    return 100 * hits / len(y)


def _support_vectors(x: np.ndarray, y: np.ndarray, held: np.ndarray) -> np.ndarray:
    from sklearn.svm import SVC

    return SVC(random_state=0).fit(x, y).predict(held)


def _logistic(x: np.ndarray, y: np.ndarray, held: np.ndarray) -> np.ndarray:
    """Predicts the classes of the held rows, by a logistic regression of each class against the rest."""
    from sklearn.linear_model import LogisticRegression

    def margin(label: int) -> np.ndarray:
        model = LogisticRegression(solver="liblinear", tol=1e-2, random_state=0).fit(x, y == label)
        return held @ model.coef_[0] + model.intercept_[0]

    classes = range(y.max() + 1)
    return margin(1) > 0 if len(classes) == 2 else np.argmax([margin(label) for label in classes], 0)
