"""What every part of a protocol is made of: strict frozen settings, names and search ranges."""

import math
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any, Literal, Self, get_args, get_origin

from pydantic import (
    AfterValidator,
    BaseModel,
    ConfigDict,
    Field,
    PrivateAttr,
    model_serializer,
    model_validator,
)

Value = bool | int | float | str
MAX_NAME = 120
RANGE_KINDS = ("log_uniform", "uniform", "powers_of_two", "choice")


class Settings(BaseModel):
    """Refuses unknown fields and wrong types.

    Identifiers hash only the fields that differ from their defaults. So a resolved field's default is what a
    lock without that field meant, and never changes. What a written protocol gets can: see `Defaults`.
    """

    model_config = ConfigDict(extra="forbid", frozen=True, strict=True, allow_inf_nan=False)

    @model_validator(mode="before")
    @classmethod
    def _fold_case_of_choices(cls, data: Any) -> Any:
        if not isinstance(data, dict):
            return data
        folded = dict(data)
        for name, info in cls.model_fields.items():
            if isinstance(data.get(name), str) and get_origin(info.annotation) is Literal:
                choices = {str(choice).casefold(): choice for choice in get_args(info.annotation)}
                folded[name] = choices.get(data[name].casefold(), data[name])
        return folded

    def identity(self) -> dict[str, Any]:
        return self.model_dump(mode="json", exclude_defaults=True)

    def is_default(self, name: str, *inner: str) -> bool:
        """Whether a field has its default value. Further names lead into a field that is itself settings."""
        if inner:
            return getattr(self, name).is_default(*inner)
        return getattr(self, name) == type(self).model_fields[name].default


@dataclass(frozen=True)
class _Place:
    folder: Path | None = field(default=None, compare=False)


class Located(Settings):
    """Settings whose relative paths start at the protocol's folder. No dump, hash or comparison sees that."""

    _place: _Place = PrivateAttr(_Place())

    @property
    def protocol_folder(self) -> Path | None:
        """None if no protocol file is known."""
        return self._place.folder

    def beside(self, folder: Path | None) -> Self:
        """The same settings, as written in a protocol in this folder."""
        copy = self.model_copy()
        copy._place = _Place(folder)
        return copy


def _printable(name: str) -> str:
    if not name.strip() or not name.isprintable():
        raise ValueError("expected a name of printable characters")
    return name


Name = Annotated[str, Field(max_length=MAX_NAME), AfterValidator(_printable)]
Count = Annotated[int, Field(ge=1)]
Positive = Annotated[float, Field(gt=0)]
Share = Annotated[float, Field(ge=0, le=1)]


class Range(Settings):
    """A hyperparameter's distribution, written as a fixed value or as `{kind: [values]}`."""

    kind: Literal["log_uniform", "uniform", "powers_of_two", "choice"]
    values: list[Value]

    @classmethod
    def of(cls, written: object) -> Self:
        return cls.model_validate(written)

    @staticmethod
    def is_written(value: object) -> bool:
        return isinstance(value, dict) and any(str(key).casefold() in RANGE_KINDS for key in value)

    @model_validator(mode="wrap")
    @classmethod
    def _read(cls, data: Any, handler: Any) -> Any:
        if isinstance(data, cls):
            return data
        if isinstance(data, Value):
            data = {"choice": [data]}
        if not (cls.is_written(data) and len(data) == 1):
            raise ValueError(
                "expected a fixed value, or one of {log_uniform: [low, high]}, {uniform: [low, high]}, "
                "{powers_of_two: [low, high]}, {choice: [a, b, ...]}"
            )
        kind, values = next(iter(data.items()))
        kind = kind.casefold()
        if not isinstance(values, list) or not values or not all(isinstance(v, Value) for v in values):
            raise ValueError(f"expected a list of values after {kind}")
        if any(isinstance(v, float) and not math.isfinite(v) for v in values):
            raise ValueError("expected finite numbers")
        if kind != "choice":
            if len(values) != 2 or any(isinstance(v, bool | str) for v in values):
                raise ValueError(f"expected two numbers after {kind}: [low, high]")
            values = sorted(values)  # the paper's table 2 prints some ranges from high to low
            if kind != "uniform" and values[0] <= 0:
                raise ValueError(f"expected numbers above zero after {kind}")
        result = handler({"kind": kind, "values": values})
        if not result.outcomes():
            raise ValueError("expected a range that holds a power of two")
        return result

    @model_serializer
    def _write(self) -> Any:
        return self.values[0] if len(self.values) == 1 else {self.kind: self.values}

    @property
    def discrete(self) -> bool:
        return self.kind in ("choice", "powers_of_two")

    def outcomes(self) -> list[Value]:
        """Every value of a discrete range, or both ends of a continuous one."""
        if self.kind == "choice":
            return self.values
        low, high = map(float, self.values)
        if self.kind == "powers_of_two":
            return [2**k for k in range(max(0, math.ceil(math.log2(low))), math.floor(math.log2(high)) + 1)]
        return [low, high]

    def draw(self, quantile: float) -> Value:
        """The value at a quantile in [0, 1), to six digits so that every platform agrees on it."""
        outcomes = self.outcomes()
        if self.discrete:
            return outcomes[int(quantile * len(outcomes))]
        low, high = map(float, outcomes)
        value = (
            low * (high / low) ** quantile if self.kind == "log_uniform" else low + (high - low) * quantile
        )
        return float(f"{value:.6g}")
