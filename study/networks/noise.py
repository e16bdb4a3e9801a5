"""Random numbers for use inside a training step."""

import zlib

import torch
from torch import Tensor


def uniform(seed: Tensor, purpose: str, *shape: int) -> Tensor:
    """A hash of each position: no generator's state to save, stack or capture, and the same on any device."""

    def mix(value: Tensor) -> Tensor:
        for _ in range(2):
            value = ((value ^ (value >> 16)) * 0x45D9F3B) & 0xFFFFFFFF
        return value ^ (value >> 16)

    positions = mix(torch.arange(torch.Size(shape).numel(), device=seed.device))
    bits = mix(mix(seed ^ zlib.crc32(purpose.encode())).unsqueeze(1) ^ positions)
    return (((bits >> 9).float() + 0.5) / 2**23).view(len(seed), *shape)
