"""A written hypothesis, checked against the arms, strategies and metrics that it names."""

from study.errors import InputError, expected_one_of
from study.networks.adapter import spell
from study.protocol.schema import ERM, Analysis, Experiment, Hypothesis
from study.protocol.source import Node
from study.protocol.written import WrittenHypothesis
from study.registry import METHODS, METRICS, STRATEGIES


def resolve_hypothesis(name: str, node: Node, experiments: list[Experiment]) -> Hypothesis:
    written = node.read(WrittenHypothesis, name=name)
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

    with node.get("strategy").blamed():
        strategy = STRATEGIES.spell(written.strategy)
    with node.get("outcome").blamed():
        outcome = METRICS.spell(written.outcome)
    if (written.baseline is None) == (written.test == "paired"):
        raise node.get("baseline").error(
            "a paired test needs a baseline arm, and a concordance test takes none"
        )
    if outcome != "accuracy" and written.test != "paired":
        raise node.get("outcome").error(f"only a paired test can be about {outcome}")
    baseline = written.baseline and arm_name(written.baseline, node.get("baseline"))
    listed = [arm_name(arm, node.get("arms", i)) for i, arm in enumerate(written.arms or [])]
    if baseline in listed or len(set(listed)) < len(listed):
        raise node.get("arms").error("expected each arm once, and not the baseline")
    if written.test == "concordance" and any(a.name in listed and not a.mechanism for a in arms.values()):
        raise node.get("arms").error("a concordance test expects arms that have a mechanism")
    spelt = {"strategy": strategy, "outcome": outcome, "baseline": baseline, "arms": written.arms and listed}
    hypothesis = Hypothesis.model_validate(written.model_dump(exclude={"stand_in"}) | spelt)
    for experiment in (each for each in experiments if each.contenders(hypothesis)):
        if hypothesis.test == "concordance" and not experiment.erm:
            raise node.error(f"a concordance test adapts the arm '{ERM}'; add it to '{experiment.name}'")
        rule = STRATEGIES[strategy](Analysis())
        for arm in experiment.tested(hypothesis):
            if not rule.applies(arm):
                raise node.get("strategy").error(f"the runs of '{arm.name}' lack what {strategy} reads")
            if (note := rule.note(arm)) and not (written.stand_in or METHODS.is_built_in(arm.method)):
                raise node.get("strategy").error(
                    f"{note} Choose another strategy, such as S2, or accept that with `stand_in: true`."
                )
    return hypothesis
