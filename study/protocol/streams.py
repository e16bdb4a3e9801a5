"""Random streams and identifiers, keyed by name.

A key is the study's seed, the experiment, the replicate, the trial and a purpose. It never holds an arm,
a worker or an order, so arms are paired and adding a draw disturbs no other.
"""

import hashlib
import json

import numpy as np

Key = tuple[str | int, ...]


def digest(value: object) -> str:
    """SHA-256 of a JSON value, whatever the order of its keys."""
    return hashlib.sha256(json.dumps(value, sort_keys=True, separators=(",", ":")).encode()).hexdigest()


def uniform(*key: str | int) -> float:
    """A number in [0, 1) that depends on the key alone, and not on NumPy's version."""
    return int(digest(key)[:13], 16) / 16**13


def stream(*key: str | int) -> np.random.Generator:
    return np.random.Generator(np.random.PCG64(int(digest(key)[:32], 16)))
