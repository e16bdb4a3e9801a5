"""Add a mechanism, method, network or data set: subclass one of the bases, and `register` it.

docs/extending.md has an example of each.
"""

import re
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from study.data.base import DataSet, Draw, Signature
from study.errors import InputError
from study.invariance.mechanisms.base import Mechanism, Site
from study.methods.base import Method, distance
from study.methods.step import Step
from study.networks.base import Architecture, Layer
from study.networks.module import ModuleArchitecture
from study.protocol.settings import Range, Settings
from study.registry import DATA_SETS, MECHANISMS, METHODS, NETWORKS, Registry
from study.streams import Key, stream

__all__ = [
    "ArrayData",
    "InputError",
    "Layer",
    "Mechanism",
    "Method",
    "ModuleArchitecture",
    "Settings",
    "Signature",
    "Site",
    "Step",
    "distance",
    "register",
]

Component = TypeVar("Component", bound=type)


class ArrayData(DataSet):
    """A data set that fits in memory. A subclass needs `environments`, `signature` and `rows`."""

    def rows(self, root: Path, environment: str, rng: np.random.Generator) -> tuple[Any, Any]:
        """Inputs [n, *signature.shape] and class numbers [n], in any order. Bytes are read as pixels, and
        scaled to [0, 1]. `root` is the data folder, and all randomness must come from `rng`."""
        raise NotImplementedError

    def draw(self, root: Path, key: Key) -> Draw:
        signature, (training, unseen) = self.signature(root), self.environments()
        environments, first = [], 0
        for name in (*training, *unseen):
            x, y = map(np.asarray, self.rows(root, name, stream(*key, "data", name)))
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
            order = stream(*key, "order", name).permutation(len(y))
            x = x if x.dtype == np.uint8 else x.astype(np.float32)
            environments.append(self.environment(name, x[order], y[order].astype(np.int64), first + order))
            first += len(y)
        return Draw(environments[: len(training)], environments[len(training) :], signature.classes)


# Each base, the more particular first, with its registry and what a subclass must define.
_KINDS: list[tuple[type, Registry[Any], tuple[str, ...]]] = [
    (Mechanism, MECHANISMS, ("shapes", "adapt")),
    (Method, METHODS, ()),
    (ModuleArchitecture, NETWORKS, ("module",)),
    (Architecture, NETWORKS, ("build",)),
    (ArrayData, DATA_SETS, ("environments", "signature", "rows")),
    (DataSet, DATA_SETS, ("environments", "signature", "draw")),
]


def register(name: str) -> Callable[[Component], Component]:
    """A class decorator that makes a component known to protocols under this name."""
    # Protocols combine names with + and @, and records with /.
    if not isinstance(name, str) or not re.fullmatch(r"\w[\w.-]{0,59}", name):
        raise InputError(
            f'expected @register("name"), of at most 60 letters, digits, `_`, `-` and `.`; not {name!r}'
        )

    def add(component: Component) -> Component:
        kind = next((k for k in _KINDS if isinstance(component, type) and issubclass(component, k[0])), None)
        if kind is None:
            raise InputError(
                f"'{name}': expected a subclass of Mechanism, Method, ModuleArchitecture or ArrayData"
            )
        base, registry, required = kind
        if missing := [each for each in required if getattr(component, each) is getattr(base, each)]:
            raise InputError(f"the {registry.kind} '{name}' must define {' and '.join(missing)}")
        # An arm's bare name may mean either.
        for other in (METHODS, MECHANISMS) if registry in (METHODS, MECHANISMS) else ():
            if other.find(name):
                raise InputError(f"there is already a {other.kind} named '{name}'")
        if issubclass(component, Method):
            _check_method(name, component)
        registry.add(name, component)
        return component

    return add


def _check_method(name: str, method: type[Method]) -> None:
    if method.penalty is not Method.penalty and "penalty_weight" not in method.search:
        raise InputError(f"the method '{name}' has a penalty, so its `search` needs `penalty_weight`")
    for key, written in method.search.items():
        try:
            if written is not None:
                Range.of(written)
        except ValueError as error:
            raise InputError(
                f"the method '{name}': expected None, a number or a range such as "
                f'{{"log_uniform": [0.1, 10]}} for `{key}`, not {written!r}'
            ) from error
