"""Domains that are read from files: preparing and checking their pools, and dealing rows to splits."""

import json
import math
import os
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any, Literal

import numpy as np
import torch
from pydantic import Field

from study.data.base import Draw, Environment, Part, provenance
from study.data.dealing import deal
from study.data.domains import Domains
from study.data.io.pools import REVISION, DiskRows, Pool
from study.data.io.sources import Source, absent, fetch, located
from study.data.io.tables import is_number
from study.errors import InputError
from study.files.cache import cache_folder
from study.files.writing import write_whole
from study.protocol.streams import Key, digest, stream

MEMORY_MB = 4000  # a larger draw streams from the disk; $GIRM_MEMORY_MB changes it


class StoredDomains(Domains):
    """A subclass names its sources and classes, and makes each domain's pool."""

    images: Annotated[int, Field(ge=10)] | None = None
    """At most so many rows of each domain, drawn afresh by each replicate. Where a domain has over 20
    times as many image files, only those that are drawn are decoded."""
    missing_classes: Literal["refuse", "allow"] = "refuse"
    """When a domain lacks a class. `allow` goes on, and records it."""

    def sources(self, root: Path, domain: str) -> list[Source]:
        return []

    def class_names(self, root: Path) -> list[str]:
        raise NotImplementedError

    def pool(self, root: Path, domain: str, classes: list[str]) -> Pool:
        raise NotImplementedError

    def pools(self, root: Path, classes: list[str]) -> dict[str, Pool]:
        return {domain: self.pool(root, domain, classes) for domain in self.in_use()}

    def location(self, root: Path) -> Path:
        """The file or folder that holds the data."""
        return root

    def unused(self, root: Path) -> dict[str, str]:
        """What is left out beyond the pools, with the reason."""
        return {}

    def check_pools(self, root: Path, pools: dict[str, Pool]) -> None:
        """Refuses what would spoil a result."""

    def inputs(self, pool: Pool, splits: list[np.ndarray]) -> tuple[np.ndarray, list[np.ndarray]]:
        """An array that holds the inputs of these rows, and where they lie in it."""
        return pool.x, splits

    def new_inputs(self, root: Path, data: Any) -> np.ndarray:
        """New data, as a pool would hold it."""
        return np.asarray(data)

    def scaler(self, fits: list[DiskRows], every: list[np.ndarray]) -> Callable[[np.ndarray], np.ndarray]:
        """What is done to rows as they are read. Only their type may depend on more than the `fits`."""
        return np.asarray

    def missing(self, root: Path) -> list[str]:
        return [source.path for source in absent(self._sources(root), root)]

    def stored_files(self, root: Path) -> dict[str, Path]:
        return located(self._sources(root), root)

    def prepare(self, root: Path) -> dict[str, Any]:
        fetch(self._sources(root), root)
        classes = self.class_names(root)
        unused, pools = self.unused(root), self.pools(root, classes)
        notes = [pool.notes for pool in pools.values()]
        record = provenance(
            {name: checksum for note in notes for name, checksum in note.files.items()},
            [name for note in notes for name in note.unofficial],
            {name: reason for note in notes for name, reason in note.left_out.items()} | unused,
        )
        if truncated := sorted(name for note in notes for name in note.truncated):
            record["truncated"] = {"count": len(truncated), "first": truncated[:10]}
        if lacking := self._check(pools, classes):
            record["missing_classes"] = lacking
        self.check_pools(root, pools)
        index = {
            "classes": classes,
            "shape": self.signature(root).shape,
            "pools": {domain: pool.folder.name for domain, pool in pools.items()},
        }
        write_whole(self._index(root), json.dumps(index).encode(), replace=True)
        return record

    def checksums(self, root: Path) -> dict[str, str]:
        pools = self.prepared(root)[2].values()
        return {name: checksum for pool in pools for name, checksum in pool.notes.files.items()}

    def draw(self, root: Path, key: Key) -> Draw:
        classes, shape, pools = self.prepared(root)
        dealt = self._deal(pools, stream(*key, "deal"))
        subjects = self._subject_numbers(pools)
        x, places = {}, {}
        for name, pool in pools.items():
            stored, places[name] = self.inputs(pool, dealt[name])
            # A grey domain among coloured ones is stored with one channel.
            x[name] = np.broadcast_to(stored, (len(stored), *shape))
        training, unseen = self.environments()
        convert = self.scaler(
            [DiskRows(x[name], places[name][0], np.asarray) for name in training], list(x.values())
        )
        size = sum(x[name].itemsize * math.prod(shape) * len(rows) for name in x for rows in dealt[name])
        in_memory = size <= memory_limit()
        mean, deviation = _target_scale([pools[name].column("target", dealt[name][0]) for name in training])

        def part(name: str, rows: np.ndarray, at: np.ndarray) -> Part:
            pool, disk = pools[name], DiskRows(x[name], at, convert)
            target, group = pool.column("target", rows), pool.column("group", rows)
            y = pool.y[rows] if target is None else ((target - mean) / deviation).astype(np.float32)
            return Part(
                disk[torch.arange(len(rows))] if in_memory else disk,
                torch.from_numpy(y),
                torch.from_numpy(pool.source[rows]),
                None if group is None else torch.from_numpy(group),
                pool.column("origin", rows),
                torch.from_numpy(subjects[name][rows]) if subjects else None,
            )

        def environment(name: str) -> Environment:
            fit, validation, test = (
                part(name, *each) for each in zip(dealt[name], places[name], strict=True)
            )
            return Environment(name, fit, validation, test)

        return Draw(
            [environment(name) for name in training],
            [environment(name) for name in unseen],
            len(classes),
            class_names=tuple(classes),
            encode=lambda data: torch.from_numpy(np.ascontiguousarray(convert(self.new_inputs(root, data)))),
            target_scale=(mean, deviation),
        )

    def _subject_numbers(self, pools: dict[str, Pool]) -> dict[str, np.ndarray]:
        """For each row of each domain, if the data names subjects."""
        return {}

    def _deal(self, pools: dict[str, Pool], rng: np.random.Generator) -> dict[str, list[np.ndarray]]:
        return deal({name: pool.source for name, pool in pools.items()}, self.split, self.images, rng)

    def _check(self, pools: dict[str, Pool], classes: list[str]) -> dict[str, list[str]]:
        """Refuse what cannot be trained on. Returns the classes that each domain lacks, if allowed."""
        if len(classes) < 2:
            raise InputError(f"expected at least two classes; found {', '.join(classes) or 'none'}")
        lacking, lines = {}, []
        for name, pool in pools.items():
            unused = "".join(
                f"; left out {file}: {why}" for file, why in list(pool.notes.left_out.items())[:3]
            )
            if not len(pool.y):
                raise InputError(f"domain '{name}' has no usable rows{unused}")
            if "target" in pool.further:
                continue
            if gaps := [classes[k] for k in np.setdiff1d(np.arange(len(classes)), pool.y)]:
                lacking[name] = gaps
                more = f" and {len(gaps) - 8:,} more" if len(gaps) > 8 else ""
                lines.append(f"domain '{name}' has no class {', '.join(map(repr, gaps[:8]))}{more}{unused}")
        if lines and self.missing_classes == "refuse":
            advice = "If that is meant, set `missing_classes: allow`"
            if hasattr(self, "task") and all(map(is_number, classes)):
                advice += "; if the label is a quantity, `task: regression`"
            raise InputError("\n".join([*lines, advice]))
        self._deal(pools, stream("check"))
        return lacking

    def prepared(self, root: Path) -> tuple[list[str], list[int], dict[str, Pool]]:
        """What `prepare` found, so that no worker lists a million files again."""
        decoded = cache_folder() / "decoded"

        def read() -> tuple[list[str], list[int], dict[str, Pool]]:
            index = json.loads(self._index(root).read_text())
            return (
                index["classes"],
                index["shape"],
                {d: Pool(decoded / at) for d, at in index["pools"].items()},
            )

        try:
            return read()
        except FileNotFoundError:  # on another machine, or after the cache was emptied
            self.prepare(root)
            return read()

    def _index(self, root: Path) -> Path:
        options = self.model_dump(mode="json", exclude={"domains", "train", "test"})
        where = str(self.location(root).absolute())
        key = [REVISION, type(self).__qualname__, options, sorted(self.in_use()), where]
        return cache_folder() / "prepared" / f"{digest(key)[:24]}.json"

    def _sources(self, root: Path) -> list[Source]:
        return [source for domain in self.in_use() for source in self.sources(root, domain)]


def _target_scale(targets: list[np.ndarray | None]) -> tuple[float, float]:
    """The mean and deviation of the training splits' targets, if there are any."""
    if targets[0] is None:
        return 0.0, 1.0
    values = np.concatenate([np.asarray(each) for each in targets])
    if not np.ptp(values):
        raise InputError(f"every label in the training splits is {values[0]:g}, so there is nothing to learn")
    return float(values.mean()), float(values.std())


def memory_limit() -> float:
    written = os.environ.get("GIRM_MEMORY_MB") or MEMORY_MB
    try:
        return float(written) * 1e6
    except ValueError:
        raise InputError(f"GIRM_MEMORY_MB: expected a number of megabytes, found '{written}'") from None
