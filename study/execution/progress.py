"""Progress with the time left, on standard error: a bar in a terminal, a line now and then in a log."""

import sys
import time
from datetime import timedelta
from typing import Self

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeElapsedColumn

LOG_SECONDS = 30
REDRAW_SECONDS = 0.2
SETTLING_SECONDS = 2  # of work, before the pace says anything


class ProgressBar:
    def __init__(self, label: str, total: float) -> None:
        self.console = Console(stderr=True)
        self.label = label
        self.total = total
        columns = (
            TextColumn("{task.description}", markup=False),
            BarColumn(),
            TaskProgressColumn(),
            TimeElapsedColumn(),
            TextColumn("{task.fields[left]}", markup=False),
        )
        self.bar = Progress(
            *columns,
            console=self.console,
            auto_refresh=False,
            redirect_stdout=False,
            disable=not self.console.is_terminal,
        )
        self.task = self.bar.add_task(label, total=1, left="")
        self.drawn = self.logged = self.started = time.monotonic()

    def __enter__(self) -> Self:
        self.bar.start()
        return self

    def __exit__(self, *_: object) -> None:
        if self.console.is_terminal:
            self.bar.update(self.task, left="")
            self.bar.stop()

    def show(self, work: float, *, finished: bool = False, remark: str = "", stuck: bool = False) -> None:
        now = time.monotonic()
        share = 1.0 if finished else min(work / max(self.total, 1.0), 0.99)
        if not work:
            self.started = now  # the workers' start says nothing of their pace
        if not finished and now - self.drawn < REDRAW_SECONDS:
            return
        self.drawn = now
        spent = now - self.started
        known = 0 < share < 1 and spent >= SETTLING_SECONDS and not stuck
        left = f"{timedelta(seconds=round(spent * (1 - share) / share))} left" if known else ""
        text = ", ".join(filter(None, (left, remark)))
        self.bar.update(self.task, completed=share, left=text, refresh=True)
        if not self.console.is_terminal and (finished or now - self.logged >= LOG_SECONDS):
            self.logged = now
            print(f"{self.label}: {share:.0%} {text}".rstrip(), file=sys.stderr, flush=True)
