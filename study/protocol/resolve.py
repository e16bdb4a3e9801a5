"""From a written protocol to a resolved one, checked against the registered components."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import product
from pathlib import Path
from typing import Any, TypeVar

from study.data.base import DataSet, Signature
from study.errors import InputError, expected_one_of
from study.invariance.mechanisms.adapter import spell
from study.networks.base import Architecture, Network
from study.plan import count_runs
from study.protocol import written
from study.protocol.arms import resolve_arms
from study.protocol.schema import Analysis, Component, Experiment, Hypothesis, Protocol
from study.protocol.settings import Range, Value
from study.protocol.source import Node
from study.registry import DATA_SETS, METHODS, NETWORKS, Registry

# Raise these when a change to the code can change a record: the first for the trainer and what is measured
# on every run, the second for adaptation and probing.
REVISION = 1
FOLLOWUP_REVISION = 1

T = TypeVar("T")


def load_protocol(path: Path, profile: str, data: Path) -> Protocol:
    """One profile of a protocol file. Reads no data, except a user's own, whose shape only its files know."""
    root, document = written.read(path)
    chosen = document.profiles[written.profile_name(path, document, profile)]
    node = root.get("profiles", profile)
    experiments: list[Experiment] = []
    for name, entry in written.experiments(root, profile):
        for experiment in _experiments(name, entry, data):
            if any(experiment.name == other.name for other in experiments):
                raise entry.error(f"there is already an experiment named '{experiment.name}'")
            experiments.append(experiment)
    if (runs := sum(map(count_runs, experiments))) > written.MAX_RUNS:
        raise node.error(f"expected at most {written.MAX_RUNS:,} runs, not {runs:,}")
    listed = root.get("hypotheses").overlaid(node.get("hypotheses"))
    hypotheses = [_hypothesis(name, entry, experiments) for name, entry in listed.value.items()]
    for i, experiment in enumerate(experiments):
        if any(one.outcome == "risk" and experiment.contenders(one) for one in hypotheses):
            experiments[i] = experiment.model_copy(update={"zero_risk": _zero_risk(experiment, data)})
    return Protocol(
        title=document.title,
        profile=profile,
        description=chosen.description,
        seed=chosen.seed,
        interpretations=document.interpretations,
        deviations=chosen.deviations,
        analysis=root.get("analysis").overlaid(node.get("analysis")).read(Analysis),
        hypotheses=hypotheses,
        experiments=experiments,
    )


def data_set(experiment: Experiment) -> DataSet:
    return DATA_SETS[experiment.data.name].model_validate(experiment.data.options)


def architecture(experiment: Experiment, hyperparameters: dict[str, Value]) -> Architecture:
    network = experiment.network
    return NETWORKS[network.name].model_validate(
        network.options | {k: hyperparameters[k] for k in network.search}
    )


def _zero_risk(experiment: Experiment, data: Path) -> float:
    signature = data_set(experiment).signature(data)
    return 1.0 if signature.targets else round(math.log(signature.classes), 12)


@contextmanager
def _blamed_on(node: Node) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise node.error(str(error)) from error


def _component(node: Node, registry: Registry[T]) -> tuple[str, type[T], Node]:
    name = node.get("name")
    if not isinstance(name.value, str):
        raise name.error(f"expected the name of a {registry.kind}: {', '.join(registry.names())}")
    with _blamed_on(name):
        return registry.find(name.value) or "", registry[name.value], node.without("name")


def _experiments(name: str, node: Node, root: Path) -> Iterator[Experiment]:
    entry = node.read(written.WrittenExperiment)
    data_name, kind, options = _component(node.get("data"), DATA_SETS)
    whole = options.read(kind)
    with _blamed_on(options):
        variants = whole.variants()
    for suffix, changes in (variants or {"": {}}).items():
        data = options.read(kind, **changes)
        with _blamed_on(options):
            training, unseen = data.environments()
            signature = data.signature(root)
        network, examples = _network(node.get("network"), data, signature)
        yield Experiment(
            name=f"{name}-{suffix}" if suffix else name,
            role=entry.role,
            replicates=entry.replicates,
            trials=entry.trials,
            # Only the written options are frozen, so an option added later leaves run ids as they are.
            data=Component(
                name=data_name,
                options=data.model_dump(mode="json", exclude_unset=True),
                revision=kind.revision,
            ),
            training_environments=training,
            unseen_environments=unseen,
            network=network,
            arms=resolve_arms(node, entry, data, examples),
            evaluation=entry.evaluation,
            adaptation=entry.adaptation,
            probes=entry.probes,
            revision=REVISION,
            followup_revision=FOLLOWUP_REVISION,
        )


def _network(node: Node, data: DataSet, signature: Signature) -> tuple[Component, list[Network]]:
    """The component, and a network for each corner of its search space."""
    name, kind, options = _component(node, NETWORKS)
    search = {key: item.read(Range) for key, item in options.value.items() if Range.is_written(item.value)}
    first = {key: space.outcomes()[0] for key, space in search.items()}
    fixed = options.read(kind, **first).model_dump(mode="json", exclude_unset=True, exclude=set(search))
    corners: list[list[Any]] = []
    for key, space in search.items():
        values: list[Any] = [getattr(options.read(kind, **first | {key: v}), key) for v in space.outcomes()]
        corners.append(values if isinstance(values[0], str) else sorted({min(values), max(values)}))
    architectures = [
        options.read(kind, **dict(zip(search, corner, strict=True))) for corner in product(*corners)
    ]
    implied = {k: v for k, v in architectures[0].implied(data).items() if k not in options.value}
    for key, value in implied.items():
        if any(each.implied(data)[key] != value for each in architectures):
            raise node.error(f"`{key}` would differ between trials; set it, or write two experiments")
    with _blamed_on(node):
        examples = [each.model_copy(update=implied).build(signature) for each in architectures]
    return Component(name=name, options=fixed | implied, search=search, revision=kind.revision), examples


def _hypothesis(name: str, node: Node, experiments: list[Experiment]) -> Hypothesis:
    hypothesis = node.read(Hypothesis, name=name)
    arms = {arm.name.casefold(): arm for experiment in experiments for arm in experiment.arms}

    def arm_name(given: str, at: Node) -> str:
        if given.casefold() in arms:
            return arms[given.casefold()].name
        try:  # an arm that this profile lacks is no error: the hypothesis then does not apply
            return METHODS.find(given) or spell(given)
        except InputError:
            raise at.error(
                f"no such arm: {expected_one_of(given, (arm.name for arm in arms.values()))}"
            ) from None

    if (hypothesis.baseline is None) == (hypothesis.test == "paired"):
        raise node.get("baseline").error(
            "a paired test needs a baseline arm, and a concordance test takes none"
        )
    if hypothesis.outcome == "risk" and hypothesis.test != "paired":
        raise node.get("outcome").error("only a paired test can be about risk")
    baseline = hypothesis.baseline and arm_name(hypothesis.baseline, node.get("baseline"))
    listed = [arm_name(arm, node.get("arms", i)) for i, arm in enumerate(hypothesis.arms or [])]
    if baseline in listed or len(set(listed)) < len(listed):
        raise node.get("arms").error("expected each arm once, and not the baseline")
    if hypothesis.test == "concordance" and any(
        arm.name in listed and not arm.mechanism for arm in arms.values()
    ):
        raise node.get("arms").error("a concordance test expects arms that have a mechanism")
    return hypothesis.model_copy(update={"baseline": baseline, "arms": hypothesis.arms and listed})
