"""Runs what a store lacks."""

import signal
import sys
import threading
import time
from collections.abc import Iterator
from concurrent.futures import FIRST_COMPLETED, Future, wait
from contextlib import closing, contextmanager
from pathlib import Path

import torch

from study.runner.agenda import Agenda
from study.runner.pool import LocalPool, default_workers
from study.runner.progress import ProgressBar
from study.runner.worker import Task
from study.store.contents import Contents
from study.store.folder import Store
from study.store.shards import Record


def execute(
    store: Store,
    data: Path,
    device: torch.device,
    *,
    workers: int | None = None,
    deadline: float | None = None,
) -> None:
    """Returns when nothing is left, at the deadline (of `time.monotonic`), or on Ctrl-C or SIGTERM."""
    contents = Contents(store)
    agenda, lock = Agenda(contents, data), contents.locks[-1]
    if not agenda:
        return
    running: dict[Future[list[Record]], Task] = {}
    said: set[str] = set()
    with (
        closing(LocalPool(lock, store, data, device, workers or default_workers(device))) as pool,
        _interrupts() as interrupted,
        ProgressBar(contents.protocol.profile, agenda.work) as bar,
    ):
        while True:
            if interrupted.is_set() or (deadline is not None and time.monotonic() >= deadline):
                pool.stop.set()
            while agenda and len(running) < pool.workers and not pool.stop.is_set():
                task = agenda.pop()
                running[pool.submit(task)] = task
            if not running:
                break
            for future in wait(running, timeout=0.25, return_when=FIRST_COMPLETED).done:
                records = future.result()
                agenda.finish(running.pop(future), records)
                for note in sorted(_notes(records) - said):
                    said.add(note)
                    print(f"girm: {note}", file=sys.stderr)
            bar.show(pool.work.value, finished=not (agenda or running or pool.stop.is_set()))


def _notes(records: list[Record]) -> set[str]:
    """Fallbacks and failures, each to be said once."""
    failures = {f"a unit of {r.experiment} failed: {r.message}" for r in records if r.status == "failed"}
    return failures | {text for record in records for text in record.details.get("fallbacks", [])}


@contextmanager
def _interrupts() -> Iterator[threading.Event]:
    event = threading.Event()
    numbers = (signal.SIGINT, signal.SIGTERM) if threading.current_thread() is threading.main_thread() else ()
    previous = {number: signal.signal(number, lambda *_: event.set()) for number in numbers}
    try:
        yield event
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)
