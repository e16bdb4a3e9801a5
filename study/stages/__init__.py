"""What is done with trained models: to every run, and after selection to the chosen ones."""

from typing import TYPE_CHECKING

from study.registry import Registry

if TYPE_CHECKING:
    from study.stages.base import Stage

STAGES: "Registry[Stage]" = Registry("stage")
STAGES.build_in(
    __name__,
    {
        "probe": "probes.stage:Probes",
    },
)
