"""From a run's recorded metrics to its score, in points of which more are better. No torch.

A unit is an environment, a group, or several environments' rows. Metrics may be numbers or whole columns.
"""

import math
from collections.abc import Iterable
from typing import Any

import numpy as np

from study.protocol.schema import GROUP, POOLED, Experiment, Outcome


def units(experiment: Experiment, target: Outcome) -> list[str]:
    if target.aggregate == "pooled":
        return [POOLED + ("all" if target.over == "groups" else target.over)]
    return {
        "all": experiment.environments,
        "training": experiment.training_environments,
        "unseen": experiment.unseen_environments,
        "groups": [GROUP + name for name in experiment.evaluation.groups],
    }[target.over]


def points(metrics: Any, experiment: Experiment, metric: str, start: str, names: Iterable[str]) -> list[Any]:
    """The points of what is recorded as START/NAME, for each name."""
    factor = experiment.metric(metric).points
    return [factor * metrics[f"{start}/{name}"] for name in names]


def score(metrics: Any, experiment: Experiment, target: Outcome) -> Any:
    start = f"{target.metric}/test"
    return _aggregated(points(metrics, experiment, target.metric, start, units(experiment, target)), target)


def constant(metrics: Any, experiment: Experiment, target: Outcome) -> Any:
    """The constant predictor's score. A run that diverged records it too."""
    measure = experiment.metric(target.metric)
    if start := measure.constant("test"):
        return _aggregated(
            points(metrics, experiment, target.metric, start, units(experiment, target)), target
        )
    return measure.points * (experiment.zero_risk or math.nan)


def _aggregated(values: list[Any], target: Outcome) -> Any:
    return np.min(values, axis=0) if target.aggregate == "worst" else np.mean(values, axis=0)
