"""Random numbers for use inside a training step."""

import zlib

import torch
from torch import Tensor


def uniform(seed: Tensor, purpose: str, *shape: int) -> Tensor:
    """Uniform numbers [S, *shape] in (0, 1), for seeds [S].

    Each is a hash of its position, so it is the same on any device, and no generator has a state to save.
    """

    def mix(value: Tensor) -> Tensor:
        for _ in range(2):
            value = ((value ^ (value >> 16)) * 0x45D9F3B) & 0xFFFFFFFF
        return value ^ (value >> 16)

    positions = mix(torch.arange(torch.Size(shape).numel(), device=seed.device))
    bits = mix(mix(seed ^ zlib.crc32(purpose.encode())).unsqueeze(1) ^ positions)
    return (((bits >> 9).float() + 0.5) / 2**23).view(len(seed), *shape)
