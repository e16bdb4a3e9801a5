"""The three rules of DomainBed (Gulrajani and Lopez-Paz 2021), with its order among equals."""

import math
from collections.abc import Mapping, Sequence
from statistics import fmean

import numpy as np

from study.protocol.schema import Experiment
from study.selection.base import Candidate, Strategy


class TrainingDomain(Strategy):
    description = "the best mean validation score over the training environments"

    def read(self, candidate: Candidate) -> Mapping[str, float]:
        return candidate.training

    def score(self, candidate: Candidate) -> float:
        return fmean(self.read(candidate).values())

    def best(self, shortlist: Sequence[Candidate]) -> list[Candidate]:
        """Takes the means of fractions, as DomainBed does, because its rounding decides between equals."""
        means = [np.mean([points / 100 for points in self.read(each).values()]) for each in shortlist]
        highest = max(means)
        return [each for each, mean in zip(shortlist, means, strict=True) if mean == highest]

    def precedence(self, candidate: Candidate) -> tuple[float, float]:
        """The highest trial, at its earliest checkpoint."""
        return -candidate.trial, candidate.checkpoint or math.inf


class LeaveOneOut(TrainingDomain):
    description = "the best mean score on each training environment, when trained without it"
    leaves_out = True

    def read(self, candidate: Candidate) -> Mapping[str, float]:
        return candidate.left_out


class TestDomain(TrainingDomain):
    description = "the best mean validation score over the unseen environments, at the last checkpoint"
    sees_unseen = True

    def shortlist(self, candidates: Sequence[Candidate]) -> list[Candidate]:
        return [candidate for candidate in candidates if candidate.checkpoint is None]

    def read(self, candidate: Candidate) -> Mapping[str, float]:
        return candidate.unseen

    def refusal(self, experiment: Experiment) -> str | None:
        return None if experiment.unseen_environments else "needs an unseen environment"
