"""Data sets: each draws, for a replicate, environments with disjoint training, validation and test splits.

Where something new goes:

- A file format of tables, such as Feather: one entry in `FORMATS`, in `io/table_files.py`. The data sets
  `table` and `manifest`, and `girm test`, then read it.
- A file format of images that Pillow reads: `ENDINGS` and `_FORMATS`, in `io/images.py`.
- A data set: one file in `sets/`, and one entry below. Subclass `ArrayData` if it is generated or fits in
  memory, `ImageDomains` if it is image files, `OwnArrays` if it is a user's file of numbers (`own_npz.py` is
  a short example), or `StoredDomains` for any other files.
- A check that refuses leaking data: `leaks/`.
"""

from typing import TYPE_CHECKING

from study.registry import Registry

if TYPE_CHECKING:
    from study.data.base import DataSet

DATA_SETS: "Registry[DataSet]" = Registry("data set")
DATA_SETS.build_in(
    __name__,
    {
        "colored_mnist": "sets.colored_mnist:ColoredMnist",
        "background_mnist": "sets.colored_mnist:BackgroundMnist",
        "rotated_mnist": "sets.rotated_mnist:RotatedMnist",
        "digits": "sets.digits:Digits",
        "mnist_c": "sets.digits:MnistC",
        "pacs": "sets.photos:Pacs",
        "vlcs": "sets.photos:Vlcs",
        "terra_incognita": "sets.photos:TerraIncognita",
        "imagenet_c": "sets.imagenet:ImageNetC",
        "imagenet_r": "sets.imagenet:ImageNetR",
        "folders": "sets.own_images:Folders",
        "manifest": "sets.own_images:Manifest",
        "npz": "sets.own_npz:Npz",
        "table": "sets.own_table:TableData",
        "teacher_anticausal": "sets.teacher:AntiCausalTeacher",
        "teacher_causal": "sets.teacher:CausalTeacher",
        "shape_texture": "sets.latent:ShapeTexture",
        "two_bit": "sets.latent:TwoBit",
        "linear_model": "sets.latent:LinearModel",
        "linear_unit_test": "sets.unit_tests:LinearUnitTest",
    },
)
