"""An experiment's arms: their methods, mechanisms and search spaces, and what may not go together."""

import json
import re
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

from study import plugins
from study.data.base import DataSet, Signature
from study.errors import InputError, expected_one_of
from study.invariance.mechanisms import MECHANISMS, families, mechanism_names
from study.invariance.mechanisms.adapter import Adapter, spell
from study.methods import METHODS
from study.methods.base import Method
from study.methods.resolved import method_of
from study.networks.base import Network
from study.protocol.resolution.training import resolve_training
from study.protocol.schema import DEFAULT_METHOD, ERM, FULL, NETWORK, STACKED, Arm, Component, Role
from study.protocol.settings import MAX_NAME, Range
from study.protocol.source import Node
from study.protocol.streams import digest
from study.protocol.written import WrittenArm, WrittenExperiment, experiments, read
from study.registry import PLUGIN_HINT
from study.trainers import TRAINERS

# What every arm draws, and its range where the protocol gives none.
COMMON = {"lr": {"log_uniform": [1e-4, 1e-2]}, "weight_decay": 0, "batch_size": 64, "steps": 1000}
SCHEDULE = ("penalty_weight", "warmup_fraction")
MAX_STEPS = 10_000_000
"""Steps of a run."""
MAX_ARMS = 500
"""Arms in an experiment."""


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


def resolve_arms(
    node: Node,
    entry: WrittenExperiment,
    data: DataSet,
    networks: list[Network],
    groups: list[str],
    resolve_network: Callable[[Node], tuple[Component, list[Network]]],
    seed: int,
    shared_search: bool,
) -> list[Arm]:
    known = {*COMMON, *(name for method in METHODS.names() for name in METHODS[method].search)}
    check_search(node.get("search"), entry.search, known)
    if len(entry.arms + entry.extra_arms) > MAX_ARMS:
        raise node.get("arms").error(f"expected at most {MAX_ARMS} arms")
    arms: list[Arm] = []
    seen: dict[object, str] = {}
    keeps_own_range: dict[str, Arm] = {}  # by hyperparameter, the first arm that does
    listed = [
        (node.get(f, i), each) for f in ("arms", "extra_arms") for i, each in enumerate(getattr(entry, f))
    ]
    for at, written in listed:
        component, own = (None, networks) if written.network is None else resolve_network(at.get("network"))
        drawn = _drawn(at, written, own, seed) if written.family else [written]
        if len(arms) + len(drawn) > MAX_ARMS:
            raise at.error(f"expected at most {MAX_ARMS} arms")
        for each in drawn:
            arm = _arm(at, each, node, entry, data, groups, own[0].signature, shared_search)
            if written.family:
                arm = arm.model_copy(update={"family": written.name})
            if component:
                ranges = {NETWORK + name: space for name, space in component.search.items()}
                changes = {
                    "network": component.model_copy(update={"search": {}}),
                    "search": arm.search | ranges,
                }
                arm = arm.model_copy(update=changes)
            if any(arm.name in (o.name, o.family) or o.name == arm.family for o in arms):
                raise at.error(
                    f"there is already an arm named '{arm.family or arm.name}'; give this one a `name`"
                )
            if arm.name == ERM != arm.method:
                raise at.error(f"the name '{ERM}' is kept for that method; give this arm another `name`")
            for network in own:
                for method in (arm.method, arm.training.warmup_method):
                    if reason := METHODS[method].refusal(network):
                        raise at.error(f"the method {method} {reason}")
            if arm.trainer != STACKED:
                _rehearse(at, arm, own[0], len(groups if arm.by_groups else data.environments()[0]))
            recipe = digest(
                {k: v for k, v in arm.identity().items() if k not in ("name", "role", "mechanism")}
            )
            for n, network in enumerate(own if arm.mechanism else []):
                with at.blamed():
                    identity = (n, recipe, Adapter(arm.mechanism or "", network).identity())
                if seen.setdefault(identity, arm.name) != arm.name:
                    raise at.error(
                        f"'{arm.name}' coincides with '{seen[identity]}' on this architecture; keep one"
                    )
            for key in SCHEDULE:
                inherits = key in arm.search and key in entry.search and key not in written.search
                if shared_search and inherits and arm.search[key] != entry.search[key]:
                    keeps_own_range.setdefault(key, arm)
            arms.append(arm)
    for key, arm in keeps_own_range.items():
        _check_range_is_needed(node, key, arm)
    return arms


def _drawn(at: Node, written: WrittenArm, networks: list[Network], seed: int) -> list[WrittenArm]:
    """A family's arms. The key holds no experiment, so that all which name the family draw alike."""
    assert written.family
    if not written.name or written.mechanism:
        raise at.error("a family needs a `name`, and takes no `mechanism`")
    with at.get("family").blamed():
        names = families.draw(written.family, networks, (seed, "family", written.name))
    if len(written.name) + max(map(len, names)) >= MAX_NAME:
        raise at.get("name").error(f"expected at most {MAX_NAME} characters, with a mechanism behind it")
    return [written.model_copy(update={"name": f"{written.name} {m}", "mechanism": m}) for m in names]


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


def _rehearse(at: Node, arm: Arm, network: Network, environments: int) -> None:
    """What another's learner can be seen to get wrong without any data."""
    drawn = {name: space.draw(0.5) for name, space in arm.search.items()}
    if "weight_decay" in drawn and not drawn["weight_decay"]:  # a decay of 0 need not be read; any other must
        drawn["weight_decay"] = max(map(float, arm.search["weight_decay"].outcomes()))
    try:
        TRAINERS[arm.trainer].check(method_of(arm, network, [1] * environments), drawn)
    except Exception as error:  # it is the user's code
        if not re.search("CUDA|NVIDIA", str(error)):  # a cluster's login node has no GPU
            raise at.error(f"the arm '{arm.name}': {plugins.explain(error)}") from error


def _names(at: Node, written: WrittenArm) -> tuple[str, str, str | None]:
    """The arm's name, its method and its mechanism."""
    name, method, mechanism = written.name, written.method, written.mechanism
    if not (method or mechanism):
        if name is None:
            raise at.error("expected a `method` or a `mechanism`")
        head = mechanism_names(name)[0]
        if not (METHODS.find(name) or MECHANISMS.find(head)):
            raise at.error(
                f"unknown arm '{name}' {PLUGIN_HINT}: "
                + expected_one_of(head, METHODS.names() + MECHANISMS.names())
            )
        name, method, mechanism = (None, name, None) if METHODS.find(name) else (None, None, name)
    with at.blamed():
        method, mechanism = METHODS.spell(method or DEFAULT_METHOD), mechanism and spell(mechanism)
    usual = mechanism if method == DEFAULT_METHOD else f"{method} {mechanism or ''}".strip()
    return name or usual or method, method, mechanism


def _arm(
    at: Node,
    written: WrittenArm,
    node: Node,
    entry: WrittenExperiment,
    data: DataSet,
    groups: list[str],
    signature: Signature,
    shared_search: bool,
) -> Arm:
    name, method_name, mechanism = _names(at, written)
    method, (environments, _) = METHODS[method_name], data.environments()
    if method.needs_mechanism != bool(mechanism):
        raise at.error(f"the method {method_name} {'takes no' if mechanism else 'needs a'} `mechanism`")
    if method.needs_oracle and not data.has_oracle:
        raise at.error("this data set has no oracle, because its spurious feature is not known")
    by_groups = bool(groups and method.prefers_groups) if written.by_groups is None else written.by_groups
    if by_groups and not groups:
        raise at.get("by_groups").error("this data set has no groups; give it `group_columns`")
    if by_groups and (method.per_environment or method.needs_oracle):
        raise at.get("by_groups").error(f"the method {method_name} cannot train on groups")
    if len(groups if by_groups else environments) < method.min_environments:
        raise at.error(f"the method {method_name} needs {method.min_environments} training environments")
    for section, field in (("search", "batch_size"), ("training", "precision"), ("training", "batches")):
        if field in at.get(section).value:
            raise at.get(section, field).error("all arms share this; set it for the experiment")
    check_search(at.get("search"), written.search, {*COMMON, *method.search})

    if method.trainer != STACKED and at.get("training").value:
        raise at.get("training").error(
            f"the method {method_name} has its own trainer, which reads none of this"
        )
    for key in (key for key in written.search if key in COMMON and not method.has_steps):
        raise at.get("search", key).error(f"the method {method_name} takes no steps, so it has no `{key}`")
    with at.blamed():
        trainer = TRAINERS.spell(method.trainer)
    not_drawn = TRAINERS[trainer].not_drawn(method)
    for key in (key for key in written.search if key in not_drawn):
        raise at.get("search", key).error(f"the method {method_name} is registered without `{key}`")

    search: dict[str, Range] = {}
    common: dict[str, Any] = dict.fromkeys(COMMON) if method.has_steps else {"batch_size": None, "steps": 1}
    defaults = {key: default for key, default in (common | method.search).items() if key not in not_drawn}
    given = entry.search | written.search
    for key, default in defaults.items():
        inherits = key in entry.search and key not in written.search
        has_own = inherits and default is not None and key in (*COMMON, *SCHEDULE)
        if has_own and (not shared_search or _is_for_others(key, entry.search[key], method)):
            del given[key]
        usual = COMMON.get(key) if default is None else default
        if key not in given and usual is None:
            raise node.get("search", key).error(f"the arm '{name}' needs this value or range")
        space = given.get(key) or Range.of(usual)
        search |= (
            {f"{key}/{e}": space for e in environments} if key in method.per_environment else {key: space}
        )
    if method.has_steps and min(map(int, search["steps"].outcomes())) < entry.evaluation.checkpoints:
        raise node.get("evaluation", "checkpoints").error(f"expected at most the steps of the arm '{name}'")
    own_range = "penalty_weight" in method.search and "penalty_weight" not in given
    training = resolve_training(node.get("training"), at.get("training"), method, own_range=own_range)
    first = METHODS[training.warmup_method]
    if first.needs_oracle and not data.has_oracle:
        raise at.error(
            "this data set has no oracle to warm up with, because its spurious feature is not known"
        )
    sizes = search["batch_size"].outcomes()
    if training.estimator == "halves" and any(size != FULL and int(size) % 2 for size in sizes):
        raise node.get("search", "batch_size").error("expected even numbers under the estimator `halves`")
    return Arm(
        name=name,
        method=method_name,
        role=written.role or _role(written, method, mechanism, first),
        mechanism=mechanism,
        options=at.get("options").read(method.Options).model_dump(mode="json", exclude_defaults=True),
        search=search,
        training=training,
        trainer=trainer,
        by_groups=by_groups,
        revision=method.revision_on(signature)
        + sum(MECHANISMS[each].revision - 1 for each in mechanism_names(mechanism)),
    )


def _is_for_others(key: str, space: Range, method: type[Method]) -> bool:
    """Whether a method keeps its own range, although the experiment gives this one."""
    if key in SCHEDULE:  # penalties differ in scale, so a range is for the methods that have none
        return len(set(space.outcomes())) > 1
    return not method.has_steps


def _check_range_is_needed(experiment: Node, key: str, arm: Arm) -> None:
    """The arm keeps its method's range. If no other method needs the experiment's, it was meant for this one.

    The arm is not simply given that range, because adding G-IRM to the arms would then change its runs.
    """
    if _needs(experiment, key):
        return
    line = experiment.get("search", key)
    # Other experiments and profiles may inherit the same line.
    root, document = read(Path(line.place.file))
    others = [each for profile in document.profiles for _, each in experiments(root, profile)]
    for other in (root.get("defaults"), *others):
        if other.get("search", key).place == line.place and _needs(other, key):
            return
    raise line.error(
        f"no arm would draw from this range, because the method {arm.method} has its own, "
        f"{json.dumps(arm.search[key].model_dump())}. Put the one that you mean in the `search` of the arm "
        f"'{arm.name}', as in {{method: {arm.method}, search: {{{key}: {json.dumps(line.plain())}}}}}"
    )


def _needs(experiment: Node, key: str) -> bool:
    """Whether one of its arms has a method that leaves this hyperparameter to the experiment."""
    for field in ("arms", "extra_arms"):
        for index in experiment.get(field).written():
            at = experiment.get(field, index)
            with suppress(InputError):  # another profile's plugin need not be loaded
                arm = at.read(WrittenArm)
                method = (arm.method or DEFAULT_METHOD) if arm.family else _names(at, arm)[1]
                defaults = METHODS[method].search
                if key in defaults and defaults[key] is None:
                    return True
    return False


def _role(written: WrittenArm, method: type[Method], mechanism: str | None, first: type[Method]) -> Role:
    if any(each.needs_oracle or each.is_oracle for each in (method, first)):
        return "oracle"
    if mechanism is None or (MECHANISMS.find(mechanism) and MECHANISMS[mechanism].is_baseline):
        return "baseline"
    plain = method is METHODS[DEFAULT_METHOD] and not (written.options or written.training.model_fields_set)
    return "mechanism" if plain else "secondary"
