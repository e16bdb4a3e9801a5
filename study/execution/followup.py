"""Runs what follows a replicate's search: select, run each stage, and keep the selected weights."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from study.devices.fallbacks import noting
from study.execution.search import run_unit
from study.execution.units import Unit, shape, units
from study.execution.workspace import Workspace
from study.protocol.plan import Replicate, Run
from study.selection import STRATEGIES
from study.stages.followup import Finite, Followup, followup_record, models_of, selected
from study.stages.measurements import Measurements, stages_of
from study.store.lock import Execution
from study.store.shards import Record
from study.trainers.resume import ResumeState

Stacks = Mapping[str, tuple[int, ...]]  # run id -> the trials of the stack that it was trained in


def run_followup(
    workspace: Workspace,
    replicate: Replicate,
    execution: Execution,
    finite: Finite,
    resume: ResumeState,
    stacks: Stacks | None = None,
) -> list[Record]:
    def attempt(low_memory: bool) -> list[Record]:
        stacking = {trial: unit.stacking for trial, unit in _units_by_trial(replicate, execution).items()}
        followup = Followup(
            workspace.load(replicate), finite, workspace.read_weights, stacking, resume, low_memory
        )
        stages = Measurements(replicate.experiment, followup.loaded.draw).stages
        needed = [run for stage in stages.values() for run in stage.needs(followup)]
        _retrain_missing(workspace, followup, execution, [*followup.chosen, *needed], stacks or {})
        records = [record for kind, stage in stages.items() for record in stage.records(kind, followup)]
        for run in followup.chosen:
            workspace.write_weights(workspace.kept(run), followup.weights(run))
        return records

    with noting(workspace.device, resume.note):
        records, notes = resume.within_memory("the follow-up", attempt)
    notes += sorted(resume.notes | workspace.load(replicate).fallbacks)
    details: dict[str, Any] = {"fallbacks": notes} if notes else {}
    # If a plugin's strategy is edited later, these are still the registered study's choices.
    for each in replicate.experiment.selections:
        if not STRATEGIES.is_built_in(each.strategy):
            chosen = [model for model, labels in selected(replicate, finite).items() if each.label in labels]
            details.setdefault("selected", {})[each.label] = chosen
    return [replace(followup_record(replicate), details=details), *records]


def steps_to_train(replicate: Replicate) -> float:
    return sum(stage.steps(replicate) for stage in stages_of(replicate.experiment).values())


def clear_weights(workspace: Workspace, replicate: Replicate) -> None:
    """Once the follow-up is stored, only the selected weights are still wanted."""
    for run in models_of(replicate):
        workspace.waiting(run).unlink(missing_ok=True)


def _units_by_trial(replicate: Replicate, execution: Execution) -> dict[int, Unit]:
    return {trial: unit for unit in units(replicate, execution) for trial in unit.trials}


def _retrain_missing(
    workspace: Workspace, followup: Followup, execution: Execution, runs: list[Run], stacks: Stacks
) -> None:
    """Weights are only a cache. After an amendment, a merge or a clean-up they may be gone.

    An amendment can restack the trials. Only a run's first stack is sure to give its recorded metrics.
    """
    by_trial = _units_by_trial(followup.replicate, execution)
    shapes = {run.trial: shape(followup.experiment, run) for run in followup.replicate.runs}
    lost: dict[tuple[int, ...], set[str]] = {}
    for run in (run for run in runs if workspace.read_weights(run) is None):
        first = stacks.get(run.id, ())
        intact = {shapes.get(trial) for trial in first} == {shapes[run.trial]}
        lost.setdefault(first if intact else by_trial[run.trial].trials, set()).add(run.id)
    for trials, wanted in lost.items():
        followup.resume.forget(f"{trials} measured")
        run_unit(workspace, replace(by_trial[trials[0]], trials=trials), wanted, followup.resume)
        followup.resume.forget(f"{trials} ")
