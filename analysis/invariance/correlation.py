"""The correlation test (H1″ across mechanisms): in a family, do better adapters make better penalties?

Axes: R replicates that have SDA records, M arms.
"""

from functools import partial
from typing import Annotated, Literal

import numpy as np
from pydantic import Field

from analysis.evidence.case import Case
from analysis.evidence.models import Model
from analysis.inference.correlation import CorrelationResult, correlation_test
from analysis.inference.results import Array, Statistic
from analysis.invariance.adaptation import Sample
from analysis.invariance.concordance import NAMES, Agreement, Examination, SdaRecords, TauResult, empty_entry

FIXED_COUNT = "parameter_count"


class Taus(Model):
    """The fields of the test that may be shown without a verdict."""

    tau: Statistic
    tau_of_means: Statistic
    predictor_reliability: Statistic
    outcome_reliability: Statistic


class SdaSplit(SdaRecords):
    gain: list[list[float]]


class SampledAgreement(Agreement):
    test: Literal["correlation"]  # type: ignore[assignment]
    statistics: Annotated[CorrelationResult | Taus | None, Field(union_mode="left_to_right")]  # type: ignore[assignment]
    constant: Statistic = np.nan  # the constant predictor's mean outcome
    parameters: list[Statistic] = Field(default=[])  # [M]: a geometric mean, as widths may differ
    sda_splits: list[SdaSplit] = Field(default=[])  # of each of `experiments`; `matrices.sda` is their mean

    @property
    def sda_sources(self) -> list[SdaSplit]:
        return self.sda_splits

    def correlated(self) -> tuple[list[list[float]], list[list[float]]] | None:
        return (self.matrices.sda, self.matrices.girm) if self.matrices.replicates else None


def correlation(case: Case) -> SampledAgreement:
    sda = Sample(case.pool, case.arms)
    entry = empty_entry(case, SampledAgreement, sda)
    if not entry.replicates or len(case.arms) < 2:
        return entry
    test = partial(correlation_test, alpha=case.analysis.alpha, margin=case.analysis.margin_tau, names=NAMES)
    examination = Examination(case, entry, sda, test)
    primary = test(sda.gain(), sda.outcomes(entry.strategy), alpha=case.alpha)
    examination.decide(primary)
    if case.verdict_only:
        return entry
    entry.statistics = primary if entry.standing == "tested" else Taus(**vars(primary))
    entry.constant = case.pool.constant[sda.kept].mean()
    counts = np.exp(np.ma.log(np.nan_to_num(sda.parameter_counts())).mean(axis=0).filled(np.nan))
    entry.parameters = counts.tolist()
    entry.sda_splits = _splits(sda)
    examination.explore(_variants(examination, counts))
    return entry


def _splits(sda: Sample) -> list[SdaSplit]:
    columns = {name: sda.cited(name) for name in SdaRecords.model_fields}
    return [
        SdaSplit(gain=gain.tolist(), **{name: column[member] for name, column in columns.items()})
        for member, gain in enumerate(sda.each(lambda own: own.gain("accuracy")))
    ]


def _variants(examination: Examination, parameter_counts: Array) -> dict[str, TauResult]:
    test = examination.test
    sda = examination.sda
    strategy = examination.entry.strategy
    gain = sda.gain()
    girm = sda.outcomes(strategy)
    found = {}
    if np.isfinite(parameter_counts).all():
        found[FIXED_COUNT] = test(gain, girm, parameter_counts=parameter_counts)
    found["floor_at_constant"] = test(gain, sda.outcomes(strategy, floor=True))
    found["sda_log_loss"] = test(-sda.gain("risk"), girm)
    joint = Sample(sda.pool, sda.arms, "joint")
    if joint.kept.any():
        found["joint"] = test(joint.gain(), joint.outcomes(strategy))
    if examination.has_stand_in and sda.pool.first.measure.name == "accuracy":
        found["diverged_as_zero"] = test(gain, sda.outcomes(strategy, zero=True))
    return found
