"""Adam's fused kernel, called without the Python around it."""

from collections.abc import Callable
from functools import partial

import torch
from torch.optim.adam import adam

from study.trainers import tracing


def fused_adam_kernel(*, decoupled_weight_decay: bool) -> Callable[..., None]:
    """The private kernel on a known torch, and elsewhere the public function that calls it.

    Their results are the same, but the public one's checks take longer than a small run's update.
    """
    if not tracing.knows_torch():
        return partial(adam, fused=True, decoupled_weight_decay=decoupled_weight_decay)
    return torch._fused_adamw_ if decoupled_weight_decay else torch._fused_adam_
