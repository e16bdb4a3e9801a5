"""The whole of results.json, put together one experiment at a time."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from analysis.evidence.choices import Choices, require_strategies
from analysis.evidence.controls import result_of
from analysis.evidence.descriptives import describe_arm, hyperparameter_effects
from analysis.evidence.grid import Grid, load
from analysis.evidence.models import Entry, ExperimentSummary, Json, Question, Results, Status
from analysis.evidence.provenance import notes, provenance
from analysis.evidence.workers import spread_over_workers
from analysis.hooks import EXTENSIONS, TESTS, Extension, extensions
from analysis.inference.verdicts import confirm_family
from study.protocol.schema import Hypothesis, Protocol
from study.registry import STRATEGIES
from study.store.contents import Contents

RESULTS_VERSION = 1
REPLICATES_FOR_WORKERS = 100
Kept = dict[type[Extension], Any]  # what each extension's figures need of one experiment


@dataclass(frozen=True)
class Evidence:
    results: Results  # read back from `json`, so that nothing shows a digit which results.json lacks
    json: Json
    protocol: Protocol
    kept: dict[str, Kept]


def gather(contents: Contents) -> Json:
    """The content of results.json. It depends on the store's files alone; docs/report.md lists its keys."""
    return analyse(contents).json


def analyse(contents: Contents) -> Evidence:
    protocol = contents.protocol
    require_strategies(protocol)
    calls = ((load(contents, one), protocol.hypotheses, contents.finished) for one in protocol.experiments)
    # A worker has loaded no plugin.
    built_in = all(
        each.is_built_in(name) for each in (STRATEGIES, TESTS, EXTENSIONS) for name in each.names()
    )
    found = spread_over_workers(
        examine, calls, built_in and len(contents.replicates) >= REPLICATES_FOR_WORKERS
    )
    entries = [
        e for asked in protocol.hypotheses for _, own, _ in found for e in own if e.hypothesis == asked.name
    ]
    _confirm(entries, contents)
    results = Results(
        results_version=RESULTS_VERSION,
        **protocol.model_dump(exclude={"hypotheses", "experiments"}),
        protocol_hash=contents.locks[-1].protocol_hash,
        notes=notes(contents),
        provisional=not contents.finished,
        family_size=len(protocol.family()),
        questions=[_tally(hypothesis, entries) for hypothesis in protocol.hypotheses],
        hypotheses=entries,
        experiments=[summary for summary, _, _ in found],
        provenance=provenance(contents),
    ).to_json()
    return Evidence(
        Results.model_validate(results), results, protocol, {s.name: kept for s, _, kept in found}
    )


def examine(
    grid: Grid, hypotheses: list[Hypothesis], finished: bool
) -> tuple[ExperimentSummary, list[Entry], Kept]:
    """What one experiment shows by itself, before the correction over the family."""
    experiment, choices = grid.experiment, Choices(grid)
    usable = choices.strategies([arm.name for arm in experiment.arms])
    described = hypotheses[0].strategy if hypotheses and hypotheses[0].strategy in usable else "S2"
    summary = ExperimentSummary(
        **experiment.model_dump(include={"name", "role", "trials", "data", "network"}),
        training_environments=experiment.training_environments,
        unseen_environments=experiment.unseen_environments,
        planned_replicates=experiment.replicates,
        replicates=grid.replicates,
        dropped_replicates=grid.dropped,
        seconds=grid.seconds,
        fallbacks=grid.fallbacks(),
        constant=choices.constant.mean() if grid.replicates else np.nan,
        described_strategy=described,
        arms=[describe_arm(choices, arm, described) for arm in experiment.arms],
        hyperparameters=hyperparameter_effects(choices),
        selections={},
    )
    by_metric, entries = {"accuracy": choices}, []
    for hypothesis in filter(experiment.contenders, hypotheses):
        own = by_metric.setdefault(hypothesis.outcome, Choices(grid, hypothesis.outcome))
        entries.append(entry := _entry(own, hypothesis, finished))
        selected = summary.selections.setdefault(entry.selection, {})
        for arm in (arm.name for arm in experiment.tested(hypothesis) if arm.name not in selected):
            selected[arm] = own.explain(arm, hypothesis.strategy)
    return summary, entries, {type(each): each.describe(choices, summary) for each in extensions()}


def _entry(choices: Choices, hypothesis: Hypothesis, finished: bool) -> Entry:
    """`statistics` is None, and the analyses are absent, when there is nothing to compare."""
    test, experiment = TESTS[hypothesis.test](), choices.grid.experiment
    arms, least = experiment.contenders(hypothesis), choices.grid.analysis.min_replicates
    count, shortfall = test.sample(choices, arms)
    if count < least:
        shortfall = f"a verdict needs {least} replicates, and this has {count}"
    standing: Status = "provisional" if not finished else "descriptive" if shortfall else "tested"
    entry = test.entry(
        **result_of(choices, hypothesis.strategy, standing).model_dump(exclude_unset=True),
        **hypothesis.model_dump(include={"test", "strategy", "baseline"}),
        hypothesis=hypothesis.name,
        experiment=experiment.name,
        standing=standing,
        descriptive_because=shortfall if finished else None,
        arms=arms,
        replicates=count,
        labelled_arms={},
        statistics=None,
        confirmatory=False,
        p_holm=None,
        confirmed=False,
        forfeited=False,
    )
    if hypothesis.outcome != "accuracy":
        entry.outcome, entry.points = hypothesis.outcome, float(choices.measure.points)
    if count:
        test.examine(choices, entry)
    return entry


def _confirm(entries: list[Entry], contents: Contents) -> None:
    """Holm's correction over the confirmatory family."""
    protocol, by_name = contents.protocol, {(entry.hypothesis, entry.experiment): entry for entry in entries}
    family = [by_name[hypothesis.name, experiment.name] for hypothesis, experiment in protocol.family()]
    forfeits = {name for lock in contents.locks if lock.amendment for name in lock.amendment.forfeits}
    adjusted = confirm_family([entry.p_entered for entry in family], alpha=protocol.analysis.alpha)
    for entry, p, survives in zip(family, adjusted.p_holm, adjusted.confirmed, strict=True):
        entry.confirmatory, entry.forfeited = True, entry.experiment in forfeits
        entry.p_holm = p if entry.standing == "tested" else None
        entry.confirmed = survives and not (entry.forfeited or entry.baseline_diverged)


def _tally(hypothesis: Hypothesis, entries: list[Entry]) -> Question:
    family = [entry for entry in entries if entry.hypothesis == hypothesis.name and entry.confirmatory]
    confirmed = [entry.verdict for entry in family if entry.confirmed]
    return Question(
        **hypothesis.model_dump(exclude={"outcome"} if hypothesis.outcome == "accuracy" else None),
        experiments=len(family),
        confirmed_supported=confirmed.count("supported"),
        confirmed_contradicted=confirmed.count("contradicted"),
        equivalent_everywhere=bool(family) and all(entry.verdict == "equivalent" for entry in family),
    )
