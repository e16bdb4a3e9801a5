"""Selection among a script's trials, by what its `select` names."""

from study.protocol.schema import Experiment
from study.selection.base import Candidate, Strategy


class BySelect(Strategy):
    description = "the best value of the script's `select`"

    def score(self, candidate: Candidate) -> float:
        return candidate.mean

    def refusal(self, experiment: Experiment) -> str | None:
        return None if experiment.script else "needs a script"


class ByOracle(BySelect):
    description = "the best value of the script's `select`, which is declared to see test data"
    sees_unseen = True
