"""The G-IRM paper: its mechanisms, its penalty, supervised domain adaptation (SDA) and the strategies S3.

It registers these by name, as a plugin would. Other folders import nothing of it but `mechanisms`,
because any arm may name one.
"""

from study.invariance import mechanisms  # noqa: F401
from study.methods import METHODS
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
