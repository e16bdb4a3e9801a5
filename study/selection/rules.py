"""The paper's strategies for choosing one trial within an arm and replicate. No torch.

`candidate` is the only code here that sees a run's metrics. It passes on no test part, and unseen
environments only for S1.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean

from study.protocol.schema import IRM, Analysis, Experiment, Outcome

STRATEGIES = ("S1", "S2", "S3a", "S3b")
# Sensitivity analyses: S3 without the guard, on the validation or on the fitting parts.
VARIANTS = ("S3a_unguarded", "S3b_unguarded", "S3a_fit", "S3b_fit")
TIE = 1e-9  # in points
RISK_POINTS = -100  # a risk as a score: higher is better, and a point is 0.01


@dataclass(frozen=True, slots=True)
class Candidate:
    """What a strategy may know of a finite trial. Accuracies, or risks in their place, are in points."""

    trial: int
    accuracies: Sequence[float]  # one for each environment that the strategy may see
    penalty: float = math.nan  # S3 only
    constant: float = math.nan  # S3 only: the constant predictor's mean accuracy

    @property
    def mean(self) -> float:
        return fmean(self.accuracies)


def candidate(
    trial: int,
    metrics: Mapping[str, float],
    experiment: Experiment,
    mechanism: str | None,
    strategy: str,
    outcome: Outcome = "accuracy",
) -> Candidate:
    """`mechanism` names the penalty that S3 reads: the arm's own, or None for A1's."""
    part = "fit" if strategy.endswith("_fit") else "validation"
    visible = experiment.environments if strategy == "S1" else experiment.training_environments
    scale = RISK_POINTS if outcome == "risk" else 1
    accuracies = [scale * metrics[f"{outcome}/{part}/{name}"] for name in visible]
    if strategy in ("S1", "S2"):
        return Candidate(trial, accuracies)
    penalty = sum(metrics[f"penalty/{part}/{mechanism or IRM}/{name}"] for name in visible)
    if outcome == "risk":
        assert experiment.zero_risk
        constant = RISK_POINTS * experiment.zero_risk
    else:
        constant = fmean(metrics[f"constant/{part}/{name}"] for name in visible)
    return Candidate(trial, accuracies, max(penalty, 0.0), constant)


def shortlist(candidates: Sequence[Candidate], strategy: str, analysis: Analysis) -> list[Candidate]:
    """The trials that pass S3's guard and its first criterion; all of them for S1 and S2."""
    pool = list(candidates)
    if strategy in ("S1", "S2") or not pool:
        return pool
    if strategy in STRATEGIES:
        # A zero predictor has zero penalty, so it would otherwise win.
        pool = [c for c in pool if c.mean > c.constant + analysis.guard_points + TIE] or pool
    k = max(1, math.ceil(len(pool) * analysis.quantile - TIE))
    if strategy.startswith("S3a"):
        limit = sorted(c.penalty for c in pool)[k - 1]
        return [c for c in pool if c.penalty <= limit]
    limit = sorted((c.mean for c in pool), reverse=True)[k - 1]
    return [c for c in pool if c.mean >= limit - TIE]


def choose(candidates: Sequence[Candidate], strategy: str, analysis: Analysis) -> int | None:
    """The chosen trial, or None if there is no candidate. Remaining ties go to the lowest trial."""
    if strategy not in STRATEGIES + VARIANTS:
        raise ValueError(f"unknown strategy {strategy!r}")
    pool = shortlist(candidates, strategy, analysis)
    if not pool:
        return None
    if strategy in ("S1", "S2"):
        pool = _most_accurate(pool, [min(c.accuracies) for c in pool])
    elif strategy.startswith("S3a"):
        pool = _least_penalised(_most_accurate(pool, [c.mean for c in pool]))
    else:
        pool = _least_penalised(pool)
        pool = _most_accurate(pool, [c.mean for c in pool])
    return min(c.trial for c in pool)


def select(
    finite: Mapping[int, Mapping[str, float]],
    experiment: Experiment,
    mechanism: str | None,
    strategy: str,
    analysis: Analysis,
) -> int | None:
    """Choose among one arm's finite runs, given as trial -> metrics."""
    candidates = [candidate(t, metrics, experiment, mechanism, strategy) for t, metrics in finite.items()]
    return choose(candidates, strategy, analysis)


def _most_accurate(pool: list[Candidate], scores: list[float]) -> list[Candidate]:
    best = max(scores)
    return [c for c, score in zip(pool, scores, strict=True) if score >= best - TIE]


def _least_penalised(pool: list[Candidate]) -> list[Candidate]:
    least = min(c.penalty for c in pool)
    return [c for c in pool if c.penalty == least]
