"""Add a component: subclass one of the bases, and `register` it. docs/extending.md has an example of each.

A base is imported when it is asked for, so a file that defines only metrics and strategies loads no torch.
"""

import re
import sys
from collections.abc import Callable
from importlib import import_module
from typing import TYPE_CHECKING, Any, TypeVar

from study.data import DATA_SETS
from study.errors import InputError
from study.invariance.mechanisms import MECHANISMS
from study.methods import METHODS
from study.metrics import METRICS
from study.networks import NETWORKS
from study.plugins import side_files
from study.protocol.settings import Range, Settings
from study.registry import Registry
from study.selection import STRATEGIES
from study.stages import STAGES
from study.trainers import TRAINERS

if TYPE_CHECKING:
    from study.data.base import Signature
    from study.data.sets.arrays import ArrayData
    from study.invariance.mechanisms.base import Mechanism, Site
    from study.methods.base import Method, distance
    from study.methods.step import Step
    from study.metrics.base import Metric, probabilities
    from study.networks.base import Layer
    from study.networks.module import ModuleArchitecture
    from study.selection.base import Candidate, Strategy
    from study.stages.base import Stage
    from study.trainers.base import Trainer
    from study.trainers.domainbed import domainbed
    from study.trainers.estimator import estimator

__all__ = [
    "ArrayData", "Candidate", "InputError", "Layer", "Mechanism", "Method", "Metric", "ModuleArchitecture",
    "Settings", "Signature", "Site", "Stage", "Step", "Strategy", "Trainer", "distance", "domainbed",
    "estimator", "probabilities", "register",
]  # fmt: skip

side_files.install()  # a script may import its components itself, before any `plugins.load`

_MODULES = {
    "study.data.base": ("DataSet", "Draw", "Signature"),
    "study.data.sets.arrays": ("ArrayData",),
    "study.methods.base": ("Method", "distance"),
    "study.methods.step": ("Step",),
    "study.metrics.base": ("Metric", "probabilities"),
    "study.networks.base": ("Architecture", "Layer"),
    "study.invariance.mechanisms.base": ("Mechanism", "Site"),
    "study.networks.module": ("ModuleArchitecture",),
    "study.selection.base": ("Candidate", "Strategy"),
    "study.stages.base": ("Stage",),
    "study.trainers.base": ("Trainer",),
    "study.trainers.domainbed": ("domainbed",),
    "study.trainers.estimator": ("estimator",),
}
# Each base, with its registry and what a subclass must define.
_KINDS: dict[str, tuple[Registry[Any], tuple[str, ...]]] = {
    "Mechanism": (MECHANISMS, ("shapes", "adapt")),
    "Method": (METHODS, ()),
    "ModuleArchitecture": (NETWORKS, ("module",)),
    "Architecture": (NETWORKS, ("build",)),
    "ArrayData": (DATA_SETS, ("environments", "signature", "rows")),
    "DataSet": (DATA_SETS, ("environments", "signature", "draw")),
    "Metric": (METRICS, ("higher_is_better", "score")),
    "Strategy": (STRATEGIES, ("score",)),
    "Trainer": (TRAINERS, ("fit", "predictor")),
    "Stage": (STAGES, ("measure or every_run or records",)),
}
# Records use these names already.
_TAKEN: dict[object, tuple[str, ...]] = {
    METRICS: ("constant", "size", "penalty", "cka", "decode", "sweep", "checkpoint", "left_out"),
    STAGES: ("run", "followup"),
}

Component = TypeVar("Component", bound=type)


def __getattr__(name: str) -> Any:
    for module, names in _MODULES.items():
        if name in names:
            return getattr(import_module(module), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def register(name: str) -> Callable[[Component], Component]:
    """A class decorator that makes a component known to protocols under this name."""
    # Protocols combine names with + and @, and records with /.
    if not isinstance(name, str) or not re.fullmatch(r"\w[\w.-]{0,59}", name):
        raise InputError(
            f'expected @register("name"), of at most 60 letters, digits, `_`, `-` and `.`; not {name!r}'
        )

    def add(component: Component) -> Component:
        base = next(filter(_is_base, getattr(component, "__mro__", ())), None)
        if base is None:
            *others, last = (kind for kind in _KINDS if kind in __all__)
            raise InputError(f"'{name}': expected a subclass of {', '.join(others)} or {last}")
        known, required = _KINDS[base.__name__]
        missing = [each for each in required if not _defines(component, base, each)]
        if missing:
            raise InputError(f"the {known.kind} '{name}' must define {' and '.join(missing)}")
        if name.casefold() in _TAKEN.get(known, ()):
            raise InputError(f"records use the name '{name}' already; give the {known.kind} another")
        if known in (METHODS, MECHANISMS):  # an arm's bare name may mean either
            for other in (METHODS, MECHANISMS):
                if other.find(name):
                    raise InputError(f"there is already a {other.kind} named '{name}'")
        if known is METHODS:
            _check_method(name, component, base)
        if component.__module__ in ("study.trainers.domainbed", "study.trainers.estimator"):
            # It was made for the caller, whose source the lock must hash and whose module workers must load.
            component.__module__ = sys._getframe(1).f_globals["__name__"]
        known.add(name, component)
        return component

    return add


def _defines(component: type, base: type, either: str) -> bool:
    return any(getattr(component, n, None) is not getattr(base, n, None) for n in either.split(" or "))


def _is_base(kind: type) -> bool:
    return kind.__name__ in _KINDS and kind.__name__ in _MODULES.get(kind.__module__, ())


def _check_method(name: str, method: Any, base: Any) -> None:
    if method.penalty is not base.penalty and "penalty_weight" not in method.search:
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
