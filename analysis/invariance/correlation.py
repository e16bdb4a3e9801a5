"""A correlation hypothesis (H1″ across mechanisms): in a family, do better adapters make better penalties?

Axes: R replicates that have SDA records, M arms.
"""

from collections.abc import Callable
from typing import Annotated, Literal

import numpy as np
from pydantic import Field

from analysis.evidence.choices import Choices
from analysis.evidence.controls import controls, label_verdict, result_of
from analysis.evidence.grid import values
from analysis.evidence.models import Model, Result
from analysis.evidence.pool import Pool
from analysis.inference.correlation import CorrelationResult, correlation_test
from analysis.inference.results import Array, Statistic
from analysis.invariance.concordance import (
    NAMES,
    NEEDS_COLLAPSE,
    Adapted,
    Agreement,
    AgreementMatrices,
    SdaRecords,
)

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


class Sample:
    """Both measures of some mechanisms, averaged over a pool. SDA's gain is on the outcome's environments."""

    def __init__(self, pool: Pool, arms: list[str], kind: str = "sda") -> None:
        self.pool, self.arms = pool, arms
        self.adapted = {one: Adapted(one.grid, kind, arms, one.target.over) for one in pool.members}
        self.kept = np.all(pool.each(lambda one: self.adapted[one].usable), axis=0)

    def each(self, read: Callable[[Adapted], np.ndarray]) -> list[np.ndarray]:
        return [table[self.kept] for table in self.pool.each(lambda one: read(self.adapted[one]))]

    def gain(self, metric: str = "accuracy") -> Array:
        return np.mean(self.each(lambda own: own.gain(metric)), axis=0)

    def outcomes(self, strategy: str, *, floor: bool = False, zero: bool = False) -> Array:
        """`floor` raises them to the constant predictor's."""

        def read(one: Choices) -> Array:
            own = np.column_stack([one.outcomes(arm, strategy, zero=zero) for arm in self.arms])
            return np.maximum(own, one.constant[:, None]) if floor else own

        return self.pool.mean(read)[self.kept]

    def parameters(self) -> Array:
        """[M]. NaN for a mechanism that never recorded its count."""
        counts = np.vstack(self.each(lambda own: values(own.frame, ["parameters"], own.rows)[..., 0]))
        return np.exp(np.ma.log(np.nan_to_num(counts)).mean(axis=0).filled(np.nan))

    def records(self) -> list[SdaSplit]:
        def cited(name: str) -> list[np.ndarray]:
            return self.each(lambda own: own.frame[name].to_numpy(object)[own.rows])

        columns = {name: cited(name) for name in SdaRecords.model_fields}
        return [
            SdaSplit(gain=gain.tolist(), **{name: column[i].tolist() for name, column in columns.items()})
            for i, gain in enumerate(self.each(lambda own: own.gain("accuracy")))
        ]


def examine_correlation(pool: Pool, entry: SampledAgreement) -> None:
    choices, arms, strategy = pool.first, entry.arms, entry.strategy
    analysis, lost = choices.grid.analysis, any(pool.lost(arm).any() for arm in arms)
    sda, joint = Sample(pool, arms), Sample(pool, arms, "joint")
    gain, girm, counts = sda.gain(), sda.outcomes(strategy), sda.parameters()

    def test(
        left: Array, right: Array, fixed: Array | None = None, alpha: float | None = None
    ) -> CorrelationResult:
        alpha, margin = alpha or analysis.alpha, analysis.margin_tau
        return correlation_test(left, right, parameter_counts=fixed, alpha=alpha, margin=margin, names=NAMES)

    def brief(result: CorrelationResult, name: str = strategy, alpha: float | None = None) -> Result:
        enough = result.replicates >= analysis.min_replicates
        found = result_of(choices, name, entry.standing, result if enough else None, result.tau, alpha)
        found.stand_in = lost
        return found

    def under(name: str) -> Result:
        found = brief(test(gain, sda.outcomes(name)), name)
        if found.decisive and test(gain, sda.outcomes(name, floor=True)).verdict != found.verdict:
            found.labels.append(NEEDS_COLLAPSE)
        return found

    variants = {FIXED_COUNT: test(gain, girm, counts)} if np.isfinite(counts).all() else {}
    variants["floor_at_constant"] = test(gain, sda.outcomes(strategy, floor=True))
    variants["sda_log_loss"] = test(-sda.gain("risk"), girm)
    if joint.kept.any():
        variants["joint"] = test(joint.gain(), joint.outcomes(strategy))
    if lost and choices.measure.name == "accuracy":
        variants["diverged_as_zero"] = test(gain, sda.outcomes(strategy, zero=True))

    primary, replicates = test(gain, girm, alpha=entry.alpha), np.array(pool.replicates)
    entry.take(brief(primary, alpha=entry.alpha))
    entry.statistics = primary if entry.standing == "tested" else Taus(**vars(primary))
    entry.matrices = AgreementMatrices(
        replicates=replicates[sda.kept].tolist(), sda=gain.tolist(), girm=girm.tolist()
    )
    entry.constant = pool.mean(lambda one: one.constant)[sda.kept].mean()
    entry.parameters, entry.sda_splits = counts.tolist(), sda.records()
    entry.replicates_without_sda = replicates[~sda.kept].tolist()
    entry.diverged_adaptations = int(np.sum(sda.each(lambda own: ~own.finite)))
    entry.strategies = {name: under(name) for name in choices.strategies(arms, variants=True)}
    entry.sensitivity = {name: brief(result) for name, result in variants.items()}
    entry.controls = controls(pool, entry, arms)
    label_verdict(entry, arms)
    if NEEDS_COLLAPSE in entry.strategies[strategy].labels:
        entry.labels.append(NEEDS_COLLAPSE)
        entry.labelled_arms[NEEDS_COLLAPSE] = []
