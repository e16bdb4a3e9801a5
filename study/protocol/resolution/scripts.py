"""Resolves an experiment whose arms are a script, and the hypotheses about it."""

import shlex
from pathlib import Path

from study.errors import expected_one_of
from study.protocol.resolution.arms import MAX_ARMS
from study.protocol.schema import (
    BLOCKS,
    CONSTANT,
    Arm,
    Component,
    Evaluation,
    Experiment,
    Hypothesis,
    Measure,
    Selection,
)
from study.protocol.script import GIVEN, PLACEHOLDER, SCORE, SCRIPT, Reported, Script, WrittenScript
from study.protocol.source import Node
from study.protocol.written import WrittenArm, WrittenExperiment
from study.trainers.script.files import matching

EXPERIMENT_FIELDS = (
    "script",
    "extends",
    "role",
    "replicates",
    "trials",
    "stratified",
    "search",
    "arms",
    "extra_arms",
)
ARM_FIELDS = ("name", "command", "search", "role")
HYPOTHESIS_FIELDS = ("arms", "baseline", "question", "confirmatory", "scope")
ORACLE = "script-oracle"


def resolve_script(name: str, node: Node, folder: Path | None, *, has_margin: bool) -> Experiment:
    _refuse_other_fields(node, EXPERIMENT_FIELDS, "an experiment with a script")
    entry = node.read(WrittenExperiment)
    written = entry.script
    assert written
    shared = sorted({*written.select.names} & {*written.outcome.names})
    if shared and not written.select.oracle:
        raise node.get("script", "select").error(
            f"selection may not read the outcome '{shared[0]}'. Select by a validation score, or declare "
            "oracle selection with `oracle: true`"
        )
    arms = _arms(node, entry)
    _check_files(node.get("script"), written, arms, folder or Path())
    measure = Measure(name=SCORE, higher_is_better=written.outcome.sign > 0, has_constant=False)
    looks = entry.replicates.looks
    return Experiment(
        name=name,
        role=entry.role,
        replicates=looks[-1],
        looks=looks if len(looks) > 1 else [],
        trials=entry.trials,
        stratified=entry.stratified,
        data=Component(name=SCRIPT),
        network=Component(name=SCRIPT),
        training_environments=[SCRIPT],
        unseen_environments=[],
        arms=arms,
        evaluation=Evaluation(
            metrics={SCORE: measure},
            with_mechanisms=False,
            reported=Reported(select=written.select, outcome=written.outcome, results=written.results),
            blocks=BLOCKS,
        ),
        selections=[Selection(strategy=ORACLE if written.select.oracle else SCRIPT, metric=SCORE)],
        script=Script(sources=written.sources, inputs=written.inputs, timeout=written.timeout),
        has_margin=has_margin,
    )


def _refuse_other_fields(node: Node, fields: tuple[str, ...], subject: str) -> None:
    for field in node.written():
        if field not in fields:
            raise node.get(field).error(f"{subject} takes only {', '.join(fields)}")


def _arms(node: Node, entry: WrittenExperiment) -> list[Arm]:
    arms: list[Arm] = []
    names_by_recipe: dict[str, str] = {}
    for field in ("arms", "extra_arms"):
        for index, written in enumerate(getattr(entry, field)):
            at = node.get(field, index)
            arm = _arm(at, written, node, entry)
            if any(other.name.casefold() == arm.name.casefold() for other in arms):
                raise at.error(f"there is already an arm named '{arm.name}'")
            words = [word.replace("{arm}", arm.name) for word in arm.command]
            twin = names_by_recipe.setdefault(repr([words, arm.search]), arm.name)
            if twin != arm.name:
                raise at.error(f"'{arm.name}' would run the same command as '{twin}'; put {{arm}} into it")
            arms.append(arm)
            if len(arms) > MAX_ARMS:
                raise at.error(f"expected at most {MAX_ARMS} arms")
    for name in entry.search:
        if not any(name in arm.search for arm in arms):
            raise node.get("search", name).error(f"no command has {{{name}}}, so no run would get this")
    return arms


def _arm(at: Node, written: WrittenArm, node: Node, entry: WrittenExperiment) -> Arm:
    """It draws only the hyperparameters that its command has."""
    assert entry.script
    _refuse_other_fields(at, ARM_FIELDS, "a script's arm")
    if written.name is None:
        raise at.get("name").error("this field is required")
    line = at.get("command") if written.command else node.get("script", "command")
    try:
        words = shlex.split(written.command or entry.script.command or "")
    except ValueError as error:
        raise line.error(f"cannot be split into words: {str(error).lower()}") from error
    if not words:
        raise line.error(f"the arm '{written.name}' needs a command")
    for word in words:
        if word in ("|", ">", ">>", "<", "&&", "||", ";"):
            raise line.error(f"no shell runs this, so `{word}` would do nothing. Put it into a script")
    used = {name for word in words for name in PLACEHOLDER.findall(word)}
    search = entry.search | written.search
    for name in sorted(used - {*GIVEN, *search}):
        raise line.error(f"nothing fills in {{{name}}}: {expected_one_of(name, [*GIVEN, *search])}")
    for name in written.search.keys() - used:
        raise at.get("search", name).error(f"the command lacks {{{name}}}, so no run would get this")
    for name in search.keys() & set(GIVEN):
        raise at.error(f"girm fills in {{{name}}} itself; give the hyperparameter another name")
    if "seed" not in used:
        raise line.error(
            "expected {seed} in the command, or the replicates would not be paired or repeatable"
        )
    return Arm(
        name=written.name,
        method=SCRIPT,
        trainer=SCRIPT,
        role=written.role or "baseline",
        command=words,
        search={name: space for name, space in search.items() if name in used},
    )


def _check_files(node: Node, written: WrittenScript, arms: list[Arm], folder: Path) -> None:
    registered: set[Path] = set()
    for field in ("sources", "inputs"):
        for index, pattern in enumerate(getattr(written, field)):
            files = matching([pattern], folder)
            if not files:
                raise node.get(field, index).error(f"there is no such file in {folder}")
            registered |= {path.resolve() for path in files.values()}
    for word in (word for arm in arms for word in arm.command if word.endswith((".py", ".sh"))):
        if (folder / word).is_file() and (folder / word).resolve() not in registered:
            raise node.get("sources").error(
                f"a command runs {word}; list it here, so that an edit is noticed"
            )


def about_scripts(hypothesis: Hypothesis, node: Node, experiments: list[Experiment]) -> Hypothesis:
    """If it applies to a script, the hypothesis with that script's selection and outcome."""
    own = [experiment for experiment in experiments if experiment.contenders(hypothesis)]
    if not any(experiment.script for experiment in own):
        return hypothesis
    strategies = {experiment.selections[0].strategy if experiment.script else None for experiment in own}
    if len(strategies) > 1:
        raise node.error(
            f"it applies to {', '.join(experiment.name for experiment in own)}, which do not all select in "
            "one way. Give the arms of each script other names, and a hypothesis of their own"
        )
    if hypothesis.test != "paired" or any(
        each.is_constant(CONSTANT) and CONSTANT in hypothesis.baselines for each in own
    ):
        raise node.error("a script gets a paired test, whose baselines are among its arms")
    _refuse_other_fields(node.without("test"), HYPOTHESIS_FIELDS, "a hypothesis about a script")
    return hypothesis.model_copy(
        update={"strategy": strategies.pop(), "outcome": SCORE, "beat_constant": False}
    )
