"""Losses on outputs [..., outputs] and labels [...].

Class numbers get the cross-entropy, and one output means two classes. Real or complex targets get the square
loss |o − y|², with one output or two.
"""

import torch
from torch import Tensor
from torch.nn import functional

from study.data.labels import are_targets


def losses(logits: Tensor, labels: Tensor) -> Tensor:
    """Each row's loss, [...]."""
    if are_targets(labels):
        return (logits - _coordinates(labels)).square().sum(-1)
    if logits.shape[-1] == 1:
        return functional.softplus(logits.squeeze(-1) * (1 - 2 * labels), threshold=40)
    if logits.is_cpu:
        return -logits.log_softmax(-1).gather(-1, labels.unsqueeze(-1)).squeeze(-1)
    # The same numbers. On a GPU, the deterministic gradient of `gather` would sort the labels.
    return -logits.log_softmax(-1).where(_one_hot(labels, logits), 0).sum(-1)


def slopes(logits: Tensor, labels: Tensor) -> Tensor:
    """Each row's derivative of its loss in its logits, [..., outputs]."""
    if are_targets(labels):
        return 2 * (logits - _coordinates(labels))
    if logits.shape[-1] == 1:
        return logits.sigmoid() - labels.unsqueeze(-1)
    return logits.softmax(-1) - _one_hot(labels, logits).to(logits.dtype)


def hits(logits: Tensor, labels: Tensor) -> Tensor:
    """Whether each row is classified rightly, or is predicted on its target's side of zero."""
    if are_targets(labels):
        return alignments(logits, labels) > 0
    return (logits.squeeze(-1) > 0 if logits.shape[-1] == 1 else logits.argmax(-1)) == labels


def alignments(logits: Tensor, labels: Tensor) -> Tensor:
    """Each row's o·y, as MRI defines it.

    It is how fast the loss falls as the label moves away from the neutral one (zero, or equal probabilities),
    less a term in the label alone.
    """
    if are_targets(labels):
        return 2 * (logits * _coordinates(labels)).sum(-1)
    if logits.shape[-1] == 1:
        return logits.squeeze(-1) * (labels - 0.5)
    return (logits * _one_hot(labels, logits)).sum(-1) - logits.mean(-1)


def _one_hot(labels: Tensor, logits: Tensor) -> Tensor:
    return labels.unsqueeze(-1) == torch.arange(logits.shape[-1], device=labels.device)


def _coordinates(targets: Tensor) -> Tensor:
    return torch.view_as_real(targets) if targets.is_complex() else targets.unsqueeze(-1)


def widened(value: Tensor) -> Tensor:
    """The value in at least float32, since losses and penalties are never taken in bfloat16."""
    return value.float() if value.dtype == torch.bfloat16 else value
