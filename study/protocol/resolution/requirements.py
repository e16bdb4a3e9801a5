"""What a hypothesis requires an experiment to train, measure and select."""

import math

from study.methods import METHODS
from study.protocol.resolution.components import Draft
from study.protocol.resolution.stages import measure_of
from study.protocol.schema import BLOCKS, ERM, Analysis, Experiment, Hypothesis, Selection
from study.protocol.source import Node
from study.selection import STRATEGIES
from study.selection.base import Strategy
from study.stages import STAGES
from study.store.upgrade import was_frozen_as_written


def serving(
    hypotheses: list[Hypothesis], listed: Node, experiments: list[Experiment], drafts: dict[str, Draft]
) -> list[Experiment]:
    """The experiments, each with what the hypotheses about it require. `listed` has those as written."""
    served = []
    for experiment in experiments:
        own = [hypothesis for hypothesis in hypotheses if experiment.contenders(hypothesis)]
        pool = experiment.pool if any(hypothesis.pool for hypothesis in own) else ""
        held_out = [other for other in experiments if pool and other.pool == pool]
        for hypothesis in [] if experiment.script else own:  # a script measures what it will
            node = listed.get(hypothesis.name)
            experiment = _serving(hypothesis, node, experiment, drafts[experiment.name])
            if hypothesis.scope == "domains" and len(held_out) < 2:
                raise node.get("scope").error(
                    f"`domains` takes the held-out domains as the sample, and '{experiment.name}' is not "
                    "one of several; give its data `test: each`"
                )
        served.append(experiment.model_copy(update={"pool": pool}))
    return served


def _serving(hypothesis: Hypothesis, node: Node, experiment: Experiment, draft: Draft) -> Experiment:
    rule = STRATEGIES[hypothesis.strategy](Analysis())
    if reason := rule.refusal(experiment):
        raise node.get("strategy").error(
            f"the experiment '{experiment.name}' cannot select by {hypothesis.strategy}, which {reason}"
        )
    _check_test(hypothesis, node, experiment)
    experiment = _for_strategy(rule, experiment)
    if hypothesis.scope != "seeds":
        experiment = _evaluating(experiment, blocks=BLOCKS)
    if hypothesis.outcome == "risk":
        zero_risk = 1.0 if draft.signature.targets else round(math.log(draft.signature.classes), 12)
        experiment = experiment.model_copy(update={"zero_risk": zero_risk})
    if not was_frozen_as_written(hypothesis, draft.defaults):
        with node.get("outcome").blamed():
            experiment = _for_outcome(hypothesis, rule, experiment, draft)
    _check_arms_can_be_ranked(hypothesis, node, rule, experiment)
    return experiment


def _evaluating(experiment: Experiment, **changes: object) -> Experiment:
    """The experiment, with these changes to what is measured on every run."""
    return experiment.model_copy(update={"evaluation": experiment.evaluation.model_copy(update=changes)})


def _check_test(hypothesis: Hypothesis, node: Node, experiment: Experiment) -> None:
    test = f"a {hypothesis.test} test"
    where = f"the experiment '{experiment.name}'"
    if hypothesis.design.ranks_mechanisms and not experiment.erm:
        raise node.error(f"{test} adapts the arm '{ERM}'; add it to {where}")
    if hypothesis.design.samples_mechanisms:
        first: dict[str | None, str] = {}
        for arm in experiment.tested(hypothesis):
            twin = first.setdefault(arm.mechanism, arm.name)
            if twin != arm.name:
                raise node.get("arms").error(
                    f"{test} takes each mechanism once; '{twin}' and '{arm.name}' share one"
                )
    if hypothesis.design.ranks_mechanisms and "sda" not in experiment.stage_names:
        raise node.error(f"{test} needs the stage sda, which {where} skips")
    if hypothesis.over == "unseen" and not experiment.unseen_environments:
        raise node.get("outcome", "over").error(f"{where} has no unseen environment")
    if hypothesis.over == "groups" and not experiment.evaluation.groups:
        raise node.get("outcome", "over").error(f"{where} has no groups; give its data `group_columns`")


def _for_strategy(rule: Strategy, experiment: Experiment) -> Experiment:
    """The experiment, with the stages and the further trainings whose results the strategy reads."""
    if rule.sees_unseen and rule.split == "fit":  # the rows that it selects on cannot be test rows
        experiment = _evaluating(experiment, unseen_rows="test", adaptation_rows=0)
    needed = {name: STAGES[name].revision for name in rule.stages if name not in experiment.stage_names}
    experiment = _evaluating(experiment, stages=experiment.evaluation.stages | needed)
    experiment = experiment.model_copy(update={"stages": experiment.stages | needed})
    if not rule.leaves_out:
        return experiment
    left = len(experiment.training_environments) - 1
    arms = []
    for arm in experiment.arms:
        can_train = arm.by_groups or METHODS[arm.method].min_environments <= left
        arms.append(arm.model_copy(update={"leave_one_out": can_train}))
    return experiment.model_copy(update={"arms": arms})


def _for_outcome(hypothesis: Hypothesis, rule: Strategy, experiment: Experiment, draft: Draft) -> Experiment:
    """The experiment, recording the hypothesis's metric on its rows and selecting by it."""
    metric = hypothesis.outcome
    evaluation = experiment.evaluation
    measure = evaluation.metrics.get(metric) or measure_of(metric, draft.signature)
    if rule.reads_groups or (hypothesis.over == "groups" and hypothesis.aggregate != "pooled"):
        measure = measure.model_copy(update={"by_group": True})
    if metric != "accuracy":
        experiment = _evaluating(experiment, metrics=evaluation.metrics | {metric: measure})
    if hypothesis.aggregate == "pooled":
        experiment = _evaluating(experiment, pooled=True)
    if hypothesis.strategy in evaluation.default_strategies and metric == "accuracy":
        return experiment
    added = Selection(strategy=hypothesis.strategy, metric=metric, revision=rule.revision)
    selections = sorted({*experiment.selections, added}, key=lambda each: each.label)
    return experiment.model_copy(update={"selections": selections})


def _check_arms_can_be_ranked(
    hypothesis: Hypothesis, node: Node, rule: Strategy, experiment: Experiment
) -> None:
    for arm in experiment.tested(hypothesis):
        if not rule.applies(arm):
            why = "its runs do not record what the strategy reads"
            if rule.leaves_out:
                why = "too few training environments would be left for it"
            raise node.get("strategy").error(
                f"{hypothesis.strategy} cannot rank '{arm.name}' in the experiment '{experiment.name}': {why}"
            )
        note = rule.note(arm)
        if note and not (node.get("stand_in").value or METHODS.is_built_in(arm.method)):
            raise node.get("strategy").error(
                f"{note} Choose another strategy, such as S2, or accept that with `stand_in: true`."
            )
