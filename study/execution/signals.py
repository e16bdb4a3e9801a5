"""Ctrl-C, SIGTERM and a deadline, as requests to stop where it is safe to."""

import signal
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

STOPS = (signal.SIGINT, signal.SIGTERM)


class Interrupted(KeyboardInterrupt):
    """The command stopped cleanly on a signal."""

    def __init__(self, number: int) -> None:
        super().__init__(number)
        self.status = 128 + number  # as a shell reports it


def has_passed(deadline: float | None) -> bool:
    """A deadline is a time of `time.monotonic`."""
    return deadline is not None and time.monotonic() >= deadline


@contextmanager
def deferred() -> Iterator[list[int]]:
    """Yields the signals so far, and raises `Interrupted` for the first once the block has ended."""
    received: list[int] = []
    with _handled(received.append):
        yield received
    if received:
        raise Interrupted(received[0])


@contextmanager
def immediate() -> Iterator[None]:
    """Either signal raises `Interrupted` at once, so that every `finally` runs."""

    def interrupt(number: int) -> None:
        raise Interrupted(number)

    with _handled(interrupt):
        yield


@contextmanager
def withheld() -> Iterator[None]:
    """A process started in this block inherits the blocked signals, so none can hit it while it imports.

    A terminal and Slurm both signal every process. Slurm's warning of a time-out is SIGUSR2.
    """
    if not hasattr(signal, "pthread_sigmask"):
        yield
        return
    before = signal.pthread_sigmask(signal.SIG_BLOCK, {*STOPS, signal.SIGUSR2})
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)


@contextmanager
def _handled(handler: Callable[[int], None]) -> Iterator[None]:
    numbers = STOPS if threading.current_thread() is threading.main_thread() else ()
    previous = {number: signal.signal(number, lambda number, _: handler(number)) for number in numbers}
    try:
        yield
    finally:
        for number, earlier in previous.items():
            signal.signal(number, earlier)
