"""Records a function of tensors once, and then repeats its bare kernels, as a CUDA graph does on a GPU.

record.py notes the kernels as a `Trace`, with the quicker forms of substitutes.py and sparse.py. simplify.py
drops those that no result needs and fuses what it can. program.py writes the rest as one Python function, so
no compiler is needed.

Recording uses private interfaces of torch, which any release may change without an error to show for it. So
record.py is imported only on a torch that is listed here. On any other, steps run eagerly.
"""

import torch

# Add a release once tests/trainers/test_fusion.py and test_tracing.py pass on it.
KNOWN_TORCH = ("2.11", "2.12", "2.13", "2.14")


def knows_torch() -> bool:
    """Whether the installed torch is a release whose private interfaces are known."""
    return ".".join(torch.__version__.split(".")[:2]) in KNOWN_TORCH
