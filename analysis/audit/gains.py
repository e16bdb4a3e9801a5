"""The workings of a paired test, as the audit shows them."""

from dataclasses import dataclass

from analysis.audit.steps import Row, Step, Steps, Trace
from analysis.evidence.gains import Gain
from analysis.inference.paired import PairedResult
from analysis.wording import counted, decimal


@dataclass(kw_only=True)
class Difference(Step):
    difference: float

    def cell(self) -> str:
        return f"{decimal(self.difference, '+')}{self.mark}"


def trace(entry: Gain, steps: Steps) -> Trace:
    statistics = entry.statistics
    closing = []
    if statistics:
        closing.append(["mean", *(f"{decimal(mean, '+')}" for mean in statistics.mean_difference)])
    if isinstance(statistics, PairedResult):
        closing.append(["p⁺", *(f"{p:.3g}" for p in statistics.p_greater)])
    if entry.against:
        closing.append(["against", *entry.against])
    unit = "" if entry.target.of_script else " in points"
    estimate = f"The mean gain{unit} of {entry.best_arm} over {entry.toughest or entry.baselines[0]}"
    if len(entry.arms) > 1:
        estimate += f", which is the best of {len(entry.arms)} arms,"
    return Trace(
        rows=_rows(entry, steps),
        estimate=estimate,
        workings=_workings(entry),
        cells="minus the toughest baseline's" if entry.against else f"minus {entry.baselines[0]}'s",
        closing=closing,
    )


def _rows(entry: Gain, steps: Steps) -> list[Row]:
    matrices = entry.matrices
    references = matrices.baselines or {entry.baselines[0]: matrices.baseline}
    rows = []
    for r, replicate in enumerate(matrices.replicates):
        baselines = [steps.of(name, replicate, outcomes[r]) for name, outcomes in references.items()]
        arms = []
        for m, arm in enumerate(entry.arms):
            step = steps.of(arm, replicate, matrices.outcomes[r][m])
            arms.append(Difference(**vars(step), difference=matrices.differences[r][m]))
        rows.append(Row(replicate, baselines, arms))
    return rows


def _workings(entry: Gain) -> list[str]:
    found = entry.statistics
    if not isinstance(found, PairedResult):
        return []
    kind = "exact" if found.exact else "sampled"
    lines = [
        f"Test: {kind} paired sign flips over {counted(entry.replicates, 'replicate')}. "
        "Each arm's one-sided p-value for a gain is its p⁺."
    ]
    if entry.scope != "seeds":
        lines.append(
            f"Where a t-test that allows for new {entry.scope} gives a larger p-value, p⁺ is that one."
        )
    lines.append(
        f"The p-value for a gain is the least p⁺ times the number of arms, {found.p_support:.4g}. "
        f"That for a loss is {found.p_contradict:.4g}."
    )
    return lines
