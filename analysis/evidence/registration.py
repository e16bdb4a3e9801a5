"""Which tests a store answers, from which lock's runs, on how many replicates and at what level.

An amendment never changes a registered verdict. So a registered test is read under the first lock that gives
it one, of those in which it means what was registered. Where the lock in force means something else, that
gives a second, exploratory result. All of it follows from the locks and the records, so kills, shards and
the order of the runs change nothing.
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cache

from analysis.evidence.choices import Choices, require_strategies
from analysis.evidence.grid import load
from analysis.evidence.versions import Look, Version
from study.protocol.schema import Experiment, Hypothesis
from study.store.contents import Contents
from study.store.lock import registered

Key = tuple[str, str]  # a hypothesis, and an experiment or a pool


@dataclass(frozen=True)
class Reading:
    """One result to be worked out."""

    version: Version
    look: Look
    confirmatory: bool = False
    after_amendment: bool = False


@dataclass(frozen=True)
class Schedule:
    registered: dict[Key, Reading]
    later: dict[Key, Reading]  # those that the lock in force has changed or added
    in_force: dict[Key, Version]
    family_size: int
    registered_stops: dict[str, int]
    stops: dict[str, int]  # the experiments that a look has ended, with the replicates that they need


def as_stopped(contents: Contents) -> Contents:
    """The contents without the replicates that a look has made needless, whether they were run or not."""
    if not any(experiment.looks for experiment in contents.protocol.experiments):
        return contents
    return contents.under(len(contents.locks) - 1, schedule(contents).stops)


def schedule(contents: Contents) -> Schedule:
    first = registered(contents.locks)
    last = len(contents.locks) - 1
    contents = contents.under(last)
    require_strategies(contents.locks[first:])
    by_lock = [_versions(contents.under(lock), lock == last) for lock in range(first, last + 1)]
    protocol = contents.locks[first].protocol
    now = by_lock[-1]
    family = {(hypothesis.name, experiment.name) for hypothesis, experiment in protocol.family()}
    confirmatory = [key for key, one in by_lock[0].items() if (key[0], one.members[0].name) in family]

    def as_registered(key: Key, stops: Mapping[str, int]) -> Reading:
        alpha = protocol.analysis.alpha / (len(family) if key in confirmatory else 1)
        found = _first_with_verdict([own[key] for own in by_lock if key in own], alpha, stops)
        return replace(found, confirmatory=key in confirmatory)

    def as_amended(keys: Iterable[Key], stops: Mapping[str, int]) -> dict[Key, Reading]:
        alpha = contents.protocol.analysis.alpha
        changed = (
            key for key in keys if key not in readings or readings[key].version.design != now[key].design
        )
        return {key: Reading(now[key], now[key].look(alpha, stops), after_amendment=True) for key in changed}

    # The confirmatory tests say when an experiment stops, and the others then take what there is.
    readings = {key: as_registered(key, {}) for key in confirmatory}
    registered_stops = _stops(readings.values())
    later = as_amended([key for key in confirmatory if key in now], {})
    leading = [r for r in (*readings.values(), *later.values()) if _is_served(r, contents)]
    readings = {key: readings.get(key) or as_registered(key, registered_stops) for key in by_lock[0]}
    later |= as_amended([key for key in now if key not in confirmatory], _stops(leading))

    led = {member.name for reading in leading for member in reading.version.members}
    others = _stops(r for r in (*readings.values(), *later.values()) if _is_served(r, contents))
    needed = {name: count for name, count in others.items() if name not in led} | _stops(leading)
    stops = {
        e.name: next((count for count in e.looks if count >= needed[e.name]), e.replicates)
        for e in contents.protocol.experiments
        if e.looks and e.name in needed
    }
    return Schedule(readings, later, now, len(family), registered_stops, stops)


def _versions(contents: Contents, in_force: bool) -> dict[Key, Version]:
    protocol = contents.protocol
    grid = cache(lambda name: load(contents, protocol.experiment(name)))

    def choices(experiment: Experiment, hypothesis: Hypothesis) -> Choices:
        return Choices(grid(experiment.name), hypothesis.target)

    return {
        (hypothesis.name, name): Version(contents, in_force, hypothesis, name, members, choices)
        for hypothesis in protocol.hypotheses
        for name, members in protocol.pools(hypothesis).items()
    }


def _first_with_verdict(versions: list[Version], alpha: float, stops: Mapping[str, int]) -> Reading:
    """The first version with a verdict, or else the last, among those that mean what the first one does or
    only mend its failures."""
    found = Reading(versions[0], versions[0].look(alpha, stops))
    for later in versions[1:]:
        if found.version.has_verdict(found.look):
            break
        if later.design == found.version.design or found.version.is_mended_by(later):
            found = Reading(later, later.look(alpha, stops))
    return found


def _is_served(reading: Reading, contents: Contents) -> bool:
    """Whether it is finished, or more replicates of the plan in force would bring it nearer."""
    return reading.look.finished or reading.version.in_force or reading.version.shares_runs_with(contents)


def _stops(readings: Iterable[Reading]) -> dict[str, int]:
    """Each experiment whose readings are all finished, with the most replicates that one of them used."""
    looks: dict[str, list[Look]] = {}
    for reading in readings:
        for member in reading.version.members:
            looks.setdefault(member.name, []).append(reading.look)
    return {
        name: max(look.replicates for look in own)
        for name, own in looks.items()
        if all(look.finished for look in own)
    }
