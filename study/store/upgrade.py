"""What earlier formats lack, filled in as they are read. Their files are never rewritten."""

from collections.abc import Sequence
from typing import Any

import pyarrow as pa

from study.protocol.schema import CONSTANT, Defaults, Hypothesis, Outcome

RELEASES = {1: "girm 0.1 (commit 62f9021)", 2: "girm 0.2 (commit 6d13053)"}  # by the format that each wrote

# What a lock meant by not recording one of the `Defaults`.
_UP_TO_0_3 = {"always_with_mechanisms": True, "all_interpretations": True}
_UP_TO_0_2 = _UP_TO_0_3 | {
    "scope": "seeds",
    "unseen_rows": "test",
    "uniform_hypotheses": False,
    "shared_search": False,
    "paths_beside_protocol": False,
    "former_data_defaults": True,
}


def upgraded_lock(content: dict[str, Any]) -> dict[str, Any]:
    if content["format_version"] not in RELEASES:
        return content | {"defaults": _UP_TO_0_3 | content.get("defaults", {})}
    amendment = content.get("amendment")
    if amendment:
        # It says whether the study was finished, but not whether it had begun. So it may have.
        dropped = ("touches", "after_verdict", "spares")
        amendment = {key: amendment[key] for key in amendment if key not in dropped} | {"after_runs": True}
    return content | {"defaults": _UP_TO_0_2, "amendment": amendment}


def upgraded_shard(table: pa.Table, columns: Sequence[str]) -> pa.Table:
    if "blocks" not in columns or "blocks" in table.column_names:
        return table
    return table.append_column("blocks", pa.array([{}] * len(table), pa.map_(pa.string(), pa.binary())))


def was_frozen_as_written(hypothesis: Hypothesis, defaults: Defaults) -> bool:
    """Whether the store's release gave this hypothesis no default contenders, metric or selection.

    Releases up to 0.2 did so for the hypotheses that girm 0.1 could state. Adding any of these now would
    change the protocol's hash or its run ids, and the store would not resume.
    """
    return (
        not defaults.uniform_hypotheses
        and hypothesis.scope == "seeds"
        and hypothesis.strategy in ("S1", "S2", "S3a", "S3b")
        and hypothesis.target in (Outcome(metric="accuracy"), Outcome(metric="risk"))
        and not hypothesis.pool
        and len(hypothesis.baselines) <= 1
        and hypothesis.baseline != CONSTANT
    )
