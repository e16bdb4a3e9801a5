"""What a selection strategy is: a way to choose one of an arm's trials, within a replicate."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from statistics import fmean
from typing import ClassVar, Literal

from study.protocol.schema import Analysis, Arm, Experiment

TIE = 1e-9  # in points


@dataclass(frozen=True, slots=True)
class Candidate:
    """All that a strategy may know of a trial's checkpoint. Scores are in points, and higher is better."""

    trial: int
    """Its number in the replicate."""
    training: Mapping[str, float]
    """Each training environment's validation score, by name."""
    unseen: Mapping[str, float]
    """Each unseen one's. Empty unless the strategy `sees_unseen`."""
    constant: float
    """The constant predictor's mean score on the training environments."""
    metrics: Mapping[str, float]
    """The metrics of those environments' training and validation splits, and never of a test split."""
    mechanism: str | None  # its arm's
    checkpoint: int | None = None
    """Its number, or None for the final one."""
    groups: Mapping[str, float] = field(default_factory=dict)
    """Each group's score on the training environments' rows, if the strategy `reads_groups`."""
    left_out: Mapping[str, float] = field(default_factory=dict)
    """Each training environment's score on its training split, when the trial was trained without it."""

    @property
    def scores(self) -> list[float]:
        """Lists the scores of `training`, and then those of `unseen`."""
        return [*self.training.values(), *self.unseen.values()]

    @property
    def mean(self) -> float:
        """The mean of `scores`."""
        return fmean(self.scores)


class Strategy:
    """A subclass needs `score`. The highest wins, and of equals the first by `precedence`."""

    revision: ClassVar[int] = 1
    """Raise it when the choices change."""
    description: ClassVar[str] = ""
    """A phrase for the report, which completes "chooses"."""
    sees_unseen: ClassVar[bool] = False
    """Fills `Candidate.unseen`. Its results are then labelled as oracle selection."""
    reads_groups: ClassVar[bool] = False
    """Fills `Candidate.groups`."""
    leaves_out: ClassVar[bool] = False
    """Fills `Candidate.left_out`, at the cost of those trainings."""
    stages: ClassVar[tuple[str, ...]] = ()
    """The stages whose measurements of every run it reads in `Candidate.metrics`."""
    split: ClassVar[Literal["fit", "validation"]] = "validation"
    """The split on which candidates are scored."""
    takes_argument: ClassVar[bool] = False
    """A protocol may name it as `NAME(TEXT)`. `refusal` is the place to check that text."""
    argument: ClassVar[str] = ""
    """The text in the brackets, without spaces, or empty."""

    def __init__(self, analysis: Analysis) -> None:
        self.analysis = analysis

    def score(self, candidate: Candidate) -> float:
        """Higher is better. The runs that it chooses are probed, and their weights kept."""
        raise NotImplementedError

    def shortlist(self, candidates: Sequence[Candidate]) -> list[Candidate]:
        """Keeps the candidates from which `best` chooses. It is given at least one, and must keep one."""
        return list(candidates)

    def best(self, shortlist: Sequence[Candidate]) -> list[Candidate]:
        """The winner, and any that tie with it."""
        scores = [self.score(candidate) for candidate in shortlist]
        least = max(scores) - TIE
        return [candidate for candidate, score in zip(shortlist, scores, strict=True) if score >= least]

    def precedence(self, candidate: Candidate) -> tuple[float, float]:
        """Of equals the lowest trial wins, at its earliest checkpoint."""
        return candidate.trial, candidate.checkpoint or math.inf

    def refusal(self, experiment: Experiment) -> str | None:
        """What it needs and the experiment lacks, as a phrase that follows its name."""
        if self.reads_groups and not experiment.evaluation.groups:
            return "needs data with `group_columns`"
        if self.leaves_out and len(experiment.training_environments) < 2:
            return "needs two training environments"
        return None

    def penalty(self, candidate: Candidate) -> float | None:
        """A second criterion, if it reads one. The report shows it beside the score."""
        return None

    def applies(self, arm: Arm) -> bool:
        """Whether this arm's runs record what it reads."""
        return arm.leave_one_out or not self.leaves_out

    def note(self, arm: Arm) -> str | None:
        """A sentence for the reader, where it judges this arm by a stand-in."""
        return None
