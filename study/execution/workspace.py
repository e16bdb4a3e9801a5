"""Where units run: a device, the data on it, and the store that takes their weights."""

import uuid
from dataclasses import dataclass
from pathlib import Path

import torch

from study.execution.inputs import check_data
from study.files.writing import TEMPORARY
from study.networks.base import Weights
from study.protocol.plan import Replicate, Run
from study.stages.measurements import Measurements
from study.store.folder import Store
from study.store.lock import Lock
from study.trainers.loaded import Loaded
from study.trainers.resume import read_tensors, to_bytes


@dataclass
class Workspace:
    data: Path
    device: torch.device
    store: Store

    def __post_init__(self) -> None:
        self._loaded: Loaded | None = None
        self._measurements: Measurements | None = None
        self._checked: Loaded | None = None

    def prepare(self, replicate: Replicate, lock: Lock) -> None:
        """Loads a replicate's data, and refuses it unless it is what the lock holds."""
        loaded = self.load(replicate)
        if loaded is not self._checked:
            check_data(lock, replicate, self.data)
            self._checked = loaded

    def load(self, replicate: Replicate) -> Loaded:
        """Only the latest replicate is kept, so memory does not grow with the study."""
        if self._loaded is None or self._loaded.replicate != replicate:
            self._loaded = self._measurements = self._checked = None
            self._loaded = Loaded(replicate, self.data, self.device)
        self._loaded.activate()
        return self._loaded

    def measurements(self, replicate: Replicate) -> Measurements:
        loaded = self.load(replicate)
        if self._measurements is None:
            self._measurements = Measurements(loaded.experiment, loaded.draw)
        return self._measurements

    def waiting(self, run: Run) -> Path:
        """Where a run's weights lie until its replicate has been selected from."""
        return self.store.scratch / "weights" / f"{run.model_id}.safetensors"

    def kept(self, run: Run) -> Path:
        """Where a selected run's weights stay."""
        return self.store.weights_path(run.model_id)

    def read_weights(self, run: Run) -> Weights | None:
        found = read_tensors(self.waiting(run)) or read_tensors(self.kept(run))
        return found and {name: found[name].to(self.device) for name in sorted(found)}

    def write_weights(self, path: Path, weights: Weights) -> None:
        # Not flushed to the disk: weights that a power cut loses are retrained.
        path.parent.mkdir(parents=True, exist_ok=True)
        temporary = path.with_name(f".{uuid.uuid4().hex}{TEMPORARY}")
        try:
            temporary.write_bytes(to_bytes(weights))
            temporary.replace(path)
        finally:
            temporary.unlink(missing_ok=True)
