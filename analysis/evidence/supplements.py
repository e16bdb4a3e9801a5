"""A paper's further analyses, which are added to the evidence of the experiments that they concern."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any, cast

from analysis.evidence.choices import Choices
from analysis.evidence.comparison import Comparison
from analysis.evidence.models import Control, ExperimentSummary, Model, Results
from analysis.evidence.registry import SUPPLEMENTS
from study.protocol.schema import Experiment


@dataclass(frozen=True)
class Supplement:
    name: str
    concerns: Callable[[Experiment], bool]
    settings: tuple[str, ...]
    """Its fields of `Analysis`. A study that it does not concern has no reason to show their defaults."""
    parts: Mapping[type[Model], type[Model]]
    """The fields that it adds to each model of results.json."""
    labels: Mapping[str, str]
    """The labels that `control` may give, each with the words that a reader is shown."""
    strategies: Callable[[Experiment], Iterable[str]]
    """Every test is repeated under these selection strategies."""
    describe: Callable[[Choices, ExperimentSummary], Any]
    """Adds to an experiment's summary, and returns whatever a figure needs beyond results.json."""
    control: Callable[[Choices, str, str, Control], None]
    """Adds to the control of an arm under a strategy."""
    comparisons: Callable[[Comparison], Mapping[str, Comparison]]
    """Gives further sensitivity analyses of a paired test."""
    conclude: Callable[[Results], None]
    """Adds what follows from the study as a whole."""


def every_supplement() -> list[Supplement]:
    return [cast(Supplement, SUPPLEMENTS[name]) for name in SUPPLEMENTS.names()]


def supplements(*experiments: Experiment) -> list[Supplement]:
    """Returns the supplements that concern any of these experiments."""
    return [each for each in every_supplement() if any(map(each.concerns, experiments))]


def every_strategy(choices: Choices, arms: list[str]) -> list[str]:
    """The experiment's and its supplements' strategies that can choose for all these arms."""
    experiment = choices.grid.experiment
    further = [name for each in supplements(experiment) for name in each.strategies(experiment)]
    return choices.strategies(arms, further)
