"""Where the evidence comes from: the locks, a hash of every file, and what was noted after the fact."""

from pydantic import TypeAdapter, ValidationError
from ruamel.yaml import YAML, YAMLError

from analysis.evidence.models import DatedAmendment, Note, Provenance
from study.errors import InputError, expected_one_of
from study.files.cache import file_hash
from study.store.contents import Contents
from study.store.lock import registered


def provenance(contents: Contents) -> Provenance:
    root = contents.store.root
    first, last = contents.locks[0], contents.locks[-1]
    return Provenance(
        frozen_at=first.frozen_at,
        registration=contents.locks[registered(contents.locks)].hash(),
        first_protocol_hash=first.protocol_hash,
        amendments=[
            DatedAmendment(frozen_at=lock.frozen_at, protocol_hash=lock.protocol_hash, **dict(lock.amendment))
            for lock in contents.locks
            if lock.amendment
        ],
        data=last.data,
        networks=last.networks,
        options=last.options,
        plugins=last.plugin_files(),
        software=last.software,
        hardware=last.hardware,
        execution=last.execution,
        superseded_records=int((~contents.index["current"]).sum()),
        locks={path.relative_to(root).as_posix(): file_hash(path) for path in contents.store.lock_paths()},
        shards={path.name: file_hash(path) for path in contents.shards},
    )


def notes(contents: Contents) -> list[Note]:
    """The store's notes.yaml, which is no part of the protocol or its hash."""
    path = contents.store.root / "notes.yaml"
    if not path.is_file():
        return []
    try:
        found = TypeAdapter(list[Note]).validate_python(YAML(typ="safe").load(path.read_bytes()) or [])
    except (YAMLError, ValidationError) as error:
        raise InputError(
            f"{path}: expected a list of notes, each with a `text` and perhaps a `hypothesis` and an "
            f"`experiment`. {' '.join(str(error).splitlines()[:3])}"
        ) from error
    hypotheses: list[str] = []
    experiments: list[str] = []
    for lock in contents.locks:
        hypotheses += [one.name for one in lock.protocol.hypotheses]
        experiments += [one.name for one in lock.protocol.experiments]
        experiments += [one.pool for one in lock.protocol.experiments if one.pool]
    for note in found:
        for given, names in ((note.hypothesis, hypotheses), (note.experiment, experiments)):
            if given is not None and given not in names:
                raise InputError(f"{path}: the protocol has no '{given}': {expected_one_of(given, names)}")
    return [Note(**dict(note)) for note in found]
