"""A concordance hypothesis (H1″) in one experiment: does SDA rank the mechanisms as G-IRM does?

Axes: R replicates that have SDA records, M arms, E environments.
"""

from collections.abc import Sequence
from typing import Annotated, Literal

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from analysis.evidence.controls import controls, label_verdict, result_of
from analysis.evidence.grid import NO_ROW, Grid, Rows, values
from analysis.evidence.models import Entry, Model, Result
from analysis.evidence.pool import Pool
from analysis.inference.concordance import ConcordanceResult, adjust_for_parameter_count, concordance_test
from analysis.inference.rank_permutation import RankResult, rank_permutation_test
from analysis.inference.results import Array, Statistic, zero_if_tied
from analysis.invariance.descriptives import adapted
from study.protocol.schema import Over

NEEDS_COLLAPSE = "depends on models below the constant predictor"
NAMES = ("SDA", "G-IRM", "mechanism")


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
    test: Literal["concordance"]
    statistics: Annotated[ConcordanceResult | Correlations | None, Field(union_mode="left_to_right")]
    across_mechanisms: RankResult | None = None
    matrices: AgreementMatrices = AgreementMatrices(replicates=[], sda=[], girm=[])
    sda_records: SdaRecords = SdaRecords(id=[], subject=[], shard=[])
    replicates_without_sda: list[int] = Field(default=[])
    diverged_adaptations: int = 0

    @property
    def sda_sources(self) -> Sequence[SdaRecords]:
        """Of each of its experiments."""
        return [self.sda_records]


class Adapted:
    """The `sda` or `joint` records of some arms' mechanisms. One that diverged gains nothing."""

    def __init__(self, grid: Grid, kind: str, arms: list[str], over: Over = "all") -> None:
        own = grid.experiment
        some = {"unseen": own.unseen_environments, "training": own.training_environments}
        self.frame, self.environments = grid.followups[kind], some.get(over, own.environments)
        self.rows: Rows = np.column_stack(
            [adapted(grid, kind, grid.experiment.arm(a).mechanism) for a in arms]
        )

    def metric(self, prefix: str) -> Array:
        """[R, M, E]."""
        return values(self.frame, [f"{prefix}/{name}" for name in self.environments], self.rows)

    @property
    def finite(self) -> NDArray[np.bool_]:
        return np.isfinite(self.metric("accuracy/after").sum(axis=-1))

    @property
    def usable(self) -> NDArray[np.bool_]:
        """[R]: false where the follow-up is pending, or had no finite ERM run to start from."""
        return (self.rows != NO_ROW).all(axis=1) & self.finite.any(axis=1)

    def gain(self, metric: str) -> Array:
        change = (self.metric(f"{metric}/after") - self.metric(f"{metric}/before")).mean(axis=-1)
        return zero_if_tied(np.where(np.isfinite(change), change, 0.0))

    def worst_case(self) -> Array:
        # All mechanisms of a replicate start from one model, so any finite record gives its accuracy.
        before = np.fmax.reduce(self.metric("accuracy/before").min(axis=-1), axis=1, keepdims=True)
        return np.where(self.finite, self.metric("accuracy/after").min(axis=-1), before)


def examine_concordance(pool: Pool, entry: Agreement) -> None:
    choices = pool.first
    grid, analysis, arms = choices.grid, choices.grid.analysis, entry.arms
    sda, joint = Adapted(grid, "sda", arms), Adapted(grid, "joint", arms)
    kept, tested, lost = sda.usable, entry.standing == "tested", any(map(grid.all_diverged, arms))

    def outcomes(name: str, zero: bool = False) -> Array:
        return np.column_stack([choices.outcomes(arm, name, zero=zero) for arm in arms])[kept]

    def test(
        left: Array, right: Array, spearman: bool = False, alpha: float | None = None
    ) -> ConcordanceResult:
        alpha, margin = alpha or analysis.alpha, analysis.margin_tau
        return concordance_test(left, right, alpha=alpha, margin=margin, spearman=spearman, names=NAMES)

    def brief(result: ConcordanceResult, name: str = entry.strategy, alpha: float | None = None) -> Result:
        enough = result.replicates >= analysis.min_replicates
        found = result_of(choices, name, entry.standing, result if enough else None, result.tau, alpha)
        found.stand_in = lost
        return found

    def under(name: str) -> Result:
        """A strategy's selected models can all be worse than a constant, and still be ranked."""
        found = brief(test(gain, outcomes(name)), name)
        if found.decisive and test(gain, np.maximum(outcomes(name), constant)).verdict != found.verdict:
            found.labels.append(NEEDS_COLLAPSE)
        return found

    gain, girm, constant = sda.gain("accuracy")[kept], outcomes(entry.strategy), choices.constant[kept, None]
    variants = {
        "floor_at_constant": (gain, np.maximum(girm, constant)),
        "sda_worst_case": (sda.worst_case()[kept], girm),
        "sda_log_loss": (-sda.gain("risk")[kept], girm),
    }
    if (both := joint.usable[kept]).any():
        variants["joint"] = (joint.gain("accuracy")[kept][both], girm[both])
    sizes = values(sda.frame, ["parameters"], sda.rows)[kept, :, 0]
    if (known := (sizes > 0).all(axis=1)).any():
        left, right = (adjust_for_parameter_count(side[known], sizes[known]) for side in (gain, girm))
        variants["parameter_count"] = (left, right)
    if lost:
        variants["diverged_as_zero"] = (gain, outcomes(entry.strategy, zero=True))

    primary, replicates = test(gain, girm, spearman=True, alpha=entry.alpha), np.array(grid.replicates)
    entry.take(brief(primary, alpha=entry.alpha))
    entry.statistics = primary if tested else Correlations(**vars(primary))
    entry.across_mechanisms = rank_permutation_test(gain, girm, alpha=analysis.alpha) if tested else None
    entry.matrices = AgreementMatrices(
        replicates=replicates[kept].tolist(), sda=gain.tolist(), girm=girm.tolist()
    )
    cited = {
        name: sda.frame[name].to_numpy(object)[sda.rows[kept]].tolist() for name in SdaRecords.model_fields
    }
    entry.sda_records = SdaRecords(**cited)
    entry.replicates_without_sda = replicates[~kept].tolist()
    entry.diverged_adaptations = int((~sda.finite[kept]).sum())
    entry.strategies = {name: under(name) for name in choices.strategies(arms, variants=True)}
    entry.sensitivity = {name: brief(test(*pair)) for name, pair in variants.items()}
    entry.controls = controls(pool, entry, arms)
    label_verdict(entry, arms)
    if NEEDS_COLLAPSE in entry.strategies[entry.strategy].labels:
        entry.labels.append(NEEDS_COLLAPSE)
        entry.labelled_arms[NEEDS_COLLAPSE] = []
