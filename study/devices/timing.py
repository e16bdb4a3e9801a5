"""Timing work that may still be queued on a GPU."""

import time
from collections.abc import Callable

import torch

MAX_CALLS = 2000


def now(device: torch.device) -> float:
    """The time once the current stream has done what it was given."""
    if device.type == "cuda":
        torch.cuda.current_stream(device).synchronize()
    return time.perf_counter()


def seconds_a_call(work: Callable[[], object], device: torch.device, seconds: float = 0.0) -> float:
    """The mean time of a call, over at least one call and about `seconds`, after one to warm up."""
    work()
    calls = 0
    elapsed = 0.0
    started = now(device)
    while not calls or (elapsed < seconds and calls < MAX_CALLS):
        for _ in range(calls // 4 + 1):  # in bursts, because waiting after each call would time the waits
            work()
            calls += 1
        elapsed = now(device) - started
    return elapsed / calls
