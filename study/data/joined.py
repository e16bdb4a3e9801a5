"""The inputs of some rows of several splits, where those stay on the disk."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from study.data.base import Part


@dataclass(frozen=True)
class Joined:
    """`rows` are numbered as if the `parts` stood one after another."""

    parts: Sequence[Part]
    rows: Tensor

    @property
    def thread_safe(self) -> bool:
        return all(getattr(part.x, "thread_safe", False) for part in self.parts)

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, index: Tensor) -> Tensor:
        wanted = self.rows[index.cpu()]
        read, places, start = [], [], 0
        for part in self.parts:
            own = torch.nonzero((wanted >= start) & (wanted < start + len(part)))[:, 0]
            if len(own):
                read.append(part.x[wanted[own] - start])
                places.append(own)
            start += len(part)
        return torch.cat(read)[torch.cat(places).argsort()]
