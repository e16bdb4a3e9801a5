"""A store's records set against its plan: which are current, and what is still to do."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cache, cached_property
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from study.protocol.plan import Replicate, replicates, within
from study.protocol.schema import Protocol
from study.store.folder import Store
from study.store.shards import FINAL, INDEX_COLUMNS, SCHEMA, Kind, Record, read_records, read_table

SHARDS_A_BATCH = 64  # enough to spread the cost of a call, and few enough to keep the metrics' names small
NO_RECORDS = SCHEMA.empty_table().drop_columns("metrics")
ORDER = [(name, "ascending") for name in ("replicate", "trial", "arm", "mechanism")]
STATES = ("done", "diverged", "failed", "pending")


class Contents:
    """A snapshot of the shards that a store holds when this is made."""

    def __init__(self, store: Store) -> None:
        self.store = store
        self.locks = store.locks()
        self.shards = store.shard_paths()
        self.stops: Mapping[str, int] = {}  # the experiments that stopped at a look, and their replicates
        self._whole = self  # which reads the shards' index for all that `under` makes of it
        self._followup_readers: dict[str, Callable[[str], pa.Table]] = {}  # for one experiment at a time

    def under(self, lock: int, stops: Mapping[str, int] | None = None) -> "Contents":
        """The same records, set against the plan of the lock with this number, as far as `stops`."""
        stops = stops or {}
        if lock == len(self.locks) - 1 and stops == self.stops:
            return self
        other = object.__new__(Contents)  # a copy would keep what was worked out for this plan
        other.store = self.store
        other.locks = self._whole.locks[: lock + 1]
        other.shards = self.shards
        other.stops = stops
        other._whole = self._whole
        other._followup_readers = {}
        return other

    @property
    def protocol(self) -> Protocol:
        return self.locks[-1].protocol

    def was_edited(self, component: str) -> bool:
        """Whether a later amendment gives a plugin's component other code than this lock does."""
        sources = (lock.plugins.get(component) for lock in self._whole.locks[len(self.locks) - 1 :])
        return len({source.tag for source in sources if source}) > 1

    @cached_property
    def replicates(self) -> list[Replicate]:
        return within(replicates(self.protocol), self.stops)

    @cached_property
    def _stored(self) -> pd.DataFrame:
        tables = [self.store.shard_index(path) for path in self.shards]
        joined = pa.concat_tables([SCHEMA.empty_table().select(INDEX_COLUMNS), *tables])
        index = joined.combine_chunks().to_pandas()  # with a chunk a shard, choosing rows is slow
        index["shard"] = np.repeat([path.name for path in self.shards], [len(table) for table in tables])
        index["row"] = index.groupby("shard").cumcount()
        return index

    @cached_property
    def index(self) -> pd.DataFrame:
        """A row for every stored record, with its `shard`, its `row` there and whether it is `current`.

        Superseded records, failures that were since made good and second copies are not current.
        """
        index = self._whole._stored
        planned = {run.id for replicate in self.replicates for run in replicate.runs}
        followups = {replicate.followup_id for replicate in self.replicates}
        wanted = index["id"].isin(planned) | index["unit"].isin(followups)
        failed_last = index.iloc[np.argsort(index["status"] == "failed", kind="stable")]
        return index.assign(current=wanted & ~failed_last["id"].duplicated().sort_index())

    @cached_property
    def status(self) -> dict[str, str]:
        """The status of each current record, by id. A follow-up's id is `Replicate.followup_id`."""
        current = self.index[self.index["current"]]
        return dict(zip(current["id"].tolist(), current["status"].tolist(), strict=True))

    def followup_state(self, replicate: Replicate) -> str:
        if any(self.status.get(run.id) == "failed" for run in replicate.runs):
            return "failed"
        return self.status.get(replicate.followup_id, "pending")

    def is_pending(self, replicate: Replicate) -> bool:
        """Whether any of its work has never been tried."""
        untried = any(run.id not in self.status for run in replicate.runs)
        return untried or self.followup_state(replicate) == "pending"

    def is_complete(self, replicate: Replicate) -> bool:
        """Whether its runs and its follow-up are all stored, and none of them has failed."""
        ids = [replicate.followup_id, *(run.id for run in replicate.runs)]
        return all(self.status.get(each) in FINAL for each in ids)

    @cached_property
    def finished(self) -> bool:
        return not any(map(self.is_pending, self.replicates))

    def tally(self, replicates: Sequence[Replicate]) -> dict[str, Any]:
        """These replicates' runs by state: in all, and for each experiment."""
        counts = {experiment.name: dict.fromkeys(STATES, 0) for experiment in self.protocol.experiments}
        followups = dict.fromkeys(STATES, 0)
        for replicate in replicates:
            followups[self.followup_state(replicate)] += 1
            for run in replicate.runs:
                counts[run.experiment][self.status.get(run.id, "pending")] += 1
        return {
            "profile": self.protocol.profile,
            "finished": not any(map(self.is_pending, replicates)),
            **{state: sum(row[state] for row in counts.values()) for state in STATES},
            "experiments": counts,
            "followups": followups,
        }

    def records(self, wanted: "pd.Series[bool]") -> Iterator[Record]:
        """The current records that a mask over `index` selects."""
        for shard, rows in self.index[wanted & self.index["current"]].groupby("shard")["row"]:
            held = read_records(self.store.root / "shards" / str(shard))
            yield from (held[row] for row in rows)

    def frame(self, kind: Kind, experiment: str) -> pd.DataFrame:
        """The current records of one kind and experiment, by replicate, trial, arm and mechanism.

        The columns are those of `Record`, then `shard`, then one for each metric (NaN where a record lacks
        it). `hyperparameters`, `curve` and `details` stay JSON text, to be parsed where needed.
        """
        places = self._places.get((kind, experiment), {})
        heads = [NO_RECORDS]
        metrics = []
        for table in _batches(places, self._table_reader(kind, experiment)):
            heads.append(table.drop_columns("metrics"))
            metrics.append(_as_columns(table["metrics"].combine_chunks()))
        shards = pa.array([name for name, rows in places.items() for _ in rows], pa.string())
        head = pa.concat_tables(heads).append_column("shard", shards)
        order = pc.sort_indices(head, sort_keys=ORDER).to_numpy()
        found = head.take(order).to_pandas()
        if not metrics:
            return found
        values = pd.concat(metrics).sort_index(axis=1).take(order).reset_index(drop=True)
        return pd.concat([found, values], axis=1)

    @cached_property
    def _places(self) -> dict[tuple[str, str], dict[str, list[int]]]:
        """(kind, experiment) -> shard -> the rows of the current records there."""
        current = self.index[self.index["current"]]
        places: dict[tuple[str, str], dict[str, list[int]]] = {}
        columns = [current[name].tolist() for name in ("kind", "experiment", "shard", "row")]
        for kind, experiment, shard, row in zip(*columns, strict=True):
            places.setdefault((kind, experiment), {}).setdefault(shard, []).append(row)
        return places

    def _table_reader(self, kind: Kind, experiment: str) -> Callable[[str], pa.Table]:
        """A follow-up's shard holds several kinds of record, so one experiment's stay in memory."""

        def read(shard: str) -> pa.Table:
            return read_table(self.store.root / "shards" / shard)

        if kind == "run":
            return read
        if experiment not in self._followup_readers:
            self._followup_readers = {experiment: cache(read)}
        return self._followup_readers[experiment]


def _batches(places: dict[str, list[int]], read: Callable[[str], pa.Table]) -> Iterator[pa.Table]:
    """The given rows of each shard, in their order, a batch of shards at a time."""
    shards = list(places)
    for first in range(0, len(shards), SHARDS_A_BATCH):
        tables = []
        rows: list[int] = []
        start = 0
        for shard in shards[first : first + SHARDS_A_BATCH]:
            tables.append(read(shard))
            rows += [start + row for row in places[shard]]
            start += len(tables[-1])
        yield pa.concat_tables(tables).take(rows)


def _as_columns(metrics: pa.MapArray) -> pd.DataFrame:
    """A column for each name in the records' maps of metrics, with NaN where a record lacks it."""
    names = metrics.keys.dictionary_encode()
    values = np.full((len(metrics), len(names.dictionary)), np.nan)
    owners = np.repeat(np.arange(len(metrics)), np.diff(metrics.offsets.to_numpy()))
    values[owners, names.indices.to_numpy()] = metrics.items.to_numpy()
    return pd.DataFrame(values, columns=names.dictionary.to_pylist())
