"""Methods: each defines an objective. The trainer owns the optimiser, the device and the schedule."""

from typing import TYPE_CHECKING

from study.registry import Registry

if TYPE_CHECKING:
    from study.methods.base import Method

METHODS: "Registry[Method]" = Registry("method")
METHODS.build_in(
    __name__,
    {
        "erm": "erm:Erm",
        "erm-reset": "erm:ResetErm",
        "erm-tuned": "erm:TunedErm",
        "erm-pooled": "erm:PooledErm",
        "oracle": "erm:Oracle",
        "tied-oracle": "erm:TiedOracle",
        "vrex": "rex:VRex",
        "mmrex": "rex:MmRex",
        "sil": "gradients:Sil",
        "groupdro": "rex:GroupDro",
        "coral": "moments:Coral",
        "mmd": "moments:Mmd",
        "mixup": "mixup:Mixup",
        "dann": "adversarial:Dann",
        "cdann": "adversarial:Cdann",
        "mldg": "gradients:Mldg",
        "iga": "gradients:Iga",
        "fishr": "gradients:Fishr",
        "sd": "moments:SpectralDecoupling",
        "ib-erm": "moments:IbErm",
        "mri": "constraints:Mri",
        "mri-alm": "constraints:LagrangianMri",
    },
)
