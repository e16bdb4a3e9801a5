"""From a written protocol to a resolved one, checked against the registered components."""

from collections.abc import Iterator
from functools import cache, partial
from itertools import product
from pathlib import Path
from typing import Any, TypeVar

from study.data import DATA_SETS
from study.data.base import DataSet, Signature
from study.data.resolved import build_data_set, data_set
from study.errors import InputError
from study.networks import NETWORKS
from study.networks.base import Network
from study.protocol import written
from study.protocol.plan import count_runs
from study.protocol.resolution.arms import resolve_arms
from study.protocol.resolution.hypotheses import measures, resolve_hypotheses
from study.protocol.schema import (
    BLOCKS,
    GROUP,
    MECHANISM_STAGES,
    POOLED,
    Analysis,
    Component,
    Defaults,
    Evaluation,
    Experiment,
    Protocol,
)
from study.protocol.settings import Range
from study.protocol.source import Node
from study.registry import Registry
from study.stages import STAGES

# Raise these when a change to the code can change a record: the first for the trainer and what is measured
# on every run, the second for what the default stages do after selection.
REVISION = 1
FOLLOWUP_REVISION = 1

ADAPTING_STAGES = ("sda", "joint", "readaptation")
T = TypeVar("T")


def load_protocol(path: Path, profile: str, data: Path, defaults: Defaults | None = None) -> Protocol:
    """One profile of a protocol file. Reads no data, except a user's own, whose shape only its files know.

    `defaults` are those of the store that it is meant for, if that exists.
    """
    defaults = defaults or Defaults()
    folder = path.absolute().parent if defaults.paths_beside_protocol else None
    root, document = written.read(path)
    chosen = document.profiles[written.profile_name(path, document, profile)]
    node = root.get("profiles", profile)
    experiments: list[Experiment] = []
    for name, entry in written.experiments(root, profile):
        for experiment in _experiments(name, entry, data, folder, chosen.seed, defaults):
            if any(experiment.name == other.name for other in experiments):
                raise entry.error(f"there is already an experiment named '{experiment.name}'")
            experiments.append(experiment.beside(folder))
    if (runs := sum(map(count_runs, experiments))) > written.MAX_RUNS:
        raise node.error(f"expected at most {written.MAX_RUNS:,} runs, not {runs:,}")
    listed = root.get("hypotheses").overlaid(node.get("hypotheses"))
    signatures = cache(lambda name: next(data_set(e).signature(data) for e in experiments if e.name == name))
    hypotheses, served = resolve_hypotheses(listed.value, experiments, signatures, defaults)
    return Protocol(
        title=document.title,
        profile=profile,
        description=chosen.description,
        seed=chosen.seed,
        interpretations=document.interpretations
        if chosen.interpretations is None
        else chosen.interpretations,
        deviations=chosen.deviations,
        analysis=root.get("analysis").overlaid(node.get("analysis")).read(Analysis),
        hypotheses=hypotheses,
        experiments=served,
    )


def _component(node: Node, registry: Registry[T], usual: str | None = None) -> tuple[str, type[T], Node]:
    name = node.get("name") if "name" in node.written() else Node(usual, node.get("name").place)
    if not isinstance(name.value, str):
        raise name.error(f"expected the name of a {registry.kind}: {', '.join(registry.names())}")
    with name.blamed():
        return registry.spell(name.value), registry[name.value], node.without("name")


def _experiments(
    name: str, node: Node, root: Path, folder: Path | None, seed: int, defaults: Defaults
) -> Iterator[Experiment]:
    entry = node.read(written.WrittenExperiment)
    data_name, kind, options = _component(node.get("data"), DATA_SETS)
    whole = options.read(kind)
    stated = {} if defaults.former_data_defaults else whole.model_dump(include=set(kind.former_defaults))
    with options.blamed():
        variants = whole.variants()
    with node.get("stages").blamed():
        named_stages = [STAGES.spell(stage) for stage in entry.stages]
    with node.get("skip").blamed():
        skipped = _skipped(entry)
    samples = entry.evaluation.model_dump(exclude={"metrics", "unseen_rows"})
    unseen_rows = entry.evaluation.model_dump(exclude_unset=True).get("unseen_rows", defaults.unseen_rows)
    looks = entry.replicates.looks
    for suffix, changes in (variants or {"": {}}).items():
        # Options left at their defaults are not frozen, so an option added later leaves run ids as they are.
        frozen = options.read(kind, **stated | changes).model_dump(mode="json", exclude_unset=True)
        component = Component(name=data_name, options=frozen, revision=kind.revision)
        data = build_data_set(component, folder)
        with options.blamed():
            training, unseen = data.environments()
            signature, groups = data.signature(root), data.groups(root)
            if groups and any(n.startswith((GROUP, POOLED)) for n in training + unseen):
                raise InputError(
                    f"records keep the names that begin with {GROUP} or {POOLED}; rename that domain"
                )
        with node.get("evaluation", "metrics").blamed():
            metrics = measures(entry.evaluation.metrics, signature)
        network, examples = _network(node.get("network"), data, signature)
        resolve_network = partial(_network, data=data, signature=signature)
        arms = resolve_arms(
            node, entry, data, examples, groups, resolve_network, seed, defaults.shared_search
        )
        with_mechanisms = defaults.always_with_mechanisms or any(arm.mechanism for arm in arms)
        implied = MECHANISM_STAGES if with_mechanisms else ()
        stages = {stage: STAGES[stage].revision for stage in named_stages if stage not in implied}
        skip = [stage for stage in skipped if stage in implied]
        evaluation = Evaluation(
            **samples,
            metrics=metrics,
            with_mechanisms=with_mechanisms,
            stages={stage: stages[stage] for stage in stages if STAGES[stage].measures_every_run()},
            skip=[stage for stage in skip if STAGES[stage].measures_every_run()],
            groups=groups,
            blocks=0 if defaults.scope == "seeds" else BLOCKS,
        )
        if unseen and unseen_rows == "all" and not data.has_fixed_split():
            adapts = any(arm.mechanism for arm in arms) and not {*ADAPTING_STAGES} <= {*skip}
            kept = entry.adaptation.samples if adapts or stages else 0
            evaluation = evaluation.model_copy(update={"unseen_rows": "all", "adaptation_rows": kept})
        yield Experiment(
            name=f"{name}-{suffix}" if suffix else name,
            role=entry.role,
            replicates=looks[-1],
            looks=looks if len(looks) > 1 else [],
            trials=entry.trials,
            stratified=entry.stratified,
            data=component,
            training_environments=training,
            unseen_environments=unseen,
            network=network,
            arms=arms,
            evaluation=evaluation,
            adaptation=entry.adaptation,
            probes=entry.probes,
            stages=stages,
            skip=skip,
            pool=name if suffix else "",
            revision=REVISION,
            followup_revision=FOLLOWUP_REVISION,
        )


def _skipped(entry: written.WrittenExperiment) -> list[str]:
    skip, listed = ({STAGES.spell(name) for name in names} for names in (entry.skip, entry.stages))
    optional = [name for name in MECHANISM_STAGES if name != "penalty"]
    if skip - {*optional}:
        raise InputError(
            f"expected any of {', '.join(optional)}. Selection needs the held-out penalties; "
            "`evaluation: {penalties: own}` makes them cheaper"
        )
    if skip & listed:
        raise InputError(f"'{min(skip & listed)}' is also among `stages`")
    return sorted(skip)


def _network(node: Node, data: DataSet, signature: Signature) -> tuple[Component, list[Network]]:
    """The component, and a network for each corner of its search space."""
    name, kind, options = _component(node, NETWORKS, "mlp")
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
    with node.blamed():
        located = [each.model_copy(update=implied).beside(data.protocol_folder) for each in architectures]
        examples = [each.build(signature) for each in located]
    revision = kind.revision + max(each.revision for each in examples)
    return Component(name=name, options=fixed | implied, search=search, revision=revision), examples
