"""How a replay's setup departs from a record's. A departure can explain a difference in the results."""

import torch
from pydantic import Field, ValidationError

from study.data import DATA_SETS
from study.devices.machine import hardware, software
from study.errors import RunError
from study.execution.sources import components, loaded_sources
from study.methods.resolved import arm_revision
from study.networks import NETWORKS
from study.protocol.plan import Run
from study.protocol.resolution import resolve
from study.protocol.schema import Experiment
from study.protocol.settings import Settings
from study.store.folder import Store
from study.store.lock import Lock, Stacking
from study.store.shards import Record
from study.trainers.base import FALLBACKS
from study.trainers.loaded import Loaded

WITHOUT_EFFECT = ("cores", "pyarrow")  # recorded in a lock, but part of no computation


class Executed(Settings, extra="ignore"):
    """How a record says that it was made."""

    device: str
    gpu: str | None = None
    threads: int = Field(ge=1, le=1024)
    stacking: Stacking = Field(alias="tactic")
    trials: list[int]
    fallbacks: list[str]


def how_executed(record: Record) -> Executed:
    try:
        return Executed.model_validate(record.details)
    except ValidationError as error:
        raise RunError(
            f"run {record.id} does not say how it was executed, so it cannot be retrained"
        ) from error


def of_machine(store: Store, locks: list[Lock], executed: Executed, device: torch.device) -> list[str]:
    """`locks` are those that can have been in force. The record may also come from any merged store."""
    machines = [lock.software | lock.hardware for lock in (*locks, *store.merged_locks())]
    machines.append({"device": executed.device})
    if executed.gpu:
        machines.append({"gpu": executed.gpu})
    elif executed.device == "cuda" and not all("gpu" in lock.hardware for lock in locks):
        machines.append({"gpu": "not recorded"})

    here = software() | hardware(device) | {"device": device.type}
    found = {f"the record notes: {text}" for text in set(executed.fallbacks) - FALLBACKS}
    for machine in machines:
        for name, then in machine.items():
            if name not in WITHOUT_EFFECT and here.get(name) != then:
                found.add(f"{name} was {then}, and is {here.get(name, 'absent')} here")
    return sorted(found)


def of_code(loaded: Loaded, run: Run) -> list[str]:
    """The parts of girm's code behind a run that have been revised since."""
    experiment = loaded.experiment
    arm = run.arm
    network = arm.network or experiment.network
    # A network's revision is the highest that any of its trials has.
    built = max(loaded.architecture(other).revision for other in loaded.replicate.runs if other.arm == arm)
    revised = {
        "trainer": experiment.revision != resolve.REVISION,
        "data set": experiment.data.revision != DATA_SETS[experiment.data.name].revision,
        "network": network.revision != NETWORKS[network.name].revision + built,
        "arm": arm.revision != arm_revision(arm.method, arm.mechanism, loaded.signature),
    }
    return [f"the code of its {part} has another revision" for part in revised if revised[part]]


def of_plugins(locks: list[Lock], run: Run) -> list[str]:
    """An edit that was stated to give the same results is held to that, and so is no departure."""
    lock = locks[-1]
    now = loaded_sources(lock.protocol, locks)
    return [
        f"the {name} has another source"
        for name in components(lock.protocol.experiment(run.experiment), [run.arm])
        if name in lock.plugins and now[name].tag != lock.plugins[name].tag
    ]


def of_followup(experiment: Experiment, followup: list[Record], run: Record) -> list[str]:
    """How the follow-up's setup departed from the run's, or its code from today's."""
    found = set()
    for record in followup:
        found |= set(record.details.get("fallbacks", [])) - FALLBACKS
        gpu = record.details.get("gpu")
        if gpu not in (None, run.details.get("gpu")):
            found.add(f"ran on {gpu}")
    if experiment.followup_revision != resolve.FOLLOWUP_REVISION:
        found.add("the code has another revision")
    return sorted(found)
