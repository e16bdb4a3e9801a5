"""Data sets whose domains are read from files: decoding and checking them, and drawing their splits."""

import json
import math
import os
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple

import numpy as np
import torch
from pydantic import Field

from study.data.base import Draw, Environment, Part, provenance
from study.data.dealing import Dealt, deal
from study.data.domains import Domains
from study.data.io.decoded import REVISION, DecodedDomain, DiskRows, Notes
from study.data.io.images import is_sparse
from study.data.io.sources import Published, absent, fetch, located
from study.data.io.tables import is_number
from study.errors import InputError
from study.files.cache import cache_folder
from study.files.writing import write_whole
from study.protocol.streams import Key, digest, stream

MEMORY_MB = 4000  # a larger draw streams from the disk; $GIRM_MEMORY_MB changes it


class Prepared(NamedTuple):
    """What `prepare` found. It is kept in the cache, so that no worker lists a million files again."""

    classes: list[str]
    shape: list[int]  # of one input row
    by_domain: dict[str, DecodedDomain]


class Placed(NamedTuple):
    """An array that holds a domain's inputs, and the places in it of each split's rows."""

    x: np.ndarray
    places: list[np.ndarray]


class StoredDomains(Domains):
    """A subclass gives its `signature`, its `class_names` and any published `sources`, and `decode`s a
    domain's files. Caching, checksums, the splits and streaming from the disk then follow."""

    images: Annotated[int, Field(ge=10)] | None = None
    """At most so many rows of each domain, drawn afresh by each replicate. Where a domain has over 20
    times as many image files, only those that are drawn are decoded."""
    missing_classes: Literal["refuse", "allow"] = "refuse"
    """When a domain lacks a class. `allow` goes on, and records it."""

    def sources(self, root: Path, domain: str) -> list[Published]:
        """The published files that a domain is read from."""
        return []

    def class_names(self, root: Path) -> list[str]:
        raise NotImplementedError

    def decode(self, root: Path, domain: str, classes: list[str]) -> DecodedDomain:
        """Reads one domain's files, through `DecodedDomain.of`."""
        raise NotImplementedError

    def decode_all(self, root: Path, classes: list[str]) -> dict[str, DecodedDomain]:
        return {domain: self.decode(root, domain, classes) for domain in self.in_use()}

    def location(self, root: Path) -> Path:
        """The file or folder that holds the data."""
        return root

    def unused(self, root: Path) -> dict[str, str]:
        """What the files hold outside the domains in use, each with the reason that it is left out."""
        return {}

    def check_decoded(self, root: Path, by_domain: dict[str, DecodedDomain]) -> None:
        """Refuses what would spoil a result."""

    def inputs(self, root: Path, decoded: DecodedDomain, splits: list[np.ndarray]) -> Placed:
        """Finds the inputs of these rows. A subclass may compute them now, as it does frozen features."""
        return Placed(decoded.x, splits)

    def computed(
        self, decoded: DecodedDomain, splits: list[np.ndarray], compute: Callable[[np.ndarray], np.ndarray]
    ) -> Placed:
        """Computes dear, cached inputs for a whole domain or, in a very large one, only for the rows
        that this replicate drew. `compute` is given the rows' numbers."""
        if not is_sparse(len(decoded), self.images):
            return Placed(compute(np.arange(len(decoded))), splits)
        rows = np.concatenate(splits)
        ends = np.cumsum([len(split) for split in splits])
        return Placed(compute(rows), np.split(np.arange(len(rows)), ends[:-1]))

    def compute_ahead(self, root: Path) -> None:
        """Fills the cache with the `computed` inputs that all replicates share."""
        for decoded in self.prepared(root).by_domain.values():
            if not is_sparse(len(decoded), self.images):
                self.inputs(root, decoded, [])

    def new_inputs(self, root: Path, data: Any) -> np.ndarray:
        """Brings new data, which a trained model is to predict, into the form of `inputs`."""
        return np.asarray(data)

    def scaler(self, fits: list[DiskRows], every: list[np.ndarray]) -> Callable[[np.ndarray], np.ndarray]:
        """What is done to rows as they are read. It may learn only from the training splits, `fits`.

        `every` holds all inputs of all domains, which may decide the rows' number type and nothing else.
        """
        return np.asarray

    def missing(self, root: Path) -> list[str]:
        return [source.path for source in absent(self._sources(root), root)]

    def stored_files(self, root: Path) -> dict[str, Path]:
        return located(self._sources(root), root)

    def prepare(self, root: Path) -> dict[str, Any]:
        fetch(self._sources(root), root)
        classes = self.class_names(root)
        unused = self.unused(root)
        by_domain = self.decode_all(root, classes)
        notes = _all_notes(by_domain)
        record = provenance(notes.files, notes.unofficial, notes.left_out | unused)
        if notes.truncated:
            record["truncated"] = {"count": len(notes.truncated), "first": sorted(notes.truncated)[:10]}
        if lacking := self._check_classes(by_domain, classes):
            record["missing_classes"] = lacking
        self._deal(by_domain, stream("check"))  # refuses a domain that is too small for its splits
        self.check_decoded(root, by_domain)
        index = {
            "classes": classes,
            "shape": self.signature(root).shape,
            "folders": {domain: decoded.folder.name for domain, decoded in by_domain.items()},
        }
        write_whole(self._index(root), json.dumps(index).encode(), replace=True)
        return record

    def prepared(self, root: Path) -> Prepared:
        def read() -> Prepared:
            index = json.loads(self._index(root).read_text())
            folder = cache_folder() / "decoded"
            by_domain = {domain: DecodedDomain(folder / name) for domain, name in index["folders"].items()}
            return Prepared(index["classes"], index["shape"], by_domain)

        try:
            return read()
        except FileNotFoundError:  # on another machine, or after the cache was emptied
            self.prepare(root)
            return read()

    def checksums(self, root: Path) -> dict[str, str]:
        return _all_notes(self.prepared(root).by_domain).files

    def draw(self, root: Path, key: Key) -> Draw:
        classes, shape, by_domain = self.prepared(root)
        training, unseen = self.environments()
        dealt = self._deal(by_domain, stream(*key, "deal"))
        subjects = self._subject_numbers(by_domain)
        inputs = {}
        size = 0  # in bytes
        for name, decoded in by_domain.items():
            x, places = self.inputs(root, decoded, dealt[name])
            if x.ndim == 4:  # a grey domain among coloured ones is stored with one channel
                x = np.broadcast_to(x, (len(x), *shape))
            inputs[name] = Placed(x, places)
            size += x.itemsize * math.prod(x.shape[1:]) * sum(map(len, places))
        in_memory = size <= memory_limit()
        fits = [DiskRows(inputs[name].x, inputs[name].places[0], np.asarray) for name in training]
        convert = self.scaler(fits, [placed.x for placed in inputs.values()])
        mean, deviation = _target_scale([by_domain[d].column("target", dealt[d][0]) for d in training])

        def part(name: str, split: int) -> Part:
            decoded = by_domain[name]
            rows = dealt[name][split]
            x = DiskRows(inputs[name].x, inputs[name].places[split], convert)
            target = decoded.column("target", rows)
            y = decoded.y[rows] if target is None else ((target - mean) / deviation).astype(np.float32)
            group = decoded.column("group", rows)
            return Part(
                x=x[torch.arange(len(rows))] if in_memory else x,
                y=torch.from_numpy(y),
                source=torch.from_numpy(decoded.source[rows]),
                group=None if group is None else torch.from_numpy(group),
                origin=decoded.column("origin", rows),
                subject=torch.from_numpy(subjects[name][rows]) if subjects else None,
            )

        def environment(name: str) -> Environment:
            return Environment(name, fit=part(name, 0), validation=part(name, 1), test=part(name, 2))

        return Draw(
            [environment(name) for name in training],
            [environment(name) for name in unseen],
            len(classes),
            class_names=tuple(classes),
            encode=lambda data: torch.from_numpy(np.ascontiguousarray(convert(self.new_inputs(root, data)))),
            target_scale=(mean, deviation),
        )

    def _subject_numbers(self, by_domain: dict[str, DecodedDomain]) -> dict[str, np.ndarray]:
        """The subject of each row of each domain. Empty if the data names no subjects."""
        return {}

    def _deal(self, by_domain: dict[str, DecodedDomain], rng: np.random.Generator) -> Dealt:
        sources = {name: decoded.source for name, decoded in by_domain.items()}
        return deal(sources, self.split, self.images, rng)

    def _check_classes(self, by_domain: dict[str, DecodedDomain], classes: list[str]) -> dict[str, list[str]]:
        """Returns the classes that each domain lacks, or refuses them if `missing_classes` says so."""
        if len(classes) < 2:
            raise InputError(f"expected at least two classes; found {', '.join(classes) or 'none'}")
        lacking = {}
        lines = []
        for name, decoded in by_domain.items():
            first_left_out = list(decoded.notes.left_out.items())[:3]
            unused = "".join(f"; left out {file}: {why}" for file, why in first_left_out)
            if not len(decoded):
                raise InputError(f"domain '{name}' has no usable rows{unused}")
            if "target" in decoded.columns:
                continue
            if gaps := [classes[k] for k in np.setdiff1d(np.arange(len(classes)), decoded.y)]:
                lacking[name] = gaps
                more = f" and {len(gaps) - 8:,} more" if len(gaps) > 8 else ""
                lines.append(f"domain '{name}' has no class {', '.join(map(repr, gaps[:8]))}{more}{unused}")
        if lines and self.missing_classes == "refuse":
            advice = "If that is meant, set `missing_classes: allow`"
            if hasattr(self, "task") and all(map(is_number, classes)):
                advice += "; if the label is a quantity, `task: regression`"
            raise InputError("\n".join([*lines, advice]))
        return lacking

    def _index(self, root: Path) -> Path:
        options = self.model_dump(mode="json", exclude={"domains", "train", "test"})
        where = str(self.location(root).absolute())
        key = [REVISION, type(self).__qualname__, options, sorted(self.in_use()), where]
        return cache_folder() / "prepared" / f"{digest(key)[:24]}.index.json"

    def _sources(self, root: Path) -> list[Published]:
        return [source for domain in self.in_use() for source in self.sources(root, domain)]


def _all_notes(by_domain: dict[str, DecodedDomain]) -> Notes:
    notes = Notes()
    for decoded in by_domain.values():
        notes.files |= decoded.notes.files
        notes.left_out |= decoded.notes.left_out
        notes.unofficial += decoded.notes.unofficial
        notes.truncated += decoded.notes.truncated
    return notes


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
