"""Timing work that may still be queued on a GPU."""

import time
from collections.abc import Callable

import torch

MAX_CALLS = 2000


def seconds_a_call(work: Callable[[], object], device: torch.device, seconds: float = 0.0) -> float:
    """The mean over at least one call and about `seconds`, after one call to warm up."""

    def now() -> float:
        if device.type == "cuda":
            torch.cuda.synchronize()
        return time.perf_counter()

    work()
    calls, started = 0, now()
    while not calls or (time.perf_counter() - started < seconds and calls < MAX_CALLS):
        work()
        calls += 1
    return (now() - started) / calls
