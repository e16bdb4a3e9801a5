"""A base for a user's data set that is written in Python."""

import hashlib
from pathlib import Path
from typing import Any

import numpy as np

from study.data.base import DataSet, Draw, provenance
from study.errors import InputError
from study.streams import Key, stream


class ArrayData(DataSet):
    """A data set that fits in memory. A subclass needs `environments`, `signature` and `rows`."""

    def rows(self, root: Path, environment: str, rng: np.random.Generator) -> tuple[Any, Any]:
        """Inputs [n, *signature.shape] and class numbers [n], in any order. Bytes are read as pixels, and
        scaled to [0, 1]; other integers stay so. `root` is the data folder. Draw only from `rng`."""
        raise NotImplementedError

    def prepare(self, root: Path) -> dict[str, Any]:
        """Checksums of one fixed draw, so that files which `rows` reads cannot change unseen."""
        found = {}
        for name in (name for names in self.environments() for name in names):
            x, y = self._checked(root, name, stream("checksum", name))
            found[name] = f"sha256:{hashlib.sha256(x.tobytes() + y.tobytes()).hexdigest()}"
        return provenance(found)

    def draw(self, root: Path, key: Key) -> Draw:
        training, unseen = self.environments()
        environments, first = [], 0
        for name in (*training, *unseen):
            x, y = self._checked(root, name, stream(*key, "data", name))
            order = stream(*key, "order", name).permutation(len(y))
            environments.append(self.environment(name, x[order], y[order], first + order))
            first += len(y)
        seen = len(training)
        return Draw(environments[:seen], environments[seen:], self.signature(root).classes)

    def _checked(self, root: Path, name: str, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        (x, y), signature = map(np.asarray, self.rows(root, name, rng)), self.signature(root)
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
        kind = np.uint8 if x.dtype == np.uint8 else np.int64 if x.dtype.kind in "iu" else np.float32
        return x.astype(kind, copy=False), y.astype(np.int64)
