"""A frozen backbone's features of image files, computed once and kept in the cache."""

import os
import shutil
import time
import warnings
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import torch

from study import devices
from study.data.backbones.catalogue import Backbone
from study.data.backbones.folding import Frozen
from study.data.io.grey import Grey
from study.data.io.images import whole_image
from study.data.io.pools import Pool, PoolWriter
from study.data.io.weights import Source
from study.devices.fallbacks import Fallback
from study.errors import InputError
from study.files.cache import cache_folder, entry, say
from study.protocol.streams import digest

REVISION = 1  # raise it when the features of an image change
CHUNK = 256  # images; an interrupted extraction loses at most so many
_BATCH = 4  # more would not stay in a core's cache
_GPU_BATCH = 32
_PROGRESS_SECONDS = 10
CPU = torch.device("cpu")
NOT_ON_GPU = "the frozen features could not be computed on the GPU, so they are the CPU's"

_device: ContextVar[torch.device | None] = ContextVar("device", default=CPU)


@contextmanager
def extracting_on(device: torch.device | None) -> Iterator[None]:
    """Where the features that are asked for in this block come from. With None, zeros stand in for them."""
    token = _device.set(device)
    try:
        yield
    finally:
        _device.reset(token)


@dataclass(frozen=True)
class Extractor:
    backbone: Backbone
    size: int
    weights: Source

    def provenance(self) -> dict[str, Any]:
        """All that an image's features depend on. Fetches the weights if need be."""
        preprocessing = {"size": self.size, **self.backbone.preprocessing}
        model = {"model": f"timm/{self.backbone.name}", "revision": REVISION}
        return model | self.weights.provenance() | {"preprocessing": preprocessing}

    def checksums(self) -> dict[str, str]:
        found = self.provenance()
        return {
            found["model"]: found["checksum"],
            f"{found['model']} preprocessing": f"sha256:{digest(found['preprocessing'])}",
        }

    def check_if_deferred(self) -> None:
        """Refuses weights that do not fit, where no extraction is about to."""
        if _device.get() is None:
            self._network(CPU)

    def cached(self, pool: Pool, rows: np.ndarray) -> np.ndarray:
        """[n, width] for some rows of a pool of checked files."""
        if (device := _device.get()) is None:
            return np.broadcast_to(np.float32(0), (len(rows), self.backbone.width(self.size)))
        if device.type == "cuda":
            try:
                return self._cached(pool, rows, device)
            except RuntimeError as error:
                say(f"Turning to the CPU, because the GPU failed: {error}")
                warnings.warn(NOT_ON_GPU, Fallback, stacklevel=1)
            finally:
                self._networks.pop(device, None)  # training needs the memory
        return self._cached(pool, rows, CPU)

    def _cached(self, pool: Pool, rows: np.ndarray, device: torch.device) -> np.ndarray:
        """The key holds the files' bytes, not their place. Each model of GPU has its own, as the CPU has."""
        identities = pool.further["identity"][rows]
        gpu = [torch.cuda.get_device_name(device), str(torch.__version__)] if device.type == "cuda" else []
        key = digest([REVISION, self.checksums(), identities.tolist(), pool.notes.grey, *gpu])[:24]

        def chunk(some: slice, folder: Path) -> None:
            paths = [Path(path) for path in np.asarray(pool.column("path", rows[some]))]
            np.save(
                folder / "x.npy", self.of_files(paths, identities[some].tolist(), pool.notes.grey, device)
            )

        def fill(writer: PoolWriter) -> None:
            of = f"{len(rows):,} images of {next(iter(pool.notes.files))}"
            say(f"Computing timm/{self.backbone.name}'s features of {of}. An interruption can be resumed")
            shown = time.monotonic()
            for start in range(0, len(rows), CHUNK):
                if time.monotonic() - shown >= _PROGRESS_SECONDS:
                    say(f"  {start:,} of {len(rows):,}")
                    shown = time.monotonic()
                some = slice(start, start + CHUNK)
                x = np.load(entry(f"extracting/{key}", [start, CHUNK], partial(chunk, some)) / "x.npy")
                writer.add(x, *np.zeros((2, len(x)), np.int64))

        whole = Pool.of(key, fill)
        shutil.rmtree(cache_folder() / "extracting" / key, ignore_errors=True)
        return whole.x

    def of_files(
        self,
        paths: Sequence[Path],
        identities: Sequence[int] | None = None,
        grey: Grey = None,
        device: torch.device = CPU,
    ) -> np.ndarray:
        """[n, width]. On a CPU each batch has one thread, so the number of cores changes no bit."""
        network, transform = self._network(device), self._transform

        def image(number: int) -> torch.Tensor:
            rgb, identity = whole_image(paths[number], grey)
            if identities and identity != identities[number]:
                raise InputError(f"{paths[number]} has changed since the data was checked; restore it")
            return transform(rgb)

        def batch(start: int) -> np.ndarray:
            with torch.inference_mode():
                return network(torch.stack([*map(image, range(len(paths))[start : start + _BATCH])])).numpy()

        def on_gpu(images: Iterator[torch.Tensor]) -> Iterator[np.ndarray]:
            devices.use(device, "float32")  # experiments of every precision share the features
            while some := list(islice(images, _GPU_BATCH)):
                yield network(torch.stack(some).to(device)).cpu().numpy()

        before, cores = torch.get_num_threads(), min(16, os.cpu_count() or 1)
        try:
            with ThreadPoolExecutor(cores, initializer=partial(torch.set_num_threads, 1)) as threads:
                if device.type == "cuda":
                    found = [*on_gpu(threads.map(image, range(len(paths))))]
                else:
                    found = [*threads.map(batch, range(0, len(paths), _BATCH))]
        finally:
            torch.set_num_threads(before)
        return np.concatenate(found) if found else np.zeros((0, 0), np.float32)

    @cached_property
    def _networks(self) -> dict[torch.device, Frozen]:
        return {}

    def _network(self, device: torch.device) -> Frozen:
        if device not in self._networks:
            with torch.random.fork_rng(devices=[]):
                network = Frozen(self.backbone.module(self.size, self.weights), (3, self.size, self.size))
            network.module.to(device)
            self._networks[device] = network
        return self._networks[device]

    @cached_property
    def _transform(self) -> Any:
        from timm.data import create_transform

        return create_transform((3, self.size, self.size), **self.backbone.preprocessing)
