"""Collects, for the records, what torch or our own code warns that a GPU could not do as planned."""

import re
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch

# Torch's words for an operator, and for a fused attention kernel.
NOT_DETERMINISTIC = re.compile(
    "(.+?) (does not have a deterministic implementation|defaults to a non-deterministic algorithm)"
)


class Fallback(UserWarning):
    """A warning whose text goes into the records of the work that is under way."""


@contextmanager
def noting(device: torch.device, note: Callable[[str], None]) -> Iterator[None]:
    """`note` is given each `Fallback`, and each operator without a deterministic form, perhaps many times."""
    if device.type != "cuda":
        yield
        return
    show = warnings.showwarning
    warned_always = torch.is_warn_always_enabled()

    def handle(message: Warning | str, category: type[Warning], *place: Any, **named: Any) -> None:
        if category is Fallback:
            note(str(message))
        elif found := NOT_DETERMINISTIC.match(str(message)):
            note(f"{found[1]} is not deterministic on a GPU, so a repeat can differ")
        else:
            show(message, category, *place, **named)

    with warnings.catch_warnings(action="always", category=Fallback):
        warnings.filterwarnings("always", NOT_DETERMINISTIC.pattern)
        warnings.showwarning = handle
        torch.set_warn_always(True)  # the attention kernels would warn only once in a process
        try:
            yield
        finally:
            torch.set_warn_always(warned_always)
