"""The whole of results.json, put together one experiment at a time."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cache, partial
from typing import Any

import numpy as np

from analysis.evidence.choices import Choices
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
from analysis.evidence.registration import Reading, Schedule, schedule
from analysis.evidence.versions import Look
from analysis.evidence.workers import spread_over_workers
from analysis.hooks import EXTENSIONS, TESTS, Extension, extensions
from analysis.inference.verdicts import DECIDED, holm
from study.protocol.schema import Hypothesis, Outcome, Protocol
from study.selection import STRATEGIES
from study.store.contents import Contents
from study.store.lock import registered

RESULTS_VERSION = 2
REPLICATES_FOR_WORKERS = 100
Kept = dict[type[Extension], Any]  # what each extension's figures need of one experiment


@dataclass(frozen=True)
class Evidence:
    results: Results  # read back from `json`, so that nothing shows a digit which results.json lacks
    json: Json
    contents: Contents  # as far as its looks
    kept: dict[str, Kept]

    @property
    def protocol(self) -> Protocol:
        return self.contents.protocol


@dataclass(frozen=True)
class Request:
    """An entry to be made. Small enough to send to a process."""

    hypothesis: Hypothesis
    name: str
    experiments: list[str]
    lock: int
    look: Look
    unfinished: Status | None  # its standing, if it cannot be tested yet or any more
    confirmatory: bool
    after_amendment: bool


@dataclass
class Findings:
    """What some experiments show under one lock."""

    experiments: list[ExperimentSummary] = field(default_factory=list)
    entries: list[Entry] = field(default_factory=list)
    breakdowns: list[Breakdown] = field(default_factory=list)
    kept: dict[str, Kept] = field(default_factory=dict)


def gather(contents: Contents) -> Json:
    """The content of results.json. It depends on the store's files alone."""
    return analyse(contents).json


def analyse(contents: Contents) -> Evidence:
    plan, last = schedule(contents), len(contents.locks) - 1
    contents = contents.under(last, plan.stops)
    requests = [_request(one, plan, contents) for one in (*plan.registered.values(), *plan.later.values())]
    # A worker has loaded no plugin.
    built_in = all(
        each.is_built_in(name) for each in (STRATEGIES, TESTS, EXTENSIONS) for name in each.names()
    )
    worthwhile = built_in and len(contents.replicates) >= REPLICATES_FOR_WORKERS
    found = spread_over_workers(examine, _calls(contents, plan, requests), worthwhile)
    current = [one for one in found if one.experiments[0].lock == last]
    entries, questions = _entries(plan, found), _questions(contents)
    results = Results(
        results_version=RESULTS_VERSION,
        **contents.protocol.model_dump(exclude={"hypotheses", "experiments"}),
        protocol_hash=contents.locks[-1].protocol_hash,
        notes=notes(contents),
        provisional=not contents.finished,
        family_size=plan.family_size,
        questions=[_tally(hypothesis, entries) for hypothesis in questions],
        hypotheses=[entry for asked in questions for entry in entries if entry.hypothesis == asked.name],
        experiments=[summary for one in current for summary in one.experiments],
        earlier_experiments=[own for one in found for own in one.experiments if own.lock != last],
        breakdowns=[table for one in current for table in one.breakdowns],
        provenance=provenance(contents),
    ).to_json()
    kept = {name: own for one in current for name, own in one.kept.items()}
    return Evidence(Results.model_validate(results), results, contents, kept)


def _request(reading: Reading, plan: Schedule, contents: Contents) -> Request:
    version = reading.version
    unfinished: Status | None = None
    now = plan.in_force.get((version.hypothesis.name, version.name))
    if not (contents.finished or (reading.look.finished and not version.in_force)):
        unfinished = "provisional"
    elif not reading.look.finished:
        unfinished = "descriptive"
    if now and (now.design, now.members) == (version.design, version.members):
        version = now  # the same runs, which are then described once
    return Request(
        hypothesis=version.hypothesis,
        name=version.name,
        experiments=[member.name for member in version.members],
        lock=version.lock,
        look=reading.look,
        unfinished=unfinished,
        confirmatory=reading.confirmatory,
        after_amendment=reading.after_amendment,
    )


def _calls(contents: Contents, plan: Schedule, requests: list[Request]) -> Iterator[tuple[Any, ...]]:
    """The arguments of `examine`: for every experiment in force, and for earlier ones that a test reads."""
    last = len(contents.locks) - 1
    for lock in sorted({last, *(request.lock for request in requests)}):
        view = contents if lock == last else contents.under(lock, plan.registered_stops)
        for group in splits(view.protocol.experiments):
            names = [experiment.name for experiment in group]
            own = [one for one in requests if one.lock == lock and one.experiments[0] in names]
            if own or lock == last:
                yield [load(view, experiment) for experiment in group], view.protocol, lock, own


def examine(grids: list[Grid], protocol: Protocol, lock: int, requests: list[Request]) -> Findings:
    by_name, found = {grid.experiment.name: grid for grid in grids}, Findings()
    summaries, tables = dict[str, ExperimentSummary](), dict[tuple[str, str, bool], None]()

    @cache
    def choices(name: str, target: Outcome) -> Choices:
        bare = Outcome(metric=target.metric)
        return Choices(by_name[name], bare) if target == bare else choices(name, bare).scoring(target)

    for name, grid in by_name.items():
        strategy, target = _described(grid, protocol.hypotheses)
        summaries[name] = _summary(choices(name, target), strategy, lock)
        found.kept[name] = {
            type(each): each.describe(choices(name, target), summaries[name]) for each in extensions()
        }
        tables[strategy, target.metric, False] = None
    for request in requests:
        hypothesis = request.hypothesis
        members = [choices(name, hypothesis.target) for name in request.experiments]
        count = members[0].grid.experiment.replicates if request.unfinished else request.look.replicates
        found.entries.append(entry := _entry(request, Pool([one.first(count) for one in members])))
        tables[hypothesis.strategy, hypothesis.outcome, hypothesis.over == "groups"] = None
        for own in members:
            selected = summaries[own.grid.experiment.name].selections.setdefault(entry.selection, {})
            for arm in (
                arm.name for arm in own.grid.experiment.tested(hypothesis) if arm.name not in selected
            ):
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
    if asked and (
        asked.target not in plain or asked.strategy not in experiment.evaluation.default_strategies
    ):
        strategy, target = asked.strategy, asked.target
    else:
        strategy = hypotheses[0].strategy if hypotheses else "S2"
        target = Outcome(metric="risk" if regression else "accuracy")
    usable = Choices(grid).strategies([arm.name for arm in experiment.arms])
    return strategy if strategy in usable else "S2", target


def _summary(choices: Choices, described: str, lock: int) -> ExperimentSummary:
    grid, experiment = choices.grid, choices.grid.experiment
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
        described_strategy=described,
        arms=[describe_arm(choices, arm, described) for arm in experiment.arms],
        hyperparameters=hyperparameter_effects(choices),
        selections={},
    )
    if gpus:
        summary.gpus = gpus
    if choices.target != Outcome():
        summary.described_outcome, summary.points = choices.target, float(choices.measure.points)
    return summary


def _entry(request: Request, pool: Pool) -> Entry:
    """`statistics` is None, and the analyses are absent, when there is nothing to compare."""
    hypothesis, name, choices = request.hypothesis, request.name, pool.first
    test, experiment, analysis = TESTS[hypothesis.test](), choices.grid.experiment, choices.grid.analysis
    arms = experiment.contenders(hypothesis)
    count, shortfall = test.sample(pool, arms)
    if request.unfinished:
        shortfall = (
            f"an amendment ended the registered plan after {count} of {experiment.replicates} replicates"
        )
    elif count < analysis.min_replicates:
        shortfall = f"a verdict needs {analysis.min_replicates} replicates, and this has {count}"
    standing: Status = request.unfinished or ("descriptive" if shortfall else "tested")
    entry = test.entry(
        **result_of(choices, hypothesis.strategy, standing).model_dump(exclude_unset=True),
        **hypothesis.model_dump(include={"test", "strategy", "baseline", "scope", "beat_constant"}),
        hypothesis=hypothesis.name,
        experiment=name,
        standing=standing,
        descriptive_because=None if standing == "provisional" else shortfall,
        arms=arms,
        replicates=count,
        alpha=request.look.alpha,
        margin=test.margin(analysis),
        labelled_arms={},
        statistics=None,
        confirmatory=request.confirmatory,
        p_holm=None,
        confirmed=False,
        lock=request.lock,
        after_amendment=request.after_amendment,
        amended=None,
    )
    if experiment.looks:
        entry.looks = experiment.looks
    if hypothesis.outcome != "accuracy":
        entry.outcome, entry.points = hypothesis.outcome, float(choices.measure.points)
    if (hypothesis.over, hypothesis.aggregate) != ("all", "worst"):
        entry.over, entry.aggregate = hypothesis.over, hypothesis.aggregate
    if name != experiment.name:
        entry.pooled = [member.grid.experiment.name for member in pool.members]
    if count:
        test.examine(pool, entry)
    entry.confirmed = entry.confirmatory and entry.verdict in DECIDED
    return entry


def _entries(plan: Schedule, found: list[Findings]) -> list[Entry]:
    """The registered ones with their amended results, and then those that were added."""
    made = {(e.hypothesis, e.experiment, e.after_amendment): e for one in found for e in one.entries}
    entries = [made[*key, False] for key in plan.registered]
    for entry in entries:
        entry.amended = made.get((entry.hypothesis, entry.experiment, True))
    family = [entry for entry in entries if entry.confirmatory]
    for entry, p in zip(family, holm([e.p_two_sided if e.tested else None for e in family]), strict=True):
        entry.p_holm = p if entry.standing == "tested" and not entry.looks else None
    return entries + [made[*key, True] for key in plan.later if key not in plan.registered]


def _questions(contents: Contents) -> list[Hypothesis]:
    """The registered hypotheses in their latest wording, and then those that were added."""
    first = {one.name: one for one in contents.locks[registered(contents.locks)].protocol.hypotheses}
    for one in contents.protocol.hypotheses:
        if one.name not in first:
            first[one.name] = one.model_copy(update={"confirmatory": False})
        elif one.model_copy(update={"question": first[one.name].question}) == first[one.name]:
            first[one.name] = one
    return list(first.values())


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
