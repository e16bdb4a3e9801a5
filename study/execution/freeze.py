"""Freezes a protocol into a store, and holds later commands to it."""

import re
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import torch

from study import plugins
from study.data.backbones.features import extracting_on
from study.data.resolved import data_set
from study.devices.machine import hardware, software
from study.errors import InputError
from study.execution import inputs
from study.execution.checks import check_draws
from study.execution.stacking import choose_stacking
from study.files.writing import write_whole
from study.protocol.plan import Replicate
from study.protocol.schema import Protocol
from study.store.contents import Contents
from study.store.folder import Store
from study.store.lock import (
    FORMAT_VERSION,
    Amendment,
    Execution,
    Lock,
    conflicts,
    difference,
)
from study.store.upgrade import RELEASES

DIFF_LINES = 60  # shown in a refusal
UNRECORDED = "The store did not record its plugins' source. It does from here on; earlier runs are unchecked."


def freeze(
    store: Store,
    protocol: Protocol,
    data: Path,
    device: torch.device,
    amend: str | None = None,
    same_results: str | None = None,
) -> Lock:
    """The lock in force for this protocol: the existing one, a first one, or an amendment."""
    for flag, reason in (("--amend", amend), ("--same-results", same_results)):
        if reason is not None and not reason.strip():
            raise InputError(f"{flag}: expected a reason")
    locks = store.locks() if store.exists() else []
    frozen, written = locks[-1] if locks else None, protocol
    if not frozen and store.shard_paths() and not store.exists():
        raise InputError(f"{store.root} has shards but no lock.json. Restore it, or give another --runs.")
    if frozen and frozen.protocol.profile != protocol.profile:
        raise InputError(
            f"{store.root} holds the profile '{frozen.protocol.profile}', not '{protocol.profile}'. "
            f"Give --profile {frozen.protocol.profile}, or another --runs."
        )
    declared = amend is not None or same_results is not None
    sources = inputs.sources(protocol, locks, declared=declared, same_results=same_results is not None)
    protocol = inputs.tagged(inputs.respelled(protocol, locks), sources)
    edited = inputs.edited(frozen, sources) if frozen else []
    if edited and not declared:
        raise InputError(
            f"the source differs from the one frozen in {store.root}: {'; '.join(edited)}. Undo the edit, or "
            'declare it: --amend "reason" retrains what depends on it, and --same-results "reason" keeps '
            "those runs, on your statement that no result changes."
        )
    if frozen and frozen.protocol != protocol and amend is None:
        raise InputError(_refusal(store, locks, protocol))
    # A GPU's frozen features are left to its workers: a cluster's login node has none.
    extracting = None if device.type == "cuda" else device
    with store.naming_its_release(), extracting_on(extracting):
        prepared = {e.name: data_set(e).prepare(data) for e in protocol.experiments}
    lock = Lock(
        format_version=FORMAT_VERSION,
        frozen_at=datetime.now(UTC).isoformat(timespec="seconds"),
        protocol_hash=protocol.hash(),
        protocol=protocol,
        defaults=store.defaults(),
        execution=frozen.execution if frozen else Execution(device="cpu", threads=1, tactics={}),
        data=prepared,
        networks=_pretrained(protocol),
        options={e.name: inputs.options(e) for e in protocol.experiments},
        plugins=sources,
        software=software(),
        hardware=hardware(device := torch.device(frozen.execution.device) if frozen else device),
    )
    for name, files in conflicts(locks, lock):
        with store.naming_its_release():
            raise InputError(
                f"the experiment '{name}' was frozen in {store.root} with other files: "
                f"{', '.join(files[:5])}. Restore them, or give another --runs. Its records are kept."
                f"{inputs.other_cause(protocol.experiment(name))}"
            )
    amendment = None
    if frozen:
        unchanged = frozen.protocol == protocol and not edited
        if unchanged and (sources.keys() <= frozen.plugins.keys() or Contents(store).finished):
            return frozen
        statement = (same_results or "").strip() if edited else ""
        reason = UNRECORDED if unchanged else (amend or "").strip() or statement
        amendment = _amendment(store, frozen, protocol, reason, statement)
    with extracting_on(extracting):
        for experiment in protocol.experiments:
            inputs.check_seeded(Replicate(protocol, experiment, 0), data)
        check_draws(protocol, data)
        # An amendment keeps the first run's device and units of work.
        strategies = choose_stacking(protocol, data, device, frozen.execution if frozen else None)
    lock = lock.model_copy(update={"execution": strategies, "amendment": amendment})
    _keep_sources(store, lock)
    # If another command froze first, its lock holds.
    return lock if store.freeze(lock, len(locks)) else freeze(store, written, data, device)


def _pretrained(protocol: Protocol) -> dict[str, dict[str, Any]]:
    found = {e.name: inputs.pretrained(Replicate(protocol, e, 0)) for e in protocol.experiments}
    return {name: provenance for name, provenance in found.items() if provenance}


def _keep_sources(store: Store, lock: Lock) -> None:
    """For the audit's bundle. The other files that a plugin reads may be private, and are only hashed."""
    for name, component in inputs.all_components(lock.protocol).items():
        for file, code in plugins.code(component).items():
            write_whole(store.source_path(file, lock.plugins[name].files[file]), code.text)


def _refusal(store: Store, locks: list[Lock], protocol: Protocol) -> str:
    lines = difference(locks[-1].protocol, protocol).splitlines()
    more = [f"... and {len(lines) - DIFF_LINES} more lines"] if len(lines) > DIFF_LINES else []
    advice = 'Undo the change, give another --runs, or declare it with --amend "reason".'
    changes = [line for line in lines[2:] if line.startswith(("+", "-"))]
    if all(re.match(r".\s*\w*revision: \d+$", line) for line in changes):
        release = RELEASES.get(locks[-1].format_version, f"girm {locks[-1].software.get('girm-study')}")
        advice = (
            f"The code behind its runs has changed. Resume it with {release}, which froze it, or retrain "
            'them with --amend "reason".'
        )
    return "\n".join(
        [f"the protocol differs from the one frozen in {store.root}:", *lines[:DIFF_LINES], *more, advice]
    )


def _amendment(store: Store, frozen: Lock, protocol: Protocol, reason: str, same_results: str) -> Amendment:
    late = bool(frozen.amendment and frozen.amendment.after_runs)
    set_aside = any(store.root.glob("set-aside/*"))
    return Amendment(
        reason=reason,
        diff=difference(frozen.protocol, protocol),
        previous_hash=frozen.protocol_hash,
        after_runs=late or set_aside or bool((Contents(store).index["status"] != "failed").any()),
        same_results=same_results,
    )
