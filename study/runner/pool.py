"""Worker processes on this machine."""

import multiprocessing
import os
from concurrent.futures import Future, ProcessPoolExecutor
from pathlib import Path
from typing import Any

import torch

from study.runner.worker import Task, Worker, ignore_interrupts
from study.store.folder import Store
from study.store.lock import Lock
from study.store.shards import Record

_process: dict[str, Any] = {}


def default_workers(device: torch.device) -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return cores if device.type == "cpu" else 1


class LocalPool:
    def __init__(self, lock: Lock, store: Store, data: Path, device: torch.device, workers: int) -> None:
        context = multiprocessing.get_context("spawn")  # neither CUDA nor OpenMP survives a fork
        self.workers, self.stop, self.work = workers, context.Event(), context.Value("d", 0.0)
        self.executor = ProcessPoolExecutor(
            workers, context, _start, (lock, store, data, device, self.stop, self.work)
        )

    def submit(self, task: Task) -> Future[list[Record]]:
        return self.executor.submit(_run, task)

    def close(self) -> None:
        self.stop.set()
        self.executor.shutdown(cancel_futures=True)


def _start(lock: Lock, store: Store, data: Path, device: torch.device, stop: Any, work: Any) -> None:
    ignore_interrupts()
    _process.update(worker=Worker(lock, store, data, device), stop=stop, work=work)


def _run(task: Task) -> list[Record]:
    def advance(amount: float) -> None:
        with _process["work"].get_lock():
            _process["work"].value += amount

    return _process["worker"].run(task, _process["stop"].is_set, advance)
