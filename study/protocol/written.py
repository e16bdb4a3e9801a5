"""The protocol as people write it: defaults, experiments and profiles that overlay one another."""

import re
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import Field, model_validator

from study.errors import InputError, expected_one_of
from study.protocol.hypothesis_tests import TestName
from study.protocol.invariance import Adaptation, Probes
from study.protocol.parse import parse
from study.protocol.schema import (
    PROTOCOL_VERSION,
    Analysis,
    Outcome,
    Role,
    Samples,
    Scope,
    Training,
    UnseenRows,
)
from study.protocol.script import WrittenScript
from study.protocol.settings import Count, Name, Range, Settings
from study.protocol.source import Node

MAX_REPLICATES = 10_000
MAX_LOOKS = 20
"""Looks at an experiment."""
MAX_TRIALS = 10_000
MAX_EXPERIMENTS = 500
"""Experiments listed in a profile."""
MAX_RUNS = 2_000_000
"""Runs in a profile."""


class Family(Settings):
    """Mechanisms to draw from: each kind, with each of its arguments, on each set of layers."""

    size: Count
    """How many are drawn, by the profile's seed and the family's name. No two are the same on the network."""
    kinds: Annotated[dict[str, Range | None], Field(min_length=1)]
    """By mechanism, its ranks or shares of channels: a number, `choice` or `powers_of_two`. Else `null`."""
    layers: Annotated[list[Name | int], Field(min_length=1)] = Field(default=["all"])
    """Each is `all`, or what may follow `@`."""


class WrittenArm(Settings):
    """A bare name stands for a method, or for the default method with that mechanism."""

    name: Name | None = None
    """Unique in the experiment. By default it is made of the method and the mechanism."""
    method: str | None = None
    """A registered method. With only a mechanism given, it is `girm`."""
    mechanism: str | None = None
    """The method's mechanism. `@` limits it to hidden layers and `+` combines: `A1+A2@last`.
    A rank or a share of the channels goes in brackets: `lora(8)`."""
    family: Family | None = None
    """It replaces `mechanism`, and gives an arm `NAME MECHANISM` for each that is drawn. In a hypothesis,
    NAME stands for them all."""
    role: Role | None = None
    """By default G-IRM with no `options` or `training` of its own is a `mechanism`, and so a contender.
    `irmv1` and methods without a mechanism are a `baseline`, oracles an `oracle`, the rest `secondary`."""
    network: dict[str, Any] | None = None
    """A whole entry, with `name`, in place of the experiment's. Its drawn options are recorded as
    `network/NAME`. Its runs train one at a time, without a shared warm-up."""
    command: str | None = None
    """In an experiment with a `script`: this arm's own command."""
    by_groups: bool | None = None
    """Train on the data's groups in place of its environments, with `batch_size` rows of each. By default
    `groupdro` does, if the data has groups."""
    options: dict[str, Any] = Field(default={})
    """The method's own options."""
    search: dict[str, Range] = Field(default={})
    """Laid over the experiment's, but for `batch_size`. A method with its own range of `penalty_weight` or
    `warmup_fraction` keeps it against the experiment's range, but not against a single value."""
    training: Training = Training()
    """Laid over the experiment's, but for `precision`."""

    @model_validator(mode="before")
    @classmethod
    def _from_bare_name(cls, data: Any) -> Any:
        return {"name": data} if isinstance(data, str) else data


class WrittenEvaluation(Samples):
    metrics: list[str] = Field(default=[])
    """Metrics to record, besides accuracy, risk and the hypotheses' outcomes."""
    unseen_rows: UnseenRows = "all"
    """`all` scores an unseen environment on its training split too, but for the rows that adaptation trains
    on, or that share a source or subject with a training or validation row. `test` keeps to its test split,
    as does a `split_column`."""


class Replicates(Settings):
    """A bare number stands for one look."""

    looks: Annotated[
        list[Annotated[int, Field(ge=1, le=MAX_REPLICATES)]], Field(min_length=1, max_length=MAX_LOOKS)
    ]
    """The hypotheses are tested after so many replicates, and the experiment stops once they are decided."""

    @model_validator(mode="before")
    @classmethod
    def _from_bare_number(cls, data: Any) -> Any:
        if isinstance(data, list):
            raise ValueError("expected a whole number, or {looks: [10, 15, 20]}")
        return data if isinstance(data, dict) else {"looks": [data]}

    @model_validator(mode="after")
    def _rising(self) -> Self:
        if self.looks != sorted(set(self.looks)):
            raise ValueError("expected `looks` that rise, such as [10, 15, 20]")
        return self


class WrittenHypothesis(Settings):
    test: TestName = "paired"
    """`paired`: the best of `arms` beats `baseline`. `correlation`: SDA ranks mechanisms like `arms` as G-IRM
    does. It is confirmatory only with 20 or more from one `family`. `concordance`: the same for these arms
    alone, which is always exploratory."""
    strategy: str = "training-domain"
    """The selection strategy that chooses each arm's trial in a replicate. S3 reads each arm's own penalty,
    or that of the mechanism in brackets, as in `S3a(A2)`."""
    baseline: list[str] | None = None
    """For a paired test: an arm, or a list that must all be beaten. `constant` is the constant predictor."""
    arms: list[str] | None = None
    """The contenders. By default those with the role `mechanism`. If there are none: the plugins' methods,
    or else all but the baselines and oracles."""
    question: str = ""
    """The report's wording."""
    confirmatory: bool = True
    """Whether it is among the tests that share α, and whose verdicts are confirmed."""
    outcome: Outcome = Outcome()
    """A metric's name, or a mapping. It is in points: times 100, and negated where lower is better."""
    pool: Literal["splits"] | None = None
    """One test for all the experiments that `test: each` makes. A replicate's score is its mean over them."""
    scope: Scope = "rows"
    """What a paired verdict holds for. `rows`: new seeds, and new test rows or subjects of these domains.
    `domains`: also a new domain, which needs `pool: splits`. `seeds`: new seeds, on these rows."""
    beat_constant: bool = True
    """Whether a paired test's winner must also beat the constant predictor to be `supported`."""
    stand_in: bool = False
    """Accepts that S3 ranks a plugin's method by a penalty that is not its own."""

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
    """The experiment to start from. It must stand above, under the top level's `experiments`."""
    role: Literal["confirmatory", "secondary"] = "confirmatory"
    """`secondary` makes its tests exploratory."""
    replicates: Replicates
    """A number from 1 to 10,000 of fresh draws of the data, the splits and the trials. A mapping such as
    `{looks: [10, 15, 20]}` may stop early."""
    trials: Annotated[int, Field(ge=1, le=MAX_TRIALS)]
    """Draws of the hyperparameters in each replicate, which all arms share."""
    stratified: bool = False
    """A replicate's trials cover each range evenly, as a Latin hypercube."""
    script: WrittenScript | None = None
    """Your own training script, in place of `data`, `network` and girm's methods."""
    data: dict[str, Any] = Field(default={})
    """`name`, and that data set's options. `test: each` makes an experiment NAME-DOMAIN for each domain."""
    network: dict[str, Any] = Field(default={})
    """`name`, which is `mlp` by default, and that network's options. An option may be a range."""
    training: Training = Training()
    """The optimiser, and how the penalty is applied."""
    search: dict[str, Range] = Field(default={})
    """A value or a range for each hyperparameter. Every arm has `lr`, `weight_decay`, `steps` and
    `batch_size`: rows of each training environment, from 2, or `full`. G-IRM and IRM need
    `penalty_weight`, which is λ, and `warmup_fraction`, the share of `steps` before λ is in full force."""
    arms: Annotated[list[WrittenArm], Field(min_length=1)]
    """The methods to compare. SDA, tests of its ranking and CKA against ERM need the arm `erm`."""
    extra_arms: list[WrittenArm] = Field(default=[])
    """Appended to `arms`, so that a later layer can add without repeating."""
    evaluation: WrittenEvaluation = WrittenEvaluation()
    """What is measured on every run."""
    adaptation: Adaptation = Adaptation()
    """The budget of supervised domain adaptation (SDA)."""
    probes: Probes = Probes()
    """CKA and decoding of the selected models."""
    stages: list[str] = Field(default=[])
    """Further measurements: a plugin's, or `penalty` and `probe`, which need no naming where an arm has a
    mechanism."""
    skip: list[str] = Field(default=[])
    """The stages to leave out where an arm has a mechanism: `sda`, `joint`, `readaptation` or `probe`."""


class Interpretation(Settings):
    """A bare sentence stands for one that concerns every data set."""

    text: str
    """The sentence."""
    data: list[str] = Field(default=[])
    """The data sets that it concerns. A profile that has none of them leaves it out."""

    @model_validator(mode="before")
    @classmethod
    def _from_bare_sentence(cls, data: Any) -> Any:
        if isinstance(data, dict) and len(data) == 1 and " " in next(iter(data)):
            raise ValueError("expected text. Put a sentence that holds ': ' in quotes")
        return data if isinstance(data, dict) else {"text": data}


class WrittenProfile(Settings):
    description: str = ""
    """One line for the report."""
    seed: int
    """This and an experiment's name are the key of every random stream."""
    interpretations: list[Interpretation] | None = None
    """These replace the top level's interpretations."""
    deviations: list[str] = Field(default=[])
    """Sentences on where the profile departs from the paper. The report lists them."""
    analysis: Analysis = Analysis()
    """Laid over the top level's."""
    hypotheses: dict[Name, dict[str, Any]] = Field(default={})
    """Laid over the top level's."""
    defaults: dict[str, Any] = Field(default={})
    """An experiment's fields, laid over all of this profile's experiments."""
    experiments: Annotated[dict[Name, dict[str, Any] | None], Field(min_length=1, max_length=MAX_EXPERIMENTS)]
    """The names to run, each bare or with fields of its own."""


class Document(Settings):
    version: Literal[1]
    """The version of the protocol's format."""
    title: str
    """The report's title."""
    interpretations: list[Interpretation] = Field(default=[])
    """Sentences on how the paper's open points are read. The report lists them."""
    analysis: Analysis = Analysis()
    """The thresholds of the statistical plan."""
    hypotheses: dict[Name, dict[str, Any]] = Field(default={})
    """The hypotheses, by name. Each applies to the experiments that have its baselines and a contender."""
    defaults: dict[str, Any] = Field(default={})
    """The fields that every experiment starts from."""
    experiments: dict[Name, dict[str, Any]] = Field(default={})
    """The experiments, by name. One runs only in the profiles that list it."""
    profiles: Annotated[dict[Name, WrittenProfile], Field(min_length=1)]
    """The profiles, by names of letters, digits, spaces and `. _ + -`. `--profile` chooses one."""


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
    chosen = root.get("profiles", profile)
    found = []
    for name, entry in chosen.get("experiments").value.items():
        merged = base(name, entry).overlaid(chosen.get("defaults")).overlaid(entry)
        if name not in defined and not ("name" in merged.get("data").written() or merged.get("script").value):
            raise entry.error(
                f"no such experiment, and no `data` or `script` of its own: {expected_one_of(name, defined)}"
            )
        found.append((name, merged))
    # Before any experiment is resolved, which takes time. A data set's variants can only add to the count.
    if (runs := sum(_runs(merged) for _, merged in found)) > MAX_RUNS:
        raise chosen.error(f"expected at most {MAX_RUNS:,} runs, not {runs:,}")
    return found


def _runs(experiment: Node) -> int:
    """Each layer has been checked, so a count is a whole number or is missing."""
    arms = sum(len(experiment.get(field).written()) for field in ("arms", "extra_arms"))
    replicates = experiment.get("replicates")
    most = replicates.read(Replicates).looks[-1] if replicates.value else 0
    return most * (experiment.get("trials").value or 0) * arms
