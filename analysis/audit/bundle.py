"""One hypothesis's evidence in a zip that a reviewer can check without girm."""

import io
import json
import zipfile
from importlib.resources import files
from itertools import product
from textwrap import fill

import numpy as np
import pandas as pd

from analysis.audit.chain import Chain
from analysis.audit.files import file_hashes
from analysis.audit.outcome import LIMITS
from analysis.evidence.choices import Choices
from analysis.evidence.grid import load
from analysis.evidence.models import Entry, Json, Results
from analysis.tables import tidy
from analysis.tables.export import as_csv
from study.protocol.schema import ERM
from study.store.contents import Contents

GUIDE = """Evidence for one hypothesis of a girm study

To recompute its p-values, with Python, numpy and scipy alone:  python recompute.py

evidence.json    For each experiment: the verdict, its test, and each replicate's selected runs
runs.csv         Every trial of the compared arms, with the metrics that selection reads
rows.json        For verdicts on new rows: the selected runs' scores, and how they change without each block
*.csv            Any other records that the test reads
store/           The frozen protocol, and its amendments, and the plugins' source
SHA256SUMS       Every lock and shard. In the whole store's folder, run: sha256sum -c SHA256SUMS

Limits
"""


def pack(contents: Contents, results: Results, traced: list[Chain]) -> bytes:
    """`traced` holds one hypothesis's chains. The same store gives the same bytes."""
    entries = [chain.entry for chain in traced]
    evidence = results.model_dump(include={"title", "profile", "protocol_hash", "analysis"})
    evidence["experiments"] = [chain.to_json() for chain in traced]
    views = [contents.under(lock) for lock in sorted({entry.lock for entry in entries})]
    names = {name for entry in entries for name in entry.experiments}

    def table(name: str) -> pd.DataFrame:
        """Makes a table over the locks whose runs the entries read."""
        frames = []
        for view in views:
            experiments = [one for one in view.protocol.experiments if one.name in names]
            frames.append(tidy.tables()[name](view, experiments))
        return tidy.stacked(frames).drop_duplicates()

    runs = table("runs")
    compared: set[tuple[str, str]] = set()
    for entry in entries:
        compared.update(product(entry.experiments, entry.arms + (entry.baselines or [ERM])))
    wanted = [place in compared for place in zip(runs["experiment"], runs["arm"], strict=True)]
    store = contents.store
    texts = {
        "README.txt": GUIDE
        + "".join(fill(f"- {limit}", 100, subsequent_indent="  ") + "\n" for limit in LIMITS),
        "evidence.json": json.dumps(evidence, indent=1),
        "rows.json": json.dumps([_rows(contents, entry) for entry in entries]),
        "SHA256SUMS": "".join(f"{own}  {name}\n" for name, own in file_hashes(store).items()),
    }
    members = {name: text.encode() for name, text in texts.items()} | {
        "recompute.py": files(__package__).joinpath("recompute.py").read_bytes(),
        "runs.csv": as_csv(runs[wanted]),
        **{
            f"store/{path.relative_to(store.root).as_posix()}": path.read_bytes()
            for path in (*store.lock_paths(), *store.root.glob("sources/*.txt"))
        },
    }
    for name in traced[0].trace.tables:
        members[f"{name}.csv"] = as_csv(table(name))
    return _zipped(members)


def _zipped(members: dict[str, bytes]) -> bytes:
    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w") as archive:
        for name in sorted(members):
            member = zipfile.ZipInfo(name)  # dated 1980, whenever it is made
            member.create_system = 3  # Unix, whichever system makes it
            member.external_attr = 0o100644 << 16
            archive.writestr(member, members[name], zipfile.ZIP_DEFLATED)
    return packed.getvalue()


def _rows(contents: Contents, entry: Entry) -> Json:
    """experiment -> arm -> replicate -> its scores in points, on each environment or group."""
    if entry.scope == "seeds":
        return {}
    view = contents.under(entry.lock)
    found: dict[str, Json] = {}
    for name in entry.experiments:
        choices = Choices(load(view, view.protocol.experiment(name)), entry.target)
        arms = (*entry.arms, *entry.baselines) if choices.grid.replicates else ()
        found[name] = {arm: _scores(choices, arm, entry.strategy) for arm in arms}
    return found


def _scores(choices: Choices, arm: str, strategy: str) -> dict[int, Json]:
    test, validation = choices.unit_scores(choices.chosen_or_constant(arm, strategy))
    tables = {"test": test.value, "validation": validation, "changes": test.changes}
    plain = {key: np.where(np.isnan(own), np.array(None), own).tolist() for key, own in tables.items()}
    return {
        replicate: {key: own[place] for key, own in plain.items()}
        for place, replicate in enumerate(choices.grid.replicates)
    }
