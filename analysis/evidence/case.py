"""What a test is given, and the parts of its result that every test shares."""

from dataclasses import dataclass
from typing import TypeVar

import numpy as np

from analysis.evidence.choices import Choices
from analysis.evidence.models import NEGLIGIBLE, ORACLE, Entry, Result, Status
from analysis.evidence.pool import Pool
from analysis.inference.concordance import ConcordanceResult
from analysis.inference.correlation import CorrelationResult
from analysis.inference.paired import Decision
from study.protocol.schema import Analysis, Experiment, Hypothesis

E = TypeVar("E", bound=Entry)


@dataclass
class Case:
    """A hypothesis, with the runs of one experiment or pool on which to test it."""

    hypothesis: Hypothesis
    name: str  # of the experiment or the pool
    pool: Pool
    alpha: float  # the two-sided level
    unfinished: Status | None = None  # its standing, if it cannot be tested yet or any more
    verdict_only: bool = False  # at a look nothing else is read, so a test may skip its further analyses

    def __post_init__(self) -> None:
        if not all(member.grid.knows_rows for member in self.pool.members):
            self.hypothesis = self.hypothesis.model_copy(update={"scope": "seeds"})

    @property
    def experiment(self) -> Experiment:
        """A pool's first experiment stands for it. The others differ only in the domain held out."""
        return self.pool.first.grid.experiment

    @property
    def analysis(self) -> Analysis:
        return self.pool.first.grid.analysis

    @property
    def arms(self) -> list[str]:
        """The arms that the hypothesis is about, without its baselines."""
        return self.experiment.contenders(self.hypothesis)

    def entry(self, kind: type[E], margin: float, usable: int | None = None, lacks: str | None = None) -> E:
        """An entry with no result yet, for the test to fill in. Only a `tested` one may get a verdict.

        `usable` counts the replicates that the test can use, if those are not all the complete ones.
        `lacks` gives any other reason why there can be no verdict.
        """
        hypothesis = self.hypothesis
        choices = self.pool.first
        count = len(self.pool.replicates) if usable is None else usable
        if self.unfinished:
            planned = self.experiment.replicates
            lacks = f"an amendment ended the registered plan after {count} of {planned} replicates"
        elif count < self.analysis.min_replicates:
            lacks = f"a verdict needs {self.analysis.min_replicates} replicates, and this has {count}"
        standing: Status = self.unfinished or ("descriptive" if lacks else "tested")
        entry = kind(
            **untested(choices, hypothesis.strategy, standing).model_dump(exclude_unset=True),
            **hypothesis.model_dump(include={"test", "strategy", "baseline", "scope", "beat_constant"}),
            hypothesis=hypothesis.name,
            experiment=self.name,
            standing=standing,
            descriptive_because=None if standing == "provisional" else lacks,
            arms=self.arms,
            replicates=count,
            alpha=self.alpha,
            margin=margin,
            labelled_arms={},
            statistics=None,
            # The entry's place in the study is filled in once the test has returned it.
            confirmatory=False,
            p_holm=None,
            confirmed=False,
            lock=0,
            after_amendment=False,
            amended=None,
        )
        if self.experiment.looks:
            entry.looks = self.experiment.looks
        if hypothesis.outcome != "accuracy":
            entry.outcome = hypothesis.outcome
            entry.points = float(choices.measure.points)
        if (hypothesis.over, hypothesis.aggregate) != ("all", "worst"):
            entry.over = hypothesis.over
            entry.aggregate = hypothesis.aggregate
        if self.name != self.experiment.name:
            entry.pooled = [member.grid.experiment.name for member in self.pool.members]
        return entry


def untested(choices: Choices, strategy: str, standing: Status, estimate: float = np.nan) -> Result:
    """An estimate with no test."""
    return Result(
        verdict=None if standing == "provisional" else "descriptive",
        p_two_sided=None,
        interval=None,
        labels=[ORACLE] if choices.rule(strategy).sees_unseen else [],
        estimate=estimate,
    )


def add_test(result: Result, test: Decision | ConcordanceResult | CorrelationResult, alpha: float) -> None:
    """Gives a result the verdict, p-value and interval of a test at this level."""
    result.verdict = test.verdict
    result.p_two_sided = test.p_two_sided
    result.interval = test.interval
    result.alpha = alpha
    if test.negligible:
        result.labels.insert(0, NEGLIGIBLE)
