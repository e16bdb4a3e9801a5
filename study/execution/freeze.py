"""Freezes a protocol into a store, and holds later commands to it."""

import re
from datetime import UTC, datetime
from pathlib import Path

import torch

from study.data.backbones.extraction import extracting_on
from study.devices.machine import hardware, software
from study.errors import InputError
from study.execution.inputs import other_cause
from study.execution.runners import choose_stacking, runner_of
from study.execution.sources import all_components, code_of, edited, loaded_sources, with_tags
from study.files.writing import write_whole
from study.protocol.schema import Protocol
from study.store.contents import Contents
from study.store.folder import Store
from study.store.lock import FORMAT_VERSION, Amendment, Execution, Lock, Source, conflicts, difference

DIFF_LINES = 60  # shown in a refusal
UNDECIDED = Execution(device="cpu", threads=1, tactics={})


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
    locks = _earlier_locks(store, protocol.profile)
    frozen = locks[-1] if locks else None
    declared = bool(amend or same_results)
    sources = loaded_sources(protocol, locks, declared=declared, same_results=bool(same_results))
    tagged = with_tags(protocol, sources)
    edits = edited(frozen, sources) if frozen else []
    if edits and not declared:
        raise InputError(
            f"the source differs from the one frozen in {store.name}: {'; '.join(edits)}. Undo the edit, or "
            'declare it: --amend "reason" retrains what depends on it, and --same-results "reason" keeps '
            "those runs, on your statement that no result changes."
        )
    if frozen and frozen.protocol != tagged and not amend:
        raise InputError(_refusal(store, frozen, tagged))

    # A GPU's frozen features are left to its workers: a cluster's login node has none.
    with extracting_on(None if device.type == "cuda" else device):
        # An amendment keeps the first run's device and units of work.
        frozen_for = torch.device(frozen.execution.device) if frozen else device
        draft = _draft(store, tagged, data, frozen_for, sources)
        _refuse_other_files(store, locks, draft)
        if frozen and frozen.protocol == tagged and not edits:
            return frozen
        for experiment in tagged.experiments:
            runner_of(experiment).check(tagged, experiment, data)
        execution = choose_stacking(tagged, data, frozen_for, frozen.execution if frozen else None)

    amendment = None
    if frozen:
        statement = same_results.strip() if same_results and edits else ""
        amendment = Amendment(
            reason=amend.strip() if amend else statement,
            diff=difference(frozen.protocol, tagged),
            previous_hash=frozen.protocol_hash,
            after_runs=frozen.after_runs or _has_stored_a_run(store),
            same_results=statement,
        )
    lock = draft.model_copy(update={"execution": execution, "amendment": amendment})
    _keep_sources(store, lock)
    if store.freeze(lock, len(locks)):
        return lock
    return freeze(store, protocol, data, device)  # another command froze first, and its lock holds


def _earlier_locks(store: Store, profile: str) -> list[Lock]:
    has_shards = bool(store.shard_paths())  # asked first, because another command may freeze at any moment
    if not store.exists():
        if has_shards:
            raise InputError(f"{store.name} has shards but no lock.json. Restore it, or give another --runs.")
        return []
    locks = store.locks()
    held = locks[-1].protocol.profile
    if held != profile:
        raise InputError(
            f"{store.name} holds the profile '{held}', not '{profile}'. "
            f"Give --profile {held}, or another --runs."
        )
    return locks


def _draft(
    store: Store, protocol: Protocol, data: Path, device: torch.device, sources: dict[str, Source]
) -> Lock:
    """A lock with all but its execution settings and its amendment."""
    inputs = {e.name: runner_of(e).freeze(protocol, e, data) for e in protocol.experiments}
    return Lock(
        format_version=FORMAT_VERSION,
        frozen_at=datetime.now(UTC).isoformat(timespec="seconds"),
        protocol_hash=protocol.hash(),
        protocol=protocol,
        defaults=store.defaults(),
        execution=UNDECIDED,
        data={name: own.data for name, own in inputs.items()},
        networks={name: own.pretrained for name, own in inputs.items() if own.pretrained},
        options={name: own.options for name, own in inputs.items()},
        plugins=sources,
        software=software(),
        hardware=hardware(device),
    )


def _refuse_other_files(store: Store, locks: list[Lock], draft: Lock) -> None:
    for name, files in conflicts(locks, draft):
        raise InputError(
            f"the experiment '{name}' was frozen in {store.name} with other files: "
            f"{', '.join(files[:5])}. Restore them, or give another --runs. Its records are kept."
            f"{other_cause(draft.protocol.experiment(name))}"
        )


def _has_stored_a_run(store: Store) -> bool:
    """Whether a score can have been seen, even in a shard that has since been set aside."""
    return any(store.root.glob("set-aside/*")) or bool((Contents(store).index["status"] != "failed").any())


def _keep_sources(store: Store, lock: Lock) -> None:
    """Keeps the plugins' code for the audit. The other files that they read may be private, and are not."""
    for name, component in all_components(lock.protocol).items():
        for file, text in code_of(component).items():
            write_whole(store.source_path(file, lock.plugins[name].files[file]), text)


def _refusal(store: Store, frozen: Lock, protocol: Protocol) -> str:
    diff = difference(frozen.protocol, protocol).splitlines()
    lines = [f"the protocol differs from the one frozen in {store.name}:", *diff[:DIFF_LINES]]
    if len(diff) > DIFF_LINES:
        lines.append(f"... and {len(diff) - DIFF_LINES} more lines")
    changes = [line for line in diff[2:] if line.startswith(("+", "-"))]
    if all(re.match(r".\s*\w*revision: \d+$", line) for line in changes):
        lines.append(
            "The code behind its runs has changed. Resume it with the release that froze it (girm "
            f'{frozen.software.get("girm-study")}), or retrain them with --amend "reason".'
        )
    else:
        lines.append('Undo the change, give another --runs, or declare it with --amend "reason".')
    return "\n".join(lines)
