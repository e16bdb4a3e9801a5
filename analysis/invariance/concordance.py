"""The concordance test (H1″) in one experiment: does SDA rank the mechanisms as G-IRM does?

Axes: R replicates that have SDA records, M arms.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Annotated, ClassVar, Literal, TypeVar

import numpy as np
from pydantic import Field

from analysis.evidence.case import Case, add_test, untested
from analysis.evidence.controls import controls, label_verdict
from analysis.evidence.models import Entry, Model, Result
from analysis.evidence.supplements import every_strategy
from analysis.inference.concordance import ConcordanceResult, adjust_for_parameter_count, concordance_test
from analysis.inference.correlation import CorrelationResult
from analysis.inference.rank_permutation import RankResult, rank_permutation_test
from analysis.inference.results import Statistic
from analysis.invariance.adaptation import Adapted, Sample

NEEDS_COLLAPSE = "depends on models below the constant predictor"
NAMES = ("SDA", "G-IRM", "mechanism")
TauResult = ConcordanceResult | CorrelationResult


class Correlations(Model):
    """The fields of the test that may be shown without a verdict."""

    tau: Statistic
    replicates: int
    mechanisms: int
    sda_self_concordance: Statistic
    same_replicate_tau: float
    spearman_of_means: float | None


class AgreementMatrices(Model):
    replicates: list[int]
    sda: list[list[float]]  # [R, M]
    girm: list[list[float]]


class SdaRecords(Model):
    """[R, M]: the record behind each cell of `sda`."""

    id: list[list[str]]
    subject: list[list[str]]
    shard: list[list[str]]


class Agreement(Entry):
    unread_settings: ClassVar = ("margin_points", "min_mechanisms")

    test: Literal["concordance"]
    statistics: Annotated[ConcordanceResult | Correlations | None, Field(union_mode="left_to_right")]
    across_mechanisms: RankResult | None = None
    matrices: AgreementMatrices = AgreementMatrices(replicates=[], sda=[], girm=[])
    sda_records: SdaRecords = SdaRecords(id=[], subject=[], shard=[])
    replicates_without_sda: list[int] = Field(default=[])
    diverged_adaptations: int = 0

    @property
    def sda_sources(self) -> Sequence[SdaRecords]:
        """The records of each of its experiments."""
        return [self.sda_records]


A = TypeVar("A", bound=Agreement)


def empty_entry(case: Case, kind: type[A], sda: Sample) -> A:
    least = case.analysis.min_mechanisms
    lacks = None
    if len(case.arms) < least:
        lacks = f"a verdict needs {least} mechanisms, and this has {len(case.arms)}"
    return case.entry(kind, case.analysis.margin_tau, int(sda.kept.sum()), lacks)


@dataclass(frozen=True)
class Examination:
    """The steps that the concordance and the correlation test share."""

    case: Case
    entry: Agreement
    sda: Sample
    test: Callable[..., TauResult]  # of SDA's gains and G-IRM's outcomes, at the protocol's own level

    @property
    def has_stand_in(self) -> bool:
        return any(self.case.pool.diverged(arm).any() for arm in self.case.arms)

    def brief(self, test: TauResult, strategy: str, alpha: float) -> Result:
        standing = self.entry.standing
        found = untested(self.case.pool.first, strategy, standing, test.tau)
        if standing == "tested" and test.replicates >= self.case.analysis.min_replicates:
            add_test(found, test, alpha)
        found.stand_in = self.has_stand_in
        return found

    def decide(self, primary: TauResult) -> None:
        self.entry.take(self.brief(primary, self.entry.strategy, self.case.alpha))
        self.entry.matrices = AgreementMatrices(
            replicates=np.array(self.case.pool.replicates)[self.sda.kept].tolist(),
            sda=self.sda.gain().tolist(),
            girm=self.sda.outcomes(self.entry.strategy).tolist(),
        )

    def explore(self, variants: dict[str, TauResult]) -> None:
        """Adds these sensitivity analyses, the other strategies, the controls and the labels."""
        entry = self.entry
        pool = self.case.pool
        alpha = self.case.analysis.alpha
        entry.replicates_without_sda = np.array(pool.replicates)[~self.sda.kept].tolist()
        entry.diverged_adaptations = int(np.sum(self.sda.each(lambda own: ~own.finite)))
        entry.strategies = {name: self._under(name) for name in every_strategy(pool.first, entry.arms)}
        entry.sensitivity = {name: self.brief(test, entry.strategy, alpha) for name, test in variants.items()}
        entry.controls = controls(pool, entry, entry.arms)
        label_verdict(entry, entry.arms)
        if NEEDS_COLLAPSE in entry.strategies[entry.strategy].labels:
            entry.labels.append(NEEDS_COLLAPSE)
            entry.labelled_arms[NEEDS_COLLAPSE] = []

    def _under(self, strategy: str) -> Result:
        gain = self.sda.gain()
        found = self.brief(self.test(gain, self.sda.outcomes(strategy)), strategy, self.case.analysis.alpha)
        # A strategy's selected models can all be worse than a constant, and still be ranked.
        if (
            found.decisive
            and self.test(gain, self.sda.outcomes(strategy, floor=True)).verdict != found.verdict
        ):
            found.labels.append(NEEDS_COLLAPSE)
        return found


def concordance(case: Case) -> Agreement:
    """This test holds its mechanisms fixed and confirms nothing, so it gives no verdict at an early look."""
    sda = Sample(case.pool, case.arms)
    entry = empty_entry(case, Agreement, sda)
    if case.verdict_only or not entry.replicates or len(case.arms) < 2:
        return entry
    analysis = case.analysis
    test = partial(concordance_test, alpha=analysis.alpha, margin=analysis.margin_tau, names=NAMES)
    examination = Examination(case, entry, sda, partial(test, spearman=False))
    gain = sda.gain()
    girm = sda.outcomes(entry.strategy)
    primary = test(gain, girm, alpha=case.alpha, spearman=True)
    examination.decide(primary)
    if entry.standing == "tested":
        entry.statistics = primary
        entry.across_mechanisms = rank_permutation_test(gain, girm, alpha=analysis.alpha)
    else:
        entry.statistics = Correlations(**vars(primary))
        entry.across_mechanisms = None
    entry.sda_records = SdaRecords(**{name: sda.cited(name)[0] for name in SdaRecords.model_fields})
    examination.explore(_variants(examination))
    return entry


def _variants(examination: Examination) -> dict[str, TauResult]:
    test = examination.test
    sda = examination.sda
    strategy = examination.entry.strategy
    gain = sda.gain()
    girm = sda.outcomes(strategy)
    found = {
        "floor_at_constant": test(gain, sda.outcomes(strategy, floor=True)),
        "sda_worst_case": test(sda.each(Adapted.worst_case)[0], girm),
        "sda_log_loss": test(-sda.gain("risk"), girm),
    }
    joint = Adapted(sda.pool.first, "joint", sda.arms)
    both = joint.usable[sda.kept]
    if both.any():
        found["joint"] = test(joint.gain("accuracy")[sda.kept][both], girm[both])
    counts = sda.parameter_counts()
    known = (counts > 0).all(axis=1)
    if known.any():
        left, right = (adjust_for_parameter_count(side[known], counts[known]) for side in (gain, girm))
        found["parameter_count"] = test(left, right)
    if examination.has_stand_in:
        found["diverged_as_zero"] = test(gain, sda.outcomes(strategy, zero=True))
    return found
