"""All that one experiment shows, or several that hold out each domain of a data set in turn."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from analysis.evidence.case import Case
from analysis.evidence.choices import Choices
from analysis.evidence.descriptives import describe_arm, hyperparameter_effects, spread
from analysis.evidence.grid import Grid
from analysis.evidence.models import Breakdown, Entry, ExperimentSummary, Ranking, Status, is_regression
from analysis.evidence.pool import Pool, breakdown
from analysis.evidence.rankings import ranking
from analysis.evidence.registry import TESTS
from analysis.evidence.supplements import supplements
from analysis.evidence.versions import Look
from analysis.inference.verdicts import DECIDED
from study.protocol.schema import Hypothesis, Outcome

Kept = dict[str, Any]  # what each supplement's figures need of one experiment


@dataclass(frozen=True)
class Request:
    """An entry that is to be made. It is small enough to send to a worker."""

    hypothesis: Hypothesis
    name: str
    experiments: list[str]
    lock: int
    look: Look
    unfinished: Status | None  # its standing, if it cannot be tested yet or any more
    confirmatory: bool
    after_amendment: bool


@dataclass
class Group:
    """The records of the experiments under one lock, and the entries that are to be made of them."""

    grids: dict[str, Grid]
    hypotheses: list[Hypothesis]  # all of the lock's
    lock: int
    requests: list[Request]
    _choices: dict[tuple[str, Outcome], Choices] = field(default_factory=dict)

    def choices(self, name: str, target: Outcome) -> Choices:
        """Selection is made once for each metric, whatever the outcomes in that metric."""
        if (name, target) not in self._choices:
            bare = Outcome(metric=target.metric)
            if target == bare:
                self._choices[name, target] = Choices(self.grids[name], bare)
            else:
                self._choices[name, target] = self.choices(name, bare).scoring(target)
        return self._choices[name, target]


@dataclass(frozen=True)
class Findings:
    lock: int
    experiments: list[ExperimentSummary]
    entries: list[Entry]
    breakdowns: list[Breakdown]
    rankings: list[Ranking]
    kept: dict[str, Kept]


def examine(group: Group) -> Findings:
    summaries: dict[str, ExperimentSummary] = {}
    kept: dict[str, Kept] = {}
    for name, grid in group.grids.items():
        strategy, target = _described(grid, group.hypotheses)
        choices = group.choices(name, target)
        summaries[name] = _summary(choices, strategy, group.lock)
        kept[name] = {
            each.name: each.describe(choices, summaries[name]) for each in supplements(grid.experiment)
        }
    entries = [_entry(group, request) for request in group.requests]
    for request, entry in zip(group.requests, entries, strict=True):
        for name in request.experiments:
            selected = summaries[name].selections.setdefault(entry.selection, {})
            choices = group.choices(name, entry.target)
            for arm in choices.grid.experiment.tested(request.hypothesis):
                if arm.name not in selected:
                    selected[arm.name] = choices.explain(arm.name, entry.strategy)
    experiments = list(summaries.values())
    breakdowns = _breakdowns(group, experiments)
    return Findings(group.lock, experiments, entries, breakdowns, _rankings(group, experiments), kept)


def _described(grid: Grid, hypotheses: list[Hypothesis]) -> tuple[str, Outcome]:
    """The strategy and the outcome of an experiment's descriptive figures."""
    experiment = grid.experiment
    if experiment.script:
        (selection,) = experiment.selections
        return selection.strategy, Outcome(metric=selection.metric)
    if is_regression(experiment.data):
        target = Outcome(metric="risk")
        usual_targets = [Outcome()]
    else:
        target = Outcome()
        usual_targets = [Outcome(), Outcome(metric="risk")]
    strategy = hypotheses[0].strategy if hypotheses else "S2"
    asked = next(filter(experiment.contenders, hypotheses), None)
    usual_strategies = experiment.evaluation.default_strategies
    if asked and (asked.target not in usual_targets or asked.strategy not in usual_strategies):
        strategy = asked.strategy
        target = asked.target
    if strategy not in Choices(grid).strategies([arm.name for arm in experiment.arms]):
        strategy = "S2"
    return strategy, target


def _summary(choices: Choices, strategy: str, lock: int) -> ExperimentSummary:
    grid = choices.grid
    experiment = grid.experiment
    fallbacks, gpus = grid.executions()
    summary = ExperimentSummary(
        **experiment.model_dump(include={"name", "role", "trials", "data", "network"}),
        lock=lock,
        training_environments=experiment.training_environments,
        unseen_environments=experiment.unseen_environments,
        planned_replicates=experiment.replicates,
        replicates=grid.replicates,
        dropped_replicates=grid.dropped,
        seconds=grid.seconds,
        fallbacks=fallbacks,
        constant=choices.constant.mean() if grid.replicates else np.nan,
        described_strategy=strategy,
        arms=[describe_arm(choices, arm, strategy) for arm in experiment.arms],
        hyperparameters=hyperparameter_effects(choices),
        selections={},
    )
    if experiment.script:
        summary.script = experiment.evaluation.reported
    if gpus:
        summary.gpus = gpus
    if choices.target != Outcome():
        summary.described_outcome = choices.target
        summary.points = float(choices.measure.points)
    return summary


def _entry(group: Group, request: Request) -> Entry:
    hypothesis = request.hypothesis
    members = [group.choices(name, hypothesis.target) for name in request.experiments]
    count = members[0].grid.experiment.replicates if request.unfinished else request.look.replicates
    pool = Pool([member.first(count) for member in members])
    entry = TESTS[hypothesis.test](
        Case(hypothesis, request.name, pool, request.look.alpha, request.unfinished)
    )
    entry.confirmatory = request.confirmatory
    entry.confirmed = request.confirmatory and entry.verdict in DECIDED
    entry.lock = request.lock
    entry.after_amendment = request.after_amendment
    return entry


def _breakdowns(group: Group, summaries: list[ExperimentSummary]) -> list[Breakdown]:
    """Gives a table for each described selection, and for each that a hypothesis makes."""
    wanted = [(one.described_strategy, one.described_outcome.metric, False) for one in summaries]
    for request in group.requests:
        hypothesis = request.hypothesis
        wanted.append((hypothesis.strategy, hypothesis.outcome, hypothesis.over == "groups"))
    found = []
    for strategy, metric, by_group in dict.fromkeys(wanted):
        pool = Pool([group.choices(name, Outcome(metric=metric)) for name in group.grids])
        if not pool.replicates or not (by_group or summaries[0].unseen_environments):
            continue
        table = breakdown(pool, strategy, by_group=by_group)
        if len(summaries) > 1:
            described = _described_pool(group, summaries)
            table.outcome = {arm: spread(described.outcomes([arm], strategy)[:, 0]) for arm in table.arms}
        found.append(table)
    return found


def _described_pool(group: Group, summaries: list[ExperimentSummary]) -> Pool:
    return Pool([group.choices(one.name, one.described_outcome) for one in summaries])


def _rankings(group: Group, summaries: list[ExperimentSummary]) -> list[Ranking]:
    """Ranks under each strategy that a hypothesis declares, and first under those that practice can use."""
    pool = _described_pool(group, summaries)
    if len(summaries) > 1 and (not pool.replicates or len({one.target for one in pool.members}) > 1):
        return [found for one in summaries for found in _rankings(group, [one])]
    if not pool.replicates:
        return []
    declared = [one.strategy for one in group.hypotheses if pool.first.grid.experiment.contenders(one)]
    strategies = dict.fromkeys(declared or [summaries[0].described_strategy])
    found = filter(None, (ranking(pool, strategy) for strategy in strategies))
    return sorted(found, key=lambda one: one.oracle)
