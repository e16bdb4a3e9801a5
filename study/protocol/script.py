"""The settings of an experiment whose arms are a user's own script."""

import re
from pathlib import PurePath
from typing import Annotated, Any, Self

from pydantic import Field, field_validator, model_validator

from study.protocol.settings import Positive, Settings

SCRIPT = "script"  # stands for such an experiment's data set, environment, network, method and trainer
SCORE = "script outcome"  # the one metric of its records. No registered metric's name has a space
SELECTED_BY = f"{SCORE}/validation/{SCRIPT}"  # signed so that it is better in the outcome's direction
OUTCOME = f"{SCORE}/test/{SCRIPT}"
REPORTED = "reported/"  # before the name of each metric as the script gave it
PLACEHOLDER = re.compile(r"\{(\w+)\}")
GIVEN = ("arm", "seed", "out", "replicate", "trial")  # the placeholders that are no hyperparameters

Names = Annotated[list[str], Field(min_length=1)]


class Goal(Settings):
    """One of the script's metrics, or a list of them whose mean counts."""

    maximise: Names | None = None
    """Higher is better. `maximize` is the same."""
    minimise: Names | None = None
    """Lower is better. `minimize` is the same."""

    @model_validator(mode="before")
    @classmethod
    def _as_typed(cls, data: Any) -> Any:
        if not isinstance(data, dict):
            raise ValueError("expected {maximise: NAME} or {minimise: NAME}")
        fields = {str(key).replace("mize", "mise"): value for key, value in data.items()}
        return {key: [value] if isinstance(value, str) else value for key, value in fields.items()}

    @model_validator(mode="after")
    def _one_direction(self) -> Self:
        if bool(self.maximise) == bool(self.minimise):
            raise ValueError("expected either `maximise` or `minimise`")
        return self

    @property
    def names(self) -> list[str]:
        return self.maximise or self.minimise or []

    @property
    def sign(self) -> int:
        return 1 if self.maximise else -1


class Select(Goal):
    oracle: bool = False
    """Declares that selection reads the outcome or test data. Every verdict then says so."""


class Reported(Settings):
    """What a script reports, and where."""

    select: Select
    """What chooses each arm's trial in a replicate. It may share no name with `outcome`."""
    outcome: Goal
    """What the hypotheses compare, in the script's own unit."""
    results: str | None = None
    """A file in `{out}` whose last line of JSON has the metrics. By default the script prints that line."""

    @field_validator("results")
    @classmethod
    def _within_out(cls, written: str | None) -> str | None:
        name = written and written.removeprefix("{out}/")
        if name and (PurePath(name).is_absolute() or ".." in PurePath(name).parts):
            raise ValueError("expected a file in {out}, so that no run can read another's")
        return name


class Script(Settings):
    """What a lock holds of a script, besides its arms' commands and what it reports."""

    sources: Names
    """The script's files, as paths or patterns such as `src/**/*.py`. They are registered, and copied."""
    inputs: list[str] = Field(default=[])
    """Other files or patterns, such as its data. Their checksums are registered, and they are not copied."""
    timeout: Positive | None = None
    """The seconds after which a run is ended, and fails."""


class WrittenScript(Reported, Script):
    command: str | None = None
    """Is split into words, and runs in the protocol's folder with no shell. `{arm}`, `{seed}`, `{out}`,
    `{replicate}`, `{trial}` and each hyperparameter's `{NAME}` are filled in."""
