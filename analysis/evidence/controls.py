"""What every test shares: its verdict's labels, and the controls that label a verdict but never change it."""

import numpy as np

from analysis.evidence.choices import Choices
from analysis.evidence.models import (
    NEGLIGIBLE,
    NO_BETTER_THAN_CONSTANT,
    ORACLE,
    Control,
    Entry,
    OverConstant,
    Result,
    Status,
)
from analysis.evidence.pool import Pool
from analysis.hooks import extensions
from analysis.inference.concordance import ConcordanceResult
from analysis.inference.correlation import CorrelationResult
from analysis.inference.medians import median_interval
from analysis.inference.paired import Decision, p_greater
from analysis.inference.results import Array
from analysis.inference.verdicts import at_most, holm


def result_of(
    choices: Choices,
    strategy: str,
    standing: Status,
    test: Decision | ConcordanceResult | CorrelationResult | None = None,
    estimate: float = np.nan,
    alpha: float | None = None,
) -> Result:
    """`alpha` is the level of the test's interval, if that is not the protocol's."""
    labels = [ORACLE] * choices.rule(strategy).sees_unseen
    found = Result(verdict=None, p_two_sided=None, interval=None, labels=labels, estimate=estimate)
    if test and standing == "tested":
        found.verdict, found.p_two_sided, found.interval = test.verdict, test.p_two_sided, test.interval
        found.alpha = alpha or choices.grid.analysis.alpha
        found.labels = [NEGLIGIBLE] * test.negligible + labels
    elif standing != "provisional":
        found.verdict = "descriptive"
    return found


def p_over_constant(pool: Pool, outcomes: Array) -> tuple[float, ...]:
    """[R, M] -> each arm's p for a gain over the constant predictor, corrected for M."""
    return holm(p_greater(outcomes - pool.mean(lambda one: one.constant)[:, None]))


def controls(pool: Pool, entry: Entry, arms: list[str]) -> dict[str, Control]:
    """Medians over replicates. An extension's controls are of one experiment, so a pool has none."""
    outcomes = pool.mean(lambda one: np.column_stack([one.outcomes(arm, entry.strategy) for arm in arms]))
    p_holm = p_over_constant(pool, outcomes) if entry.standing == "tested" else [None] * len(arms)
    alpha, constant, found = pool.first.grid.analysis.alpha, pool.mean(lambda one: one.constant), {}
    for arm, own, p in zip(arms, outcomes.T, p_holm, strict=True):
        found[arm] = Control(
            over_constant=OverConstant(
                **vars(median_interval(own - constant, alpha=alpha)), p_greater_holm=p
            ),
            labels=[NO_BETTER_THAN_CONSTANT] * (p is not None and not at_most(p, alpha / 2)),
        )
        for extension in () if entry.pooled else extensions():
            extension.control(pool.first, arm, pool.first.chosen(arm, entry.strategy), found[arm])
    return found


def label_verdict(entry: Entry, bearing: list[str]) -> None:
    """Gives the verdict the labels of the arms that it rests on.

    `no better than constant` concerns the winning arm; without one, it needs every arm to fail.
    """
    judged = [entry.winner] if entry.winner else bearing
    if all(NO_BETTER_THAN_CONSTANT in entry.controls[arm].labels for arm in judged):
        entry.labelled_arms[NO_BETTER_THAN_CONSTANT] = judged
    for label in (label for extension in extensions() for label in extension.labels):
        if carriers := [arm for arm, own in entry.controls.items() if arm in bearing and label in own.labels]:
            entry.labelled_arms[label] = carriers
    entry.labels = list(dict.fromkeys([*entry.labels, *entry.labelled_arms]))
