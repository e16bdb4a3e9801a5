"""The settings and names that a protocol has for the G-IRM paper. Their code is in `study/invariance/`."""

from typing import Annotated

from pydantic import Field

from study.protocol.settings import Count, Positive, Settings

DEFAULT_METHOD = "girm"  # the method of an arm that names only a mechanism
FEWEST_DRAWN = 20  # a test whose sample is the mechanisms can confirm only with so many from one family

# An experiment with a mechanism has these without naming them. No id hashes them, so they never change.
MECHANISM_STRATEGIES = ("S3a", "S3b")
ADAPTING_STAGES = ("sda", "joint", "readaptation")
MECHANISM_STAGES = ("penalty", *ADAPTING_STAGES, "probe")

# The path of each setting in an experiment, with the only built-in stages that read it.
STAGE_SETTINGS: dict[tuple[str, ...], tuple[str, ...]] = {
    ("evaluation", "penalty_samples"): ("penalty",),
    ("evaluation", "penalties"): ("penalty",),
    ("evaluation", "probe_samples"): ("probe",),
    ("probes",): ("probe",),
    ("adaptation",): ADAPTING_STAGES,
}
# The fields of `Analysis` that only the paper's tests, strategies and controls read.
THRESHOLDS = ("margin_tau", "min_mechanisms", "guard_points", "quantile", "enforced_ratio", "spurious_ratio")


class Adaptation(Settings):
    """The budget for fitting a mechanism's α to one environment."""

    samples: Annotated[int, Field(ge=2)] = 128
    """Labelled rows of the environment to adapt on."""
    steps: Count = 20
    """Steps of adaptation. With `patience`, the most."""
    patience: Count | None = None
    """Stop after so many steps without a higher validation accuracy, and keep the best α."""
    interval: Count = 5
    """With `patience`: the steps between two validations."""
    learning_rates: Annotated[list[Positive], Field(min_length=1)] = Field(default=[1e-3, 1e-2, 1e-1])
    """Adaptation's own search."""
    validation_samples: Count = 1000
    """Rows that choose among the learning rates and, with `patience`, the steps."""
    joint: bool = True
    """Also train the shared weights together with α (equation 3), once a mechanism and replicate."""


class Probes(Settings):
    """What is measured on selected models."""

    samples: Annotated[int, Field(ge=12)] = 256
    """Rows of each environment for CKA and decoding."""
    folds: Annotated[int, Field(ge=2)] = 3
    """The number of folds in the decoders' cross-validation."""
