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
    tactics: dict[str, dict[str, Stacking]]  # experiment -> shape -> strategy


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

    def files(self, experiment: str) -> dict[str, str] | None:
        """The checksums of an experiment's data, or None if its data set gave none."""
        return self.data.get(experiment, {}).get("files")

    def plugin_files(self) -> dict[str, str]:
        return {name: own for source in self.plugins.values() for name, own in source.checksums.items()}

    def hash(self) -> str:
        """Of the protocol, the plugins and what they read, the data and any pretrained weights.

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
    late = (number for number, lock in enumerate(locks) if lock.amendment and lock.amendment.after_runs)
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
        name, changed = now.name, set()
        for other, then in ((one, e) for one in earlier for e in one.protocol.experiments if e.name == name):
            if then.data == now.data:
                changed.update(changed_files(other.files(name), lock.files(name)))
            alike = then.network.model_copy(update={"search": now.network.search}) == now.network
            if alike and other.networks.get(name) != lock.networks.get(name):
                changed.add("the pretrained weights")
        if changed:
            yield name, sorted(changed)


def difference(frozen: Protocol, changed: Protocol, *, as_stored: bool = False) -> str:
    """A unified diff of two resolved protocols. `as_stored` omits the settings added since they were."""
    protocols = (frozen, changed)
    known = {path for one in protocols for path in _paths(one.model_dump(exclude_unset=as_stored))}

    def lines(protocol: Protocol) -> list[str]:
        yaml, text = YAML(), io.StringIO()
        yaml.width = 1000
        yaml.dump(_pruned(protocol.model_dump(mode="json"), known), text)
        return text.getvalue().splitlines()

    return "\n".join(
        difflib.unified_diff(lines(frozen), lines(changed), "frozen", "changed", n=2, lineterm="")
    )


def _paths(value: Any, path: tuple[str, ...] = ()) -> Iterator[tuple[str, ...]]:
    yield path
    for key, item in value.items() if isinstance(value, dict) else ():
        yield from _paths(item, (*path, str(key)))
    for item in value if isinstance(value, list) else ():
        yield from _paths(item, path)


def _pruned(value: Any, known: set[tuple[str, ...]], path: tuple[str, ...] = ()) -> Any:
    if isinstance(value, dict):
        return {k: _pruned(item, known, (*path, k)) for k, item in value.items() if (*path, k) in known}
    return [_pruned(item, known, path) for item in value] if isinstance(value, list) else value
