"""The whole of results.json, put together one data set at a time."""

from collections.abc import Iterator
from dataclasses import dataclass

from analysis.evidence.answers import conclude
from analysis.evidence.findings import Findings, Group, Kept, Request, examine
from analysis.evidence.grid import load
from analysis.evidence.models import Entry, Json, Results, Status
from analysis.evidence.pool import splits
from analysis.evidence.provenance import notes, provenance
from analysis.evidence.registration import Reading, Schedule, schedule
from analysis.evidence.registry import SUPPLEMENTS, TESTS
from analysis.evidence.supplements import every_supplement, supplements
from analysis.inference.verdicts import holm
from study.protocol.schema import Analysis, Hypothesis, Protocol
from study.selection import STRATEGIES
from study.store.contents import Contents
from study.store.lock import registered

RESULTS_VERSION = 2
RUNS_FOR_WORKERS = 5000  # fewer are analysed sooner than workers start
MOST_WORKERS = 4  # each holds its own copy of pandas


@dataclass(frozen=True)
class Evidence:
    results: Results  # read back from `json`, so that nothing shows a digit which results.json lacks
    json: Json
    contents: Contents  # as far as its looks
    kept: dict[str, Kept]

    @property
    def protocol(self) -> Protocol:
        return self.contents.protocol


def analyse(contents: Contents) -> Evidence:
    plan = schedule(contents)
    last = len(contents.locks) - 1
    contents = contents.under(last, plan.stops)
    protocol = contents.protocol
    found = _examine_all(contents, plan)
    current = [one for one in found if one.lock == last]
    hypotheses = _hypotheses(contents)
    entries = _entries(plan, found)
    results = Results(
        results_version=RESULTS_VERSION,
        **protocol.model_dump(exclude={"hypotheses", "experiments", "analysis"}),
        relevant_interpretations=protocol.interpretations,
        analysis=_settings(protocol),
        protocol_hash=contents.locks[-1].protocol_hash,
        notes=notes(contents),
        provisional=not contents.finished,
        family_size=plan.family_size,
        questions=[],
        hypotheses=[entry for asked in hypotheses for entry in entries if entry.hypothesis == asked.name],
        experiments=[summary for one in current for summary in one.experiments],
        earlier_experiments=[summary for one in found if one.lock != last for summary in one.experiments],
        breakdowns=[table for one in current for table in one.breakdowns],
        rankings=[ranking for one in current for ranking in one.rankings],
        provenance=provenance(contents),
    )
    conclude(results, hypotheses)
    for supplement in supplements(*protocol.experiments):
        supplement.conclude(results)
    content = results.to_json()
    kept = {name: own for one in current for name, own in one.kept.items()}
    return Evidence(Results.model_validate(content), content, contents, kept)


def _examine_all(contents: Contents, plan: Schedule) -> list[Findings]:
    groups = _groups(contents, plan)
    registries = (STRATEGIES, TESTS, SUPPLEMENTS)
    uses_plugin = any(not each.is_built_in(name) for each in registries for name in each.names())
    if uses_plugin or len(contents.status) < RUNS_FOR_WORKERS:  # a worker has loaded no plugin
        return [examine(group) for group in groups]
    # joblib neither forks a process that may hold a GPU, nor runs the caller's script again.
    from joblib import Parallel, cpu_count, delayed

    return Parallel(min(MOST_WORKERS, cpu_count()), max_nbytes=None)(map(delayed(examine), groups))


def _groups(contents: Contents, plan: Schedule) -> Iterator[Group]:
    """Loads every experiment in force, and those of earlier locks that a test reads."""
    last = len(contents.locks) - 1
    requests = [_request(one, plan, contents) for one in (*plan.registered.values(), *plan.later.values())]
    for lock in sorted({last, *(request.lock for request in requests)}):
        view = contents if lock == last else contents.under(lock, plan.registered_stops)
        for experiments in splits(view.protocol.experiments):
            names = [experiment.name for experiment in experiments]
            own = [one for one in requests if one.lock == lock and one.experiments[0] in names]
            if own or lock == last:
                grids = {experiment.name: load(view, experiment) for experiment in experiments}
                yield Group(grids, view.protocol.hypotheses, lock, own)


def _request(reading: Reading, plan: Schedule, contents: Contents) -> Request:
    version = reading.version
    unfinished: Status | None = None
    if not (contents.finished or (reading.look.finished and not version.in_force)):
        unfinished = "provisional"
    elif not reading.look.finished:
        unfinished = "descriptive"
    now = plan.in_force.get((version.hypothesis.name, version.name))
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


def _entries(plan: Schedule, found: list[Findings]) -> list[Entry]:
    """The registered entries with their amended results, and then those that were added."""
    every = [entry for one in found for entry in one.entries]
    original = {(one.hypothesis, one.experiment): one for one in every if not one.after_amendment}
    later = {(one.hypothesis, one.experiment): one for one in every if one.after_amendment}
    entries = [original[key] for key in plan.registered]
    for entry in entries:
        entry.amended = later.get((entry.hypothesis, entry.experiment))
    family = [entry for entry in entries if entry.confirmatory]
    adjusted = holm([entry.p_two_sided if entry.tested else None for entry in family])
    for entry, p in zip(family, adjusted, strict=True):
        if entry.standing == "tested" and not entry.looks:
            entry.p_holm = p
    return entries + [later[key] for key in plan.later if key not in plan.registered]


def _hypotheses(contents: Contents) -> list[Hypothesis]:
    """The registered hypotheses in their latest wording, and then those that were added."""
    first = {one.name: one for one in contents.locks[registered(contents.locks)].protocol.hypotheses}
    for one in contents.protocol.hypotheses:
        if one.name not in first:
            first[one.name] = one.model_copy(update={"confirmatory": False})
        elif one.model_copy(update={"question": first[one.name].question}) == first[one.name]:
            first[one.name] = one
    return list(first.values())


def _settings(protocol: Protocol) -> Analysis:
    """The protocol's thresholds, without the defaults of a supplement that does not concern the study."""
    shown = protocol.analysis.model_dump()
    defaults = Analysis().model_dump()
    for supplement in every_supplement():
        if not any(map(supplement.concerns, protocol.experiments)):
            for name in supplement.settings:
                if shown[name] == defaults[name]:
                    del shown[name]
    return Analysis(**shown)
