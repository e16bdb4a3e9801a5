"""Runs what follows a replicate's search: select, run each stage, and keep the selected weights."""

from collections.abc import Mapping
from dataclasses import replace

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
    """Gives the follow-up's own record, and then those of its stages."""

    def attempt(low_memory: bool) -> list[Record]:
        loaded = workspace.load(replicate)
        stacking = {trial: unit.stacking for trial, unit in _units_by_trial(replicate, execution).items()}
        followup = Followup(loaded, finite, workspace.read_weights, stacking, resume, low_memory)
        stages = Measurements(replicate.experiment, loaded.draw).stages
        needed = list(followup.chosen)
        for stage in stages.values():
            needed += stage.needs(followup)
        _retrain_missing(workspace, followup, execution, needed, stacks or {})
        records: list[Record] = []
        for kind, stage in stages.items():
            records += stage.records(kind, followup)
        for run in followup.chosen:
            workspace.write_weights(workspace.kept(run), followup.weights(run))
        return records

    with noting(workspace.device, resume.note):
        records, fallbacks = resume.within_memory("the follow-up", attempt)
    fallbacks += sorted(resume.notes | workspace.load(replicate).fallbacks)
    details = {"fallbacks": fallbacks, "selected": _selected_by_plugins(replicate, finite)}
    own = replace(followup_record(replicate), details={key: value for key, value in details.items() if value})
    return [own, *records]


def _selected_by_plugins(replicate: Replicate, finite: Finite) -> dict[str, list[str]]:
    """If a plugin's strategy is edited later, these are still the registered study's choices."""
    found = {}
    for selection in replicate.experiment.selections:
        if not STRATEGIES.is_built_in(selection.strategy):
            chosen = selected(replicate, finite)
            found[selection.label] = [model for model, labels in chosen.items() if selection.label in labels]
    return found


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
    for run in runs:
        if workspace.read_weights(run) is not None:
            continue
        trials = stacks.get(run.id, ())
        if {shapes.get(trial) for trial in trials} != {shapes[run.trial]}:  # that stack can no longer be made
            trials = by_trial[run.trial].trials
        lost.setdefault(trials, set()).add(run.id)
    for trials, wanted in lost.items():
        followup.resume.forget(f"{trials} measured")
        run_unit(workspace, replace(by_trial[trials[0]], trials=trials), wanted, followup.resume)
        followup.resume.forget(f"{trials} ")
