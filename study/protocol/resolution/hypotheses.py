"""Written hypotheses: checked against what they name, and turned into what the experiments must record."""

import math
from collections.abc import Callable, Iterable

from study.data.base import Signature
from study.errors import InputError, expected_one_of
from study.invariance.mechanisms.adapter import spell
from study.methods import METHODS
from study.metrics import METRICS
from study.protocol.schema import (
    ALWAYS_MEASURED,
    BLOCKS,
    CONSTANT,
    ERM,
    GENERAL_STRATEGIES,
    MECHANISM_STRATEGIES,
    Analysis,
    Arm,
    Defaults,
    Experiment,
    Hypothesis,
    Measure,
    Outcome,
    Selection,
)
from study.protocol.source import Node
from study.protocol.written import WrittenHypothesis
from study.selection import STRATEGIES
from study.stages import STAGES


def resolve_hypotheses(
    nodes: dict[str, Node],
    experiments: list[Experiment],
    signature: Callable[[str], Signature],
    defaults: Defaults,
) -> tuple[list[Hypothesis], list[Experiment]]:
    """Also the experiments, with what the hypotheses about them need. `signature` takes one's name."""
    arms = {arm.name.casefold(): arm for experiment in experiments for arm in experiment.arms}
    hypotheses = [_hypothesis(name, node, arms, defaults) for name, node in nodes.items()]
    served = []
    for experiment in experiments:
        own = [hypothesis for hypothesis in hypotheses if experiment.contenders(hypothesis)]
        pool = experiment.pool if any(hypothesis.pool for hypothesis in own) else ""
        for hypothesis in own:
            experiment = _serving(hypothesis, nodes[hypothesis.name], experiment, signature, defaults)
            held_out = sum(bool(pool) and other.pool == pool for other in experiments)
            if hypothesis.scope == "domains" and held_out < 2:
                line = nodes[hypothesis.name].get("scope")
                raise line.error(
                    f"`domains` takes the held-out domains as the sample, and '{experiment.name}' is not "
                    "one of several; give its data `test: each`"
                )
        served.append(experiment.model_copy(update={"pool": pool}))
    return hypotheses, served


def measures(names: Iterable[str], signature: Signature) -> dict[str, Measure]:
    """Of those that a run does not record anyway."""
    return {n: _measure(n, signature) for n in map(METRICS.spell, names) if n not in ALWAYS_MEASURED}


def _measure(name: str, signature: Signature) -> Measure:
    kind = METRICS[name]
    if kind.needs_classes and signature.targets:
        raise InputError(f"the metric {name} needs classes, and this data set is a regression; use risk")
    return Measure(name=name, higher_is_better=bool(kind.higher_is_better), revision=kind.revision)


def _is_basic(hypothesis: Hypothesis, defaults: Defaults) -> bool:
    """See `Defaults.uniform_hypotheses`."""
    return (
        not defaults.uniform_hypotheses
        and hypothesis.scope == "seeds"
        and hypothesis.strategy in GENERAL_STRATEGIES + MECHANISM_STRATEGIES
        and hypothesis.target in [Outcome(metric=name) for name in ALWAYS_MEASURED]
        and not (hypothesis.pool or hypothesis.baselines[1:] or hypothesis.baseline == CONSTANT)
    )


def _hypothesis(name: str, node: Node, arms: dict[str, Arm], defaults: Defaults) -> Hypothesis:
    written = node.read(WrittenHypothesis)

    def names(field: str, *others: str) -> list[str]:
        known, found = {other: other for other in others} | {key: arm.name for key, arm in arms.items()}, []
        for i, given in enumerate(getattr(written, field) or []):
            if drawn := [
                arm.name for arm in arms.values() if given and arm.family.casefold() == given.casefold()
            ]:
                found += drawn
                continue
            try:  # an arm that this profile lacks is no error: the hypothesis then does not apply
                found.append(known.get(given.casefold()) or METHODS.find(given) or spell(given))
            except InputError:
                at = node.get(field, i) if i in node.get(field).written() else node.get(field)
                raise at.error(f"no such arm: {expected_one_of(given, known.values())}") from None
        return found

    with node.get("strategy").blamed():
        strategy = STRATEGIES.spell(written.strategy)
    with node.get("outcome").blamed():
        metric = METRICS.spell(written.outcome.metric)
    baselines, listed = names("baseline", CONSTANT), names("arms")
    if bool(baselines) != (written.test == "paired"):
        raise node.get("baseline").error("a paired test needs a baseline, and no other test takes one")
    if len(set(baselines)) < len(baselines):
        raise node.get("baseline").error("expected each baseline once")
    if len({*listed, *baselines}) < len(listed + baselines):
        raise node.get("arms").error("expected each arm once, and not the baseline")
    usual_scope = defaults.scope if written.test == "paired" else "seeds"
    scope = written.scope if "scope" in node.written() else usual_scope
    if written.test != "paired" and scope != "seeds":
        raise node.get("scope").error("only a paired test takes this")
    if scope == "domains" and not written.pool:
        raise node.get("scope").error("`domains` needs `pool: splits`")
    hypothesis = Hypothesis(
        **written.model_dump(include={"test", "question", "confirmatory", "pool", "beat_constant"}),
        scope=scope,
        **written.outcome.model_dump(exclude={"metric"}),
        name=name,
        strategy=strategy,
        baseline=baselines if baselines[1:] else next(iter(baselines), None),
        arms=written.arms and listed,
        outcome=metric,
    )
    if hypothesis.test != "paired":
        if hypothesis.test == "concordance" and (hypothesis.target != Outcome() or hypothesis.pool):
            at = node.get("pool" if hypothesis.pool else "outcome")
            raise at.error("only a paired test or a correlation test takes this")
        if any(arm.name in listed and not arm.mechanism for arm in arms.values()):
            raise node.get("arms").error(f"a {hypothesis.test} test expects arms that have a mechanism")
    elif written.arms is None and not (
        _is_basic(hypothesis, defaults) or any(a.role == "mechanism" for a in arms.values())
    ):
        others = [arm for arm in arms.values() if arm.name not in baselines and arm.role != "oracle"]
        own = [arm for arm in others if not METHODS.is_built_in(arm.method)]
        return hypothesis.model_copy(update={"arms": [arm.name for arm in own or others]})
    return hypothesis


def _serving(
    hypothesis: Hypothesis,
    node: Node,
    experiment: Experiment,
    signature: Callable[[str], Signature],
    defaults: Defaults,
) -> Experiment:
    """The experiment, with what this hypothesis needs to have trained, measured and selected."""
    rule, metric = STRATEGIES[hypothesis.strategy](Analysis()), hypothesis.outcome
    evaluation, where = experiment.evaluation, f"the experiment '{experiment.name}'"
    changes: dict[str, object] = {}
    if reason := rule.refusal(experiment):
        raise node.get("strategy").error(f"{hypothesis.strategy} {reason}, and {where} has not")
    if hypothesis.test != "paired" and not experiment.erm:
        raise node.error(f"a {hypothesis.test} test adapts the arm '{ERM}'; add it to {where}")
    if hypothesis.test == "correlation":
        first: dict[str | None, str] = {}
        for arm in experiment.tested(hypothesis):
            if (twin := first.setdefault(arm.mechanism, arm.name)) != arm.name:
                raise node.get("arms").error(
                    f"a correlation test takes each mechanism once; '{twin}' and '{arm.name}' share one"
                )
    if hypothesis.test != "paired" and "sda" not in experiment.stage_names:
        raise node.error(f"a {hypothesis.test} test needs the stage sda, which {where} skips")
    if not {"unseen": experiment.unseen_environments, "groups": evaluation.groups}.get(hypothesis.over, True):
        lacking = (
            "groups; give its data `group_columns`" if hypothesis.over == "groups" else "unseen environment"
        )
        raise node.get("outcome", "over").error(f"{where} has no {lacking}")
    if metric == "risk":
        own = signature(experiment.name)
        changes["zero_risk"] = 1.0 if own.targets else round(math.log(own.classes), 12)
    if hypothesis.scope != "seeds":
        evaluation = evaluation.model_copy(update={"blocks": BLOCKS})
    if rule.sees_unseen and rule.split == "fit":  # the rows that it selects on cannot be test rows
        evaluation = evaluation.model_copy(update={"unseen_rows": "test", "adaptation_rows": 0})
    if needed := {name: STAGES[name].revision for name in rule.stages if name not in experiment.stage_names}:
        changes["stages"] = experiment.stages | needed
        evaluation = evaluation.model_copy(update={"stages": evaluation.stages | needed})
    if not _is_basic(hypothesis, defaults):
        with node.get("outcome").blamed():
            measure = evaluation.metrics.get(metric) or _measure(metric, signature(experiment.name))
        if rule.reads_groups or (hypothesis.over == "groups" and hypothesis.aggregate != "pooled"):
            measure = measure.model_copy(update={"by_group": True})
        metrics = evaluation.metrics | ({} if metric == "accuracy" else {metric: measure})
        pooled = evaluation.pooled or hypothesis.aggregate == "pooled"
        changes["evaluation"] = evaluation.model_copy(update={"metrics": metrics, "pooled": pooled})
        if hypothesis.strategy not in evaluation.default_strategies or metric != "accuracy":
            added = Selection(strategy=hypothesis.strategy, metric=metric, revision=rule.revision)
            changes["selections"] = sorted({*experiment.selections, added}, key=lambda each: each.label)
    if rule.leaves_out:
        left = len(experiment.training_environments) - 1
        changes["arms"] = [
            a.model_copy(update={"leave_one_out": a.by_groups or METHODS[a.method].min_environments <= left})
            for a in experiment.arms
        ]
    experiment = experiment.model_copy(update=changes)
    for arm in experiment.tested(hypothesis):
        if not rule.applies(arm):
            why = (
                "too few training environments would be left for it"
                if rule.leaves_out
                else "it records no penalty"
            )
            raise node.get("strategy").error(
                f"{hypothesis.strategy} cannot rank '{arm.name}' in {where}: {why}"
            )
        if (note := rule.note(arm)) and not (node.get("stand_in").value or METHODS.is_built_in(arm.method)):
            raise node.get("strategy").error(
                f"{note} Choose another strategy, such as S2, or accept that with `stand_in: true`."
            )
    return experiment
