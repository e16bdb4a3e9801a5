"""The tests that a hypothesis may name, and what each asks of a protocol. `analysis/` computes them."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal


@dataclass(frozen=True)
class Design:
    """What a test asks of a protocol. The defaults suit one of a single arm against one baseline."""

    has_baseline: bool = True
    """The hypothesis must name a `baseline`."""
    takes_several: bool = False
    """With a baseline, it may name several arms and baselines, and the baseline `constant`."""
    takes_scope: bool = False
    """It may choose its `scope`. Otherwise the verdict holds for new seeds on these test rows."""
    takes_outcome: bool = True
    """The hypothesis may choose its `outcome` and its `pool`."""
    can_confirm: bool = True
    """If false, the test is always exploratory."""
    ranks_mechanisms: bool = False
    """The test ranks the contenders' mechanisms by how well they adapt ERM, so it needs the stage `sda`."""
    samples_mechanisms: bool = False
    """The mechanisms are the test's sample, so they must differ, and only a drawn family can confirm it."""


DESIGNS = {
    "paired": Design(takes_several=True, takes_scope=True),
    "concordance": Design(has_baseline=False, ranks_mechanisms=True, takes_outcome=False, can_confirm=False),
    "correlation": Design(has_baseline=False, ranks_mechanisms=True, samples_mechanisms=True),
}

if TYPE_CHECKING:
    TestName = str
else:
    TestName = Literal[tuple(DESIGNS)]
