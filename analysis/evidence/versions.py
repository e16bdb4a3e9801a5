"""A test as one lock has it: what it means, how far its runs have got, and which look decides it."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from analysis.evidence.case import Case
from analysis.evidence.choices import Choices
from analysis.evidence.models import entry_type
from analysis.evidence.pool import Pool
from analysis.evidence.registry import TESTS
from analysis.inference.spending import levels
from analysis.inference.verdicts import DECIDED
from study.protocol.plan import Replicate
from study.protocol.schema import Arm, Experiment, Hypothesis
from study.selection import STRATEGIES
from study.store.contents import Contents

SCORED = {"checkpoints", "max_samples", "penalty_samples", "unseen_rows", "reported"}  # of an evaluation
ONLY_LABELS = ("enforced_ratio", "spurious_ratio")  # thresholds that change no verdict


@dataclass(frozen=True)
class Look:
    replicates: int  # it reads those before this index
    alpha: float
    finished: bool


@dataclass(frozen=True, eq=False)
class Version:
    contents: Contents  # under its lock
    in_force: bool
    hypothesis: Hypothesis
    name: str
    members: list[Experiment]
    choices: Callable[[Experiment, Hypothesis], Choices]

    @property
    def lock(self) -> int:
        return len(self.contents.locks) - 1

    @property
    def _reads_adaptation(self) -> bool:
        return self.hypothesis.design.ranks_mechanisms

    @property
    def arms(self) -> list[Arm]:
        """The arms whose runs it reads."""
        first = self.members[0]
        found = first.tested(self.hypothesis)
        if first.erm and self._reads_adaptation:
            found.append(first.erm)
        return found

    @cached_property
    def rules(self) -> list[Any]:
        """What is asked, of which data, and on how much evidence."""
        protocol = self.contents.protocol
        first = self.members[0]
        unread = {*entry_type(self.hypothesis.test).unread_settings, *ONLY_LABELS}
        return [
            self.hypothesis.model_dump(exclude={"question", "confirmatory", "arms"}),
            sorted(first.contenders(self.hypothesis)),
            protocol.analysis_of(first).model_dump(exclude=unread),
            protocol.seed,
            [(e.name, e.data, e.replicates, e.looks, e.trials, e.stratified) for e in self.members],
        ]

    @cached_property
    def design(self) -> list[Any]:
        """All that its result depends on. Wording, other arms and further measurements are no part of it."""
        first = self.members[0]
        hypothesis = self.hypothesis
        adaptation = [first.adaptation.model_dump(exclude={"joint"}), first.followup_revision]
        return [
            self.rules,
            {arm.name: _recipe(arm) for arm in self.arms},
            [first.network, first.revision, first.evaluation.model_dump(include=SCORED)],
            first.metric(hypothesis.outcome).revision,
            {each.revision for each in first.selections if each.strategy == hypothesis.strategy} - {1},
            adaptation if self._reads_adaptation else [],
        ]

    @cached_property
    def _replicates(self) -> list[Replicate]:
        names = {member.name for member in self.members}
        return [one for one in self.contents.replicates if one.experiment.name in names]

    def _is_pending(self, replicate: Replicate) -> bool:
        """An amendment replaces the follow-ups to come, so an earlier version waits only if it reads them."""
        edited = self.contents.was_edited(f"{STRATEGIES.kind} {self.hypothesis.strategy}")
        if self.in_force or edited or self._reads_adaptation:
            return self.contents.is_pending(replicate)
        return any(run.id not in self.contents.status for run in replicate.runs)

    def _has_failed(self, replicate: Replicate) -> bool:
        return self.contents.followup_state(replicate) == "failed"

    def whole(self, count: int) -> int:
        """How many of the first replicates are finished, with no failure in any member."""
        own = [one for one in self._replicates if one.index < count]
        broken = {one.index for one in own if self._is_pending(one) or self._has_failed(one)}
        return len({one.index for one in own} - broken)

    def has_verdict(self, look: Look) -> bool:
        return look.finished and self.whole(look.replicates) >= self.contents.protocol.analysis.min_replicates

    def look(self, alpha: float, stops: Mapping[str, int]) -> Look:
        """The first look that decides it, else the last that `stops` allows, or the one that it waits for."""
        first = self.members[0]
        planned = first.looks or [first.replicates]
        most = max(planned[0], min(stops.get(member.name, math.inf) for member in self.members))
        level_at = dict(zip(planned, levels(tuple(planned), alpha), strict=True))
        allowed = [count for count in planned if count <= most]
        for count in allowed:
            level = level_at[count]
            finished = not any(self._is_pending(one) for one in self._replicates if one.index < count)
            if not finished or count == allowed[-1] or self._is_decided(count, level):
                break
        return Look(count, level, finished)

    def _is_decided(self, count: int, alpha: float) -> bool:
        pool = Pool([self.choices(member, self.hypothesis).first(count) for member in self.members])
        case = Case(self.hypothesis, self.name, pool, alpha, verdict_only=True)
        return TESTS[self.hypothesis.test](case).verdict in DECIDED

    def is_mended_by(self, later: "Version") -> bool:
        """Whether failures left too few replicates for a verdict, and `later` changes only how the failed
        arms train, or what all arms share."""
        first = self.members[0]
        enough = min(self.contents.protocol.analysis.min_replicates, first.replicates)
        failed = any(map(self._has_failed, self._replicates))
        if later.rules != self.rules or not failed or self.whole(first.replicates) >= enough:
            return False
        runs = (run for one in self._replicates for run in one.runs)
        broken = {run.arm.name for run in runs if self.contents.status.get(run.id) == "failed"}
        shared = {"search": {"batch_size"}, "training": {"precision"}}
        after = {arm.name: _recipe(arm, shared) for arm in later.arms}
        return all(arm.name in broken or _recipe(arm, shared) == after[arm.name] for arm in self.arms)

    def shares_runs_with(self, contents: Contents) -> bool:
        """Whether that plan goes on making this one's runs."""
        planned = {run.id for one in contents.replicates if one.index == 0 for run in one.runs}
        return all(run.id in planned for one in self._replicates if one.index == 0 for run in one.runs)


def _recipe(arm: Arm, ignored: Mapping[str, set[str]] | None = None) -> dict[str, Any]:
    return arm.model_dump(exclude={"role": True, "leave_one_out": True, **(ignored or {})})
