"""The one way through a study: resolve the protocol, freeze it, and run what the store lacks.

It imports torch only once the workers have begun to, so that the two imports overlap.
"""

import os
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from study.errors import say
from study.execution import signals
from study.execution.base import Scheduler
from study.execution.share import EVERYTHING, Share
from study.protocol.schema import Protocol
from study.store.folder import Store
from study.store.lock import Lock

if TYPE_CHECKING:
    import torch


@dataclass(frozen=True)
class RegisterOptions:
    plugin_files: Sequence[Path] = ()
    amend: str | None = None  # the reason for a changed protocol or plugin
    same_results: str | None = None  # the statement that an edited plugin changes no result


@dataclass(frozen=True)
class RunOptions(RegisterOptions):
    share: Share = EVERYTHING
    max_minutes: float | None = None
    repair: bool = False
    # False where the weights would be lost again, as on a machine that keeps only an archive.
    keeps_weights: bool = True
    # Is called while the workers start: the place for the caller's slow imports.
    meanwhile: Callable[[], object] = lambda: None
    # Gives the experiments that a look has decided, each with the replicates that it needs.
    decided: Callable[[Store], Mapping[str, int]] = lambda store: {}


class Registered(NamedTuple):
    lock: Lock
    device: "torch.device"  # that the study runs on from here


def register(
    protocol: Path | Protocol,
    profile: str,
    store: Store,
    data: Path,
    scheduler: Scheduler,
    options: RegisterOptions,
) -> Registered:
    """Freezes the study or its amendment, and trains nothing."""
    with signals.deferred():  # an exception inside torch's import can abort the process
        from study import plugins
        from study.execution.freeze import freeze
        from study.protocol.resolution.resolve import load_protocol

    plugins.load(options.plugin_files)
    device = _device(store, scheduler)
    with store.naming_its_release():
        if isinstance(protocol, Path):
            resolved = load_protocol(protocol, profile, data, store.defaults())
        else:
            resolved = protocol
        lock = freeze(store, resolved, data, device, options.amend, options.same_results)
    if isinstance(protocol, Path) and lock.defaults.paths_beside_protocol and os.access(store.root, os.W_OK):
        store.note_protocol_file(protocol)
    return Registered(lock, device)


def run(
    protocol: Path | Protocol,
    profile: str,
    store: Store,
    data: Path,
    scheduler: Scheduler,
    options: RunOptions = RunOptions(),
) -> None:
    """Returns when nothing is left, or after `max_minutes`. Ctrl-C and SIGTERM raise `Interrupted`."""
    deadline = None if options.max_minutes is None else time.monotonic() + 60 * options.max_minutes
    with signals.immediate():
        with signals.deferred():
            scheduler.start()
            from study.replay.restore import restore_weights
            from study.store.repair import contents_to_resume, set_aside_damaged

        if options.repair and store.exists():
            set_aside_damaged(store)
        lock, device = register(protocol, profile, store, data, scheduler, options)
        with signals.deferred():
            options.meanwhile()
        earlier_work = contents_to_resume(store)  # only its weights can have been lost

        looks = {e.name: e.looks for e in lock.protocol.experiments if e.looks}
        for limits in _limits_by_look(looks):
            decided = options.decided(store) if looks else {}
            share = replace(options.share, limits={**limits, **decided})
            scheduler.execute(store, data, device, share, deadline)
            if signals.has_passed(deadline):
                return
            if decided.keys() == looks.keys():
                break
        if options.keeps_weights or options.repair:
            restore_weights(earlier_work, data, device, always=options.repair)


def _limits_by_look(looks: Mapping[str, Sequence[int]]) -> list[dict[str, int]]:
    """Says how many replicates each experiment has by each look. With no looks there is one pass."""
    count = max(map(len, looks.values()), default=1)
    return [{name: own[min(look, len(own) - 1)] for name, own in looks.items()} for look in range(count)]


def _device(store: Store, scheduler: Scheduler) -> "torch.device":
    """`auto` keeps to the kind that the store was frozen for, if this machine has it."""
    import torch

    found = scheduler.find_device()
    frozen = store.lock().execution.device if store.exists() else found.type
    if frozen == found.type:
        return found
    if frozen == "cpu" and scheduler.device.lower() == "auto":
        say(f"{store.name} was frozen for the CPU, and stays on it. --device cuda moves it.")
        return torch.device("cpu")
    say(
        f"{store.name} was frozen for {frozen}. Whatever is left runs on {found.type}, so its metrics can "
        "differ from an unbroken study's. Each record says so."
    )
    return found
