"""The three rules of DomainBed (Gulrajani and Lopez-Paz 2021), with its order among equals."""

import math
from collections.abc import Sequence
from statistics import fmean

from study.protocol.schema import Experiment
from study.selection.base import Candidate, Strategy


class TrainingDomain(Strategy):
    description = "the best mean validation score over the training environments"

    def score(self, candidate: Candidate) -> float:
        return fmean(candidate.training.values())

    def precedence(self, candidate: Candidate) -> tuple[float, float]:
        """The highest trial, at its earliest checkpoint."""
        return -candidate.trial, candidate.checkpoint or math.inf


class LeaveOneOut(TrainingDomain):
    description = "the best mean score on each training environment, when trained without it"
    leaves_out = True

    def score(self, candidate: Candidate) -> float:
        return fmean(candidate.left_out.values())


class TestDomain(TrainingDomain):
    description = "the best mean validation score over the unseen environments, at the last checkpoint"
    sees_unseen = True

    def shortlist(self, candidates: Sequence[Candidate]) -> list[Candidate]:
        return [candidate for candidate in candidates if candidate.checkpoint is None]

    def score(self, candidate: Candidate) -> float:
        return fmean(candidate.unseen.values())

    def refusal(self, experiment: Experiment) -> str | None:
        return None if experiment.unseen_environments else "needs an unseen environment"
