"""The content of results.json. A field that was never set is absent from the file.

Axes: R replicates, M arms, E environments.
"""

import math
from typing import Any, ClassVar, Literal, TypeVar, get_type_hints

from pydantic import BaseModel, ConfigDict, SerializeAsAny, field_validator
from pydantic.json_schema import models_json_schema

from analysis.evidence.registry import SUPPLEMENTS, TESTS
from analysis.inference.results import Interval, Statistic
from analysis.inference.verdicts import Verdict
from study.protocol.schema import (
    Aggregate,
    Analysis,
    Component,
    Hypothesis,
    Outcome,
    Over,
    Role,
    Scope,
    Selection,
)
from study.protocol.script import Reported
from study.protocol.settings import Settings, Value
from study.store.lock import Amendment, Execution

DIGITS = 12
Json = dict[str, Any]
Status = Literal["tested", "descriptive", "provisional"]  # too small for a test; unfinished
Answer = Literal[
    "yes",
    "in part",
    "mixed",
    "no",
    "no effect that matters",
    "no in part",
    "not shown",
    "no verdict",
    "unfinished",
    "exploratory",
]
P = TypeVar("P", bound="Model")

NEGLIGIBLE = "negligible"
ORACLE = "oracle selection"
NO_BETTER_THAN_CONSTANT = "no better than constant"


class Model(BaseModel):
    model_config = ConfigDict(defer_build=True)

    def to_json(self, exclude: set[str] | None = None) -> Json:
        """Strict JSON, whose numbers do not depend on a machine's last bits."""
        return _rounded(self.model_dump(exclude_unset=True, exclude=exclude))


def _rounded(value: Any) -> Any:
    if isinstance(value, float):
        return float(f"{value:.{DIGITS}g}") + 0.0 if math.isfinite(value) else None  # + 0.0 turns -0.0 to 0.0
    if isinstance(value, dict):
        return {key: _rounded(item) for key, item in value.items()}
    return [_rounded(item) for item in value] if isinstance(value, list | tuple) else value


class Extensible(Model):
    """A supplement's fields stand beside its own."""

    model_config = ConfigDict(extra="allow")

    def add(self, part: Model) -> None:
        for name, value in part.model_dump(exclude_unset=True).items():
            setattr(self, name, value)

    def part(self, kind: type[P]) -> P:
        return kind.model_validate(self.model_extra)


class OverConstant(Model):
    """The median gain over the constant predictor, and its p-value corrected for the number of arms."""

    median: Statistic
    interval: Interval
    count: int
    p_greater_holm: float | None


class Control(Extensible):
    over_constant: OverConstant
    labels: list[str]


class Result(Model):
    """One comparison. Only a tested one has a p-value and an interval, and a provisional one no verdict."""

    verdict: Verdict | Literal["descriptive"] | None
    p_two_sided: float | None
    interval: Interval | None
    labels: list[str]
    estimate: Statistic
    alpha: float | None = None  # the two-sided level of its interval
    inconclusive_because: str | None = None  # why an interval that excludes zero decides nothing
    stand_in: bool = False  # it rests on the score of an arm whose trials all diverged
    best_arm: str | None = None
    baseline: str | list[str] | None = None
    toughest: str | None = None  # of several baselines, that over which the best arm gains least
    baseline_diverged: bool = False  # it rests on a baseline that never trained

    @property
    def baselines(self) -> list[str]:
        return [self.baseline] if isinstance(self.baseline, str) else self.baseline or []

    @property
    def decisive(self) -> bool:
        return self.verdict in ("supported", "contradicted")

    @property
    def tested(self) -> bool:
        return self.interval is not None and self.verdict != "not testable"


class Entry(Result):
    """A hypothesis in one experiment or pool. Each test adds its `statistics` and `matrices`.

    `estimate` is the best mean gain in points, or τ. `labels` are the caveats, and `labelled_arms` the arms
    that each concerns. `strategies`, `sensitivity` and `secondary_arms` are exploratory comparisons.
    `confirmed`: it is `confirmatory`, and is supported, contradicted or equivalent. `p_holm` is for
    reference, and decides nothing. `amended` is the result under the protocol in force, where an amendment
    has changed this test; that and a test which was added later are `after_amendment`. `outcome`, `points`,
    `over` and `aggregate` are absent for the worst accuracy over all environments. With nothing to compare,
    `statistics` is null. It is `qualified` by a caveat, a stand-in or a note. `beside` names the sensitivity
    analyses without which its verdict could mislead.
    """

    unread_settings: ClassVar[tuple[str, ...]] = ()  # of `Analysis`; amending them leaves its result alone

    hypothesis: str
    experiment: str
    standing: Status
    descriptive_because: str | None
    test: str
    strategy: str
    arms: list[str]
    replicates: int
    looks: list[int] = []
    scope: Scope
    margin: float
    labelled_arms: dict[str, list[str]]
    statistics: Any
    outcome: str = "accuracy"
    over: Over = "all"
    aggregate: Aggregate = "worst"
    points: float = 1  # for one unit of that metric
    pooled: list[str] = []  # the experiments over which each replicate is averaged
    winner: str | None = None
    strategies: dict[str, Result] = {}
    sensitivity: dict[str, Result] = {}
    secondary_arms: dict[str, Result] = {}
    controls: dict[str, Control] = {}
    beside: list[str] = []
    erm_outcome: float | None = None  # ERM's mean under the same selection, unless ERM is being compared
    qualified: bool = False
    confirmatory: bool
    p_holm: float | None
    confirmed: bool
    lock: int  # the number of the lock whose runs it reads. 0 is lock.json
    after_amendment: bool
    amended: SerializeAsAny["Entry"] | None = None

    @field_validator("amended", mode="before")
    @classmethod
    def _as_its_test(cls, entry: Any) -> Any:
        return _typed(entry)

    @property
    def selection(self) -> str:
        """Its key in an experiment's `selections`."""
        label = Selection(strategy=self.strategy, metric=self.outcome).label
        if (self.over, self.aggregate) == ("all", "worst"):
            return label
        return f"{label}, {self.aggregate} over {self.over}"

    @property
    def target(self) -> Outcome:
        return Outcome(metric=self.outcome, over=self.over, aggregate=self.aggregate)

    @property
    def experiments(self) -> list[str]:
        return self.pooled or [self.experiment]

    @property
    def place(self) -> str:
        """This text tells the entry from every other entry of its hypothesis."""
        return f"{self.experiment}, as amended" if self.after_amendment else self.experiment

    def correlated(self) -> tuple[list[list[float]], list[list[float]]] | None:
        """The two [R, M] tables that it correlates across arms, if a power analysis can simulate it."""
        return None

    def take(self, result: Result) -> None:
        for name in result.model_fields_set:
            setattr(self, name, getattr(result, name))


def with_amended(entries: list[Entry]) -> list[Entry]:
    """Each is followed by its amended result, if it has one."""
    return [one for entry in entries for one in (entry, entry.amended) if one]


def entry_type(test: str) -> type[Entry]:
    return get_type_hints(TESTS[test])["return"]


def _typed(entry: Any) -> Any:
    return entry_type(entry["test"]).model_validate(entry) if isinstance(entry, dict) else entry


class Question(Hypothesis):
    """A hypothesis over the study. It counts experiments, because points are never pooled across data sets.

    `verdicts` lists the confirmatory experiments that gave each verdict, and `answer` follows from those. It
    is `no` if each is contradicted or equivalent, and `no in part` if some are contradicted, some undecided
    and none supported. It is `qualified` if a verdict on which it rests is.
    """

    experiments: int
    confirmed_supported: int
    confirmed_contradicted: int
    equivalent_everywhere: bool
    answer: Answer
    verdicts: dict[str, list[str]]
    qualified: bool


class Spread(Model):
    mean: Statistic
    se: Statistic


class RunCounts(Model):
    done: int
    collapsed: int  # of those done, in complete replicates
    diverged: int
    failed: int
    pending: int


class Budget(Model):
    trials: list[int]
    outcome: list[Statistic]


class Curve(Model):
    """Medians at shares of training, because trials may differ in their number of steps."""

    share: list[float]
    accuracy: list[Statistic]
    unseen_accuracy: list[Statistic]
    risk: list[Statistic]
    penalty: list[Statistic]


class Sweep(Model):
    correlation: list[float]
    accuracy: list[float]


class ArmSummary(Extensible):
    """Means over replicates. `outcome` has every strategy; the rest is of the described strategy's runs."""

    name: str
    method: str
    mechanism: str | None = None
    role: Role
    runs: RunCounts
    all_diverged: list[int]  # replicates
    outcome: dict[str, Spread] = {}
    selected_collapsed: int | None = None
    accuracy: list[Statistic] = []  # [E]
    risk: list[Statistic] = []
    budget: Budget = Budget(trials=[], outcome=[])
    curve: Curve | None = None
    sweep: Sweep | None = None
    probes: dict[str, float] = {}
    probe_margins: dict[str, Statistic] = {}  # half the width of each mean's t interval
    stages: dict[str, float] = {}  # of a plugin's stages, as STAGE/NAME


class EffectLine(Model):
    values: list[Value]
    outcome: list[Statistic]


class Effect(Extensible):
    """A hyperparameter's effect is each arm's mean over finite trials, at each value or in each fifth."""

    discrete: bool
    logarithmic: bool
    arms: dict[str, EffectLine]


class Shortlist(Model):
    trials: list[int]
    checkpoints: list[int | None] = []  # where a run has several; null is the last
    accuracy: list[Statistic]  # the strategy's score, whatever the metric
    penalty: list[Statistic] | None = None


class Choice(Model):
    """A replicate's selected run, where it is stored, and its rivals. It has none if every trial diverged.

    `selections` holds them by strategy and arm. Another outcome follows the strategy's name: `S2 by risk`.
    """

    replicate: int
    trial: int | None
    checkpoint: int | None = None
    step: int | None = None  # of that checkpoint
    run_id: str | None
    shard: str | None
    outcome: Statistic
    finite_trials: int
    shortlist: Shortlist
    hyperparameters: dict[str, Value] = {}


class Failure(Model):
    replicate: int
    kind: str
    id: str
    arm: str
    message: str


class ExperimentSummary(Extensible):
    name: str
    lock: int
    role: str
    trials: int
    data: Component
    network: Component
    training_environments: list[str]
    unseen_environments: list[str]
    planned_replicates: int
    replicates: list[int]
    dropped_replicates: list[Failure]
    seconds: float
    fallbacks: dict[str, int]
    gpus: dict[str, int] = {}  # how many records each model made
    constant: Statistic
    described_strategy: str
    described_outcome: Outcome = Outcome()  # of `constant`, and of the arms' means
    points: float = 1  # for one unit of its metric
    script: Reported | None = None  # what its script reports, if its arms are one
    arms: list[ArmSummary]
    hyperparameters: dict[str, Effect]
    selections: dict[str, dict[str, list[Choice]]]  # selection -> arm -> [R]

    @property
    def regression(self) -> bool:
        return is_regression(self.data)

    def arm(self, name: str | None) -> ArmSummary:
        return next(arm for arm in self.arms if arm.name == name)


def is_regression(data: Component) -> bool:
    return data.options.get("task") == "regression"


class BreakdownRow(Model):
    cells: list[Spread]
    average: Spread
    stand_in: bool


class Breakdown(Model):
    """Test scores of the selected runs, in the metric's own unit."""

    name: str
    strategy: str
    metric: str
    by: Literal["held-out domain", "group"]
    columns: list[str]
    replicates: int
    arms: dict[str, BreakdownRow]
    constant: BreakdownRow
    # Of several experiments: each arm's described outcome, averaged over them.
    outcome: dict[str, Spread] = {}
    leading: bool = False  # it breaks a confirmatory verdict down, or the study has only this data set


class RankedArm(Spread):
    name: str
    stand_in: bool
    ranked: bool  # an oracle is not, nor is an arm with a stand-in score
    penalty_off: float | None = None  # the share of its selected runs that trained with λ = 0, if it has a λ


class Ranking(Model):
    """The arms by their mean outcome on one data set, under one strategy. It tests nothing.

    `best` holds the ranked arms that tie for the first place. `penalty_off` says that most of their selected
    runs trained without their penalty, so that the place says nothing in its favour.
    """

    name: str
    experiments: list[str]  # over which each replicate is averaged
    strategy: str
    oracle: bool  # the strategy sees the unseen environments
    outcome: Outcome
    points: float  # for one unit of its metric
    constant: Statistic
    arms: list[RankedArm]  # from the highest mean down
    best: list[str]
    beats_constant: bool
    penalty_off: bool = False


class DatedAmendment(Amendment):
    frozen_at: str
    protocol_hash: str


class Provenance(Model):
    """`data`, `networks` and `options` are by experiment; `plugins`, `locks` and `shards` give SHA-256."""

    frozen_at: str
    registration: str  # the hash to publish: of the protocol, plugins and data, before any run
    first_protocol_hash: str
    amendments: list[DatedAmendment]
    data: dict[str, Json]
    networks: dict[str, Json]
    options: dict[str, Json]
    plugins: dict[str, str]
    software: dict[str, str]
    hardware: dict[str, str]
    execution: Execution
    superseded_records: int
    locks: dict[str, str]
    shards: dict[str, str]


class Note(Settings):
    """Made after the fact. With a hypothesis, it stands beside its verdicts: in one experiment, or in all."""

    text: str
    hypothesis: str | None = None
    experiment: str | None = None
    headline: bool = False  # it is the authors' conclusion, of the study or of its hypothesis


class Results(Extensible):
    """A study's results.json. An infinite or undefined number is null."""

    results_version: int
    title: str
    profile: str
    description: str
    seed: int
    interpretations: list[str]
    relevant_interpretations: list[str]  # without those about data sets that the study lacks
    deviations: list[str]
    analysis: Analysis
    protocol_hash: str
    notes: list[Note]
    provisional: bool
    family_size: int
    questions: list[Question]
    hypotheses: list[SerializeAsAny[Entry]]
    experiments: list[ExperimentSummary]
    earlier_experiments: list[ExperimentSummary]  # as they were for registered tests, before an amendment
    breakdowns: list[Breakdown]
    rankings: list[Ranking]
    provenance: Provenance

    @field_validator("hypotheses", mode="before")
    @classmethod
    def _as_their_tests(cls, entries: list[Any]) -> list[Entry]:
        return [_typed(entry) for entry in entries]

    @property
    def arms(self) -> list[ArmSummary]:
        return [arm for experiment in self.experiments for arm in experiment.arms]

    def experiment(self, name: str) -> ExperimentSummary:
        return next(one for one in self.experiments if one.name == name)

    @property
    def every_entry(self) -> list[Entry]:
        return with_amended(self.hypotheses)

    def members(self, entry: Entry) -> list[ExperimentSummary]:
        """Its experiments, as its lock has them."""
        known = {(one.name, one.lock): one for one in (*self.experiments, *self.earlier_experiments)}
        return [known[name, entry.lock] for name in entry.experiments]

    def diverged(self, entry: Entry, arm: str | None) -> set[int]:
        """The replicates in which an arm has a stand-in score."""
        found: set[int] = set()
        for member in self.members(entry):
            found.update(*(each.all_diverged for each in member.arms if each.name == arm))
        return found

    def notes_on(self, entry: Entry) -> list[Note]:
        """The notes that qualify its verdict. A headline is the authors' conclusion, and no caveat."""
        own = (note for note in self.notes if note.hypothesis == entry.hypothesis and not note.headline)
        return [note for note in own if note.experiment in (None, entry.experiment)]

    def entries(self, question: Question, *, confirmatory: bool | None = None) -> list[Entry]:
        own = (entry for entry in self.hypotheses if entry.hypothesis == question.name)
        return [entry for entry in own if confirmatory in (None, entry.confirmatory)]


def total(arms: list[ArmSummary]) -> RunCounts:
    return RunCounts(**{state: sum(getattr(a.runs, state) for a in arms) for state in RunCounts.model_fields})


def schema() -> Json:
    """The JSON schema of results.json, with every registered test and supplement."""
    entries = [entry_type(name) for name in TESTS.names()]
    parts = [pair for name in SUPPLEMENTS.names() for pair in SUPPLEMENTS[name].parts.items()]
    models: list[type[BaseModel]] = [Results, *entries, *(part for _, part in parts)]
    references, found = models_json_schema([(model, "serialization") for model in models])
    definitions = found["$defs"]
    kinds = [references[entry, "serialization"] for entry in entries]
    definitions["Results"]["properties"]["hypotheses"]["items"] = {"anyOf": kinds}
    for model, part in parts:
        definitions[model.__name__].setdefault("allOf", []).append(references[part, "serialization"])
    return {"$schema": "https://json-schema.org/draft/2020-12/schema", "$ref": "#/$defs/Results", **found}
