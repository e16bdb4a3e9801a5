"""What the paper expects of the representations (its sections 2.2 and 3), measured over replicates."""

import re
from dataclasses import dataclass
from typing import Literal

import numpy as np
from pydantic import Field

from analysis.evidence.choices import Choices
from analysis.evidence.descriptives import margin, mean
from analysis.evidence.grid import values
from analysis.evidence.models import ArmSummary, ExperimentSummary, Model
from analysis.inference.results import Array, Interval, Statistic
from study.invariance.selection import IRM
from study.protocol.schema import ERM

HIGH_CKA = 0.5  # the paper says only "low" and "high"
DOMAIN = "decode/logistic/domain_within_class"


@dataclass(frozen=True)
class Expectation:
    """A probe of a group of arms: against `HIGH_CKA` or, as a paired difference, against another group."""

    group: str
    probe: str
    expected: Literal["low", "high"] | None
    minus: str = ""
    inner: bool = False  # at the layer before the last


EXPECTATIONS = {
    "erm_between": Expectation("erm", "cka/linear", "low"),
    "girm_between": Expectation("girm", "cka/linear", None),
    "oracle_between": Expectation("oracle", "cka/linear", None),
    "girm_against_erm": Expectation("girm", "cka_erm/linear", "low"),
    "distributed_within": Expectation("distributed", "cka/linear", "high", inner=True),
    "distributed_end": Expectation("distributed", "cka/linear", "high"),
    "domain_against_erm": Expectation("girm", DOMAIN, "low", "erm"),
    "class_against_erm": Expectation("girm", "decode/logistic/class", None, "erm"),
    "domain_against_irm": Expectation("distributed", DOMAIN, "low", "irm", inner=True),
}


class Observation(Model):
    """Of each replicate's mean over `arms`, with a t interval. `side` is where the whole interval lies."""

    layer: str
    arms: list[str]
    mean: Statistic
    interval: Interval
    side: Literal["low", "high"] | None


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
    grid, groups, found = choices.grid, _groups(summary.arms), {}
    measured = {name.rsplit("/", 1)[1] for arm in summary.arms for name in arm.probes}
    if not (groups["girm"] and (depths := [d for d in ("first", "middle", "last") if d in measured])):
        return Observations(expectations={})
    rows = {
        arm: grid.about("probe", choices.chosen(arm, summary.described_strategy))
        for arm in {arm for own in groups.values() for arm in own}
    }

    def sample(group: str, key: str) -> Array:
        """[arms, R]."""
        return values(grid.followups["probe"], [key], np.array([rows[arm] for arm in groups[group]]))[..., 0]

    for name, asked in EXPECTATIONS.items():
        if not (groups[asked.group] and groups[asked.minus or asked.group]) or (
            asked.inner and not depths[1:]
        ):
            continue
        layer = depths[-2 if asked.inner else -1]
        key, threshold = f"{asked.probe}/{layer}", 0 if asked.minus else HIGH_CKA
        table = sample(asked.group, key) - (mean(sample(asked.minus, key)) if asked.minus else 0)
        if np.isfinite(table).any():
            centre, half = float(mean(mean(table))), float(margin(mean(table), grid.analysis.alpha))
            found[name] = Observation(
                layer=layer,
                arms=groups[asked.group],
                mean=centre,
                interval=(centre - half, centre + half),
                side="high" if centre - half > threshold else "low" if centre + half < threshold else None,
            )
    return Observations(expectations=found)
