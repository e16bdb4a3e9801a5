"""What a store freezes before its first run, and again at each amendment."""

import difflib
import io
from collections.abc import Iterator, Sequence
from typing import Any, Literal

from pydantic import Field
from ruamel.yaml import YAML

from study.protocol.schema import Defaults, Protocol
from study.protocol.settings import Count, Settings
from study.protocol.streams import digest

FORMAT_VERSION = 3
DIGEST_LENGTH = 16


class Stacking(Settings):
    """How the runs of one shape are executed."""

    stack_size: Count = 1
    compile: bool = False
    graph: bool = False  # capture the step as a CUDA graph
    fused: bool = False  # on a CPU: repeat the step as a trace of its kernels, with a fused optimiser


class Execution(Settings):
    """The settings that can change a metric's last bits, and so are fixed by the first run."""

    device: Literal["cpu", "cuda"]
    threads: Count
    tactics: dict[str, dict[str, Stacking]]  # experiment -> shape -> stacking


class Amendment(Settings):
    reason: str
    diff: str
    previous_hash: str
    after_runs: bool  # a run was stored before, so its scores can have been seen
    same_results: str = ""  # the author's statement that the edited plugins give the same results


class Source(Settings):
    """The code of one component that a plugin registers."""

    files: dict[str, str]  # name -> SHA-256
    reads: dict[str, str] | None = None  # the same for other files that it reads; None if not recorded
    tag: str = ""  # equal for sources whose runs may be pooled; the first has none

    @property
    def checksums(self) -> dict[str, str]:
        return self.files | (self.reads or {})

    @property
    def checksum(self) -> str:
        return digest(sorted(self.checksums.values()))[:DIGEST_LENGTH]


class Lock(Settings):
    format_version: int
    frozen_at: str  # UTC, ISO 8601
    protocol_hash: str
    protocol: Protocol
    defaults: Defaults = Defaults()
    execution: Execution
    data: dict[str, dict[str, Any]]  # experiment -> its files' checksums and other provenance
    networks: dict[str, dict[str, Any]] = Field(default={})  # experiment -> pretrained weights' provenance
    options: dict[str, dict[str, Any]] = Field(default={})  # experiment -> every option, written or not
    plugins: dict[str, Source] = Field(default={})  # by component, such as "method mine"
    software: dict[str, str]
    hardware: dict[str, str]
    amendment: Amendment | None = None  # None in the first lock

    @property
    def after_runs(self) -> bool:
        """Whether this lock is an amendment that was made once a run had been stored."""
        return self.amendment is not None and self.amendment.after_runs

    def files(self, experiment: str) -> dict[str, str] | None:
        """The checksums of an experiment's data, or None if its data set gave none."""
        return self.data.get(experiment, {}).get("files")

    def plugin_files(self) -> dict[str, str]:
        return {name: own for source in self.plugins.values() for name, own in source.checksums.items()}

    def hash(self) -> str:
        """The registration's SHA-256, over the protocol, the plugins, the data and any pretrained weights.

        It holds no time, path or hardware, so whoever has the same files gets the same one.
        """
        plugins = {name: sorted(source.checksums.values()) for name, source in self.plugins.items()}
        data = {name: sorted((self.files(name) or {}).values()) for name in self.data}
        return digest([self.protocol.hash(), self.options, plugins, data, self.networks])

    def inputs(self, experiment: str) -> dict[str, str]:
        """The checksums by which a record names the data and the options that made it."""
        named = {"data": self.files(experiment), "options": self.options.get(experiment)}
        return {name: digest(value)[:DIGEST_LENGTH] for name, value in named.items() if value}


def registered(locks: Sequence[Lock]) -> int:
    """The number of the lock that registered the study: the last one before any run was stored."""
    late = (number for number, lock in enumerate(locks) if lock.after_runs)
    return next(late, len(locks)) - 1


def changed_files(then: dict[str, str] | None, now: dict[str, str] | None) -> list[str]:
    if then is None or now is None:
        return []
    return [name for name in sorted({*then, *now}) if then.get(name) != now.get(name)]


def conflicts(earlier: Sequence[Lock], lock: Lock) -> Iterator[tuple[str, list[str]]]:
    """Each experiment whose files differ from an earlier lock's under the same settings, with those files.

    Run ids do not hash the files, so the records of both would be pooled.
    """
    for now in lock.protocol.experiments:
        changed: set[str] = set()
        for other in earlier:
            then = next((e for e in other.protocol.experiments if e.name == now.name), None)
            if then is None:
                continue
            if then.data == now.data:
                changed.update(changed_files(other.files(now.name), lock.files(now.name)))
            same_network = then.network.model_copy(update={"search": now.network.search}) == now.network
            if same_network and other.networks.get(now.name) != lock.networks.get(now.name):
                changed.add("the pretrained weights")
        if changed:
            yield now.name, sorted(changed)


def difference(frozen: Protocol, changed: Protocol, *, as_stored: bool = False) -> str:
    """A unified diff of two resolved protocols. `as_stored` omits the settings added since they were."""
    known: set[tuple[str, ...]] = set()
    for protocol in (frozen, changed):
        known.update(_paths(protocol.model_dump(exclude_unset=as_stored)))

    def lines(protocol: Protocol) -> list[str]:
        yaml = YAML()
        yaml.width = 1000
        text = io.StringIO()
        yaml.dump(_pruned(protocol.model_dump(mode="json"), known), text)
        return text.getvalue().splitlines()

    return "\n".join(
        difflib.unified_diff(lines(frozen), lines(changed), "frozen", "changed", n=2, lineterm="")
    )


def _paths(value: Any, path: tuple[str, ...] = ()) -> Iterator[tuple[str, ...]]:
    """Every path of keys in nested mappings. A list adds nothing to the path of its items."""
    yield path
    if isinstance(value, dict):
        for key, item in value.items():
            yield from _paths(item, (*path, str(key)))
    elif isinstance(value, list):
        for item in value:
            yield from _paths(item, path)


def _pruned(value: Any, known: set[tuple[str, ...]], path: tuple[str, ...] = ()) -> Any:
    if isinstance(value, dict):
        return {k: _pruned(item, known, (*path, k)) for k, item in value.items() if (*path, k) in known}
    return [_pruned(item, known, path) for item in value] if isinstance(value, list) else value
