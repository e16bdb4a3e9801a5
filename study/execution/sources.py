"""The plugins and scripts that a protocol's runs depend on, and how it compares with a lock's."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from study import plugins
from study.data import DATA_SETS
from study.execution.inputs import ChangedData
from study.invariance.mechanisms import MECHANISMS, mechanism_names
from study.methods import METHODS
from study.metrics import METRICS
from study.networks import NETWORKS
from study.protocol.schema import Arm, Experiment, Protocol
from study.registry import Registry
from study.selection import STRATEGIES
from study.stages import STAGES
from study.store.lock import Lock, Source, changed_files
from study.trainers import TRAINERS
from study.trainers.script.files import ScriptFiles


def components(experiment: Experiment, arms: Sequence[Arm]) -> dict[str, Any]:
    """The plugins' components behind these arms' records and selection, by names such as "method mine".

    Their order enters the ids of runs whose plugins were edited.
    """
    if experiment.script:
        return {
            f"script {experiment.name}": ScriptFiles(experiment.script, experiment.protocol_folder or Path())
        }
    # Every run is measured with every arm's mechanism.
    terms = {term for arm in experiment.arms for term in mechanism_names(arm.mechanism)}
    used: list[tuple[Registry[Any], str]] = [(DATA_SETS, experiment.data.name)]
    used += [(NETWORKS, (arm.network or experiment.network).name) for arm in arms]
    used += [(METHODS, arm.method) for arm in arms]
    used += [(MECHANISMS, term) for term in sorted(terms)]
    used += [(TRAINERS, arm.trainer) for arm in arms if not TRAINERS.is_built_in(arm.trainer)]
    used += [(METRICS, name) for name in sorted(experiment.evaluation.metrics)]
    used += [(STAGES, name) for name in sorted(experiment.stages)]
    used += [(STRATEGIES, selection.strategy) for selection in experiment.selections]
    found = {f"{registry.kind} {name}": registry[name] for registry, name in used}
    return {name: component for name, component in found.items() if not plugins.is_built_in(component)}


def all_components(protocol: Protocol) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for experiment in protocol.experiments:
        found |= components(experiment, experiment.arms)
    return dict(sorted(found.items()))


def plugin_modules(protocol: Protocol) -> list[str]:
    """What a worker must import besides the plugins' files."""
    used = all_components(protocol).values()
    return plugins.modules_of(component for component in used if not isinstance(component, ScriptFiles))


def code_of(component: Any) -> dict[str, bytes]:
    if isinstance(component, ScriptFiles):
        return component.code()
    return {name: code.text for name, code in plugins.code(component).items()}


def loaded_sources(
    protocol: Protocol, locks: Sequence[Lock], *, declared: bool = False, same_results: bool = False
) -> dict[str, Source]:
    """The plugins' code as loaded. An edit gets a tag of its own, unless it is stated to change no result."""
    found = {}
    for name, component in all_components(protocol).items():
        earlier = [lock.plugins[name] for lock in locks if name in lock.plugins]
        frozen = earlier[-1] if earlier else None
        if isinstance(component, ScriptFiles):
            source = component.source()
        else:
            source = plugins.source(component, frozen, _text_options(protocol, name), declared=declared)
        found[name] = source.model_copy(update={"tag": _tag(source, earlier, same_results)})
    return found


def _tag(source: Source, earlier: list[Source], same_results: bool) -> str:
    """Runs count together if the sources behind them have one tag."""
    if not earlier:
        return ""
    for other in reversed(earlier):
        if other.checksum == source.checksum:
            return other.tag
    return earlier[-1].tag if same_results else source.checksum


def _text_options(protocol: Protocol, component: str) -> list[str]:
    """The options of a method or a network that are text, and so may name a file."""
    values: list[Any] = []
    for experiment in protocol.experiments:
        for network in (experiment.network, *(arm.network for arm in experiment.arms)):
            if network and component == f"{NETWORKS.kind} {network.name}":
                values += network.options.values()
        for arm in experiment.arms:
            if component == f"{METHODS.kind} {arm.method}":
                values += arm.options.values()
    return [value for value in values if isinstance(value, str)]


def with_tags(protocol: Protocol, sources: dict[str, Source]) -> Protocol:
    """The arms that depend on edited code get a `source`, and with it run ids of their own."""
    experiments = []
    for experiment in protocol.experiments:
        arms = []
        for arm in experiment.arms:
            used = components(experiment, [arm])
            tags = [f"{name} {sources[name].tag}" for name in used if sources[name].tag]
            arms.append(arm.model_copy(update={"source": ", ".join(tags)}))
        experiments.append(experiment.model_copy(update={"arms": arms}))
    return protocol.model_copy(update={"experiments": experiments})


def edited(lock: Lock, sources: dict[str, Source]) -> list[str]:
    """The components whose code is not the lock's, each with the files that differ."""
    return [
        f"the {name} ({', '.join(changed_files(lock.plugins[name].checksums, source.checksums))})"
        for name, source in sources.items()
        if name in lock.plugins and lock.plugins[name].checksum != source.checksum
    ]


def check_sources(lock: Lock) -> None:
    """Refuses plugins whose code, or the files that they have read so far, are not the lock's."""
    if changes := edited(lock, loaded_sources(lock.protocol, [lock])):
        raise ChangedData(
            f"the source differs from the frozen one: {'; '.join(changes)}. No record was made from it. Undo "
            "the edit or declare it with --amend; in a notebook, restart the kernel first."
        )
