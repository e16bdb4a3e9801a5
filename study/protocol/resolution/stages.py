"""Which stages an experiment runs, and what is measured on each of its runs."""

import re
from collections.abc import Iterable
from dataclasses import dataclass

from study.data.base import Signature
from study.errors import InputError, say
from study.metrics import METRICS
from study.protocol import written
from study.protocol.invariance import ADAPTING_STAGES, MECHANISM_STAGES, STAGE_SETTINGS
from study.protocol.resolution.arms import written_methods
from study.protocol.resolution.components import Draft
from study.protocol.schema import ALWAYS_MEASURED, BLOCKS, Arm, Evaluation, Experiment, Measure
from study.protocol.source import Node
from study.stages import STAGES


@dataclass(frozen=True)
class Stages:
    """An experiment's stages, as they differ from the default ones."""

    with_mechanisms: bool  # the default stages are the paper's; otherwise there are none
    added: dict[str, int]  # name -> revision
    skipped: list[str]


def resolve_stages(draft: Draft, arms: list[Arm]) -> Stages:
    with draft.node.get("stages").blamed():
        named = [STAGES.spell(stage) for stage in draft.entry.stages]
    with draft.node.get("skip").blamed():
        skipped = sorted({STAGES.spell(stage) for stage in draft.entry.skip})
        _check_skipped(skipped, named)
    with_mechanisms = draft.defaults.always_with_mechanisms or any(arm.mechanism for arm in arms)
    if with_mechanisms:
        named = [stage for stage in named if stage not in MECHANISM_STAGES]
    else:
        skipped = []
    for stage in named:
        if stage in ADAPTING_STAGES:
            raise draft.node.get("stages").error(f"the stage {stage} needs an arm with a `mechanism`")
    return Stages(with_mechanisms, {stage: STAGES[stage].revision for stage in named}, skipped)


def _check_skipped(skipped: list[str], named: list[str]) -> None:
    optional = [name for name in MECHANISM_STAGES if name != "penalty"]
    for stage in skipped:
        if stage not in optional:
            raise InputError(
                f"expected any of {', '.join(optional)}. Selection needs the held-out penalties; "
                "`evaluation: {penalties: own}` makes them cheaper"
            )
        if stage in named:
            raise InputError(f"'{stage}' is also among `stages`")


def resolve_evaluation(draft: Draft, arms: list[Arm], stages: Stages) -> Evaluation:
    given = draft.entry.evaluation
    with draft.node.get("evaluation", "metrics").blamed():
        metrics = _further_measures(given.metrics, draft.signature)
    evaluation = Evaluation(
        **given.model_dump(exclude={"metrics", "unseen_rows"}),
        metrics=metrics,
        with_mechanisms=stages.with_mechanisms,
        stages={
            name: revision for name, revision in stages.added.items() if STAGES[name].measures_every_run()
        },
        skip=[name for name in stages.skipped if STAGES[name].measures_every_run()],
        groups=draft.groups,
        blocks=0 if draft.defaults.scope == "seeds" else BLOCKS,
    )
    asked = given.unseen_rows if "unseen_rows" in given.model_fields_set else draft.defaults.unseen_rows
    _, unseen = draft.data.environments()
    if asked != "all" or not unseen or draft.data.has_fixed_split():
        return evaluation
    # Rows that a stage may train on cannot be test rows.
    adapts = any(arm.mechanism for arm in arms) and not set(ADAPTING_STAGES) <= set(stages.skipped)
    kept = draft.entry.adaptation.samples if adapts or _has_plugin(stages.added) else 0
    return evaluation.model_copy(update={"unseen_rows": "all", "adaptation_rows": kept})


def _has_plugin(stages: Iterable[str]) -> bool:
    return not all(map(STAGES.is_built_in, stages))


def _further_measures(names: Iterable[str], signature: Signature) -> dict[str, Measure]:
    """The metrics that the protocol asks for, beyond accuracy and risk."""
    spelled = map(METRICS.spell, names)
    return {name: measure_of(name, signature) for name in spelled if name not in ALWAYS_MEASURED}


def measure_of(name: str, signature: Signature) -> Measure:
    kind = METRICS[name]
    if kind.needs_classes and signature.targets:
        raise InputError(f"the metric {name} needs classes, and this data set is a regression; use risk")
    return Measure(name=name, higher_is_better=bool(kind.higher_is_better), revision=kind.revision)


def check_settings_are_read(experiments: list[Experiment], drafts: dict[str, Draft], root: Node) -> None:
    """Refuses a stage's setting in a profile's entry for an experiment that lacks the stage.

    An inherited setting is meant for whichever experiments have the stage. It gets a note if none has.
    """
    for path, readers in STAGE_SETTINGS.items():
        advice = f"add `stages: [{readers[0]}]`" if len(readers) == 1 else "add an arm with a `mechanism`"
        problem = f"this is for the stage {readers[0]}, which does not run. Remove it, or {advice}."
        lacking = [each for each in experiments if _ignores(each, path)]
        lines = [drafts[each.name].node.get(*path) for each in lacking if not each.is_default(*path)]
        for line in lines:
            if re.match(r"profiles\..+\.experiments\.", line.place.field):
                raise line.error(problem)
        if lines and len(lacking) == len(experiments) and not _any_profile_has(root, readers):
            say(str(lines[0].error(problem)))


def _ignores(experiment: Experiment, path: tuple[str, ...]) -> bool:
    if path == ("adaptation",) and _has_plugin(experiment.stages):
        return False  # `adaptation.samples` rows are kept for a plugin's stage
    return path in experiment.unread_settings()


def _any_profile_has(root: Node, stages: tuple[str, ...]) -> bool:
    """Whether an experiment of any profile names one of these stages, or has them by a mechanism."""
    for profile in root.get("profiles").value:
        for _, node in written.experiments(root, profile):
            if any(name.casefold() in stages for name in node.get("stages").plain()):
                return True
            if any(method.needs_mechanism for method in written_methods(node)):
                return True
    return False
