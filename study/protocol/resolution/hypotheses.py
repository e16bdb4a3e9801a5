"""Written hypotheses, checked against the arms, strategies and metrics that they name."""

from collections.abc import Sequence

from study.errors import InputError, expected_one_of
from study.invariance.mechanisms.adapter import spell
from study.methods import METHODS
from study.metrics import METRICS
from study.protocol.hypothesis_tests import DESIGNS
from study.protocol.schema import CONSTANT, Arm, Defaults, Experiment, Hypothesis, Outcome, Scope
from study.protocol.source import Node
from study.protocol.written import WrittenHypothesis
from study.selection import STRATEGIES
from study.store.upgrade import was_frozen_as_written


def resolve_hypotheses(listed: Node, experiments: list[Experiment], defaults: Defaults) -> list[Hypothesis]:
    by_name = {arm.name.casefold(): arm for experiment in experiments for arm in experiment.arms}
    arms = list(by_name.values())
    return [_hypothesis(name, node, arms, defaults) for name, node in listed.value.items()]


def _hypothesis(name: str, node: Node, arms: list[Arm], defaults: Defaults) -> Hypothesis:
    written = node.read(WrittenHypothesis)
    design = DESIGNS[written.test]
    with node.get("strategy").blamed():
        strategy = STRATEGIES.spell(written.strategy)
    with node.get("outcome").blamed():
        metric = METRICS.spell(written.outcome.metric)
    baselines = _arm_names(node.get("baseline"), written.baseline or [], arms, [CONSTANT])
    contenders = _arm_names(node.get("arms"), written.arms or [], arms)
    if design.has_baseline and not baselines:
        raise node.get("baseline").error(f"a {written.test} test needs a baseline")
    if baselines and not design.has_baseline:
        raise node.get("baseline").error(f"a {written.test} test takes no baseline")
    is_one_pair = len(contenders) == len(baselines) == 1 and CONSTANT not in baselines
    if design.has_baseline and not (design.takes_several or is_one_pair):
        raise node.error(f"a {written.test} test takes one arm in `arms`, and one other as its `baseline`")
    if len(set(baselines)) < len(baselines):
        raise node.get("baseline").error("expected each baseline once")
    if len({*contenders, *baselines}) < len(contenders + baselines):
        raise node.get("arms").error("expected each arm once, and not the baseline")
    hypothesis = Hypothesis(
        **written.model_dump(include={"test", "question", "confirmatory", "pool", "beat_constant"}),
        name=name,
        scope=_scope(node, written, defaults),
        strategy=strategy,
        baseline=baselines if len(baselines) > 1 else next(iter(baselines), None),
        arms=None if written.arms is None else contenders,
        outcome=metric,
        over=written.outcome.over,
        aggregate=written.outcome.aggregate,
    )
    if not design.takes_outcome and (hypothesis.target != Outcome() or hypothesis.pool):
        takers = " or ".join(f"a {test} test" for test, other in DESIGNS.items() if other.takes_outcome)
        raise node.get("pool" if hypothesis.pool else "outcome").error(f"only {takers} takes this")
    if design.ranks_mechanisms:
        if any(arm.name in contenders and not arm.mechanism for arm in arms):
            raise node.get("arms").error(f"a {written.test} test expects arms that have a mechanism")
    elif written.arms is None and not was_frozen_as_written(hypothesis, defaults):
        return hypothesis.model_copy(update={"arms": _usual_contenders(arms, baselines)})
    return hypothesis


def _arm_names(node: Node, written: list[str], arms: list[Arm], others: Sequence[str] = ()) -> list[str]:
    """The arms' own spellings of these names. A family's name stands for all of its arms."""
    known = {name.casefold(): name for name in (*others, *(arm.name for arm in arms))}
    found = []
    for index, given in enumerate(written):
        members = [arm.name for arm in arms if arm.family and arm.family.casefold() == given.casefold()]
        if members:
            found += members
            continue
        try:  # an arm that this profile lacks is no error: the hypothesis then does not apply
            found.append(known.get(given.casefold()) or METHODS.find(given) or spell(given))
        except InputError:
            at = node.get(index) if index in node.written() else node
            raise at.error(f"no such arm: {expected_one_of(given, known.values())}") from None
    return found


def _scope(node: Node, written: WrittenHypothesis, defaults: Defaults) -> Scope:
    takes_scope = DESIGNS[written.test].takes_scope
    if "scope" not in node.written():
        return defaults.scope if takes_scope else "seeds"
    if written.scope != "seeds" and not takes_scope:
        raise node.get("scope").error("only a paired test takes this")
    if written.scope == "domains" and not written.pool:
        raise node.get("scope").error("`domains` needs `pool: splits`")
    return written.scope


def _usual_contenders(arms: list[Arm], baselines: list[str]) -> list[str] | None:
    """The contenders of a hypothesis that names none. None stands for the arms with the role `mechanism`."""
    if any(arm.role == "mechanism" for arm in arms):
        return None
    others = [arm for arm in arms if arm.name not in baselines and arm.role != "oracle"]
    of_plugins = [arm for arm in others if not (arm.command or METHODS.is_built_in(arm.method))]
    return [arm.name for arm in of_plugins or others]
