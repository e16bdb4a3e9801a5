"""One hypothesis's evidence in a zip that a reviewer can check without girm."""

import io
import json
import zipfile
from importlib.resources import files
from textwrap import fill

from analysis import tidy
from analysis.audit.chain import Chain
from analysis.audit.files import file_hashes
from analysis.audit.outcome import LIMITS
from analysis.evidence.models import Results
from analysis.export import as_csv
from analysis.hooks import kind_of
from study.protocol.schema import ERM
from study.store.contents import Contents

GUIDE = """Evidence for one hypothesis of a girm study

To recompute its p-values, with Python, numpy and scipy alone:  python recompute.py

evidence.json    For each experiment: the verdict, its test, and each replicate's selected runs
runs.csv         Every trial of the compared arms, with the metrics that selection reads
*.csv            Any other records that the test reads
store/           The frozen protocol, and its amendments
SHA256SUMS       Every lock and shard. In the whole store's folder, run: sha256sum -c SHA256SUMS

Limits
"""


def pack(contents: Contents, results: Results, traced: list[Chain]) -> bytes:
    """`traced` holds one hypothesis's chains. The same store gives the same bytes."""
    entries = [chain.entry for chain in traced]
    evidence = results.model_dump(include={"title", "profile", "protocol_hash", "analysis"})
    evidence["family"] = [
        {"hypothesis": entry.hypothesis, "experiment": entry.experiment, "p": entry.p_entered}
        for entry in results.hypotheses
        if entry.confirmatory
    ]
    evidence["experiments"] = [chain.to_json() for chain in traced]
    experiments = [contents.protocol.experiment(name) for entry in entries for name in entry.experiments]
    runs = tidy.runs(contents, experiments)
    compared = {
        (name, arm) for e in entries for name in e.experiments for arm in e.arms + (e.baselines or [ERM])
    }
    wanted = [place in compared for place in zip(runs["experiment"], runs["arm"], strict=True)]
    store = contents.store
    texts = {
        "README.txt": GUIDE
        + "".join(fill(f"- {limit}", 100, subsequent_indent="  ") + "\n" for limit in LIMITS),
        "evidence.json": json.dumps(evidence, indent=1),
        "SHA256SUMS": "".join(f"{own}  {name}\n" for name, own in file_hashes(store).items()),
    }
    members = {name: text.encode() for name, text in texts.items()} | {
        "recompute.py": files(__package__).joinpath("recompute.py").read_bytes(),
        "runs.csv": as_csv(runs[wanted]),
        **{
            f"store/{path.relative_to(store.root).as_posix()}": path.read_bytes()
            for path in store.lock_paths()
        },
    }
    for name in kind_of(entries[0]).bundled:
        members[f"{name}.csv"] = as_csv(tidy.tables()[name](contents, experiments))
    with zipfile.ZipFile(packed := io.BytesIO(), "w") as archive:
        for name in sorted(members):
            member = zipfile.ZipInfo(name)  # dated 1980, whenever it is made
            member.create_system, member.external_attr = 3, 0o100644 << 16
            archive.writestr(member, members[name], zipfile.ZIP_DEFLATED)
    return packed.getvalue()
