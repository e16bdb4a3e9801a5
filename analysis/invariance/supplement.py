"""What the paper adds to the evidence of an experiment that has a mechanism, or names one of its stages."""

from analysis.evidence.models import ArmSummary, Control, Effect, ExperimentSummary, Results
from analysis.evidence.supplements import Supplement
from analysis.invariance import conclusions, controls, descriptives
from analysis.invariance.expectations import Observations
from study.invariance.selection import VARIANTS
from study.protocol.schema import MECHANISM_STAGES, MECHANISM_STRATEGIES, Experiment


def _concerns(experiment: Experiment) -> bool:
    named = set(experiment.stages) & set(MECHANISM_STAGES)
    return experiment.evaluation.with_mechanisms or bool(named - {"probe"})  # any study may probe its models


def _strategies(experiment: Experiment) -> tuple[str, ...]:
    return (*MECHANISM_STRATEGIES, *VARIANTS) if "penalty" in experiment.stage_names else ()


INVARIANCE = Supplement(
    name="invariance",
    concerns=_concerns,
    settings=("margin_tau", "min_mechanisms", "guard_points", "quantile", "enforced_ratio", "spurious_ratio"),
    parts={
        ArmSummary: descriptives.ArmPenalties,
        Effect: descriptives.ErmPenalties,
        ExperimentSummary: Observations,
        Control: controls.PenaltyControl,
        Results: conclusions.Conclusions,
    },
    labels=controls.LABELS,
    strategies=_strategies,
    describe=descriptives.describe,
    control=controls.add_controls,
    comparisons=controls.comparisons,
    conclude=conclusions.conclude,
)
