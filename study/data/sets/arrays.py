"""A base for a user's data set that is written in Python."""

import hashlib
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch

from study.data.base import DataSet, Draw, Environment, provenance
from study.errors import InputError
from study.protocol.streams import Key, digest, stream


class ArrayData(DataSet):
    """A data set that fits in memory. A subclass needs `environments`, `signature` and `rows`."""

    def rows(self, root: Path, environment: str, rng: np.random.Generator) -> tuple[Any, Any]:
        """Inputs [n, *signature.shape] and class numbers [n], in any order. Bytes are read as pixels, and
        scaled to [0, 1]; other integers stay so. `root` is the data folder. Draw only from `rng`."""
        raise NotImplementedError

    def prepare(self, root: Path) -> dict[str, Any]:
        """Checksums of one fixed draw, so that files which `rows` reads cannot change unseen."""
        found = {}
        training, unseen = self.environments()
        for name in (*training, *unseen):
            x, y = self._checked(root, name, stream("checksum", name))
            found[name] = f"sha256:{hashlib.sha256(x.tobytes() + y.tobytes()).hexdigest()}"
        return provenance(found)

    def draw(self, root: Path, key: Key) -> Draw:
        training, unseen = self.environments()
        environments = []
        first = 0
        for name in (*training, *unseen):
            x, y = self._checked(root, name, stream(*key, "data", name))
            order = stream(*key, "order", name).permutation(len(y))
            environment = self.environment(name, x[order], y[order], first + order)
            environments.append(self._recognised(environment, root))
            first += len(y)
        seen = len(training)
        return Draw(environments[:seen], environments[seen:], self.signature(root).classes)

    def _recognised(self, environment: Environment, root: Path) -> Environment:
        """`rows` may shuffle or sample its rows, so that their places differ between replicates. If rows of
        another draw recur here, each is known by its content; otherwise by its place."""
        parts = environment.parts()
        x = np.concatenate([np.asarray(part.x) for part in parts.values()])
        content = _checksums(x)
        other, _ = self._checked(root, environment.name, stream("checksum", environment.name))
        if not np.isin(content, _checksums(other)).any():
            return environment
        copy = pd.Series(content).groupby(content).cumcount().to_numpy()  # equal rows are separate cases
        numbers = torch.from_numpy(content + copy + int(digest(environment.name)[:8], 16))
        pieces = numbers.split([len(part) for part in parts.values()])
        known: dict[str, Any] = {
            name: replace(parts[name], subject=own) for name, own in zip(parts, pieces, strict=True)
        }
        return replace(environment, **known)

    def _checked(self, root: Path, name: str, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        x, y = map(np.asarray, self.rows(root, name, rng))
        signature = self.signature(root)
        where = f"{type(self).__name__}.rows for '{name}'"
        if y.ndim != 1 or x.shape != (len(y), *signature.shape):
            raise InputError(
                f"{where}: expected n inputs of the shape {signature.shape} and n labels, "
                f"not the shapes {x.shape} and {y.shape}"
            )
        if not np.isin(y, np.arange(signature.classes)).all():
            raise InputError(f"{where}: expected class numbers from 0 to {signature.classes - 1}")
        if x.dtype.kind not in "biuf" or not np.isfinite(x).all():
            raise InputError(f"{where}: expected finite numbers as inputs")
        if x.dtype != np.uint8:
            x = x.astype(np.int64 if x.dtype.kind in "iu" else np.float32, copy=False)
        return x, y.astype(np.int64)


def _checksums(x: np.ndarray) -> np.ndarray:
    """Hashes each row's content to a number of 56 bits."""
    return np.array([int.from_bytes(hashlib.blake2b(row.tobytes(), digest_size=7).digest()) for row in x])
