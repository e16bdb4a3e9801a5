"""Strategies that choose one run of an arm. No torch."""

from study.selection.registry import Strategies

STRATEGIES = Strategies("selection strategy")
STRATEGIES.build_in(
    __name__,
    {
        "S1": "worst_case:AllEnvironments",
        "S2": "worst_case:TrainingEnvironments",
        "training-domain": "domainbed:TrainingDomain",
        "leave-one-out": "domainbed:LeaveOneOut",
        "test-domain": "domainbed:TestDomain",
        "worst-group": "worst_case:WorstGroup",
        "script": "script:BySelect",
        "script-oracle": "script:ByOracle",
    },
)
