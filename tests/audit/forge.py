"""Runs the real command line in this process, and edits a store as a forger would."""

import io
import json
import sys
from contextlib import redirect_stderr, redirect_stdout
from dataclasses import dataclass, replace
from unittest.mock import patch

import pytest

from analysis.evidence import gather
from girm.cli import main
from study.store.contents import Contents
from study.store.folder import Store
from study.store.shards import read_records


@dataclass
class Ended:
    status: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)


def girm(*arguments):
    out = io.TextIOWrapper(io.BytesIO(), encoding="utf-8", write_through=True)
    err = io.StringIO()
    with (
        patch.object(sys, "argv", ["girm", *map(str, arguments)]),
        redirect_stdout(out),
        redirect_stderr(err),
        pytest.raises(SystemExit) as stop,
    ):
        main()
    return Ended(stop.value.code, out.buffer.getvalue().decode(), err.getvalue())


class Case:
    """A folder with a store and its report."""

    def __init__(self, root):
        self.root = root
        self.store = Store(root / "runs")
        self.reports = root / "reports"

    def audit(self, *arguments):
        return girm("audit", "--runs", self.store.root, "--reports", self.reports, *arguments)

    def faults(self, *arguments):
        """By check. Also holds the command to its exit status, and to naming the first fault."""
        ended = self.audit("--json", *arguments)
        found = {
            check["name"]: "\n".join(check["faults"]) for check in ended.json["checks"] if check["faults"]
        }
        assert (ended.status, ended.json["ok"]) == (1 if found else 0, not found)
        assert not found or f"the audit failed. {next(iter(found))}: " in ended.err
        return found

    def report_again(self):
        """results.json as `girm report` writes it. The page is left out, because it takes seconds to draw."""
        self.reports.mkdir(exist_ok=True)
        (self.reports / "results.json").write_text(json.dumps(gather(Contents(self.store))))
        for name in ("index.html", "manifest.json"):
            (self.reports / name).unlink(missing_ok=True)
        return self

    def results(self):
        return json.loads((self.reports / "results.json").read_bytes())

    def records(self):
        return [record for path in self.store.shard_paths() for record in read_records(path)]

    def record(self, **fields):
        return next(r for r in self.records() if all(getattr(r, k) == v for k, v in fields.items()))

    def shard_of(self, record):
        return next(self.store.root.glob(f"shards/{record.unit}-*"))

    def rewrite(self, old, *new):
        """Put any number of records in the place of one, and name the shard as the store would."""
        path = self.shard_of(old)
        records = [
            kept for record in read_records(path) for kept in (new if record.id == old.id else [record])
        ]
        path.unlink()
        self.store.append(records)

    def snapshot(self):
        return {path: path.read_bytes() for path in self.store.root.rglob("*") if path.is_file()}


def edit_json(path, change):
    content = json.loads(path.read_bytes())
    change(content)
    path.write_text(json.dumps(content))


def with_metrics(record, **prefixes):
    """`accuracy_test=99` sets every `accuracy/test/ENV`."""
    metrics = dict(record.metrics)
    for prefix, value in prefixes.items():
        start = prefix if prefix in metrics else prefix.replace("_", "/") + "/"
        metrics |= {name: float(value) for name in metrics if name.startswith(start)}
    return replace(record, metrics=metrics)
