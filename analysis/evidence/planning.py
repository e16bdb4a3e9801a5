"""What can be said of a protocol's tests before it runs: whether they can reject, and with what power."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cache, cached_property
from typing import Any

import numpy as np

from analysis.evidence.case import Case
from analysis.evidence.choices import Choices
from analysis.evidence.comparison import BELOW_CONSTANT, Comparison
from analysis.evidence.grid import load
from analysis.evidence.pool import Pool
from analysis.evidence.registry import TESTS
from analysis.inference.one_sided import Variance
from analysis.inference.power import (
    FEWEST_PILOTED,
    Design,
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
from study.protocol.schema import CONSTANT, FEWEST_DRAWN, Analysis, Experiment, Hypothesis, Protocol
from study.store.contents import Contents

SIZES = (12, 16, 20, 30)  # replicates, shown beside those planned


def attainable(protocol: Protocol) -> list[dict[str, Any]]:
    """Lists each planned test with the smallest p-value that it can give, and any warning about it."""
    family = {(hypothesis.name, experiment.name) for hypothesis, experiment in protocol.family()}
    rows = []
    for hypothesis in protocol.hypotheses:
        pools = {members[0].name: name for name, members in protocol.pools(hypothesis).items()}
        for experiment in protocol.experiments:
            arms = len(experiment.contenders(hypothesis))
            if arms and experiment.name not in pools:
                continue  # the first experiment of its pool stands for it
            confirmatory = (hypothesis.name, experiment.name) in family
            test = Planned(protocol.analysis, hypothesis, experiment, len(family) if confirmatory else 1)
            is_paired = hypothesis.design.has_baseline and arms
            rows.append(
                {
                    "hypothesis": hypothesis.name,
                    "experiment": pools.get(experiment.name, experiment.name),
                    "arms": arms,
                    "confirmatory": confirmatory,
                    "smallest_p": smallest_attainable_p(experiment.replicates, arms) if is_paired else None,
                    "warning": test.warning(),
                    "looks": test.looks,
                }
            )
    return rows


@dataclass(frozen=True)
class Planned:
    """A hypothesis in one experiment, before any run."""

    analysis: Analysis
    hypothesis: Hypothesis
    experiment: Experiment
    family: int  # the number of tests that share α with it, itself included

    @property
    def arms(self) -> int:
        return len(self.experiment.contenders(self.hypothesis))

    @cached_property
    def looks(self) -> list[dict[str, Any]]:
        """Each look's level, and whether a win in every replicate would reach it."""
        counts = self.experiment.looks or [self.experiment.replicates]
        found = []
        for count, alpha in zip(
            counts, levels(tuple(counts), self.analysis.alpha / self.family), strict=True
        ):
            can_reject = count >= self.analysis.min_replicates
            if self.hypothesis.design.has_baseline:
                can_reject = can_reject and at_most(smallest_attainable_p(count, self.arms), alpha)
            found.append({"replicates": count, "alpha": alpha, "can_reject": can_reject})
        return found

    def warning(self) -> str | None:
        analysis = self.analysis
        experiment = self.experiment
        if not self.arms:
            return "does not apply, because the experiment lacks its arms"
        if experiment.replicates < analysis.min_replicates:
            return f"gets no verdict with fewer than {analysis.min_replicates} replicates"
        if self.hypothesis.design.ranks_mechanisms and self.arms < analysis.min_mechanisms:
            return f"gets no verdict with fewer than {analysis.min_mechanisms} mechanisms"
        meant_to_confirm = self.hypothesis.confirmatory and experiment.role == "confirmatory"
        if meant_to_confirm and not experiment.can_confirm(self.hypothesis):
            return f"is exploratory, unless `test: correlation` has {FEWEST_DRAWN} mechanisms of one family"
        futile = [str(look["replicates"]) for look in self.looks if not look["can_reject"]]
        if not futile:
            return None
        if experiment.looks:
            return f"cannot reach a verdict at the look after {' or '.join(futile)} replicates"
        text = "cannot reach a verdict"
        if self.family > 1:
            text += f" as one of {self.family} confirmatory tests"
        needed = fewest_replicates(self.arms, self.family, alpha=analysis.alpha)
        return f"{text}; that takes {needed} replicates" if needed else text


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
    family = {(hypothesis.name, experiment.name) for hypothesis, experiment in protocol.family()}
    size = max(1, len(family))
    alpha = protocol.analysis.alpha
    curves = []
    found = {}
    for one in _piloted(protocol, pilot):
        hypothesis = one.hypothesis
        planned = one.planned
        place = {"hypothesis": hypothesis.name, "experiment": one.name}
        arms = len(planned.contenders(hypothesis) if planned else one.arms)
        level = alpha
        if planned and planned.looks:
            level = size * levels(tuple(planned.looks), alpha / size)[-1]
        design = Design(arms, size, level)
        sample: Pilot | list[Array]
        if hypothesis.design.has_baseline:
            sample = _gains(one, protocol.analysis.margin_points)
            curve = power_curve(sample, effect, design)
            about = {"pilot_replicates": len(sample.gains), "scope": _scope(sample)}
            curves.append(place | about | curve.to_json())
        else:
            sample = _correlated(one, alpha)
        if sample and planned and (hypothesis.name, planned.name) in family:
            found[hypothesis.name, one.name] = _smallest(sample, planned.replicates, design)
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


def _scope(sample: Pilot) -> str:
    if sample.domains:
        return "domains"
    return "rows" if sample.rows else "seeds"


def _correlated(one: Piloted, alpha: float) -> list[Array]:
    """The two measures that a test correlates across arms. It is empty for a test that does not."""
    hypothesis = one.hypothesis.model_copy(update={"arms": one.arms})
    entry = TESTS[hypothesis.test](Case(hypothesis, one.name, one.pool, alpha, verdict_only=True))
    return [np.array(table) for table in entry.correlated() or ()]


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
            first = present[members[0].name]
            own = planned[name][0] if name in planned else None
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
    """The constant predictor is one more baseline. A pilot without blocks tells nothing of new rows."""
    comparison = Comparison.of(one.pool, one.hypothesis, one.arms, 1.0)
    recorded = all(member.grid.experiment.evaluation.blocks for member in one.pool.members)
    comparison = replace(comparison, new_rows=comparison.new_rows and recorded)
    sides = [comparison.sides.ahead]
    if BELOW_CONSTANT in comparison.sides.conditions:
        sides.append(comparison.sides.conditions[BELOW_CONSTANT])

    def joined(variances: list[Variance | None]) -> Variance | None:
        known = [variance for variance in variances if variance]
        if not known:
            return None
        return Variance(np.hstack([v.value for v in known]), np.hstack([v.freedom for v in known]))

    gains = np.concatenate([side.differences for side in sides], axis=2) - comparison.means[:, None]
    return Pilot(
        gains, joined([side.rows for side in sides]), joined([side.domains for side in sides]), margin
    )


def _smallest(sample: Pilot | list[Array], planned: int, design: Design) -> dict[str, Any]:
    """`sample` holds a paired test's gains, or a correlation test's two measures."""
    sizes = sorted({planned, *SIZES})
    piloted = len(sample.gains if isinstance(sample, Pilot) else sample[0])
    found: dict[str, Any] = {"replicates": planned, "arms": design.arms, "pilot_replicates": piloted}
    if isinstance(sample, Pilot):
        effects = {size: PairedStudies(sample, size, design).smallest_effect() for size in sizes}
    else:
        left, right = sample
        effects = {size: smallest_tau(left, right, size, design) for size in sizes}
        doubled = replace(design, arms=2 * design.arms)
        found["effect_with_twice_the_arms"] = smallest_tau(left, right, planned, doubled)
    return found | {
        "effect": effects[planned],
        "sizes": [{"replicates": size, "effect": effect} for size, effect in effects.items()],
        "spread_up_to": spread_up_to(piloted),
    }
