"""Centred kernel alignment (Kornblith et al. 2019), with the unbiased estimator of HSIC."""

import torch
from torch import Tensor


def gram(x: Tensor, kernel: str) -> Tensor:
    """x [..., n, d] -> [..., n, n]. The RBF kernel's bandwidth is the median distance between rows."""
    inner = x @ x.mT
    if kernel == "linear":
        return inner
    norms = inner.diagonal(dim1=-2, dim2=-1)
    squared = (norms.unsqueeze(-1) + norms.unsqueeze(-2) - 2 * inner).clamp_min(0)
    # One at a time, because a median along an axis also gives its place, which a GPU picks arbitrarily.
    medians = [matrix.median() for matrix in squared.reshape(-1, *squared.shape[-2:])]
    median = torch.stack(medians).view(*squared.shape[:-2], 1, 1)
    return torch.exp(-squared / (2 * median.clamp_min(1e-12)))


def alignments(grams: Tensor) -> Tensor:
    """Gram matrices [..., K, n, n] -> each pair's CKA [..., K, K]. A constant representation gets 0."""
    n = grams.shape[-1]
    centred = grams.clone()
    centred.diagonal(dim1=-2, dim2=-1).zero_()
    size = torch.linalg.matrix_norm(centred)
    means = centred.sum(-1) / (n - 2)
    means -= means.sum(-1, keepdim=True) / (2 * (n - 1))
    centred.sub_(means.unsqueeze(-1)).sub_(means.unsqueeze(-2)).diagonal(dim1=-2, dim2=-1).zero_()
    products = centred.flatten(-2) @ centred.flatten(-2).mT
    norms = products.diagonal(dim1=-2, dim2=-1).sqrt()
    scale = torch.where(norms > 1e-9 * size, 1 / norms, 0)
    return products * scale.unsqueeze(-1) * scale.unsqueeze(-2)


def across_environments(features: Tensor, kernel: str) -> Tensor:
    """[S, E, n, d] -> [S]: the mean over pairs of environments."""
    count = features.shape[1]
    return alignments(gram(features, kernel)).triu(1).sum((1, 2)) / (count * (count - 1) / 2)


def between_models(first: Tensor, second: Tensor, kernel: str) -> Tensor:
    """Two models' features [S, E, n, d] on the same rows -> [S]: the mean over environments."""
    return alignments(torch.stack([gram(first, kernel), gram(second, kernel)], 2))[..., 0, 1].mean(1)
