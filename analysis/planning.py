"""What can be said of a protocol's tests before it runs: whether they can reject, and with what power."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np

from analysis.evidence.choices import Choices
from analysis.evidence.gains import Comparison
from analysis.evidence.grid import load
from analysis.evidence.pool import Pool
from analysis.hooks import TESTS
from analysis.inference.power import FEWEST_PILOTED, PairedStudies, power_curve, smallest_tau, spread_up_to
from analysis.inference.results import Array
from analysis.inference.verdicts import at_most, fewest_replicates, smallest_attainable_p
from study.errors import InputError
from study.protocol.schema import CONSTANT, Experiment, Hypothesis, Protocol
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
                }
            )
    return rows


def _warning(protocol: Protocol, hypothesis: Hypothesis, experiment: Experiment, family: int) -> str | None:
    analysis, arms = protocol.analysis, len(experiment.contenders(hypothesis))
    if not arms:
        return "does not apply, because the experiment lacks its arms"
    if experiment.replicates < analysis.min_replicates:
        return f"is descriptive with fewer than {analysis.min_replicates} replicates"
    if hypothesis.test != "paired":
        few = arms < analysis.min_mechanisms
        return f"is descriptive with fewer than {analysis.min_mechanisms} mechanisms" if few else None
    for size, outcome in (
        (1, "cannot reject"),
        (family, f"may be unable to pass Holm's correction over {family} tests"),
    ):
        if not at_most(smallest_attainable_p(experiment.replicates, arms, size), analysis.alpha):
            needed = fewest_replicates(arms, size, alpha=analysis.alpha)
            return outcome + (f"; that takes {needed} replicates" if needed else "")
    return None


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

    Both are at the strictest level of Holm's correction over `protocol`'s family.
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
        if hypothesis.test == "paired":
            tables = [
                Comparison(one.pool, "descriptive", one.arms, hypothesis.baselines, hypothesis.strategy).gains
            ]
        else:
            tables = TESTS[hypothesis.test]().measures(one.pool, one.arms, hypothesis.strategy)
        if hypothesis.test == "paired":
            curve = power_curve(tables[0], effect, family=size, alpha=alpha, arms=arms)
            curves.append(place | {"pilot_replicates": len(tables[0])} | curve.to_json())
        if tables and planned and (hypothesis.name, planned.name) in family:
            found[hypothesis.name, one.name] = _smallest(tables, planned.replicates, arms, size, alpha)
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


def _smallest(tables: list[Array], planned: int, arms: int, family: int, alpha: float) -> dict[str, Any]:
    """`tables` are a paired test's gains, or a correlation test's two measures."""
    sizes = sorted({planned, *SIZES})
    found: dict[str, Any] = {"replicates": planned, "arms": arms, "pilot_replicates": len(tables[0])}
    if len(tables) == 1:
        studies = {size: PairedStudies(tables[0], size, arms, family, alpha) for size in sizes}
        effects = {size: own.smallest_effect() for size, own in studies.items()}
        found["effect_not_fragile"] = studies[planned].smallest_effect(not_fragile=True)
    else:
        effects = {size: smallest_tau(tables[0], tables[1], size, arms, family, alpha) for size in sizes}
        found["effect_with_twice_the_arms"] = smallest_tau(
            tables[0], tables[1], planned, 2 * arms, family, alpha
        )
    return found | {
        "effect": effects[planned],
        "sizes": [{"replicates": size, "effect": effect} for size, effect in effects.items()],
        "spread_up_to": spread_up_to(len(tables[0])),
    }
