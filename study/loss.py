"""Cross-entropy on logits [..., outputs] and class numbers [...]. One output means two classes."""

import torch
from torch import Tensor
from torch.nn import functional


def losses(logits: Tensor, labels: Tensor) -> Tensor:
    """[...], one for each row."""
    if logits.shape[-1] == 1:
        return functional.softplus(logits.squeeze(-1) * (1 - 2 * labels), threshold=40)
    return -logits.log_softmax(-1).gather(-1, labels.unsqueeze(-1)).squeeze(-1)


def slopes(logits: Tensor, labels: Tensor) -> Tensor:
    """[..., outputs]: each row's derivative of its loss in its logits."""
    if logits.shape[-1] == 1:
        return logits.sigmoid() - labels.unsqueeze(-1)
    one_hot = labels.unsqueeze(-1) == torch.arange(logits.shape[-1], device=labels.device)
    return logits.softmax(-1) - one_hot.to(logits.dtype)


def hits(logits: Tensor, labels: Tensor) -> Tensor:
    """[...]: whether each row is classified rightly."""
    return (logits.squeeze(-1) > 0 if logits.shape[-1] == 1 else logits.argmax(-1)) == labels


def widened(value: Tensor) -> Tensor:
    """Losses and penalties are never taken in bfloat16."""
    return value.float() if value.dtype == torch.bfloat16 else value
