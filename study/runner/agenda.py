"""What a store still lacks, as tasks in the order in which to start them."""

from collections import Counter, deque
from pathlib import Path

from study.plan import Replicate
from study.protocol.schema import ERM
from study.runner import tactics
from study.runner.followup import adapted_mechanisms
from study.runner.search import steps_to_train
from study.runner.units import shape, units
from study.runner.worker import Task
from study.store.contents import Contents
from study.store.shards import Record, read_records

FINAL = ("done", "diverged")  # a failed record is tried again


class Agenda:
    """Replicates go in order, and a follow-up goes first once it is ready. So few weights wait on disk, and
    a stop leaves whole replicates."""

    def __init__(self, contents: Contents, data: Path) -> None:
        self.contents, execution = contents, contents.locks[-1].execution
        self.searches: deque[Task] = deque()
        self.ready: deque[Replicate] = deque()
        self.open_units: Counter[tuple[str, int]] = Counter()
        self.replicates: dict[tuple[str, int], Replicate] = {}
        self.fresh: dict[tuple[str, int], list[Record]] = {}
        self.mean_costs: dict[str, float] = {}
        self.work = 0.0  # in the units of `Task.step_cost`
        costs: dict[str, dict[str, float]] = {}
        for replicate in contents.replicates:
            experiment, key = replicate.experiment, (replicate.experiment.name, replicate.index)
            if contents.status.get(replicate.followup_id) in FINAL and all(
                contents.status.get(run.id) in FINAL for run in replicate.runs
            ):
                continue
            if experiment.name not in costs:
                found = tactics.workloads(contents.protocol, experiment, data)
                costs[experiment.name] = {label: workload.step_cost for label, workload in found.items()}
                self.mean_costs[experiment.name] = sum(w.step_cost * w.trials for w in found.values()) / sum(
                    w.trials for w in found.values()
                )
            self.replicates[key] = replicate
            for unit in units(replicate, execution):
                if wanted := frozenset(
                    run.id for run in unit.runs if contents.status.get(run.id) not in FINAL
                ):
                    cost = costs[experiment.name][shape(experiment, unit.runs[0])]
                    self.searches.append(Task(*key, unit.trials, wanted, step_cost=cost))
                    self.open_units[key] += 1
                    self.work += cost * steps_to_train(unit, wanted)
            if experiment.adaptation.joint:
                steps = sum(run.steps for run in replicate.runs if run.arm.name == ERM) / experiment.trials
                self.work += self.mean_costs[experiment.name] * steps * len(adapted_mechanisms(replicate))
            if not self.open_units[key]:
                self.ready.append(replicate)

    def __bool__(self) -> bool:
        return bool(self.ready or self.searches)

    def pop(self) -> Task:
        if not self.ready:
            return self.searches.popleft()
        replicate = self.ready.popleft()
        key, index = (replicate.experiment.name, replicate.index), self.contents.index
        stored = index[index["current"] & (index["experiment"] == key[0]) & (index["replicate"] == key[1])]
        records = self.fresh.pop(key, [])
        for shard, rows in stored[stored["kind"] == "run"].groupby("shard")["row"]:
            held = read_records(self.contents.store.root / "shards" / str(shard))
            records += [held[row] for row in rows]
        finite = {record.id: record.metrics for record in records if record.status == "done"}
        return Task(*key, finite=finite, step_cost=self.mean_costs[key[0]])

    def finish(self, task: Task, records: list[Record]) -> None:
        key = (task.experiment, task.replicate)
        if task.trials and records and all(record.status in FINAL for record in records):
            self.fresh.setdefault(key, []).extend(records)
            self.open_units[key] -= 1
            if (
                not self.open_units[key]
                and self.contents.status.get(self.replicates[key].followup_id) not in FINAL
            ):
                self.ready.append(self.replicates[key])
