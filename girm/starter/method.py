"""A method of your own. Add `mine` to the protocol's arms, then: girm try mine --plugin method.py"""

from typing import Any, ClassVar

from torch import Tensor

from girm.extend import Method, Step, register


@register("mine")
class Mine(Method):
    """Penalises the gap between the highest and the lowest training risk."""

    search: ClassVar[dict[str, Any]] = {"penalty_weight": {"log_uniform": [0.1, 10]}}

    def penalty(self, step: Step) -> Tensor:
        # Several runs train at once: `risks` is [runs, environments], and the result is [runs].
        return step.risks.amax(1) - step.risks.amin(1)
