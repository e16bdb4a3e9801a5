"""What can be said of a protocol's tests before it runs: whether they can reject, and with what power."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cache
from typing import Any

import numpy as np

from analysis.evidence.choices import Choices
from analysis.evidence.gains import BELOW_CONSTANT, Comparison
from analysis.evidence.grid import load
from analysis.evidence.pool import Pool
from analysis.hooks import TESTS
from analysis.inference.one_sided import Variance
from analysis.inference.power import (
    FEWEST_PILOTED,
    PairedStudies,
    Pilot,
    power_curve,
    smallest_tau,
    spread_up_to,
)
from analysis.inference.results import Array
from analysis.inference.spending import levels
from analysis.inference.verdicts import at_most, fewest_replicates, smallest_attainable_p
from study.errors import InputError
from study.protocol.schema import CONSTANT, FEWEST_DRAWN, Experiment, Hypothesis, Protocol
from study.store.contents import Contents

SIZES = (12, 16, 20, 30)  # replicates, shown beside those planned


def attainable(protocol: Protocol) -> list[dict[str, Any]]:
    """For each hypothesis and experiment, the smallest p that a paired test can give, and what is amiss."""
    family = {(hypothesis.name, experiment.name) for hypothesis, experiment in protocol.family()}
    rows = []
    for hypothesis in protocol.hypotheses:
        pools = {members[0].name: name for name, members in protocol.pools(hypothesis).items()}
        for experiment in (
            e for e in protocol.experiments if e.name in pools or not e.contenders(hypothesis)
        ):
            arms, member = (
                len(experiment.contenders(hypothesis)),
                (hypothesis.name, experiment.name) in family,
            )
            paired = hypothesis.test == "paired" and arms
            rows.append(
                {
                    "hypothesis": hypothesis.name,
                    "experiment": pools.get(experiment.name, experiment.name),
                    "arms": arms,
                    "confirmatory": member,
                    "smallest_p": smallest_attainable_p(experiment.replicates, arms) if paired else None,
                    "warning": _warning(protocol, hypothesis, experiment, len(family) if member else 1),
                    "looks": _looks(protocol, hypothesis, experiment, len(family) if member else 1),
                }
            )
    return rows


def _warning(protocol: Protocol, hypothesis: Hypothesis, experiment: Experiment, family: int) -> str | None:
    analysis, arms = protocol.analysis, len(experiment.contenders(hypothesis))
    if not arms:
        return "does not apply, because the experiment lacks its arms"
    if experiment.replicates < analysis.min_replicates:
        return f"is descriptive with fewer than {analysis.min_replicates} replicates"
    if hypothesis.test != "paired" and arms < analysis.min_mechanisms:
        return f"is descriptive with fewer than {analysis.min_mechanisms} mechanisms"
    if (
        hypothesis.confirmatory
        and experiment.role == "confirmatory"
        and not experiment.can_confirm(hypothesis)
    ):
        return f"is exploratory, unless `test: correlation` has {FEWEST_DRAWN} mechanisms of one family"
    futile = [look for look in _looks(protocol, hypothesis, experiment, family) if not look["can_reject"]]
    if futile and experiment.looks:
        counts = " or ".join(str(look["replicates"]) for look in futile)
        return f"cannot reject at the look after {counts} replicates"
    if futile:
        needed = fewest_replicates(arms, family, alpha=analysis.alpha)
        among = f" as one of {family} confirmatory tests" if family > 1 else ""
        return f"cannot reject{among}" + (f"; that takes {needed} replicates" if needed else "")
    return None


def _looks(
    protocol: Protocol, hypothesis: Hypothesis, experiment: Experiment, family: int
) -> list[dict[str, Any]]:
    """Each look's level, and whether a win in every replicate would reach it."""
    analysis, arms = protocol.analysis, len(experiment.contenders(hypothesis))
    counts, found = experiment.looks or [experiment.replicates], []
    for count, alpha in zip(counts, levels(tuple(counts), analysis.alpha / family), strict=True):
        reached = hypothesis.test != "paired" or at_most(smallest_attainable_p(count, arms), alpha)
        found.append(
            {"replicates": count, "alpha": alpha, "can_reject": reached and count >= analysis.min_replicates}
        )
    return found


@dataclass(frozen=True)
class Piloted:
    """A test, and the pilot's records for it."""

    hypothesis: Hypothesis
    name: str
    pool: Pool
    arms: list[str]  # the pilot's
    planned: Experiment | None  # None where only the pilot has this experiment


def power(protocol: Protocol, pilot: Contents, effect: float) -> dict[str, list[dict[str, Any]]]:
    """Given a pilot's spread: the replicates that `effect` points need, and each test's smallest effect.

    Both are at the level of one of `protocol`'s confirmatory tests, at its last look.
    """
    if not 0 < effect < math.inf:
        raise InputError(f"the effect must be a positive number of points, not {effect:g}")
    size, alpha = max(1, len(protocol.family())), protocol.analysis.alpha
    family = {(hypothesis.name, experiment.name) for hypothesis, experiment in protocol.family()}
    curves, found = [], {}
    for one in _piloted(protocol, pilot):
        hypothesis, planned = one.hypothesis, one.planned
        place = {"hypothesis": hypothesis.name, "experiment": one.name}
        arms = len(planned.contenders(hypothesis) if planned else one.arms)
        level = alpha
        if planned and planned.looks:
            level = size * levels(tuple(planned.looks), alpha / size)[-1]
        sample: Pilot | list[Array]
        if hypothesis.test == "paired":
            sample = _gains(one, protocol.analysis.margin_points)
            curve = power_curve(sample, effect, family=size, alpha=level, arms=arms)
            scope = "domains" if sample.domains else "rows" if sample.rows else "seeds"
            curves.append(place | {"pilot_replicates": len(sample.gains), "scope": scope} | curve.to_json())
        else:
            sample = TESTS[hypothesis.test]().measures(one.pool, one.arms, hypothesis.strategy)
        if sample and planned and (hypothesis.name, planned.name) in family:
            found[hypothesis.name, one.name] = _smallest(sample, planned.replicates, arms, size, level)
    if not (curves or found):
        raise InputError(
            f"{pilot.store.root} has the arms of none of this protocol's hypotheses in at least "
            f"{FEWEST_PILOTED} complete replicates"
        )
    confirmatory = [
        (row["hypothesis"], row["experiment"]) for row in attainable(protocol) if row["confirmatory"]
    ]
    tests = {hypothesis.name: hypothesis.test for hypothesis in protocol.hypotheses}
    smallest = [
        {"hypothesis": name, "experiment": where, "test": tests[name], "family": size, "sizes": []}
        | found.get((name, where), {})
        for name, where in confirmatory
    ]
    return {"power": curves, "smallest_effects": smallest}


def _piloted(protocol: Protocol, pilot: Contents) -> Iterator[Piloted]:
    """Experiments are matched by name. A family draws other arms on other seeds, so the pilot's stand in."""
    present = {experiment.name: experiment for experiment in pilot.protocol.experiments}
    grid = cache(lambda name: load(pilot, present[name]))
    for hypothesis in protocol.hypotheses:
        planned = protocol.pools(hypothesis)
        pools = {name: own for name, own in planned.items() if all(e.name in present for e in own)}
        covered = {member.name for members in pools.values() for member in members}
        others = pilot.protocol.pools(hypothesis).items()
        pools |= {name: own for name, own in others if covered.isdisjoint(e.name for e in own)}
        for name, members in pools.items():
            first, own = present[members[0].name], planned[name][0] if name in planned else None
            arms = first.contenders(hypothesis)
            if own and len(arms) < len(own.contenders(hypothesis)):
                namesakes = (
                    first.contenders(h) for h in pilot.protocol.hypotheses if h.name == hypothesis.name
                )
                arms = max([arms, *namesakes], key=len)
            if not arms or not {*hypothesis.baselines} <= {CONSTANT, *(arm.name for arm in first.arms)}:
                continue
            if hypothesis.outcome not in ("accuracy", "risk", *first.evaluation.metrics):
                raise InputError(
                    f"the pilot's {name} has no {hypothesis.outcome}; give it the same hypotheses"
                )
            pool = Pool([Choices(grid(member.name), hypothesis.target) for member in members])
            if len(pool.replicates) < FEWEST_PILOTED:
                continue
            if not all(np.isfinite(one.outcomes(arms[0], hypothesis.strategy)).all() for one in pool.members):
                raise InputError(
                    f"the pilot's {name} lacks {hypothesis.name}'s outcome; give it that hypothesis"
                )
            yield Piloted(hypothesis, name, pool, arms, own)


def _gains(one: Piloted, margin: float) -> Pilot:
    """With the constant predictor as one more baseline. A pilot without blocks tells nothing of rows."""
    comparison = Comparison.of(one.pool, one.hypothesis, one.arms, 1.0)
    recorded = all(member.grid.experiment.evaluation.blocks for member in one.pool.members)
    comparison = replace(comparison, new_rows=comparison.new_rows and recorded)
    sides = [comparison.sides.ahead, *filter(None, [comparison.sides.conditions.get(BELOW_CONSTANT)])]

    def joined(variances: list[Variance | None]) -> Variance | None:
        known = [variance for variance in variances if variance]
        return (
            Variance(np.hstack([v.value for v in known]), np.hstack([v.freedom for v in known]))
            if known
            else None
        )

    gains = np.concatenate([side.differences for side in sides], axis=2) - comparison.means[:, None]
    return Pilot(
        gains, joined([side.rows for side in sides]), joined([side.domains for side in sides]), margin
    )


def _smallest(
    sample: Pilot | list[Array], planned: int, arms: int, family: int, alpha: float
) -> dict[str, Any]:
    """`sample` holds a paired test's gains, or a correlation test's two measures."""
    sizes, piloted = sorted({planned, *SIZES}), len(sample.gains if isinstance(sample, Pilot) else sample[0])
    found: dict[str, Any] = {"replicates": planned, "arms": arms, "pilot_replicates": piloted}
    if isinstance(sample, Pilot):
        effects = {size: PairedStudies(sample, size, arms, family, alpha).smallest_effect() for size in sizes}
    else:
        left, right = sample
        effects = {size: smallest_tau(left, right, size, arms, family, alpha) for size in sizes}
        found["effect_with_twice_the_arms"] = smallest_tau(left, right, planned, 2 * arms, family, alpha)
    return found | {
        "effect": effects[planned],
        "sizes": [{"replicates": size, "effect": effect} for size, effect in effects.items()],
        "spread_up_to": spread_up_to(piloted),
    }
