"""A resolved protocol: one profile, with every default filled in. This is what a store freezes."""

from typing import Annotated, Any, Literal

from pydantic import Field

from study.protocol.settings import Count, Name, Range, Settings
from study.streams import digest

PROTOCOL_VERSION = 1
Strategy = Literal["S1", "S2", "S3a", "S3b"]
Role = Literal["baseline", "mechanism", "secondary", "oracle"]
Outcome = Literal["accuracy", "risk"]
Positive = Annotated[float, Field(gt=0)]

ERM = "erm"  # the arm that every experiment has: SDA starts from it and the controls refer to it
IRM = "A1"  # the paper's IRM; its penalty stands in where an arm has no mechanism


class Analysis(Settings):
    """The thresholds of the statistical plan."""

    alpha: Annotated[float, Field(gt=0, lt=1)] = 0.05  # two-sided
    margin_points: Positive = 2.0
    margin_tau: Positive = 0.1
    min_replicates: Annotated[int, Field(ge=3)] = 10  # fewer is descriptive
    min_mechanisms: Annotated[int, Field(ge=2)] = 6  # fewer makes a concordance descriptive
    guard_points: Annotated[float, Field(ge=0)] = 5.0  # S3 keeps trials this far above the constant predictor
    quantile: Annotated[float, Field(gt=0, le=1)] = (
        0.25  # the share of trials that S3's first criterion keeps
    )
    enforced_ratio: Positive = 0.5  # of ERM's penalty; above it an arm is `penalty not reduced`
    spurious_ratio: Positive = 1.0  # oracle over ERM; above it, `prefers the spurious solution`


class Hypothesis(Settings):
    """`paired`: the best of `arms` beats `baseline`. `concordance`: SDA ranks `arms` as G-IRM does."""

    name: Name
    test: Literal["paired", "concordance"]
    strategy: Strategy
    baseline: str | None = None
    arms: list[str] | None = None  # None: every arm with the role `mechanism`, except the baseline
    question: str = ""
    confirmatory: bool = True
    outcome: Outcome = "accuracy"  # what selection and the test read


class Training(Settings):
    optimizer: Literal["adam", "sgd"] = "adam"
    betas: Annotated[list[Annotated[float, Field(ge=0, lt=1)]], Field(min_length=2, max_length=2)] = Field(
        default=[0.9, 0.999]
    )
    momentum: Annotated[float, Field(ge=0, lt=1)] = 0.0  # SGD only
    clip_norm: Positive | None = None
    precision: Literal["float32", "tf32", "bf16", "float64"] = "float32"
    estimator: Literal["squared", "halves"] = "squared"
    warmup: Literal["step", "linear"] = "step"
    initial_penalty_weight: Annotated[float, Field(ge=0)] = 0.0  # before a step warm-up's switch
    reset_optimizer: bool = True  # at a step warm-up's switch
    rescale: bool = True  # divide the objective by max(1, λ)


class Evaluation(Settings):
    """What is measured on every run. Sample counts are per environment and part."""

    max_samples: Annotated[int, Field(ge=4)] = 10_000
    penalty_samples: Annotated[int, Field(ge=4)] = 10_000
    probe_samples: Annotated[int, Field(ge=12)] = 128
    curve_points: Count = 6
    curve_samples: Count = 256
    curve_weights: Annotated[int, Field(ge=0, le=256)] = (
        0  # the curve also has so many of the read-out's weights
    )


class Adaptation(Settings):
    """The fixed budget of SDA (equations 2 and 3), per environment."""

    samples: Annotated[int, Field(ge=2)] = 128
    steps: Count = 20
    learning_rates: Annotated[list[Positive], Field(min_length=1)] = Field(default=[1e-3, 1e-2, 1e-1])
    validation_samples: Count = 1000
    joint: bool = True  # also train equation 3, once a mechanism and replicate


class Probes(Settings):
    """What is measured on selected models."""

    samples: Annotated[int, Field(ge=12)] = 256
    folds: Annotated[int, Field(ge=2)] = 3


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
    options: dict[str, Any] = Field(default={})
    search: dict[str, Range]
    training: Training = Training()
    revision: int = 1
    source: str = ""  # set by an amendment that changes a plugin's source, so that its runs get new ids


class Experiment(Settings):
    """A data set with an architecture and a recipe."""

    name: Name
    role: Literal["confirmatory", "secondary"] = "confirmatory"
    replicates: Count
    trials: Count
    data: Component
    training_environments: list[str]
    unseen_environments: list[str]
    network: Component
    arms: list[Arm]
    evaluation: Evaluation = Evaluation()
    adaptation: Adaptation = Adaptation()
    probes: Probes = Probes()
    revision: int = 1  # of the trainer and the per-run measurements
    followup_revision: int = 1  # of adaptation and probing
    zero_risk: float | None = None  # of an output of zero; set only where a hypothesis is about risk

    @property
    def environments(self) -> list[str]:
        return self.training_environments + self.unseen_environments

    @property
    def mechanisms(self) -> list[str]:
        """Those whose penalty every run records: each arm's, A1's, and the parts of combinations."""
        whole = [arm.mechanism for arm in self.arms if arm.mechanism]
        return list(dict.fromkeys([*whole, IRM, *(part for name in whole for part in name.split("+"))]))

    def arm(self, name: str) -> Arm:
        return {arm.name: arm for arm in self.arms}[name]

    def contenders(self, hypothesis: Hypothesis) -> list[str]:
        """The arms that a hypothesis is about. Empty if it does not apply to this experiment."""
        present = [arm.name for arm in self.arms]
        if hypothesis.baseline is not None and hypothesis.baseline not in present:
            return []
        if hypothesis.arms is not None:
            return [name for name in hypothesis.arms if name in present]
        return [a.name for a in self.arms if a.role == "mechanism" and a.name != hypothesis.baseline]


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

    def hash(self) -> str:
        return digest(self.identity())

    def experiment(self, name: str) -> Experiment:
        return {experiment.name: experiment for experiment in self.experiments}[name]

    def family(self) -> list[tuple[Hypothesis, Experiment]]:
        """The confirmatory family that Holm's correction covers."""
        return [
            (hypothesis, experiment)
            for hypothesis in self.hypotheses
            for experiment in self.experiments
            if hypothesis.confirmatory
            and experiment.role == "confirmatory"
            and experiment.contenders(hypothesis)
        ]
