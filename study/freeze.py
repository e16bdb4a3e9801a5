"""Freezes a protocol into a store, and holds later commands to it."""

from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import torch

from study.errors import InputError
from study.machine import hardware, software
from study.plan import Replicate
from study.protocol import resolve
from study.protocol.schema import Protocol
from study.store.contents import Contents
from study.store.folder import Store
from study.store.lock import FORMAT_VERSION, Amendment, Lock, difference, touched_experiments
from study.trainers.stacked import execution

DIFF_LINES = 60  # shown in a refusal


def freeze(
    store: Store, protocol: Protocol, data: Path, device: torch.device, amend: str | None = None
) -> Lock:
    """The lock in force for this protocol: the existing one, a first one, or an amendment."""
    if amend is not None and not amend.strip():
        raise InputError("--amend: expected a reason")
    locks = store.locks() if store.exists() else []
    frozen = locks[-1] if locks else None
    if not frozen and store.shard_paths() and not store.exists():
        raise InputError(f"{store.root} has shards but no lock.json. Restore it, or give another --runs.")
    if (
        frozen
        and frozen.protocol != protocol
        and (amend is None or frozen.protocol.profile != protocol.profile)
    ):
        raise InputError(_refusal(store, frozen.protocol, protocol))
    provenance = {e.name: resolve.data_set(e).prepare(data) for e in protocol.experiments}
    networks = _pretrained(protocol)
    if frozen:
        _check_files(store, frozen, protocol, provenance, networks)
        if frozen.protocol == protocol:
            return frozen
        device = torch.device(frozen.execution.device)  # an amendment keeps the first run's units of work
    lock = Lock(
        format_version=FORMAT_VERSION,
        frozen_at=datetime.now(UTC).isoformat(timespec="seconds"),
        protocol_hash=protocol.hash(),
        protocol=protocol,
        execution=execution.choose(protocol, data, device, frozen.execution if frozen else None),
        data=provenance,
        networks=networks,
        software=software(),
        hardware=hardware(device),
        amendment=_amendment(store, frozen, protocol, amend or "") if frozen else None,
    )
    # If another command froze first, its lock holds.
    return lock if store.freeze(lock, len(locks)) else freeze(store, protocol, data, device)


def _pretrained(protocol: Protocol) -> dict[str, dict[str, Any]]:
    found: dict[str, dict[str, Any]] = {}
    for experiment in protocol.experiments:
        first = Replicate(protocol, experiment, 0).runs[0]
        if provenance := resolve.architecture(experiment, first.hyperparameters).prepare():
            found[experiment.name] = provenance
    return found


def _refusal(store: Store, frozen: Protocol, protocol: Protocol) -> str:
    if frozen.profile != protocol.profile:
        return (
            f"{store.root} holds the profile '{frozen.profile}', not '{protocol.profile}'. "
            f"Give --profile {frozen.profile}, or another --runs."
        )
    lines = difference(frozen, protocol).splitlines()
    more = [f"... and {len(lines) - DIFF_LINES} more lines"] if len(lines) > DIFF_LINES else []
    advice = 'Undo the change, give another --runs, or declare it with --amend "reason".'
    return "\n".join(
        [f"the protocol differs from the one frozen in {store.root}:", *lines[:DIFF_LINES], *more, advice]
    )


def _check_files(
    store: Store,
    frozen: Lock,
    protocol: Protocol,
    data: dict[str, dict[str, Any]],
    networks: dict[str, dict[str, Any]],
) -> None:
    """Run ids do not hash the files, so other files under the same settings must never enter a store."""
    before = {experiment.name: experiment for experiment in frozen.protocol.experiments}
    for experiment in (e for e in protocol.experiments if e.name in before):
        name, changed = experiment.name, []
        if before[name].data == experiment.data:
            then, now = frozen.data[name].get("files", {}), data[name].get("files", {})
            changed = [file for file in sorted({*then, *now}) if then.get(file) != now.get(file)]
        if before[name].network == experiment.network and frozen.networks.get(name) != networks.get(name):
            changed.append("the pretrained weights")
        if changed:
            raise InputError(
                f"the experiment '{name}' was frozen in {store.root} with other files: "
                f"{', '.join(changed[:5])}. Restore them, or give another --runs."
            )


def _amendment(store: Store, frozen: Lock, protocol: Protocol, reason: str) -> Amendment:
    return Amendment(
        reason=reason.strip(),
        diff=difference(frozen.protocol, protocol),
        previous_hash=frozen.protocol_hash,
        touches=touched_experiments(frozen.protocol, protocol),
        after_verdict=bool(frozen.amendment and frozen.amendment.after_verdict) or Contents(store).finished,
    )
