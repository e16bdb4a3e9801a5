"""Applies the registered strategies, for the runner and the analysis alike. No torch.

`candidate` is the only code here that sees a run's metrics. It passes on no test split, and unseen
environments only to a strategy that declares `sees_unseen`.
"""

import math
from collections.abc import Mapping, Sequence
from functools import lru_cache
from statistics import fmean
from typing import NamedTuple

from study.errors import InputError
from study.protocol.schema import (
    GROUP,
    POOLED,
    Analysis,
    Arm,
    Experiment,
    Selection,
    prefix,
)
from study.selection import STRATEGIES
from study.selection.base import Candidate, Strategy


class Choice(NamedTuple):
    trial: int
    checkpoint: int | None = None  # None is the final one


Trials = Mapping[int, Mapping[str, float]]  # the metrics of one arm's finite runs in one replicate


def strategy(name: str, analysis: Analysis) -> Strategy:
    return STRATEGIES[name](analysis)


def strategies(experiment: Experiment) -> list[str]:
    """The experiment's default strategies, and those that its hypotheses name."""
    return list(dict.fromkeys(each.strategy for each in experiment.all_selections))


def require(frozen: Selection) -> None:
    """Refuses a frozen selection that cannot be made again with the strategies that are loaded."""
    known = STRATEGIES.find(frozen.strategy)
    if not known or STRATEGIES[known].revision != frozen.revision:
        raise InputError(
            f"this study selects by revision {frozen.revision} of the strategy '{frozen.strategy}', "
            "which is not loaded. Give its file with --plugin."
        )


def candidates(
    finite: Trials, experiment: Experiment, mechanism: str | None, strategy: str, metric: str = "accuracy"
) -> list[Candidate]:
    """Every checkpoint of every trial."""
    return [
        candidate(Choice(trial, checkpoint), metrics, experiment, mechanism, strategy, metric)
        for trial, metrics in finite.items()
        for checkpoint in (*experiment.evaluation.earlier, None)
    ]


def candidate(
    choice: Choice,
    metrics: Mapping[str, float],
    experiment: Experiment,
    mechanism: str | None,
    strategy: str,
    metric: str = "accuracy",
) -> Candidate:
    kind = STRATEGIES[strategy]
    training, unseen = experiment.training_environments, experiment.unseen_environments
    groups = [GROUP + name for name in experiment.evaluation.groups]
    training_units = (*training, *groups, f"{POOLED}training")
    unseen_units = (*unseen, f"{POOLED}unseen", f"{POOLED}all")
    hidden = () if kind.sees_unseen else unseen_units
    names = _visible(tuple(metrics), training_units + unseen_units, hidden, prefix(choice.checkpoint))
    visible = dict(zip(names, map(metrics.__getitem__, names.values()), strict=True))

    measure = experiment.metric(metric)
    factor = measure.points
    start = f"{metric}/{kind.split}"

    def scores(start: str, units: Sequence[str]) -> dict[str, float]:
        return {unit: factor * visible[f"{start}/{unit}"] for unit in units}

    def those_recorded(start: str, units: Sequence[str]) -> dict[str, float]:
        values = ((unit, visible.get(f"{start}/{unit}", math.nan)) for unit in units)
        return {unit.removeprefix(GROUP): factor * value for unit, value in values if not math.isnan(value)}

    # A report makes a candidate of every run three times, so this avoids NumPy and pydantic.
    if reference := measure.constant(kind.split):
        constant = fmean(scores(reference, training).values())
    else:
        constant = factor * (experiment.zero_risk or math.nan)
    return Candidate(
        trial=choice.trial,
        training=scores(start, training),
        unseen=scores(start, unseen) if kind.sees_unseen else {},
        constant=constant,
        metrics=visible,
        mechanism=mechanism,
        checkpoint=choice.checkpoint,
        groups=those_recorded(start, groups) if groups else {},
        left_out=those_recorded(f"left_out/fit/{metric}", training),
    )


@lru_cache(maxsize=4096)  # an experiment's runs have the same names
def _visible(
    names: tuple[str, ...], units: tuple[str, ...], hidden: tuple[str, ...], start: str
) -> dict[str, str]:
    """A checkpoint's names of the form METRIC/SPLIT/.../UNIT, each with the name that it is recorded under.

    A unit's own name may hold a slash.
    """

    def allowed(name: str) -> bool:
        about = max((unit for unit in units if name.endswith(f"/{unit}")), key=len, default=None)
        return about not in (None, *hidden) and name.split("/")[1] in ("fit", "validation")

    own = {name.removeprefix(start): name for name in names if name.startswith((start, "constant/", "size/"))}
    return {name: recorded for name, recorded in own.items() if allowed(name)}


def shortlist(candidates: Sequence[Candidate], name: str, analysis: Analysis) -> list[Candidate]:
    return strategy(name, analysis).shortlist(candidates) if candidates else []


def pick(candidates: Sequence[Candidate], name: str, analysis: Analysis) -> Candidate | None:
    """The candidate that the strategy chooses, or None if there is no candidate."""
    if not candidates:
        return None
    rule = strategy(name, analysis)
    kept = rule.shortlist(candidates)
    comparable = kept and not any(math.isnan(rule.score(each)) for each in kept)
    best = rule.best(kept) if comparable else []
    if not best:
        raise InputError(f"the strategy '{name}' chose no trial: it kept none, or a score is not a number")
    return min(best, key=rule.precedence)


def choices(experiment: Experiment, analysis: Analysis, arm: Arm, finite: Trials) -> dict[str, Choice]:
    """What later stages work on, by `Selection.label`."""
    found = {}
    for each in experiment.all_selections:
        if strategy(each.strategy, analysis).applies(arm):
            among = candidates(finite, experiment, arm.mechanism, each.strategy, each.metric)
            if best := pick(among, each.strategy, analysis):
                found[each.label] = Choice(best.trial, best.checkpoint)
    return found
