"""The controls, which label a verdict but never change it."""

from analysis.evidence.constant import against_constant
from analysis.evidence.models import NO_BETTER_THAN_CONSTANT, Control, Entry
from analysis.evidence.pool import Pool
from analysis.evidence.supplements import every_supplement, supplements


def controls(pool: Pool, entry: Entry, arms: list[str]) -> dict[str, Control]:
    """Gives each arm's control. Those of a supplement concern one experiment, so a pool has none of them."""
    if pool.first.grid.experiment.script:  # it has no constant predictor
        return {}
    outcomes = pool.outcomes(arms, entry.strategy)
    found = dict(zip(arms, against_constant(pool, outcomes, tested=entry.standing == "tested"), strict=True))
    if not entry.pooled:
        for supplement in supplements(pool.first.grid.experiment):
            for arm, control in found.items():
                supplement.control(pool.first, arm, entry.strategy, control)
    return found


def label_verdict(entry: Entry, bearing: list[str]) -> None:
    """Gives the verdict the labels of the arms that it rests on.

    `no better than constant` concerns the winning arm; without one, it needs every arm to fail.
    """
    judged = [entry.winner] if entry.winner else bearing
    if entry.controls and all(NO_BETTER_THAN_CONSTANT in entry.controls[arm].labels for arm in judged):
        entry.labelled_arms[NO_BETTER_THAN_CONSTANT] = judged
    for supplement in every_supplement():
        for label in supplement.labels:
            carriers = [arm for arm, own in entry.controls.items() if arm in bearing and label in own.labels]
            if carriers:
                entry.labelled_arms[label] = carriers
    entry.labels = list(dict.fromkeys([*entry.labels, *entry.labelled_arms]))
