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
    training: Mapping[str, float]  # each training environment's score
    unseen: Mapping[str, float]  # each unseen one's; empty unless the strategy `sees_unseen`
    constant: float  # the constant predictor's mean score on the training environments
    metrics: Mapping[str, float]  # as recorded, on those environments' training and validation splits
    mechanism: str | None  # its arm's
    checkpoint: int | None = None  # None: the final one
    groups: Mapping[str, float] = field(default_factory=dict)  # on the training environments' rows
    # Each training environment's score on its training split, when the trial was trained without it.
    left_out: Mapping[str, float] = field(default_factory=dict)

    @property
    def scores(self) -> list[float]:
        return [*self.training.values(), *self.unseen.values()]

    @property
    def mean(self) -> float:
        return fmean(self.scores)


class Strategy:
    """A subclass needs `score`. The highest wins, and of equals the first by `precedence`."""

    revision: ClassVar[int] = 1
    description: ClassVar[str] = ""  # a phrase, for the report
    sees_unseen: ClassVar[bool] = False  # its results are then labelled as oracle selection
    reads_groups: ClassVar[bool] = False  # so `Candidate.groups` is measured by its metric
    leaves_out: ClassVar[bool] = False  # so the trainings behind `Candidate.left_out` are made
    split: ClassVar[Literal["fit", "validation"]] = "validation"  # on which candidates are scored

    def __init__(self, analysis: Analysis) -> None:
        self.analysis = analysis

    def score(self, candidate: Candidate) -> float:
        raise NotImplementedError

    def shortlist(self, candidates: Sequence[Candidate]) -> list[Candidate]:
        """Those from which `best` chooses. It is given at least one, and keeps at least one."""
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
