"""Losses on outputs [..., outputs] and labels [...].

Class numbers get the cross-entropy, and one output means two classes. Real or complex targets get the square
loss |o − y|², with one output or two.
"""

import torch
from torch import Tensor
from torch.nn import functional

from study.data.labels import are_targets


def losses(logits: Tensor, labels: Tensor) -> Tensor:
    """[...], one for each row."""
    if are_targets(labels):
        return (logits - _coordinates(labels)).square().sum(-1)
    if logits.shape[-1] == 1:
        return functional.softplus(logits.squeeze(-1) * (1 - 2 * labels), threshold=40)
    if logits.is_cpu:
        return -logits.log_softmax(-1).gather(-1, labels.unsqueeze(-1)).squeeze(-1)
    # The same numbers. On a GPU, the deterministic gradient of `gather` would sort the labels.
    one_hot = labels.unsqueeze(-1) == torch.arange(logits.shape[-1], device=labels.device)
    return -logits.log_softmax(-1).where(one_hot, 0).sum(-1)


def slopes(logits: Tensor, labels: Tensor) -> Tensor:
    """[..., outputs]: each row's derivative of its loss in its logits."""
    if are_targets(labels):
        return 2 * (logits - _coordinates(labels))
    if logits.shape[-1] == 1:
        return logits.sigmoid() - labels.unsqueeze(-1)
    one_hot = labels.unsqueeze(-1) == torch.arange(logits.shape[-1], device=labels.device)
    return logits.softmax(-1) - one_hot.to(logits.dtype)


def hits(logits: Tensor, labels: Tensor) -> Tensor:
    """[...]: whether each row is classified rightly, or is predicted on its target's side of zero."""
    if are_targets(labels):
        return alignments(logits, labels) > 0
    return (logits.squeeze(-1) > 0 if logits.shape[-1] == 1 else logits.argmax(-1)) == labels


def alignments(logits: Tensor, labels: Tensor) -> Tensor:
    """[...]: MRI's o·y. It is how fast the loss falls as the label moves away from the neutral one (zero, or
    equal probabilities), less a term in the label alone."""
    if are_targets(labels):
        return 2 * (logits * _coordinates(labels)).sum(-1)
    if logits.shape[-1] == 1:
        return logits.squeeze(-1) * (labels - 0.5)
    one_hot = labels.unsqueeze(-1) == torch.arange(logits.shape[-1], device=labels.device)
    return (logits * one_hot).sum(-1) - logits.mean(-1)


def _coordinates(targets: Tensor) -> Tensor:
    return torch.view_as_real(targets) if targets.is_complex() else targets.unsqueeze(-1)


def widened(value: Tensor) -> Tensor:
    """Losses and penalties are never taken in bfloat16."""
    return value.float() if value.dtype == torch.bfloat16 else value
