"""The one way through a study: resolve the protocol, freeze it, and run what the store lacks."""

import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from study.errors import say
from study.scheduling import signals
from study.scheduling.base import Scheduler
from study.scheduling.share import EVERYTHING, Share
from study.store.folder import Store

if TYPE_CHECKING:
    import torch

    from study.protocol.schema import Protocol


def run(
    protocol: "Path | Protocol",
    profile: str,
    store: Store,
    data: Path,
    scheduler: Scheduler,
    *,
    plugin_files: Sequence[Path] = (),
    amend: str | None = None,
    same_results: str | None = None,
    repair: bool = False,
    share: Share = EVERYTHING,
    max_minutes: float | None = None,
    meanwhile: Callable[[], object] = lambda: None,
) -> None:
    """Returns when nothing is left, or after `max_minutes`. Ctrl-C and SIGTERM raise `Interrupted`.

    `meanwhile` is called while the workers start: the place for the caller's slow imports.
    """
    deadline = None if max_minutes is None else time.monotonic() + 60 * max_minutes
    with signals.immediate():
        with signals.deferred():  # an exception inside torch's import can abort the process
            scheduler.start()
            from study import plugins
            from study.freeze import freeze
            from study.protocol.resolve import load_protocol
            from study.restore import restore_weights
            from study.store.repair import set_aside_damaged

        plugins.load(plugin_files)
        if isinstance(protocol, Path):
            protocol = load_protocol(protocol, profile, data)
        device = _device(store, scheduler)
        if repair and store.exists():
            for path in set_aside_damaged(store):
                say(f"set a damaged shard aside as {path}")
        freeze(store, protocol, data, device, amend, same_results)
        with signals.deferred():
            meanwhile()
        scheduler.execute(store, data, device, share, deadline)
        if deadline is None or time.monotonic() < deadline:
            restore_weights(store, data, device, always=repair)


def _device(store: Store, scheduler: Scheduler) -> "torch.device":
    """`auto` keeps to the kind that the store was frozen for, if this machine has it."""
    import torch

    frozen, found = store.lock().execution.device if store.exists() else None, scheduler.find_device()
    if frozen in (None, found.type):
        return found
    if frozen == "cpu" and scheduler.device.lower() == "auto":
        say(f"{store.root} was frozen for the CPU, and stays on it. --device cuda moves it.")
        return torch.device("cpu")
    say(
        f"{store.root} was frozen for {frozen}. Whatever is left runs on {found.type}, so its metrics can "
        "differ from an unbroken study's. Each record says so."
    )
    return found
