"""A resolved protocol: one profile, with every default filled in. This is what a store freezes."""

import math
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import Field, model_serializer

from study.protocol.hypothesis_tests import DESIGNS, Design, TestName
from study.protocol.invariance import (
    FEWEST_DRAWN,
    MECHANISM_STAGES,
    MECHANISM_STRATEGIES,
    STAGE_SETTINGS,
    THRESHOLDS,
    Adaptation,
    Probes,
)
from study.protocol.script import SCORE, Reported, Script
from study.protocol.settings import Count, Located, Name, Positive, Range, Settings
from study.protocol.streams import digest

PROTOCOL_VERSION = 1
Role = Literal["baseline", "mechanism", "secondary", "oracle"]
Over = Literal["all", "unseen", "training", "groups"]
Aggregate = Literal["worst", "mean", "pooled"]
Scope = Literal["rows", "domains", "seeds"]
UnseenRows = Literal["all", "test"]

ERM = "erm"  # the method, and the name of the arm that others are set against where there is one
CONSTANT = "constant"  # as a baseline: the constant predictor
GROUP = "group:"  # before a group's name, where a record would have an environment's
POOLED = "pooled:"  # the same, for the rows of `all`, the `training` or the `unseen` environments together
FULL = "full"  # as a batch size: every row
ADAM_EPSILON = 1e-8
NETWORK = "network/"  # before an option of an arm's own network, among its hyperparameters
STACKED = "stacked"  # our own trainer
BLOCKS = 32  # of test rows, which a verdict on new rows leaves out in turn
# The strategies that every experiment has without naming them. No id hashes them, so they never change.
GENERAL_STRATEGIES = ("S1", "S2")


class Defaults(Settings):
    """The defaults that differ between releases. A store's lock keeps those that it was frozen with."""

    scope: Scope = "rows"
    unseen_rows: UnseenRows = "all"
    # If false, a hypothesis with S1 to S3b, a bare accuracy or risk and one baseline arm has only mechanisms
    # as its default contenders, and an output of zero as its constant predictor's risk.
    uniform_hypotheses: bool = True
    # If false, a method's own `lr`, `penalty_weight` and the like prevail over any that the experiment gives.
    shared_search: bool = True
    # If false, a relative path is looked for in the data folder and then in the current folder.
    paths_beside_protocol: bool = True
    # If true, the options that a data set lists in its `former_defaults` default to those values.
    former_data_defaults: bool = False
    # If true, an experiment with no mechanism has the stages and strategies of one that has.
    always_with_mechanisms: bool = False
    # If true, a profile also has the interpretations about data sets that it lacks.
    all_interpretations: bool = False


class Analysis(Settings):
    """The thresholds of the statistical plan."""

    alpha: Annotated[float, Field(gt=0, lt=1)] = 0.05
    """The two-sided level. Each of K confirmatory tests gets α/K, and an exploratory one α."""
    margin_points: Positive = 2.0
    """The smallest effect that matters in a paired test, in points."""
    margin_tau: Positive = 0.1
    """The smallest τ that matters in a correlation or concordance test."""
    min_replicates: Annotated[int, Field(ge=3)] = 10
    """With fewer replicates, a result gets no verdict."""
    min_mechanisms: Annotated[int, Field(ge=2)] = 6
    """With fewer mechanisms, a test that ranks them gets no verdict."""
    guard_points: Annotated[float, Field(ge=0)] = 5.0
    """S3 first keeps the trials that are this far above the constant predictor."""
    quantile: Annotated[float, Field(gt=0, le=1)] = 0.25
    """The share of those trials that S3's first criterion keeps."""
    enforced_ratio: Positive = 0.5
    """An arm above this share of ERM's penalty is marked `penalty not reduced`."""
    spurious_ratio: Positive = 1.0
    """Above this ratio of the oracle's penalty to ERM's, a mechanism `prefers the spurious solution`."""


class Outcome(Settings):
    """A run's score: a metric, over some rows."""

    metric: str = "accuracy"
    """A registered metric, on the test splits. Selection reads it too. A regression needs `risk`."""
    over: Over = "all"
    """Which environments count, or the data's groups."""
    aggregate: Aggregate = "worst"
    """The worst of those, their mean, or the metric of all their rows pooled."""

    @property
    def of_script(self) -> bool:
        return self.metric == SCORE


class Hypothesis(Settings):
    """A claim about some arms, with the test and the selection strategy that decide it."""

    name: Name
    test: TestName
    strategy: str
    baseline: str | list[str] | None = None  # several must all be beaten
    arms: list[str] | None = None  # None: every arm with the role `mechanism`, except the baseline
    question: str = ""
    confirmatory: bool = True
    outcome: str = "accuracy"  # the metric that selection and the test read
    over: Over = "all"
    aggregate: Aggregate = "worst"
    pool: Literal["splits"] | None = None  # one test for the experiments that hold out each domain in turn
    scope: Scope = "seeds"
    beat_constant: bool = True

    @property
    def design(self) -> Design:
        return DESIGNS[self.test]

    @property
    def baselines(self) -> list[str]:
        return [self.baseline] if isinstance(self.baseline, str) else self.baseline or []

    @property
    def target(self) -> Outcome:
        return Outcome(metric=self.outcome, over=self.over, aggregate=self.aggregate)


class Training(Settings):
    optimizer: Literal["adam", "adamw", "sgd"] = "adam"
    """With `adamw`, `weight_decay` is taken from the weights and is not divided by λ."""
    betas: Annotated[list[Annotated[float, Field(ge=0, lt=1)]], Field(min_length=2, max_length=2)] = Field(
        default=[0.9, 0.999]
    )
    """Adam's two decay rates."""
    momentum: Annotated[float, Field(ge=0, lt=1)] = 0.0
    """SGD's momentum."""
    lr_schedule: Literal["constant", "linear", "cosine"] = "constant"
    """`linear` and `cosine` fall towards zero over the steps after `lr_warmup`."""
    lr_warmup: Annotated[float, Field(ge=0, lt=1)] = 0.0
    """The share of the steps over which the learning rate rises linearly."""
    clip_norm: Positive | None = None
    """The largest norm of a run's gradient."""
    precision: Literal["float32", "tf32", "bf16", "float64"] = "float32"
    """The precision of the training arithmetic. All arms of an experiment share it."""
    estimator: Literal["squared", "halves"] = "squared"
    """How a squared gradient is estimated. `halves` multiplies the gradients of two half-batches, and needs
    even batches."""
    warmup: Literal["step", "linear"] = "step"
    """Whether λ switches on at once, or rises from 0."""
    initial_penalty_weight: Annotated[float, Field(ge=0)] = 0.0
    """λ before a `step` switch."""
    reset_optimizer: bool = True
    """Start the optimiser afresh at a `step` switch."""
    rescale: bool = True
    """Divide the objective by max(1, λ). Without it, SGD and `clip_norm` see the undivided gradient."""
    calibration_batches: Annotated[int, Field(ge=0, le=10_000)] = 0
    """Above 0, `penalty_weight` is κ, and λ = κ·‖∇R‖/‖∇P‖, from so many batches at the switch."""
    warmup_method: str = ERM
    """The method that trains the network until the switch."""
    batches: Literal["random", "rotating"] = "random"
    """`rotating` cuts each training split into fixed batches and takes them in turn. All arms share it."""
    shuffle_environments: bool = False
    """A control: each batch's rows are dealt evenly to the environments."""


class Measure(Settings):
    """What selection and a report must know of a metric. Runs record it as NAME/SPLIT/ENVIRONMENT."""

    name: str
    higher_is_better: bool = True
    by_group: bool = False  # accuracy and risk always are
    has_constant: bool = True  # the constant predictor's value is recorded
    revision: int = 1

    @property
    def points(self) -> float:
        """The factor that turns a recorded value into points, of which more are better."""
        if self.name == "accuracy":  # it is recorded in points
            return 1
        scale = 1 if self.name == SCORE else 100  # a script's outcome stays in its own unit
        return scale if self.higher_is_better else -scale

    def constant(self, split: str) -> str | None:
        """The start of the constant predictor's metric names, or None if only `zero_risk` is known."""
        if not self.has_constant:
            return None
        return f"constant/{split}" if self.name == "accuracy" else f"constant/{split}/{self.name}"


ALWAYS_MEASURED = {
    "accuracy": Measure(name="accuracy"),
    "risk": Measure(name="risk", higher_is_better=False, has_constant=False),
}


def prefix(checkpoint: int | None) -> str:
    """What the names of a checkpoint's metrics start with. They count from 1, and None is the last."""
    return f"checkpoint/{checkpoint}/" if checkpoint else ""


class Selection(Settings):
    """A strategy, and the metric that it reads."""

    strategy: str
    metric: str = "accuracy"
    revision: int = 1  # of the strategy

    @property
    def label(self) -> str:
        return self.strategy if self.metric in ("accuracy", SCORE) else f"{self.strategy} by {self.metric}"


class Samples(Settings):
    """When a run is measured, and on how many rows of each environment and split."""

    checkpoints: Annotated[int, Field(ge=1, le=1000)] = 1
    """So many evenly spaced checkpoints are candidates for selection. The last is the run's end."""
    max_samples: Annotated[int, Field(ge=4)] = 10_000
    """Rows of each environment and split for the metrics."""
    penalty_samples: Annotated[int, Field(ge=4)] = 10_000
    """Rows of each environment for the penalties."""
    penalties: Literal["all", "own"] = "all"
    """`own`: a run records only its own mechanism's held-out penalty and A1's. `erm` and oracles keep all."""
    probe_samples: Annotated[int, Field(ge=12)] = 128
    """Rows of each environment for every run's linear CKA and decoders."""
    curve_points: Count = 6
    """Points of the training curve."""
    curve_samples: Count = 256
    """Rows of each environment for the training curve."""
    curve_weights: Annotated[int, Field(ge=0, le=256)] = 0
    """The curve also has so many of the read-out's weights."""


class Evaluation(Samples):
    """What is measured on every run, and so enters its id."""

    metrics: dict[str, Measure] = Field(default={})  # besides accuracy and risk
    stages: dict[str, int] = Field(default={})  # those of `Experiment.stages` that measure every run
    skip: list[str] = Field(default=[])
    """The stages in `Experiment.skip` that would measure every run."""
    groups: list[str] = Field(default=[])  # the data set's
    pooled: bool = False  # also over the rows of all, of the training and of the unseen environments
    unseen_rows: UnseenRows = "test"
    adaptation_rows: int = 0  # under `all`, so many rows of each unseen environment are kept for stages
    with_mechanisms: bool = True  # it has `MECHANISM_STAGES` and `MECHANISM_STRATEGIES` without naming them
    reported: Reported | None = None  # by a script, in place of all that girm would measure
    blocks: int = 0  # a test score is also recorded without each of so many blocks of rows

    @property
    def default_stages(self) -> tuple[str, ...]:
        return MECHANISM_STAGES if self.with_mechanisms else ()

    @property
    def default_strategies(self) -> tuple[str, ...]:
        if self.reported:
            return ()
        return GENERAL_STRATEGIES + MECHANISM_STRATEGIES if self.with_mechanisms else GENERAL_STRATEGIES

    @property
    def earlier(self) -> range:
        """The checkpoints before the final one."""
        return range(1, self.checkpoints)

    def step(self, steps: int, checkpoint: int | None) -> int:
        """The step after which a checkpoint is taken, in a run of so many steps."""
        return math.ceil(steps * checkpoint / self.checkpoints) if checkpoint else steps


class Component(Settings):
    """A data set or a network: a registered name, its fixed options and those that trials draw."""

    name: str
    options: dict[str, Any] = Field(default={})
    search: dict[str, Range] = Field(default={})
    revision: int = 1


class Arm(Settings):
    """A method, with its mechanism if it has one, and all that its runs depend on."""

    name: Name
    method: str
    role: Role
    mechanism: str | None = None
    family: str = ""  # that its mechanism was drawn from
    options: dict[str, Any] = Field(default={})
    search: dict[str, Range]
    training: Training = Training()
    # This replaces the experiment's network. Its ranges are in `search`, under names that start with NETWORK.
    network: Component | None = None
    trainer: str = STACKED
    command: list[str] = Field(default=[])  # the words of a script's, with their placeholders
    by_groups: bool = False  # it trains on the data's groups, in place of its environments
    leave_one_out: bool = False  # each run is also trained without each training environment
    revision: int = 1
    source: str = ""  # set by an amendment that changes a plugin's source, so that its runs get new ids


class Experiment(Located):
    """A data set with an architecture and a recipe."""

    name: Name
    role: Literal["confirmatory", "secondary"] = "confirmatory"
    replicates: Count  # with looks, the most
    looks: list[Count] = Field(default=[])  # the numbers of replicates at which it is tested, if several
    trials: Count
    stratified: bool = False  # a replicate's trials cover each range evenly, as a Latin hypercube
    data: Component
    training_environments: list[str]
    unseen_environments: list[str]
    network: Component
    arms: list[Arm]
    evaluation: Evaluation = Evaluation()
    adaptation: Adaptation = Adaptation()
    probes: Probes = Probes()
    stages: dict[str, int] = Field(default={})  # name -> revision, besides the default stages
    skip: list[str] = Field(default=[])
    """The default stages that are left out."""
    selections: list[Selection] = Field(default=[])  # those that hypotheses add to the default strategies
    pool: str = ""  # the name that it shares with other held-out domains, where a hypothesis pools them
    revision: int = 1  # of the trainer and the per-run measurements
    followup_revision: int = 1  # of the default stages
    script: Script | None = None
    has_margin: bool = True  # a script's unit has none, unless the protocol gives it
    zero_risk: float | None = None  # of an output of zero; set only where a hypothesis is about risk

    @property
    def environments(self) -> list[str]:
        return self.training_environments + self.unseen_environments

    @property
    def stage_names(self) -> list[str]:
        """The stages that it runs, in their order."""
        return [name for name in (*self.evaluation.default_stages, *self.stages) if name not in self.skip]

    @property
    def all_selections(self) -> list[Selection]:
        """The default strategies by accuracy, and then the selections that its hypotheses add."""
        return [Selection(strategy=name) for name in self.evaluation.default_strategies] + self.selections

    def unread_settings(self) -> list[tuple[str, ...]]:
        """The paths of the settings that belong to built-in stages which it neither has nor skips."""
        stages = {*self.evaluation.default_stages, *self.stages}
        return [path for path, readers in STAGE_SETTINGS.items() if stages.isdisjoint(readers)]

    @property
    def erm(self) -> Arm | None:
        return next((arm for arm in self.arms if arm.name == ERM), None)

    def metric(self, name: str) -> Measure:
        return self.evaluation.metrics.get(name) or ALWAYS_MEASURED[name]

    def arm(self, name: str) -> Arm:
        return {arm.name: arm for arm in self.arms}[name]

    def is_constant(self, baseline: str) -> bool:
        return baseline == CONSTANT and all(arm.name != CONSTANT for arm in self.arms)

    def contenders(self, hypothesis: Hypothesis) -> list[str]:
        """The arms that a hypothesis is about. Empty if it does not apply to this experiment."""
        present = [arm.name for arm in self.arms]
        if any(name not in (*present, CONSTANT) for name in hypothesis.baselines):
            return []
        if hypothesis.arms is not None:
            return [name for name in hypothesis.arms if name in present]
        return [a.name for a in self.arms if a.role == "mechanism" and a.name not in hypothesis.baselines]

    def tested(self, hypothesis: Hypothesis) -> list[Arm]:
        """Its contenders and its baselines."""
        names = self.contenders(hypothesis)
        return [arm for arm in self.arms if names and arm.name in (*names, *hypothesis.baselines)]

    def can_confirm(self, hypothesis: Hypothesis) -> bool:
        """A claim about mechanisms in general needs enough of them, drawn independently from one family."""
        if not hypothesis.design.samples_mechanisms:
            return hypothesis.design.can_confirm
        families = [arm.family for arm in self.tested(hypothesis)]
        return len(families) >= FEWEST_DRAWN and all(families) and len(set(families)) == 1


class Protocol(Settings):
    title: str
    profile: str
    description: str = ""
    seed: int
    interpretations: list[str] = Field(default=[])  # how the paper's open points are read
    deviations: list[str] = Field(default=[])  # where this profile departs from the paper
    analysis: Analysis = Analysis()
    hypotheses: list[Hypothesis]
    experiments: list[Experiment]

    @model_serializer(mode="wrap")
    def _without_unused_settings(self, dump: Any) -> dict[str, Any]:
        """Leaves out the paper's settings where they are unused and at their defaults, which no hash sees."""
        dumped = dump(self)
        for experiment, fields in zip(self.experiments, dumped.get("experiments", ()), strict=False):
            if experiment.evaluation.with_mechanisms:
                continue
            for path in (*experiment.unread_settings(), ("evaluation", "adaptation_rows")):
                if experiment.is_default(*path):
                    _drop(fields, *path)
            for arm in fields.get("arms", ()):
                _drop(arm, "mechanism")
                _drop(arm, "family")
        if not any("penalty" in experiment.stage_names for experiment in self.experiments):
            for name in filter(self.analysis.is_default, THRESHOLDS):
                _drop(dumped, "analysis", name)
        return dumped

    def hash(self) -> str:
        return digest(self.identity())

    def experiment(self, name: str) -> Experiment:
        return {experiment.name: experiment for experiment in self.experiments}[name]

    def analysis_of(self, experiment: Experiment) -> Analysis:
        if experiment.has_margin:
            return self.analysis
        return self.analysis.model_copy(update={"margin_points": 0.0})

    def beside(self, folder: Path) -> "Protocol":
        """The same protocol, with its relative paths starting at this folder."""
        return self.model_copy(update={"experiments": [each.beside(folder) for each in self.experiments]})

    def followup_identity(self, experiment: Experiment) -> list[object]:
        """What a replicate's selection and later stages depend on, besides its runs."""
        settings = [experiment.adaptation.identity(), experiment.probes.identity()]
        rules = [self.analysis.guard_points, self.analysis.quantile, experiment.followup_revision]
        added = experiment.model_dump(include={"stages", "skip", "selections"}, exclude_defaults=True)
        return [settings, rules, added] if added else [settings, rules]

    def pools(self, hypothesis: Hypothesis) -> dict[str, list[Experiment]]:
        """A hypothesis's tests by name, each with the experiments over which a replicate is averaged."""
        found: dict[str, list[Experiment]] = {}
        for experiment in self.experiments:
            if experiment.contenders(hypothesis):
                name = experiment.pool if hypothesis.pool and experiment.pool else experiment.name
                found.setdefault(name, []).append(experiment)
        return found

    def family(self) -> list[tuple[Hypothesis, Experiment]]:
        """The confirmatory tests, which share α. A pool's first experiment stands for it."""
        return [
            (hypothesis, first)
            for hypothesis in self.hypotheses
            for first, *_ in self.pools(hypothesis).values()
            if hypothesis.confirmatory and first.role == "confirmatory" and first.can_confirm(hypothesis)
        ]


def _drop(fields: dict[str, Any], name: str, *inner: str) -> None:
    if inner:
        _drop(fields.get(name, {}), *inner)
    else:
        fields.pop(name, None)
