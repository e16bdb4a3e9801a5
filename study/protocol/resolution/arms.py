"""An experiment's arms: their names, methods and mechanisms, and what may not go together."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from study import plugins
from study.errors import InputError, expected_one_of
from study.invariance.mechanisms import MECHANISMS, families, mechanism_names
from study.invariance.mechanisms.adapter import Adapter, spell
from study.methods import METHODS
from study.methods.base import Method
from study.methods.resolved import arm_revision, method_of
from study.networks.base import Network
from study.protocol.invariance import DEFAULT_METHOD
from study.protocol.resolution.components import Draft, Networks, resolve_network
from study.protocol.resolution.search import COMMON, SCHEDULE, check_search, overrides_method, resolve_search
from study.protocol.resolution.training import resolve_training
from study.protocol.schema import ERM, FULL, NETWORK, STACKED, Arm, Component, Role, Training
from study.protocol.source import Node
from study.protocol.streams import digest
from study.protocol.written import WrittenArm, experiments, read
from study.registry import PLUGIN_HINT
from study.trainers import TRAINERS

MAX_ARMS = 500
"""Arms in an experiment."""


def resolve_arms(draft: Draft, networks: Networks, seed: int) -> list[Arm]:
    node = draft.node
    entry = draft.entry
    known = set(COMMON).union(*(METHODS[method].search for method in METHODS.names()))
    check_search(node.get("search"), entry.search, known)
    if len(entry.arms + entry.extra_arms) > MAX_ARMS:
        raise node.get("arms").error(f"expected at most {MAX_ARMS} arms")
    arms: list[Arm] = []
    trained: dict[object, str] = {}  # the name of the first arm that trains in each way
    keeps_own_range: dict[str, Arm] = {}  # by hyperparameter, the first arm that keeps its method's range
    for at in _listed(node):
        written = at.read(WrittenArm)
        own = networks if written.network is None else resolve_network(at.get("network"), draft)
        members = families.arms(at, written, own.corners, seed) if written.family else [written]
        if len(arms) + len(members) > MAX_ARMS:
            raise at.error(f"expected at most {MAX_ARMS} arms")
        for member in members:
            arm = _arm(at, _named(at, member), draft)
            if written.family:
                arm = arm.model_copy(update={"family": written.name})
            if written.network is not None:
                arm = _with_network(arm, own.component)
            _check_name(at, arm, arms)
            _check_networks(at, arm, own.corners, draft)
            _check_distinct(at, arm, own.corners, trained)
            for key in SCHEDULE:
                inherits = key in arm.search and key in entry.search and key not in written.search
                if draft.defaults.shared_search and inherits and arm.search[key] != entry.search[key]:
                    keeps_own_range.setdefault(key, arm)
            arms.append(arm)
    for key, arm in keeps_own_range.items():
        _check_range_is_needed(node, key, arm)
    return arms


def _listed(experiment: Node) -> Iterator[Node]:
    for field in ("arms", "extra_arms"):
        for index in experiment.get(field).written():
            yield experiment.get(field, index)


def _named(at: Node, written: WrittenArm) -> WrittenArm:
    """The arm with its name and its method filled in, and with the registered spellings."""
    name = written.name
    method = written.method
    mechanism = written.mechanism
    if not (method or mechanism):
        if name is None:
            raise at.error("expected a `method` or a `mechanism`")
        head = mechanism_names(name)[0]
        if METHODS.find(name):
            method = name
        elif MECHANISMS.find(head):
            mechanism = name
        else:
            known = METHODS.names() + MECHANISMS.names()
            raise at.error(f"unknown arm '{name}' {PLUGIN_HINT}: {expected_one_of(head, known)}")
        name = None
    with at.blamed():
        method = METHODS.spell(method or DEFAULT_METHOD)
        mechanism = mechanism and spell(mechanism)
    if not name and mechanism:
        name = mechanism if method == DEFAULT_METHOD else f"{method} {mechanism}"
    return written.model_copy(update={"name": name or method, "method": method, "mechanism": mechanism})


def _arm(at: Node, written: WrittenArm, draft: Draft) -> Arm:
    assert written.name and written.method
    method = METHODS[written.method]
    if method.needs_mechanism and not written.mechanism:
        raise at.error(f"the method {written.method} needs a `mechanism`")
    if written.mechanism and not method.needs_mechanism:
        raise at.error(f"the method {written.method} takes no `mechanism`")
    if method.needs_oracle and not draft.data.has_oracle:
        raise at.error("this data set has no oracle, because its spurious feature is not known")
    by_groups = _trains_on_groups(at, written, draft)
    for section, field in (("search", "batch_size"), ("training", "precision"), ("training", "batches")):
        if field in at.get(section).value:
            raise at.get(section, field).error("all arms share this; set it for the experiment")
    check_search(at.get("search"), written.search, {*COMMON, *method.search})
    if method.trainer != STACKED and at.get("training").value:
        raise at.get("training").error(
            f"the method {written.method} has its own trainer, which reads none of this"
        )
    with at.blamed():
        trainer = TRAINERS.spell(method.trainer)

    search = resolve_search(at, written, written.method, draft)
    if method.has_steps and min(map(int, search["steps"].outcomes())) < draft.entry.evaluation.checkpoints:
        line = draft.node.get("evaluation", "checkpoints")
        raise line.error(f"expected at most the steps of the arm '{written.name}'")
    own_range = (
        method.search.get("penalty_weight") is not None
        and "penalty_weight" not in written.search
        and not overrides_method("penalty_weight", method, draft)
    )
    training = resolve_training(draft.node.get("training"), at.get("training"), method, own_range=own_range)
    if METHODS[training.warmup_method].needs_oracle and not draft.data.has_oracle:
        raise at.error(
            "this data set has no oracle to warm up with, because its spurious feature is not known"
        )
    sizes = search["batch_size"].outcomes()
    if training.estimator == "halves" and any(size != FULL and int(size) % 2 for size in sizes):
        line = draft.node.get("search", "batch_size")
        raise line.error("expected even numbers under the estimator `halves`")
    return Arm(
        name=written.name,
        method=written.method,
        role=written.role or _usual_role(written, training),
        mechanism=written.mechanism,
        options=at.get("options").read(method.Options).model_dump(mode="json", exclude_defaults=True),
        search=search,
        training=training,
        trainer=trainer,
        by_groups=by_groups,
        revision=arm_revision(written.method, written.mechanism, draft.signature),
    )


def _trains_on_groups(at: Node, written: WrittenArm, draft: Draft) -> bool:
    assert written.method
    method = METHODS[written.method]
    by_groups = written.by_groups
    if by_groups is None:
        by_groups = bool(draft.groups) and method.prefers_groups
    if by_groups and not draft.groups:
        raise at.get("by_groups").error("this data set has no groups; give it `group_columns`")
    if by_groups and (method.per_environment or method.needs_oracle):
        raise at.get("by_groups").error(f"the method {written.method} cannot train on groups")
    if len(draft.groups if by_groups else draft.training_environments) < method.min_environments:
        raise at.error(f"the method {written.method} needs {method.min_environments} training environments")
    return by_groups


def _usual_role(written: WrittenArm, training: Training) -> Role:
    assert written.method
    methods = (METHODS[written.method], METHODS[training.warmup_method])
    if any(method.needs_oracle or method.is_oracle for method in methods):
        return "oracle"
    mechanism = written.mechanism
    if mechanism is None or (MECHANISMS.find(mechanism) and MECHANISMS[mechanism].is_baseline):
        return "baseline"
    plain = written.method == DEFAULT_METHOD and not (written.options or written.training.model_fields_set)
    return "mechanism" if plain else "secondary"


def _with_network(arm: Arm, network: Component) -> Arm:
    """The network's ranges join the arm's own, so that its trials draw them."""
    ranges = {NETWORK + name: space for name, space in network.search.items()}
    fixed = network.model_copy(update={"search": {}})
    return arm.model_copy(update={"network": fixed, "search": arm.search | ranges})


def _check_name(at: Node, arm: Arm, earlier: list[Arm]) -> None:
    if any(arm.name in (other.name, other.family) or other.name == arm.family for other in earlier):
        raise at.error(f"there is already an arm named '{arm.family or arm.name}'; give this one a `name`")
    if arm.name == ERM and arm.method != ERM:
        raise at.error(f"the name '{ERM}' is kept for that method; give this arm another `name`")


def _check_networks(at: Node, arm: Arm, networks: list[Network], draft: Draft) -> None:
    """Refuses an arm that can be seen, without any data, not to train these networks."""
    for network in networks:
        for method in (arm.method, arm.training.warmup_method):
            if reason := METHODS[method].refusal(network):
                raise at.error(f"the method {method} {reason}")
    if arm.trainer == STACKED:
        return
    drawn = {name: space.draw(0.5) for name, space in arm.search.items()}
    if "weight_decay" in drawn and not drawn["weight_decay"]:  # a decay of 0 need not be read; any other must
        drawn["weight_decay"] = max(map(float, arm.search["weight_decay"].outcomes()))
    environments = draft.groups if arm.by_groups else draft.training_environments
    try:
        TRAINERS[arm.trainer].check(method_of(arm, networks[0], [1] * len(environments)), drawn)
    except Exception as error:  # it is the user's code
        if not re.search("CUDA|NVIDIA", str(error)):  # a cluster's login node has no GPU
            raise at.error(f"the arm '{arm.name}': {plugins.explain(error)}") from error


def _check_distinct(at: Node, arm: Arm, networks: list[Network], trained: dict[object, str]) -> None:
    """Refuses an arm whose mechanism is an earlier arm's under another name. Adds this arm to `trained`."""
    if not arm.mechanism:
        return
    recipe = digest({k: v for k, v in arm.identity().items() if k not in ("name", "role", "mechanism")})
    for corner, network in enumerate(networks):
        with at.blamed():
            identity = (corner, recipe, Adapter(arm.mechanism, network).identity())
        first = trained.setdefault(identity, arm.name)
        if first != arm.name:
            raise at.error(f"'{arm.name}' coincides with '{first}' on this architecture; keep one")


def _check_range_is_needed(experiment: Node, key: str, arm: Arm) -> None:
    """The arm keeps its method's range. If no other method needs the experiment's, it was meant for this one.

    The arm is not simply given that range, because adding G-IRM to the arms would then change its runs.
    """
    if _needs(experiment, key):
        return
    line = experiment.get("search", key)
    # Other experiments and profiles may inherit the same line.
    root, document = read(Path(line.place.file))
    others = [root.get("defaults")]
    for profile in document.profiles:
        others += [node for _, node in experiments(root, profile)]
    if any(other.get("search", key).place == line.place and _needs(other, key) for other in others):
        return
    raise line.error(
        f"no arm would draw from this range, because the method {arm.method} has its own, "
        f"{json.dumps(arm.search[key].model_dump())}. Put the one that you mean in the `search` of the arm "
        f"'{arm.name}', as in {{method: {arm.method}, search: {{{key}: {json.dumps(line.plain())}}}}}"
    )


def _needs(experiment: Node, key: str) -> bool:
    """Whether one of its arms has a method that leaves this hyperparameter to the experiment."""
    return any(key in method.search and method.search[key] is None for method in written_methods(experiment))


def written_methods(experiment: Node) -> list[type[Method]]:
    """The methods of an unresolved experiment's arms, as far as they are loaded."""
    methods = []
    for at in _listed(experiment):
        with suppress(InputError):  # another profile's plugin need not be loaded
            arm = at.read(WrittenArm)
            if not arm.family:
                arm = _named(at, arm)
            methods.append(METHODS[arm.method or DEFAULT_METHOD])
    return methods
