"""What the paper expects of the representations (its sections 2.2 and 3), measured over replicates."""

import re
from dataclasses import dataclass
from typing import Literal

import numpy as np
from pydantic import Field

from analysis.evidence.choices import Choices
from analysis.evidence.descriptives import margin, mean
from analysis.evidence.grid import NO_ROW, values
from analysis.evidence.models import ArmSummary, ExperimentSummary, Model
from analysis.inference.results import Array, Interval, Statistic
from study.invariance.selection import IRM
from study.protocol.schema import ERM

HIGH_CKA = 0.5  # the paper says only "low" and "high"
DOMAIN = "decode/logistic/domain_within_class"
BETWEEN = "cka/linear"  # the similarity of one model's features in different environments
Side = Literal["low", "high"]
# A side is the finding where the paper expects neither. `uninformative`: the measure cannot tell.
Finding = Literal["met", "not met", "mixed", "unclear", "uninformative", "low", "high"]


@dataclass(frozen=True)
class Expectation:
    """A probe of a group of arms: against `HIGH_CKA` or, as a paired difference, against another group."""

    group: str
    probe: str
    expected: Side | None
    minus: str = ""
    inner: bool = False  # at the layer before the last


EXPECTATIONS = {
    "erm_between": Expectation("erm", BETWEEN, "low"),
    "girm_between": Expectation("girm", BETWEEN, None),
    "oracle_between": Expectation("oracle", BETWEEN, None),
    "girm_against_erm": Expectation("girm", "cka_erm/linear", "low"),
    "distributed_within": Expectation("distributed", BETWEEN, "high", inner=True),
    "distributed_end": Expectation("distributed", BETWEEN, "high"),
    "domain_against_erm": Expectation("girm", DOMAIN, "low", "erm"),
    "class_against_erm": Expectation("girm", "decode/logistic/class", None, "erm"),
    "domain_against_irm": Expectation("distributed", DOMAIN, "low", "irm", inner=True),
}


class Estimate(Model):
    """The mean over replicates with a t interval. `side` is where the whole interval lies."""

    mean: Statistic
    interval: Interval
    side: Side | None


class Penalised(Estimate):
    """Over only the selected runs that trained with their penalty on. The others are in effect ERM's."""

    by_arm: dict[str, Estimate]


class Observation(Estimate):
    """This estimates the mean over `arms`. For arms with a penalty, `finding` rests on `penalised`."""

    layer: str
    arms: list[str]
    penalised: Penalised | None = None
    finding: Finding = "unclear"


class Closest(Estimate):
    experiment: str
    arm: str


class Expected(Model):
    """An expectation over the study. `findings` lists the experiments that gave each finding.

    A mean over arms can hide one that differs. So where an expectation is not met, `closest` is the arm that
    came nearest to it with its penalty on. If its `side` is null, it may have met it.
    """

    expected: Side | None
    finding: Finding
    findings: dict[Finding, list[str]]
    closest: Closest | None = None


class Observations(Model):
    expectations: dict[str, Observation] = Field(default={})


def _groups(arms: list[ArmSummary]) -> dict[str, list[str]]:
    girm = [arm for arm in arms if arm.role == "mechanism" and arm.method == "girm"]
    return {
        "erm": [arm.name for arm in arms if arm.name == ERM],
        "oracle": [arm.name for arm in arms if arm.role == "oracle" and not arm.mechanism],
        "girm": [arm.name for arm in girm],
        "irm": [arm.name for arm in girm if arm.mechanism == IRM],
        "distributed": [arm.name for arm in girm if re.search("A2|A3", arm.mechanism or "")],
    }


def observe(choices: Choices, summary: ExperimentSummary) -> Observations:
    groups = _groups(summary.arms)
    measured = {name.rsplit("/", 1)[1] for arm in summary.arms for name in arm.probes}
    depths = [depth for depth in ("first", "middle", "last") if depth in measured]
    found = {}
    for name, asked in EXPECTATIONS.items():
        has_arms = groups["girm"] and groups[asked.group] and groups[asked.minus or asked.group]
        from_end = 2 if asked.inner else 1
        if has_arms and len(depths) >= from_end:
            observation = _observe(choices, summary, asked, depths[-from_end])
            if observation:
                found[name] = observation
    for name, observation in found.items():
        observation.finding = _finding(EXPECTATIONS[name], observation, found.get("oracle_between"))
    return Observations(expectations=found)


def _observe(
    choices: Choices, summary: ExperimentSummary, asked: Expectation, layer: str
) -> Observation | None:
    grid = choices.grid
    groups = _groups(summary.arms)
    arms = groups[asked.group]
    selected = {
        arm: choices.chosen(arm, summary.described_strategy) for arm in arms + groups.get(asked.minus, [])
    }

    def probed(names: list[str]) -> Array:
        """[arms, R]."""
        rows = np.array([grid.about("probe", selected[name]) for name in names])
        return values(grid.stage("probe"), [f"{asked.probe}/{layer}"], rows)[..., 0]

    def estimate(sample: Array) -> Estimate:
        return _estimate(sample, 0 if asked.minus else HIGH_CKA, grid.analysis.alpha)

    table = probed(arms)
    if asked.minus:
        table = table - mean(probed(groups[asked.minus]))
    if not np.isfinite(table).any():
        return None
    found = Observation(**dict(estimate(mean(table))), layer=layer, arms=arms)
    if asked.group in ("girm", "distributed"):
        off = [[row == NO_ROW or grid.penalty_off(row) for row in selected[arm]] for arm in arms]
        table = np.where(off, np.nan, table)
        by_arm = {arm: estimate(own) for arm, own in zip(arms, table, strict=True) if np.isfinite(own).any()}
        found.penalised = Penalised(**dict(estimate(mean(table))), by_arm=by_arm)
    return found


def _estimate(sample: Array, threshold: float, alpha: float) -> Estimate:
    centre = float(mean(sample))
    half = float(margin(sample, alpha))
    side: Side | None = None
    if centre - half > threshold:
        side = "high"
    elif centre + half < threshold:
        side = "low"
    return Estimate(mean=centre, interval=(centre - half, centre + half), side=side)


def _finding(asked: Expectation, observed: Observation, oracle: Observation | None) -> Finding:
    penalised = observed.penalised
    if penalised and not penalised.by_arm:
        return "uninformative"
    side = (penalised or observed).side
    if side is None:
        return "unclear"
    # An oracle's features are invariant. Where even their similarity is low, a low one says nothing.
    if asked.probe == BETWEEN and asked.group != "oracle" and oracle and side == oracle.side == "low":
        return "uninformative"
    if penalised and any(own.side not in (side, None) for own in penalised.by_arm.values()):
        return "mixed"
    if asked.expected is None:
        return side
    return "met" if side == asked.expected else "not met"


def over_the_study(experiments: list[ExperimentSummary]) -> dict[str, Expected]:
    """An expectation has one finding if all the experiments that can tell agree, and is `mixed` otherwise."""
    observed = {one.name: one.part(Observations).expectations for one in experiments}
    found = {}
    for name, asked in EXPECTATIONS.items():
        findings: dict[Finding, list[str]] = {}
        for experiment, own in observed.items():
            if name in own:
                findings.setdefault(own[name].finding, []).append(experiment)
        if findings:
            telling: set[Finding] = set(findings) - {"uninformative"} or {"uninformative"}
            overall: Finding = telling.pop() if len(telling) == 1 else "mixed"
            found[name] = Expected(expected=asked.expected, finding=overall, findings=findings)
            if overall == "not met":
                missed = {experiment: observed[experiment][name] for experiment in findings[overall]}
                found[name].closest = _closest(missed, asked)
    return found


def _closest(observed: dict[str, Observation], asked: Expectation) -> Closest | None:
    arms = []
    for experiment, own in observed.items():
        by_arm = own.penalised.by_arm if own.penalised else {}
        arms += [Closest(**dict(each), experiment=experiment, arm=arm) for arm, each in by_arm.items()]
    nearest = min if asked.expected == "low" else max
    return nearest(arms, key=lambda arm: arm.mean, default=None)
