"""From a written protocol to a resolved one, checked against the registered components."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from study.data import DATA_SETS
from study.data.resolved import build_data_set
from study.errors import InputError, expected_one_of
from study.protocol import written
from study.protocol.plan import count_runs
from study.protocol.resolution.arms import resolve_arms
from study.protocol.resolution.components import Draft, registered_name, resolve_network
from study.protocol.resolution.hypotheses import resolve_hypotheses
from study.protocol.resolution.requirements import serving
from study.protocol.resolution.scripts import about_scripts, resolve_script
from study.protocol.resolution.stages import check_settings_are_read, resolve_evaluation, resolve_stages
from study.protocol.schema import GROUP, POOLED, Analysis, Component, Defaults, Experiment, Protocol
from study.protocol.source import Node

# Raise these when a change to the code can change a record: the first for the trainer and what is measured
# on every run, the second for what the default stages do after selection.
REVISION = 1
FOLLOWUP_REVISION = 1


@dataclass(frozen=True)
class _Context:
    """What all the experiments of a profile are resolved with."""

    data_folder: Path
    protocol_folder: Path | None
    seed: int
    defaults: Defaults


def load_protocol(path: Path, profile: str, data: Path, defaults: Defaults | None = None) -> Protocol:
    """One profile of a protocol file. Reads no data, except a user's own, whose shape only its files know.

    `defaults` are those of the store that it is meant for, if that exists.
    """
    defaults = defaults or Defaults()
    folder = path.absolute().parent if defaults.paths_beside_protocol else None
    root, document = written.read(path)
    chosen = document.profiles[written.profile_name(path, document, profile)]
    node = root.get("profiles", profile)
    context = _Context(data, folder, chosen.seed, defaults)
    experiments: list[Experiment] = []
    drafts: dict[str, Draft] = {}
    analysis = root.get("analysis").overlaid(node.get("analysis"))
    for name, entry in written.experiments(root, profile):
        made = []
        if entry.get("script").value:
            made.append(resolve_script(name, entry, folder, has_margin="margin_points" in analysis.written()))
        else:
            for experiment, draft in _experiments(name, entry, context):
                made.append(experiment)
                drafts[experiment.name] = draft
        for experiment in made:
            if any(experiment.name == other.name for other in experiments):
                raise entry.error(f"there is already an experiment named '{experiment.name}'")
            experiments.append(experiment.beside(folder))
    runs = sum(map(count_runs, experiments))
    if runs > written.MAX_RUNS:
        raise node.error(f"expected at most {written.MAX_RUNS:,} runs, not {runs:,}")

    listed = root.get("hypotheses").overlaid(node.get("hypotheses"))
    hypotheses = resolve_hypotheses(listed, experiments, defaults)
    hypotheses = [about_scripts(each, listed.get(each.name), experiments) for each in hypotheses]
    experiments = serving(hypotheses, listed, experiments, drafts)
    check_settings_are_read([each for each in experiments if not each.script], drafts, root)
    interpretations = (root if chosen.interpretations is None else node).get("interpretations")
    return Protocol(
        title=document.title,
        profile=profile,
        description=chosen.description,
        seed=chosen.seed,
        interpretations=_interpretations(interpretations, root, experiments, defaults),
        deviations=chosen.deviations,
        analysis=analysis.read(Analysis),
        hypotheses=hypotheses,
        experiments=experiments,
    )


def _interpretations(
    listed: Node, root: Node, experiments: list[Experiment], defaults: Defaults
) -> list[str]:
    """The sentences that concern every data set, or one that these experiments use."""
    used = {experiment.data.name.casefold() for experiment in experiments}
    sentences = []
    for index in listed.written():
        interpretation = listed.get(index).read(written.Interpretation)
        for name in interpretation.data:
            # Another profile's data set may come from a plugin that is not loaded.
            if not DATA_SETS.find(name) and name.casefold() not in _written_data_sets(root):
                line = listed.get(index, "data")
                raise line.error(f"no such data set: {expected_one_of(name, DATA_SETS.names())}")
        concerned = {name.casefold() for name in interpretation.data}
        if not concerned or concerned & used or defaults.all_interpretations:
            sentences.append(interpretation.text)
    return sentences


def _written_data_sets(root: Node) -> Iterator[str]:
    for profile in root.get("profiles").value:
        for _, experiment in written.experiments(root, profile):
            yield str(experiment.get("data", "name").value).casefold()


def _experiments(name: str, node: Node, context: _Context) -> Iterator[tuple[Experiment, Draft]]:
    """The experiments of one entry: one, or one for each variant of its data set."""
    entry = node.read(written.WrittenExperiment)
    if "data" not in node.written():
        raise node.get("data").error("this field is required")
    for field in ("arms", "extra_arms"):
        for index, arm in enumerate(getattr(entry, field)):
            if arm.command:
                raise node.get(field, index, "command").error("only an experiment with a `script` takes this")
    looks = entry.replicates.looks
    for suffix, component in _data_variants(node.get("data"), context.defaults).items():
        data = build_data_set(component, context.protocol_folder)
        with node.get("data").blamed():
            training, unseen = data.environments()
            signature = data.signature(context.data_folder)
            groups = data.groups(context.data_folder)
            if groups and any(each.startswith((GROUP, POOLED)) for each in training + unseen):
                raise InputError(
                    f"records keep the names that begin with {GROUP} or {POOLED}; rename that domain"
                )
        draft = Draft(node, entry, data, signature, groups, context.defaults)
        networks = resolve_network(node.get("network"), draft)
        arms = resolve_arms(draft, networks, context.seed)
        stages = resolve_stages(draft, arms)
        experiment = Experiment(
            name=f"{name}-{suffix}" if suffix else name,
            role=entry.role,
            replicates=looks[-1],
            looks=looks if len(looks) > 1 else [],
            trials=entry.trials,
            stratified=entry.stratified,
            data=component,
            training_environments=training,
            unseen_environments=unseen,
            network=networks.component,
            arms=arms,
            evaluation=resolve_evaluation(draft, arms, stages),
            adaptation=entry.adaptation,
            probes=entry.probes,
            stages=stages.added,
            skip=stages.skipped,
            pool=name if suffix else "",
            revision=REVISION,
            followup_revision=FOLLOWUP_REVISION,
        )
        yield experiment, draft


def _data_variants(node: Node, defaults: Defaults) -> dict[str, Component]:
    """The data set's variants by the suffix of their experiments' names, which is empty if there is one."""
    name = registered_name(node, DATA_SETS)
    kind = DATA_SETS[name]
    options = node.without("name")
    whole = options.read(kind)
    stated = {} if defaults.former_data_defaults else whole.model_dump(include=set(kind.former_defaults))
    with options.blamed():
        variants = whole.variants() or {"": {}}
    components = {}
    for suffix, changes in variants.items():
        # Options left at their defaults are not frozen, so an option added later leaves run ids as they are.
        frozen = options.read(kind, **stated | changes).model_dump(mode="json", exclude_unset=True)
        components[suffix] = Component(name=name, options=frozen, revision=kind.revision)
    return components
