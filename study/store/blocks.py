"""How a test score changes without each block of rows, as a record holds it: a float32 scale, and then a
signed byte for each block."""

import numpy as np

STEPS = 127  # the largest change is stored as so many steps
UNDEFINED = -128


def pack(changes: np.ndarray) -> bytes:
    """`changes` has a number for each block, which is NaN where the remaining rows give no score."""
    defined = np.isfinite(changes)
    scale = np.abs(changes[defined]).max(initial=0) / STEPS
    steps = np.where(defined, np.round(changes / (scale or 1)), UNDEFINED)
    return np.array(scale, "<f4").tobytes() + steps.astype(np.int8).tobytes()


def unpack(packed: bytes) -> np.ndarray:
    (scale,) = np.frombuffer(packed[:4], "<f4")
    steps = np.frombuffer(packed[4:], np.int8)
    return np.where(steps == UNDEFINED, np.nan, float(scale) * steps)
