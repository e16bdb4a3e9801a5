"""The protocol as people write it: defaults, experiments and profiles that overlay one another."""

import re
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import Field, model_validator

from study.errors import InputError, expected_one_of
from study.protocol.parse import parse
from study.protocol.schema import (
    PROTOCOL_VERSION,
    Adaptation,
    Analysis,
    Outcome,
    Probes,
    Role,
    Samples,
    Training,
)
from study.protocol.settings import Name, Range, Settings
from study.protocol.source import Node

MAX_REPLICATES = 10_000
MAX_TRIALS = 10_000
MAX_EXPERIMENTS = 500  # in a profile
MAX_RUNS = 2_000_000


class WrittenArm(Settings):
    """A bare name stands for a method, or for the default method with that mechanism."""

    name: Name | None = None
    method: str | None = None
    mechanism: str | None = None
    role: Role | None = None
    network: dict[str, Any] | None = None  # in place of the experiment's
    by_groups: bool | None = None  # None: as the method prefers, if the data has groups
    options: dict[str, Any] = Field(default={})
    search: dict[str, Range] = Field(default={})
    training: Training = Training()

    @model_validator(mode="before")
    @classmethod
    def _from_bare_name(cls, data: Any) -> Any:
        return {"name": data} if isinstance(data, str) else data


class WrittenEvaluation(Samples):
    metrics: list[str] = Field(default=[])  # besides accuracy, risk and the hypotheses' outcomes


class WrittenHypothesis(Settings):
    test: Literal["paired", "concordance"] = "paired"
    strategy: str = "training-domain"
    baseline: list[str] | None = None
    arms: list[str] | None = None
    question: str = ""
    confirmatory: bool = True
    outcome: Outcome = Outcome()
    pool: Literal["splits"] | None = None
    stand_in: bool = False  # accepts that the strategy ranks a plugin's method by a penalty not its own

    @model_validator(mode="before")
    @classmethod
    def _from_bare_names(cls, data: Any) -> Any:
        if isinstance(data, dict) and isinstance(data.get("baseline"), str):
            data = data | {"baseline": [data["baseline"]]}
        if isinstance(data, dict) and isinstance(data.get("outcome"), str):
            data = data | {"outcome": {"metric": data["outcome"]}}
        return data


class WrittenExperiment(Settings):
    extends: str | None = None
    role: Literal["confirmatory", "secondary"] = "confirmatory"
    replicates: Annotated[int, Field(ge=1, le=MAX_REPLICATES)]
    trials: Annotated[int, Field(ge=1, le=MAX_TRIALS)]
    stratified: bool = False  # a replicate's trials cover each range evenly, as a Latin hypercube
    data: dict[str, Any]
    network: dict[str, Any] = Field(default={})
    training: Training = Training()
    search: dict[str, Range] = Field(default={})
    arms: Annotated[list[WrittenArm], Field(min_length=1)]
    extra_arms: list[WrittenArm] = Field(default=[])
    evaluation: WrittenEvaluation = WrittenEvaluation()
    adaptation: Adaptation = Adaptation()
    probes: Probes = Probes()
    stages: list[str] = Field(default=[])  # besides the default ones


class WrittenProfile(Settings):
    description: str = ""
    seed: int
    deviations: list[str] = Field(default=[])
    analysis: Analysis = Analysis()
    hypotheses: dict[Name, dict[str, Any]] = Field(default={})
    defaults: dict[str, Any] = Field(default={})
    experiments: Annotated[dict[Name, dict[str, Any] | None], Field(min_length=1, max_length=MAX_EXPERIMENTS)]


class Document(Settings):
    version: Literal[1]
    title: str
    interpretations: list[str] = Field(default=[])
    analysis: Analysis = Analysis()
    hypotheses: dict[Name, dict[str, Any]] = Field(default={})
    defaults: dict[str, Any] = Field(default={})
    experiments: dict[Name, dict[str, Any]] = Field(default={})
    profiles: Annotated[dict[Name, WrittenProfile], Field(min_length=1)]


def read(path: Path) -> tuple[Node, Document]:
    """Checks every layer of every profile, so that a typo shows before its profile is run."""
    root = parse(path)
    version = root.get("version")
    if isinstance(version.value, int) and version.value > PROTOCOL_VERSION:
        raise version.error(
            f"this girm reads protocols up to version {PROTOCOL_VERSION}; install a newer one"
        )
    document = root.read(Document)
    for name, profile in root.get("profiles").value.items():
        if not re.fullmatch(r"\w[\w .+-]*", name):
            raise profile.error("a profile names a folder: expected letters, digits, spaces and . _ + -")
    for level in (root, *root.get("profiles").value.values()):
        for layer in (level.get("defaults"), *level.get("experiments").value.values()):
            if layer.value is not None:
                layer.check_part(WrittenExperiment)
    return root, document


def profile_name(path: Path, document: Document, asked: str) -> str:
    if asked not in document.profiles:
        raise InputError(f"{path}: no profile '{asked}': {expected_one_of(asked, document.profiles)}")
    return asked


def experiments(root: Node, profile: str) -> list[tuple[str, Node]]:
    """A profile's experiments. Later layers win: defaults, experiment, the profile's defaults, its entry."""
    defined: dict[str, Node] = {}

    def base(name: str, entry: Node) -> Node:
        parent = entry.get("extends")
        if parent.value and parent.value not in defined:
            raise parent.error(f"no such experiment above: {expected_one_of(parent.value, defined)}")
        return defined.get(parent.value or name, root.get("defaults"))

    for name, entry in root.get("experiments").value.items():
        defined[name] = base(name, entry).overlaid(entry)
    chosen, found = root.get("profiles", profile), []
    for name, entry in chosen.get("experiments").value.items():
        merged = base(name, entry).overlaid(chosen.get("defaults")).overlaid(entry)
        if name not in defined and "name" not in merged.get("data").written():
            raise entry.error(
                f"no such experiment, and no `data` of its own: {expected_one_of(name, defined)}"
            )
        found.append((name, merged))
    # Before any experiment is resolved, which takes time. A data set's variants can only add to the count.
    if (runs := sum(_runs(merged) for _, merged in found)) > MAX_RUNS:
        raise chosen.error(f"expected at most {MAX_RUNS:,} runs, not {runs:,}")
    return found


def _runs(experiment: Node) -> int:
    """Each layer has been checked, so a count is a whole number or is missing."""
    arms = sum(len(experiment.get(field).written()) for field in ("arms", "extra_arms"))
    return (experiment.get("replicates").value or 0) * (experiment.get("trials").value or 0) * arms
