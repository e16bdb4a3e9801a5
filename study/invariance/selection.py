"""S3: selection by a held-out penalty and by the mean score, on the training environments. No torch."""

import math
from collections.abc import Sequence
from typing import ClassVar

from study.errors import expected_one_of
from study.protocol.invariance import DEFAULT_METHOD
from study.protocol.schema import ERM, STACKED, Arm, Experiment
from study.selection.base import TIE, Candidate, Strategy

IRM = "A1"  # the paper's IRM; its penalty stands in where an arm has no mechanism
# Sensitivity analyses: without the guard, on the validation or on the training splits.
VARIANTS = ("S3a_unguarded", "S3b_unguarded", "S3a_fit", "S3b_fit")


def recorded_mechanisms(experiment: Experiment, arm: Arm | None = None) -> list[str]:
    """The mechanisms whose penalty this arm's runs record, or any run: the arms' own, their parts, and A1.

    The controls set each arm's penalty against ERM's and the oracle's, so those record all.
    """
    arms = experiment.arms
    if arm and experiment.evaluation.penalties == "own" and arm.name != ERM and arm.role != "oracle":
        arms = [arm]
    whole = [each.mechanism for each in arms if each.mechanism]
    parts = [part for name in whole for part in name.split("+")]
    return list(dict.fromkeys([*whole, IRM, *parts]))


class S3(Strategy):
    """Keeps a quantile of the trials by one criterion, and chooses among them by the other.

    The penalty is that of the arm's own mechanism, or for every arm that of the mechanism in the argument.
    """

    stages = ("penalty",)
    takes_argument = True
    guarded: ClassVar[bool] = True

    def __init_subclass__(cls) -> None:
        if cls.argument:
            cls.description += f", where the penalty is {cls.argument}'s for every arm"

    def score(self, candidate: Candidate) -> float:
        return candidate.mean

    def penalty(self, candidate: Candidate) -> float:
        prefix = f"penalty/{self.split}/{self.argument or candidate.mechanism or IRM}"
        return max(sum(candidate.metrics[f"{prefix}/{name}"] for name in candidate.training), 0.0)

    def refusal(self, experiment: Experiment) -> str | None:
        if not self.argument:
            return None
        shared = experiment.model_copy(update={"arms": [arm for arm in experiment.arms if not arm.network]})
        known = recorded_mechanisms(shared)
        if self.argument not in known:
            return f"needs an arm with that mechanism: {expected_one_of(self.argument, known)}"
        if any(self.argument not in recorded_mechanisms(shared, a) for a in shared.arms if self.applies(a)):
            return "needs that penalty of every run. Set `evaluation: {penalties: all}`"
        return None

    def applies(self, arm: Arm) -> bool:
        if self.argument and arm.network:
            return False  # its own network may lack the layers of another arm's mechanism
        return arm.trainer == STACKED  # no other trainer's runs record a penalty

    def note(self, arm: Arm) -> str | None:
        if self.argument or arm.method == DEFAULT_METHOD:
            return None
        return f"S3 ranks '{arm.name}' by {arm.mechanism or IRM}'s gradient penalty, not by one of its own."

    def _eligible(self, candidates: Sequence[Candidate]) -> Sequence[Candidate]:
        """The candidates that clearly beat the constant predictor, or all of them if none does."""
        # A zero predictor has zero penalty, so it would otherwise win.
        useful = [c for c in candidates if c.mean > c.constant + self.analysis.guard_points + TIE]
        return useful if self.guarded and useful else candidates

    def _quantile(self, candidates: Sequence[Candidate]) -> int:
        """How many of the candidates the first criterion keeps."""
        return max(1, math.ceil(len(candidates) * self.analysis.quantile - TIE))

    def _least_penalised(self, candidates: Sequence[Candidate], count: int = 1) -> list[Candidate]:
        penalties = [self.penalty(c) for c in candidates]
        limit = sorted(penalties)[count - 1]
        return [c for c, penalty in zip(candidates, penalties, strict=True) if penalty <= limit]

    def _highest(self, candidates: Sequence[Candidate], count: int = 1) -> list[Candidate]:
        limit = sorted(c.mean for c in candidates)[-count]
        return [c for c in candidates if c.mean >= limit - TIE]


class PenaltyFirst(S3):
    description = "the best mean validation score among the trials with the lowest penalties"

    def shortlist(self, candidates: Sequence[Candidate]) -> list[Candidate]:
        eligible = self._eligible(candidates)
        return self._least_penalised(eligible, self._quantile(eligible))

    def best(self, shortlist: Sequence[Candidate]) -> list[Candidate]:
        return self._least_penalised(self._highest(shortlist))


class ScoreFirst(S3):
    description = "the lowest penalty among the trials with the best mean validation scores"

    def shortlist(self, candidates: Sequence[Candidate]) -> list[Candidate]:
        eligible = self._eligible(candidates)
        return self._highest(eligible, self._quantile(eligible))

    def best(self, shortlist: Sequence[Candidate]) -> list[Candidate]:
        return self._highest(self._least_penalised(shortlist))


class UnguardedPenaltyFirst(PenaltyFirst):
    """S3a, without first dropping the trials that hardly beat the constant predictor."""

    guarded = False


class UnguardedScoreFirst(ScoreFirst):
    """S3b, without first dropping the trials that hardly beat the constant predictor."""

    guarded = False


class TrainingPenaltyFirst(UnguardedPenaltyFirst):
    description = "the best mean training score among the trials with the lowest penalties"
    split = "fit"


class TrainingScoreFirst(UnguardedScoreFirst):
    description = "the lowest penalty among the trials with the best mean training scores"
    split = "fit"
