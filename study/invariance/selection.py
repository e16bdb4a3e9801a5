"""S3: selection by a held-out penalty and by the mean score, on the training environments. No torch."""

import math
from collections.abc import Sequence
from typing import ClassVar

from study.protocol.schema import DEFAULT_METHOD, ERM, STACKED, Arm, Experiment
from study.selection.base import TIE, Candidate, Strategy

IRM = "A1"  # the paper's IRM; its penalty stands in where an arm has no mechanism
# Sensitivity analyses: without the guard, on the validation or on the training splits.
VARIANTS = ("S3a_unguarded", "S3b_unguarded", "S3a_fit", "S3b_fit")


def recorded_mechanisms(experiment: Experiment, arm: Arm | None = None) -> list[str]:
    """Those whose penalty this arm's runs record, or any run: arms' own, A1, and the parts of combinations.

    The controls set each arm's penalty against ERM's and the oracle's, so those record all.
    """
    own = arm and experiment.evaluation.penalties == "own" and arm.name != ERM and arm.role != "oracle"
    whole = [each.mechanism for each in ([arm] if arm and own else experiment.arms) if each.mechanism]
    return list(dict.fromkeys([*whole, IRM, *(part for name in whole for part in name.split("+"))]))


class S3(Strategy):
    """Keeps a quantile of the trials by one criterion, and chooses among them by the other."""

    stages = ("penalty",)
    guarded: ClassVar[bool] = True

    def score(self, candidate: Candidate) -> float:
        return candidate.mean

    def penalty(self, candidate: Candidate) -> float:
        prefix = f"penalty/{self.split}/{candidate.mechanism or IRM}"
        return max(sum(candidate.metrics[f"{prefix}/{name}"] for name in candidate.training), 0.0)

    def applies(self, arm: Arm) -> bool:
        return arm.trainer == STACKED  # no other's runs record a penalty

    def note(self, arm: Arm) -> str | None:
        if arm.method == DEFAULT_METHOD:
            return None
        return f"S3 ranks '{arm.name}' by {arm.mechanism or IRM}'s gradient penalty, not by one of its own."

    def _guard(self, candidates: Sequence[Candidate]) -> tuple[list[Candidate], int]:
        """The trials that pass, and how many of them the first criterion keeps."""
        # A zero predictor has zero penalty, so it would otherwise win.
        useful = [c for c in candidates if c.mean > c.constant + self.analysis.guard_points + TIE]
        pool = useful if self.guarded and useful else list(candidates)
        return pool, max(1, math.ceil(len(pool) * self.analysis.quantile - TIE))

    def _least_penalised(self, pool: Sequence[Candidate], count: int = 1) -> list[Candidate]:
        penalties = [self.penalty(c) for c in pool]
        limit = sorted(penalties)[count - 1]
        return [c for c, penalty in zip(pool, penalties, strict=True) if penalty <= limit]

    def _highest(self, pool: Sequence[Candidate], count: int = 1) -> list[Candidate]:
        limit = sorted(c.mean for c in pool)[-count]
        return [c for c in pool if c.mean >= limit - TIE]


class PenaltyFirst(S3):
    description = "the best mean validation score among the trials with the lowest penalties"

    def shortlist(self, candidates: Sequence[Candidate]) -> list[Candidate]:
        return self._least_penalised(*self._guard(candidates))

    def best(self, shortlist: Sequence[Candidate]) -> list[Candidate]:
        return self._least_penalised(self._highest(shortlist))


class ScoreFirst(S3):
    description = "the lowest penalty among the trials with the best mean validation scores"

    def shortlist(self, candidates: Sequence[Candidate]) -> list[Candidate]:
        return self._highest(*self._guard(candidates))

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
