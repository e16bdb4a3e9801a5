"""Adaptation mechanisms: maps from (weights, α) to effective weights, where α = 0 changes nothing."""

import re
from typing import TYPE_CHECKING

from study.registry import Registry

if TYPE_CHECKING:
    from study.invariance.mechanisms.base import Mechanism

MECHANISMS: "Registry[Mechanism]" = Registry("mechanism")
MECHANISMS.build_in(
    __name__,
    {
        "irmv1": "readout:LogitScale",
        "A1": "readout:Readout",
        "A2": "affine:Affine",
        "A3-in": "residual:AcrossInputs",
        "A3-out": "residual:AcrossOutputs",
        "A3-kernel": "residual:AcrossKernel",
        "A3-all": "residual:Full",
        "A3-1x1": "residual:Parallel",
        "basis": "readout:OutputBasis",
        "offset": "output:Offset",
        "phase": "output:Phase",
        "A2-scale": "affine:Scales",
        "A2-shift": "affine:Shifts",
        "norm": "affine:Norm",
        "lora": "lora:Lora",
    },
)


def mechanism_names(mechanism: str | None) -> list[str]:
    """The registered name in each term of a mechanism, such as `A1+lora(4)@last`."""
    return [re.split(r"[(@]", term)[0].strip() for term in mechanism.split("+")] if mechanism else []
