"""What a store still lacks, as tasks in the order in which to start them."""

from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from study.execution import followup
from study.execution.runners import runner_of
from study.execution.stacking import Costs
from study.execution.task import Task
from study.execution.units import shape, units
from study.protocol.plan import Replicate
from study.store.claims import Claims
from study.store.contents import Contents
from study.store.shards import FINAL, read_records


@dataclass
class _Unfinished:
    """A replicate whose follow-up waits for its units."""

    open_units: int
    followup: Task | None
    new_shards: list[Path] = field(default_factory=list)


class WorkQueue:
    """Replicates go in order, and a follow-up goes first once it is ready.

    So few weights wait on disk, and a stop leaves whole replicates.
    """

    def __init__(self, contents: Contents, data: Path, replicates: Sequence[Replicate] | None = None) -> None:
        self.contents = contents
        self.store = contents.store
        self.lock = contents.locks[-1]
        self.tasks: list[Task] = []  # all that were lacking at the start
        self.work_elsewhere = 0.0  # that other commands have finished since
        self._ready: deque[Task] = deque()
        self._elsewhere: list[Task] = []  # held by other commands when last tried
        self._replicates: dict[tuple[str, int], _Unfinished] = {}
        self._old_shards = set(contents.shards)
        self._listed: set[str] = set()  # the units that had a shard at the last listing

        costs: dict[str, Costs] = {}
        for replicate in contents.replicates if replicates is None else replicates:
            if contents.is_complete(replicate):
                continue
            experiment = replicate.experiment
            if experiment.name not in costs:
                costs[experiment.name] = runner_of(experiment).costs(self.lock, experiment, data)
            self._add(replicate, costs[experiment.name])
        self.work = sum(task.work for task in self.tasks)
        self.step_bytes = max((each.step_bytes for each in costs.values()), default=0.0)

    def __bool__(self) -> bool:
        return bool(self._ready or self._elsewhere)

    def take(self, claims: Claims) -> Task | None:
        """Claims the next task that no other command has done or is doing."""
        while self._ready:
            task = self._ready.popleft()
            if not self._known_stored(task) and not claims.take(task.unit):
                self._elsewhere.append(task)
            elif self._stored(task):  # its owner writes the shard and then lets go, so look again
                claims.release(task.unit)
                self.work_elsewhere += task.work
                self.finish(task)
            elif self._failed_elsewhere(task):
                claims.release(task.unit)
            else:
                return self._with_results(task) if task.is_followup else task
        return None

    def look_again(self) -> None:
        """Puts back the tasks that other commands held: they may have finished them, or died."""
        self._ready.extendleft(reversed(self._elsewhere))
        self._elsewhere = []

    def retry(self, task: Task) -> None:
        self._ready.appendleft(task)

    def narrowed(self, task: Task, failed: frozenset[str]) -> Task:
        """What is left of a task whose other runs have been stored."""
        stored = self.store.shard_path(task.unit, task.wanted - failed)
        self._replicates[task.experiment, task.replicate].new_shards.append(stored)
        return replace(task, wanted=failed)

    def finish(self, task: Task) -> None:
        if task.is_followup:
            return
        replicate = self._replicates[task.experiment, task.replicate]
        replicate.new_shards.append(self._shard(task))
        replicate.open_units -= 1
        self._release_followup(replicate)

    def _add(self, replicate: Replicate, costs: Costs) -> None:
        status = self.contents.status
        blank = Task(replicate.experiment.name, replicate.index)
        searches = []
        for unit in units(replicate, self.lock.execution):
            wanted = frozenset(run.id for run in unit.runs if status.get(run.id) not in FINAL)
            if wanted:
                cost = costs.by_shape[shape(replicate.experiment, unit.runs[0])]
                work = cost * runner_of(replicate.experiment).steps(unit, wanted)
                searches.append(
                    replace(blank, trials=unit.trials, wanted=wanted, unit=unit.id, step_cost=cost, work=work)
                )
        self.tasks += searches
        self._ready += searches

        waiting = _Unfinished(len(searches), followup=None)
        self._replicates[blank.experiment, blank.replicate] = waiting
        if status.get(replicate.followup_id) not in FINAL:
            work = costs.mean * followup.steps_to_train(replicate)
            waiting.followup = replace(blank, unit=replicate.followup_id, step_cost=costs.mean, work=work)
            self.tasks.append(waiting.followup)
            self._release_followup(waiting)

    def _release_followup(self, replicate: _Unfinished) -> None:
        if replicate.followup and not replicate.open_units:
            self._ready.appendleft(replicate.followup)
            replicate.followup = None

    def _shard(self, task: Task, *, failed: bool = False) -> Path:
        """A finished follow-up's name cannot be known in advance: it depends on what was selected."""
        return self.store.shard_path(task.unit, task.wanted or [task.unit], failed=failed)

    def _known_stored(self, task: Task) -> bool:
        """Whether its shard can be found without listing the store, which is slow on NFS."""
        return task.unit in self._listed if task.is_followup else self._shard(task).exists()

    def _stored(self, task: Task) -> bool:
        if task.is_followup and task.unit not in self._listed:
            names = [path.stem for path in self.store.shard_paths()]
            self._listed = {name.partition("-")[0] for name in names if not name.endswith("-failed")}
        return self._known_stored(task)

    def _failed_elsewhere(self, task: Task) -> bool:
        path = self._shard(task, failed=True)
        return path not in self._old_shards and path.exists()

    def _with_results(self, task: Task) -> Task:
        """A follow-up reads its runs from the store, so it selects from the records that are reported."""
        records = []
        for path in self._replicates[task.experiment, task.replicate].new_shards:
            records += read_records(path)
        index = self.contents.index
        own = (index["experiment"] == task.experiment) & (index["replicate"] == task.replicate)
        records += self.contents.records(own & (index["kind"] == "run"))
        finite = [record for record in records if record.status == "done"]
        return replace(
            task,
            finite={record.id: record.metrics for record in finite},
            stacks={record.id: tuple(record.details.get("trials", ())) for record in finite},
        )
