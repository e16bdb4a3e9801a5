"""What a store freezes before its first run, and again at each amendment."""

import difflib
import io
from typing import Any, Literal

from pydantic import Field
from ruamel.yaml import YAML

from study.protocol.schema import Protocol
from study.protocol.settings import Count, Settings

FORMAT_VERSION = 1


class ExecutionStrategy(Settings):
    """How the runs of one shape are executed."""

    stack_size: Count = 1
    compile: bool = False
    graph: bool = False  # capture the step as a CUDA graph


class Execution(Settings):
    """The settings that can change a metric's last bits, and so are fixed by the first run."""

    device: Literal["cpu", "cuda"]
    threads: Count
    tactics: dict[str, dict[str, ExecutionStrategy]]  # experiment -> shape -> strategy


class Amendment(Settings):
    reason: str
    diff: str
    previous_hash: str
    touches: list[str]  # the experiments whose results it can change
    after_verdict: bool  # the study had been finished before; what it touches forfeits `confirmed`


class Lock(Settings):
    format_version: int
    frozen_at: str  # UTC, ISO 8601
    protocol_hash: str
    protocol: Protocol
    execution: Execution
    data: dict[str, dict[str, Any]]  # experiment -> its files' checksums and other provenance
    networks: dict[str, dict[str, Any]] = Field(default={})  # experiment -> pretrained weights' provenance
    software: dict[str, str]
    hardware: dict[str, str]
    amendment: Amendment | None = None  # None in the first lock


def difference(frozen: Protocol, changed: Protocol) -> str:
    """A unified diff of two resolved protocols."""

    def lines(protocol: Protocol) -> list[str]:
        yaml, text = YAML(), io.StringIO()
        yaml.width = 1000
        yaml.dump(protocol.model_dump(mode="json"), text)
        return text.getvalue().splitlines()

    return "\n".join(
        difflib.unified_diff(lines(frozen), lines(changed), "frozen", "changed", n=2, lineterm="")
    )


def touched_experiments(frozen: Protocol, changed: Protocol) -> list[str]:
    """The experiments of `changed` whose verdicts or confirmation can differ from `frozen`'s."""

    def rules(protocol: Protocol) -> list[object]:
        hypotheses = [h.model_copy(update={"question": ""}) for h in protocol.hypotheses]
        return [protocol.seed, protocol.analysis, hypotheses]

    def members(protocol: Protocol) -> set[tuple[str, str]]:
        return {(hypothesis.name, experiment.name) for hypothesis, experiment in protocol.family()}

    # A smaller family eases Holm's correction for all that remain.
    everything = rules(frozen) != rules(changed) or bool(members(frozen) - members(changed))
    return [e.name for e in changed.experiments if everything or e not in frozen.experiments]
