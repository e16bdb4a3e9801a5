"""One run of a script: its command, and the record of what it reported."""

import math
import os
import shutil
import sys
import time
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from statistics import fmean

import torch

from study.protocol.plan import Run
from study.protocol.schema import Experiment
from study.protocol.script import OUTCOME, PLACEHOLDER, REPORTED, SELECTED_BY
from study.protocol.streams import digest
from study.store.blocks import pack
from study.store.shards import Record
from study.trainers.script import reading
from study.trainers.script.process import STDERR, STDOUT, Command, ScriptFailed, execute


class ScriptRun:
    """`folder` takes the run's two logs, and has the script's own `{out}` inside it."""

    def __init__(self, experiment: Experiment, run: Run, folder: Path, device: torch.device) -> None:
        assert experiment.script and experiment.evaluation.reported
        self.reported = experiment.evaluation.reported
        self.blocks = experiment.evaluation.blocks
        self.folder = folder
        self.out = folder / "out"
        values = run.hyperparameters | {
            "arm": run.arm.name,
            "seed": int(digest([*run.key[:-1], "seed"])[:7], 16),  # the key without its trial
            "out": str(self.out.absolute()),
            "replicate": run.replicate,
            "trial": run.trial,
        }
        self.command = Command(
            words=[PLACEHOLDER.sub(lambda found: str(values[found[1]]), word) for word in run.arm.command],
            folder=experiment.protocol_folder,
            environment=_environment(device),
            timeout=experiment.script.timeout,
        )

    def record(self, blank: Record, while_waiting: Callable[[], None]) -> Record:
        """Runs the script, and fills in the run's record."""
        shutil.rmtree(self.folder, ignore_errors=True)  # an earlier attempt's
        self.out.mkdir(parents=True)
        started = time.perf_counter()
        try:
            execute(self.command, self.folder, while_waiting)
            record = self._read(blank)
        except ScriptFailed as failure:
            record = replace(blank, status="failed", message=f"{failure}{self._last_error()}")
        return replace(record, seconds=time.perf_counter() - started)

    def _read(self, blank: Record) -> Record:
        select, outcome = self.reported.select, self.reported.outcome
        source = self.out / self.reported.results if self.reported.results else self.folder / STDOUT
        found = reading.metrics(source, [*select.names, *outcome.names])
        for name in (name for name, value in found.items() if not math.isfinite(value)):
            # Selection passes over a run that diverged, so the outcome alone may not make it one.
            if name in select.names:
                return replace(blank, status="diverged", message=f"reported '{name}' as {found[name]}")
            raise ScriptFailed(f"reported '{name}' as {found[name]}")
        metrics = {REPORTED + name: value for name, value in found.items()}
        metrics[SELECTED_BY] = select.sign * outcome.sign * fmean(found[name] for name in select.names)
        metrics[OUTCOME] = fmean(found[name] for name in outcome.names)
        blocks = {}
        if (self.out / reading.ROWS).exists():
            changes = reading.changes_by_block(self.out / reading.ROWS, metrics[OUTCOME], self.blocks)
            blocks[OUTCOME] = pack(changes)
        return replace(blank, metrics=metrics, blocks=blocks)

    def _last_error(self) -> str:
        lines = (self.folder / STDERR).read_text(errors="replace").strip().splitlines()
        return f"; its last words were {lines[-1][:200]!r}" if lines else ""


def _environment(device: torch.device) -> dict[str, str]:
    """The script sees only its worker's GPU. It finds girm's own Python if the PATH has no other."""
    environment = {"OMP_NUM_THREADS": str(torch.get_num_threads()), **os.environ, "PYTHONUNBUFFERED": "1"}
    environment["PATH"] = os.pathsep.join([*os.get_exec_path(), str(Path(sys.executable).parent)])
    gpu = ""
    if device.type == "cuda":
        visible = os.environ.get("CUDA_VISIBLE_DEVICES")
        gpu = visible.split(",")[device.index or 0] if visible else str(device.index or 0)
    return environment | {"CUDA_VISIBLE_DEVICES": gpu}
