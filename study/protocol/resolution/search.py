"""The hyperparameters that an arm draws, and whose range each comes from."""

from collections.abc import Callable
from typing import Any

from study.errors import expected_one_of
from study.methods import METHODS
from study.methods.base import Method
from study.protocol.resolution.components import Draft
from study.protocol.schema import FULL, STACKED
from study.protocol.settings import Range
from study.protocol.source import Node
from study.protocol.written import WrittenArm
from study.trainers import TRAINERS

# What every arm draws, and its range where the protocol gives none.
COMMON = {"lr": {"log_uniform": [1e-4, 1e-2]}, "weight_decay": 0, "batch_size": 64, "steps": 1000}
SCHEDULE = ("penalty_weight", "warmup_fraction")
MAX_STEPS = 10_000_000
"""Steps of a run."""


def _number(value: Any) -> bool:
    return type(value) in (int, float)


_RULES: dict[str, tuple[Callable[[Any], bool], str]] = {
    "lr": (lambda v: _number(v) and v > 0, "numbers above 0"),
    "weight_decay": (lambda v: _number(v) and v >= 0, "numbers from 0"),
    "penalty_weight": (lambda v: _number(v) and v >= 0, "numbers from 0"),
    "environment_weight": (lambda v: _number(v) and v > 0, "numbers above 0"),
    "bottleneck_weight": (lambda v: _number(v) and v >= 0, "numbers from 0"),
    "gradient_penalty": (lambda v: _number(v) and v >= 0, "numbers from 0"),
    "multiplier_rate": (lambda v: _number(v) and v >= 0, "numbers from 0"),
    "groupdro_eta": (lambda v: _number(v) and v >= 0, "numbers from 0"),
    "mixup_alpha": (lambda v: _number(v) and v > 0, "numbers above 0"),
    "fishr_decay": (lambda v: _number(v) and 0 <= v < 1, "numbers from 0 to below 1"),
    "warmup_fraction": (lambda v: _number(v) and 0 <= v <= 1, "numbers from 0 to 1"),
    "steps": (lambda v: type(v) is int and 1 <= v <= MAX_STEPS, f"whole numbers from 1 to {MAX_STEPS:,}"),
    "batch_size": (lambda v: v == FULL or (type(v) is int and v >= 2), f"whole numbers from 2, or {FULL}"),
}


def check_search(node: Node, search: dict[str, Range], known: set[str]) -> None:
    for name, space in search.items():
        if name not in known:
            raise node.get(name).error(f"unknown hyperparameter: {expected_one_of(name, sorted(known))}")
        takers = [METHODS[method] for method in METHODS.names() if name in METHODS[method].search]
        if name not in COMMON and takers and all(method.trainer != STACKED for method in takers):
            continue  # another's learner may take text
        rule, expected = _RULES.get(name, (_number, "numbers"))
        if not all(map(rule, space.outcomes())):
            raise node.get(name).error(f"expected {expected}")


def resolve_search(at: Node, written: WrittenArm, method_name: str, draft: Draft) -> dict[str, Range]:
    """Each hyperparameter's range: the arm's, or else the experiment's or the method's."""
    method = METHODS[method_name]
    not_drawn = TRAINERS[method.trainer].not_drawn(method)
    for key in written.search:
        if key in COMMON and not method.has_steps:
            raise at.get("search", key).error(
                f"the method {method_name} takes no steps, so it has no `{key}`"
            )
        if key in not_drawn:
            raise at.get("search", key).error(f"the method {method_name} is registered without `{key}`")
    common: dict[str, Any] = dict.fromkeys(COMMON) if method.has_steps else {"batch_size": None, "steps": 1}
    search: dict[str, Range] = {}
    for key, own in (common | method.search).items():
        if key in not_drawn:
            continue
        if key in written.search:
            space = written.search[key]
        elif key in draft.entry.search and (own is None or overrides_method(key, method, draft)):
            space = draft.entry.search[key]
        elif own is not None or key in COMMON:
            space = Range.of(COMMON[key] if own is None else own)
        else:
            raise draft.node.get("search", key).error(f"the arm '{written.name}' needs this value or range")
        if key in method.per_environment:
            search |= {f"{key}/{environment}": space for environment in draft.training_environments}
        else:
            search[key] = space
    return search


def overrides_method(key: str, method: type[Method], draft: Draft) -> bool:
    """Whether the experiment gives a range that replaces the one which the method has for this key."""
    if key not in draft.entry.search:
        return False
    if key not in (*COMMON, *SCHEDULE):
        return True
    if not draft.defaults.shared_search:
        return False
    if key in SCHEDULE:  # penalties differ in scale, so a range is for the methods that have none
        return len(set(draft.entry.search[key].outcomes())) == 1
    return method.has_steps
