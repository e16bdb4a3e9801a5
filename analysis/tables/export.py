"""A store's tables for other tools: CSV, Parquet and TensorBoard."""

import io
import json
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import IO, Any

import pandas as pd

from analysis.evidence.grid import metric_names
from analysis.tables.tidy import CURVE
from study.errors import InputError
from study.files import outputs
from study.protocol.schema import Experiment
from study.store.contents import Contents

FORMULA = r"^(?=\s*[=+\-@])"
EVENTS = "events.out.tfevents.0.girm"
MANIFEST = ".girm-tensorboard.json"
# TensorBoard draws a chart for each tag, so the hundreds of penalties and constants are left to the CSV.
UNCHARTED = ("penalty/", "constant/", "size/")


def write_csv(table: pd.DataFrame, file: IO[bytes]) -> None:
    """Writes UTF-8 whose floats read back exactly. Text that begins like a formula gets an apostrophe."""
    texts = {
        name: column.replace(FORMULA, "'", regex=True)
        for name, column in table.items()
        if not pd.api.types.is_numeric_dtype(column) and column.notna().any()
    }
    inert = table.assign(**texts).rename(columns=lambda name: re.sub(FORMULA, "'", name))
    inert.to_csv(file, index=False, lineterminator="\n", encoding="utf-8")


def as_csv(table: pd.DataFrame) -> bytes:
    file = io.BytesIO()
    write_csv(table, file)
    return file.getvalue()


def write_tensorboard(contents: Contents, experiments: Sequence[Experiment], folder: Path) -> int:
    """Writes each run's curves, hyperparameters and final metrics to a folder, and counts the runs."""
    try:
        from tensorboard.summary.writer.record_writer import RecordWriter
    except ImportError as error:
        raise InputError("this format needs an extra: pip install tensorboard") from error
    board = outputs.Folder(folder, "--out", MANIFEST, rf"([\w+@-]+/){{3}}{re.escape(EVENTS)}")
    board.check()
    files = {}
    for experiment in experiments:
        frame = contents.frame("run", experiment.name)
        charted = [name for name in metric_names(frame) if not name.startswith(UNCHARTED)]
        for run in frame.to_dict("records"):
            file = io.BytesIO()
            writer = RecordWriter(file)
            for event in _events(run, charted, experiment):
                writer.write(event.SerializeToString())
            names = (run["experiment"], run["arm"], f"r{run['replicate']}-t{run['trial']}-{run['id']}")
            files["/".join([*map(_folder_name, names), EVENTS])] = file.getvalue()
    board.write(files, keep_others=True)  # a board may gather several experiments or studies
    return len(files)


def _folder_name(name: str) -> str:
    """Replaces separators and dots, so that no name leaves the folder. Run ids keep alike names apart."""
    return re.sub(r"[^A-Za-z0-9+@_-]", "_", name)[:120] or "_"


def _events(run: dict[Any, Any], charted: list[str], experiment: Experiment) -> Iterator[Any]:
    from tensorboard.compat.proto.event_pb2 import Event
    from tensorboard.compat.proto.summary_pb2 import Summary
    from tensorboard.plugins.hparams.summary_v2 import hparams_pb

    def scalars(step: int, values: dict[str, float | None]) -> Any:
        kept = [
            Summary.Value(tag=tag, simple_value=value) for tag, value in values.items() if pd.notna(value)
        ]
        return Event(step=step, summary=Summary(value=kept))

    drawn = json.loads(run["hyperparameters"])
    curve = json.loads(run["curve"])
    place = {name: run[name] for name in ("experiment", "replicate", "trial", "arm", "status")}
    yield Event(file_version="brain.Event:2")
    yield Event(summary=hparams_pb(drawn | place, trial_id=run["id"], start_time_secs=0))
    for point, step in enumerate(curve.get("step", ())):
        yield scalars(int(step), {f"curve/{name}": curve[name][point] for name in CURVE[1:]})
    last_step = 0 if experiment.script else int(drawn["steps"])
    yield scalars(last_step, {f"final/{name}": run[name] for name in charted})
