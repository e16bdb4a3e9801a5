"""Data sets whose environments are named domains: which are trained on, and which are held out."""

import math
import re
import unicodedata
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import Field, field_validator, model_validator

from study.data.base import DataSet
from study.data.io.tables import fold, is_number
from study.errors import InputError, expected_one_of
from study.protocol.settings import Name

Names = Annotated[list[Name], Field(min_length=1)]


class Domains(DataSet):
    """`train` and `test` each default to the rest of `domains`. With neither, each is held out in turn."""

    known: ClassVar[tuple[str, ...]] = ()  # empty where only the files can tell
    usual: ClassVar[tuple[str, ...]] = ()  # the default of `domains`, if that is not all that are known
    usual_training: ClassVar[tuple[str, ...]] = ()  # where there is a customary split

    domains: Names | None = None
    """The domains that `train` and `test` choose from. By default all; your own data must name them."""
    train: Names | None = None
    """The training domains. By default those not in `test`."""
    test: Names | Literal["each"] | None = None
    """The unseen domains, by default those not in `train`. `each`, the default if neither is given, makes
    an experiment for each domain not in `train`, with that one held out."""

    @classmethod
    def spelling(cls, name: str) -> str:
        """A domain's proper name, whatever its letter case, and with a space or a hyphen for `_`."""
        if not cls.known:
            return name
        written = fold(name).replace("-", "_").replace(" ", "_")
        proper = {fold(known): known for known in cls.known}.get(written)
        if proper is None:
            raise ValueError(f"unknown domain '{name}': {expected_one_of(name, cls.known)}")
        return proper

    @field_validator("domains", "train", "test", mode="before")
    @classmethod
    def _read_names(cls, written: Any, info: Any) -> Any:
        if written is None:
            return None
        if info.field_name == "test" and str(written).casefold() == "each":
            return "each"
        items = written if isinstance(written, list) else [written]
        if not items or not all(type(item) in (str, int, float) for item in items):
            raise ValueError("expected a list of domains; put a name in quotes if YAML reads it otherwise")
        names = [cls.spelling(str(item)) for item in items]
        if len({identity(name) for name in names}) < len(names):
            raise ValueError("expected each domain once")
        return names

    @model_validator(mode="after")
    def _check_split(self) -> Self:
        train = self.train or []
        test = self.test if isinstance(self.test, list) else []
        if both := [name for name in test if _among(name, train)]:
            raise ValueError(f"'{both[0]}' is in both train and test; a test domain must be unseen")
        for name in train + test:
            if self.domains and not _among(name, self.domains):
                raise ValueError(f"'{name}' is not in domains: {expected_one_of(name, self.domains)}")
        if self.domains or self.known or self.usual:
            training, unseen = self.environments()
            if not training or (self.holds_out() and not unseen):
                raise ValueError("expected at least one domain to train on and one to test on")
        return self

    def holds_out(self) -> bool:
        """Whether some domain must be unseen."""
        return True

    def variants(self) -> dict[str, dict[str, Any]]:
        if self.test == "each" or not (self.test or self._training()):
            return {name: {"test": [name]} for name in self._rest(self.train or [])}
        return {}

    def environments(self) -> tuple[list[str], list[str]]:
        """If this entry stands for several experiments, gives the environments of the first."""
        if isinstance(self.test, list):
            return self.train or self._rest(self.test), self.test
        if self.test is None and (train := self._training()):
            return train, self._rest(train)
        first = self._rest(self.train or [])[:1]
        return self.train or self._rest(first), first

    def in_use(self) -> list[str]:
        training, unseen = self.environments()
        return training + unseen

    def _training(self) -> list[str]:
        return self.train or ([] if self.domains else list(self.usual_training))

    def _rest(self, taken: list[str]) -> list[str]:
        everything = self.domains or self.usual or self.known
        if not everything:
            # A frozen protocol must mean the same experiments whatever lies on the disk.
            raise InputError(
                "a data set of your own must name its domains: list them all under `domains`, or give both "
                "`train` and `test`. `girm data check` shows those that its files hold"
            )
        return [name for name in everything if not _among(name, taken)]


def identity(name: str) -> tuple[float, str]:
    """A key by which names are compared and sorted: the name's value, or infinity for a word, and its text.

    It is equal for `Dog`, `dog` and `dog.`, and for `1` and `1.0`, but not for the codes `1.1` and `1.10`.
    """
    name = unicodedata.normalize("NFKC", name)  # macOS and Windows store accents differently
    text = name.strip().removeprefix("'").replace(",", ".").replace("−", "-")
    if is_number(text) and text[-1].isdigit() and text[0] != "'":
        return float(text), re.sub(r"\.0+$", "", text)
    return math.inf, fold(name).removesuffix(".")


def _among(name: str, names: list[str]) -> bool:
    return identity(name) in map(identity, names)
