"""Reads what a script has reported: its metrics, and any scores of its test rows."""

import json
import math
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch

from study.errors import expected_one_of
from study.metrics.blocks import block_of, changes_of_mean
from study.protocol.streams import digest
from study.trainers.script.process import ScriptFailed

ROWS = "rows.csv"
ROUNDING = 0.01  # by which the rows' mean may differ from a printed outcome, as a share of it


def metrics(path: Path, names: Collection[str]) -> dict[str, float]:
    """The named numbers in the file's last JSON object. `null` is NaN."""
    if not path.is_file():
        raise ScriptFailed(f"wrote no file {path.name} into {{out}}")
    reported = _last_object(path.read_text(errors="replace"))
    if reported is None:
        raise ScriptFailed(f"left no line of JSON in {path.name}; end it with print(json.dumps({{...}}))")
    found = {}
    for name in names:
        if name not in reported:
            raise ScriptFailed(f"did not report '{name}' ({expected_one_of(name, reported)})")
        if reported[name] is not None and type(reported[name]) not in (int, float):
            raise ScriptFailed(f"reported '{name}' as {str(reported[name])[:40]!r}, which is not a number")
        found[name] = math.nan if reported[name] is None else float(reported[name])
    return found


def _last_object(text: str) -> dict[str, Any] | None:
    """An object may span lines, as `json.dump` writes it with an indent."""
    decoder = json.JSONDecoder()
    start = len(text)
    for line in reversed(text.splitlines(keepends=True)):
        start -= len(line)
        if line.startswith("{"):
            with suppress(ValueError):
                return decoder.raw_decode(text, start)[0]
    return None


def changes_by_block(path: Path, outcome: float, blocks: int) -> np.ndarray:
    """How the outcome would change without each block of test rows. Rows with one id share a block."""
    try:
        table = pd.read_csv(path, dtype=str, keep_default_na=False, skipinitialspace=True)
        table = table.rename(columns=lambda name: name.strip().casefold())
        ids, scores = table["id"], table["score"].str.casefold().replace({"true": "1", "false": "0"})
        values = scores.to_numpy(dtype=float)
    except (KeyError, ValueError) as error:
        raise ScriptFailed(
            f"wrote a {ROWS} that is not an `id` and a numeric `score` a row ({error})"
        ) from error
    if not len(values) or not np.isfinite(values).all():
        raise ScriptFailed(f"wrote a {ROWS} with no rows, or with a score that is not finite")
    clusters = np.array([int(digest([each])[:15], 16) for each in ids])
    block = torch.from_numpy(block_of(clusters, blocks))
    for scale in (1, 100):  # an accuracy may be printed in percent
        if math.isclose(scale * values.mean(), outcome, rel_tol=ROUNDING, abs_tol=1e-6):
            return changes_of_mean(torch.tensor(scale * values)[None], block, blocks)[0].numpy()
    raise ScriptFailed(
        f"reported the outcome {outcome:g}, but the scores in {ROWS} average {values.mean():g}"
    )
