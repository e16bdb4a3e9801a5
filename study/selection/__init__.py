"""Strategies that choose one run of an arm. No torch."""

from typing import TYPE_CHECKING

from study.registry import Registry

if TYPE_CHECKING:
    from study.selection.base import Strategy

STRATEGIES: "Registry[Strategy]" = Registry("selection strategy")
STRATEGIES.build_in(
    __name__,
    {
        "S1": "worst_case:AllEnvironments",
        "S2": "worst_case:TrainingEnvironments",
        "training-domain": "domainbed:TrainingDomain",
        "leave-one-out": "domainbed:LeaveOneOut",
        "test-domain": "domainbed:TestDomain",
        "worst-group": "worst_case:WorstGroup",
    },
)
