"""What can be said of a protocol's tests before it runs: whether they can reject, and with what power."""

from typing import Any

from analysis.evidence.choices import Choices
from analysis.evidence.gains import Comparison
from analysis.evidence.grid import load
from analysis.evidence.pool import Pool
from analysis.inference.power import power_curve
from analysis.inference.verdicts import at_most, fewest_replicates, smallest_attainable_p
from study.errors import InputError
from study.protocol.schema import Experiment, Hypothesis, Protocol
from study.store.contents import Contents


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


def power(protocol: Protocol, pilot: Contents, effect: float) -> list[dict[str, Any]]:
    """The replicates that `effect` points need in `protocol`'s family, given a pilot's spread."""
    rows = []
    grids = {experiment.name: load(pilot, experiment) for experiment in pilot.protocol.experiments}
    for hypothesis in (one for one in protocol.hypotheses if one.baseline):
        for name, members in pilot.protocol.pools(hypothesis).items():
            if hypothesis.outcome not in ("accuracy", "risk", *members[0].evaluation.metrics):
                raise InputError(
                    f"the pilot's {name} has no {hypothesis.outcome}; give it the same hypotheses"
                )
            pool = Pool([Choices(grids[member.name], hypothesis.target) for member in members])
            arms = members[0].contenders(hypothesis)
            gains = Comparison(
                pool, "descriptive", arms, hypothesis.baselines, hypothesis.strategy
            ).differences
            found = power_curve(
                gains, effect, family=max(1, len(protocol.family())), alpha=protocol.analysis.alpha
            )
            place = {"hypothesis": hypothesis.name, "experiment": name}
            rows.append(place | {"pilot_replicates": len(gains)} | found.to_json())
    if not rows:
        raise InputError(f"{pilot.store.root} has the arms of none of this protocol's paired hypotheses")
    return rows
