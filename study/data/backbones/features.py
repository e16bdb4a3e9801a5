"""A frozen backbone's features of image files."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image

from study.data.backbones.catalogue import Backbone
from study.data.backbones.extraction import CPU, Extraction, is_deferred, single_threaded_workers
from study.data.backbones.folding import Frozen
from study.data.io.decoded import DecodedDomain
from study.data.io.grey import Grey
from study.data.io.images import whole_image
from study.data.io.weights import Source
from study.data.tint import Wash
from study.errors import InputError
from study.protocol.streams import digest

REVISION = 1  # raise it when the features of an image change
_CPU_BATCH = 4  # more would not stay in a core's cache
_GPU_BATCH = 32


@dataclass(frozen=True)
class Extractor:
    backbone: Backbone
    size: int
    weights: Source
    wash: Wash | None = None  # the tint that every image gets first

    def provenance(self) -> dict[str, Any]:
        """All that an untinted image's features depend on. Fetches the weights if need be."""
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
        """Refuses weights that do not fit the backbone, where no extraction is about to find that out."""
        if is_deferred():
            self._network(CPU)

    def cached(self, decoded: DecodedDomain, rows: np.ndarray) -> np.ndarray:
        """The features [n, width] of some rows of a domain whose files were checked."""
        identities = decoded.columns["identity"][rows].tolist()
        key: list[object] = [REVISION, self.checksums(), identities, decoded.notes.grey]
        domain = next(iter(decoded.notes.files))
        description = f"timm/{self.backbone.name}'s features of {len(rows):,} images of {domain}"
        if self.wash:
            key.append(asdict(self.wash))
            description += f", with the {self.wash.name} tint"

        def compute(chunk: slice, device: torch.device) -> np.ndarray:
            return self.of_files(decoded.paths(rows[chunk]), identities[chunk], decoded.notes.grey, device)

        try:
            return Extraction(key, len(rows), self.backbone.width(self.size), description, compute).cached()
        finally:
            for device in self._networks.keys() - {CPU}:
                del self._networks[device]  # training needs the memory

    def of_files(
        self,
        paths: Sequence[Path],
        identities: Sequence[int] | None = None,
        grey: Grey = None,
        device: torch.device = CPU,
    ) -> np.ndarray:
        """The features [n, width] of files, which must still have their `identities` if those are given."""
        network = self._network(device)
        transform = self._transform

        def image(number: int) -> torch.Tensor:
            rgb, identity = whole_image(paths[number], grey)
            if identities and identity != identities[number]:
                raise InputError(f"{paths[number]} has changed since the data was checked; restore it")
            if self.wash:
                tinted = self.wash.of_pixels(np.asarray(rgb).transpose(2, 0, 1))
                rgb = Image.fromarray(tinted.transpose(1, 2, 0))
            return transform(rgb)

        numbers = range(len(paths))

        def on_cpu(start: int) -> np.ndarray:
            images = [image(number) for number in numbers[start : start + _CPU_BATCH]]
            with torch.inference_mode():
                return network(torch.stack(images)).numpy()

        found = []
        with single_threaded_workers() as workers:
            if device.type == "cuda":
                images = workers.map(image, numbers)
                while batch := list(islice(images, _GPU_BATCH)):
                    found.append(network(torch.stack(batch).to(device)).cpu().numpy())
            else:
                found = list(workers.map(on_cpu, numbers[::_CPU_BATCH]))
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
