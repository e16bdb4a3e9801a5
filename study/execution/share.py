"""`--shard i/n`: the replicates that one of several machines runs. No torch."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Self

from study.errors import InputError
from study.protocol.plan import Replicate, within


@dataclass(frozen=True)
class Share:
    """Shares count from 1 to n. Share 0 is share n, so counting from 0 to n - 1 covers the study too."""

    index: int = 1
    count: int = 1
    limits: Mapping[str, int] = field(default_factory=dict)  # experiment -> the replicates of its look

    @classmethod
    def parse(cls, text: str) -> Self:
        found = re.fullmatch(r"\s*(\d{1,9})\s*/\s*(\d{1,9})\s*", text)
        if not found or not int(found[2]) or int(found[1]) > int(found[2]):
            raise InputError(f"--shard: expected i/n with i from 1 to n, such as 2/3, not '{text}'")
        return cls(int(found[1]), int(found[2]))

    def of(self, replicates: Sequence[Replicate]) -> list[Replicate]:
        """The replicates are dealt out in turn, so that each share gets as many of each experiment."""
        return within(replicates[(self.index - 1) % self.count :: self.count], self.limits)


EVERYTHING = Share()
