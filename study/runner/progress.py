"""Progress with the time left, on standard error: a bar in a terminal, a line now and then in a log."""

import time
from datetime import timedelta
from typing import Self

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeElapsedColumn

LOG_SECONDS = 30


class ProgressBar:
    def __init__(self, label: str, total: float) -> None:
        self.console, self.label, self.total = Console(stderr=True), label, max(total, 1.0)
        columns = (
            TextColumn("{task.description}", markup=False),
            BarColumn(),
            TaskProgressColumn(),
            TimeElapsedColumn(),
            TextColumn("{task.fields[left]}"),
        )
        self.bar = Progress(
            *columns, console=self.console, auto_refresh=False, disable=not self.console.is_terminal
        )
        self.task = self.bar.add_task(label, total=1, left="")
        self.logged = self.started = time.monotonic()

    def __enter__(self) -> Self:
        self.bar.start()
        return self

    def __exit__(self, *_: object) -> None:
        if self.console.is_terminal:
            self.bar.stop()

    def show(self, work: float, *, finished: bool = False) -> None:
        now, share = time.monotonic(), 1.0 if finished else min(work / self.total, 0.99)
        if not work:
            self.started = now  # the workers' start says nothing of their pace
        left = f"{timedelta(seconds=round((now - self.started) * (1 - share) / share))} left" if share else ""
        self.bar.update(self.task, completed=share, left=left, refresh=True)
        if not self.console.is_terminal and (finished or now - self.logged >= LOG_SECONDS):
            self.logged = now
            self.console.print(f"{self.label}: {share:.0%} {left}", markup=False, highlight=False)
