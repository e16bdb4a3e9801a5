"""Spreading a large report's work over processes. The result is the same with any number of them."""

from collections.abc import Callable, Iterable
from typing import Any, TypeVar

T = TypeVar("T")
MOST_WORKERS = 4  # each holds its own copy of pandas and matplotlib


def spread_over_workers(
    function: Callable[..., T], calls: Iterable[tuple[Any, ...]], worthwhile: bool
) -> list[T]:
    """`function(*arguments)` for each of `calls`, in order. Workers take seconds to start."""
    if not worthwhile:
        return [function(*arguments) for arguments in calls]
    # joblib neither forks a process that may hold a GPU, nor runs the caller's script again.
    from joblib import Parallel, cpu_count, delayed

    workers = Parallel(n_jobs=min(MOST_WORKERS, cpu_count()), max_nbytes=None)
    return workers(delayed(function)(*arguments) for arguments in calls)
