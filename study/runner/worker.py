"""A worker process: takes a task, runs it, and writes its shard."""

import signal
import traceback
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

import torch

from study.plan import Replicate
from study.runner.followup import Finite, clear_weights, followup_record, run_followup
from study.runner.search import run_record, run_unit
from study.runner.site import Site, tune_process
from study.runner.units import units
from study.store.folder import Store
from study.store.lock import Lock
from study.store.shards import Record
from study.training.journal import Journal, Stopped


@dataclass(frozen=True)
class Task:
    """A unit of the search, or with no trials a replicate's follow-up. Small enough to send to a process."""

    experiment: str
    replicate: int
    trials: tuple[int, ...] = ()
    wanted: frozenset[str] = frozenset()  # the unit's runs that the store lacks
    finite: Finite | None = None  # what a follow-up selects from
    step_cost: float = 1.0  # the work that one step of one run counts as


class Worker:
    def __init__(self, lock: Lock, store: Store, data: Path, device: torch.device) -> None:
        tune_process(lock.execution.threads)
        self.lock, self.site = lock, Site(data, device, store)

    def run(
        self, task: Task, should_stop: Callable[[], bool], advance: Callable[[float], None]
    ) -> list[Record]:
        """The records that it stored; none if it was stopped. An error in the work is itself recorded."""
        protocol, execution, store = self.lock.protocol, self.lock.execution, self.site.store
        replicate = Replicate(protocol, protocol.experiment(task.experiment), task.replicate)
        unit = next((unit for unit in units(replicate, execution) if unit.trials == task.trials), None)
        path = store.scratch / f"{unit.id if unit else replicate.followup_id}.safetensors"
        journal = Journal(path, should_stop, lambda steps: advance(steps * task.step_cost))
        try:
            if unit:
                records = run_unit(self.site, unit, task.wanted, journal)
            else:
                records = run_followup(self.site, replicate, execution, task.finite or {}, journal)
        except Stopped:
            return []
        except OSError:
            raise  # a full disk or a missing file would fail every other unit too
        except Exception as error:
            message = "".join(traceback.format_exception_only(error)).strip()
            blank = (
                [run_record(r, unit.id) for r in unit.runs if r.id in task.wanted]
                if unit
                else [followup_record(replicate)]
            )
            records = [replace(record, status="failed", message=message) for record in blank]
        store.append(records)
        journal.discard()
        if not unit and records[0].status == "done":
            clear_weights(self.site, replicate)
        return records


def ignore_interrupts() -> None:
    """The parent decides when to stop, and lets each worker save its checkpoint."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
