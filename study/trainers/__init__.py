"""Trainers: training splits, hyperparameters and a seed in; a predictor for each checkpoint out."""

from typing import Any

from study.registry import Registry

TRAINERS: "Registry[Any]" = Registry("trainer")
TRAINERS.build_in(
    __name__,
    {
        "stacked": "stacked.trainer:Stacked",
        "domainbed": "domainbed:DomainBed",
        "estimator": "estimator:Estimator",
    },
)
