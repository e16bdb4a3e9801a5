"""What makes an experiment's runs besides its written settings: its data, weights and default options."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from study import plugins
from study.data import DATA_SETS
from study.data.resolved import data_set
from study.errors import RunError
from study.methods import METHODS
from study.networks import NETWORKS
from study.networks.resolved import architecture_of
from study.protocol.plan import Replicate
from study.protocol.schema import NETWORK, Arm, Component, Experiment, Protocol
from study.registry import Registry
from study.store.lock import Lock, changed_files

SEEDING = "Draw only from the `rng` that `rows` is given, or in `draw` from `stream(*key, purpose)`."


class ChangedData(RunError):
    """The data or a plugin is no longer what the lock holds. Every further unit would meet that too."""


@dataclass(frozen=True)
class Inputs:
    """What a lock holds of one experiment."""

    data: dict[str, Any]  # its files' checksums, and other provenance
    pretrained: dict[str, Any]  # the provenance of any pretrained weights
    options: dict[str, Any]


def freeze_inputs(protocol: Protocol, experiment: Experiment, data: Path) -> Inputs:
    """Fetches the experiment's data and pretrained weights, if need be."""
    return Inputs(
        data=data_set(experiment).prepare(data),
        pretrained=_pretrained(Replicate(protocol, experiment, 0)),
        options=options(experiment),
    )


def options(experiment: Experiment) -> dict[str, Any]:
    """Every option of the data set, the network and each arm's method, except those that trials draw."""
    found = {
        "data": _filled(experiment.data, DATA_SETS),
        "network": _filled(experiment.network, NETWORKS),
        "arms": {
            arm.name: METHODS[arm.method].Options.model_validate(arm.options).model_dump(mode="json")
            for arm in experiment.arms
        },
    }
    own_networks = {arm.name: _network_options(arm, arm.network) for arm in experiment.arms if arm.network}
    if own_networks:
        found["networks"] = own_networks
    return found


def _network_options(arm: Arm, network: Component) -> dict[str, Any]:
    """An arm's own network has its ranges in the arm's search."""
    search = {
        name.removeprefix(NETWORK): space for name, space in arm.search.items() if name.startswith(NETWORK)
    }
    return _filled(network.model_copy(update={"search": search}), NETWORKS)


def _filled(component: Component, registry: Registry[Any]) -> dict[str, Any]:
    drawn = {name: space.outcomes()[0] for name, space in component.search.items()}
    kind = registry[component.name]
    settings = kind.model_validate(getattr(kind, "former_defaults", {}) | component.options | drawn)
    return settings.model_dump(mode="json", exclude=set(drawn))


def _pretrained(replicate: Replicate) -> dict[str, Any]:
    """The provenance of the experiment's pretrained weights, with that of arms' own under `arms`."""
    experiment = replicate.experiment
    first_trial = replicate.runs[: len(experiment.arms)]
    found = architecture_of(experiment, first_trial[0].hyperparameters).prepare()
    of_arms = {}
    for run in first_trial:
        if run.arm.network:
            provenance = architecture_of(experiment, run.hyperparameters, run.arm).prepare()
            if provenance:
                of_arms[run.arm.name] = provenance
    return found | {"arms": of_arms} if of_arms else found


def check_data(lock: Lock, replicate: Replicate, data: Path) -> None:
    """Refuses data and weights that are not the lock's. Call it after drawing, as a file can change."""
    experiment = replicate.experiment
    frozen = lock.files(experiment.name)
    changed = [] if frozen is None else changed_files(frozen, data_set(experiment).checksums(data))
    if _pretrained(replicate) != lock.networks.get(experiment.name, {}):
        changed.append("the pretrained weights")
    if changed:
        raise ChangedData(
            f"the data of '{experiment.name}' does not match its frozen checksums: {', '.join(changed[:5])}. "
            "No record was made from it. Restore the files that the study was frozen with, beside the "
            f"protocol or in the folder of --data.{other_cause(experiment)}"
        )


def other_cause(experiment: Experiment) -> str:
    """Ends a message about changed data: numbers that a plugin draws on import differ between processes."""
    if plugins.is_built_in(DATA_SETS[experiment.data.name]):
        return ""
    return (
        f" If no file has changed, the data set '{experiment.data.name}' uses unseeded randomness. {SEEDING}"
    )
