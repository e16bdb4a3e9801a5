"""How the audit shows the workings of the paper's tests, and checks the records of its stages."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import pandas as pd

from analysis.audit.followups import Selected, StageCheck, StoredRecord, Subject
from analysis.audit.steps import Row, Step, Steps, Trace
from analysis.inference.concordance import ConcordanceResult
from analysis.inference.correlation import CorrelationResult
from analysis.invariance.concordance import Agreement
from analysis.invariance.correlation import SampledAgreement
from analysis.wording import counted
from study.protocol.schema import ERM, Experiment


@dataclass
class SdaRecord:
    gain: float
    id: str = ""  # a mean over a pool has none
    subject: str = ""
    shard: str = ""


@dataclass(kw_only=True)
class WithSda(Step):
    sda: SdaRecord

    def cell(self) -> str:
        return f"{super().cell()} / {self.sda.gain:+.2f}"

    def lines(self) -> list[str]:
        sda = self.sda
        place = f"from ERM run {sda.subject}: {sda.id} in shards/{sda.shard}" if sda.id else "on average"
        return [*super().lines(), f"  SDA {sda.gain:+.2f} {place}"]

    def sources(self) -> list[str]:
        return [run for split in self.splits for run in split.sources()] or [self.sda.subject]


def trace(entry: Agreement, steps: Steps) -> Trace:
    rows = [
        Row(replicate, [], [_with_sda(entry, steps, r, m) for m in range(len(entry.arms))])
        for r, replicate in enumerate(entry.matrices.replicates)
    ]
    unit = "mechanisms held fixed" if entry.test == "concordance" else "mechanisms"
    return Trace(
        rows=rows,
        estimate=f"Kendall's τ of SDA's and G-IRM's rankings of {len(entry.arms)} {unit}",
        workings=_workings(entry),
        cells="/ SDA's gain",
        tables=("adaptations",),
    )


def _with_sda(entry: Agreement, steps: Steps, r: int, m: int) -> WithSda:
    matrices = entry.matrices
    step = steps.of(entry.arms[m], matrices.replicates[r], matrices.girm[r][m])
    gains = [one.gain for one in entry.sda_splits] if isinstance(entry, SampledAgreement) else [matrices.sda]
    records = [
        SdaRecord(gain[r][m], cited.id[r][m], cited.subject[r][m], cited.shard[r][m])
        for gain, cited in zip(gains, entry.sda_sources, strict=True)
    ]
    if not entry.pooled:
        return WithSda(**vars(step), sda=records[0])
    step.splits = [WithSda(**vars(one), sda=sda) for one, sda in zip(step.splits, records, strict=True)]
    return WithSda(**vars(step), sda=SdaRecord(matrices.sda[r][m]))


def _workings(entry: Agreement) -> list[str]:
    found: object = entry.statistics
    replicates = counted(entry.replicates, "replicate")
    if isinstance(found, ConcordanceResult):
        lines = [
            f"Test: cross-replicate Kendall τ over {replicates}, jackknife standard error {found.se:.4g}"
        ]
    elif isinstance(found, CorrelationResult):
        lines = [
            f"Test: Kendall τ across {len(entry.arms)} mechanisms, the weaker of two",
            f"  of the means, by permuting mechanisms: τ = {found.tau_of_means:+.4g}, "
            f"p = {found.p_permutation:.4g}",
            f"  between halves of {replicates}: τ = {found.tau:+.4g}, "
            f"jackknife standard error {found.se:.4g}, p = {found.p_jackknife:.4g}",
        ]
    else:
        return []
    if found.not_testable_because:
        lines.append(f"Not testable: {found.not_testable_because}")
    return lines


def _of_each_mechanism(kind: str, experiment: Experiment, selected: Selected) -> list[Subject]:
    """Every mechanism adapts the model of ERM that S2 selects."""
    if not experiment.erm or (kind == "joint" and not experiment.adaptation.joint):
        return []
    of_erm = (model for model, run in selected.runs.items() if run["arm"] == ERM)
    source = next((model for model in of_erm if "S2" in selected.strategies[model]), "")
    mechanisms = {arm.mechanism for arm in experiment.arms if arm.mechanism}
    return [Subject(kind, mechanism, source) for mechanism in mechanisms]


def _of_each_model(kind: str, experiment: Experiment, selected: Selected) -> list[Subject]:
    """Every selected model that has a mechanism is adapted with it."""
    return [
        Subject(kind, run["mechanism"], model) for model, run in selected.runs.items() if run["mechanism"]
    ]


def _faults(experiment: Experiment, record: StoredRecord, run: StoredRecord) -> Iterator[str]:
    if record["status"] == "done":
        for name in experiment.environments:
            then = record.get(f"accuracy/before/{name}", math.nan)
            now = run[f"accuracy/test/{name}"]
            if then != now:
                yield f"saw a test accuracy of {then:g} on {name}; its run {run['id']} has {now:g}"
    elif any(name.startswith("accuracy/") and pd.notna(value) for name, value in record.items()):
        yield "is not done, yet has accuracies"


FROM_ERM = StageCheck(expected=_of_each_mechanism, faults=_faults)
READAPTATION = StageCheck(expected=_of_each_model, faults=_faults)
