"""A protocol of 18 runs, and ways to run it and to read the outcome."""

import os
import subprocess
import sys
import time
from pathlib import Path

import torch

from scripts.kill_test import records
from study.execution.freeze import freeze
from study.execution.local import Extent, execute
from study.execution.share import EVERYTHING
from study.protocol.resolution.resolve import load_protocol
from study.store.folder import Store

ROOT = Path(__file__).parents[2]
TINY = ROOT / "tests/fixtures/tiny.yaml"
FAULTS = Path(__file__).with_name("faults.py")
CPU = torch.device("cpu")
RUNS = 18
PROBED = ("skip: [probe]", "skip: []")  # for `edited`

__all__ = ["records"]


def edited(path, *changes, source=TINY):
    """Writes the tiny protocol with each (old, new) replaced."""
    text = source.read_text()
    for old, new in changes:
        assert old in text, old
        text = text.replace(old, new, 1)
    path.write_text(text)
    return path


def frozen(runs, protocol=TINY, amend=None):
    store = Store(runs)
    freeze(store, load_protocol(protocol, "tiny", runs.parent), runs.parent, CPU, amend)
    return store


def run(runs, protocol=TINY, amend=None, workers=2, share=EVERYTHING):
    store = frozen(runs, protocol, amend)
    execute(store, runs.parent, CPU, Extent(share, workers))
    return store


def command(runs, *arguments, protocol=TINY):
    """The arguments of `girm run`."""
    places = ["--runs", runs, "--reports", runs.parent / "report"]
    return [str(word) for word in ["run", protocol, "--profile", "tiny", *places, *arguments]]


def launch(arguments, **environment):
    """`girm` in a session of its own, as a shell would start it."""
    return subprocess.Popen(
        [sys.executable, "-m", "girm", *arguments],
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
        env=os.environ | {name: str(value) for name, value in environment.items()},
    )


def until(condition, seconds=120):
    limit = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < limit, "waited in vain"
        time.sleep(0.02)
    return found


def files(folder):
    """Every file's content, but for the note of where the protocol is, which a copied store lacks."""
    paths = (path for path in folder.rglob("*") if path.is_file() and path.name != "protocol-path.txt")
    return {path.relative_to(folder): path.read_bytes() for path in paths}
