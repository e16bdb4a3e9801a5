"""Labels are class numbers, or the targets of a regression."""

from torch import Tensor


def are_targets(labels: Tensor) -> bool:
    return labels.is_floating_point() or labels.is_complex()


def classes_of(labels: Tensor) -> Tensor:
    """Gives a class to group each row by: its class number, or the sign of its target's real part."""
    return (labels.real > 0).long() if are_targets(labels) else labels
