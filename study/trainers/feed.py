"""Reads the next steps' rows from the disk while the current step runs."""

import warnings
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor

import torch
from torch import Tensor

from study.devices.fallbacks import Fallback

AHEAD = 2  # steps, each with a thread
FEWEST_BYTES = 2**20  # on a CPU, where a smaller batch does not repay handing it to a thread
NOT_PINNED = "pinned memory is not available, so batches are copied to the GPU without it"


class Feed:
    """A step's rows depend on its number alone, so steps can be asked for in any order.

    The threads make no CUDA call, since one would break any capture that is under way. The caller's thread
    therefore allocates their buffers. Torch reuses a pinned one only once its copy to the GPU has ended.
    """

    def __init__(
        self, read: Callable[[int, Tensor | None], Tensor], steps: int, device: torch.device, ahead: int
    ) -> None:
        """`read` takes a step, and perhaps a tensor to fill and return."""
        self.read = read
        self.steps = steps
        self.device = device
        self.ahead = ahead
        self.pins = device.type == "cuda"
        self.threads = ThreadPoolExecutor(AHEAD, "girm-feed")  # they end when this is collected
        self.pending: dict[int, Future[Tensor]] = {}

    def __call__(self, step: int) -> Tensor:
        """The step's rows, on the device. It also starts reading those of the next steps."""
        rows = self.pending[step].result() if step in self.pending else self.read(step, None)
        ahead = 0 if self.device.type == "cpu" and rows.nbytes < FEWEST_BYTES else self.ahead
        self.pending = {
            later: self.pending.get(later) or self.threads.submit(self.read, later, self._buffer(rows))
            for later in range(step + 1, min(step + 1 + ahead, self.steps))
        }
        return rows.to(self.device, non_blocking=True)

    def _buffer(self, like: Tensor) -> Tensor:
        if self.pins:
            try:
                return torch.empty(like.shape, dtype=like.dtype, pin_memory=True)
            except RuntimeError:
                self.pins = False
                warnings.warn(NOT_PINNED, Fallback, stacklevel=1)
        return torch.empty_like(like)
