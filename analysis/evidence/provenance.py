"""Where the evidence comes from: the locks, their amendments, and a hash of every file."""

import hashlib
from pathlib import Path

from analysis.evidence.plain import Json
from study.store.contents import Contents


def sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def provenance(contents: Contents) -> Json:
    root, first, last = contents.store.root, contents.locks[0], contents.locks[-1]
    return {
        "frozen_at": first.frozen_at,
        "first_protocol_hash": first.protocol_hash,
        "amendments": [
            {"frozen_at": lock.frozen_at, "protocol_hash": lock.protocol_hash, **lock.amendment.model_dump()}
            for lock in contents.locks
            if lock.amendment
        ],
        "data": last.data,
        "networks": last.networks,
        "software": last.software,
        "hardware": last.hardware,
        "execution": last.execution.model_dump(mode="json"),
        "superseded_records": int((~contents.index["current"]).sum()),
        "locks": {path.relative_to(root).as_posix(): sha256(path) for path in contents.store.lock_paths()},
        "shards": {path.name: sha256(path) for path in contents.shards},
    }
