"""Records, and the Parquet files that hold them."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

import pyarrow as pa
import pyarrow.parquet as pq

from study.errors import RunError
from study.store.upgrade import upgraded_shard

Kind = str  # `run`, `followup`, or the name of a stage
Status = Literal["done", "diverged", "failed"]

FINAL = ("done", "diverged")  # a failed record is tried again
INDEX_COLUMNS = ["id", "kind", "unit", "experiment", "replicate", "subject", "status", "seconds"]
JSON_COLUMNS = ("hyperparameters", "curve", "details")
# Metrics are a map and not a column each: a shard of a few rows would be mostly column headers.
SCHEMA = pa.schema(
    [
        ("id", pa.string()),
        ("kind", pa.string()),
        ("unit", pa.string()),
        ("experiment", pa.string()),
        ("replicate", pa.int32()),
        ("trial", pa.int32()),
        ("arm", pa.string()),
        ("mechanism", pa.string()),
        ("subject", pa.string()),
        ("status", pa.string()),
        ("message", pa.string()),
        ("seconds", pa.float64()),
        ("metrics", pa.map_(pa.string(), pa.float64())),
        *((name, pa.string()) for name in JSON_COLUMNS),
        ("blocks", pa.map_(pa.string(), pa.binary())),
    ]
)


class DamagedShard(RunError):
    def __init__(self, path: Path, cause: object) -> None:
        self.path = path
        self.cause = " ".join(str(cause).split())[:200]
        super().__init__(path, self.cause)

    def __str__(self) -> str:
        remedy = "`girm run --repair` sets it aside and recomputes it."
        return f"the shard {self.path} is damaged ({self.cause}). {remedy}"


@dataclass(frozen=True)
class Record:
    """A row of a shard. docs/records.md lists each kind's metrics."""

    id: str
    kind: Kind
    unit: str  # the unit of work that made it
    experiment: str
    replicate: int
    trial: int = -1
    arm: str = ""
    mechanism: str = ""
    subject: str = ""  # the run that was adapted or probed
    status: Status = "done"
    message: str = ""
    seconds: float = 0.0
    metrics: dict[str, float] = field(default_factory=dict)
    hyperparameters: dict[str, Any] = field(default_factory=dict)
    curve: dict[str, list[float | None]] = field(default_factory=dict)
    details: dict[str, Any] = field(default_factory=dict)
    blocks: dict[str, bytes] = field(default_factory=dict)  # by test score; see `study.store.blocks`


def encode(records: Sequence[Record]) -> bytes:
    rows = [
        vars(record) | {name: json.dumps(getattr(record, name), sort_keys=True) for name in JSON_COLUMNS}
        for record in records
    ]
    sink = pa.BufferOutputStream()
    table = pa.Table.from_pylist(rows, SCHEMA)
    pq.write_table(
        table, sink, compression="zstd", write_statistics=False, store_schema=False, write_page_checksum=True
    )
    return sink.getvalue().to_pybytes()


def read_table(path: Path, columns: Sequence[str] = tuple(SCHEMA.names)) -> pa.Table:
    with path.open("rb") as source:  # a file that cannot be opened is not thereby damaged
        try:
            with pq.ParquetFile(source, page_checksum_verification=True, pre_buffer=False) as file:
                table = file.read(list(columns), use_threads=False)
                rows = file.metadata.num_rows
            table = upgraded_shard(table, columns).cast(pa.schema([SCHEMA.field(name) for name in columns]))
        except (pa.ArrowException, OSError, ValueError) as error:
            raise DamagedShard(path, error) from error
    # The checksums cover the pages, but not the footer that describes them.
    if not 0 < len(table) == rows or any(column.null_count for column in table.columns):
        raise DamagedShard(path, "some of its values are missing")
    return table


def read_index(path: Path) -> pa.Table:
    return read_table(path, INDEX_COLUMNS)


def read_records(path: Path) -> list[Record]:
    try:
        return [
            Record(**row | {name: json.loads(row[name]) for name in JSON_COLUMNS})
            for row in read_table(path).to_pylist(maps_as_pydicts="strict")
        ]
    except (KeyError, ValueError) as error:
        raise DamagedShard(path, error) from error
