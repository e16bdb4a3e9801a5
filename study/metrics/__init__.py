"""Metrics, and their measurement on trained weights."""

from typing import TYPE_CHECKING

from study.registry import Registry

if TYPE_CHECKING:
    from study.metrics.base import Metric

METRICS: "Registry[Metric]" = Registry("metric")
METRICS.build_in(
    __name__,
    {
        "accuracy": "scores:Accuracy",
        "risk": "scores:Risk",
        "balanced_accuracy": "classes:BalancedAccuracy",
        "macro_f1": "classes:MacroF1",
        "auroc": "classes:Auroc",
    },
)
