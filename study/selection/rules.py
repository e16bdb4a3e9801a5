"""Applies the registered strategies, for the runner and the analysis alike. No torch.

`candidate` is the only code here that sees a run's metrics. It passes on no test split, and unseen
environments only to a strategy that declares `sees_unseen`.
"""

import math
from collections.abc import Mapping, Sequence
from functools import lru_cache
from statistics import fmean

from study import registry
from study.errors import InputError
from study.protocol.schema import Analysis, Arm, Experiment, Protocol, Selection
from study.selection.base import Candidate, Strategy

STRATEGIES = registry.DEFAULT_STRATEGIES
VARIANTS = ("S3a_unguarded", "S3b_unguarded", "S3a_fit", "S3b_fit")
RISK_POINTS = -100
Trials = Mapping[int, Mapping[str, float]]  # the metrics of one arm's finite runs in one replicate


def strategy(name: str, analysis: Analysis) -> Strategy:
    return registry.STRATEGIES[name](analysis)


def strategies(experiment: Experiment) -> list[str]:
    """The default ones, and those that its hypotheses name."""
    return list(dict.fromkeys([*STRATEGIES, *(each.strategy for each in experiment.selections)]))


def require(protocol: Protocol) -> None:
    """Refuses a frozen protocol whose choices cannot be made again with the strategies that are loaded."""
    for frozen in (each for experiment in protocol.experiments for each in experiment.selections):
        known = registry.STRATEGIES.find(frozen.strategy)
        if not known or registry.STRATEGIES[known].revision != frozen.revision:
            raise InputError(
                f"this study selects by revision {frozen.revision} of the strategy '{frozen.strategy}', "
                "which is not loaded. Give its file with --plugin."
            )


def candidate(
    trial: int,
    metrics: Mapping[str, float],
    experiment: Experiment,
    mechanism: str | None,
    strategy: str,
    outcome: str = "accuracy",
) -> Candidate:
    kind, measure = registry.STRATEGIES[strategy], experiment.metric(outcome)
    training, unseen = tuple(experiment.training_environments), tuple(experiment.unseen_environments)
    names = _visible(tuple(metrics), training + unseen, () if kind.sees_unseen else unseen)
    visible = {name: metrics[name] for name in names}

    def scores(prefix: str, environments: Sequence[str]) -> dict[str, float]:
        return {name: measure.points * visible[f"{prefix}/{name}"] for name in environments}

    own, recorded = f"{outcome}/{kind.split}", measure.constant(kind.split)
    constant = (
        fmean(scores(recorded, training).values())
        if recorded
        else measure.points * (experiment.zero_risk or math.nan)
    )
    others = scores(own, unseen) if kind.sees_unseen else {}
    return Candidate(trial, scores(own, training), others, constant, visible, mechanism)


@lru_cache(maxsize=256)  # an experiment's runs have the same names
def _visible(names: tuple[str, ...], environments: tuple[str, ...], hidden: tuple[str, ...]) -> list[str]:
    """Those of the form METRIC/SPLIT/.../ENVIRONMENT, in which an environment's name may hold a slash."""

    def allowed(name: str) -> bool:
        about = max((each for each in environments if name.endswith(f"/{each}")), key=len, default=None)
        return about not in (None, *hidden) and name.split("/")[1] in ("fit", "validation")

    return list(filter(allowed, names))


def shortlist(candidates: Sequence[Candidate], name: str, analysis: Analysis) -> list[Candidate]:
    return strategy(name, analysis).shortlist(candidates) if candidates else []


def choose(candidates: Sequence[Candidate], name: str, analysis: Analysis) -> int | None:
    """The chosen trial, or None if there is no candidate."""
    if not candidates:
        return None
    rule = strategy(name, analysis)
    kept = rule.shortlist(candidates)
    if not kept or any(math.isnan(rule.score(each)) for each in kept) or not (best := rule.best(kept)):
        raise InputError(f"the strategy '{name}' chose no trial: it kept none, or a score is not a number")
    return min(each.trial for each in best)


def select(
    finite: Trials,
    experiment: Experiment,
    mechanism: str | None,
    strategy: str,
    analysis: Analysis,
    outcome: str = "accuracy",
) -> int | None:
    pool = [candidate(t, metrics, experiment, mechanism, strategy, outcome) for t, metrics in finite.items()]
    return choose(pool, strategy, analysis)


def chosen(experiment: Experiment, analysis: Analysis, arm: Arm, finite: Trials) -> dict[str, int]:
    """The trials that later stages work on, by `Selection.label`."""
    trials = {
        each.label: select(finite, experiment, arm.mechanism, each.strategy, analysis, each.metric)
        for each in (*(Selection(strategy=name) for name in STRATEGIES), *experiment.selections)
        if strategy(each.strategy, analysis).applies(arm)
    }
    return {label: trial for label, trial in trials.items() if trial is not None}
