"""What a metric is. No torch."""

from typing import ClassVar

import numpy as np


class Metric:
    """A subclass needs `higher_is_better` and `score`."""

    revision: ClassVar[int] = 1
    """Raise it when the values change."""
    higher_is_better: ClassVar[bool]
    """Required. If false, selection and tests negate it."""
    needs_classes: ClassVar[bool] = False
    """It is then refused for a regression."""

    def score(self, labels: np.ndarray, outputs: np.ndarray) -> float:
        """One model's value on one split; tests read it in points, times 100. `labels` [n] are class numbers
        or targets, and `outputs` [n, outputs] are logits or predictions. Two classes share one logit."""
        raise NotImplementedError


def probabilities(logits: np.ndarray) -> np.ndarray:
    """[n, outputs] -> [n, classes]."""
    if logits.shape[1] == 1:
        logits = np.hstack([np.zeros_like(logits), logits])
    odds = np.exp(logits - logits.max(1, keepdims=True))
    return odds / odds.sum(1, keepdims=True)
