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

from study.data.base import PARTS, Draw, Environment, Part, provenance
from study.data.domains import Domains
from study.data.io.cache import cache_folder, say
from study.data.io.pools import REVISION, DiskRows, Pool
from study.data.io.sources import Source, absent, fetch
from study.errors import InputError
from study.store.files import write_whole
from study.streams import Key, digest, stream

MEMORY_MB = 4000  # a larger draw streams from the disk; $GIRM_MEMORY_MB changes it


class StoredDomains(Domains):
    """A subclass names its sources and classes, and makes each domain's pool."""

    images: Annotated[int, Field(ge=10)] | None = None  # at most so many in each domain, drawn each replicate
    missing_classes: Literal["refuse", "allow"] = "refuse"

    def sources(self, root: Path, domain: str) -> list[Source]:
        return []

    def class_names(self, root: Path) -> list[str]:
        raise NotImplementedError

    def pool(self, root: Path, domain: str, classes: list[str]) -> Pool:
        raise NotImplementedError

    def unused(self, root: Path) -> dict[str, str]:
        """What is left out beyond the pools, with the reason."""
        return {}

    def scaling(self, fits: list[DiskRows], every: list[np.ndarray]) -> Callable[[np.ndarray], np.ndarray]:
        """What is done to rows as they are read. Only their type may depend on more than the `fits`."""
        return np.asarray

    def missing(self, root: Path) -> list[str]:
        return [source.path for source in absent(self._sources(root), root)]

    def prepare(self, root: Path) -> dict[str, Any]:
        fetch(self._sources(root), root)
        classes = self.class_names(root)
        pools = {domain: self.pool(root, domain, classes) for domain in self.in_use()}
        notes = [pool.notes for pool in pools.values()]
        record = provenance(
            {name: checksum for note in notes for name, checksum in note.files.items()},
            [name for note in notes for name in note.unofficial],
            {name: reason for note in notes for name, reason in note.left_out.items()} | self.unused(root),
        )
        if truncated := sorted(name for note in notes for name in note.truncated):
            record["truncated"] = {"count": len(truncated), "first": truncated[:10]}
        if lacking := self._check(pools, classes):
            record["missing_classes"] = lacking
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
        # A grey domain among coloured ones is stored with one channel.
        x = {name: np.broadcast_to(pool.x, (len(pool.y), *shape)) for name, pool in pools.items()}
        training, unseen = self.environments()
        convert = self.scaling(
            [DiskRows(x[name], dealt[name][0], np.asarray) for name in training], list(x.values())
        )
        size = sum(x[name].itemsize * math.prod(shape) * len(rows) for name in x for rows in dealt[name])
        in_memory = size <= _memory_limit()

        def part(name: str, rows: np.ndarray) -> Part:
            disk = DiskRows(x[name], rows, convert)
            y, source = (torch.from_numpy(column[rows]) for column in (pools[name].y, pools[name].source))
            return Part(disk[torch.arange(len(rows))] if in_memory else disk, y, source)

        def environment(name: str) -> Environment:
            fit, validation, test = (part(name, rows) for rows in dealt[name])
            return Environment(name, fit, validation, test)

        made = [[environment(name) for name in names] for names in (training, unseen)]
        return Draw(made[0], made[1], len(classes), class_names=tuple(classes))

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
            if gaps := [classes[k] for k in np.setdiff1d(np.arange(len(classes)), pool.y)]:
                lacking[name] = gaps
                more = f" and {len(gaps) - 8:,} more" if len(gaps) > 8 else ""
                lines.append(f"domain '{name}' has no class {', '.join(map(repr, gaps[:8]))}{more}{unused}")
        if lines and self.missing_classes == "refuse":
            raise InputError("\n".join([*lines, "If that is meant, set `missing_classes: allow`"]))
        for line in lines:
            say(f"Warning: {line}")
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
        where = [str(root.absolute()), str(Path.cwd())]
        key = [REVISION, type(self).__qualname__, options, sorted(self.in_use()), where]
        return cache_folder() / "prepared" / f"{digest(key)[:24]}.json"

    def _sources(self, root: Path) -> list[Source]:
        return [source for domain in self.in_use() for source in self.sources(root, domain)]


def deal(
    sources: dict[str, np.ndarray],
    split: Callable[[int], list[slice]],
    cap: int | None,
    rng: np.random.Generator,
) -> dict[str, list[np.ndarray]]:
    """Each domain's rows for each split. A source goes to one kind of split, in all domains that have it.

    All domains follow one random order of the sources, so those that share them are paired row by row.
    """
    everything = np.unique(np.concatenate(list(sources.values())))
    rank = rng.permutation(len(everything))
    kind = np.full(len(everything), -1)  # by rank
    dealt = {}
    for name in sorted(sources):
        ranks = rank[np.searchsorted(everything, sources[name])]
        rows = np.argsort(ranks, kind="stable")[:cap]
        ranks = ranks[rows]
        new = rng.permutation(np.unique(ranks[kind[ranks] < 0]))
        for number, share in enumerate(split(len(new))):
            kind[new[share]] = number
        dealt[name] = [rows[kind[ranks] == number] for number in range(len(PARTS))]
        for part, chosen in zip(PARTS, dealt[name], strict=True):
            if not len(chosen):
                raise InputError(
                    f"domain '{name}' has too few distinct rows ({len(np.unique(ranks))}) to give its "
                    f"{'training' if part == 'fit' else part} split any; add rows or change the shares"
                )
    return dealt


def _memory_limit() -> float:
    written = os.environ.get("GIRM_MEMORY_MB") or MEMORY_MB
    try:
        return float(written) * 1e6
    except ValueError:
        raise InputError(f"GIRM_MEMORY_MB: expected a number of megabytes, found '{written}'") from None
