"""What a store still lacks, as tasks in the order in which to start them."""

from collections import Counter, deque
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from study.execution import followup
from study.execution.search import steps_to_train
from study.execution.stacking import workloads
from study.execution.units import shape, units
from study.execution.worker import Task
from study.protocol.plan import Replicate
from study.protocol.schema import Experiment
from study.store.claims import Claims
from study.store.contents import Contents
from study.store.repair import FINAL
from study.store.shards import read_records

# Bytes that a step holds for each activation and weight: float32, with its gradients of two orders.
BYTES_AN_ELEMENT = 4 * 8


class WorkQueue:
    """Replicates go in order, and a follow-up goes first once it is ready. So few weights wait on disk, and
    a stop leaves whole replicates."""

    def __init__(self, contents: Contents, data: Path, replicates: Sequence[Replicate] | None = None) -> None:
        self.contents, self.store, self.data = contents, contents.store, data
        self.execution = contents.locks[-1].execution
        self.ready: deque[Task] = deque()
        self.elsewhere: list[Task] = []  # held by other commands when last tried
        self.followups: dict[tuple[str, int], Task] = {}
        self.open_units: Counter[tuple[str, int]] = Counter()
        self.new_shards: dict[tuple[str, int], list[Path]] = {}
        self.old_shards = set(contents.shards)
        self.listed: set[str] = set()  # the units that had a shard at the last listing
        self.costs: dict[str, tuple[dict[str, float], float]] = {}
        self.step_bytes = 0.0  # of the largest stack
        for replicate in contents.replicates if replicates is None else replicates:
            if unfinished(contents, replicate):
                self._add(replicate)
        # In the units of `Task.step_cost`.
        self.work = sum(task.work for task in (*self.ready, *self.followups.values()))
        self.work_elsewhere = 0.0  # finished by other commands
        self.size = len(self.ready) + len(self.followups)

    def __bool__(self) -> bool:
        return bool(self.ready or self.elsewhere)

    def take(self, claims: Claims) -> Task | None:
        """The next task that no other command has done or is doing, now claimed."""
        while self.ready:
            task = self.ready.popleft()
            # Its owner writes the shard and then lets go, so look again after claiming.
            done = self._stored(task) if task.trials else task.unit in self.listed
            if not done and not claims.take(task.unit):
                self.elsewhere.append(task)
            elif done or self._stored(task):
                claims.release(task.unit)
                self.work_elsewhere += task.work
                self.finish(task)
            elif self._failed_elsewhere(task):
                claims.release(task.unit)
            else:
                return task if task.trials else self._with_results(task)
        return None

    def look_again(self) -> None:
        """At the tasks that other commands held: they may have finished them, or died."""
        self.ready.extendleft(reversed(self.elsewhere))
        self.elsewhere = []

    def retry(self, task: Task) -> None:
        self.ready.appendleft(task)

    def narrowed(self, task: Task, failed: frozenset[str]) -> Task:
        """What is left of a task whose other runs have been stored."""
        stored = self.store.shard_path(task.unit, task.wanted - failed)
        self.new_shards.setdefault((task.experiment, task.replicate), []).append(stored)
        return replace(task, wanted=failed)

    def finish(self, task: Task) -> None:
        key = (task.experiment, task.replicate)
        if task.trials:
            self.new_shards.setdefault(key, []).append(self._shard(task))
            self.open_units[key] -= 1
            self._release_followup(key)

    def _add(self, replicate: Replicate) -> None:
        experiment, status = replicate.experiment, self.contents.status
        key, (costs, mean_cost) = (experiment.name, replicate.index), self._costs(experiment)
        for unit in units(replicate, self.execution):
            if wanted := frozenset(run.id for run in unit.runs if status.get(run.id) not in FINAL):
                cost = costs[shape(experiment, unit.runs[0])]
                work = cost * steps_to_train(unit, wanted)
                self.ready.append(Task(*key, unit.trials, wanted, step_cost=cost, unit=unit.id, work=work))
                self.open_units[key] += 1
        if status.get(replicate.followup_id) not in FINAL:
            work = mean_cost * followup.steps_to_train(replicate)
            self.followups[key] = Task(*key, step_cost=mean_cost, unit=replicate.followup_id, work=work)
            self._release_followup(key)

    def _costs(self, experiment: Experiment) -> tuple[dict[str, float], float]:
        """Of one step, by shape and on average."""
        if experiment.name not in self.costs:
            found = workloads(self.contents.protocol, experiment, self.data)
            total = sum(each.step_cost * each.trials for each in found.values())
            mean = total / sum(each.trials for each in found.values())
            self.costs[experiment.name] = {label: each.step_cost for label, each in found.items()}, mean
            for label, each in found.items():
                stacked = min(experiment.trials, self.execution.tactics[experiment.name][label].stack_size)
                elements = each.rows * each.network.size.activations + each.network.size.weights
                self.step_bytes = max(self.step_bytes, stacked * elements * BYTES_AN_ELEMENT)
        return self.costs[experiment.name]

    def _release_followup(self, key: tuple[str, int]) -> None:
        if not self.open_units[key] and key in self.followups:
            self.ready.appendleft(self.followups.pop(key))

    def _shard(self, task: Task, *, failed: bool = False) -> Path:
        """A finished follow-up's name cannot be known in advance: it depends on what was selected."""
        return self.store.shard_path(task.unit, task.wanted or [task.unit], failed=failed)

    def _stored(self, task: Task) -> bool:
        if task.trials:
            return self._shard(task).exists()
        if task.unit not in self.listed:  # a listing is slow on NFS, so one serves all that it can
            names = (path.stem for path in self.store.shard_paths())
            self.listed = {name.partition("-")[0] for name in names if not name.endswith("-failed")}
        return task.unit in self.listed

    def _failed_elsewhere(self, task: Task) -> bool:
        path = self._shard(task, failed=True)
        return path not in self.old_shards and path.exists()

    def _with_results(self, task: Task) -> Task:
        """A follow-up reads its runs from the store, so it selects from the records that are reported."""
        key, index = (task.experiment, task.replicate), self.contents.index
        own = (index["kind"] == "run") & (index["experiment"] == key[0]) & (index["replicate"] == key[1])
        records = [record for path in self.new_shards.get(key, []) for record in read_records(path)]
        records += self.contents.records(own)
        finite = [record for record in records if record.status == "done"]
        return replace(
            task,
            finite={record.id: record.metrics for record in finite},
            stacks={record.id: tuple(record.details.get("trials", ())) for record in finite},
        )


def unfinished(contents: Contents, replicate: Replicate) -> bool:
    """Whether any of it is pending, or has failed."""
    ids = (replicate.followup_id, *(run.id for run in replicate.runs))
    return any(contents.status.get(each) not in FINAL for each in ids)
