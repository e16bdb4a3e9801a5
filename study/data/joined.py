"""Taking rows from several splits, whether their inputs are in memory or on the disk."""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import Any

import numpy as np
import torch
from torch import Tensor

from study.data.base import Part


@dataclass(frozen=True)
class Joined:
    """Inputs that stay on the disk. `rows` are numbered as if the `parts` stood one after another."""

    parts: Sequence[Part]
    rows: Tensor

    @property
    def thread_safe(self) -> bool:
        return all(getattr(part.x, "thread_safe", False) for part in self.parts)

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, index: Tensor) -> Tensor:
        wanted = self.rows[index.cpu()]
        read = []
        places = []
        start = 0
        for part in self.parts:
            own = torch.nonzero((wanted >= start) & (wanted < start + len(part)))[:, 0]
            if len(own):
                read.append(part.x[wanted[own] - start])
                places.append(own)
            start += len(part)
        return torch.cat(read)[torch.cat(places).argsort()]


def rows_of(parts: Sequence[Part], rows: np.ndarray) -> Part:
    """Some rows of these splits, numbered as if the splits stood one after another."""

    def column(name: str) -> Any:
        pieces = [getattr(part, name) for part in parts]
        if pieces[0] is None:
            return None
        if isinstance(pieces[0], np.ndarray):
            return np.concatenate(pieces)[rows]
        if isinstance(pieces[0], Tensor):
            return torch.cat(pieces)[rows]
        return Joined(parts, torch.from_numpy(rows))

    return Part(**{field.name: column(field.name) for field in fields(Part)})
