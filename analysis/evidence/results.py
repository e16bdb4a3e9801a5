"""The whole of results.json, put together one experiment at a time."""

from dataclasses import dataclass, field
from functools import cache, partial
from typing import Any

import numpy as np

from analysis.evidence.choices import Choices, require_strategies
from analysis.evidence.controls import result_of
from analysis.evidence.descriptives import describe_arm, hyperparameter_effects, spread
from analysis.evidence.grid import Grid, load
from analysis.evidence.models import (
    Breakdown,
    Entry,
    ExperimentSummary,
    Json,
    Question,
    Results,
    Status,
    is_regression,
)
from analysis.evidence.pool import Pool, breakdown, splits
from analysis.evidence.provenance import notes, provenance
from analysis.evidence.workers import spread_over_workers
from analysis.hooks import EXTENSIONS, TESTS, Extension, extensions
from analysis.inference.verdicts import confirm_family
from study.protocol.schema import Hypothesis, Outcome, Protocol
from study.registry import DEFAULT_STRATEGIES, STRATEGIES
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


@dataclass
class Findings:
    """What some experiments show by themselves, before the correction over the family."""

    experiments: list[ExperimentSummary] = field(default_factory=list)
    entries: list[Entry] = field(default_factory=list)
    breakdowns: list[Breakdown] = field(default_factory=list)
    kept: dict[str, Kept] = field(default_factory=dict)


def gather(contents: Contents) -> Json:
    """The content of results.json. It depends on the store's files alone."""
    return analyse(contents).json


def analyse(contents: Contents) -> Evidence:
    protocol = contents.protocol
    require_strategies(contents.locks[-1])
    calls = (
        ([load(contents, e) for e in own], protocol, contents.finished)
        for own in splits(protocol.experiments)
    )
    # A worker has loaded no plugin.
    built_in = all(
        each.is_built_in(name) for each in (STRATEGIES, TESTS, EXTENSIONS) for name in each.names()
    )
    found = spread_over_workers(
        examine, calls, built_in and len(contents.replicates) >= REPLICATES_FOR_WORKERS
    )
    entries = [
        e for asked in protocol.hypotheses for one in found for e in one.entries if e.hypothesis == asked.name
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
        experiments=[summary for one in found for summary in one.experiments],
        breakdowns=[table for one in found for table in one.breakdowns],
        provenance=provenance(contents),
    ).to_json()
    kept = {name: own for one in found for name, own in one.kept.items()}
    return Evidence(Results.model_validate(results), results, protocol, kept)


def examine(grids: list[Grid], protocol: Protocol, finished: bool) -> Findings:
    by_name, found = {grid.experiment.name: grid for grid in grids}, Findings()
    summaries, tables = dict[str, ExperimentSummary](), dict[tuple[str, str, bool], None]()

    @cache
    def choices(name: str, target: Outcome) -> Choices:
        bare = Outcome(metric=target.metric)
        return Choices(by_name[name], bare) if target == bare else choices(name, bare).scoring(target)

    for name, grid in by_name.items():
        strategy, target = _described(grid, protocol.hypotheses)
        summaries[name] = _summary(choices(name, target), strategy)
        found.kept[name] = {
            type(each): each.describe(choices(name, target), summaries[name]) for each in extensions()
        }
        tables[strategy, target.metric, False] = None
    for hypothesis in protocol.hypotheses:
        for name, members in protocol.pools(hypothesis).items():
            if members[0].name not in by_name:
                continue
            pool = Pool([choices(member.name, hypothesis.target) for member in members])
            found.entries.append(entry := _entry(name, pool, hypothesis, finished))
            tables[hypothesis.strategy, hypothesis.outcome, hypothesis.over == "groups"] = None
            for member, own in zip(members, pool.members, strict=True):
                selected = summaries[member.name].selections.setdefault(entry.selection, {})
                for arm in (arm.name for arm in member.tested(hypothesis) if arm.name not in selected):
                    selected[arm] = own.explain(arm, hypothesis.strategy)
    for strategy, metric, by_group in tables:
        pool = Pool([choices(name, Outcome(metric=metric)) for name in by_name])
        if pool.replicates and (by_group or grids[0].experiment.unseen_environments):
            found.breakdowns.append(breakdown(pool, strategy, by_group=by_group))
            if grids[1:]:
                scored = Pool([choices(name, summaries[name].described_outcome) for name in by_name])
                found.breakdowns[-1].outcome = {
                    arm: spread(scored.mean(partial(Choices.outcomes, arm=arm, strategy=strategy)))
                    for arm in found.breakdowns[-1].arms
                }
    found.experiments = list(summaries.values())
    return found


def _described(grid: Grid, hypotheses: list[Hypothesis]) -> tuple[str, Outcome]:
    """The strategy and the outcome of an experiment's descriptive figures."""
    experiment, regression = grid.experiment, is_regression(grid.experiment.data)
    asked = next(filter(experiment.contenders, hypotheses), None)
    plain = (Outcome(), *([] if regression else [Outcome(metric="risk")]))
    if asked and (asked.target not in plain or asked.strategy not in DEFAULT_STRATEGIES):
        strategy, target = asked.strategy, asked.target
    else:
        strategy = hypotheses[0].strategy if hypotheses else "S2"
        target = Outcome(metric="risk" if regression else "accuracy")
    usable = Choices(grid).strategies([arm.name for arm in experiment.arms])
    return strategy if strategy in usable else "S2", target


def _summary(choices: Choices, described: str) -> ExperimentSummary:
    grid, experiment = choices.grid, choices.grid.experiment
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
    if choices.target != Outcome():
        summary.described_outcome, summary.points = choices.target, float(choices.measure.points)
    return summary


def _entry(name: str, pool: Pool, hypothesis: Hypothesis, finished: bool) -> Entry:
    """`statistics` is None, and the analyses are absent, when there is nothing to compare."""
    test, choices = TESTS[hypothesis.test](), pool.first
    arms, least = choices.grid.experiment.contenders(hypothesis), choices.grid.analysis.min_replicates
    count, shortfall = test.sample(pool, arms)
    if count < least:
        shortfall = f"a verdict needs {least} replicates, and this has {count}"
    standing: Status = "provisional" if not finished else "descriptive" if shortfall else "tested"
    entry = test.entry(
        **result_of(choices, hypothesis.strategy, standing).model_dump(exclude_unset=True),
        **hypothesis.model_dump(include={"test", "strategy", "baseline"}),
        hypothesis=hypothesis.name,
        experiment=name,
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
    if (hypothesis.over, hypothesis.aggregate) != ("all", "worst"):
        entry.over, entry.aggregate = hypothesis.over, hypothesis.aggregate
    if name != choices.grid.experiment.name:
        entry.pooled = [member.grid.experiment.name for member in pool.members]
    if count:
        test.examine(pool, entry)
    return entry


def _confirm(entries: list[Entry], contents: Contents) -> None:
    """Holm's correction over the confirmatory family."""
    protocol, by_name = (
        contents.protocol,
        {(entry.hypothesis, entry.experiments[0]): entry for entry in entries},
    )
    family = [by_name[hypothesis.name, experiment.name] for hypothesis, experiment in protocol.family()]
    forfeits = {name for lock in contents.locks if lock.amendment for name in lock.amendment.forfeits}
    adjusted = confirm_family([entry.p_entered for entry in family], alpha=protocol.analysis.alpha)
    for entry, p, survives in zip(family, adjusted.p_holm, adjusted.confirmed, strict=True):
        entry.confirmatory, entry.forfeited = True, not forfeits.isdisjoint(entry.experiments)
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
