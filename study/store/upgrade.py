"""What earlier formats lack, filled in as they are read. Their files are never rewritten."""

from collections.abc import Sequence
from typing import Any

import pyarrow as pa

RELEASES = {1: "girm 0.1 (commit 62f9021)", 2: "girm 0.2 (commit 6d13053)"}  # by the format that each wrote


def upgraded_lock(content: dict[str, Any]) -> dict[str, Any]:
    if content["format_version"] not in RELEASES:
        return content | {"defaults": {"always_with_mechanisms": True} | content.get("defaults", {})}
    defaults = {"scope": "seeds", "unseen_rows": "test", "uniform_hypotheses": False, "shared_search": False}
    defaults |= {"paths_beside_protocol": False, "former_data_defaults": True, "always_with_mechanisms": True}
    amendment = content.get("amendment")
    if amendment:
        # It says whether the study was finished, but not whether it had begun. So it may have.
        dropped = ("touches", "after_verdict", "spares")
        amendment = {key: amendment[key] for key in amendment if key not in dropped} | {"after_runs": True}
    return content | {"defaults": defaults, "amendment": amendment}


def upgraded_shard(table: pa.Table, columns: Sequence[str]) -> pa.Table:
    if "blocks" not in columns or "blocks" in table.column_names:
        return table
    return table.append_column("blocks", pa.array([{}] * len(table), pa.map_(pa.string(), pa.binary())))
