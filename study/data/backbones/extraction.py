"""What frozen networks of images and of text share: where they run, and the cache of their features."""

import os
import shutil
import warnings
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import torch

from study import devices
from study.data.io.decoded import DecodedDomain, DomainWriter
from study.data.io.progress import chunks
from study.devices.fallbacks import Fallback
from study.errors import say
from study.files.cache import cache_folder, entry
from study.protocol.streams import digest

CPU = torch.device("cpu")
NOT_ON_GPU = "the frozen features could not be computed on the GPU, so they are the CPU's"

_device: ContextVar[torch.device | None] = ContextVar("device", default=CPU)


@contextmanager
def extracting_on(device: torch.device | None) -> Iterator[None]:
    """Sets the device on which features are computed in this block. With None, zeros stand in for them."""
    token = _device.set(device)
    try:
        yield
    finally:
        _device.reset(token)


def is_deferred() -> bool:
    """Whether zeros stand in for the features, because workers on a GPU will compute them later."""
    return _device.get() is None


@dataclass(frozen=True)
class Extraction:
    """The features of some rows. They are computed in chunks, so that an interruption loses little."""

    key: list[object]  # all that they depend on: the rows' content, and not their place on the disk
    rows: int
    width: int
    description: str
    compute: Callable[[slice, torch.device], np.ndarray]

    def cached(self) -> np.ndarray:
        """The features [rows, width], which are computed only if the cache lacks them."""
        device = _device.get()
        if device is None:
            return np.broadcast_to(np.float32(0), (self.rows, self.width))
        if device.type == "cuda":
            try:
                # Each model of GPU has features of its own, as the CPU has.
                return self._on(device, [torch.cuda.get_device_name(device), str(torch.__version__)])
            except RuntimeError as error:
                say(f"Turning to the CPU, because the GPU failed: {error}")
                warnings.warn(NOT_ON_GPU, Fallback, stacklevel=1)
        return self._on(CPU, [])

    def _on(self, device: torch.device, hardware: list[str]) -> np.ndarray:
        key = digest([*self.key, *hardware])[:24]

        def save(chunk: slice, folder: Path) -> None:
            if device.type == "cuda":
                devices.use(device, "float32")  # experiments of every precision share the features
            np.save(folder / "x.npy", self.compute(chunk, device))

        def fill(writer: DomainWriter) -> None:
            say(f"Computing {self.description}. An interruption can be resumed")
            for chunk in chunks(self.rows):
                folder = entry(f"extracting/{key}", [chunk.start, chunk.stop], partial(save, chunk))
                x = np.load(folder / "x.npy")
                unused = np.zeros(len(x), np.int64)
                writer.add(x, y=unused, source=unused)

        whole = DecodedDomain.of(key, fill)
        shutil.rmtree(cache_folder() / "extracting" / key, ignore_errors=True)
        return whole.x


@contextmanager
def single_threaded_workers() -> Iterator[ThreadPoolExecutor]:
    """Gives a thread for each core, in which torch uses no others. So the number of cores changes no bit."""
    before = torch.get_num_threads()
    cores = min(16, os.cpu_count() or 1)
    try:
        with ThreadPoolExecutor(cores, initializer=partial(torch.set_num_threads, 1)) as workers:
            yield workers
    finally:
        torch.set_num_threads(before)
