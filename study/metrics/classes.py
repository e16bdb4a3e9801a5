"""Metrics that give every class the same weight."""

import numpy as np
from scipy.stats import rankdata

from study.errors import InputError
from study.metrics.base import Metric, probabilities


def _counts(labels: np.ndarray, outputs: np.ndarray) -> list[np.ndarray]:
    """Counts each class's rows, the rows predicted as it, and those that are both."""
    predicted = (outputs[:, 0] > 0).astype(int) if outputs.shape[1] == 1 else outputs.argmax(1)
    columns = (labels, predicted, labels[labels == predicted])
    return [np.bincount(column, minlength=max(2, outputs.shape[1])) for column in columns]


class BalancedAccuracy(Metric):
    """The mean recall of the classes that the rows hold."""

    higher_is_better = needs_classes = True

    def score(self, labels: np.ndarray, outputs: np.ndarray) -> float:
        rows, _, right = _counts(labels, outputs)
        return float(np.mean(right[rows > 0] / rows[rows > 0]))


class MacroF1(Metric):
    """The mean F1 of the classes that the rows hold or are predicted as."""

    higher_is_better = needs_classes = True

    def score(self, labels: np.ndarray, outputs: np.ndarray) -> float:
        rows, predicted, right = _counts(labels, outputs)
        either = rows + predicted
        return float(np.mean(2 * right[either > 0] / either[either > 0]))


class Auroc(Metric):
    """The area under the ROC curve. With more than two classes, it is the mean of each against the rest."""

    higher_is_better = needs_classes = True

    def score(self, labels: np.ndarray, outputs: np.ndarray) -> float:
        present = np.unique(labels)
        if len(present) < 2:
            raise InputError(f"it needs two classes, and all {len(labels):,} rows are of one")
        if outputs.shape[1] == 1:  # as probabilities, large logits would tie
            return _area(labels == 1, outputs[:, 0])
        chances = probabilities(outputs)
        return float(np.mean([_area(labels == label, chances[:, label]) for label in present]))


def _area(positive: np.ndarray, scores: np.ndarray) -> float:
    """Mann and Whitney's U, over the number of pairs."""
    count = positive.sum()
    return float((rankdata(scores)[positive].sum() - count * (count + 1) / 2) / (count * (~positive).sum()))
