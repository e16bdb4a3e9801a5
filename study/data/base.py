"""What a data set is, and what it hands to the trainer."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Annotated, Any, ClassVar, Protocol, Self

import numpy as np
import torch
from pydantic import Field, model_validator
from torch import Tensor

from study.errors import InputError
from study.protocol.settings import Located
from study.protocol.streams import Key

PARTS = ("fit", "validation", "test")


class Rows(Protocol):
    """Inputs that are fetched by row number: a tensor, or an object that reads from disk.

    Training batches are read ahead, by other threads, only if it has the attribute `thread_safe = True`.
    """

    def __len__(self) -> int: ...

    def __getitem__(self, index: Tensor) -> Tensor:
        """index [n], on any device -> [n, *input shape]."""


@dataclass(frozen=True)
class Part:
    """A split: rows in random order, so that the first n are a fair sample."""

    x: Rows  # [n, features] or [n, channels, height, width], as compact as it comes
    y: Tensor  # [n] class numbers, int64; or real or complex targets
    source: Tensor  # [n] int64: equal where two rows are made from one source image, in any replicate
    group: Tensor | None = None  # [n] int64: places in `DataSet.groups`; None where there are no groups
    origin: np.ndarray | None = None  # [n]: each row's number in the user's table or array, or its file
    subject: Tensor | None = None  # [n] int64: equal for one subject's rows, in any replicate

    def __len__(self) -> int:
        return len(self.y)

    @property
    def cluster(self) -> np.ndarray:
        """Numbers [n] that are equal for rows which share a subject or a source, and so are dependent."""
        return (self.source if self.subject is None else self.subject).cpu().numpy()

    def to(self, device: torch.device) -> "Part":
        x = self.x.to(device) if isinstance(self.x, Tensor) else self.x
        group = None if self.group is None else self.group.to(device)
        return replace(self, x=x, y=self.y.to(device), group=group)


@dataclass(frozen=True)
class Environment:
    name: str
    fit: Part
    validation: Part
    test: Part
    # The training split with the spurious feature made independent of the label.
    oracle_fit: Part | None = None
    dealt_test_rows: int | None = None  # where the test split has since taken rows of the training split

    def parts(self) -> dict[str, Part]:
        """The splits that have rows. An unseen environment's training split may have none."""
        splits = {"fit": self.fit, "validation": self.validation, "test": self.test}
        return {name: part for name, part in splits.items() if len(part)}

    def to(self, device: torch.device) -> "Environment":
        moved: dict[str, Any] = {name: part.to(device) for name, part in self.parts().items()}
        return replace(self, **moved, oracle_fit=self.oracle_fit and self.oracle_fit.to(device))


def to_unit_range(x: Tensor) -> Tensor:
    """Bytes become floats in [0, 1]; floats and other integers pass."""
    return x.float().mul_(1 / 255) if x.dtype == torch.uint8 else x


@dataclass(frozen=True)
class Draw:
    """One replicate's data."""

    training: list[Environment]
    unseen: list[Environment]
    classes: int
    # Stored rows [n, ...] -> the network's inputs, before `Network.cast`.
    decode: Callable[[Tensor], Tensor] = to_unit_range
    # (stored rows [n, ...], uniform numbers [n, augment_draws]) -> augmented inputs. Replaces `decode` for
    # training batches. It must use no other randomness, and read nothing back from the device.
    augment: Callable[[Tensor, Tensor], Tensor] | None = None
    augment_draws: int = 0
    sweep: dict[str, Part] = field(default_factory=dict)  # further test sets, by spurious correlation
    class_names: tuple[str, ...] = ()  # empty where the classes are known by their numbers
    encode: Callable[[Any], Tensor] = torch.as_tensor  # new data, in the form of the user's -> stored rows
    target_scale: tuple[float, float] = (0.0, 1.0)  # (mean, deviation): a label is mean + deviation × target

    @property
    def environments(self) -> list[Environment]:
        return self.training + self.unseen

    def to(self, device: torch.device) -> "Draw":
        """Everything that is held in memory goes to the device; what streams from disk stays."""
        return replace(
            self,
            training=[environment.to(device) for environment in self.training],
            unseen=[environment.to(device) for environment in self.unseen],
            sweep={name: part.to(device) for name, part in self.sweep.items()},
        )

    def inputs(self, part: Part, index: Tensor) -> Tensor:
        """The network's inputs for some rows of a split, on the device of its labels."""
        return self.decode(part.x[index].to(part.y.device))


@dataclass(frozen=True)
class Signature:
    """What a network must know of the data."""

    shape: tuple[int, ...]
    """The shape of one input row."""
    classes: int
    """How many there are."""
    imagenet_classes: tuple[int, ...] | None = None
    """Where the classes are ImageNet's: each one's row in a pretrained 1,000-way head."""
    targets: int = 0
    """Regression: 1 for real targets, 2 for complex ones, of mean square 1. `classes` is then 2: their
    signs."""
    blind_sums: tuple[tuple[int, ...], ...] = ()
    """Groups of a row's channels, or features, whose sums hold nothing of the spurious feature. Those in
    no group are spurious. Empty where the data set knows no such groups."""
    # No training row comes twice. Not in the repr, which names compiled steps.
    augmented: bool = field(default=False, repr=False, compare=False)

    @property
    def outputs(self) -> int:
        """Two classes share one logit, as in IRM's code."""
        return self.targets or (1 if self.classes == 2 else self.classes)


class DataSet(Located):
    """A subclass's fields are its options in the protocol. Raise `revision` when its draws change."""

    revision: ClassVar[int] = 1
    has_oracle: ClassVar[bool] = False
    # What a frozen protocol means if it lacks one of these options. Every new one states them all.
    former_defaults: ClassVar[dict[str, Any]] = {}

    validation_share: Annotated[float, Field(gt=0, lt=1)] = 0.2
    """The share of each environment's rows that is for validation."""
    test_share: Annotated[float, Field(gt=0, lt=1)] = 0.2
    """The share of each environment's rows that is for testing. What both shares leave is for training."""

    @model_validator(mode="after")
    def _leave_a_fit_part(self) -> Self:
        if self.validation_share + self.test_share >= 1:
            raise ValueError("expected validation_share and test_share to add up to less than 1")
        return self

    def variants(self) -> dict[str, dict[str, Any]]:
        """If this entry stands for several experiments: each one's name suffix and changed options."""
        return {}

    def environments(self) -> tuple[list[str], list[str]]:
        """The names of the training and of the unseen environments, if any. Reads no file."""
        raise NotImplementedError

    def groups(self, root: Path) -> list[str]:
        """The names of the groups that `Part.group` numbers, the same in every draw. Empty without groups."""
        return []

    def has_fixed_split(self) -> bool:
        """Whether the data itself says which rows are test rows."""
        return False

    def signature(self, root: Path) -> Signature:
        """The shape of a row and the number of classes. It reads files only if the options cannot tell."""
        raise NotImplementedError

    def missing(self, root: Path) -> list[str]:
        """The files that are not yet in the data folder. Downloads nothing."""
        return []

    def stored_files(self, root: Path) -> dict[str, Path]:
        """The files and folders that it reads, by their places in another data folder."""
        return {}

    def prepare(self, root: Path) -> dict[str, Any]:
        """Fetch and check the files, once before any training. Returns their provenance, for the lock.

        The entry `files`, from name to checksum, must match when a study resumes.
        """
        return {}

    def pretrained(self) -> dict[str, Any]:
        """The provenance of a frozen network that makes the inputs, for the records. Empty without one."""
        return {}

    def checksums(self, root: Path) -> dict[str, str]:
        """The checksums of the files that `draw` reads now. A worker compares them with the lock's."""
        return self.prepare(root).get("files", {})

    def draw(self, root: Path, key: Key) -> Draw:
        """One replicate's data, on the CPU. All randomness comes from `stream(*key, purpose)`."""
        raise NotImplementedError

    def split(self, rows: int) -> list[slice]:
        """Where the training, validation and test splits lie among an environment's shuffled rows."""
        validation = round(rows * self.validation_share)
        test = round(rows * self.test_share)
        fit = rows - validation - test
        return [slice(0, fit), slice(fit, fit + validation), slice(fit + validation, rows)]

    def environment(
        self,
        name: str,
        x: np.ndarray,
        y: np.ndarray,
        source: np.ndarray,
        oracle: tuple[np.ndarray, np.ndarray] | None = None,
    ) -> Environment:
        """Cut shuffled rows into splits. `oracle` has the same rows' inputs and labels for the oracle."""

        def part(inputs: np.ndarray, labels: np.ndarray, rows: slice) -> Part:
            return Part(
                x=torch.from_numpy(np.ascontiguousarray(inputs[rows])),
                y=torch.from_numpy(labels[rows]).long(),
                source=torch.from_numpy(source[rows]).long(),
            )

        fit, validation, test = self.split(len(y))
        if any(rows.start >= rows.stop for rows in (fit, validation, test)):
            raise InputError(f"environment '{name}' has too few rows ({len(y)}) to give each split some")
        oracle_fit = part(oracle[0], oracle[1], fit) if oracle else None
        return Environment(name, part(x, y, fit), part(x, y, validation), part(x, y, test), oracle_fit)


def numbered(training: Sequence[float], unseen: Sequence[float]) -> tuple[list[str], list[str]]:
    """Names for environments that differ by one number: train1 (0.8), train2 (0.9), test1 (0.1)."""
    return (
        [f"train{i} ({value:g})" for i, value in enumerate(training, 1)],
        [f"test{i} ({value:g})" for i, value in enumerate(unseen, 1)],
    )


def provenance(
    files: dict[str, str], unofficial: Sequence[str] = (), left_out: dict[str, str] | None = None
) -> dict[str, Any]:
    """What `prepare` returns. `left_out` gives each unused file's reason; the lock keeps the first few."""
    unused = sorted((left_out or {}).items())
    return {
        "files": dict(sorted(files.items())),
        "unofficial": sorted(set(unofficial)),
        "left_out": {"count": len(unused), "first": [{"file": f, "reason": why} for f, why in unused[:10]]},
    }
