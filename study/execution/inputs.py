"""What makes a run besides its written settings: options left at their defaults, and plugins' source."""

import hashlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch

from study import plugins
from study.data import DATA_SETS
from study.data.resolved import data_set
from study.errors import InputError, RunError
from study.invariance.mechanisms import MECHANISMS, mechanism_names
from study.methods import METHODS
from study.metrics import METRICS
from study.networks import NETWORKS
from study.networks.resolved import architecture_of
from study.protocol.plan import Replicate
from study.protocol.schema import NETWORK, Arm, Component, Experiment, Protocol
from study.protocol.settings import Range
from study.registry import Registry
from study.selection import STRATEGIES
from study.stages import STAGES
from study.store.lock import Lock, Source, changed_files
from study.trainers import TRAINERS

SEEDING = "Draw only from the `rng` that `rows` is given, or in `draw` from `stream(*key, purpose)`."


def options(experiment: Experiment) -> dict[str, Any]:
    """Every option of the data set, the network and each arm's method, except those that trials draw."""
    own = {
        arm.name: _filled(arm.network.model_copy(update={"search": _network_ranges(arm)}), NETWORKS)
        for arm in experiment.arms
        if arm.network
    }
    return {
        "data": _filled(experiment.data, DATA_SETS),
        "network": _filled(experiment.network, NETWORKS),
        "arms": {
            arm.name: METHODS[arm.method].Options.model_validate(arm.options).model_dump(mode="json")
            for arm in experiment.arms
        },
    } | ({"networks": own} if own else {})


def _network_ranges(arm: Arm) -> dict[str, Range]:
    return {
        name.removeprefix(NETWORK): space for name, space in arm.search.items() if name.startswith(NETWORK)
    }


def pretrained(replicate: Replicate) -> dict[str, Any]:
    """Fetches pretrained weights, and gives their provenance; that of arms' own networks under `arms`."""
    experiment = replicate.experiment
    runs = replicate.runs[: len(experiment.arms)]
    found = architecture_of(experiment, runs[0].hyperparameters).prepare()
    own = {
        r.arm.name: architecture_of(experiment, r.hyperparameters, r.arm).prepare()
        for r in runs
        if r.arm.network
    }
    return found | ({"arms": {name: each for name, each in own.items() if each}} if any(own.values()) else {})


def _filled(component: Component, registry: Registry[Any]) -> dict[str, Any]:
    drawn = {name: space.outcomes()[0] for name, space in component.search.items()}
    kind = registry[component.name]
    settings = kind.model_validate(getattr(kind, "former_defaults", {}) | component.options | drawn)
    return settings.model_dump(mode="json", exclude=set(drawn))


def respelled(protocol: Protocol, locks: Sequence[Lock]) -> Protocol:
    """Ids hash options as they are written. So where they mean what frozen ones mean, those are kept."""

    def kept(experiment: Experiment, part: str, registry: Registry[Any]) -> Component:
        now: Component = getattr(experiment, part)
        earlier = (e for lock in locks for e in lock.protocol.experiments if e.name == experiment.name)
        for then in reversed([getattr(e, part) for e in earlier]):
            candidate = now.model_copy(update={"options": then.options})
            comparable = (then.name, then.revision, [*then.search]) == (now.name, now.revision, [*now.search])
            if comparable and _filled(candidate, registry) == _filled(now, registry):
                return candidate
        return now

    experiments = [
        e.model_copy(update={"data": kept(e, "data", DATA_SETS), "network": kept(e, "network", NETWORKS)})
        for e in protocol.experiments
    ]
    return protocol.model_copy(update={"experiments": experiments})


def components(protocol: Protocol, experiment: Experiment, arm: Arm) -> dict[str, Any]:
    """The plugins' components behind an arm's records and their selection, by names such as "method mine"."""
    terms = {name for each in experiment.arms for name in mechanism_names(each.mechanism)}
    used: list[tuple[Registry[Any], str]] = [
        (DATA_SETS, experiment.data.name),
        (NETWORKS, (arm.network or experiment.network).name),
        (METHODS, arm.method),
        *((MECHANISMS, term) for term in sorted(terms)),
        *([] if TRAINERS.is_built_in(arm.trainer) else [(TRAINERS, arm.trainer)]),
        *((METRICS, name) for name in sorted(experiment.evaluation.metrics)),
        *((STAGES, name) for name in sorted(experiment.stages)),
        *((STRATEGIES, selection.strategy) for selection in experiment.selections),
    ]
    found = {f"{registry.kind} {name}": registry[name] for registry, name in used}
    return {name: component for name, component in found.items() if not plugins.is_built_in(component)}


def all_components(protocol: Protocol) -> dict[str, Any]:
    used = (components(protocol, e, arm) for e in protocol.experiments for arm in e.arms)
    return dict(sorted({name: component for each in used for name, component in each.items()}.items()))


def sources(
    protocol: Protocol, locks: Sequence[Lock], *, declared: bool = False, same_results: bool = False
) -> dict[str, Source]:
    """The plugins' code as loaded. An edit gets a tag of its own, unless it is stated to change no result."""
    found = {}
    for name, component in all_components(protocol).items():
        earlier = [lock.plugins[name] for lock in locks if name in lock.plugins]
        frozen = earlier[-1] if earlier else None
        source = plugins.source(component, frozen, _texts(protocol, name), declared=declared)
        tags = {one.checksum: one.tag for one in earlier}
        new = "" if not earlier else earlier[-1].tag if same_results else source.checksum
        found[name] = source.model_copy(update={"tag": tags.get(source.checksum, new)})
    return found


def _texts(protocol: Protocol, component: str) -> list[str]:
    """The options of a method or a network that are text, and so may name a file."""
    written: list[tuple[str, dict[str, Any]]] = []
    for experiment in protocol.experiments:
        networks = [experiment.network, *(arm.network for arm in experiment.arms if arm.network)]
        written += [(f"{NETWORKS.kind} {network.name}", network.options) for network in networks]
        written += [(f"{METHODS.kind} {arm.method}", arm.options) for arm in experiment.arms]
    return [v for name, own in written if name == component for v in own.values() if isinstance(v, str)]


def tagged(protocol: Protocol, found: dict[str, Source]) -> Protocol:
    """The arms that depend on edited code get a `source`, and with it run ids of their own."""

    def marked(experiment: Experiment, arm: Arm) -> Arm:
        edited = [name for name in components(protocol, experiment, arm) if found[name].tag]
        return arm.model_copy(update={"source": ", ".join(f"{name} {found[name].tag}" for name in edited)})

    experiments = [
        e.model_copy(update={"arms": [marked(e, a) for a in e.arms]}) for e in protocol.experiments
    ]
    return protocol.model_copy(update={"experiments": experiments})


def edited(lock: Lock, found: dict[str, Source]) -> list[str]:
    """The components whose code is not the lock's, each with the files that differ."""
    return [
        f"the {name} ({', '.join(changed_files(lock.plugins[name].checksums, source.checksums))})"
        for name, source in found.items()
        if name in lock.plugins and lock.plugins[name].checksum != source.checksum
    ]


class ChangedData(RunError):
    """Every further unit would meet it too."""


def check_sources(lock: Lock) -> dict[str, Source]:
    """The plugins' code and the files that it has read so far, which must be the lock's."""
    found = sources(lock.protocol, [lock])
    if changes := edited(lock, found):
        raise ChangedData(
            f"the source differs from the frozen one: {'; '.join(changes)}. No record was made from it. Undo "
            "the edit or declare it with --amend; in a notebook, restart the kernel first."
        )
    return found


def check_data(lock: Lock, replicate: Replicate, data: Path) -> None:
    """Call it after drawing: a file can be replaced at any moment."""
    experiment = replicate.experiment
    then = lock.files(experiment.name)
    changed = [] if then is None else changed_files(then, data_set(experiment).checksums(data))
    if pretrained(replicate) != lock.networks.get(experiment.name, {}):
        changed.append("the pretrained weights")
    if changed:
        raise ChangedData(
            f"the data of '{experiment.name}' does not match its frozen checksums: {', '.join(changed[:5])}. "
            "No record was made from it. Restore the files that the study was frozen with, beside the "
            f"protocol or in the folder of --data.{other_cause(experiment)}"
        )


def check_seeded(replicate: Replicate, data: Path) -> None:
    """A plugin's data set must give the same files and the same draw when it is asked again."""
    source = data_set(replicate.experiment)
    if plugins.is_built_in(type(source)):
        return

    def outcome() -> tuple[dict[str, str] | None, str]:
        files, checksum = source.prepare(data).get("files"), hashlib.sha256()
        for environment in source.draw(data, replicate.key).environments:
            for part in environment.parts().values():
                for values in (part.x[torch.arange(min(len(part), 64))], part.y):
                    checksum.update(values.flatten().contiguous().view(torch.uint8).numpy().tobytes())
        return files, checksum.hexdigest()

    if outcome() != outcome():
        raise InputError(
            f"the data set '{replicate.experiment.data.name}' gives other rows each time it is asked, so it "
            f"uses unseeded randomness, and no run could be repeated. {SEEDING}"
        )


def other_cause(experiment: Experiment) -> str:
    """For a message about changed data. Numbers that a plugin draws on import differ between processes."""
    if plugins.is_built_in(DATA_SETS[experiment.data.name]):
        return ""
    return (
        f" If no file has changed, the data set '{experiment.data.name}' uses unseeded randomness. {SEEDING}"
    )
