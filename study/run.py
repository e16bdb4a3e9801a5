"""The one way through a study: resolve the protocol, freeze it, and run what the store lacks."""

import os
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from study.errors import say
from study.execution import signals
from study.execution.base import Scheduler
from study.execution.share import EVERYTHING, Share
from study.store.folder import Store

if TYPE_CHECKING:
    import torch

    from study.protocol.schema import Protocol
    from study.store.lock import Lock


def register(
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
) -> tuple["Lock", "torch.device"]:
    """Freezes the study or its amendment, and trains nothing. Also gives the device that it would run on."""
    with signals.deferred():  # an exception inside torch's import can abort the process
        from study import plugins
        from study.execution.freeze import freeze
        from study.protocol.resolution.resolve import load_protocol
        from study.store.repair import set_aside_damaged

    plugins.load(plugin_files)
    file = protocol if isinstance(protocol, Path) else None
    if isinstance(protocol, Path):
        with store.naming_its_release():
            protocol = load_protocol(protocol, profile, data, store.defaults())
    device = _device(store, scheduler)
    if repair and store.exists():
        for path in set_aside_damaged(store):
            say(f"set a damaged shard aside as {path}")
    lock = freeze(store, protocol, data, device, amend, same_results)
    if file and lock.defaults.paths_beside_protocol and os.access(store.root, os.W_OK):
        store.note_protocol_file(file)
    return lock, device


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
    stops: Callable[[Store], Mapping[str, int]] = lambda _: {},
) -> None:
    """Returns when nothing is left, or after `max_minutes`. Ctrl-C and SIGTERM raise `Interrupted`.

    `meanwhile` is called while the workers start: the place for the caller's slow imports. `stops` gives the
    experiments that a look has decided, each with the replicates that it needs.
    """
    deadline = None if max_minutes is None else time.monotonic() + 60 * max_minutes
    with signals.immediate():
        with signals.deferred():
            scheduler.start()
        lock, device = register(
            protocol,
            profile,
            store,
            data,
            scheduler,
            plugin_files=plugin_files,
            amend=amend,
            same_results=same_results,
            repair=repair,
        )
        with signals.deferred():
            from study.replay.restore import restore_weights

            meanwhile()
        looks = {e.name: e.looks for e in lock.protocol.experiments if e.looks}
        for number in range(max(map(len, looks.values()), default=1)):
            limits = {name: own[min(number, len(own) - 1)] for name, own in looks.items()}
            decided = stops(store) if looks else {}
            scheduler.execute(store, data, device, replace(share, limits=limits | dict(decided)), deadline)
            if deadline is not None and time.monotonic() >= deadline:
                return
            if decided.keys() == looks.keys():
                break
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
