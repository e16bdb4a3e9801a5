"""A piece of work as it is handed to a worker."""

from dataclasses import dataclass, field, replace

from study.execution.search import run_record
from study.execution.units import Unit, units
from study.protocol.plan import Replicate
from study.stages.followup import Finite, followup_record
from study.store.lock import Lock
from study.store.shards import Record


@dataclass(frozen=True)
class Task:
    """A unit of the search, or with no trials a replicate's follow-up. It is small enough to send."""

    experiment: str
    replicate: int
    trials: tuple[int, ...] = ()
    wanted: frozenset[str] = frozenset()  # the unit's runs that the store lacks
    unit: str = ""  # the id under which it is claimed
    step_cost: float = 1.0  # the work that one step of one run counts as
    work: float = 0.0  # what it is expected to report
    # For a follow-up: the runs that it selects from, and the trials of the stack that each was trained in.
    finite: Finite = field(default_factory=dict)
    stacks: dict[str, tuple[int, ...]] = field(default_factory=dict)

    @property
    def is_followup(self) -> bool:
        return not self.trials

    def replicate_in(self, lock: Lock) -> Replicate:
        return Replicate(lock.protocol, lock.protocol.experiment(self.experiment), self.replicate)

    def unit_in(self, lock: Lock) -> Unit:
        planned = units(self.replicate_in(lock), lock.execution)
        return next(unit for unit in planned if unit.trials == self.trials)

    def of_arm(self, lock: Lock, arm: str) -> "Task":
        """The same unit, of which only this arm's runs are wanted."""
        own = {run.id for run in self.replicate_in(lock).runs if run.arm.name == arm}
        return replace(self, wanted=self.wanted & own)

    def failed(self, lock: Lock, message: str) -> list[Record]:
        """Its records, if it could not be done."""
        if self.is_followup:
            blank = [followup_record(self.replicate_in(lock))]
        else:
            unit = self.unit_in(lock)
            blank = [run_record(run, unit.id) for run in unit.runs if run.id in self.wanted]
        return [replace(record, status="failed", message=message) for record in blank]
