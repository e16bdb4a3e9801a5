"""The form of results.json: strict JSON whose numbers do not depend on a machine's last bits."""

import math
from typing import Any

import numpy as np

DIGITS = 12
Json = dict[str, Any]


def plain(value: Any) -> Any:
    """`value` as lists, dictionaries and rounded numbers. An infinite or undefined number is None."""
    if isinstance(value, float):
        return float(f"{value:.{DIGITS}g}") + 0.0 if math.isfinite(value) else None  # + 0.0 turns -0.0 to 0.0
    if isinstance(value, dict):
        return {key: plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    if isinstance(value, np.ndarray | np.generic):
        return plain(value.tolist())
    return value
