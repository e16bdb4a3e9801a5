"""Runs a unit of an experiment whose arms are a script. A unit is every arm of one trial."""

import json
from collections.abc import Collection
from dataclasses import replace
from functools import partial

import torch

from study.execution.search import run_record
from study.execution.units import Unit
from study.execution.workspace import Workspace
from study.networks.base import Weights
from study.protocol.plan import Run
from study.store.shards import Record
from study.trainers.resume import ResumeState
from study.trainers.script.run import ScriptRun

RUN_COST = 1e11  # a guess, in the units of `Workload.step_cost`: about ten seconds


def run_scripts(
    workspace: Workspace,
    unit: Unit,
    wanted: Collection[str],
    resume: ResumeState,
    taken: Collection[str] = (),
) -> list[Record]:
    """A stop loses only the run that is under way."""
    records = []
    for run in unit.runs:
        if run.id in wanted:
            resume.working_on(run.arm.name)
            piece = resume.once(run.id, partial(_run, workspace, unit, run, resume))
            records.append(_from_piece(piece))
            resume.advance(1)
    return records


def _run(workspace: Workspace, unit: Unit, run: Run, resume: ResumeState) -> Weights:
    folder = workspace.store.root / "scripts" / run.id
    script = ScriptRun(unit.replicate.experiment, run, folder, workspace.device)
    record = script.record(run_record(run, unit.id), resume.tick)
    if record.message:
        resume.tick()  # Slurm's signal to stop also reaches the script, and is no fault of it
        logs = folder.relative_to(workspace.store.root)
        where = f"Its logs are in {logs}, within the study's folder in runs/"
        record = replace(record, message=f"the script of the arm '{run.arm.name}' {record.message}. {where}")
    details = {
        "device": workspace.device.type,
        "threads": torch.get_num_threads(),
        "tactic": unit.stacking.model_dump(),
        "trials": list(unit.trials),
        "fallbacks": [],
    }
    return _as_piece(replace(record, details=details))


def _as_piece(record: Record) -> Weights:
    """A resume state holds only tensors."""
    fields = vars(record) | {"blocks": {name: packed.hex() for name, packed in record.blocks.items()}}
    return {"record": torch.tensor(list(json.dumps(fields).encode()), dtype=torch.uint8)}


def _from_piece(piece: Weights) -> Record:
    fields = json.loads(piece["record"].numpy().tobytes())
    return Record(
        **fields | {"blocks": {name: bytes.fromhex(text) for name, text in fields["blocks"].items()}}
    )
