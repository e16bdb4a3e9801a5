"""Which arms did best on a data set. This ranks means, and tests nothing."""

import numpy as np

from analysis.evidence.descriptives import spread
from analysis.evidence.grid import NO_ROW
from analysis.evidence.models import RankedArm, Ranking
from analysis.evidence.pool import Pool, common_name
from analysis.inference.results import TIE
from study.protocol.schema import Arm


def ranking(pool: Pool, strategy: str) -> Ranking | None:
    """Ranks the arms by their mean outcome under one strategy. It gives None if no arm can be ranked."""
    arms = [_ranked_arm(pool, arm, strategy) for arm in pool.arms_under(strategy)]
    arms.sort(key=lambda arm: -round(arm.mean / TIE))  # arms that tie stay in the protocol's order
    ranked = [arm for arm in arms if arm.ranked]
    if not ranked:
        return None
    best = [arm for arm in ranked if arm.mean > ranked[0].mean - TIE]
    experiments = [member.grid.experiment for member in pool.members]
    constant = pool.constant.mean()
    found = Ranking(
        name=common_name(experiments),
        experiments=[experiment.name for experiment in experiments],
        strategy=strategy,
        oracle=pool.first.rule(strategy).sees_unseen,
        outcome=pool.first.target,
        points=float(pool.first.measure.points),
        constant=constant,
        arms=arms,
        best=[arm.name for arm in best],
        beats_constant=bool(np.isnan(constant) or best[0].mean > constant + TIE),
    )
    shares = [arm.penalty_off for arm in best if arm.penalty_off is not None]
    if shares:
        found.penalty_off = bool(np.mean(shares) > 0.5)
    return found


def _ranked_arm(pool: Pool, arm: Arm, strategy: str) -> RankedArm:
    stand_in = bool(pool.diverged(arm.name).any())
    found = RankedArm(
        **dict(spread(pool.outcomes([arm.name], strategy)[:, 0])),
        name=arm.name,
        stand_in=stand_in,
        ranked=arm.role != "oracle" and not stand_in,
    )
    if "penalty_weight" in arm.search and not arm.command:
        selected = pool.each(lambda member: member.chosen(arm.name, strategy))
        off = []
        for member, rows in zip(pool.members, selected, strict=True):
            off += [member.grid.penalty_off(row) for row in rows if row != NO_ROW]
        if off:
            found.penalty_off = float(np.mean(off))
    return found
