"""Every kind of component, by name. A built-in one is imported when it is asked for. No torch."""

import re
from functools import cache
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any, Generic, TypeVar

from study.errors import InputError, expected_one_of

if TYPE_CHECKING:
    from study.data.base import DataSet
    from study.methods.base import Method
    from study.metrics.base import Metric
    from study.networks.base import Architecture
    from study.networks.mechanism import Mechanism
    from study.selection.base import Strategy
    from study.stages.base import Stage

T = TypeVar("T")
PLUGIN_HINT = "(if it is your own, give its file with --plugin)"
_imported = cache(resolve_name)  # selection asks once for every run


class Registry(Generic[T]):
    def __init__(self, kind: str, package: str, built_in: dict[str, str]) -> None:
        self.kind = kind
        self._entries: dict[str, str | type[T]] = {name: f"{package}.{at}" for name, at in built_in.items()}

    def names(self) -> list[str]:
        return list(self._entries)

    def find(self, name: str) -> str | None:
        """The registered spelling of a name, whatever its letter case."""
        return {known.casefold(): known for known in self._entries}.get(name.casefold())

    def is_built_in(self, name: str) -> bool:
        return isinstance(self._entries[name], str)

    def add(self, name: str, component: type[T]) -> None:
        if self.find(name):
            raise InputError(f"there is already a {self.kind} named '{name}'")
        self._entries[name] = component

    def keep(self, names: list[str]) -> None:
        """Forget all the others."""
        self._entries = {name: self._entries[name] for name in names}

    def spell(self, name: str) -> str:
        """As `find`, but refuses an unknown name."""
        known = self.find(name)
        if known is None:
            raise InputError(
                f"unknown {self.kind} '{name}' {PLUGIN_HINT}: {expected_one_of(name, self._entries)}"
            )
        return known

    def __getitem__(self, name: str) -> type[T]:
        entry = self._entries[self.spell(name)]
        return _imported(entry) if isinstance(entry, str) else entry


DATA_SETS: "Registry[DataSet]" = Registry(
    "data set",
    "study.data.sets",
    {
        "colored_mnist": "colored_mnist:ColoredMnist",
        "background_mnist": "colored_mnist:BackgroundMnist",
        "rotated_mnist": "rotated_mnist:RotatedMnist",
        "digits": "digits:Digits",
        "mnist_c": "digits:MnistC",
        "pacs": "photos:Pacs",
        "vlcs": "photos:Vlcs",
        "terra_incognita": "photos:TerraIncognita",
        "imagenet_c": "imagenet:ImageNetC",
        "imagenet_r": "imagenet:ImageNetR",
        "folders": "own_images:Folders",
        "manifest": "own_images:Manifest",
        "npz": "own_arrays:Npz",
        "table": "own_table:TableData",
        "teacher_anticausal": "teacher:AntiCausalTeacher",
        "teacher_causal": "teacher:CausalTeacher",
        "shape_texture": "latent:ShapeTexture",
        "two_bit": "latent:TwoBit",
        "linear_model": "latent:LinearModel",
        "linear_unit_test": "unit_tests:LinearUnitTest",
    },
)
NETWORKS: "Registry[Architecture]" = Registry(
    "network",
    "study.networks",
    {
        "mlp": "chain:Mlp",
        "convnet": "chain:ConvNet",
        "alexnet": "vision:AlexNet",
        "resnet18": "vision:ResNet18",
        "resnet50": "vision:ResNet50",
        "densenet121": "vision:DenseNet121",
        "timm": "timm:TimmModel",
        "linear": "small:Linear",
        "one_convolution": "small:OneConvolution",
        "lenet": "small:LeNet",
    },
)
MECHANISMS: "Registry[Mechanism]" = Registry(
    "mechanism",
    "study.invariance.mechanisms",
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
METHODS: "Registry[Method]" = Registry(
    "method",
    "study",
    {
        "erm": "methods.erm:Erm",
        "erm-reset": "methods.erm:ResetErm",
        "erm-tuned": "methods.erm:TunedErm",
        "erm-pooled": "methods.erm:PooledErm",
        "oracle": "methods.erm:Oracle",
        "tied-oracle": "methods.erm:TiedOracle",
        "girm": "invariance.penalty:Girm",
        "vrex": "methods.rex:VRex",
        "mmrex": "methods.rex:MmRex",
        "sil": "methods.gradients:Sil",
        "groupdro": "methods.rex:GroupDro",
        "coral": "methods.moments:Coral",
        "mmd": "methods.moments:Mmd",
        "mixup": "methods.mixup:Mixup",
        "dann": "methods.adversarial:Dann",
        "cdann": "methods.adversarial:Cdann",
        "mldg": "methods.gradients:Mldg",
        "iga": "methods.gradients:Iga",
        "fishr": "methods.gradients:Fishr",
        "sd": "methods.moments:SpectralDecoupling",
        "ib-erm": "methods.moments:IbErm",
        "ib-irm": "invariance.penalty:IbIrm",
        "mri": "methods.constraints:Mri",
        "mri-alm": "methods.constraints:LagrangianMri",
        "girm-centred": "invariance.penalty:CentredGirm",
        "girm-alm": "invariance.penalty:LagrangianGirm",
        "girm-centred-alm": "invariance.penalty:CentredLagrangianGirm",
    },
)
TRAINERS: Registry[Any] = Registry(
    "trainer",
    "study.trainers",
    {
        "stacked": "stacked.trainer:Stacked",
        "domainbed": "domainbed:DomainBed",
        "estimator": "estimator:Estimator",
    },
)
METRICS: "Registry[Metric]" = Registry(
    "metric",
    "study.metrics",
    {
        "accuracy": "scores:Accuracy",
        "risk": "scores:Risk",
        "balanced_accuracy": "classes:BalancedAccuracy",
        "macro_f1": "classes:MacroF1",
        "auroc": "classes:Auroc",
    },
)
STRATEGIES: "Registry[Strategy]" = Registry(
    "selection strategy",
    "study",
    {
        "S1": "selection.worst_case:AllEnvironments",
        "S2": "selection.worst_case:TrainingEnvironments",
        "S3a": "invariance.selection:PenaltyFirst",
        "S3b": "invariance.selection:ScoreFirst",
        "S3a_unguarded": "invariance.selection:UnguardedPenaltyFirst",
        "S3b_unguarded": "invariance.selection:UnguardedScoreFirst",
        "S3a_fit": "invariance.selection:TrainingPenaltyFirst",
        "S3b_fit": "invariance.selection:TrainingScoreFirst",
        "training-domain": "selection.domainbed:TrainingDomain",
        "leave-one-out": "selection.domainbed:LeaveOneOut",
        "test-domain": "selection.domainbed:TestDomain",
        "worst-group": "selection.worst_case:WorstGroup",
    },
)
STAGES: "Registry[Stage]" = Registry(
    "stage",
    "study",
    {
        "penalty": "invariance.held_out:HeldOutPenalties",
        "sda": "invariance.stages:Sda",
        "joint": "invariance.stages:JointSda",
        "readaptation": "invariance.stages:Readaptation",
        "probe": "stages.probes.stage:Probes",
    },
)
REGISTRIES: tuple[Registry[Any], ...] = (
    DATA_SETS,
    NETWORKS,
    MECHANISMS,
    METHODS,
    TRAINERS,
    METRICS,
    STRATEGIES,
    STAGES,
)

# What every experiment has without naming it. No id hashes these, so they never change.
DEFAULT_METHOD = "girm"  # of an arm that names only a mechanism
DEFAULT_STRATEGIES = ("S1", "S2", "S3a", "S3b")
DEFAULT_STAGES = ("penalty", "sda", "joint", "readaptation", "probe")


def mechanism_names(mechanism: str | None) -> list[str]:
    """The registered name in each term of a mechanism, such as `A1+lora(4)@last`."""
    return [re.split(r"[(@]", term)[0].strip() for term in mechanism.split("+")] if mechanism else []
