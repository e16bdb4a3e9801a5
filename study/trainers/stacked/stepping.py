"""A stack's step as it is repeated: fed from the disk where its data stays there, and perhaps captured."""

from collections.abc import Callable
from itertools import count

from study.trainers.stacked import graphs
from study.trainers.stacked.stack import Stack


def stepper(stack: Stack, graph: bool) -> tuple[Callable[[], None], bool]:
    """A function that takes the next step, and whether it is a CUDA graph.

    With `graph`, the current stream must be one that `graphs` has reserved.
    """
    feed = stack.feed()
    iterations = count(stack.iteration)
    if feed and graph:
        stack.stored = feed(stack.iteration)
    replay = graphs.capture(stack.step_, stack.changing().values()) if graph else None
    step = replay or stack.step_
    if feed is None:
        return step, replay is not None

    def fed() -> None:
        rows = feed(next(iterations))
        if replay and stack.stored is not None:
            stack.stored.copy_(rows)  # a graph reads the memory that it was captured with
        else:
            stack.stored = rows
        step()

    return fed, replay is not None
