"""Selection by the worst environment or group."""

from study.selection.base import Candidate, Strategy


class TrainingEnvironments(Strategy):
    description = "the best worst-case validation score over the training environments"

    def score(self, candidate: Candidate) -> float:
        return min(candidate.scores)


class AllEnvironments(TrainingEnvironments):
    description = "the best worst-case validation score over all environments, unseen ones too"
    sees_unseen = True


class WorstGroup(Strategy):
    description = "the best validation score in the worst group"
    reads_groups = True

    def score(self, candidate: Candidate) -> float:
        return min(candidate.groups.values())
