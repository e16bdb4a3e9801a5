"""Where a study's units run. Importing this needs no torch."""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from study.execution.forkserver import start_forkserver
from study.execution.share import Share
from study.store.folder import Store

if TYPE_CHECKING:
    import torch


@dataclass(frozen=True)
class Scheduler:
    """Worker processes on this machine. `slurm.Slurm` is the other kind."""

    device: str = "auto"
    workers: int | None = None

    def start(self) -> None:
        """Is called before torch is imported, and before anything is frozen."""
        start_forkserver(self.device)

    def find_device(self) -> "torch.device":
        from study.devices import find_device

        return find_device(self.device)

    def execute(
        self, store: Store, data: Path, device: "torch.device", share: Share, deadline: float | None
    ) -> None:
        """Runs what the store lacks of a share, until the deadline."""
        from study.execution.local import Extent, execute

        execute(store, data, device, Extent(share, self.workers, deadline))
