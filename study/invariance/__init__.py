"""The G-IRM paper: its mechanisms, its penalty, supervised domain adaptation (SDA) and the strategies S3.

It registers these by name, as a plugin would, and no other folder imports it.
"""

from study.methods import METHODS
from study.networks import MECHANISMS
from study.selection import STRATEGIES
from study.stages import STAGES

METHODS.build_in(
    __name__,
    {
        "girm": "penalty:Girm",
        "ib-irm": "penalty:IbIrm",
        "girm-centred": "penalty:CentredGirm",
        "girm-alm": "penalty:LagrangianGirm",
        "girm-centred-alm": "penalty:CentredLagrangianGirm",
    },
)
STRATEGIES.build_in(
    __name__,
    {
        "S3a": "selection:PenaltyFirst",
        "S3b": "selection:ScoreFirst",
        "S3a_unguarded": "selection:UnguardedPenaltyFirst",
        "S3b_unguarded": "selection:UnguardedScoreFirst",
        "S3a_fit": "selection:TrainingPenaltyFirst",
        "S3b_fit": "selection:TrainingScoreFirst",
    },
)
STAGES.build_in(
    __name__,
    {
        "penalty": "held_out:HeldOutPenalties",
        "sda": "stages:Sda",
        "joint": "stages:JointSda",
        "readaptation": "stages:Readaptation",
    },
)
MECHANISMS.build_in(
    __name__,
    {
        "irmv1": "mechanisms.readout:LogitScale",
        "A1": "mechanisms.readout:Readout",
        "A2": "mechanisms.affine:Affine",
        "A3-in": "mechanisms.residual:AcrossInputs",
        "A3-out": "mechanisms.residual:AcrossOutputs",
        "A3-kernel": "mechanisms.residual:AcrossKernel",
        "A3-all": "mechanisms.residual:Full",
        "A3-1x1": "mechanisms.residual:Parallel",
        "basis": "mechanisms.readout:OutputBasis",
        "offset": "mechanisms.output:Offset",
        "phase": "mechanisms.output:Phase",
        "A2-scale": "mechanisms.affine:Scales",
        "A2-shift": "mechanisms.affine:Shifts",
        "norm": "mechanisms.affine:Norm",
        "lora": "mechanisms.lora:Lora",
    },
)
