"""A concordance hypothesis (H1″) in one experiment: does SDA rank the mechanisms as G-IRM does?

Axes: R replicates that have SDA records, M arms, E environments.
"""

import numpy as np
from numpy.typing import NDArray

from analysis.evidence.choices import Choices
from analysis.evidence.grid import NO_ROW, Grid, Rows, values
from analysis.evidence.plain import Json
from analysis.evidence.status import NEEDS_COLLAPSE, Status, inference
from analysis.inference.concordance import ConcordanceResult, adjust_for_parameter_count, concordance_test
from analysis.inference.rank_permutation import rank_permutation_test
from analysis.inference.results import Array, zero_if_tied
from analysis.invariance.controls import caveats, controls
from study.protocol.schema import Hypothesis
from study.selection.rules import STRATEGIES, VARIANTS
from study.store.shards import Kind

DESCRIPTIVE = (
    "tau",
    "replicates",
    "mechanisms",
    "sda_self_concordance",
    "same_replicate_tau",
    "spearman_of_means",
)


class Adapted:
    """The `sda` or `joint` records of some arms' mechanisms. One that diverged gains nothing."""

    def __init__(self, grid: Grid, kind: Kind, arms: list[str]) -> None:
        self.frame, self.environments = grid.followups[kind], grid.experiment.environments
        self.rows: Rows = np.column_stack(
            [grid.adapted(kind, grid.experiment.arm(a).mechanism) for a in arms]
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


def examine_concordance(choices: Choices, hypothesis: Hypothesis, arms: list[str], standing: Status) -> Json:
    grid, analysis, strategy = choices.grid, choices.grid.analysis, hypothesis.strategy
    sda, joint = Adapted(grid, "sda", arms), Adapted(grid, "joint", arms)
    kept, tested = sda.usable, standing == "tested"
    lost = any(map(choices.all_diverged, arms))

    def outcomes(name: str, zero: bool = False) -> Array:
        return np.column_stack([choices.outcomes(arm, name, zero=zero) for arm in arms])[kept]

    def test(left: Array, right: Array, spearman: bool = False) -> ConcordanceResult:
        return concordance_test(
            left, right, alpha=analysis.alpha, margin=analysis.margin_tau, spearman=spearman
        )

    def brief(result: ConcordanceResult, name: str = strategy) -> Json:
        enough = result.replicates >= analysis.min_replicates
        return inference(result if enough else None, standing, name) | {
            "estimate": result.tau,
            "stand_in": lost,
        }

    gain, girm = sda.gain("accuracy")[kept], outcomes(strategy)
    primary = test(gain, girm, spearman=True)
    entry, statistics = brief(primary), primary.to_json()
    constant = np.column_stack([grid.constant(arm) for arm in arms])[kept]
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
        variants["diverged_as_zero"] = (gain, outcomes(strategy, zero=True))
    sensitivity = {name: brief(test(*pair)) for name, pair in variants.items()}

    def under(name: str) -> Json:
        """A strategy's selected models can all be worse than a constant, and still be ranked."""
        found = brief(test(gain, outcomes(name)), name)
        if found["verdict"] in ("supported", "contradicted"):
            floored = test(gain, np.maximum(outcomes(name), constant))
            found["labels"] += [NEEDS_COLLAPSE] * (floored.verdict != found["verdict"])
        return found

    report = controls(choices, arms, strategy, tested=tested)
    raised = caveats(report, arms, None)
    strategies = {name: under(name) for name in STRATEGIES + VARIANTS}
    if NEEDS_COLLAPSE in strategies[strategy]["labels"]:
        raised[NEEDS_COLLAPSE] = []
    replicates = np.array(grid.replicates)
    return entry | {
        "labels": [*entry["labels"], *raised],
        "labelled_arms": raised,
        "statistics": statistics if tested else {key: statistics[key] for key in DESCRIPTIVE},
        "across_mechanisms": (
            rank_permutation_test(gain, girm, alpha=analysis.alpha).to_json() if tested else None
        ),
        "matrices": {"replicates": replicates[kept], "sda": gain, "girm": girm},
        "sda_records": {
            column: sda.frame[column].to_numpy(dtype=object)[sda.rows[kept]]
            for column in ("id", "subject", "shard")
        },
        "replicates_without_sda": replicates[~kept],
        "diverged_adaptations": int((~sda.finite[kept]).sum()),
        "strategies": strategies,
        "sensitivity": sensitivity,
        "controls": report,
    }
