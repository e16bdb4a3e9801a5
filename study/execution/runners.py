"""How an experiment's runs are made: by girm's own trainers, or by a user's script.

Only a runner knows that. The rest of this folder hands out tasks and stores records.
"""

from collections.abc import Callable, Collection
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import torch

from study.execution import checks, followup, inputs, scripts, search, stacking
from study.execution.sources import check_sources
from study.execution.units import Unit
from study.execution.workspace import Workspace
from study.protocol.plan import Replicate
from study.protocol.schema import Experiment, Protocol
from study.stages.followup import followup_record
from study.store.lock import Execution, Lock, Stacking
from study.store.shards import Record


@dataclass(frozen=True)
class Runner:
    # Fetches an experiment's data and weights, and says what the lock holds of them.
    freeze: Callable[[Protocol, Experiment, Path], inputs.Inputs]
    # Refuses, before any training, an experiment that could not be finished.
    check: Callable[[Protocol, Experiment, Path], None]
    # Chooses which of its runs are trained together, for each of their shapes.
    stack: Callable[[Protocol, Experiment, Path, str], dict[str, Stacking]]
    # These two weigh its runs, for the progress bar and the number of workers.
    costs: Callable[[Lock, Experiment, Path], stacking.Costs]
    steps: Callable[[Unit, Collection[str]], int]
    # Loads a replicate's data, and holds it to the lock.
    prepare: Callable[[Workspace, Replicate, Lock], None]
    # These two give the records of a unit's wanted runs, and of what follows a replicate's runs.
    run_unit: Callable[..., list[Record]]
    follow_up: Callable[..., list[Record]]


OWN = Runner(
    freeze=inputs.freeze_inputs,
    check=checks.check_experiment,
    stack=stacking.stack_experiment,
    costs=stacking.costs_of,
    steps=search.steps_to_train,
    prepare=Workspace.prepare,
    run_unit=search.run_unit,
    follow_up=followup.run_followup,
)
# A script makes its own data and keeps its own weights. Its files are frozen as a plugin's are.
SCRIPTED = Runner(
    freeze=lambda *_: inputs.Inputs(data={}, pretrained={}, options={}),
    check=lambda *_: None,
    stack=lambda *_: {"": Stacking()},
    costs=lambda *_: stacking.Costs(by_shape={"": scripts.RUN_COST}, mean=scripts.RUN_COST, step_bytes=0),
    steps=lambda unit, wanted: len(wanted),
    prepare=lambda workspace, replicate, lock: check_sources(lock),
    run_unit=scripts.run_scripts,
    follow_up=lambda workspace, replicate, *_: [followup_record(replicate)],
)


def runner_of(experiment: Experiment) -> Runner:
    return SCRIPTED if experiment.script else OWN


def choose_stacking(
    protocol: Protocol, data: Path, device: torch.device, frozen: Execution | None = None
) -> Execution:
    """After an amendment, the shapes that `frozen` already knew keep their stacking."""
    kind: Literal["cpu", "cuda"] = "cuda" if device.type == "cuda" else "cpu"
    known = frozen.tactics if frozen and frozen.device == kind else {}
    tactics = {}
    for experiment in protocol.experiments:
        earlier = known.get(experiment.name, {})
        chosen = runner_of(experiment).stack(protocol, experiment, data, kind)
        tactics[experiment.name] = {label: earlier.get(label, new) for label, new in chosen.items()}
    return Execution(device=kind, threads=1, tactics=tactics)
